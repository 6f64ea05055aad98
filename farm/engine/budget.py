"""Whether a run or a step has used more than it may, and what an attempt has left."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TypeVar

from farm.attempts import Allowance, Outcome
from farm.engine.state import RunState
from farm.engine.steps import StepState
from farm.engine.usage import DAY_MS, Account, Daybook, Used
from farm.flows.model import Budget

_Amount = TypeVar("_Amount", int, Decimal)


@dataclass(frozen=True)
class Standing:
    budget: Budget
    used: Used
    period: str

    def after(self, counted: Used, outcome: Outcome) -> "Standing":
        """Once an attempt's final figures have replaced those counted so far."""
        final = counted.updated(outcome.spend, outcome.duration_ms)
        return replace(self, used=self.used.plus(final).plus(counted, -1))

    @property
    def excess(self) -> str | None:
        """Names the first limit that has been passed. Reaching one exactly is allowed."""
        budget, used = self.budget, self.used
        for amount, limit, unit in (
            (used.dollars.normalize(), budget.dollars, "${:f}"),
            (used.tokens_in + used.tokens_out, budget.tokens, "{} tokens"),
            (used.tokens_in, budget.tokens_in, "{} input tokens"),
            (used.tokens_out, budget.tokens_out, "{} output tokens"),
            (used.ms, budget.wallclock_ms, "{} ms"),
        ):
            if limit is not None and amount > limit:
                return f"used {unit.format(amount)}, over the budget of {unit.format(limit)} {self.period}"
        return None


def run_standing(run: RunState, daybook: Daybook, now: int) -> Standing | None:
    flow = run.start.flow
    if flow.budget and flow.budget.window == "day":
        return Standing(flow.budget, daybook[Account(now // DAY_MS, flow.name)], "a day")
    return Standing(flow.budget, run.used, "a run") if flow.budget else None


def step_standing(run: RunState, step: StepState, daybook: Daybook, now: int) -> Standing | None:
    budget = step.definition.budget
    if budget and budget.window == "day":
        return Standing(budget, daybook[Account(now // DAY_MS, run.start.flow.name, step.id)], "a day for this step")
    return Standing(budget, step.used, "for this step") if budget else None


def allowance_for(run: RunState, step: StepState, daybook: Daybook, now: int) -> Allowance | None:
    """The least that any of its budgets has left. Time is not among it: that is checked between attempts."""
    if not step.definition.clis:
        return None
    both = [it for it in (run_standing(run, daybook, now), step_standing(run, step, daybook, now)) if it]
    allowance = Allowance(
        tokens=_least((it.budget.tokens, it.used.tokens_in + it.used.tokens_out) for it in both),
        tokens_in=_least((it.budget.tokens_in, it.used.tokens_in) for it in both),
        tokens_out=_least((it.budget.tokens_out, it.used.tokens_out) for it in both),
        dollars=_least((it.budget.dollars, it.used.dollars) for it in both),
    )
    return None if allowance == Allowance() else allowance


def is_spent(run: RunState, step: StepState, daybook: Daybook, now: int) -> bool:
    """Whether the step's running agent must stop, whoever did the spending."""
    allowance = allowance_for(run, step, daybook, now)
    return allowance is not None and any(left is not None and left < 0 for _, left in allowance)


def accounts_for(run: RunState, step: StepState, used: Used, now: int) -> Iterator[Account]:
    """Mere time is booked only under a daily budget, which spares plain commands a write."""
    flow, own = run.start.flow, step.definition.budget
    if used.tokens_in or used.tokens_out or used.dollars or (flow.budget and flow.budget.window == "day"):
        yield Account(now // DAY_MS, flow.name)
    if own and own.window == "day":
        yield Account(now // DAY_MS, flow.name, step.id)


def _least(pairs: Iterator[tuple[_Amount | None, _Amount]]) -> _Amount | None:
    return min((limit - used for limit, used in pairs if limit is not None), default=None)
