"""GET /api/doctor: the checks that only the coordinator can make, of workers, runs, jobs, repositories and triggers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

from fastapi import APIRouter
from redis import RedisError
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from farm.adapters.forges.kind import FORGES
from farm.adapters.trackers.kind import TRACKERS
from farm.coordinator.jobs import outbox
from farm.coordinator.journal import queries, repositories
from farm.coordinator.journal.encryption import KeyMissing
from farm.coordinator.notices import LANE
from farm.coordinator.services import Services
from farm.coordinator.triggers import catalog
from farm.core import protocol
from farm.core.expiry import finding_of
from farm.core.model.doctor import NO_NOTICES, NO_WORKERS, Examination, Finding, broken, ok, run_checks, warning
from farm.core.model.roster import WHEN_SICK, WITHOUT_CGROUPS, Roster, Worker
from farm.core.model.trigger import FlowReport
from farm.core.text import counted, some_of
from farm.engine.placement import explain_no_route
from farm.engine.state import RunState
from farm.engine.waits import step_wait
from farm.git.committer import CannotSign, Committer, Stamp
from farm.git.remote import committer_for
from farm.git.store import Store
from farm.server.access import Viewer
from farm.server.link import Link
from farm.server.retention import Retention
from farm.server.server_checks import check_disk, check_postgres, check_redis, identity_of
from farm.server.services import ApiServices
from farm.server.upgrade_checks import check_added_before_sandboxes
from farm.tasks.presence import Presence
from farm.tickets.rules import jobs
from farm.tickets.rules.jobs import PULL_REQUEST_POLL, TRACKER_POLL
from farm.tickets.service import TicketService

_RUNS_NAMED = 5
_BACKLOG_AFTER = timedelta(minutes=1)
_PLACES = {jobs.TRACKER_JOB: "tracker", jobs.BRANCH_JOB: "git host", jobs.FORGE_JOB: "forge"}
_PLACES |= {"webhook": "webhooks", "signal": "prompts and comments"}
_PATIENCE_SECONDS = 12  # longer than a connection to either server takes to fail, since that names the cause


def check_workers(workers: Mapping[str, Worker]) -> Iterator[Finding]:
    lasting = sorted((it for it in workers.values() if not it.run and it.state != "stopped"), key=lambda it: it.name)
    if serving := [worker for worker in lasting if worker.state == "serving"]:
        yield ok("workers", f"{len(serving)} serving, with {sum(worker.slots for worker in serving)} slots")
    elif not any(worker.sickness for worker in lasting):
        yield NO_WORKERS
    for worker in lasting:
        who = f"{worker.name} on {worker.host}"
        if objection := protocol.objection(worker.protocol, "worker"):
            yield broken("workers", f"{who} is refused", objection)
        elif worker.protocol < protocol.PROTOCOL:
            detail = f"{who} is of an earlier release, and gets only some steps: none that may need a sandbox"
            yield warning("workers", detail, "upgrade farm there")
        if worker.sickness:
            yield (warning if serving else broken)("workers", f"{who} is sick: {worker.sickness}", WHEN_SICK)
        for notice in worker.expiring:
            yield finding_of(worker.host, notice)
        if worker.sandbox == "unavailable":
            yield warning("workers", f"{who} can make no sandbox", worker.sandbox_problem or "see its log")
        if worker.no_cgroups:  # as under Docker and on most laptops, so it is no warning
            yield ok("workers", f"{who} {WITHOUT_CGROUPS}: {worker.no_cgroups}")
        if worker.state in ("silent", "connecting"):
            yield warning("workers", f"{who} is {worker.state}", "see its log, and whether it can reach Redis")
        elif worker.checkouts is None:
            yield warning(
                "workers", f"{who} takes no step with a checkout", "give it FARM_URL and a worker's FARM_TOKEN"
            )


def check_runs(live: Iterable[RunState], roster: Roster, store: Store) -> Iterator[Finding]:
    stuck: defaultdict[str, list[str]] = defaultdict(list)
    count = 0
    for run in live:
        count += 1
        if lack := _lack_of(run, roster):
            if run.start.attachment:
                yield warning("runs", f"run {run.id} waits: {lack}", f"resume it, or `farm cancel {run.id}`")
            else:
                stuck[lack].append(run.id)
        if missing := [snapshot for snapshot in _snapshots_needed(run) if not store.has(snapshot)]:
            yield broken(
                "snapshots",
                f"run {run.id} needs snapshot {missing[0]}, which {store.path} lacks",
                f"give all coordinators one FARM_HOME, or restore it from a backup, or `farm cancel {run.id}`",
            )
    for lack, ids in stuck.items():
        cause, _, own_remedy = lack.partition("; ")
        remedy = own_remedy or "start a worker that has that (with --label, or the CLI on its PATH)"
        yield broken(
            "runs", f"{some_of(ids, _RUNS_NAMED)} cannot go on: {cause}", f"{remedy}; or `farm cancel` the run"
        )
    if not stuck:
        yield ok("runs", f"{count:,} live")


def _lack_of(run: RunState, roster: Roster) -> str | None:
    for step in run.steps:
        wait = step_wait(run, step, roster) if step.phase != "blocked" else None
        if wait and wait.kind == "worker" and (lack := explain_no_route(run, step, roster)):
            return lack
    return None


def _snapshots_needed(run: RunState) -> list[str]:
    unfinished = (snapshot for step in run.steps if not step.reason for snapshot in (step.before, step.after))
    return sorted({snapshot for snapshot in (run.start.snapshot, run.snapshot, *unfinished) if snapshot})


def check_outbox(connection: Connection, *, notifies: bool) -> Iterator[Finding]:
    jobs: dict[str, list[outbox.LaneStatus]] = {}
    troubles = []
    for status in outbox.lane_statuses(connection):
        if status.lane.partition(" ")[0] in _PLACES:
            jobs.setdefault(outbox.group_of(status.lane), []).append(status)
        elif found := _trouble(status, notifies):
            troubles.append(found)
    yield from troubles
    yield from filter(None, (_trouble_with_jobs(group, lanes) for group, lanes in jobs.items()))
    if not notifies:
        yield NO_NOTICES
    elif not troubles:
        yield ok("outbox", "notices go to FARM_NOTIFY_URL, and none is late")


def _trouble_with_jobs(group: str, lanes: list[outbox.LaneStatus]) -> Finding | None:
    kind, _, repo = group.partition(" ")
    wait = max(lane.longest_wait or timedelta() for lane in lanes)
    errors = Counter(lane.error for lane in lanes if lane.error)
    if not errors and wait <= _BACKLOG_AFTER:
        return None
    detail = (
        f"the {_PLACES[kind]} of {repo}: {sum(lane.waiting for lane in lanes):,} waiting, "
        f"of {counted(len(lanes), 'ticket')}, for up to {wait.total_seconds():,.0f} s"
    )
    if not errors:
        return warning("outbox", detail, "see whether it is slow")
    remedy = "mend that, and they go out by themselves; `farm ticket show KEY` has each ticket's own cause"
    return warning("outbox", f"{detail}; {errors.most_common(1)[0][0]}", remedy)


def _trouble(status: outbox.LaneStatus, notifies: bool) -> Finding | None:
    wait = status.longest_wait or timedelta()
    counts = [f"{status.waiting:,} waiting, for up to {wait.total_seconds():,.0f} s"] if status.waiting else []
    counts += [f"{status.given_up:,} given up"] if status.given_up else []
    detail = f"{status.lane}: {', '.join(counts)}"
    if status.lane == LANE and not notifies:
        remedy = "start the coordinator with FARM_NOTIFY_URL, or leave them to be dropped"
        return warning("outbox", detail, remedy) if status.waiting else None
    if status.error:
        address = "FARM_NOTIFY_URL" if status.lane == LANE else "its address"
        remedy = f"mend the receiver, or correct {address}; the next delivery clears this"
        return (broken if status.given_up else warning)("outbox", f"{detail}; {status.error}", remedy)
    return warning("outbox", detail, "see whether the receiver is slow") if wait > _BACKLOG_AFTER else None


def check_logins(connection: Connection) -> Iterator[Finding]:
    for row in repositories.listed(connection):
        try:
            repositories.login_of(row)
        except KeyMissing as error:
            yield broken("repositories", str(error), "mend that, and farm goes on by itself")


def check_signing(store: Store, connection: Connection) -> Iterator[Finding]:
    """Each key is tried once, whichever repositories share it."""
    users: defaultdict[tuple[Stamp, str | None], list[tuple[str, Committer]]] = defaultdict(list)
    for row in repositories.listed(connection):
        committer = committer_for(store, row["url"])
        users[committer.committer, committer.key].append((row["name"], committer))
    for (who, key), named in users.items():
        names = some_of([name for name, _ in named], _RUNS_NAMED)
        try:
            named[0][1].try_signing()
        except CannotSign as error:
            cause, _, remedy = str(error).rpartition("; ")
            yield broken("commits", f"nothing can be pushed to {names}: {cause}", remedy)
        else:
            yield ok(
                "commits", f"those for {names} are by {who.name} <{who.email}>, and {'signed' if key else 'not signed'}"
            )


def check_polls(link: Link) -> Iterator[Finding]:
    """A warning, since an outage or a rate limit passes by itself."""
    for job in (TRACKER_POLL, PULL_REQUEST_POLL):
        for repo, cause in link.call(TicketService.poll_failures, job).items():
            yield warning("trackers", f"cannot poll {repo}: {cause}", "mend that, and farm goes on by itself")


def check_triggers(connection: Connection) -> Iterator[Finding]:
    flows = catalog.describe(connection)
    troubles = [finding for flow in flows for finding in _troubles_of(flow)]
    yield from troubles
    if not troubles and (count := sum(len(flow.triggers) for flow in flows)):
        yield ok("triggers", f"{count:,} in working order")


def _troubles_of(flow: FlowReport) -> Iterator[Finding]:
    if flow.waiting_for:
        detail = f"events of flow {flow.name} wait ({flow.waiting_events:,}): {flow.waiting_for}"
        yield warning("triggers", detail, "mend that, and their runs start within a minute")
    for trigger in flow.triggers:
        who = f"trigger {trigger.id} of flow {flow.name}"
        if trigger.error:
            yield broken("triggers", f"{who} fails: {trigger.error}", "mend that, and `farm flow add` it again")
        if trigger.stale_since:
            yield warning("triggers", f"{who} is stale", "see whether its sender still sends, or raise `staleAfterMs`")


class Doctor:
    def __init__(self, services: ApiServices) -> None:
        self._services = services
        self.router = APIRouter(prefix="/api")
        self.router.get("/doctor")(self.examine)

    def examine(self, _: Viewer) -> Examination:
        services = self._services
        services.database.dispose()  # a session keeps the settings that its database and user had when it began
        identities = []

        def redis() -> Iterator[Finding]:
            yield from check_redis(services.redis)
            with suppress(RedisError):
                identities.append(identity_of(services.redis))

        checks = {
            "postgres": lambda: check_postgres(services.database),
            "redis": redis,
            "disk": lambda: check_disk(services.home),
            "retention": lambda: self._in_postgres(lambda _: services.link.call(Retention.findings)),
            "runs": self._work,
            "outbox": lambda: self._in_postgres(partial(check_outbox, notifies=services.notifies)),
            "triggers": lambda: self._in_postgres(check_triggers),
            "flows": lambda: self._in_postgres(check_added_before_sandboxes),
            "repositories": lambda: self._in_postgres(check_logins),
            "commits": lambda: self._in_postgres(partial(check_signing, services.store)),
            "trackers": lambda: check_polls(services.link),
            "coordinator": lambda: services.link.call(Services.findings),
            "plugins": lambda: (
                broken("plugins", it, "see docs/extending.md") for it in (*TRACKERS.problems(), *FORGES.problems())
            ),
        }
        return Examination(findings=run_checks(checks, _PATIENCE_SECONDS), redis=next(iter(identities), None))

    def _in_postgres(self, check: Callable[[Connection], Iterator[Finding]]) -> Iterator[Finding]:
        with suppress(DBAPIError), self._services.database.connect() as connection:
            yield from check(connection)

    def _work(self) -> Iterator[Finding]:
        services = self._services
        with suppress(RedisError, DBAPIError):  # which their own checks report
            workers = Presence(services.redis).workers(services.lease_ms)
            yield from check_workers(workers)
            served = {id: it for id, it in workers.items() if not protocol.objection(it.protocol, "worker")}
            with services.database.connect() as connection:
                loaded = (queries.RUNS.load(connection, id) for id in queries.live_run_ids(connection))
                yield from check_runs(filter(None, loaded), Roster(served, is_complete=True), services.store)
