"""A run's state. Only its journal's entries change it (see `transitions`), so a replay gives the same."""

from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal

from farm.engine import entries
from farm.engine.entries import RunReason
from farm.engine.steps import AttemptState, StepState
from farm.engine.surfaces import Surfaces
from farm.engine.usage import NOTHING, Used
from farm.errors import FarmError
from farm.roster import Needs


class NoSuchStep(FarmError):
    pass


@dataclass
class RunState:
    id: str
    start: entries.RunStarted
    size: int = 1  # entries applied, and so the number of the next one
    steps: list[StepState] = field(default_factory=list)
    by_id: dict[str, StepState] = field(default_factory=dict)
    succeeded: int = 0
    used: Used = NOTHING

    attempts: dict[str, AttemptState] = field(default_factory=dict)
    open: dict[str, AttemptState] = field(default_factory=dict)  # by token: the current ones
    open_by_queue: Counter[str] = field(default_factory=Counter)

    # Indices of steps. Those that are ready stand in file order.
    turn_line: list[int] = field(default_factory=list)
    free_lines: dict[Needs, list[int]] = field(default_factory=dict)
    sleepers: list[tuple[int, int]] = field(default_factory=list)  # (when due, index), soonest first
    asking: list[int] = field(default_factory=list)
    surfaces: Surfaces = field(default_factory=Surfaces)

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

    @property
    def halted(self) -> bool:
        """Nothing new may start, apart from what `may_start` allows."""
        return self.cancel_requested or self.failed_step is not None or self.over_budget is not None

    def step_named(self, name: str) -> StepState:
        """For a name that a person typed."""
        if step := self.by_id.get(name):
            return step
        near = get_close_matches(name, self.by_id, n=1)
        remedy = f"did you mean {near[0]!r}?" if near else "`farm status` lists them"
        raise NoSuchStep(f"the run has no step {name!r}; {remedy}")

    def may_start(self, step: StepState) -> bool:
        """Finished work is merged back even after another step has failed."""
        return not self.halted or (step.merging and not self.cancel_requested)

    def next_in_turn(self) -> StepState | None:
        """The ready step whose turn in the checkout is next."""
        if self.writer is not None and self.may_start(writer := self.steps[self.writer]):
            return writer if writer.phase == "ready" else None
        waiting = (self.steps[index] for index in (self.turn_line if self.merges or not self.halted else ()))
        return next((step for step in waiting if self.may_start(step)), None)

    def origin_of(self, step: StepState) -> str | None:
        """The files that the step's change is measured from."""
        return self.snapshot if step.unmerged or step.checkout == "read" else step.before

    @property
    def status(self) -> Literal["running", "waiting", "succeeded", "failed", "canceled"]:
        if self.reason is None:
            return "waiting" if self.asking and self._only_people_can_act() else "running"
        if self.reason == "success":
            return "succeeded"
        return "canceled" if self.reason == "canceled" else "failed"

    @property
    def next_due(self) -> int | None:
        return self.sleepers[0][0] if self.sleepers and not self.halted else None

    def _only_people_can_act(self) -> bool:
        return not (self.halted or self.open or self.sleepers or any(self.free_lines.values()) or self.next_in_turn())
