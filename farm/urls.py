"""Passwords in the URLs of Redis and Postgres, as people paste them."""

import re
from urllib.parse import quote, unquote_to_bytes

# The password is the shortest text that leaves a well-formed rest.
_URL = re.compile(
    r"""[\w+]+://
        (?: [^:/]* : (?P<password>.*?) @ )??
        (?: [\w.%-]* | \[[\w:.%]+\] ) (?: :\d+ )?
        (?: /[^@?\#]* )?
        (?: \?\w+=.* )?""",
    re.VERBOSE,
)


def with_password_escaped(url: str) -> str:
    """Left bare, an @ / ? or # would make a piece of the password pass for the host, and so appear in messages."""
    found = _URL.fullmatch(url)
    if not found or not found["password"]:
        return url
    start, end = found.span("password")
    return url[:start] + quote(unquote_to_bytes(found["password"]), safe="") + url[end:]
