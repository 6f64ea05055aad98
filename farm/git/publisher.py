"""Puts work on a branch of a git host, for tickets and runs alike: commit, fetch, join with people's commits, push.

Farm may replace its own commits, and never a person's. Git cannot tell which are which, so each branch has a record.
Whatever that does not show to be farm's counts as a person's, so a record that is lost or out of date loses no commit.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from farm.git import lfs, snapshot, trees
from farm.git.adoption import Adopter
from farm.git.branch_record import BranchRecord, BranchRecords
from farm.git.cloned_files import as_cloned
from farm.git.command import CannotDeliver, GitError, shown
from farm.git.committer import Committer
from farm.git.conversion import prepared, tree_to_commit
from farm.git.merge import Conflict, merge_commits, merge_trees
from farm.git.published import Published
from farm.git.remote import PushRefused, Remote, Tips
from farm.git.snapshot import Snapshot
from farm.git.store import Store


@dataclass(frozen=True)
class PushRequest:
    """What is to be pushed, and how."""

    commit: str
    known_tip: str | None  # where the branch stood when the work began; farm's commits up to there may be replaced
    known_base: str | None = None
    persons_commit: str | None = None  # beneath the work: it is a person's, though it is farm that pushes it
    may_rewrite: bool = True
    restore: bool = False  # a deleted branch, even with nothing new
    number: int = -1  # greater for later work, which a late repeat must not undo
    tries: int = 1  # against people who push at the same moment
    vet: Callable[[str], None] | None = None  # is shown what the branch is to be, and may raise to stop the push


@dataclass(frozen=True)
class Pushed:
    head: str  # the work, joined with people's commits
    work: str  # as it was adopted
    on_host: bool  # no branch is made for what has nothing new
    tips: Tips  # before the push


def set_aside_from(branch: str) -> str | None:
    """If it holds farm's side of a conflict, the branch that this was on."""
    found = re.fullmatch(r"(.*)-unmerged-[0-9a-f]{8}", branch)
    return found[1] if found else None


@contextmanager
def open_branch(store: Store, records: BranchRecords, key: str, branch: str, owner: str) -> Iterator["Publisher"]:
    """No other thread or coordinator publishes it meanwhile. What is fetched lasts as long as the `owner`'s files."""
    with store.branch_locked(key):
        record = records.load([key])[key]
        try:
            yield Publisher(store, records, record, branch, owner)
        finally:
            records.save(record)


class Publisher:
    def __init__(self, store: Store, records: BranchRecords, record: BranchRecord, branch: str, owner: str) -> None:
        self.git, self.record, self.branch, self.owner = store.git, record, branch, owner
        self._store, self._records = store, records
        self.kept: set[str] = set()  # commits that the store keeps with all that they reach, and so need no fetch
        self.published = Published(store, record, owner)
        self._adopter = Adopter(store, record, owner, self.published, self.kept)
        self._trees: dict[str, str] = {}
        self._large: lfs.Objects = {}  # those that the work may point at
        self._merge_message = f"Merge branch '{branch}'"

    def commit(self, state: Snapshot, message: str, *began: str | None) -> str:
        """The steps' own commits since they `began`, and one more for what they left. Raises `CannotDeliver`.

        It follows `published.verify`. No step may have chosen `began`, whose history is taken as it is.
        """
        given = [Snapshot(head=it) for it in self._store.known(filter(None, {*began, self.record.committed}))]
        ready = self._prepared(state, given)
        tree = tree_to_commit(self.git, ready)
        head = Committer(self.git).commit(tree, message, [ready.head] if ready.head else [], self.record.time_of)
        self._trees[head], left = tree, state.refs.get(f"refs/heads/{self.branch}")
        if left and not self.git.reaches(head, left):  # HEAD has left the branch, which is no reason to lose that
            left = self._prepared(Snapshot(self.tree_of(left), head=left, refs=state.refs), given).head or left
            try:
                head = self._merge(head, left)
            except Conflict:
                head = head if self._people_in(left, head) else self._write_merge(tree, head, left)
        self.record.committed = head
        return head

    def files_at(self, commit: str, earlier: Snapshot, remote: Remote | None) -> Snapshot:
        """The `earlier` files, once they are a clean checkout of that commit. With no `remote`, nothing is fetched."""
        known = replace(earlier, lfs=lfs.commit_for(self.git, lfs.objects_in(self.git, earlier.lfs) | self._large))
        files = as_cloned(self.git, commit, [known], remote.host if remote else None)
        # Commits that are yet to be pushed may point at objects that its files no longer do.
        large = lfs.commit_for(self.git, lfs.objects_in(self.git, known.lfs) | lfs.objects_in(self.git, files.lfs))
        state = replace(earlier, tree=files.tree, repository=True, head=commit, staged=None)
        return replace(state, lfs=large, submodules=files.submodules)

    def keep(self, token: str, files: Snapshot) -> str:
        """Stores it for as long as the owner's other files. The caller holds `unpruned`."""
        id = snapshot.write(self.git, replace(files, shallow=tuple(sorted(self._store.cuts_in(files.history)))))
        self._store.keep(self.owner, token, id, self.kept)
        return id

    def _prepared(self, state: Snapshot, given: Sequence[Snapshot]) -> Snapshot:
        ready = prepared(
            self.git, state, *given, checked=[*filter(None, (it.head for it in given)), *self.published.tips]
        )
        self._large |= lfs.objects_in(self.git, ready.lfs)
        for path, entry in trees.entries(self.git, ready.tree, map(os.fsencode, ready.submodules)).items():
            if entry.mode == trees.FOLDER:
                raise CannotDeliver(
                    f"files have changed inside the submodule {shown(path)}, to whose repository farm does not push; "
                    "undo that, or deliver it with `farm pull RUN`"
                )
        return ready

    def fetch(self, remote: Remote, known_tip: str | None = None) -> Tips:
        tips = remote.tips_with_base(self.branch)
        self.record.see(tips.branch)
        self.record.note_hosted(tips.base)
        if tips.base and tips.base not in self.kept:
            remote.fetch_base(tips.base)
            self.kept.add(tips.base)
        if tips.branch and tips.branch not in self.kept:
            haves = [known_tip] if known_tip and known_tip in (self.record.offered, *self.record.theirs) else []
            remote.fetch_tip(self.owner, tips.branch, haves)
            self.kept.add(tips.branch)
        return tips

    def with_base(self, commit: str, base: str, name: str | None) -> str:
        """It follows `fetch`. After a conflict it gives the commit as it is."""
        if self.git.reaches(commit, base):
            return commit
        tree, conflicts = merge_commits(self.git, commit, base)
        message = f"Merge branch '{name or base[:12]}' into {self.branch}"
        return commit if conflicts else self._write_merge(tree, commit, base, message=message)

    def adopt(self, remote: Remote, work: PushRequest) -> PushRequest:
        """The work as it goes to the host. It follows `fetch`, and a repeat gives the same. Raises `GitError`."""
        self.published.add(work.persons_commit)
        return replace(work, commit=self._adopter.as_last_offered(self._adopter.adopted(remote, work.commit)))

    def push(self, remote: Remote, tips: Tips, work: PushRequest) -> Pushed:
        """`work` is from `adopt`. Safe to repeat. Raises `Conflict`, with nothing pushed, or `GitError`."""
        return self._adopter.offer(remote, work.commit, lambda it: self._push(remote, tips, replace(work, commit=it)))

    def set_aside(self, remote: Remote, commit: str) -> str:
        """Pushes farm's side of a conflict to a branch of its own, and gives that one's name."""
        return self._adopter.offer(remote, commit, lambda it: self._push_aside(remote, it))

    def _push_aside(self, remote: Remote, commit: str) -> str:
        if not remote.tip_of(aside := f"{self.branch}-unmerged-{commit[:8]}"):
            self.record.aside[aside] = commit
            self._records.save(self.record)
            try:
                remote.deliver(aside, commit, None, self.record.hosted, self._large)
            except GitError as error:
                if not remote.tip_of(aside):
                    del self.record.aside[aside]
                    raise PushRefused(str(error)) from None
        return aside

    def _push(self, remote: Remote, tips: Tips, work: PushRequest) -> Pushed:
        record, tries = self.record, work.tries
        while (head := self._head_for(remote, work, tips.branch)) != tips.branch:
            if not tips.branch and not work.restore and not self._is_new(head, work, tips):
                return Pushed(head, work.commit, False, tips)
            if work.persons_commit and work.persons_commit not in record.theirs:
                record.theirs.append(work.persons_commit)
            record.offered, record.offered_by = head, work.number
            self._records.save(record)  # first, or after a crash the commit would pass for a person's
            try:
                remote.deliver(self.branch, head, tips.branch, record.hosted, self._large)
            except CannotDeliver:
                raise
            except GitError as error:
                before, tips, tries = tips, self.fetch(remote, work.known_tip), tries - 1
                if tips.branch == before.branch:
                    raise PushRefused(str(error)) from None
                if not tries:
                    raise
            else:
                record.see(head)
                break
        return Pushed(head, work.commit, True, tips)

    def count_taken_in(self, pushed: Pushed, known_tip: str | None) -> int:
        """The commits of people's that joining has brought."""
        head, had = pushed.head, [it for it in (pushed.work, known_tip) if it]
        return 0 if head in had else len(set(self._beyond(head, *had)) - set(self.record.merges))

    def tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self.git.tree_of(commit)
        return self._trees[commit]

    def _is_new(self, head: str, work: PushRequest, tips: Tips) -> bool:
        bases = {it for it in (tips.base, work.known_base) if it}
        return head != work.known_tip and not any(self.git.reaches(base, head) for base in bases)

    def _head_for(self, remote: Remote, work: PushRequest, tip: str | None) -> str:
        """A branch that a person has deleted comes back with their commits."""
        if tip:
            head = self._join(work, tip)
        else:
            try:
                head = self._join(work, work.known_tip) if work.known_tip else work.commit
            except Conflict:
                head = work.commit  # the other side went with its branch, by a person's choice
        if head not in (work.commit, tip):
            head = self._adopter.adopted(remote, head, work.commit)
        if work.vet:
            work.vet(head)
        return head

    def _join(self, work: PushRequest, tip: str) -> str:
        ours, known = work.commit, work.known_tip
        if ours in (tip, known):
            return tip
        if tip in self.record.theirs:
            return self._join_person(ours, tip, known)
        is_late = tip != known and self.record.offered_by >= work.number
        if is_late or not work.may_rewrite:
            return self._merge(ours, tip)
        if not (people := self._people_in(tip, ours)):
            return ours
        if not all(self.git.reaches(people[0], other) for other in people[1:]):
            return self._merge(ours, tip)
        # Farm's commits on top of the person's may go, but only those that the agent saw and chose to drop.
        first, second = (people[0], tip) if tip == known else (tip, people[0])
        try:
            return self._merge(ours, first)
        except Conflict:
            return self._merge(ours, second)

    def _join_person(self, ours: str, tip: str, known: str | None) -> str:
        if not known or known == tip or self.git.reaches(tip, ours) or self._people_in(known, ours):
            return self._merge(ours, tip)
        if self.git.reaches(tip, known) and (self.git.reaches(ours, known) or self.git.reaches(ours, tip)):
            return self._merge(ours, tip)
        # One side has rewritten history, so ancestry no longer tells what each has changed.
        tree, conflicts = merge_trees(self.git, *map(self.tree_of, (known, ours, tip)))
        return self._merged(tree, conflicts, ours, tip)

    def _merge(self, ours: str, theirs: str) -> str:
        if self.git.reaches(ours, theirs):
            return ours
        if self.git.reaches(theirs, ours):
            return theirs
        return self._merged(*merge_commits(self.git, ours, theirs), ours, theirs)

    def _merged(self, tree: str, conflicts: list[str], ours: str, theirs: str) -> str:
        if conflicts:
            raise Conflict(conflicts)
        if (commit := self._write_merge(tree, ours, theirs)) not in self.record.merges:
            self.record.merges.append(commit)
        return commit

    def _write_merge(self, tree: str, *parents: str, message: str = "") -> str:
        farm = Committer(self.git)
        at = self.record.time_of(tree, parents)
        commit = farm.write(farm.draft(tree, message or self._merge_message, parents, at))
        self._trees[commit] = tree
        return commit

    def _people_in(self, commit: str, but: str) -> list[str]:
        """The tips of people's that the one commit reaches and the other does not, the latest first."""
        beyond = set(self._beyond(commit, but)) if self.record.theirs else ()
        return [tip for tip in reversed(self.record.theirs) if tip in beyond]

    def _beyond(self, commit: str, *others: str) -> list[str]:
        return self.git.text("rev-list", commit, "--not", *others, "--").split()
