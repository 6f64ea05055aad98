"""Removes the locks of a git that was killed with its step, which would stop every later one."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from farm.core.directories import walk
from farm.worker.step_user import StepUser, acting_as

_WITHOUT_LOCKS = re.compile(r"(modules/.+/)?(objects|lfs|hooks)/")


def remove_from_checkout(top: Path, user: StepUser | None) -> None:
    """Nothing is running there."""
    with acting_as(user):
        _remove(list(_locks_in(top)))


def remove_unless_held(top: Path) -> None:
    """In a person's own repository, where a git of theirs may be waiting for their editor."""
    if not (locks := list(_locks_in(top))):
        return
    import psutil

    for process in psutil.process_iter(["name", "cwd"]):
        if (process.info["name"] or "").startswith("git") and Path(process.info["cwd"] or "/").is_relative_to(top):
            return
    _remove(set(locks).intersection(_locks_in(top)))


def _locks_in(top: Path) -> Iterator[tuple[Path, int]]:
    """Each with its time, which tells it from a later one."""
    for folder, inner, names in walk(top / ".git"):
        inner[:] = [it for it in inner if "refs/" in folder or not _WITHOUT_LOCKS.fullmatch(f"{folder}{it}/")]
        for path in (top / ".git" / folder / it for it in names if it.endswith(".lock")):
            with suppress(OSError):
                yield path, path.lstat().st_ctime_ns


def _remove(locks: Collection[tuple[Path, int]]) -> None:
    for path, _ in locks:
        with suppress(OSError):
            path.unlink()
