"""Wakes the requests that wait for a run to end."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Endings:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.Event, tuple[str, asyncio.AbstractEventLoop]] = {}

    @contextmanager
    def watch(self, run_id: str) -> Iterator[asyncio.Event]:
        ended = asyncio.Event()
        self._waiting[ended] = (run_id, asyncio.get_running_loop())
        try:
            yield ended
        finally:
            del self._waiting[ended]

    def announce(self, run_ids: list[str]) -> None:
        """From the coordinator's thread, after the commit."""
        ended_ids = set(run_ids)
        for ended, (run_id, loop) in self._waiting.copy().items():
            if run_id in ended_ids:
                loop.call_soon_threadsafe(ended.set)
