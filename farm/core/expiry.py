"""What a home keeps for a time. A folder that may hold the only copy of some work goes only after a notice.

The notice is a file beside the folder, so it outlasts the process that gave it, and any other can show it.
"""

import glob
import logging
import math
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from farm.core import limits
from farm.core.directories import remove_tree, walk
from farm.core.ids import is_whole_id

if TYPE_CHECKING:
    from farm.core.model.doctor import Finding

logger = logging.getLogger(__name__)

TO_KEEP = "copy what you want from it, or change something in it"

_DAY = limits.DAY_MS // 1000
_NOTICE = ".expires"
# In `directories` are the guards' records of a `farm run` that was never resumed, with the files from before it.
_OF_RUNS = ("opened", "saved", "directories/*")
_WORK = (*_OF_RUNS, "workers/*/unsaved")
_CONVERSATIONS = "conversations"
_ROUTINE = "agents' conversations of runs that the farm no longer has"


def tidy_home(home: Path, failed_days: float) -> None:
    quiet_since = time.time() - max(failed_days, 1) * _DAY
    for place in _WORK:
        for folder in _folders(home, place):
            is_farms = place not in _OF_RUNS or is_whole_id(folder.name)  # a person may have renamed it to keep it
            if is_farms and not follow_notice(folder) and not _has_changed(folder, quiet_since):
                give_notice(folder, limits.NOTICE_DAYS)
    for notice in _notice_files(home):
        if not os.path.lexists(notice.with_suffix("")):
            remove_tree(notice)


def old_conversations(home: Path, days: float) -> tuple[str, ...]:
    """Their runs. Only the farm can say whether one of those still waits, or can still be opened."""
    quiet_since = time.time() - max(days, 1) * _DAY
    of_runs = (it for it in _folders(home, _CONVERSATIONS) if is_whole_id(it.name))
    return tuple(it.name for it in of_runs if _notice_of(it).exists() or not _has_changed(it, quiet_since))


def settle_conversations(home: Path, run: str, *, is_known: bool) -> None:
    """Old ones. Those of one week go together, so that one notice does for all."""
    folder, week, now = home / _CONVERSATIONS / run, limits.NOTICE_DAYS * _DAY, time.time()
    if is_known:
        remove_tree(_notice_of(folder))
    elif not follow_notice(folder):
        due = math.ceil(now / week + 1) * week + 30  # in the middle of a minute, so that all read alike
        give_notice(folder, (due - now) / _DAY)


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
    """In words, the most urgent first, and the routine ones last."""
    found = []
    for notice in _notice_files(home):
        with suppress(OSError, ValueError, OverflowError):  # as for a time that no calendar has
            found += [(notice.stat().st_mtime, _in_words(notice))] if notice.with_suffix("").exists() else []
    return sorted(dict.fromkeys(words for _, words in sorted(found)), key=is_routine)


def is_routine(notice: str) -> bool:
    """Wherever agents work there is always such a one."""
    return notice.startswith(_ROUTINE)


def finding_of(host: str, notice: str) -> "Finding":
    from farm.core.model.doctor import ok, warning

    detail = f"on {host}, {notice}"
    return ok("retention", detail) if is_routine(notice) else warning("retention", detail, TO_KEEP)


def first_notice_of_retention(home: Path) -> Path:
    """A coordinator keeps it here, in words, from an upgrade until it is due. Commands in that home show it."""
    return home / "retention-notice"


def folders_in(place: Path) -> list[Path]:
    return list(_folders(place.parent, place.name))


def _folders(home: Path, place: str) -> Iterator[Path]:
    return (it for it in _matching(home, f"{place}/*") if _NOTICE not in it.name)


def _notice_files(home: Path) -> list[Path]:
    return [it for place in (*_WORK, _CONVERSATIONS) for it in _matching(home, f"{place}/*{_NOTICE}")]


def _matching(home: Path, pattern: str) -> list[Path]:
    """Other processes remove folders meanwhile, at which pathlib raises. That would end a worker."""
    return [home / it for it in glob.glob(pattern, root_dir=home)]  # noqa: PTH207


def _notice_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _NOTICE)


def _in_words(notice: Path) -> str:
    due = datetime.fromtimestamp(notice.stat().st_mtime, UTC)
    what = f"{_ROUTINE}, in {notice.parent}," if notice.parent.name == _CONVERSATIONS else notice.with_suffix("")
    return f"{what} will be removed after {due:%Y-%m-%d %H:%M} UTC"


def _has_changed(folder: Path, since: float) -> bool:
    inside = (folder / inner / name for inner, folders, others in walk(folder) for name in (*folders, *others))
    return _changed_at(folder) > since or any(_changed_at(it) > since for it in inside)


def _changed_at(path: Path) -> float:
    """A copy may keep a file's old time, and no step may choose one that lies ahead."""
    with suppress(OSError):  # as with a path that is too long
        status = path.lstat()
        return min(status.st_mtime, status.st_ctime) if stat.S_ISDIR(status.st_mode) else status.st_ctime
    return 0
