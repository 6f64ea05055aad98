"""Runs whose end has just been committed. Most are waited for, and this spares the first who asks a replay."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable

from farm.engine.state import RunState

_KEPT_SECONDS = 5


class EndedRuns:
    """For any thread. Nothing changes a run while it is here, or once it has been taken."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, tuple[RunState, float]] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, runs: Iterable[RunState]) -> None:
        """At each commit, which is also when old ones go."""
        now = time.monotonic()
        with self._lock:
            while self._runs and next(iter(self._runs.values()))[1] < now:
                self._runs.popitem(last=False)
            self._runs.update((run.id, (run, now + _KEPT_SECONDS)) for run in runs)

    def take(self, run_id: str) -> RunState | None:
        with self._lock:
            return self._runs.pop(run_id, (None,))[0]

    def clear(self) -> None:
        with self._lock:
            self._runs.clear()
