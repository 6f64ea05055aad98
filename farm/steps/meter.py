"""Prices a conversation's usage as it grows."""

from farm.adapters.agents.conversation import Usage
from farm.attempts import Spend
from farm.steps.prices import spend_of


class Meter:
    def __init__(self, model: str | None) -> None:
        self.spend: Spend | None = None
        self._model = model
        self._usage = Usage(0, 0)

    def read(self, usage: Usage | None) -> bool:
        """Take the usage so far, and say whether it holds more tokens."""
        if usage is None or (usage == self._usage and self.spend):
            return False
        # Call by call, since a price may depend on a call's size, and each call may have its own model.
        call = usage.since(self._usage) if not usage.dollars else None
        self.spend = (self.spend or Spend()) + self._price(call) if call else self._price(usage)
        grew, self._usage = usage.counts > self._usage.counts, usage
        return grew

    def _price(self, usage: Usage) -> Spend:
        spend = spend_of(usage, usage.model)  # a subagent's may not be the step's
        return spend_of(usage, self._model) if spend.unmetered else spend
