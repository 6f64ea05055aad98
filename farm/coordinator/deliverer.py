"""Empties the outbox during one term as the leader. A lane with work has a thread, so it can hold up only itself."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from farm import limits
from farm.journal import outbox
from farm.journal.outbox import Due, Parcel, Undelivered

logger = logging.getLogger(__name__)

# It raises `Undelivered`, keeps a time limit of its own, and may be given the same parcel again.
Destination = Callable[[Parcel], None]

_LOOK_SECONDS = 2  # for what other connections enqueue
_PRUNE_SECONDS = 3600
_LONGEST_BACKOFF_SECONDS = 300
_LONGEST_RETRY_AFTER = timedelta(hours=1)


class Deliverer:
    def __init__(self, database: Engine, destinations: Mapping[str, Destination]) -> None:
        """`destinations` is by kind."""
        self._database, self._destinations = database, destinations
        self.kinds = list(destinations)
        self._busy: set[str] = set()
        self._stirred, self._closed = threading.Event(), threading.Event()
        self._prune_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="outbox", daemon=True).start()

    def stir(self) -> None:
        self._stirred.set()

    def close(self) -> None:
        """It waits for no delivery. One that is cut short is made again by the next leader."""
        self._closed.set()
        self.stir()

    def _run(self) -> None:
        while not self._closed.is_set():
            pause: float = _LOOK_SECONDS
            with suppress(SQLAlchemyError):  # the loop reports an outage
                pause = self._look()
            self._stirred.wait(pause)
            self._stirred.clear()

    def _look(self) -> float:
        """Returns the seconds until the next look."""
        with self._database.connect() as connection:
            if time.monotonic() >= self._prune_at:
                outbox.prune(connection, timedelta(days=limits.OUTBOX_KEPT_DAYS), self.kinds)
                self._prune_at = time.monotonic() + _PRUNE_SECONDS
            if not self._destinations:
                return _PRUNE_SECONDS
            lanes = outbox.lanes(connection, self.kinds)
        waits = {lane: wait.total_seconds() for lane, wait in lanes.items() if lane not in self._busy}
        for lane in (lane for lane, wait in waits.items() if wait <= 0):
            self._busy.add(lane)
            threading.Thread(target=self._empty, args=(lane,), name="outbox lane", daemon=True).start()
        return min([_LOOK_SECONDS, *(wait for wait in waits.values() if wait > 0)])

    def _empty(self, lane: str) -> None:
        try:
            while due := self._next_due(lane):
                self._note(due, self._send(due.parcel))
        except SQLAlchemyError:
            self._closed.wait(_LOOK_SECONDS)  # or a database that takes no writes would cause a flood of repeats
        finally:
            self._busy.discard(lane)
            self.stir()

    def _next_due(self, lane: str) -> Due | None:
        with self._database.connect() as connection:
            due = outbox.next_due(connection, lane, self.kinds)
        return None if self._closed.is_set() else due

    def _send(self, parcel: Parcel) -> Undelivered | None:
        try:
            self._destinations[parcel.kind](parcel)
        except Undelivered as failure:
            return failure
        except Exception as error:
            # Its text might hold the destination's secret.
            return Undelivered(f"it could not be sent ({type(error).__name__})")
        return None

    def _note(self, due: Due, failure: Undelivered | None) -> None:
        with self._database.connect() as connection:
            if failure is None:
                outbox.settle(connection, due.position, None)
            elif failure.for_good or due.age > timedelta(hours=limits.OUTBOX_TRIED_HOURS):
                logger.warning("%s: gave up on %s: %s", due.parcel.lane, due.parcel.key, failure)
                outbox.settle(connection, due.position, str(failure))
            else:
                if not due.failures:
                    logger.warning("%s: will try %s again: %s", due.parcel.lane, due.parcel.key, failure)
                backoff = timedelta(seconds=min(2**due.failures, _LONGEST_BACKOFF_SECONDS))
                delay = max(backoff, min(failure.retry_after, _LONGEST_RETRY_AFTER))
                outbox.postpone(connection, due.position, delay, str(failure))
