"""Walks, makes and removes trees of folders that a step may have written, whatever their depth, modes and links.

The standard library's own ways recurse, and fail at a thousand levels. Ruff keeps them out of farm.
"""

import errno
import logging
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from farm.core.errors import FarmError

logger = logging.getLogger(__name__)

_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_LINKS = 40  # that Linux follows in one path


def current_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise FarmError("the current directory no longer exists") from None


def is_folder(path: Path) -> bool:
    """A link to one is none."""
    try:
        return stat.S_ISDIR(path.lstat().st_mode)
    except OSError:
        return False


def can_enter(path: Path) -> bool:
    return is_folder(path) and os.access(path, os.R_OK | os.X_OK)


def leads_through(path: Path, folders: Iterable[Path]) -> bool:
    """Whether it, or any link on the way to it, lies in one of these folders, which are real paths."""
    tops = tuple(f"{folder}/" for folder in folders)
    here, left, links = "", str(path).split("/")[::-1], 0
    while left and links <= _MOST_LINKS:
        if (name := left.pop()) == "..":
            here = here.rpartition("/")[0]
        elif name not in ("", "."):
            if f"{here}/{name}/".startswith(tops):
                return True
            try:
                target = os.readlink(f"{here}/{name}")  # noqa: PTH115 (pathlib would take most of the time)
            except (OSError, ValueError):
                here = f"{here}/{name}"
            else:
                here, links = "" if target.startswith("/") else here, links + 1
                left += target.split("/")[::-1]
    return False


def walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder before those in it: its path from `root` as `a/b/`, its folders' names, and its other names.

    A folder that the caller takes off that list is not entered. Nor is a link, or a folder that cannot be opened.
    """
    waiting = [""] if is_folder(root) else []
    while waiting:
        path = waiting.pop()
        folders: list[str] = []
        others: list[str] = []
        try:
            with os.scandir(f"{root}/{path}") as entries:
                for entry in entries:
                    (folders if entry.is_dir(follow_symlinks=False) else others).append(entry.name)
        except OSError:
            continue
        yield path, folders, others
        waiting += [f"{path}{name}/" for name in folders]


def files_among(root: Path, paths: Iterable[str], *, skip_closed: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """Those that are files or links, and are not reached through a link."""
    absent = (FileNotFoundError, PermissionError) if skip_closed else FileNotFoundError
    direct = {"": True}

    def status(path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{root}/{path}")
        except absent:
            return None

    def is_direct(folder: str) -> bool:
        unknown = []
        while folder not in direct:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        so_far = direct[folder]
        for inner in reversed(unknown):
            so_far = direct[inner] = so_far and (it := status(inner)) is not None and stat.S_ISDIR(it.st_mode)
        return so_far

    for path in paths:
        found = status(path) if is_direct(path.rpartition("/")[0]) else None
        if found and (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            yield path, found


def make_folders(path: Path) -> None:
    missing = []
    while not os.path.lexists(path) and path != path.parent:
        missing.append(path)
        path = path.parent
    for folder in reversed(missing):
        folder.mkdir(exist_ok=True)


def move_tree(path: Path, target: Path) -> Path:
    """Within one file system."""
    try:
        return path.rename(target)
    except PermissionError:
        if not is_folder(path):
            raise
        path.chmod(stat.S_IRWXU)  # a folder that moves is written to, since its `..` changes
        return path.rename(target)


@contextmanager
def temporary_folder(prefix: str = "farm-", inside: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=inside))
    try:
        yield folder
    finally:
        remove_tree(folder)


def remove_tree(path: Path) -> bool:
    """Removes whatever is there, as far as it can, and says whether it is gone. A failure is logged, and not raised.

    It follows no link, and enters nothing that is mounted there.
    """
    with suppress(OSError):
        path.rmdir()  # most steps leave theirs empty, and then one call does the work of a dozen
        return True
    errors: list[OSError] = []
    try:
        errors += _remove(os.fspath(path))
    except OSError as error:
        errors.append(error)
    if faults := [it for it in errors if not isinstance(it, FileNotFoundError)]:  # another may be removing it too
        logger.warning("could not remove all of %s: %s", path, faults[0])
    return not (errors and (faults or os.path.lexists(path)))


class _Level(NamedTuple):
    """A folder that is being emptied."""

    name: str
    status: os.stat_result
    left: list[str]


def _remove(top: str) -> Iterator[OSError]:
    """Yields what it cannot remove. With one folder open at a time and no paths, no limit of the system applies."""
    here: int | None = None  # above `top`
    levels: list[_Level] = []
    outermost = [top]
    try:
        while levels or outermost:
            if not (left := levels[-1].left if levels else outermost):
                emptied, inner = levels.pop(), here
                here = os.open("..", _AS_FOLDER, dir_fd=inner) if levels else None
                _close(inner)
                if here is not None and not os.path.samestat(os.fstat(here), levels[-1].status):
                    raise OSError(f"{emptied.name!r} was moved meanwhile")
                try:
                    os.rmdir(emptied.name, dir_fd=here)
                except OSError as error:
                    yield error
                continue
            try:
                if not _remove_at_once(name := left.pop(), here):
                    inner, level = _enter(name, here)
                    _close(here)
                    here = inner
                    levels.append(level)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                yield error
    finally:
        _close(here)


def _remove_at_once(name: str, here: int | None) -> bool:
    """All but a folder with something in it. A mount point is refused as busy."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=here).st_mode):
        os.unlink(name, dir_fd=here)
        return True
    try:
        os.rmdir(name, dir_fd=here)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


def _enter(name: str, here: int | None) -> tuple[int, _Level]:
    try:
        folder = os.open(name, _AS_FOLDER, dir_fd=here)
    except PermissionError:  # never root's, which must not change a mode by a name that a step could swap for a link
        os.chmod(name, stat.S_IRWXU, dir_fd=here)
        folder = os.open(name, _AS_FOLDER, dir_fd=here)
    try:
        if (status := os.fstat(folder)).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.fchmod(folder, stat.S_IRWXU)
        os.stat("..", dir_fd=folder)  # another's folder may be open to read, and have no way back
        return folder, _Level(name, status, os.listdir(folder))  # noqa: PTH208 - it has no path
    except OSError:
        os.close(folder)
        raise


def _close(folder: int | None) -> None:
    if folder is not None:
        os.close(folder)
