"""What one of a step's programs may use, and the watch that finds it past that."""

import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from farm.core.directories import walk
from farm.core.disk import Room, room_in
from farm.core.text import size_in_words
from farm.worker.processes.cgroups import Cgroup, Cgroups
from farm.worker.step_user import StepUser, acting_as

if TYPE_CHECKING:
    from psutil import Process

_MEMORY_SECONDS = 0.1
_DISK_SECONDS = _PROCESSES_SECONDS = _BESIDE_A_CGROUP_SECONDS = 1
_REST = 20  # times as long as a look has taken
_CLOCK_TICK_SECONDS = 0.02  # by which a file's time may lag
_LOAD = Path("/proc/loadavg")
_OWN_SHARE = re.compile(r"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+) kB", re.MULTILINE)


@dataclass(frozen=True)
class Bounds:
    memory: int | None = None  # in bytes, of its whole tree
    folders: tuple[Path, ...] = ()  # where it writes; the first tells which disk


@dataclass(frozen=True)
class WorkersBounds:
    """What a worker sets for every step."""

    cgroups: Cgroups | None = None
    processes: int | None = None  # with their threads; measured where there are no cgroups to hold them
    disk: float | None = None  # in bytes, in place of the default, which follows from the disk


class BoundsWatch:
    """A program that ends within a second, and has no limit on its memory, costs it one system call.

    It measures memory in a cgroup too, though less often, since a step that runs as the worker's user could leave that.
    """

    def __init__(
        self, bounds: Bounds, cgroup: Cgroup | None, guardian: int, user: StepUser | None, workers: WorkersBounds
    ) -> None:
        self.breach: str | None = None  # in words
        self._bounds, self._cgroup, self._guardian, self._user = bounds, cgroup, guardian, user
        self._began, now = time.time() - _CLOCK_TICK_SECONDS, time.monotonic()
        self._kills_at = now + _MEMORY_SECONDS if cgroup else math.inf
        self._memory_seconds = _BESIDE_A_CGROUP_SECONDS if cgroup else _MEMORY_SECONDS
        self._memory_at = now + self._memory_seconds if bounds.memory else math.inf
        self._disk_at = now + _DISK_SECONDS if bounds.folders else math.inf
        self._processes = 0 if workers.cgroups else workers.processes or 0
        self._processes_at = now + _PROCESSES_SECONDS if self._processes else math.inf
        if bounds.folders:
            self._room, self._disk = room_in(bounds.folders[0]), workers.disk

    @property
    def look_at(self) -> float:
        """On the monotonic clock."""
        return math.inf if self.breach else min(self._kills_at, self._memory_at, self._disk_at, self._processes_at)

    def look(self) -> None:
        if (began := time.monotonic()) >= self._kills_at:
            self._check_memory(measuring=False)
            self._kills_at = began + _MEMORY_SECONDS
        if (began := time.monotonic()) >= self._memory_at:
            self._check_memory(measuring=True)
            self._memory_at = began + max(self._memory_seconds, _REST * (time.monotonic() - began))
        if (began := time.monotonic()) >= self._disk_at:
            self._check_disk()
            self._disk_at = began + max(_DISK_SECONDS, 2 * (time.monotonic() - began))
        if (began := time.monotonic()) >= self._processes_at:
            self._check_processes()
            self._processes_at = began + max(_PROCESSES_SECONDS, 5 * _REST * (time.monotonic() - began))

    def end(self) -> None:
        self._check_memory(measuring=False)

    def _check_memory(self, *, measuring: bool) -> None:
        if not (limit := self._bounds.memory):
            return
        if (self._cgroup and self._cgroup.has_run_out_of_memory) or (measuring and self._holds_more_than(limit)):
            self.breach = f"went past its `memoryLimit` of {size_in_words(limit)}, so it was killed"

    def _holds_more_than(self, limit: int) -> bool:
        import psutil

        resident = {}
        for process in self._tree():
            with suppress(psutil.Error):
                memory = process.memory_info()
                resident[process.pid] = memory.rss, memory.rss - getattr(memory, "shared", 0)
        if sum(whole for whole, _ in resident.values()) <= limit:
            return False
        with acting_as(self._user):  # root in a container may not read another user's maps
            shares = [_share_of(pid, private) for pid, (_, private) in resident.items()]
        # A cgroup counts exactly, so beside one nothing is killed on an estimate.
        return sum(size for size, is_exact in shares if is_exact or not self._cgroup) > limit

    def _check_processes(self) -> None:
        with suppress(OSError):
            if int(_LOAD.read_text().split()[3].partition("/")[2]) <= self._processes:
                return  # the whole host has no more
        import psutil

        count = 0
        for process in self._tree():
            with suppress(psutil.Error):
                count += process.num_threads()
        if count > self._processes:
            cause = f"had more than {self._processes:,} processes and threads, so it was killed"
            self.breach = f"{cause}; the worker's FARM_STEP_PROCESSES sets that bound"

    def _tree(self) -> "list[Process]":
        import psutil

        with suppress(psutil.Error):
            return list(psutil.Process(self._guardian).children(recursive=True))
        return []

    def _check_disk(self) -> None:
        """Files are counted only once the disk has lost as much, to whoever it may be."""
        room = room_in(self._bounds.folders[0])
        most = self._disk or default_disk_bound(self._room, room)
        if self._room.free - room.free > most and self._written() > most:
            cause = f"wrote more than {most / 10**9:.4g} GB of files, so it was killed"
            self.breach = f"{cause}; the worker's FARM_STEP_DISK_GB sets that bound"

    def _written(self) -> int:
        sizes = {}
        for top in self._bounds.folders:
            with suppress(OSError):
                for folder, _, names in walk(top):
                    for name in names:
                        with suppress(OSError):
                            if (it := os.lstat(f"{top}/{folder}{name}")).st_mtime >= self._began or (
                                it.st_ctime >= self._began and it.st_nlink == 1  # unpacked, with an old date
                            ):
                                sizes[it.st_dev, it.st_ino] = it.st_blocks * 512
        return sum(sizes.values())


def default_disk_bound(before: Room, now: Room) -> float:
    """Half of the disk alone would bound nothing on one that is half full. One that was tight is no step's fault."""
    return before.free / 2 if now.is_short and not before.is_tight else before.total / 2


def _share_of(pid: int, estimate: int) -> tuple[int, bool]:
    """Pages that forked processes share count once among them, and those of files on disk not at all."""
    try:
        parts = _OWN_SHARE.findall(Path(f"/proc/{pid}/smaps_rollup").read_text())
    except ProcessLookupError:
        return 0, True
    except OSError:
        return estimate, False
    return (1024 * sum(map(int, parts)), True) if len(parts) > 1 else (estimate, False)
