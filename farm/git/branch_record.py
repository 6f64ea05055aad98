"""What farm remembers of a branch that it publishes, since git cannot tell whose commits are whose."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

_HOSTED_REMEMBERED = 100


@dataclass
class BranchRecord:
    key: str  # a walk's id, or one that all runs on the branch share
    version: int = 0  # how often it has been saved
    seen: str | None = None  # where the branch last stood
    offered: str | None = None  # by the last push, which may have arrived although it failed
    offered_by: int = -1  # that push's number
    theirs: list[str] = field(default_factory=list)  # where people have put the branch
    merges: list[str] = field(default_factory=list)  # farm's own
    times: dict[str, int] = field(default_factory=dict)  # of farm's commits, so that a repeat makes the same ones
    hosted: list[str] = field(default_factory=list)  # where it and its base have lately stood
    signed: dict[str, str] = field(default_factory=dict)  # by a hash of the rest, since no two signatures need be equal
    squashed: dict[str, str] = field(default_factory=dict)  # work that the host refused, to what it got in its place
    committed: str | None = None  # the last work, which has been through the filters
    # Of a run's branch:
    first_runs: dict[str, str] = field(default_factory=dict)  # by files and parent, so equal work is the same commit
    published: str | None = None  # the last work that was pushed
    # Of a ticket's:
    given: dict[str, str] = field(default_factory=dict)  # by a sync's number: the snapshot that a visit got from it
    aside: dict[str, str] = field(default_factory=dict)  # branch to commit, for those pushed during a conflict
    conflict: str | None = None  # the last that was found, until a sync succeeds
    work: str | None = None  # the last commit at which the branch had changes
    fork: str | None = None  # where that left the base
    landings: dict[str, list[str]] = field(default_factory=dict)  # for its last commit: those offered to the base

    @property
    def on_host(self) -> set[str]:
        """Commits that the host has had, and people's that farm has pushed or is about to."""
        return {*self.hosted, *self.theirs, *filter(None, [self.seen])}

    def see(self, tip: str | None) -> None:
        if tip and tip not in (self.seen, self.offered, *self.theirs):
            self.theirs.append(tip)
        if tip not in (self.seen, self.offered):
            self.offered = None
        self.seen = tip
        self.note_hosted(tip)

    def note_hosted(self, commit: str | None) -> None:
        if commit:
            self.hosted = [*(it for it in self.hosted if it != commit), commit][-_HOSTED_REMEMBERED:]

    def is_farms_own(self, tip: str) -> bool:
        """Whether farm has put the branch there, and taken nothing in to do so."""
        return tip in (self.seen, self.offered) and tip not in (*self.theirs, *self.merges)

    def time_of(self, tree: str, parents: Sequence[str]) -> int:
        return self.times.setdefault(" ".join((tree, *parents)), int(time.time()))


class BranchRecords(Protocol):
    def load(self, keys: Collection[str]) -> dict[str, BranchRecord]:
        """One that was never saved is empty."""

    def save(self, record: BranchRecord) -> None:
        """Durably, as its next version. Raises `FarmError` if another has saved that version."""
