"""Evaluates expressions in another process, so that no expression can stall or exhaust this one."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from farm import limits
from farm.evaluations import Evaluation, Query
from farm.expressions.child import Allowance, Child, Crashed

logger = logging.getLogger(__name__)

_TRIES = 3
_RETRY_SECONDS = 0.2
_CLOSING_SECONDS = 5
_ALLOWANCE = Allowance(limits.EXPRESSION_CPU_SECONDS, limits.EXPRESSION_MEMORY_BYTES)

_Asked = tuple[Query, Future[Evaluation], Callable[[], bool]]


class Evaluator:
    """The process, and the thread that feeds it, exist only from a query until `idle_seconds` after the last one."""

    def __init__(self, allowance: Allowance = _ALLOWANCE, idle_seconds: float = 60) -> None:
        self._allowance, self._idle_seconds = allowance, idle_seconds
        self._changed = threading.Condition()
        self._lanes: dict[str, deque[_Asked]] = {}  # in turn; a query stays in its lane until it is answered
        self._feeder: threading.Thread | None = None
        self._closed = threading.Event()

    def ask(self, query: Query, lane: str, is_wanted: Callable[[], bool] = lambda: True) -> Future[Evaluation]:
        """Never blocks, and the answer is never an exception. Lanes take turns, so none is held up for long.

        A query that is no longer wanted when its turn comes is cancelled.
        """
        answer: Future[Evaluation] = Future()
        with self._changed:
            if self._closed.is_set():
                answer.cancel()
                return answer
            self._lanes.setdefault(lane, deque()).append((query, answer, is_wanted))
            if self._feeder is None:
                feeder = threading.Thread(target=self._feed, name="expressions", daemon=True)
                feeder.start()
                self._feeder = feeder
            self._changed.notify()
        return answer

    def close(self) -> None:
        """Cancels what is unanswered. An error in its place would fail a step that the next coordinator can run."""
        with self._changed:
            self._closed.set()
            feeder, unanswered = self._feeder, [answer for lane in self._lanes.values() for _, answer, _ in lane]
            self._changed.notify()
        for answer in unanswered:
            answer.cancel()
        if feeder:
            feeder.join(_CLOSING_SECONDS)

    def _feed(self) -> None:
        child = Child(self._allowance, self._closed)
        try:
            while turn := self._next_turn():
                lane, (query, answer, is_wanted) = turn
                evaluation = self._evaluate(child, query) if is_wanted() else None
                if evaluation is None:
                    answer.cancel()
                elif not self._closed.is_set():
                    with suppress(InvalidStateError):  # cancelled meanwhile
                        answer.set_result(evaluation)
                self._end_turn(lane)
        finally:
            child.stop()

    def _next_turn(self) -> tuple[str, _Asked] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._lanes or self._closed.is_set(), self._idle_seconds)
            if self._closed.is_set() or not self._lanes:
                self._feeder = None
                return None
            lane, waiting = next(iter(self._lanes.items()))
            return lane, waiting[0]

    def _end_turn(self, lane: str) -> None:
        with self._changed:
            waiting = self._lanes.pop(lane)
            waiting.popleft()
            if waiting:
                self._lanes[lane] = waiting

    def _evaluate(self, child: Child, query: Query) -> Evaluation:
        for tries in range(1, _TRIES + 1):
            try:
                return child.evaluate(query)
            except Crashed as crash:
                error = f"{crash}, {_TRIES} times"
                if tries == _TRIES or self._closed.wait(tries * _RETRY_SECONDS):
                    break
                logger.warning("%s; trying again", crash)
            except Exception as unexpected:
                logger.exception("the evaluator met an error of its own")
                child.stop()
                error = f"its expressions could not be evaluated ({type(unexpected).__name__})"
                break
        return Evaluation(error=error, by_mishap=True)
