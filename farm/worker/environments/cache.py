"""A worker's built environments. One appears by a rename, never changes, and goes by a rename."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from pydantic import ValidationError

from farm.core.directories import remove_tree
from farm.core.disk import room_in
from farm.core.model.record import Record
from farm.worker.step_user import make_traversable

_DESCRIPTION, _FLUSHED = "description.json", "flushed"
_FLUSH_AFTER_SECONDS = 60  # by then the system has written most of it by itself
_ANNOUNCED = 100


class Description(Record):
    key: str
    family: str  # as in `Files`
    run: str  # that built it
    built_at: float
    boot: str
    size: int
    entries: tuple[str, ...]  # its topmost ones among the checkout's files
    hosts: tuple[str, ...]  # that `setup` used


@dataclass(frozen=True)
class Built:
    folder: Path
    about: Description
    families: set[str] = field(default_factory=set)  # of the other runs that have used it

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def description(self) -> Path:
        return self.folder / _DESCRIPTION


class EnvironmentCache:
    """A checkout holds one by a hard link to its description, so the hold outlasts a restart and ends with it."""

    def __init__(self, root: Path, scratch: Path, most_bytes: float, most_seconds: float) -> None:
        """`scratch` is emptied when the worker starts."""
        self.root, self._scratch, self._most_bytes, self._most_seconds = root, scratch, most_bytes, most_seconds
        self._lock = threading.Lock()
        self._builders: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._built: list[Built] = []
        for folder in list(root.glob("*")):
            with suppress(OSError, ValidationError):
                about = Description.model_validate_json((folder / _DESCRIPTION).read_bytes())
                if about.boot == this_boot() or (folder / _FLUSHED).exists():  # or the power may have failed
                    self._built.append(Built(folder, about))
                    continue
            remove_tree(self._take_out(folder))

    def families(self) -> tuple[str, ...]:
        with self._lock:
            newest_first = (name for it in self._offered().values() for name in (it.about.family, *it.families))
            return tuple(sorted(list(dict.fromkeys(newest_first))[:_ANNOUNCED]))

    def hold(self, key: str, holder: Path, built_by: str | None = None) -> Built | None:
        """It stays for as long as the file `holder` does."""
        with self._lock:
            found = self._offered().get(key)
            return self._hold(found, holder) if found and built_by in (None, found.about.run) else None

    def held_by(self, holder: Path) -> Built | None:
        with suppress(FileNotFoundError), self._lock:
            status = holder.stat()
            return next((it for it in self._present() if os.path.samestat(it.description.stat(), status)), None)
        return None

    @contextmanager
    def turn_to_build(self, key: str, check: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            turn = self._builders.setdefault(key, threading.Semaphore())
        while not turn.acquire(timeout=0.05):
            check()
        try:
            yield
        finally:
            turn.release()

    def publish(self, draft: Path, about: Description, holder: Path) -> Built:
        (draft / _DESCRIPTION).write_text(about.model_dump_json())
        make_traversable(self.root)
        with self._lock:
            self._built.append(built := Built(draft.rename(self.root / secrets.token_hex(8)), about))
            return self._hold(built, holder)

    def tidy(self) -> None:
        """Of those that nobody holds, removes the old, the replaced, and then the longest unused until the rest fit.

        On a disk that is tight they go until it no longer is.
        """
        with self._lock:
            self._built, offered = self._present(), list(self._offered().values())
            size, gone = sum(it.about.size for it in self._built), []
            room, before = room_in(self._scratch), size
            free = [it for it in self._built if it.description.stat().st_nlink == 1]
            for built in sorted(free, key=lambda it: (it in offered, it.description.stat().st_mtime_ns)):
                is_tight = replace(room, free=room.free + before - size).is_tight
                if built not in offered or size > self._most_bytes or is_tight:
                    size -= built.about.size
                    self._built.remove(built)
                    gone.append(self._take_out(built.folder))
            settled = [it for it in self._built if time.time() - it.about.built_at > _FLUSH_AFTER_SECONDS]
        for folder in gone:
            remove_tree(folder)
        if unflushed := [it for it in settled if not (it.folder / _FLUSHED).exists()]:
            os.sync()
            for built in unflushed:
                (built.folder / _FLUSHED).touch()

    def _present(self) -> list[Built]:
        """A person may have deleted some, to make room."""
        return [it for it in self._built if it.description.exists()]

    def _offered(self) -> dict[str, Built]:
        """By key, the newest first."""
        found: dict[str, Built] = {}
        for built in sorted(self._present(), key=lambda it: -it.about.built_at):
            if abs(time.time() - built.about.built_at) < self._most_seconds:
                found.setdefault(built.about.key, built)
        return found

    def _hold(self, built: Built, holder: Path) -> Built:
        holder.unlink(missing_ok=True)
        holder.hardlink_to(built.description)
        os.utime(holder)  # when it was last used
        return built

    def _take_out(self, folder: Path) -> Path:
        return folder.rename(self._scratch / secrets.token_hex(8))


@cache
def this_boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return secrets.token_hex(8)
