"""Keeps the jobs of a leader that has been replaced, and does not know it yet, from writing.

A job's thread works `behind` its term's fence. Whatever writes to the outside calls `require_lead` at the last moment.
On any other thread, and in any other process, that does nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from farm.core.errors import NotLeading


class Deposed(NotLeading):
    def __init__(self) -> None:
        super().__init__("this coordinator has lost the lead")


@dataclass
class Fence:
    lock: int  # that the leader holds in Postgres, for this term alone
    confirm: Callable[[], None]  # asks Postgres, and raises `Deposed`
    is_closed: bool = False  # the term is known to be over


_fence: ContextVar[Fence | None] = ContextVar("fence", default=None)


@contextmanager
def behind(fence: Fence | None) -> Iterator[None]:
    before = _fence.set(fence)
    try:
        yield
    finally:
        _fence.reset(before)


def current() -> Fence | None:
    """This thread's. Raises `Deposed` if it is closed."""
    if (fence := _fence.get()) and fence.is_closed:
        raise Deposed
    return fence


def require_lead() -> None:
    if fence := current():
        fence.confirm()
