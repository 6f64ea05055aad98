"""When a worker that was told to `--exit-when-idle` may leave."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.core.model.roster import why_it_stays
from farm.core.text import printable, some_of

logger = logging.getLogger(__name__)


class Idleness:
    def __init__(self, seconds: float, only_copies: Callable[[], Sequence[Path]]) -> None:
        """`only_copies` gives the folders with work that is in no snapshot."""
        self._seconds, self._only_copies = seconds, only_copies
        self._since = time.monotonic()
        self.stays_for: str | None = None  # in words, those that keep it now
        self._told: str | None = None

    def interrupt(self, at: float) -> None:
        if at > self._since:
            self._since, self.stays_for = at, None

    def has_lasted(self) -> bool:
        return time.monotonic() - self._since >= self._seconds and self.may_leave()

    def may_leave(self) -> bool:
        folders = [printable(str(it)) for it in self._only_copies()]
        self.stays_for = some_of(folders, 3) if folders else None
        if self.stays_for and self.stays_for != self._told:
            logger.warning("this worker %s", why_it_stays(self.stays_for))
        self._told = self.stays_for
        return not folders
