"""A worker's thread that tidies its home, and knows what is about to go from it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NoReturn

from farm.core.expiry import notices_in, old_conversations, settle_conversations, tidy_home
from farm.core.settings import Settings
from farm.core.text import printable

_TIDY_SECONDS = 3600
_NOTICES_SECONDS, _NOTICES_ANNOUNCED = 10, 5


class HomeTidier:
    def __init__(self, home: Path, settings: Settings) -> None:
        self._home, self._settings = home, settings
        self._answers: SimpleQueue[Mapping[str, bool]] = SimpleQueue()
        self.expiring: tuple[str, ...] = ()
        self.asks_after: tuple[str, ...] = ()  # runs whose conversations stay if the farm still has them

    def hear(self, known: Mapping[str, bool]) -> None:
        self._answers.put(known)

    def run(self) -> NoReturn:
        while True:
            tidy_home(self._home, self._settings.days_for_failed_work)
            self.asks_after = old_conversations(self._home, self._settings.retention_days)
            until = time.monotonic() + _TIDY_SECONDS
            while time.monotonic() < until:
                self.expiring = tuple(map(printable, notices_in(self._home)[:_NOTICES_ANNOUNCED]))
                with suppress(Empty):
                    self._settle(self._answers.get(timeout=_NOTICES_SECONDS))

    def _settle(self, known: Mapping[str, bool]) -> None:
        for run in known.keys() & self.asks_after:
            settle_conversations(self._home, run, is_known=known[run])
        self.asks_after = tuple(it for it in self.asks_after if it not in known)
