"""Tickets' branches: their names, and what is on them."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from farm.core.errors import FarmError
from farm.core.ids import id_from
from farm.core.model.ticket import Terms, Ticket, Workflow
from farm.core.text import either
from farm.git import snapshot as snapshots
from farm.git.branch_record import BranchRecord, BranchRecords
from farm.git.command import CannotDeliver
from farm.git.committer import CannotSign
from farm.git.conversion import prepared, tree_to_commit
from farm.git.landing import where_checked_out
from farm.git.merge import fork_point
from farm.git.publisher import set_aside_from
from farm.git.remote import Remote, base_ref_of
from farm.git.store import Store
from farm.tickets.rules.events import Done, Failed
from farm.tickets.rules.jobs import BRANCH_JOB, WalkJob
from farm.tickets.rules.state import Walk
from farm.tickets.sync.branch_sync import sync_branch
from farm.tickets.sync.connections import Trackers

_SLUG_CHARACTERS = 60
_PART_CHARACTERS = 100  # a ref is a file, and a file's name ends at 255 bytes


@dataclass(frozen=True)
class Change:
    before: str  # two trees
    after: str
    commit: str | None  # none while some of it is uncommitted
    is_current: bool  # the git host has answered


def branch_name(workflow: Workflow, ticket: Ticket) -> str:
    """A key that git cannot take as it is gets a suffix, so that no two tickets share a branch."""
    key = _fit_for_git(ticket.key)
    if key != ticket.key:
        key = f"{key}-{id_from(ticket.key)[:6]}".lstrip("-")
    if workflow.branch_prefix is None:
        return f"farm/{key}"
    prefix = "/".join(filter(None, map(_fit_for_git, workflow.branch_prefix.split("/")))) or "farm"
    slug = re.sub(r"[^a-z0-9]+", "-", ticket.title.lower()).strip("-")[:_SLUG_CHARACTERS].rstrip("-")
    return f"{prefix}/{key}-{slug}" if slug else f"{prefix}/{key}"


def _fit_for_git(text: str) -> str:
    part = re.sub(r"[^A-Za-z0-9._-]+|\.{2,}", "-", text)[:_PART_CHARACTERS].strip(".-")
    return re.sub(r"\.lock$", "-lock", part)


class Branches:
    """For any thread."""

    def __init__(self, store: Store, records: BranchRecords, trackers: Trackers) -> None:
        self._store, self._records, self._trackers = store, records, trackers

    def sync(self, job: WalkJob, outage: str | None = None) -> Done | Failed:
        """Never raises, and is safe to repeat. With an `outage` it only commits, and gives that as the trouble."""
        return sync_branch(self._store, self._records, job, lambda: self._remote(job.repo, outage))

    def objection_to_merging(self, repo: str) -> str | None:
        """With git alone. Raises `FarmError` if the git host does not answer."""
        remote = self._remote(repo)
        try:
            remote.committer.try_signing()
        except CannotSign as error:
            return str(error)
        if not (base := remote.base_branch()):
            return f"its base, {remote.base or 'HEAD'}, is no branch; add the repository again with --base BRANCH"
        if copy := where_checked_out(self._store, remote.source, base):
            return (
                f"{base} is checked out in {copy}, where git would refuse a merge; add a bare repository in its place, "
                f"or let git update those files with `git -C {shlex.quote(copy)} config receive.denyCurrentBranch "
                "updateInstead`"
            )
        return None

    def exists(self, repo: str, branch: str) -> bool:
        """Raises `FarmError` if the git host does not say."""
        return self._remote(repo).tip_of(branch) is not None

    def tip(self, terms: Terms, timeout: float) -> str | None:
        """Raises `FarmError`."""
        return self._remote(terms.repo, timeout=timeout).tip_of(terms.branch)

    def of_lost_walk(self, terms: Terms, key: str) -> str | None:
        """The ticket's branch on the host, even if its title has changed. Raises `FarmError`."""
        if terms.workflow.branch_prefix is None:
            return terms.branch if self.exists(terms.repo, terms.branch) else None
        untitled = branch_name(terms.workflow, Ticket(key=key, title="", status=""))
        names = self._remote(terms.repo).branches_from(untitled)
        own = [it for it in names if f"{it}-".startswith(f"{untitled}-") and not set_aside_from(it)]
        if terms.branch in own:
            return terms.branch
        if len(own) > 1:
            raise FarmError(f"its branch may be {either(own)}; rename the right one to {terms.branch}")
        return next(iter(own), None)

    def moved(self, repo: str, walks: Sequence[Walk], timeout: float | None = None) -> list[str]:
        """The ids of those whose branch is not where their files are. One request. Raises `FarmError`."""
        tips = self._remote(repo, timeout=timeout).tips_of([it.terms.branch for it in walks])
        records = self._records.load([it.id for it in walks])
        return [it.id for it in walks if self._has_moved(it, records[it.id], tips[it.terms.branch])]

    def _has_moved(self, walk: Walk, record: BranchRecord, tip: str | None) -> bool:
        is_syncing, branch = walk.next_job(BRANCH_JOB), walk.branch
        if not is_syncing:
            return tip != record.seen
        # A sync that has failed may have seen a person's commit, and has taken nothing in.
        return tip is not None and not (branch and branch.commit == tip) and not record.is_farms_own(tip)

    def change(self, walk: Walk, snapshot: str | None, timeout: float) -> Change:
        """As `git diff BASE...BRANCH` has it. `snapshot` holds the walk's latest files. Raises `FarmError`."""
        git, repo, tip, is_current = self._store.git, walk.terms.repo, None, True
        try:
            remote = self._remote(repo, timeout=timeout)
            tips = remote.tips_with_base(walk.terms.branch)
            if tips.base:
                remote.fetch_base(tips.base)
            # A question is about the walk's own commit, and what is being worked on is ahead of the host's.
            if walk.phase in ("watching", "ended") and not walk.next_job(BRANCH_JOB) and (tip := tips.branch):
                remote.fetch_tip(walk.id, tip)
        except FarmError:
            tip, is_current = None, False
        if not tip and not (snapshot and self._store.known([snapshot])):
            raise FarmError(f"the farm has no files of ticket {walk.ticket.key}")
        state = snapshots.Snapshot(git.tree_of(tip), head=tip) if tip else snapshots.read(git, snapshot)
        base = git.id_of(base_ref_of(repo))
        fork = fork_point(git, state.head, base) if state.head else base
        tree = state.tree
        with suppress(CannotDeliver):
            tree = tree if tip else tree_to_commit(git, prepared(git, state, state))
        commit = state.head if state.head and git.tree_of(state.head) == tree else None
        return Change(git.tree_of(fork) if fork else snapshots.EMPTY_TREE, tree, commit, is_current)

    def _remote(self, repo: str, outage: str | None = None, timeout: float | None = None) -> Remote:
        if outage:
            raise FarmError(outage)
        connected = self._trackers.of(repo)
        return Remote(self._store, repo, connected.source, connected.base, timeout)
