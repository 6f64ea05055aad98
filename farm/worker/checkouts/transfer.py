"""Carries one attempt's snapshots between a directory, the worker's cache and the store.

Every git that it starts goes through the attempt's launcher, so none outlives the lease, even on a frozen worker.
"""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm.core.model.attempt import Files, Merge
from farm.git import shallow, snapshot, trees
from farm.git.command import Git, forget_settings, records
from farm.git.committer import Committer, as_variables
from farm.git.merge import merge
from farm.git.restore import add_excludes, restore
from farm.git.snapshot import Snapshot
from farm.git.take_snapshot import FILES_INDEX, KEPT_INDEX, LocalSnapshot, take
from farm.git.working_tree import UsersGit
from farm.worker.attempt import SnapshotStore
from farm.worker.checkouts.cache import RECENT, ObjectCache
from farm.worker.checkouts.checkout import Checkout
from farm.worker.checkouts.setups_files import SetupsFiles
from farm.worker.checkouts.written_secrets import WrittenSecrets
from farm.worker.processes.launcher import Launcher, launch_under

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SnapshotSync:
    files: Files
    checkout: Checkout
    cache: ObjectCache
    store: SnapshotStore
    launcher: Launcher
    _trees: dict[str, str] = field(default_factory=dict)  # of the snapshots that it has taken

    def tree_of(self, id: str | None) -> str:
        if id is None:
            return snapshot.EMPTY_TREE
        if id in self._trees:
            return self._trees[id]
        with self._cache_with(id) as cache:
            return cache.tree_of(id)

    def of(self, snapshot: str | None) -> "SnapshotSync":
        return replace(self, files=self.files.model_copy(update={"snapshot": snapshot}))

    @property
    def setups_files(self) -> SetupsFiles:
        return SetupsFiles.read(self.checkout.setups_files)

    def restore(self, step_env: Mapping[str, str], *, sparing_kept_files: bool = False) -> None:
        if self._has_no_files():
            return
        with self._cache_with(self.files.snapshot) as cache:
            git, state, setups = self._git(cache), snapshot.read(cache, self.files.snapshot), self.setups_files
            wanted = setups.over(git, state)
            restore(git, cache, wanted, () if sparing_kept_files else self.files.keep, step_env)
            setups.hide(git, state, wanted.excludes)

    def leave_out(self, paths: Iterable[str]) -> None:
        """Has what `setup` added count as ignored, if there is a repository."""
        if not (paths := set(paths)):
            return
        with self.reading(self.files.snapshot) as git:
            state, setups = snapshot.read(git, self.files.snapshot), self.setups_files
            if state.repository and (new := paths - self.ignored_among(paths)):
                setups = replace(setups, added=tuple(sorted({*setups.added, *(it.removesuffix("/") for it in new)})))
                setups.write(self.checkout.setups_files)
                add_excludes(git, setups.rules)

    def leave_out_changes(self, step_env: Mapping[str, str]) -> None:
        """Likewise for all else by which the directory's files differ from the snapshot's. Its commits are undone."""
        if self._has_no_files():
            return
        with self.reading(self.files.snapshot, self.files.untouched) as git:
            given, setups = snapshot.read(git, self.files.snapshot), self.setups_files
            made = take(git, self.files.keep, ignoring=setups.added)
            if given.repository and made.state.tree != given.tree:
                setups = setups.with_changes(made.git, given, made.state, self.files.untouched or given.tree)
                setups.write(self.checkout.setups_files)
        if given.repository and _has_moved(given, made.state):
            self.restore(step_env, sparing_kept_files=True)

    def current_id(self) -> str | None:
        """The id that a snapshot of the directory would have."""
        if self._has_no_files():
            return None
        with self._cache_with(self.files.snapshot) as cache:
            return self._id_or_none(self._take(cache).id)

    def listed(self) -> set[str]:
        """The files of the snapshot that was last restored here, or taken."""
        indexes = [it for name in (FILES_INDEX, KEPT_INDEX) if (it := self.checkout.git_dir / name).exists()]
        with self.reading() as git:
            return {os.fsdecode(path) for it in indexes for path in records(git.with_index(it).run("ls-files", "-z"))}

    def changed_files(self) -> list[str]:
        """Those of its files that have been changed or deleted since."""
        with self.reading() as git:
            return sorted(set(map(os.fsdecode, records(git.run("ls-files", "-z", "--modified")))))

    def differing(self, before: str | None, after: str | None) -> list[str]:
        """The files of two snapshots."""
        if before == after:
            return []
        with self.reading(before, after) as git:
            trees = (it or snapshot.EMPTY_TREE for it in (before, after))
            return list(map(os.fsdecode, records(git.run("diff-tree", "-r", "-z", "--name-only", *trees))))

    def ignored_among(self, paths: Iterable[str]) -> set[str]:
        with self.reading() as git:
            git = replace(git, config={"core.excludesFile": str(self.checkout.directory / ".git/info/exclude")})
            return set(map(os.fsdecode, trees.ignored_among(git, map(os.fsencode, paths), codes=(0, 1, 128))))

    def save(self, secrets: WrittenSecrets | None = None) -> str | None:
        """Takes a snapshot, less those secrets, and returns once the store has it."""
        self.checkout.shared.recover(self.checkout.user, logger.warning)  # if that failed as the program ended
        if self._has_no_files():
            return None
        with tempfile.TemporaryFile(dir=self.checkout.git_dir.parent) as pack:
            with self._cache_with(self.files.snapshot) as cache:
                taken = self._take(cache)
                self._trees[taken.id] = taken.state.tree
                if self._id_or_none(taken.id) == self.files.snapshot:
                    return self.files.snapshot
                id = secrets.taken_out(taken.git, self.files.snapshot, taken.id) if secrets else taken.id
                if id is None or id == self.files.snapshot:
                    return id
                snapshot.pack(taken.git, id, [self.files.snapshot] if self.files.snapshot else [], pack)
                self.checkout.note_use(id)
                self.cache.add(cache, id, pack)
            self.store.push(id, pack, self.launcher)
        return id

    def merge(self, wanted: Merge, step: str) -> str | None:
        """Raises `Conflict`, or returns once the store has the result."""
        sides = (wanted.base, self.files.snapshot, wanted.theirs)
        if wanted.base == self.files.snapshot:
            return wanted.theirs
        with tempfile.TemporaryFile(dir=self.checkout.git_dir.parent) as pack:
            with self._cache_with(*sides) as cache:
                git = replace(self._git(cache), work_tree=None)
                # As steps' commits are, since `farm pull` cannot change a merge that lies beneath one.
                by = Committer.of(UsersGit(Path(os.devnull)))
                git = replace(git, env={**git.env, **as_variables(by.author, by.committer)})
                base, ours, theirs = (snapshot.read(git, side) for side in sides)
                shallow.write(git.git_dir, ours.cuts | theirs.cuts)
                merged = snapshot.write(git, merge(git, base, ours, theirs, step))
                if self._id_or_none(merged) in sides[1:]:
                    return self._id_or_none(merged)
                git.pack([merged], filter(None, sides[1:]), pack)
                self.cache.add(cache, merged, pack)
            self.store.push(merged, pack, self.launcher)
        return merged

    @contextmanager
    def reading(self, *snapshots: str | None) -> Iterator[Git]:
        """A git that has these snapshots."""
        with self._cache_with(*snapshots) as cache:
            yield self._git(cache)

    def _take(self, cache: Git) -> LocalSnapshot:
        """It also brings back a change of `setup`'s that was undone, as by `git reset --hard`."""
        git, setups = self._git(cache), self.setups_files
        whole = take(git, self.files.keep, ignoring=setups.added)
        if not setups:
            return whole
        state = setups.taken_from(whole.git, whole.state, snapshot.read(cache, self.files.snapshot))
        if (tree := setups.over(whole.git, state).tree) != whole.state.tree:
            whole.git.with_index(git.git_dir / FILES_INDEX).run("read-tree", "--reset", "-u", tree)
        setups.hide(whole.git, state, whole.state.excludes)
        return replace(whole, id=snapshot.write(whole.git, state), state=state)

    def _has_no_files(self) -> bool:
        return self.files.snapshot is None and self.checkout.is_empty()

    def _id_or_none(self, id: str) -> str | None:
        """A run that began with no snapshot has none for as long as its directory holds nothing."""
        return None if self.files.snapshot is None and id == Snapshot().id else id

    def _git(self, cache: Git) -> Git:
        forget_settings(self.checkout.git_dir)
        config = {"core.excludesFile": os.devnull}  # one that a step names would not follow the run
        return Git(
            self.checkout.git_dir, self.checkout.directory, (cache.git_dir / "objects",), config, launch=cache.launch
        )

    @contextmanager
    def _cache_with(self, *snapshots: str | None) -> Iterator[Git]:
        with self.cache.using(launch_under(self.launcher)) as git:
            for wanted in filter(None, snapshots):
                self.checkout.note_use(wanted)
                if not self.cache.has(git, wanted):
                    self._fetch(git, wanted)
            yield git

    def _fetch(self, git: Git, wanted: str) -> None:
        with self.cache.turn_to_fetch(wanted, self.launcher.check):
            if not self.cache.has(git, wanted):
                with tempfile.TemporaryFile(dir=git.git_dir.parent) as pack:
                    self.store.fetch(wanted, self.cache.newest_first(git)[: 2 * RECENT], pack, self.launcher)
                    self.cache.add(git, wanted, pack)


def _has_moved(before: Snapshot, after: Snapshot) -> bool:
    """Its `HEAD` or its index, or those of a submodule."""
    inner = (_has_moved(it, after.submodules.get(path, Snapshot())) for path, it in before.submodules.items())
    return (before.head, before.staged) != (after.head, after.staged) or any(inner)
