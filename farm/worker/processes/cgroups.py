"""The cgroups that a worker makes beneath its own, in either version of Linux's interface."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# In version 2 a cgroup that shares out memory may hold no process, so the worker moves into this one beneath it.
WORKERS_LEAF = "farm-worker"

_CONTROLLERS = ("memory", "pids")
_OURS = re.compile("farm-[0-9a-f]{16}")
_ABANDONED_SECONDS = 60
_HOSTS_MOST_TASKS = (Path("/proc/sys/kernel/pid_max"), Path("/proc/sys/kernel/threads-max"))
_HOSTS_COUNTS = Path("/proc/vmstat")


class NoCgroups(Exception):
    """The text says why."""


@dataclass(frozen=True)
class Cgroup:
    """Version 1 has a folder for each controller, and version 2 has one for all."""

    folders: Mapping[str, Path]  # by controller
    version: int

    def door(self, controller: str) -> str:
        """A process with one thread comes in by writing 0 to this file."""
        return str(self.folders[controller] / ("tasks" if self.version == 1 else "cgroup.procs"))

    @property
    def has_lost_a_process(self) -> bool:
        """To the kernel, for memory."""
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        return bool(_count(self.folders["memory"] / name, "oom_kill"))

    @property
    def has_run_out_of_memory(self) -> bool:
        """At its own limit, and not for want of memory on the host."""
        if not self.has_lost_a_process:
            return False
        if self.version == 2:
            return bool(_count(self.folders["memory"] / "memory.events", "oom"))
        return any(_number(self.folders["memory"] / it) for it in ("memory.failcnt", "memory.memsw.failcnt"))

    def remove(self) -> None:
        for folder in set(self.folders.values()):
            with suppress(OSError):  # it is gone already, or holds what cannot be killed
                folder.rmdir()


@dataclass(frozen=True)
class Cgroups:
    """Where a worker makes them."""

    top: Cgroup
    home: Cgroup  # which the worker itself is in
    processes: int  # the most that each may hold, threads included

    @classmethod
    def claim(cls, processes: int) -> "Cgroups":
        """Raises `NoCgroups`."""
        try:
            home = own_cgroup()
            top, home = (home, home) if home.version == 1 else _vacate(home.folders["memory"])
            found = cls(top, home, processes)
            found._remove_abandoned()
            found.make(memory=2**30).remove()
        except OSError as error:
            where = Path(error.filename).parent if error.filename else "its own"
            raise NoCgroups(f"it cannot make one in {where} ({error.strerror})") from None
        return found

    def make(self, memory: int | None = None) -> Cgroup:
        name, version = f"farm-{os.urandom(8).hex()}", self.top.version
        made = Cgroup({it: self.top.folders[it] / name for it in _CONTROLLERS if memory or it == "pids"}, version)
        try:
            for folder in set(made.folders.values()):
                folder.mkdir(0o755)
            (made.folders["pids"] / "pids.max").write_text(str(self.processes))
            if memory:
                _limit_memory(made.folders["memory"], memory, version)
        except OSError:
            made.remove()
            raise
        return made

    def _remove_abandoned(self) -> None:
        """Those of a worker that was killed together with its guardians. The kernel keeps any that is in use."""
        for folder in (it for top in set(self.top.folders.values()) for it in top.iterdir()):
            with suppress(OSError):
                if _OURS.fullmatch(folder.name) and time.time() - folder.stat().st_ctime > _ABANDONED_SECONDS:
                    folder.rmdir()


class Counter:
    """One of the kernel's. It is read for every program, so its file stays open."""

    def __init__(self, file: Path | None, name: str) -> None:
        self._name, self._fd = name, None
        with suppress(OSError):
            self._fd = os.open(file, os.O_RDONLY) if file else None

    def read(self) -> int:
        with suppress(OSError):
            return 0 if self._fd is None else _count_in(os.pread(self._fd, 16384, 0).decode(), self._name)
        return 0

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


def kills_for_memory(slot: Cgroup | None) -> Counter:
    """Of as few processes as the kernel counts apart: a slot's, those of the worker's cgroup, or the host's."""
    with suppress(OSError, NoCgroups):
        own = slot.folders["pids"] if slot and slot.version == 2 else own_cgroup().folders["memory"]
        for file in (own / "memory.events", own / "memory.oom_control"):
            if file.exists():
                return Counter(file, "oom_kill")
    return Counter(_HOSTS_COUNTS, "oom_kill")


def refused_forks(cgroup: Cgroup | None) -> Counter:
    return Counter(cgroup.folders["pids"] / "pids.events" if cgroup else None, "max")


def processes_to_spare(wanted: int) -> int:
    """No more than half of what the worker may have, so that it can always start another."""
    files = list(_HOSTS_MOST_TASKS)
    with suppress(OSError, NoCgroups):
        own = own_cgroup().folders["pids"]
        files += [it / "pids.max" for it in (own, *own.parents)]
    return min([wanted, *(most // 2 for most in map(_number, files) if most)])


def own_cgroup() -> Cgroup:
    if not (memberships := Path("/proc/self/cgroup")).exists():
        raise NoCgroups("this system has none")
    return locate(memberships.read_text(), Path("/proc/self/mountinfo").read_text(errors="replace"))


def locate(memberships: str, mounts: str) -> Cgroup:
    """From the texts of a process's `cgroup` and `mountinfo`. Version 2's tree is the one that names no controller."""
    rows = (line.split(":", 2) for line in memberships.splitlines())
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    folders = {}
    for line in mounts.splitlines():
        (root, point), (kind, *_, options) = line.split()[3:5], line.partition(" - ")[2].split()
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, ()):
            # A container may have no more of the tree than its own part.
            if name in paths and paths[name].is_relative_to(root) and ".." not in paths[name].parts:
                folders[name] = Path(point, paths[name].relative_to(root))
    if folders.keys() >= set(_CONTROLLERS):
        return Cgroup({it: folders[it] for it in _CONTROLLERS}, 1)
    if "" in folders:
        return Cgroup(dict.fromkeys(_CONTROLLERS, folders[""]), 2)
    raise NoCgroups("none is mounted for memory and processes")


def _vacate(own: Path) -> tuple[Cgroup, Cgroup]:
    """Makes a cgroup of version 2 fit to have limited ones beneath it. Returns it, and the worker's own."""
    top = own.parent if own.name == WORKERS_LEAF else own
    if not set((top / "cgroup.subtree_control").read_text().split()).issuperset(_CONTROLLERS):
        if not set((top / "cgroup.controllers").read_text().split()).issuperset(_CONTROLLERS):
            raise NoCgroups(f"the controllers memory and pids are not delegated to {top}")
        members = (top / "cgroup.procs").read_text().split()
        is_a_containers = (top / "cgroup.type").exists() and top.is_mount()
        if members != [str(os.getpid())] and not is_a_containers:
            raise NoCgroups(f"it shares {top} with other programs")
        (own := top / WORKERS_LEAF).mkdir(exist_ok=True)
        for pid in members:
            with suppress(ProcessLookupError):
                (own / "cgroup.procs").write_text(pid)
        (top / "cgroup.subtree_control").write_text(" ".join(f"+{it}" for it in _CONTROLLERS))
    return Cgroup(dict.fromkeys(_CONTROLLERS, top), 2), Cgroup(dict.fromkeys(_CONTROLLERS, own), 2)


def _limit_memory(folder: Path, size: int, version: int) -> None:
    (folder / ("memory.limit_in_bytes" if version == 1 else "memory.max")).write_text(str(size))
    if version == 1:
        (folder / "memory.oom_control").write_text("0")  # or it may inherit waiting in place of killing
    no_swap = {"memory.memsw.limit_in_bytes": size, "memory.swappiness": 0, "memory.swap.max": 0}
    for name, value in no_swap.items():
        if (folder / name).exists():
            (folder / name).write_text(str(value))


def _number(file: Path) -> int:
    with suppress(OSError, ValueError):
        return int(file.read_text())
    return 0


def _count(file: Path, name: str) -> int:
    with suppress(OSError):
        return _count_in(file.read_text(), name)
    return 0


def _count_in(text: str, name: str) -> int:
    return int(f"\n{text}".partition(f"\n{name} ")[2].partition("\n")[0] or 0)
