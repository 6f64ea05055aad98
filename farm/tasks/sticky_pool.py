"""Lets each of a worker's threads keep its connection to Redis. Fetching one from the pool costs more than a call."""

import threading
import time
from typing import Any

from redis import ConnectionPool

_FRESH_SECONDS = 0.1


class _Held(threading.local):
    connection: Any = None
    fresh_until = 0.0


class StickyPool:
    """Only for threads that last, since one that ends does not give its connection back."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool, self._held = pool, _Held()

    def get_connection(self) -> Any:
        held = self._held
        if time.monotonic() >= held.fresh_until:
            # After a pause it goes through the pool, which finds out whether Redis has hung up meanwhile.
            stale, held.connection = held.connection, None
            if stale:
                self._pool.release(stale)
            held.connection = self._pool.get_connection()
        return held.connection

    def release(self, _: Any) -> None:
        self._held.fresh_until = time.monotonic() + _FRESH_SECONDS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)
