"""How much room a disk has. Each mark is a share of a small disk, and a fixed amount of a large one."""

import errno
import math
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from farm.core import limits

_FEW_FILES = 100


@dataclass(frozen=True)
class Room:
    free: float = math.inf  # in bytes; none where hardly another file can be made
    total: float = math.inf
    lacks_inodes: bool = False

    @property
    def is_tight(self) -> bool:
        """Caches give way."""
        return self.free < min(self.total / 5, limits.DISK_TIGHT_BYTES)

    @property
    def least(self) -> float:
        return min(self.total / 10, limits.DISK_SHORT_BYTES)

    @property
    def is_short(self) -> bool:
        """No more work is taken."""
        return self.free < self.least

    @property
    def is_full(self) -> bool:
        """It explains a failure."""
        return self.free < min(self.total / 100, limits.DISK_FULL_BYTES)

    @property
    def share(self) -> float:
        """The most that one of farm's caches may take."""
        return min(self.total / 10, limits.CACHE_BYTES)

    def __str__(self) -> str:
        return "no inodes free" if self.lacks_inodes else f"{self.free // limits.MIB:,.0f} MiB free"


def room_in(path: Path | str) -> Room:
    """Without end where that cannot be told."""
    try:
        it = os.statvfs(path)
    except OSError:
        return Room()
    lacks_inodes = it.f_favail < min(it.f_files / 10, _FEW_FILES)
    free = 0 if lacks_inodes else it.f_bavail * it.f_frsize
    return Room(free, it.f_blocks * it.f_frsize, lacks_inodes) if it.f_blocks else Room()


def hold_reserve(file: Path, size: int) -> None:
    """A file to delete when the disk is full, since making room takes some. It never takes the last of that."""
    with suppress(OSError):
        if (not file.exists() or file.stat().st_size < size) and room_in(file.parent).free > 2 * size:
            file.write_bytes(os.urandom(size))  # which no file system can compress


def full_tmpdir() -> str | None:
    """In words. Python passes over a full one in silence, but the programs that it starts do not."""
    folder = os.environ.get("TMPDIR") or tempfile.tempdir or "/tmp"
    return f"TMPDIR, {folder}, is full ({room})" if (room := room_in(folder)).is_full else None


def full_disk(folder: Path) -> str | None:
    """In words, if its disk or that of TMPDIR is."""
    return f"the disk of {folder} is full ({room})" if (room := room_in(folder)).is_full else full_tmpdir()


def speaks_of_no_room(text: str) -> bool:
    gits = ("Out of diskspace", "couldn't write '")  # the last is all that it says of a ref
    return any(it in text for it in (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), *gits))
