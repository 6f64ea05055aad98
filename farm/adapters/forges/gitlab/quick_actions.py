"""GitLab carries out a line such as `/merge` in a note or a description, with the rights of whoever sent it."""

import re

from farm.adapters.trackers.tracker import sanitized

_BREAK = "\N{ZERO WIDTH SPACE}"
# Of any name, since the list grows, and in code too, since an agent's text can end a fence. GitLab drops each \r first.
_COMMAND = r"(?=/[\w\r-]+(?:\s|$))"
_ARMED = re.compile(rf"^([^\S\n]*+){_COMMAND}", re.MULTILINE)
_DISARMED = re.compile(rf"^([^\S\n]*+){_BREAK}{_COMMAND}", re.MULTILINE)


def disarmed(text: str) -> str:
    """It reads the same."""
    return _ARMED.sub(rf"\1{_BREAK}", sanitized(text))


def as_written(text: str | None) -> str:
    """Undoes `disarmed`."""
    return _DISARMED.sub(r"\1", sanitized(text or ""))
