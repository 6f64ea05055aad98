"""The snapshots that a worker has seen lately, so that it fetches only what it lacks.

Checkouts copy what they need out of it, or link to it, so any of it may be dropped between two uses. It has no refs
and only ever gains whole packs, so attempts use it side by side.
"""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from farm.core.directories import remove_tree
from farm.git import shallow, shared_history
from farm.git.command import Git, Launch, lines
from farm.git.snapshot import cuts_of
from farm.worker.step_user import StepUser, make_git_directory, make_traversable

RECENT = 20  # snapshots that outlast a trim, besides those of the checkouts held
SLACK = 100  # how many more may gather before the next one


class ObjectCache:
    def __init__(self, root: Path, user: StepUser | None) -> None:
        self._root, self._user = root, user
        self._git_dir = root / "git"
        self._whole = root / "whole"  # a file for each snapshot that is here with all that it reaches
        self._users = 0
        self._trimming = False
        self._changed = threading.Condition()
        self.fetching = threading.Lock()  # runs that start together mostly lack the same objects

    @property
    def objects(self) -> Path:
        return self._git_dir / "objects"

    @contextmanager
    def using(self, launch: Launch, check: Callable[[], None]) -> Iterator[Git]:
        """Nothing is dropped meanwhile."""
        with self._changed:
            while not self._changed.wait_for(lambda: not self._trimming, 0.05):
                check()
            if not (self._git_dir.exists() and self._whole.exists()):
                remove_tree(self._root)
                make_traversable(self._root)
                self._whole.mkdir()
                make_git_directory(self._git_dir, self._user)
            self._users += 1
        try:
            yield Git(self._git_dir, launch=launch)
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def has(self, snapshot: str) -> bool:
        if found := (self._whole / snapshot).exists():
            (self._whole / snapshot).touch()
        return found

    def add(self, git: Git, snapshot: str, pack: BinaryIO) -> None:
        """The pack must hold all of the snapshot that is not here yet."""
        pack.seek(0)
        git.run("index-pack", "--stdin", "--fix-thin", input=pack)
        (self._whole / snapshot).touch()

    def newest_first(self) -> list[str]:
        return [it.name for it in sorted(self._whole.glob("*"), key=lambda it: it.stat().st_mtime_ns, reverse=True)]

    def trim(self, needed: Collection[str], launch: Launch) -> None:
        """If enough has gathered, starts anew with one pack of what is recent or needed."""
        if shared_history.surplus_in(self._git_dir):
            with self._alone():
                for file in shared_history.surplus_in(self._git_dir):
                    file.unlink(missing_ok=True)
        if len(self.newest_first()) <= len(needed) + RECENT + SLACK:
            return
        with self._alone():
            known = self.newest_first()
            kept = {*known[:RECENT], *set(known).intersection(needed)}
            fresh = self._root / "fresh"
            remove_tree(fresh)
            make_git_directory(fresh, self._user)
            git = Git(fresh, borrowed=(self.objects,), launch=launch)
            with tempfile.TemporaryFile(dir=self._root) as listed:
                for cuts, snapshots in _by_cuts(git, kept).items():
                    with shallow.cut_at(git, cuts) as walking:
                        walking.run("rev-list", "--objects", "--stdin", input=lines(snapshots), into=listed)
                listed.seek(0)
                git.run("pack-objects", "-q", "--delta-base-offset", fresh / "objects/pack/pack", input=listed)
            for snapshot in set(known) - kept:
                (self._whole / snapshot).unlink()
            remove_tree(self._root / "old")
            self._git_dir.rename(self._root / "old")
            fresh.rename(self._git_dir)
        remove_tree(self._root / "old")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._changed:
            self._trimming = True
            self._changed.wait_for(lambda: not self._users)
        try:
            yield
        finally:
            with self._changed:
                self._trimming = False
                self._changed.notify_all()


def _by_cuts(git: Git, snapshots: Collection[str]) -> dict[frozenset[str], list[str]]:
    """One may have the history at which another is cut."""
    groups = defaultdict(list)
    for snapshot, cuts in cuts_of(git, snapshots).items():
        groups[frozenset(cuts)].append(snapshot)
    return groups
