"""What a model's tokens cost."""

from decimal import Decimal

from farm.adapters.agents.conversation import Usage
from farm.adapters.agents.registry import adapter_for
from farm.attempts import Spend

_DOLLARS_PER_MILLION = {  # in, out
    "claude-sonnet-4-6": (3, 15),
    "claude-opus-4-7": (15, 75),
    "codex-medium": (2, 8),
    "codex-large": (5, 20),
}


def is_priced(cli: str, model: str | None) -> bool:
    """Whether a dollar limit can bind steps that use this CLI and model."""
    return model in _DOLLARS_PER_MILLION or adapter_for(cli).reports_dollars


def spend_of(usage: Usage, model: str | None) -> Spend:
    dollars = usage.dollars
    if dollars is None and (prices := _DOLLARS_PER_MILLION.get(model or usage.model or "")):
        dollars = Decimal(usage.tokens_in * prices[0] + usage.tokens_out * prices[1]) / 1_000_000
    return Spend(
        tokens_in=usage.tokens_in, tokens_out=usage.tokens_out, dollars=dollars or Decimal(0), unmetered=dollars is None
    )
