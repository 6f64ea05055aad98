"""The home page, and the lists of runs and of workers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response

from farm.coordinator.journal import queries
from farm.coordinator.leader import Leader
from farm.core.clock import moment
from farm.core.errors import NotFound, NotLeading
from farm.core.model.roster import Roster
from farm.core.model.run_report import RunReport, RunStatus
from farm.core.settings import read_settings
from farm.core.text import printable
from farm.core.urls import run_url, ticket_url
from farm.engine.usage import WHOLE_FARM
from farm.engine.waits import step_wait
from farm.server.access import Caller, Viewer
from farm.server.pages.render import page
from farm.server.pages.run import heading_of
from farm.server.routes.tickets import Tickets
from farm.server.run_reader import RunReader
from farm.server.services import ApiServices

_WAITING_SHOWN = 20
_RUNNING_SHOWN = 10
_ENDED_SHOWN = 5
_FLOWS_SHOWN = 6
_NEEDS_SHOWN = 50
RUNS_PER_PAGE = 50


@dataclass(frozen=True)
class Ask:
    url: str
    title: str
    where: str
    text: str
    since: datetime
    status: str = "waiting"


@dataclass(frozen=True)
class RunRow:
    run: RunReport  # with only the steps that are being worked on
    ended: int
    steps: int


class Overview:
    def __init__(self, services: ApiServices, reader: RunReader, tickets: Tickets) -> None:
        self._services, self._database = services, services.database
        self._reader, self._tickets = reader, tickets
        self.router = APIRouter()
        self.router.get("/")(self.home)
        self.router.get("/runs")(self.runs)
        self.router.get("/workers")(self.workers)

    def home(self, caller: Viewer, request: Request) -> Response:
        with self._database.connect() as connection:
            asking = queries.with_questions(connection, _WAITING_SHOWN + 1)
            running = queries.runs_before(connection, None, _RUNNING_SHOWN, status="running")
            failed = queries.runs_before(connection, None, _ENDED_SHOWN, status="failed")
            succeeded = queries.runs_before(connection, None, _ENDED_SHOWN, status="succeeded")
            retries = queries.latest_retries(connection, [it["id"] for it in failed])
            running_count = queries.count_running(connection)
            spend = dict(queries.spend_by_flow(connection, datetime.now(UTC).date(), _FLOWS_SHOWN + 1))
        roster = self._reader.roster()
        asks = sorted((*self._of_tickets(caller), *self._of_runs(asking)), key=lambda it: it.since, reverse=True)
        return page(
            request,
            "home",
            asks=asks[:_WAITING_SHOWN],
            more_asks=max(len(asks), len(asking)) > _WAITING_SHOWN,
            running=list(self._rows((it["id"] for it in running), roster)),
            running_count=running_count,
            failed=list(self._rows((it["id"] for it in failed), roster)),
            retries=retries,
            succeeded=sorted(succeeded, key=lambda it: it["ended_at"], reverse=True),
            total=spend.pop(WHOLE_FARM, None),
            by_flow=spend,
            has_redis=not roster.unreachable,
            serving=[it for it in roster.workers.values() if it.state == "serving"],
            sick=sorted(it.name for it in roster.workers.values() if it.state == "sick"),
        )

    def runs(
        self,
        _: Viewer,
        request: Request,
        status: RunStatus | Literal[""] = "",
        flow: str = "",
        by: str = "",
        before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    ) -> Response:
        flow, by = printable(flow.strip()), printable(by.strip())  # Postgres takes no NUL
        by = by if " " in by else by.lower()  # as a token's name is, though not `ticket KEY`
        with self._database.connect() as connection:
            rows = queries.runs_before(connection, before, RUNS_PER_PAGE + 1, status=status, flow=flow, started_by=by)
        return page(
            request,
            "runs",
            runs=rows[:RUNS_PER_PAGE],
            older=rows[RUNS_PER_PAGE - 1]["position"] if len(rows) > RUNS_PER_PAGE else None,
            before=before,
            wanted={"status": status, "flow": flow, "by": by},
            statuses=get_args(RunStatus),
        )

    def workers(self, _: Viewer, request: Request) -> Response:
        load, leases = None, defaultdict(list)
        with suppress(NotLeading):
            load = self._services.link.call(Leader.current_load)
        for it in load.leases if load else ():
            leases[it.worker].append((it.run, it.flow, it.step, moment(it.since)))
        roster = self._reader.roster()
        return page(
            request,
            "workers",
            workers=self._reader.workers(),
            leases=dict(leases),
            backlog=[
                (needs, steps, None if roster.able(needs) else roster.explain_lack(needs))
                for needs, steps in (load.backlog.most_common(_NEEDS_SHOWN) if load else ())
            ],
            leads=load is not None,
            lease_seconds=self._services.lease_ms / 1000,
            flower=self._flower_url(),
        )

    def _flower_url(self) -> str | None:
        from farm.client.local.layout import Layout, loopback_url
        from farm.client.local.processes import RecordedProcess

        if given := read_settings().flower_url:
            return str(given)
        local = Layout(self._services.home)
        port = local.last_port("flower")
        return loopback_url(port) if port and RecordedProcess(local.record("flower")).pid else None

    def _rows(self, ids: Iterable[str], roster: Roster) -> Iterator[RunRow]:
        for id in ids:
            with suppress(NotFound), self._reader.current(id, "") as run:  # `farm gc` may just have removed it
                heading = heading_of(run, roster, self._services.logs)
                yield RunRow(heading, sum(it.has_ended for it in run.steps), len(run.steps))

    def _of_runs(self, ids: Iterable[str]) -> Iterator[Ask]:
        for id in ids:
            with suppress(NotFound), self._reader.current(id, "") as run:
                if run.start.visit and run.status == "waiting":
                    continue  # its ticket is listed
                for step in (run.steps[index] for index in run.asking[: _WAITING_SHOWN + 1]):
                    if wait := step_wait(run, step, Roster()):
                        url = run_url(id, step=step.id)
                        yield Ask(url, run.start.flow.name, f"step {step.id}", wait.detail, moment(wait.since))

    def _of_tickets(self, caller: Caller) -> Iterator[Ask]:
        for status in ("waiting", "blocked"):
            for walk in self._tickets.listed(caller, None, None, status, _WAITING_SHOWN + 1):
                if wait := self._tickets.show_stored(walk.key, walk.repo, walk.workflow).waiting_for:
                    url = ticket_url(walk.repo, walk.key, walk.workflow)
                    yield Ask(url, walk.title, f"{walk.key} at {walk.node}", wait.detail, wait.since, status)
