"""The snapshots that a worker has seen lately, so that it fetches only what it lacks.

Checkouts copy what they need out of it, or link to it, so any of it may be dropped between two uses. It has no refs
and only ever gains whole packs, so attempts use it side by side. A trim makes a new *generation* beside the old one,
which goes once its last user has left. So nobody waits for a trim, and a trim waits for nobody.
"""

import os
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from farm.core.directories import remove_tree
from farm.core.disk import room_in
from farm.git import shallow, shared_history
from farm.git.command import Git, GitError, Launch, lines
from farm.git.snapshot import cuts_of
from farm.worker.step_user import StepUser, make_git_directory, make_traversable

RECENT = 20  # snapshots that outlast a trim if they fit, besides those of the checkouts held
SLACK = 100  # how many more may gather before the next one

_TURN_SECONDS = 2  # behind the fetch of another snapshot


class ObjectCache:
    """Its methods take the git that `using` gave."""

    def __init__(self, root: Path, user: StepUser | None) -> None:
        self._root, self._user = root, user
        self._current: Path | None = None
        self._users: Counter[Path] = Counter()  # by generation
        self._fetching: set[str] = set()
        self._changed = threading.Condition()
        self._left_alone: object = None  # how things stood when a trim would have gained too little

    @contextmanager
    def using(self, launch: Launch) -> Iterator[Git]:
        """Nothing is dropped from what it gives meanwhile."""
        with self._changed:
            if not (generation := self._usable()):
                generation = self._current = self._make(self._next_place())
            self._users[generation] += 1
        try:
            yield Git(generation / "git", launch=launch)
        finally:
            with self._changed:
                self._users -= Counter([generation])

    def has(self, git: Git, snapshot: str) -> bool:
        if found := (mark := _whole(git) / snapshot).exists():
            mark.touch()
        return found

    def add(self, git: Git, snapshot: str, pack: BinaryIO) -> None:
        """The pack must hold all of the snapshot that is not here yet."""
        pack.seek(0)
        git.run("index-pack", "--stdin", "--fix-thin", input=pack)
        (_whole(git) / snapshot).touch()

    def newest_first(self, git: Git) -> list[str]:
        return [it.name for it in sorted(_whole(git).glob("*"), key=lambda it: it.stat().st_mtime_ns, reverse=True)]

    @contextmanager
    def turn_to_fetch(self, snapshot: str, check: Callable[[], None]) -> Iterator[None]:
        """Runs that start together mostly lack the same objects. But none waits long for another's."""
        patient_until = time.monotonic() + _TURN_SECONDS
        with self._changed:
            while snapshot in self._fetching or (self._fetching and time.monotonic() < patient_until):
                self._changed.wait(0.05)
                check()
            self._fetching.add(snapshot)
        try:
            yield
        finally:
            with self._changed:
                self._fetching.remove(snapshot)
                self._changed.notify_all()

    def trim(self, needed: Collection[str], launch: Launch) -> None:
        """If too much has gathered, starts anew with one pack of what is needed or recent. One thread at a time."""
        with self._changed:
            if (generation := self._usable()) and not self._users:
                for file in shared_history.surplus_in(generation / "git"):
                    file.unlink(missing_ok=True)
        try:
            if generation:
                self._renew_if_due(Git(generation / "git", launch=launch), needed)
        except (GitError, OSError):  # it is damaged, or its copy does not fit
            self.discard()
        with self._changed:
            unused = [it for it in self._root.glob("*") if it != self._current and it not in self._users]
        for path in unused:
            remove_tree(path)

    def is_damaged(self, snapshot: str | None, launch: Launch) -> bool:
        """As after a power failure. If so it starts anew, or it would fail every run of those files."""
        with self.using(launch) as git, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            if not snapshot or not self.has(git, snapshot):
                return False
            try:
                for cuts in _by_cuts(git, [snapshot]):
                    with shallow.cut_at(git, cuts) as walking:
                        ids = walking.run("rev-list", "--objects", "--no-object-names", snapshot)
                    git.run("cat-file", "--batch", "--buffer", input=ids, into=nowhere)
                    return False
            except GitError:
                pass
        self.discard()
        return True

    def discard(self) -> None:
        """The next trim removes all that is here now."""
        with self._changed:
            for mark in self._root.glob("*/usable"):
                mark.unlink()
            self._current = None

    def _renew_if_due(self, old: Git, needed: Collection[str]) -> None:
        known, size, room = self.newest_first(old), _size_of(old.git_dir), room_in(self._root)
        kept, most = set(known).intersection(needed), 0 if room.is_tight else room.share
        is_crowded, state = len(known) > len(needed) + RECENT + SLACK, (kept, size, most, room.is_short)
        if not (is_crowded or size > most) or state == self._left_alone:
            return
        recent = RECENT if most else 0
        while (usage := _usage_of(old, kept.union(known[:recent]))) > most / 2 and recent:
            recent //= 2
        kept.update(known[:recent])
        if not kept or usage > room.free - room.least:
            self.discard()
        elif is_crowded or usage < size / 3:  # a history's pack may double the size of what is needed
            self._renew(old, [it for it in known if it in kept])
        else:
            self._left_alone = state

    def _renew(self, old: Git, kept: list[str]) -> None:
        remove_tree(self._root / "fresh")
        fresh = self._make(self._root / "fresh")
        git = Git(fresh / "git", borrowed=(old.git_dir / "objects",), launch=old.launch)
        with tempfile.TemporaryFile(dir=self._root) as listed:
            for cuts, snapshots in _by_cuts(git, kept).items():
                with shallow.cut_at(git, cuts) as walking:
                    walking.run("rev-list", "--objects", "--stdin", input=lines(snapshots), into=listed)
            listed.seek(0)
            git.run("pack-objects", "-q", "--delta-base-offset", git.git_dir / "objects/pack/pack", input=listed)
        for snapshot in kept:
            (_whole(git) / snapshot).hardlink_to(_whole(old) / snapshot)  # which has its time
        with self._changed:
            self._current = fresh.rename(self._next_place())
            (old.git_dir.parent / "usable").unlink(missing_ok=True)

    def _usable(self) -> Path | None:
        """An earlier process may have left one, and a person may have deleted any part."""
        for it in [self._current] if self._current else self._root.glob("[0-9]*"):
            if all((it / part).exists() for part in ("usable", "git", "whole")):
                self._current = it
                return it
        return None

    def _next_place(self) -> Path:
        return self._root / str(time.time_ns())

    def _make(self, place: Path) -> Path:
        make_traversable(self._root)
        make_traversable(place)
        (place / "whole").mkdir()
        make_git_directory(place / "git", self._user)
        (place / "usable").touch()
        return place


def _whole(git: Git) -> Path:
    """It has a file for each snapshot that is here with all that it reaches."""
    return git.git_dir.with_name("whole")


def _size_of(git_dir: Path) -> int:
    """With what a git that was killed has left."""
    size = 0
    for folder in (git_dir, git_dir / "objects/pack"):
        with os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    size += entry.stat().st_size if entry.is_file() else 0
    return size


def _usage_of(git: Git, snapshots: Collection[str]) -> int:
    usage = 0
    for cuts, group in _by_cuts(git, snapshots).items():
        with shallow.cut_at(git, cuts) as walking:
            usage += int(walking.text("rev-list", "--objects", "--disk-usage", "--stdin", input=lines(group)))
    return usage


def _by_cuts(git: Git, snapshots: Collection[str]) -> dict[frozenset[str], list[str]]:
    """One may have the history at which another is cut."""
    groups = defaultdict(list)
    for snapshot, cuts in cuts_of(git, snapshots).items():
        groups[frozenset(cuts)].append(snapshot)
    return groups
