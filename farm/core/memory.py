"""Keeps a process that runs for months from holding on to memory that it has freed.

The GNU C library gives threads heaps of their own, and returns only the free end of each. Threads come and go here,
so every heap would sooner or later have held a peak, and the process would keep the sum of them all.
"""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8


def share_heaps() -> None:
    """Before the threads start. Only one of them runs Python at a time, so they hardly wait for each other."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def give_back() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
