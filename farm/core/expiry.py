"""What a home keeps for a time. A folder that may hold the only copy of some work goes only after a notice.

The notice is a file beside the folder, so it outlasts the process that gave it, and any other can show it.
"""

import glob
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from farm.core import limits
from farm.core.directories import remove_tree, walk
from farm.core.ids import is_whole_id

logger = logging.getLogger(__name__)

TO_KEEP = "copy what you want from it, or change something in it"

_DAY = limits.DAY_MS // 1000
_NOTICE = ".expires"
# In `directories` are the guards' records of a `farm run` that was never resumed, with the files from before it.
_OF_RUNS = ("opened", "saved", "directories/*")
_WORK = (*_OF_RUNS, "workers/*/unsaved")


def tidy_home(home: Path, days: float, failed_days: float) -> None:
    for folder in _folders(home, "conversations"):
        if not _has_changed(folder, time.time() - max(days, 1) * _DAY):
            remove_tree(folder)
    quiet_since = time.time() - max(failed_days, 1) * _DAY
    for place in _WORK:
        for folder in _folders(home, place):
            is_farms = place not in _OF_RUNS or is_whole_id(folder.name)  # a person may have renamed it to keep it
            if is_farms and not follow_notice(folder) and not _has_changed(folder, quiet_since):
                give_notice(folder, limits.NOTICE_DAYS)
        for notice in _matching(home, f"{place}/*{_NOTICE}"):
            if not os.path.lexists(notice.with_suffix("")):
                remove_tree(notice)


def give_notice(folder: Path, days: float) -> None:
    """Unless an earlier one ends sooner. The file is empty, so that it fits on a full disk: its own time is the end."""
    notice, due = _notice_of(folder), time.time() + days * _DAY
    with suppress(OSError):
        if notice.exists() and notice.stat().st_mtime <= due:
            return
        os.close(os.open(draft := notice.with_name(f"{notice.name}-draft"), os.O_CREAT | os.O_WRONLY, 0o600))
        os.utime(draft, (due, due))
        draft.replace(notice)
        logger.info("%s", _in_words(notice))


def follow_notice(folder: Path, *, only_when_due: bool = False) -> bool:
    """Removes it if the time has come, or withdraws the notice if it has changed since. Says whether it had one."""
    try:
        status = (notice := _notice_of(folder)).stat()
    except OSError:
        return False
    if only_when_due and status.st_mtime > time.time():
        return True
    if status.st_ctime > time.time() or _has_changed(folder, status.st_ctime):  # a clock set back would hide a change
        remove_tree(notice)
    elif status.st_mtime <= time.time() and remove_tree(folder):
        remove_tree(notice)
        logger.info("removed %s, as announced", folder)
    return True


def withdraw_short_notice(folder: Path) -> None:
    with suppress(OSError):
        status = (notice := _notice_of(folder)).stat()
        if status.st_mtime - status.st_ctime <= (limits.SHORT_NOTICE_DAYS + 1) * _DAY:
            notice.unlink()
            logger.info("%s is no longer in the way, and stays", folder)


def notices_in(home: Path) -> list[str]:
    """In words, the most urgent first."""
    found = []
    for notice in (it for place in _WORK for it in _matching(home, f"{place}/*{_NOTICE}")):
        with suppress(OSError, ValueError, OverflowError):  # as for a time that no calendar has
            found += [(notice.stat().st_mtime, _in_words(notice))] if notice.with_suffix("").exists() else []
    return [words for _, words in sorted(found)]


def folders_in(place: Path) -> list[Path]:
    return list(_folders(place.parent, place.name))


def _folders(home: Path, place: str) -> Iterator[Path]:
    return (it for it in _matching(home, f"{place}/*") if _NOTICE not in it.name)


def _matching(home: Path, pattern: str) -> list[Path]:
    """Other processes remove folders meanwhile, at which pathlib raises. That would end a worker."""
    return [home / it for it in glob.glob(pattern, root_dir=home)]  # noqa: PTH207


def _notice_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _NOTICE)


def _in_words(notice: Path) -> str:
    due = datetime.fromtimestamp(notice.stat().st_mtime, UTC)
    return f"{notice.with_suffix('')} will be removed after {due:%Y-%m-%d %H:%M} UTC"


def _has_changed(folder: Path, since: float) -> bool:
    inside = (folder / inner / name for inner, folders, others in walk(folder) for name in (*folders, *others))
    return _changed_at(folder) > since or any(_changed_at(it) > since for it in inside)


def _changed_at(path: Path) -> float:
    """A copy may keep a file's old time, and no step may choose one that lies ahead."""
    with suppress(OSError):  # as with a path that is too long
        status = path.lstat()
        return min(status.st_mtime, status.st_ctime) if stat.S_ISDIR(status.st_mode) else status.st_ctime
    return 0
