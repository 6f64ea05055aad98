"""Times the parts of an attempt for its run's trace."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from farm.core import limits
from farm.core.model.attempt import PartKind, TimedPart, Timeline

# A step's program chooses its model's name, so any other text there stays out of the trace.
_PLAIN_NAME = re.compile(rf"[\w.:/@-]{{1,{limits.TIMED_NAME_CHARACTERS}}}", re.ASCII)


@dataclass
class Part:
    """What may be learned while it lasts."""

    failed: bool = False
    tokens_in: int | None = None
    tokens_out: int | None = None


class Stopwatch:
    """The attempt's thread and the gateway's share it, and never time the same kind."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._parts: list[TimedPart] = []
        self._counts: Counter[PartKind] = Counter()

    @contextmanager
    def timing(self, kind: PartKind, name: str) -> Iterator[Part]:
        """A part that raises has failed."""
        part, start_ms = Part(), self._elapsed_ms()
        try:
            yield part
        except BaseException:
            part.failed = True
            raise
        finally:
            self._counts[kind] += 1
            if self._counts[kind] <= limits.TIMED_PARTS:
                name = name if _PLAIN_NAME.fullmatch(name) else ""
                timed = TimedPart(kind=kind, name=name, start_ms=start_ms, end_ms=self._elapsed_ms(), **vars(part))
                self._parts.append(timed)

    def timeline(self) -> Timeline:
        parts = tuple(self._parts)
        return Timeline(duration_ms=self._elapsed_ms(), parts=parts, left_out=self._counts.total() - len(parts))

    def _elapsed_ms(self) -> int:
        return math.floor((time.monotonic() - self._began) * 1000)
