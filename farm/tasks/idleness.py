"""When a worker that was told to `--exit-when-idle` may leave."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.core.text import some_of

logger = logging.getLogger(__name__)


class Idleness:
    def __init__(self, seconds: float, only_copies: Callable[[], Sequence[Path]]) -> None:
        """`only_copies` gives the folders with work that is in no snapshot."""
        self._seconds, self._only_copies = seconds, only_copies
        self._since = time.monotonic()
        self._stays_for: Sequence[Path] = ()

    def interrupt(self, at: float) -> None:
        self._since = max(self._since, at)

    def has_lasted(self) -> bool:
        return time.monotonic() - self._since >= self._seconds and self.may_leave()

    def may_leave(self) -> bool:
        before, self._stays_for = self._stays_for, self._only_copies()
        if self._stays_for and self._stays_for != before:
            logger.warning(
                "this worker is idle, but stays while it has the only copy of the work in %s; "
                "once that is taken up or removed, it leaves",
                some_of([str(it) for it in self._stays_for], 3),
            )
        return not self._stays_for
