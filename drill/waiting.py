"""Waiting for a farm that is being knocked about."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from farm.client.http import Unreachable
from farm.core.errors import FarmError

_Value = TypeVar("_Value")

PATIENCE_SECONDS = 120

abandoned = threading.Event()  # set when the drill is over, to end the waits of its other threads


class Stalled(FarmError):
    """The farm did not recover from a fault."""


def within(seconds: float, condition: Callable[[], _Value | None], every: float = 0.2) -> _Value | None:
    """The condition's first true value, or None. While the coordinator cannot be asked, it is not true."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Unreachable):
            if value := condition():
                return value
        if abandoned.wait(every):
            raise Stalled("the drill was stopped")
    return None


def until(what: str, condition: Callable[[], _Value | None]) -> _Value:
    if value := within(PATIENCE_SECONDS, condition):
        return value
    raise Stalled(f"waited {PATIENCE_SECONDS} s in vain for {what}")
