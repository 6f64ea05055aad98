"""What a run has used, and whether that is more than it may."""

from dataclasses import dataclass

from farm.attempts import Spend
from farm.flows.model import Budget

_DAY_MS = 86_400_000
_NOTHING = Spend()


@dataclass
class Ledger:
    total: Spend = _NOTHING
    total_ms: int = 0
    day: int = 0  # the UTC day of the last charge
    today: Spend = _NOTHING
    today_ms: int = 0

    def charge(self, at: int, spend: Spend | None, duration_ms: int = 0) -> None:
        if at // _DAY_MS > self.day:
            self.day, self.today, self.today_ms = at // _DAY_MS, _NOTHING, 0
        self.total_ms += duration_ms
        self.today_ms += duration_ms
        if spend:
            self.total += spend
            self.today += spend

    def excess(self, budget: Budget, now: int) -> str | None:
        """Names the first limit that has been passed. Reaching one exactly is allowed."""
        if budget.window == "day" and now // _DAY_MS > self.day:
            return None
        spend, duration_ms = (self.today, self.today_ms) if budget.window == "day" else (self.total, self.total_ms)
        for used, limit, amount in (
            (spend.dollars, budget.dollars, "${:f}"),
            (spend.tokens_in + spend.tokens_out, budget.tokens, "{} tokens"),
            (spend.tokens_in, budget.tokens_in, "{} input tokens"),
            (spend.tokens_out, budget.tokens_out, "{} output tokens"),
            (duration_ms, budget.wallclock_ms, "{} ms"),
        ):
            if limit is not None and used > limit:
                return f"used {amount.format(used)}, over the budget of {amount.format(limit)} a {budget.window}"
        return None
