"""What a provider's refusal, or its silence, means."""

import re
from typing import Literal

from farm.adapters.agents import notices

Trouble = Literal[
    "key",  # a bad key, or no login
    "login",  # a stored one was refused, or could not be renewed
    "model",  # an unknown one
    "limit",  # a rate limit, a usage limit or spent credit
    "outage",  # the provider is failing, or out of reach
    "permanent",  # it looks like a limit, but no wait can lift it
    "installation",  # the CLI cannot work for farm as it is set up here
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
_RENEWAL = re.compile(r"refresh (request )?failed|(failed to|could not( be)?) refresh|invalid_grant", re.IGNORECASE)


def trouble_of(error: str, status: int | None = None) -> Trouble | None:
    """The kind of a failed model call, by its text and its HTTP status."""
    if notices.mentions_limit(error) or _BY_STATUS.get(status) == "limit":  # spent credit comes with any status
        return "permanent" if notices.never_lifts(error) else "limit"
    named = (kind for kind, words in _BY_WORDS.items() if re.search(words, error, re.IGNORECASE))
    # A provider that gave a status was reached, whatever its words.
    return _BY_STATUS.get(status) or next((kind for kind in named if kind != "outage" or not status), None)


def is_about_renewal(error: str) -> bool:
    """Whether a failure's text blames the renewal of a login."""
    return bool(_RENEWAL.search(error))
