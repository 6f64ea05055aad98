"""The changes of a run or a ticket as a page, and logs, outputs and patches as files."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from farm.coordinator.logs import LogStore
from farm.core import limits
from farm.core.errors import NotFound
from farm.core.model.snapshot_report import SnapshotRange
from farm.core.text import printable
from farm.core.urls import run_url, ticket_url, with_query
from farm.server.access import Caller, Viewer
from farm.server.pages.render import page
from farm.server.pages.run import attempt_at
from farm.server.routes.changes import Changes
from farm.server.routes.tickets import Tickets, Workflow
from farm.server.run_reader import RunReader
from farm.tickets.sync.branches import Change

_DIFF_BYTES = 256 * limits.KIB
_DIFF_LINES = 5000
_LOOKS = {"+": "added", "-": "removed", "@": "hunk", " ": ""}


class FilePages:
    def __init__(self, logs: LogStore, reader: RunReader, changes: Changes, tickets: Tickets) -> None:
        self._logs, self._reader, self._changes, self._tickets = logs, reader, changes, tickets
        self.router = router = APIRouter(route_class=tickets.router.route_class)
        for route in (self.log, self.output, self.diff, self.patch):
            router.get(f"/runs/{{run}}/{route.__name__}")(route)
        router.get("/tickets/{repo}/{key}/diff")(self.ticket_diff)
        router.get("/tickets/{repo}/{key}/patch")(self.ticket_patch)

    def log(self, caller: Viewer, run: str, step: str, attempt: int) -> Response:
        with self._reader.current(run, caller.name) as state:
            id, wanted = state.id, attempt_at(state.step_named(step), attempt)
        offsets = range(0, self._logs.size(id, wanted), limits.MIB)
        parts = (self._logs.read(id, wanted, offset, limits.MIB) for offset in offsets)
        return _saved_as(f"{id}-attempt-{attempt}.log", StreamingResponse(parts, media_type="text/plain"))

    def output(self, caller: Viewer, run: str, step: str) -> Response:
        with self._reader.current(run, caller.name) as state:
            text = to_json(state.step_named(step).output, indent=2)
            return _saved_as(f"{state.id}-output.json", Response(text, media_type="application/json"))

    def patch(self, caller: Viewer, run: str, step: str | None = None) -> Response:
        snapshots = self._changes.range_of(caller, run, step)
        return _saved_as(f"{snapshots.run}.patch", self._difference(caller, snapshots, "patch"))

    async def diff(self, caller: Viewer, request: Request, run: str, step: str | None = None) -> Response:
        snapshots = await run_in_threadpool(self._changes.range_of, caller, run, step)
        return await _diff_page(
            request,
            await run_in_threadpool(self._difference, caller, snapshots, "readable") if snapshots.changed else None,
            subject=step or snapshots.flow,
            extent="so far" if snapshots.live and not step else "",
            owner="run",
            back=run_url(snapshots.run, step=step),
            patch=run_url(snapshots.run, "/patch", step=step),
            why_none=snapshots.why_none or "The files are as they were.",
        )

    def ticket_patch(self, caller: Viewer, repo: str, key: str, workflow: Workflow) -> Response:
        change = self._change(caller, repo, key, workflow)
        patch = self._changes.between(caller, change.before, change.after, "patch")
        return _saved_as(f"{(change.commit or change.after)[:8]}.patch", patch)

    async def ticket_diff(self, caller: Viewer, request: Request, repo: str, key: str, workflow: Workflow) -> Response:
        change = await run_in_threadpool(self._change, caller, repo, key, workflow)
        extent = f"at {change.commit[:8]}" if change.commit else "so far"
        return await _diff_page(
            request,
            await run_in_threadpool(self._changes.between, caller, change.before, change.after, "readable"),
            subject=key,
            extent=extent if change.is_current else f"{extent}; the git host does not answer",
            owner="ticket",
            back=ticket_url(repo, key, workflow),
            patch=with_query(f"{ticket_url(repo, key)}/patch", workflow=workflow),
            why_none="It holds nothing that the base lacks.",
        )

    def _change(self, caller: Caller, repo: str, key: str, workflow: str | None) -> Change:
        return self._tickets.change(
            key, printable(repo), workflow, lambda run: self._changes.range_of(caller, run).after
        )

    def _difference(self, caller: Caller, snapshots: SnapshotRange, form: Literal["patch", "readable"]) -> Response:
        if snapshots.after is None:
            raise NotFound(snapshots.why_none)
        return self._changes.diff(caller, snapshots.after, snapshots.before, form)


async def _diff_page(request: Request, patch: Response | None, /, **values: str) -> Response:
    data = b""
    if isinstance(patch, StreamingResponse):
        async for chunk in patch.body_iterator:
            assert isinstance(chunk, bytes)
            if len(data := data + chunk) > _DIFF_BYTES:
                break
    lines = data[:_DIFF_BYTES].decode(errors="replace").removesuffix("\n").split("\n")
    is_cut = len(data) > _DIFF_BYTES or len(lines) > _DIFF_LINES
    return await run_in_threadpool(page, request, "diff", files=_by_file(lines[:_DIFF_LINES]), is_cut=is_cut, **values)


def _by_file(lines: list[str]) -> list[tuple[str, list[tuple[str, str]]]]:
    """Each file's name, and its lines with how they look."""
    files: list[tuple[str, list[tuple[str, str]]]] = []
    in_hunks = False
    for line in lines:
        if line.startswith("diff --git "):
            files.append((line.rpartition(" b/")[2].removeprefix("diff --git "), []))
            in_hunks = False
        elif in_hunks := in_hunks or line.startswith("@@"):
            files[-1][1].append((_LOOKS.get(line[:1], "hunk"), line))
        elif files and not line.startswith(("index ", "--- ", "+++ ")):
            files[-1][1].append(("hunk", line))
    return files


def _saved_as(name: str, response: Response) -> Response:
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response
