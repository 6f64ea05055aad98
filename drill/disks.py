"""Small file systems that can be filled. They are in memory, and only root may mount them."""

import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from drill.waiting import until
from farm.core.errors import FarmError

_TOP_UP_SECONDS = 0.05


class NoDisk(FarmError):
    """None can be mounted here."""


@dataclass(frozen=True)
class Shortage:
    """A time in which a disk was full, in milliseconds since the epoch."""

    disk: str
    began_at: int
    ended_at: int


class Disk:
    def __init__(self, path: Path, megabytes: int) -> None:
        self.path = path
        self.shortages: list[Shortage] = []
        path.mkdir(exist_ok=True)
        if os.geteuid():
            raise NoDisk("only root may mount a small disk")
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "drill", str(path)]
        try:
            subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = " ".join(str(getattr(error, "stderr", error)).split())
            raise NoDisk(f"no small disk can be mounted: {cause}") from None

    def unmount(self, *, keep_files: bool) -> None:
        copy = self.path.with_suffix(".copy")
        if keep_files:
            subprocess.run(["cp", "-a", self.path, copy], check=False)
        subprocess.run(["umount", "--lazy", self.path], check=True)
        if copy.exists():
            copy.replace(self.path)

    @contextmanager
    def full(self) -> Iterator[None]:
        """To the last byte. Whatever farm frees meanwhile is soon taken too."""
        filler, over, began_at = self.path / "filler", threading.Event(), _now()

        def top_up() -> None:
            # By halves, since farm may take some first, and what does not fit whole is undone.
            with suppress(OSError), filler.open("ab") as file:
                while (room := os.statvfs(self.path)).f_bavail:
                    size = os.fstat(file.fileno()).st_size
                    os.posix_fallocate(file.fileno(), size, (room.f_bavail + 1) // 2 * room.f_frsize)

        def keep_full() -> None:
            while not over.wait(_TOP_UP_SECONDS):
                top_up()

        (keeper := threading.Thread(target=keep_full)).start()
        try:
            until(f"the disk of {self.path.name} to be full", lambda: not os.statvfs(self.path).f_bavail)
            yield
        finally:
            over.set()
            keeper.join()
            filler.unlink(missing_ok=True)
            self.shortages.append(Shortage(self.path.name, began_at, _now()))


def _now() -> int:
    return time.time_ns() // 10**6
