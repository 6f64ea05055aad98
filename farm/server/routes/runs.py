"""The routes that start, show, steer and retry runs."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Annotated
from uuid import uuid4

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic_core import to_json

from farm.coordinator.agents_branches import with_facts_of_its_files
from farm.coordinator.forge_access import require_forge
from farm.coordinator.journal import queries
from farm.coordinator.leader import Leader
from farm.coordinator.new_run import first_entry
from farm.core import limits
from farm.core.clock import moment
from farm.core.errors import NotFound, Refusal
from farm.core.ids import is_whole_id
from farm.core.model.flow import Name
from farm.core.model.record import Record
from farm.core.model.roster import Roster
from farm.core.model.run_journal import Entry, RunStarted
from farm.core.model.run_report import RunReport, RunStatus, RunSummary, WorkerReport
from farm.core.model.submission import Retry, Submission
from farm.engine.decision import Answer, Cancel, Tell
from farm.engine.resumption import Resumption
from farm.engine.retry import plan_reuse
from farm.git.snapshot import paths_written
from farm.server.access import Operator, Viewer
from farm.server.bodies import FLOW_TOO_LARGE, Reply, Words, json_body, read_record
from farm.server.run_reader import RunReader
from farm.server.run_report import EndReports, describe_run
from farm.server.services import ApiServices

_LOG_READ_BYTES = limits.MIB
_RECHECK_SECONDS = 1  # a standby hears of no endings, and finds them by looking

Count = Annotated[int, Query(ge=0, lt=2**31)]
_TOO_LONG = f"the text is over the limit of {limits.MESSAGE_CHARACTERS:,} characters"


class _OfStep(Record):
    step: Name


class _StepWords(Words, _OfStep): ...


class _StepReply(Reply, _OfStep): ...


WordsBody = Annotated[_StepWords, json_body(_StepWords, refusal=_TOO_LONG)]
ReplyBody = Annotated[_StepReply, json_body(_StepReply, refusal=_TOO_LONG)]
RetryBody = Annotated[Retry, json_body(Retry, limits.REQUEST_BYTES, FLOW_TOO_LARGE)]


class RunRoutes:
    def __init__(self, services: ApiServices, reader: RunReader) -> None:
        self._services, self._reader = services, reader
        self.router = router = APIRouter(prefix="/api")
        router.post("/runs")(self.submit)
        router.get("/runs")(self.runs)
        router.get("/runs/{run}", response_model=RunReport)(self.status)
        router.get("/runs/{run}/journal")(self.journal)
        router.get("/runs/{run}/log")(self.log)
        router.post("/runs/{run}/retry")(self.retry)
        for verb in (self.cancel, self.tell, self.approve, self.reject):
            router.post(f"/runs/{{run}}/{verb.__name__}")(verb)
        router.get("/workers")(self.workers)

    async def submit(self, caller: Operator, request: Request) -> dict[str, str]:
        submission = await read_record(request, Submission, limits.REQUEST_BYTES, FLOW_TOO_LARGE)
        if submission.snapshot or submission.flow.concurrency or submission.flow.publishing_step:
            start = await run_in_threadpool(self._first_entry, submission, caller.name)
        else:
            start = self._first_entry(submission, caller.name)
        run_id = await self._services.link.ask(Leader.submit, submission.id, start)
        if run_id != submission.id:
            await run_in_threadpool(self._require_own_key, run_id, caller.name)
        return {"id": run_id}

    def runs(
        self, _: Viewer, limit: Annotated[int, Query(ge=1, le=limits.RUNS_LISTED)] = 20, status: RunStatus | None = None
    ) -> list[RunSummary]:
        with self._services.database.connect() as connection:
            return [RunSummary.model_validate(dict(row)) for row in queries.recent_runs(connection, limit, status)]

    async def status(
        self,
        caller: Viewer,
        run: str,
        wait: Annotated[float, Query(ge=0, le=60)] = 0,
        since: Count = 0,
        brief: Annotated[bool, Query(include_in_schema=False)] = False,  # leaves out a running run's idle steps
    ) -> Response:
        """Answers once the run has ended or waits for a person, or after `wait` seconds."""
        until = time.monotonic() + wait
        run_id = run if is_whole_id(run) else await run_in_threadpool(self._reader.find, run, caller.name)
        with self._services.runs.watch(run_id) as ending:
            while True:
                is_running = self._services.runs.is_running(run_id)
                if (
                    wait
                    and not is_running
                    and (report := await self._services.link.ask(EndReports.take, run_id, since))
                ):
                    return _json(report)
                must_wait = is_running and time.monotonic() < until
                if not must_wait and (report := await run_in_threadpool(self._look, run_id, since, until, brief)):
                    return _json(report)
                with suppress(TimeoutError):
                    await asyncio.wait_for(ending.wait(), min(until - time.monotonic(), _RECHECK_SECONDS))
                ending.clear()

    async def cancel(
        self,
        caller: Operator,
        run: str,
        id: Annotated[str, Query(max_length=64)] = "",
        after: Annotated[int | None, Query(ge=0)] = None,
    ) -> dict[str, str]:
        """A second cancel also ends the steps marked `always`.

        It is only a repeat if it has the same `id`, or if the run's `cancels` are already more than `after`.
        """
        return await self._apply(run, caller.name, Cancel(id or uuid4().hex, caller.name, after))

    async def tell(self, caller: Operator, run: str, words: WordsBody) -> dict[str, str]:
        return await self._apply(run, caller.name, Tell(words.step, words.id, caller.name, words.message()))

    async def approve(self, caller: Operator, run: str, reply: ReplyBody) -> dict[str, str]:
        return await self._answer(run, caller.name, reply, approved=True)

    async def reject(self, caller: Operator, run: str, reply: ReplyBody) -> dict[str, str]:
        return await self._answer(run, caller.name, reply, approved=False)

    async def retry(self, caller: Operator, run: str, wanted: RetryBody) -> dict[str, str]:
        # The key comes first, since by now `last` may be the retry itself.
        if not (run_id := await run_in_threadpool(self._started_already, wanted)):
            start, carried = await run_in_threadpool(self._plan, run, wanted, caller.name)
            run_id = await self._services.link.ask(Leader.submit, wanted.id, start, carried)
        if wanted.key and run_id != wanted.id:
            await run_in_threadpool(self._require_key_of_a_retry, run_id, run, caller.name)
        return {"id": run_id}

    def journal(self, caller: Viewer, run: str) -> Response:
        run_id = self._reader.find(run, caller.name)
        with self._services.database.connect() as connection:
            entries = queries.RUNS.entries_of(connection, run_id)
        listed = [
            {"seq": seq, "kind": entry.kind, **entry.model_dump(mode="json"), "at": moment(entry.at)}
            for seq, entry in enumerate(entries)
        ]
        return _json(to_json(listed))

    def log(
        self, caller: Viewer, run: str, step: str, attempt: Count, offset: Annotated[int, Query(ge=0, lt=2**62)] = 0
    ) -> Response:
        with self._reader.current(run, caller.name) as state:
            taken = state.by_id[step].taken if step in state.by_id else []
            if not 1 <= attempt <= len(taken):
                raise NotFound(f"run {state.id} has no attempt {attempt} at a step {step!r}")
            wanted = taken[attempt - 1]
        data = self._services.logs.read(state.id, wanted, offset, _LOG_READ_BYTES)
        return Response(data, media_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})

    def workers(self, _: Viewer) -> list[WorkerReport]:
        return self._reader.workers()

    def _first_entry(self, submission: Submission, asker: str) -> RunStarted:
        """Blocks only for a run with files, a concurrency key or a step that publishes."""
        if submission.flow.publishing_step:
            with self._services.database.connect() as connection:
                repo = None if submission.attachment else submission.repo
                require_forge(connection, submission.flow, repo, "use `farm submit FLOW --repo NAME`")
        start = first_entry(submission, asker, self._services.evaluator)
        if submission.snapshot:
            self._services.store.require_start(submission.id, submission.snapshot)
        return with_facts_of_its_files(self._services, submission.id, start)

    def _require_own_key(self, run_id: str, asker: str) -> None:
        """Another token's run is neither passed off as the asker's nor started a second time."""
        with self._services.database.connect() as connection:
            starter = queries.starter_of(connection, run_id)
        if starter != asker:
            raise Refusal(f"that key belongs to run {run_id}, which {starter} started; choose another key")

    def _require_key_of_a_retry(self, run_id: str, retried: str, asker: str) -> None:
        """Another run's result would pass for this one's, and `farm retry` would serve it in the wrong directory."""
        self._require_own_key(run_id, asker)
        with self._reader.current(run_id, asker) as found:
            earlier = found.start.retry_of
        if not earlier or self._reader.find(retried, asker) not in (earlier, run_id):
            raise Refusal(f"that key belongs to run {run_id}, which is no retry of this run; choose another key")

    def _look(self, run_id: str, since: int, until: float, brief: bool) -> str | None:
        """The run's report, if it is not running or the time is up."""
        with self._reader.current(run_id, "") as run:
            if run.status == "running" and time.monotonic() < until:
                return None
            since = run.size if brief and run.status == "running" else since
            roster = Roster() if run.reason else self._reader.roster()
            return describe_run(run, roster, self._services.logs, since, self._reader.holders(run)).model_dump_json()

    async def _answer(self, run: str, asker: str, reply: _StepReply, *, approved: bool) -> dict[str, str]:
        return await self._apply(run, asker, Answer(reply.step, reply.id, asker, reply.text, approved, reply.question))

    async def _apply(self, run: str, asker: str, event: Cancel | Tell | Answer) -> dict[str, str]:
        run_id = await run_in_threadpool(self._reader.find, run, asker)
        await self._services.link.ask(Leader.apply, run_id, event)
        return {"id": run_id}

    def _started_already(self, wanted: Retry) -> str | None:
        with self._services.database.connect() as connection:
            return queries.same_submission(connection, wanted.id, wanted.key)

    def _plan(self, name: str, wanted: Retry, asker: str) -> tuple[RunStarted, list[Entry]]:
        store, changes = self._services.store, set(filter(None, wanted.changes.values()))
        for snapshot in changes:
            store.require_start(wanted.id, snapshot)
        resumption = (
            Resumption(wanted.changes, partial(paths_written, store.git)) if wanted.gates or wanted.changes else None
        )
        with self._reader.current(name, asker) as old:
            if old.reason is None:
                raise Refusal(f"run {old.id} has not ended; wait for it, or end it with `farm cancel {old.id}`")
            if visit := old.start.visit:
                raise Refusal(f"run {old.id} was a ticket's visit; use `farm ticket move {visit.ticket['key']} NODE`")
            flow = wanted.flow or old.start.flow
            params = {name: value for name, value in old.start.params.items() if name in flow.params} | wanted.params
            redo = None if wanted.from_step is None else old.step_named(wanted.from_step)
            reuse, untouched = plan_reuse(old, flow, params, redo, resumption), old.untouched
        began = old.start
        same = Submission(
            flow=flow,
            key=wanted.key,
            params=params,
            attachment=began.attachment,
            snapshot=began.snapshot,
            repo=began.repo,
            ref=began.ref,
            fresh=wanted.fresh,
            priority=began.priority,
        )
        with self._services.database.connect() as connection:
            require_forge(connection, flow, began.repo, f"run {old.id} had none, so `farm submit` the flow anew")
        start = first_entry(same, asker, self._services.evaluator, began.event)
        if snapshots := reuse.snapshots.union(filter(None, [began.snapshot, untouched])) - changes:
            store.share(old.id, wanted.id, snapshots)
        lineage: dict[str, object] = {
            "retry_of": old.id,
            "first_run": began.first_run or old.id,
            "redo": wanted.from_step,
        }
        lineage |= {"resumes": resumption is not None, "changes": wanted.changes}
        files = {"resumes_from": reuse.snapshot, "touched": reuse.touched, "untouched": untouched}
        inherited = {"project": began.project, "snapshot_version": began.snapshot_version}
        return start.model_copy(update=lineage | files | inherited), reuse.entries


def _json(document: str | bytes) -> Response:
    return Response(document, media_type="application/json")
