"""Finds Python's tracebacks in logs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from drill.audit import TRACEBACK, Finding

_TRACEBACK = re.compile(r"Traceback \(most recent call last\):(?:\n[ \t].*)*\n?(.*)")


def tracebacks_in(logs: Iterable[Path]) -> list[Finding]:
    """One finding for each last line, with the first place that has it."""
    places = defaultdict(list)
    for log in logs:
        text = log.read_text(errors="replace")
        for found in _TRACEBACK.finditer(text):
            line = text.count("\n", 0, found.start()) + 1
            places[found[1]].append(f"{log}:{line}")
    return [Finding(TRACEBACK, f"{len(at)} of {error!r}, first at {at[0]}") for error, at in places.items()]
