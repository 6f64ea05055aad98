"""The `SyncBranch` job: has the publisher push a visit's work, and stores the next visit's snapshot."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sqlalchemy.exc import DBAPIError

from farm.coordinator.journal.database import cause_of
from farm.core.errors import FarmError
from farm.core.text import printable
from farm.git import snapshot
from farm.git.branch_record import BranchRecords
from farm.git.command import CannotDeliver, GitError, names_clash
from farm.git.committer import CannotSign
from farm.git.merge import Conflict, fork_point, has_work
from farm.git.message import commit_message
from farm.git.publisher import Publisher, Pushed, PushRequest, open_branch
from farm.git.remote import PushRefused, Remote, Tips, base_ref_of
from farm.git.snapshot import Snapshot
from farm.git.source import lack_of
from farm.git.store import Store
from farm.tickets.rules.entries import Branch
from farm.tickets.rules.events import Done, Failed
from farm.tickets.rules.jobs import SyncBranch, WalkJob

logger = logging.getLogger(__name__)

_TRACKING = "refs/remotes/origin/"
_BASE = f"{_TRACKING}HEAD"
_PUSH_TRIES = 3


def sync_branch(store: Store, records: BranchRecords, job: WalkJob, connect: Callable[[], Remote]) -> Done | Failed:
    """Never raises, and is safe to repeat. If the host fails, the snapshot has the work committed, and no more."""
    try:
        with open_branch(store, records, job.walk, job.branch, owner=job.walk) as publisher:
            result = _BranchSync(store, job, publisher).run(connect)
            if result.snapshot and not publisher.record.conflict:
                publisher.record.given.setdefault(str(job.number), result.snapshot)
            return result
    except (FarmError, OSError) as error:
        return Failed(job.number, printable(f"cannot commit to the branch {job.branch}: {error}"))
    except DBAPIError as error:
        cause = f"cannot use Postgres: {cause_of(error)}"
        return Failed(job.number, printable(f"cannot sync the branch {job.branch}: {cause}"))
    except Exception as error:
        logger.exception("cannot sync the branch %s of %s", job.branch, job.repo)
        cause = f"{type(error).__name__}; see the coordinator's log"
        return Failed(job.number, f"cannot sync the branch {job.branch}: {cause}")


class _BranchSync:
    def __init__(self, store: Store, job: WalkJob, publisher: Publisher) -> None:
        assert isinstance(job.action, SyncBranch)
        self._store, self._git, self._publisher, self._record = store, store.git, publisher, publisher.record
        self._walk, self._number, self._branch, self._sync = job.walk, job.number, job.branch, job.action
        self._repo, self._ticket, self._tracking = job.repo, job.ticket, _TRACKING + job.branch

    def run(self, connect: Callable[[], Remote]) -> Done | Failed:
        record, files = self._record, self._visits_files()
        if not files:
            try:
                return self._begin(connect())
            except FarmError as error:
                return Failed(self._number, printable(f"cannot fetch the branch {self._branch}: {error}"))
        published, message = (
            self._publisher.published,
            commit_message(self._sync.message, self._sync.summary, "Ticket", self._ticket),
        )
        published.add(base := self._git.id_of(base_ref_of(self._repo)))
        try:
            published.verify(files, connect)
        except FarmError as error:  # only the host can tell people's commits from the step's
            return self._uncommitted(error, refused=False)
        said = map(files.refs.get, (self._tracking, _BASE))
        known_tip, known_base = (it if it and published.has(it) else None for it in said)
        commit = partial(self._publisher.commit, files, message, known_tip, known_base, record.seen, base)
        try:
            committed = commit()
        except CannotDeliver as error:
            return self._uncommitted(error, refused=True)
        work = PushRequest(
            committed,
            known_tip=known_tip,
            known_base=known_base,
            may_rewrite=files.branch == self._branch,
            restore=self._sync.restore,
            number=self._number,
            tries=_PUSH_TRIES,
        )
        refused, pushed = False, None
        try:
            tips = self._publisher.fetch(remote := connect(), work.known_tip)
            if self._sync.update and tips.base:
                work = replace(work, commit=self._publisher.with_base(work.commit, tips.base, tips.base_name))
            work = self._publisher.adopt(remote, work)
            pushed = self._publisher.push(remote, tips, work)
            return self._after_push(remote, pushed, files, work)
        except Conflict as conflict:
            record.conflict = trouble = self._set_aside(remote, work.commit, conflict.files)
        except FarmError as error:
            trouble = f"cannot push the branch {self._branch}: {error}"
            if pushed and pushed.on_host:
                trouble = f"cannot fetch the files of the branch {self._branch}, which is pushed: {error}"
            refused = isinstance(error, PushRefused | CannotSign | CannotDeliver)
            if record.conflict:  # a host that is down has settled nothing
                trouble = f"{record.conflict} At present farm {trouble}"
        with self._store.unpruned():  # committed anew, since `farm gc` may have pruned it while the host was awaited
            committed = self._keep(self._publisher.files_at(commit(), files, None), files, {})
        return Failed(self._number, printable(trouble), bool(record.conflict), committed, refused)

    def _uncommitted(self, error: FarmError, *, refused: bool) -> Failed:
        """The next visit gets the files as they are, and may mend that."""
        trouble = printable(f"cannot commit to the branch {self._branch}: {error}")
        return Failed(self._number, trouble, bool(self._record.conflict), self._sync.snapshot, refused)

    def _begin(self, remote: Remote) -> Done:
        self._record.given, self._record.offered_by = {}, -1  # they are of snapshots and syncs that are gone
        tips = self._publisher.fetch(remote)
        if not (head := tips.branch or tips.base):
            raise GitError(f"the repository has {lack_of(remote.base)}")
        files = remote.fresh_files(head)
        with self._store.unpruned():
            kept = self._keep(files, Snapshot(), self._tracked(tips, tips.branch))
        branch = self._compared(remote, files, tips, on_host=bool(tips.branch))
        self._record.conflict = None
        return Done(self._number, kept, branch=branch)

    def _after_push(self, remote: Remote, pushed: Pushed, files: Snapshot, work: PushRequest) -> Done:
        head, tips = pushed.head, pushed.tips
        self._clear_aside(remote, head)
        clean = self._publisher.files_at(head, files, remote)
        with self._store.unpruned():
            kept = self._keep(clean, files, self._tracked(tips, head if pushed.on_host else work.known_tip))
        branch = self._compared(remote, clean, tips, on_host=pushed.on_host, work=pushed.work)
        self._record.conflict = None
        refusal = None
        if pushed.on_host and head == self._sync.delete:
            try:
                remote.push(self._branch, None, expected=head)
                self._record.see(None)
                branch = branch.model_copy(update={"on_host": False})
            except GitError as error:  # its work is merged, so this holds nothing up
                refusal = printable(str(error))
        return Done(self._number, kept, self._publisher.count_taken_in(pushed, work.known_tip), refusal, branch=branch)

    def _visits_files(self) -> Snapshot | None:
        """With what the agent has removed of the history that it was given. None if `farm gc` has removed them."""
        if not (files := self._read(self._sync.snapshot)):
            return None
        if files.head and files.branch == self._branch and _BASE in files.refs:
            return files
        earlier = [it for it in map(int, self._record.given) if it < self._number]
        given = self._read(self._record.given[str(max(earlier))]) if earlier else None
        if not given or not given.head:
            return files
        if files.head and self._git.are_related(files.head, given.head):
            tracking = {name: commit for name, commit in given.refs.items() if name.startswith(_TRACKING)}
            return replace(files, refs={**tracking, **files.refs})
        # Its `.git` was deleted or begun anew, so only the files count.
        return replace(given, tree=files.tree, kept=files.kept)

    def _read(self, id: str | None) -> Snapshot | None:
        if not id:
            return None
        try:
            files = snapshot.read(self._git, id)
        except GitError:
            if self._store.known([id]):
                raise
            return None
        tagged = {commit for name, commit in files.refs.items() if name.startswith("refs/tags/")}  # maybe thousands
        self._publisher.kept |= {id, *filter(None, [files.head]), *(set(files.commits) - tagged)}
        return files

    def _compared(
        self, remote: Remote, files: Snapshot, tips: Tips, *, on_host: bool, work: str | None = None
    ) -> Branch:
        """A merge and a revert both leave the branch with no changes, so the last that it had are remembered."""
        record, tree_of, base, head = self._record, self._publisher.tree_of, tips.base, files.head
        assert head
        changed, merged = True, None
        if base and (fork := fork_point(self._git, head, base)):
            if record.work and record.work != head and not self._store.has(record.work):
                record.work = None  # it was forced off the branch, and `farm gc` has removed it
            changed = tree_of(fork) != tree_of(head)
            if changed and not (record.work and record.fork == fork and tree_of(record.work) == tree_of(head)):
                record.work, record.fork = head, fork
            if record.work and record.fork and has_work(self._git, base, record.fork, record.work):
                merged = record.work
        kept = self._keep_base(remote, tips) if self._sync.keep_base else None
        return Branch(
            commit=head,
            changed=changed,
            on_host=on_host,
            by_people=work not in (None, head),
            tree=files.tree,
            joined=not work or tree_of(work) != tree_of(head),
            merged=merged,
            base=kept,
            base_name=tips.base_name,
        )

    def _keep_base(self, remote: Remote, tips: Tips) -> str | None:
        """Its tip, since an agent can choose where the branch leaves it. It lasts as long as the walk's other files."""
        if not tips.base:
            return None
        files = remote.fresh_files(tips.base)
        with self._store.unpruned():
            return self._keep(files, Snapshot(), self._tracked(tips, None))

    def _set_aside(self, remote: Remote, ours: str, files: str) -> str:
        """Says what a person must do."""
        cause = f"farm's work conflicts with commits on {self._branch}, in {files}."
        try:
            aside = self._publisher.set_aside(remote, ours)
        except GitError as error:
            return f"{cause} Farm cannot push its side to a second branch, for you to merge: {error}."
        return (
            f"{cause} Farm's side is on the branch {aside}. Merge that into {self._branch} "
            f"(`git pull --no-rebase origin {aside}`), settle the conflict and push; the ticket then goes on by itself."
        )

    def _clear_aside(self, remote: Remote, head: str) -> None:
        for aside, commit in list(self._record.aside.items()):
            with suppress(GitError):  # it is gone already, or a person has added to it
                if self._git.reaches(head, commit):
                    del self._record.aside[aside]
                    remote.push(aside, None, expected=commit)

    def _tracked(self, tips: Tips, tip: str | None) -> dict[str, str]:
        refs = {self._tracking: tip, _BASE: tips.base, _TRACKING + (tips.base_name or "HEAD"): tips.base}
        return {name: commit for name, commit in refs.items() if commit}

    def _keep(self, clean: Snapshot, files: Snapshot, tracked: dict[str, str]) -> str:
        """Stores it as a checkout of the branch, after a visit that left `files`. The caller holds `unpruned`."""
        own = f"refs/heads/{self._branch}"
        left = {f"refs/heads/{files.branch}": files.head} if files.branch and files.head else {}
        refs = {
            name: commit
            for name, commit in {**clean.refs, **left}.items()
            if not any(names_clash(name, taken) for taken in (own, *tracked))
        }
        return self._publisher.keep("synced", replace(clean, branch=self._branch, refs=refs | tracked))
