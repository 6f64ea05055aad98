"""Spares a tracker or git host that is down: once several walks have failed at it, one tries for them all."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta

from farm.journal.outbox import LONGEST_RETRY_AFTER, Undelivered

_WITNESSES = 3  # fewer may each have a trouble of their own
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 30.0


class Outage:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._failed: set[str] = set()  # walks, since the last success
        self._cause = ""
        self._pause = _FIRST_PAUSE_SECONDS
        self._try_at = self._asked_to_wait_until = 0.0
        self._scout: str | None = None

    def hindrance(self, walk: str) -> Undelivered | None:
        """Without one the walk must try, and then say how it went."""
        with self._lock:
            now = self._clock()
            if now < self._asked_to_wait_until:
                return Undelivered(self._cause, retry_after=timedelta(seconds=self._asked_to_wait_until - now))
            if len(self._failed) >= _WITNESSES:
                if self._scout or now < self._try_at:
                    return Undelivered(self._cause)
                self._scout = walk
        return None

    def note_failure(self, walk: str, cause: str, retry_after: timedelta = timedelta()) -> None:
        with self._lock:
            now = self._clock()
            if self._scout == walk:
                self._scout, self._pause = None, min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._failed.add(walk)
            self._cause, self._try_at = cause, now + self._pause
            wait = min(retry_after, LONGEST_RETRY_AFTER).total_seconds()
            self._asked_to_wait_until = max(self._asked_to_wait_until, now + wait)

    def end(self) -> bool:
        """Returns whether there was one."""
        with self._lock:
            was_down = len(self._failed) >= _WITNESSES
            self._failed.clear()
            self._scout, self._pause = None, _FIRST_PAUSE_SECONDS
        return was_down
