"""A step's whole change, as a reviewer is shown it: from its snapshots, or else from a baseline."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from farm.git import snapshot
from farm.git.command import Git, shown
from farm.git.snapshot import EMPTY_TREE
from farm.worker.attempt import AttemptResults
from farm.worker.checkouts.transfer import SnapshotSync
from farm.worker.guards import files, history, listing
from farm.worker.guards.baselines import StepStart
from farm.worker.guards.directory import GuardedDir, fields_by_path, nearest_first, parents_of
from farm.worker.guards.files import File
from farm.worker.guards.interface import Change
from farm.worker.guards.listing import is_ignore_file
from farm.worker.guards.rules import is_cached
from farm.worker.guards.state import GuardState

# Of the files that new ignore rules hide.
_SHOWN_OF_A_FOLDER, _SHOWN, _SHOWN_BYTES, _NAMED = 20, 100, 32 * 1024, 200


@dataclass(frozen=True)
class Snapshots:
    """What the guards of a run's checkout learn from the step's snapshots."""

    sync: SnapshotSync
    results: AttemptResults  # with the snapshot of this attempt's work, once that is saved

    def patch(self) -> bytes:
        """From the step's origin to its result."""
        origin, result = self.sync.files.origin, self.results.snapshot
        with self.sync.reading(origin, result) as git:
            return snapshot.patch(git, origin or EMPTY_TREE, result or EMPTY_TREE)

    def step_start(self, directory: GuardedDir) -> StepStart:
        """Of a step that began elsewhere. An ignore file that no snapshot brought here is `setup`'s, as in `.venv`."""
        with self.sync.reading(self.sync.files.origin) as git:
            origin = snapshot.read(git, self.sync.files.origin)
            entries = _entries(git, origin.tree).items()
            blobs = {path: id for path, (mode, _, id) in entries if is_ignore_file(path) and mode.startswith("100")}
            ignore_files = {path: os.fsdecode(git.run("cat-file", "blob", id)) for path, id in blobs.items()}
        brought, top = self.brought(), f"{directory.top}/"
        here = {path.removeprefix(top): text for path, text in listing.fix_ignore_rules(directory)[0].items()}
        of_setup = {path: text for path, text in here.items() if is_ignore_file(path) and path not in brought}
        rules = listing.as_rules([origin.excludes, *self.sync.setups_files.rules], of_setup | ignore_files)
        return StepStart(rules, origin.branch and f"refs/heads/{origin.branch}")

    def brought(self) -> set[str]:
        """The files that this attempt was given, kept ones too."""
        with self.sync.reading(self.sync.files.snapshot) as git:
            given = snapshot.read(git, self.sync.files.snapshot)
            return {path for tree in (given.tree, given.kept) if tree for path in _entries(git, tree)}

    def in_result(self) -> set[str]:
        with self.sync.reading(result := self.results.snapshot) as git:
            return set(_entries(git, result or EMPTY_TREE))


def _entries(git: Git, tree: str) -> dict[str, list[str]]:
    return fields_by_path(git.run("ls-tree", "-rz", "--full-tree", tree))


def change_in_place(directory: GuardedDir, state: GuardState, step: str) -> Change:
    """Where there are no snapshots."""
    origin = state.recall("origin", step)
    assert origin
    spared = {*origin.spared, *directory.spared}
    seen = {path for path in listing.visible(directory, origin.start.ignore_rules) if not is_cached(path)} - spared
    forced = history.tracked(directory) - (origin.history.index.keys() if origin.history else set()) - spared
    before = {path: file for path, file in origin.files.items() if path not in directory.spared}
    plain = (seen & listing.visible(directory, listing.fix_ignore_rules(directory)[1])) | before.keys() | forced
    after = files.record(directory, plain, state.known)
    return Change(_patch(directory, before, after), of_hidden(directory, state, seen - plain, plain))


def of_hidden(directory: GuardedDir, state: GuardState, hidden: Collection[str], plain: Collection[str]) -> bytes:
    """Small files are shown. Large ones, and folders of many, such as a new `node_modules`, are only named."""
    if not hidden:
        return b""
    open_folders, groups = {folder for path in plain for folder in parents_of(path)}, defaultdict(list)
    for path in hidden:
        groups[next((f"{it}/" for it in parents_of(path) if it not in open_folders), path)].append(path)
    crowded = {folder: paths for folder, paths in groups.items() if len(paths) > _SHOWN_OF_A_FOLDER}
    loose = files.stat_all(directory, (it for folder in groups.keys() - crowded.keys() for it in groups[folder]))
    small = [path for path in sorted(loose, key=nearest_first) if loose[path].size <= _SHOWN_BYTES][:_SHOWN]
    sizes = {folder: f"{len(paths):,} files" for folder, paths in crowded.items()}
    sizes |= {path: f"{loose[path].size:,} bytes" for path in loose.keys() - small}
    named = [f"Not shown: {shown(os.fsencode(it))} ({sizes[it]})\n" for it in sorted(sizes, key=nearest_first)]
    more = [f"Not shown: {len(named) - _NAMED:,} more\n"] if named[_NAMED:] else []
    recorded = files.record(directory, small, state.known)
    return "".join([*named[:_NAMED], *more]).encode() + _patch(directory, {}, recorded)


def _patch(directory: GuardedDir, before: Mapping[str, File], after: Mapping[str, File]) -> bytes:
    trees = []
    for side in (before, after):
        with directory.private(files.entries(side)) as git:
            trees.append(git.text("write-tree"))
    return snapshot.patch(git, *trees)
