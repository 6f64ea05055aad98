"""A run's state, and how each journal entry changes it. Nothing else changes it, so a replay gives the same."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar, assert_never

from pydantic_core import to_json

from farm.attempts import Outcome
from farm.engine import entries
from farm.engine.budget import Ledger
from farm.engine.entries import Entry, RunReason
from farm.flows.model import Checkout, Step
from farm.roster import Needs, backlog_of

Phase = Literal["blocked", "ready", "issued", "sleeping", "succeeded", "failed", "canceled"]

_TO_MERGE = Needs(store=True)


@dataclass(slots=True)
class AttemptState:
    token: str
    step: int
    queue: str
    join: int | None
    issued_at: int
    backlog: bool = False
    worker_id: str | None = None
    worker: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    reason: str | None = None
    error: str | None = None
    heard_out: bool = False  # its worker's last word is in the journal, so any more is a repeat

    @property
    def lane(self) -> str:
        """The Celery queue that its message is in."""
        return backlog_of(self.queue) if self.backlog else self.queue


@dataclass(slots=True)
class StepState:
    index: int
    definition: Step
    own_needs: Needs
    checkout: Checkout  # an `own` step's becomes "shared" for its merge, and stays so after a conflict
    unmet: int
    since: int
    dependents: tuple[int, ...] = ()
    phase: Phase = "blocked"
    taken: list[AttemptState] = field(default_factory=list)
    current: AttemptState | None = None
    outcome: Outcome | None = None  # of the last judged attempt
    output_bytes: int = 0
    iterations: int = 0
    deaths: int = 0
    retry_at: int = 0
    reason: str | None = None
    error: str | None = None
    merging: bool = False  # it has succeeded in its private copy, which is yet to be merged back
    unmerged: bool = False  # `after` is a copy whose merge failed, and stands until another attempt leaves files
    lost_merges: int = 0
    before: str | None = None  # the snapshot that its first attempt started from
    after: str | None = None  # the last that it left, whether it succeeded, failed or was canceled
    changed: int = 0  # the run's `size` when this step last changed

    @property
    def id(self) -> str:
        return self.definition.id

    @property
    def needs(self) -> Needs:
        return _TO_MERGE if self.merging else self.own_needs

    @property
    def takes_turn(self) -> bool:
        return self.checkout in ("shared", "read")


@dataclass
class RunState:
    id: str
    start: entries.RunStarted
    size: int = 1  # entries applied, and so the number of the next one
    steps: list[StepState] = field(default_factory=list)
    by_id: dict[str, StepState] = field(default_factory=dict)
    succeeded: int = 0
    ledger: Ledger = field(default_factory=Ledger)

    attempts: dict[str, AttemptState] = field(default_factory=dict)
    open: dict[str, AttemptState] = field(default_factory=dict)  # by token: the current ones
    open_by_queue: Counter[str] = field(default_factory=Counter)

    # Indices of ready steps, in file order.
    turn_line: list[int] = field(default_factory=list)
    free_lines: dict[Needs, list[int]] = field(default_factory=dict)
    sleepers: list[tuple[int, int]] = field(default_factory=list)  # (when due, index), soonest first

    snapshot: str | None = None  # the run's files as they stand; it began with `start.snapshot`
    checkout: entries.CheckoutPlaced | None = None
    checkout_needs: Needs = field(default_factory=Needs)
    checkout_used: bool = False
    keep: tuple[str, ...] = ()
    in_checkout: int = 0  # attempts that are out
    merges: int = 0  # steps that are merging
    writer: int | None = None

    cancel_requested: bool = False
    failed_step: StepState | None = None
    over_budget: str | None = None
    reason: RunReason | None = None
    ended_at: int | None = None

    @classmethod
    def begin(cls, id: str, start: entries.RunStarted) -> "RunState":
        run = cls(id, start, snapshot=start.snapshot)
        distinct: dict[Needs, Needs] = {}
        for index, definition in enumerate(start.flow.steps):
            needs = Needs() if start.attachment else Needs.of([definition])
            # The user's own directory has no snapshots to make a copy from.
            checkout = "shared" if start.attachment and definition.checkout == "own" else definition.checkout
            step = StepState(index, definition, distinct.setdefault(needs, needs), checkout, 0, start.at, changed=1)
            run.steps.append(step)
            run.by_id[step.id] = step
        dependents: list[list[int]] = [[] for _ in run.steps]
        for step in run.steps:
            for dependency in step.definition.dependencies:
                dependents[run.by_id[dependency].index].append(step.index)
                step.unmet += 1
        for step in run.steps:
            step.dependents = tuple(dependents[step.index])
            if not step.unmet:
                run._make_ready(step, start.at)
        run.checkout_needs = replace(Needs.of(step.definition for step in run.steps if step.takes_turn), store=True)
        run.keep = tuple(dict.fromkeys(glob for step in start.flow.steps for glob in step.keep))
        return run

    @classmethod
    def replay(cls, id: str, journal: Iterable[Entry]) -> "RunState":
        remaining = iter(journal)
        start = next(remaining)
        assert isinstance(start, entries.RunStarted)
        run = cls.begin(id, start)
        for entry in remaining:
            run.apply(entry)
        return run

    @property
    def halted(self) -> bool:
        """Nothing new may start, apart from what `may_start` allows."""
        return self.cancel_requested or self.failed_step is not None or self.over_budget is not None

    def may_start(self, step: StepState) -> bool:
        """Finished work is merged back even after another step has failed."""
        return not self.halted or (step.merging and not self.cancel_requested)

    def next_in_turn(self) -> StepState | None:
        """The ready step whose turn in the checkout is next."""
        if self.writer is not None and self.may_start(writer := self.steps[self.writer]):
            return writer if writer.phase == "ready" else None
        waiting = (self.steps[index] for index in (self.turn_line if self.merges or not self.halted else ()))
        return next((step for step in waiting if self.may_start(step)), None)

    @property
    def status(self) -> Literal["running", "succeeded", "failed", "canceled"]:
        if self.reason is None:
            return "running"
        if self.reason == "success":
            return "succeeded"
        return "canceled" if self.reason == "canceled" else "failed"

    @property
    def next_due(self) -> int | None:
        return self.sleepers[0][0] if self.sleepers and not self.halted else None

    def apply(self, entry: Entry) -> None:
        self.size += 1
        match entry:
            case entries.AttemptIssued():
                self._issue(entry)
            case entries.AttemptStarted():
                self._start(entry)
            case entries.AttemptFinished():
                self._finish(entry)
            case entries.AttemptLost():
                self._lose(entry)
            case entries.ReportRefused():
                self.attempts[entry.token].heard_out = True
                self.ledger.charge(entry.at, entry.spend)
            case entries.StepDue():
                step = self.by_id[entry.step]
                _discard(self.sleepers, (step.retry_at, step.index))
                self._make_ready(step, entry.at)
            case entries.StepCrashed():
                step = self.by_id[entry.step]
                _discard(self._line_of(step), step.index)
                self._end_step(step, "failed", "crashed", entry.error, entry.at)
            case entries.CheckoutPlaced():
                self.checkout = entry
            case entries.BudgetExceeded():
                self.over_budget = entry.error
            case entries.CancelRequested():
                self.cancel_requested = True
            case entries.RunEnded():
                self._end(entry)
            case entries.RunStarted():
                raise ValueError("a run starts once")
            case _:
                assert_never(entry)

    def _issue(self, entry: entries.AttemptIssued) -> None:
        step = self.by_id[entry.step]
        _discard(self._line_of(step), step.index)
        step.current = AttemptState(entry.token, step.index, entry.queue, entry.join, entry.at, entry.backlog)
        self.attempts[entry.token] = self.open[entry.token] = step.current
        self.open_by_queue[entry.queue] += 1
        self.in_checkout += step.takes_turn
        if step.checkout == "shared" and self.writer != step.index:
            self.writer = step.index
            if not step.merging:
                step.before = self.snapshot
        self._enter(step, "issued", entry.at)

    def _start(self, entry: entries.AttemptStarted) -> None:
        step, attempt = self.by_id[entry.step], self.open[entry.token]
        attempt.worker_id, attempt.worker, attempt.started_at = entry.worker_id, entry.worker, entry.at
        if not step.merging:
            step.taken.append(attempt)
        step.changed = self.size
        self.checkout_used |= step.takes_turn

    def _finish(self, entry: entries.AttemptFinished) -> None:
        outcome = entry.outcome
        step = self._close(entry.token, outcome.reason, outcome.error, entry.at, heard_out=True)
        if step.merging:
            self._note_merge(step, outcome)
        else:
            step.outcome, step.output_bytes = outcome, len(to_json(outcome.output))
            step.iterations += 1
            self.ledger.charge(entry.at, outcome.spend, outcome.duration_ms)
            self._note_files(step, outcome.snapshot)
        if outcome.reason == "success" and step.checkout == "own" and step.after not in (None, step.before):
            step.checkout, step.merging = "shared", True
            self.merges += 1
            self._make_ready(step, entry.at)
        elif outcome.reason == "success":
            self._end_step(step, "succeeded", "success", None, entry.at)
        elif entry.retry_at is None:
            self._end_step(step, "failed", outcome.reason, outcome.error, entry.at)
        else:
            step.retry_at = entry.retry_at
            insort(self.sleepers, (entry.retry_at, step.index))
            self._enter(step, "sleeping", entry.at)

    def _note_files(self, step: StepState, snapshot: str | None) -> None:
        if snapshot and step.checkout in ("shared", "own"):
            if step.unmerged:
                step.before, step.unmerged = self.snapshot, False
            step.after = snapshot
            self.snapshot = snapshot if step.checkout == "shared" else self.snapshot

    def _note_merge(self, step: StepState, merge: Outcome) -> None:
        """A conflict is the failure of the attempt whose copy it was."""
        self._stop_merging(step)
        if merge.reason == "success":
            self.snapshot = merge.snapshot or self.snapshot
            return
        assert step.outcome
        step.unmerged = True
        step.taken[-1].reason, step.taken[-1].error = merge.reason, merge.error
        failure = {"reason": merge.reason, "error": merge.error, "excerpt": merge.excerpt, "made": ()}
        step.outcome = step.outcome.model_copy(update=failure)

    def _stop_merging(self, step: StepState) -> None:
        self.merges -= step.merging
        step.merging = False

    def _lose(self, entry: entries.AttemptLost) -> None:
        taken = self.open[entry.token].worker is not None
        step = self._close(entry.token, entry.reason, entry.cause, entry.at, heard_out=entry.handed_back)
        step.lost_merges += step.merging and entry.reason == "crashed"
        step.deaths += taken and not entry.handed_back
        self.ledger.charge(entry.at, entry.spend)
        self._note_files(step, entry.snapshot)
        self._make_ready(step, entry.at)

    def _close(self, token: str, reason: str, error: str | None, at: int, *, heard_out: bool) -> StepState:
        attempt = self.open.pop(token)
        attempt.reason, attempt.error, attempt.ended_at, attempt.heard_out = reason, error, at, heard_out
        self.open_by_queue[attempt.queue] -= 1
        step = self.steps[attempt.step]
        step.current = None
        self.in_checkout -= step.takes_turn
        return step

    def _end_step(self, step: StepState, phase: Phase, reason: str, error: str | None, at: int) -> None:
        step.reason, step.error = reason, error
        self._stop_merging(step)
        self._enter(step, phase, at)
        if self.writer == step.index:
            self.writer = None
        if phase == "failed":
            self.failed_step = self.failed_step or step
        elif phase == "succeeded":
            self.succeeded += 1
            for dependent in (self.steps[index] for index in step.dependents):
                dependent.unmet -= 1
                if not dependent.unmet:
                    self._make_ready(dependent, at)

    def _end(self, entry: entries.RunEnded) -> None:
        self.reason, self.ended_at = entry.reason, entry.at
        for step in self.steps:
            if step.reason is None and step.taken:
                over_budget = entry.reason == "budget_exceeded"
                step.reason, step.error = ("budget_exceeded", self.over_budget) if over_budget else ("canceled", None)
                self._enter(step, "failed" if over_budget else "canceled", entry.at)

    def _make_ready(self, step: StepState, at: int) -> None:
        if step.checkout == "own" and step.phase == "blocked":
            step.before = self.snapshot
        insort(self._line_of(step), step.index)
        self._enter(step, "ready", at)

    def _enter(self, step: StepState, phase: Phase, at: int) -> None:
        step.phase, step.since, step.changed = phase, at, self.size

    def _line_of(self, step: StepState) -> list[int]:
        return self.turn_line if step.takes_turn else self.free_lines.setdefault(step.needs, [])


_Item = TypeVar("_Item", int, tuple[int, int])


def _discard(ordered: list[_Item], item: _Item) -> None:
    position = bisect_left(ordered, item)
    assert ordered[position] == item
    del ordered[position]
