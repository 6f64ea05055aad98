"""A run's state, and how each journal entry changes it. Nothing else changes it, so a replay gives the same."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar, assert_never

from farm.attempts import Outcome
from farm.engine import entries
from farm.engine.budget import Ledger
from farm.engine.entries import Entry, RunReason
from farm.flows.model import Step
from farm.roster import Needs

Phase = Literal["blocked", "ready", "issued", "sleeping", "succeeded", "failed", "canceled"]


@dataclass(slots=True)
class AttemptState:
    token: str
    step: int
    queue: str
    join: int | None
    issued_at: int
    worker_id: str | None = None
    worker: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    reason: str | None = None
    error: str | None = None
    heard_out: bool = False  # its worker's last word is in the journal, so any more is a repeat


@dataclass(slots=True)
class StepState:
    index: int
    definition: Step
    needs: Needs
    unmet: int
    since: int
    dependents: tuple[int, ...] = ()
    phase: Phase = "blocked"
    taken: list[AttemptState] = field(default_factory=list)
    current: AttemptState | None = None
    outcome: Outcome | None = None  # of the last judged attempt
    iterations: int = 0
    deaths: int = 0
    retry_at: int = 0
    reason: str | None = None
    error: str | None = None
    before: str | None = None  # the snapshot that its first attempt started from
    after: str | None = None  # the last that it left, whether it succeeded, failed or was canceled
    changed: int = 0  # the run's `size` when this step last changed

    @property
    def id(self) -> str:
        return self.definition.id

    @property
    def uses_checkout(self) -> bool:
        return self.definition.checkout != "none"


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
    checkout_written: bool = False
    writer: int | None = None
    readers: int = 0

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
            step = StepState(index, definition, distinct.setdefault(needs, needs), 0, start.at, changed=1)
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
        run.checkout_needs = Needs.of(step.definition for step in run.steps if step.uses_checkout)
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
        """Nothing new may start."""
        return self.cancel_requested or self.failed_step is not None or self.over_budget is not None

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
        step.current = AttemptState(entry.token, step.index, entry.queue, entry.join, entry.at)
        self.attempts[entry.token] = self.open[entry.token] = step.current
        self.open_by_queue[entry.queue] += 1
        if step.definition.checkout == "shared":
            self.writer = step.index
        elif step.definition.checkout == "read":
            self.readers += 1
        self._enter(step, "issued", entry.at)

    def _start(self, entry: entries.AttemptStarted) -> None:
        step, attempt = self.by_id[entry.step], self.open[entry.token]
        attempt.worker_id, attempt.worker, attempt.started_at = entry.worker_id, entry.worker, entry.at
        step.taken.append(attempt)
        step.changed = self.size
        self.checkout_written |= step.definition.checkout == "shared"

    def _finish(self, entry: entries.AttemptFinished) -> None:
        outcome = entry.outcome
        step = self._close(entry.token, outcome.reason, outcome.error, entry.at, heard_out=True)
        step.outcome = outcome
        step.iterations += 1
        self.ledger.charge(entry.at, outcome.spend, outcome.duration_ms)
        if outcome.reason == "success":
            self._end_step(step, "succeeded", "success", None, entry.at)
        elif entry.retry_at is None:
            self._end_step(step, "failed", outcome.reason, outcome.error, entry.at)
        else:
            step.retry_at = entry.retry_at
            insort(self.sleepers, (entry.retry_at, step.index))
            self._enter(step, "sleeping", entry.at)

    def _lose(self, entry: entries.AttemptLost) -> None:
        taken = self.open[entry.token].worker is not None
        step = self._close(entry.token, entry.reason, entry.cause, entry.at, heard_out=entry.handed_back)
        step.deaths += taken and not entry.handed_back
        self.ledger.charge(entry.at, entry.spend)
        self._make_ready(step, entry.at)

    def _close(self, token: str, reason: str, error: str | None, at: int, *, heard_out: bool) -> StepState:
        attempt = self.open.pop(token)
        attempt.reason, attempt.error, attempt.ended_at, attempt.heard_out = reason, error, at, heard_out
        self.open_by_queue[attempt.queue] -= 1
        step = self.steps[attempt.step]
        step.current = None
        self.readers -= step.definition.checkout == "read"
        return step

    def _end_step(self, step: StepState, phase: Phase, reason: str, error: str | None, at: int) -> None:
        step.reason, step.error = reason, error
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
        insort(self._line_of(step), step.index)
        self._enter(step, "ready", at)

    def _enter(self, step: StepState, phase: Phase, at: int) -> None:
        step.phase, step.since, step.changed = phase, at, self.size

    def _line_of(self, step: StepState) -> list[int]:
        return self.turn_line if step.uses_checkout else self.free_lines.setdefault(step.needs, [])


_Item = TypeVar("_Item", int, tuple[int, int])


def _discard(ordered: list[_Item], item: _Item) -> None:
    position = bisect_left(ordered, item)
    assert ordered[position] == item
    del ordered[position]
