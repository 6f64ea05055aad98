"""The largest of a step's unsaved files, if they have left the disk short. They go in minutes, and the rest stays."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from farm.core import limits
from farm.core.directories import remove_tree, walk
from farm.core.disk import room_in
from farm.worker.file_trees import size_of

logger = logging.getLogger(__name__)


class _Piece(NamedTuple):
    size: int
    path: Path
    changed_at: int


@dataclass(frozen=True)
class Bulk:
    folder: Path
    pieces: list[_Piece]  # the largest first
    due: float

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """None unless the disk is short, and would not be without it."""
        if not (room := room_in(folder)).is_short:
            return None
        large, crowded = _large_and_crowded(folder)
        pieces = sorted(crowded if room.lacks_inodes else large + crowded, reverse=True)
        if not (pieces and (room.lacks_inodes or room.free + sum(it.size for it in pieces) >= room.least)):
            return None
        return cls(folder, pieces, time.time() + 60 * limits.BULK_NOTICE_MINUTES)

    @property
    def notice(self) -> str:
        due = datetime.fromtimestamp(self.due, UTC)
        return f"the largest files in {self.folder} will be removed after {due:%Y-%m-%d %H:%M} UTC"

    def follow_notice(self) -> bool:
        """Removes no more than the disk needs, and nothing that has changed since. Says whether the time had come."""
        if time.time() < self.due or not room_in(self.folder).is_short:
            return False
        for _, path, changed_at in self.pieces:
            with suppress(OSError):
                if room_in(self.folder).is_tight and path.lstat().st_ctime_ns == changed_at and remove_tree(path):
                    logger.warning("removed %a, as announced", str(path))
        return True


def _large_and_crowded(top: Path) -> tuple[list[_Piece], list[_Piece]]:
    large, crowded = [], []
    for folder, inner, others in walk(top):
        with suppress(OSError):
            if folder and len(inner) + len(others) >= limits.BULK_ENTRIES:
                inner.clear()
                crowded.append(_Piece(size_of(path := top / folder), path, path.lstat().st_ctime_ns))
                continue
            for name in others:
                if (size := (it := os.lstat(f"{top}/{folder}{name}")).st_blocks * 512) >= limits.BULK_BYTES:
                    large.append(_Piece(size, top / folder / name, it.st_ctime_ns))
    return large, crowded
