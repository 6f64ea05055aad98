"""What a walk remembers of its pull request, and what stands between that and its merge."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from farm.core.model.pull_request import Check, PullReview, PullStatus, PullTerms
from farm.core.text import some_of
from farm.tickets.rules import entries

_NAMED = 5


_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 2000, 3_600_000  # before a merge that was refused is tried again
_ROUNDING_MS = 2000  # forges tell whole seconds, by their own clocks
_REFUSALS_WHILE_COMPARING = 7  # which take four minutes


@dataclass(frozen=True)
class Awaited:
    kind: Literal["checks", "review"]  # the second needs a person
    what: str


def counted_checks(terms: PullTerms, status: PullStatus) -> list[Check]:
    return [it for it in status.checks if terms.checks is None or it.name in terms.checks or it.required]


def awaited(terms: PullTerms, status: PullStatus, were_red: Collection[str]) -> Awaited | None:
    """None if farm is to merge it. A check that has been red must run again, or a repair could just turn it off."""
    commit, checks = status.pull.head[:8], counted_checks(terms, status)
    passed = {it.name for it in checks if it.state == "passed"}
    proven = {it.name for it in checks if not it.skipped} & passed
    if unpassed := sorted(({*(it.name for it in checks), *(terms.checks or ())} - passed) | (set(were_red) - proven)):
        return Awaited("checks", f"{some_of(unpassed, _NAMED)} to pass on {commit}")
    if status.pull.queued:
        return Awaited("checks", "the forge's merge queue")
    if status.pull.draft:
        return Awaited("review", "a person to mark it ready")
    if objectors := [it.by for it in status.reviews if not it.approves]:
        return Awaited("review", f"another review by {some_of(objectors, _NAMED)}, who asked for changes")
    if not terms.merge:
        return Awaited("review", "a person to merge it")
    if not status.approvers:
        return Awaited("review", f"a person to approve {commit}")
    if not proven and terms.checks is None:
        remedy = 'where there are none, merge it yourself, and give the node "checks: []" for later tickets'
        return Awaited("checks", f"a check to report on {commit}; {remedy}")
    return None


@dataclass(frozen=True)
class Occasion:
    """The journal entry after which a question is named."""

    number: int = 0
    at: int = 0


@dataclass
class PullState:
    status: PullStatus
    began: int = 0  # the number of the entry that began this watch
    is_seen: bool = False  # since then
    asked: Occasion = field(default_factory=Occasion)  # that entry, or the last that told of a new head
    heads: list[str] = field(default_factory=list)  # the branch's commits while it was open, in order
    answered: set[str] = field(default_factory=set)  # the reviews that an agent was given
    were_red: set[str] = field(default_factory=set)
    last_red: str | None = None  # the commit
    refusals: list[entries.JobDone] = field(default_factory=list)  # of merges, since anything last changed
    void: set[str] = field(default_factory=set)  # approvals of other commits, or of one that was rejected since
    approvable_from: int = 0  # no approval before this time is of the head
    changed_at: int = 0
    is_overdue: bool = False
    updated: list[str] = field(default_factory=list)  # an approved commit, and then each that farm made of it

    @property
    def is_newly_refused(self) -> bool:
        return len(self.refusals) == self._max_refusals + 1

    @property
    def is_refused(self) -> bool:
        return len(self.refusals) > self._max_refusals

    def may_try_merging(self, now: int) -> bool:
        pause = min(_FIRST_PAUSE_MS << max(len(self.refusals) - 1, 0), _LONGEST_PAUSE_MS)
        return not self.refusals or now - self.refusals[-1].at >= pause

    @property
    def _max_refusals(self) -> int:
        """Without a person. The first often means only that the forge is still thinking, which the next look tells."""
        return 1 if self.status.pull.mergeable else _REFUSALS_WHILE_COMPARING

    def holds(self, commit: str) -> bool:
        """Whether it is at that commit, or people have taken it on from there."""
        heads = [*self.heads, self.status.pull.head]
        return commit in heads[: heads.index(heads[-1]) + 1]

    def as_it_counts(self, status: PullStatus) -> PullStatus:
        """GitHub can move an approval to a commit that was pushed after it."""
        status, void = self._carried_over(status), self.void | self._approvals_left_behind(status.pull.head)
        stale = {it.id for it in status.reviews if it.at is not None and it.at < self.approvable_from - _ROUNDING_MS}
        reviews = tuple(it for it in status.reviews if not (it.approves and it.id in void | stale))
        return status.model_copy(update={"reviews": reviews})

    def new_requests(self, reviews: Iterable[PullReview]) -> list[PullReview]:
        return [it for it in reviews if not it.approves and it.id not in self.answered]

    def awaited(self, terms: PullTerms) -> Awaited | None:
        return awaited(terms, self.status, self.were_red) if self.is_seen else Awaited("checks", "farm's first look")

    def pull_wait(self, terms: PullTerms) -> Awaited | None:
        """As `awaited`, but a merge that the forge refuses, or a check that never ends, needs a person."""
        if not (it := self.awaited(terms)) and self.refusals:
            what = f"the forge to allow the merge ({self.refusals[-1].refusal})"
            it = Awaited("review" if self.is_refused else "checks", what)
        return Awaited("review", f"{it.what}, which is overdue") if it and self.is_overdue else it

    def note_began(self, entry: entries.WatchBegan, number: int, pushed_after: int, pushed: str | None) -> None:
        if pushed and entry.pull.state == "open":
            self.heads.append(pushed)
        if entry.pull.head != self.status.pull.head:
            self.approvable_from = pushed_after
        self._take(PullStatus(pull=entry.pull), entry.at)
        self.began, self.is_seen, self.asked = number, False, Occasion(number, entry.at)

    def note_seen(self, entry: entries.PullSeen, number: int) -> None:
        if entry.overdue:
            self.is_overdue = True
            return
        if entry.sight.pull.head != self.status.pull.head:
            self.asked = Occasion(number, entry.at)
        self._take(entry.sight, entry.at)
        self.is_seen = True

    def note_update(self, entry: entries.BranchUpdated, number: int) -> None:
        if entry.commit == (head := self.status.pull.head):
            return
        self.updated = [*(self.updated if self.updated[-1:] == [head] else [head]), entry.commit]
        pull = self.status.pull.model_copy(update={"head": entry.commit})
        self.status = self._carried_over(PullStatus(pull=pull, reviews=self.status.reviews))
        self._take(self.status, entry.at)
        self.began, self.is_seen = number, False

    def note_rejection(self, at: int) -> None:
        self.void |= {it.id for it in self.status.reviews if it.approves}
        self.approvable_from = at

    def note_judged(self, entry: entries.PullJudged) -> None:
        if entry.cause == "review":
            self.answered.update(entry.about)
        elif entry.cause == "checks":
            self.were_red.update(entry.about)
            self.last_red = self.status.pull.head

    def _take(self, status: PullStatus, at: int) -> None:
        self.void |= self._approvals_left_behind(status.pull.head)
        if status.pull.state == "open" and status.pull.head not in self.heads:
            self.heads.append(status.pull.head)
        self.status, self.changed_at, self.refusals = status, at, []
        self.is_overdue = False

    def _carried_over(self, status: PullStatus) -> PullStatus:
        if self.updated[-1:] != [head := status.pull.head]:
            return status
        reviews = (
            it.model_copy(update={"commit": head}) if it.approves and it.commit in self.updated else it
            for it in status.reviews
        )
        return status.model_copy(update={"reviews": tuple(reviews)})

    def _approvals_left_behind(self, head: str) -> set[str]:
        return {it.id for it in self.status.reviews if it.approves and it.commit != head != self.status.pull.head}
