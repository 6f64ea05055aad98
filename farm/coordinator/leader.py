"""All that other threads have of the leader: a way to ask it. Each answer comes after the commit."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from farm.coordinator.runs import Load, Runs
from farm.core import fence
from farm.core.errors import NotLeading
from farm.core.fence import Fence
from farm.core.model.run_journal import Entry, RunStarted
from farm.engine.decision import Event

__all__ = ["Leader", "Load", "Request"]

logger = logging.getLogger(__name__)

_LOAD_SECONDS = 5

_Aggregate = TypeVar("_Aggregate")
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Request:
    aggregate: type
    decide: Callable[[Any], Any]  # is given the term's instance of that, on the loop's thread
    answer: Future[Any]  # gets what that returns, once it is committed


@dataclass(frozen=True)
class Lead:
    seconds: float
    has_redis: bool


class Leader:
    """Each request is answered only after the commit, and raises `NotLeading` unless this coordinator leads."""

    def __init__(self) -> None:
        self._send: Callable[[Request], None] | None = None
        self._unanswered: set[Future[Any]] = set()
        self._lock = threading.Lock()
        self._why_not_leading = "it is starting"
        self._fence: Fence | None = None
        self._since = 0.0
        self.has_redis = True  # as the loop last found it

    @property
    def leads(self) -> bool:
        return self._send is not None and not (self._fence and self._fence.is_closed)

    def lead(self) -> Lead | None:
        return Lead(time.monotonic() - self._since, self.has_redis) if self.leads else None

    def submit(self, id: str, start: RunStarted, carried: Sequence[Entry] = ()) -> Future[str]:
        """Gives the run's id. `carried` is what a retry takes over."""
        return self.ask(Runs, lambda runs: runs.submit(id, start, carried))

    def apply(self, run_id: str, event: Event) -> Future[None]:
        return self.ask(Runs, lambda runs: runs.apply(run, event) if (run := runs.find(run_id)) else None)

    def remove(self, ended_runs: list[str]) -> None:
        self.ask(Runs, lambda runs: runs.remove(ended_runs)).result()

    def current_load(self) -> Load:
        try:
            return self.ask(Runs, Runs.current_load).result(_LOAD_SECONDS)
        except TimeoutError:
            raise NotLeading("this coordinator is held up by Postgres or Redis") from None

    def ask(self, aggregate: type[_Aggregate], decide: Callable[[_Aggregate], _Answer]) -> Future[_Answer]:
        """`decide` runs on the loop's thread, so it must not block, and must return nothing that the loop changes."""
        fence.current()  # what a job of an earlier term has seen is out of date
        answer: Future[_Answer] = Future()
        answer.set_running_or_notify_cancel()  # a client that hangs up takes nothing back
        with self._lock:
            if self._send is None:
                raise NotLeading(f"this coordinator is not leading: {self._why_not_leading}")
            self._send(Request(aggregate, decide, answer))
            self._unanswered.add(answer)
        answer.add_done_callback(self._unanswered.discard)
        return answer

    @contextmanager
    def term(self, send: Callable[[Request], None], its_fence: Fence) -> Iterator[None]:
        """Meanwhile, requests go to `send`."""
        with self._lock:
            self._fence, self._since = its_fence, time.monotonic()
            self._send, self._why_not_leading = send, "it has just lost the lead"
        try:
            yield
        finally:
            with self._lock:
                self._send = None
            for answer in list(self._unanswered):
                if not answer.done():
                    answer.set_exception(NotLeading("this coordinator lost the lead before it could answer"))

    def stand_by(self, why: str) -> None:
        if why != self._why_not_leading:
            logger.warning("standing by: %s", why)
        self._why_not_leading = why
