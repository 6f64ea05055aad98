"""POST /api/runs/RUN/retry: a new run that begins with what an ended one finished."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from farm import limits
from farm.checkouts.store import Store
from farm.coordinator.leadership import Coordinator
from farm.coordinator.proposals import require_forge
from farm.coordinator.requests import Conflict, SubmitRun
from farm.coordinator.starting import first_entry
from farm.engine.reuse import plan_reuse
from farm.server.access import Operator
from farm.server.bodies import read_record, takes
from farm.server.reading import RunReader
from farm.submission import Retry, Submission


class Retrying:
    def __init__(self, coordinator: Coordinator, store: Store, reader: RunReader) -> None:
        self._coordinator, self._store, self._reader = coordinator, store, reader
        self.router = APIRouter(prefix="/api")
        self.router.post("/runs/{run}/retry")(self.retry)

    @takes(Retry)
    async def retry(self, caller: Operator, run: str, request: Request) -> dict[str, str]:
        too_large = f"the flow is over the limit of {limits.REQUEST_BYTES:,} bytes as JSON"
        wanted = await read_record(request, Retry, limits.REQUEST_BYTES, too_large)
        start = await run_in_threadpool(self._plan, run, wanted, caller.name)
        return {"id": await asyncio.wrap_future(self._coordinator.ask(start))}

    def _plan(self, name: str, wanted: Retry, asker: str) -> SubmitRun:
        with self._reader.current(name, asker) as old:
            if old.reason is None:
                raise Conflict(f"run {old.id} has not ended; wait for it, or end it with `farm cancel {old.id}`")
            if visit := old.start.visit:
                raise Conflict(f"run {old.id} was a ticket's visit; use `farm ticket move {visit.ticket['key']} NODE`")
            flow = wanted.flow or old.start.flow
            params = {name: value for name, value in old.start.params.items() if name in flow.params} | wanted.params
            redo = None if wanted.from_step is None else old.step_named(wanted.from_step)
            reuse = plan_reuse(old, flow, params, redo)
        began = old.start
        same = Submission(
            flow=flow,
            params=params,
            attachment=began.attachment,
            snapshot=began.snapshot,
            repo=began.repo,
            ref=began.ref,
        )
        with self._coordinator.database.connect() as connection:
            require_forge(connection, flow, began.repo, f"run {old.id} had none, so `farm submit` the flow anew")
        start = first_entry(same, asker, self._coordinator.evaluator, began.event)
        if snapshots := reuse.snapshots.union(filter(None, [began.snapshot])):
            self._store.share(old.id, wanted.id, snapshots)
        lineage = {"retry_of": old.id, "first_run": began.first_run or old.id, "redo": wanted.from_step}
        start = start.model_copy(update=lineage | {"resumes_from": reuse.snapshot})
        return SubmitRun(wanted.id, start, reuse.entries)
