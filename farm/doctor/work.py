"""Checks of the workers and the live runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from farm import protocol
from farm.checkouts.store import Store
from farm.doctor.findings import Finding, broken, ok, warning
from farm.engine.placement import explain_no_route
from farm.engine.state import RunState
from farm.engine.waiting import step_wait
from farm.roster import Roster, Worker
from farm.wording import some_of

NO_WORKERS = warning("workers", "none is serving, so submitted runs would wait", "start one with `farm worker`")

_RUNS_NAMED = 5


def check_workers(workers: Mapping[str, Worker]) -> Iterator[Finding]:
    lasting = sorted((it for it in workers.values() if not it.run and it.state != "stopped"), key=lambda it: it.name)
    if serving := [worker for worker in lasting if worker.state == "serving"]:
        yield ok("workers", f"{len(serving)} serving, with {sum(worker.slots for worker in serving)} slots")
    else:
        yield NO_WORKERS
    for worker in lasting:
        who = f"{worker.name} on {worker.host}"
        if objection := protocol.objection(worker.protocol, "worker"):
            yield broken("workers", f"{who} is refused", objection)
        elif worker.protocol < protocol.PROTOCOL:
            yield warning("workers", f"{who} is of an earlier release, and gets only some steps", "upgrade farm there")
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
        remedy = "start a worker that has what is missing (--label, or the CLI on its PATH), or `farm cancel` the run"
        yield broken("runs", f"{some_of(ids, _RUNS_NAMED)} cannot go on: {lack}", remedy)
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
