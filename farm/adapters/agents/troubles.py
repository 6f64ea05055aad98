"""What a provider's refusal, or its silence, means."""

import re
from typing import Literal

from farm.adapters.agents import notices

Trouble = Literal[
    "key",  # a bad key or login
    "model",  # an unknown one
    "limit",  # a rate limit, a usage limit or spent credit
    "outage",  # the provider is failing, or out of reach
    "final",  # anything else that neither a wait nor another iteration can mend
]

_BY_STATUS: dict[int | None, Trouble] = {
    **dict.fromkeys((408, *range(500, 600)), "outage"),
    **dict.fromkeys((402, 429, 529), "limit"),
    401: "key",
    404: "model",
}
_BY_WORDS: dict[Trouble, str] = {
    "key": r"no api key|api key (is missing|not valid|not found)|authentication failed",
    "model": r"model_not_found|\bmodel\b.{0,200}\b(not found|does not exist)|not a valid model",
    "outage": (
        r"connection (error|failed|refused|reset|dropped|closed|lost)|(cannot|unable to) connect|fetch failed"
        r"|stream disconnected|socket hang up|request timed out|^terminated$"
        r"|\bE(CONN[A-Z]+|NOTFOUND|AI_AGAIN|TIMEDOUT)\b"
    ),
}


def trouble_of(error: str, status: int | None = None) -> Trouble | None:
    """The kind of a failed model call, by its text and its HTTP status."""
    if notices.mentions_limit(error):  # spent credit comes with all sorts of statuses
        return "limit"
    named = (kind for kind, words in _BY_WORDS.items() if re.search(words, error, re.IGNORECASE))
    # A provider that gave a status was reached, whatever its words.
    return _BY_STATUS.get(status) or next((kind for kind in named if kind != "outage" or not status), None)
