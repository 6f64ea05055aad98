"""The store's locks, which a new leader can take from one that is frozen.

That one may wake and carry on, even in the middle of a git that deletes. So whoever holds a lock changes the store only
through its *door*, a link that leads back to the store. A new leader renames the door, and every path that the old one
or its gits still have leads nowhere.
"""

import fcntl
import io
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from farm.core.directories import remove_tree
from farm.core.errors import FarmError, NotLeading

logger = logging.getLogger(__name__)

_OPEN, _CLOSED = "open-", "closed-"
_TAKEN_OVER = "a new leader is taking over the snapshot store"
_POLL_SECONDS = 0.005  # a wait in the kernel would outlast the breaking of its lock
_OF_GIT = ("*.lock", "packed-refs.new", "refs/**/*.lock", "objects/pack/.tmp-*")  # what a git that is cut off leaves


class StoreLocks:
    """Against other threads and other coordinators alike."""

    def __init__(self, store: Path) -> None:
        self._folder = store / "locks"
        self._thread = threading.local()

    @property
    def is_made(self) -> bool:
        return bool(self._doors())

    def make(self) -> None:
        self._folder.mkdir(exist_ok=True)
        if not self.is_made:
            (self._folder / f"{_OPEN}{secrets.token_hex(8)}").symlink_to("..")

    @property
    def door(self) -> Path:
        """That of the locks which this thread holds."""
        doors = [held] if (held := getattr(self._thread, "door", None)) else self._doors()
        if not doors:
            raise FarmError(f"{self._folder} has been emptied; start the coordinator again")
        if doors[0].name.startswith(_CLOSED):
            raise NotLeading(_TAKEN_OVER)
        return doors[0]

    @contextmanager
    def held(self, name: str, *, shared: bool = False) -> Iterator[None]:
        """Whatever fails once the lock has been broken is worth another try."""
        outer, self._thread.door = getattr(self._thread, "door", None), (door := self.door)
        path = door / f"locks/{name}.flock"
        try:
            with _acquired(path, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                try:
                    yield
                finally:
                    if not shared:  # or each branch would leave a file
                        with suppress(OSError):
                            path.unlink()
        except (FarmError, OSError):
            if door.is_symlink():
                raise
            raise NotLeading(_TAKEN_OVER) from None
        finally:
            self._thread.door = outer

    def break_all(self) -> None:
        """It needs no room on the disk. It too works through a door, since it may be frozen as well."""
        try:
            self.make()
            closed = self._doors()[0].rename(self._folder / f"{_CLOSED}{secrets.token_hex(8)}")
            for pattern in (*_OF_GIT, "*.flock", "locks/*"):
                for path in [it for it in closed.glob(pattern) if it.name != closed.name]:
                    remove_tree(path)
            closed.rename(self._folder / f"{_OPEN}{secrets.token_hex(8)}")
        except OSError as error:  # steps with no files can still run
            logger.warning("cannot take over the snapshot store: %s", error)

    def _doors(self) -> list[Path]:
        """There is one. A git that was cut off may have made a plain folder in an earlier one's place."""
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            return [Path(it.path) for it in entries if it.is_symlink()]
        return []


def _acquired(path: Path, how: int) -> io.FileIO:
    while True:
        file = io.FileIO(path, "a+")
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(file, how | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # its last holder may just have removed it
                return file
        file.close()
        time.sleep(_POLL_SECONDS)
