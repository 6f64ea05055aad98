"""Which runs the leader has committed as running, so that whoever waits for one needs no polling."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class RunWatch:
    """For the API's event loop. A standby knows of no run, so a no says nothing."""

    def __init__(self) -> None:
        self.last_halt_at = time.monotonic()  # when a run last ended, or began to wait for a person
        self._running: set[str] = set()
        self._watchers: dict[str, set[asyncio.Event]] = {}

    def is_running(self, run_id: str) -> bool:
        return run_id in self._running

    @contextmanager
    def watch(self, run_id: str) -> Iterator[asyncio.Event]:
        """It is set when the run stops running."""
        (watchers := self._watchers.setdefault(run_id, set())).add(halted := asyncio.Event())
        try:
            yield halted
        finally:
            watchers.remove(halted)
            if not watchers:
                del self._watchers[run_id]

    def note(self, running: Mapping[str, bool]) -> None:
        for run_id, is_running in running.items():
            if is_running:
                self._running.add(run_id)
                continue
            self._running.discard(run_id)
            self.last_halt_at = time.monotonic()
            for halted in self._watchers.get(run_id, ()):
                halted.set()

    def clear(self) -> None:
        self._running.clear()
