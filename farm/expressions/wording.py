"""Says in one short line why an expression has no value."""

import re

from farm import limits

_TEXT_CHARACTERS = 120
_CAUSE_CHARACTERS = 200

_STATUS = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
_NO_OVERLOAD = "^No matching overloads found : "
_REWORDINGS = (
    ("^Key not found in map : (.*)", r"there is no key \1"),
    (r"^Index error: index=(\S+) size=(\d+)", r"there is no index \1 in a list of \2"),
    ("^Applying SELECT to non-message type", "it takes a field of something that is not a map, such as null"),
    ("^Unimplemented type: .*", "an optional has no form in JSON; end it with .orValue(...)"),
    (
        "^Iteration budget exceeded",
        f"too costly, at {limits.EXPRESSION_ITERATIONS:,} or more turns of its loops; do this work in a command",
    ),
    (_NO_OVERLOAD + "<iter_range>", "it loops over something that is neither a list nor a map"),
    (_NO_OVERLOAD + r"(?:<ternary_condition>|_&&_|_\|\|_|!_)$", "a condition in it is neither true nor false"),
    (
        _NO_OVERLOAD + r"_(\W)_(\((?:int64, double|double, int64)\))",
        r"'\1' cannot be applied to \2; convert one with double() or int()",
    ),
    (_NO_OVERLOAD + r"_(\W+)_(\(.*\))", r"'\1' cannot be applied to \2"),
    (_NO_OVERLOAD + "(.*)", r"the types do not fit: \1"),
    (r"\b(u?int)64\b(?=[,)])", r"\1"),
)


def failure(expression: str | None, cause: str) -> str:
    subject = f"the expression `{_line(expression, _TEXT_CHARACTERS)}`" if expression else "its expressions"
    return f"{subject} failed: {_line(cause, _CAUSE_CHARACTERS)}"


def cause_of(message: str) -> str:
    """From the library's message, which may quote a value of any size."""
    cause = _STATUS.sub("", message[: 2 * _CAUSE_CHARACTERS])
    for pattern, wording in _REWORDINGS:
        cause = re.sub(pattern, wording, cause)
    return cause


def _line(text: str, most: int) -> str:
    line = " ".join(text.split())
    shown = "".join(it if it.isprintable() else "\ufffd" for it in line[:most])
    return f"{shown}..." if len(line) > most else shown
