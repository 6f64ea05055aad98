"""Evaluates expressions in another process, so that no expression can stall or exhaust this one."""

from concurrent.futures import Future

from farm.evaluations import Evaluation, Query


class Evaluator:
    def ask(self, query: Query, lane: str) -> Future[Evaluation]:
        """Never blocks, and the answer is never an exception. Lanes take turns, so none is held up for long."""
        raise NotImplementedError

    def close(self) -> None:
        pass
