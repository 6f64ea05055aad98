"""The routes behind `farm diff`, `farm pull` and `farm get`."""

import os
from dataclasses import replace
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, HTTPException, Query, Response

from farm.core.errors import NotFound, Refusal
from farm.core.model.run_journal import RunStarted
from farm.core.model.snapshot_report import DiffForm, Origin, SnapshotRange
from farm.core.text import printable
from farm.engine.state import StepState
from farm.git import snapshot as snapshots
from farm.git.branch_record import BranchRecords
from farm.git.command import shown
from farm.git.conversion import prepared
from farm.git.snapshot import Snapshot
from farm.git.store import Store
from farm.server.access import Caller, Viewer
from farm.server.decrypted_files import require_readable, require_readable_trees
from farm.server.routes.snapshots import SnapshotId, answer_file, streamed
from farm.server.run_reader import RunReader
from farm.server.work_title import title_of

_HISTORY_TOLD = 1000  # commits
_FORMS = {
    "patch": ("--patch", "--binary"),
    "readable": ("--patch",),
    "stat": ("--stat=100",),
    "files": ("--raw", "--numstat", "-z"),
}
_ONLY_NAMING = ("stat", "files")


class Changes:
    """A client first asks which snapshots are meant, so that a live run's moving on cannot mix two states."""

    def __init__(self, store: Store, records: BranchRecords, reader: RunReader) -> None:
        self._store, self._records, self._reader = store, records, reader
        self.router = router = APIRouter(prefix="/api")
        router.get("/runs/{run}/snapshots")(self.range_of)
        router.get("/snapshots/{snapshot}/diff")(self.diff)
        router.get("/snapshots/{snapshot}/archive")(self.archive)

    def range_of(self, caller: Viewer, run: str, step: str | None = None, for_pull: bool = False) -> SnapshotRange:
        with self._reader.current(run, caller.name) as state:
            if place := state.start.attachment:
                raise Refusal(
                    f"run {state.id} was started by `farm run`, which takes no snapshots; "
                    + printable(f"its files are in {place.directory} on {place.host}")
                )
            before, after = state.start.snapshot, state.snapshot
            why_none = None if after else f"run {state.id} has no files"
            if found := None if step is None else state.step_named(step):
                before, after = found.before, found.after
                why_none = None if after else f"step {step!r} has left no files, {_why_no_files(found)}"
            run_id, start, live = state.id, state.start, state.reason is None
            title = title_of(state, found) if for_pull else ""
        files = self._read(after)
        if for_pull:
            require_readable(self._store, caller, after)
        return SnapshotRange(
            run=run_id,
            flow=start.flow.name,
            live=live,
            changed=after not in (None, before) and files.tree != self._read(before).tree,
            before=before,
            after=after,
            why_none=why_none,
            head=files.head,
            tree=files.tree,
            title=title,
            origin=self._origin_of(start) if for_pull else None,
            for_branch=self._prepared(files, start) if for_pull and after else None,
        )

    def _prepared(self, files: Snapshot, start: RunStarted) -> str:
        """It has no ref, so a pull that `farm gc` overtakes must be repeated."""
        git, checked = self._store.git, None
        if start.visit:  # it may have begun with an earlier visit's commits that farm had refused
            record = self._records.load([start.visit.walk])[start.visit.walk]
            checked = [*record.on_host, *filter(None, [record.committed])]
        with self._store.unpruned():
            return snapshots.write(
                git, prepared(git, files, self._read(start.snapshot), checked=checked, for_pull=True)
            )

    def _origin_of(self, start: RunStarted) -> Origin | None:
        if not (first := self._read(start.snapshot)).repository:
            return None
        history: list[str] = []
        for which in (f"--max-count={_HISTORY_TOLD}", "--max-parents=0") if first.head else ():
            history += self._store.git.text("rev-list", which, str(first.head), "--").split()
        repo = start.repo or (start.visit.repository if start.visit else None)
        return Origin(head=first.head, history=tuple(history), project=start.project, repo=repo)

    def diff(
        self,
        caller: Viewer,
        snapshot: SnapshotId,
        before: Annotated[str | None, Query(pattern="^[0-9a-f]{40}$")] = None,
        form: DiffForm = "patch",
    ) -> Response:
        trees = self._read(before).tree, self._read(snapshot).tree
        if form not in _ONLY_NAMING:
            require_readable(self._store, caller, before, snapshot)
        return self._diff(*trees, form)

    def between(self, caller: Caller, before: str, after: str, form: str) -> Response:
        """Two trees."""
        require_readable_trees(self._store, caller, (before, after))
        return self._diff(before, after, form)

    def _diff(self, before: str, after: str, form: str) -> Response:
        with answer_file(self._store) as file, self._store.unpruned():
            self._store.git.run("diff-tree", "-r", "--find-renames", *_FORMS[form], before, after, into=file)
            return streamed(file)

    def archive(
        self, caller: Viewer, snapshot: SnapshotId, path: Annotated[str, Query(max_length=16_384)] = ""
    ) -> Response:
        """`path` is percent-encoded once more, since it need not be text."""
        state, name = self._read(snapshot), unquote_to_bytes(path)
        require_readable(self._store, caller, snapshot)
        if name and (b"\0" in name or {b"", b".", b".."} & set(name.split(b"/"))):
            raise HTTPException(422, f"{shown(name)} is not a path from the top of the checkout")
        git = replace(self._store.git, env={"GIT_LITERAL_PATHSPECS": "1"})
        only = ("--", os.fsdecode(name)) if name else ()
        holders = [it for it in (state.tree, state.kept) if it and git.run("ls-tree", it, *only)]
        if not holders:
            raise NotFound(
                f"there is no {shown(name) or 'file'} among the run's files. Paths start at the top of the checkout, "
                "and a file that git ignores is there only if a step names it in `keep`"
            )
        with answer_file(self._store) as file, self._store.unpruned():
            for holder in holders:
                git.run("archive", "--format=tar", f"{holder}^{{tree}}", *only, into=file)
            return streamed(file)

    def _read(self, snapshot: str | None) -> Snapshot:
        if snapshot and not self._store.known([snapshot]):
            raise NotFound(f"the farm lacks snapshot {snapshot}; `farm doctor` checks its store")
        return snapshots.read(self._store.git, snapshot)


def _why_no_files(step: StepState) -> str:
    if step.checkout in ("read", "none"):
        return f"since it has `checkout: {step.checkout}`"
    return "since no attempt at it has ended with any" if step.taken else "since it has not run"
