"""What `setup` wrote in a repository that git would take for work. It is in the checkout, and in no snapshot.

A snapshot is restored with these over it, and taken without them. The checkout's own git is told to pass them over.
"""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from farm.git import trees
from farm.git.command import GITLINK, Git, lines, records
from farm.git.file_finder import with_scratch_index
from farm.git.restore import add_excludes
from farm.git.snapshot import Snapshot
from farm.git.trees import Change, Entry


@dataclass(frozen=True)
class SetupsFiles:
    added: tuple[str, ...] = ()  # files and whole folders, which count as ignored
    changed: Mapping[bytes, Change] = field(default_factory=dict)  # from what snapshots have, to what it left
    filtered: frozenset[bytes] = frozenset()  # of those, the ones that are the same to git, as when decrypted

    def __bool__(self) -> bool:
        return bool(self.added or self.changed)

    @classmethod
    def read(cls, file: Path) -> Self:
        if not file.exists():
            return cls()
        added, changes, filtered = json.loads(file.read_text())
        changed = {os.fsencode(path): Change(*map(_entry, it)) for path, it in changes}
        return cls(tuple(added), changed, frozenset(map(os.fsencode, filtered)))

    def write(self, file: Path) -> None:
        said = [self.added, list(self.changed.items()), list(self.filtered)]
        (draft := file.with_suffix(".draft")).write_text(json.dumps(said, default=os.fsdecode))
        draft.replace(file)

    def with_changes(self, git: Git, given: Snapshot, made: Snapshot, untouched: str) -> Self:
        """All that it has made of the given files, but for those that steps had changed since the `untouched` ones.

        It runs the repository's filters, so it is only for a `setup` that has just run on the host.
        """
        changes = trees.changes(git, given.tree, made.tree)
        # A submodule that it has checked out is one change, so that a step's work there brings all its files.
        links = [path for path, it in changes.items() if it.old and it.old.mode == GITLINK]
        for link, folder in trees.entries(git, made.tree, links).items():
            outside = {path: it for path, it in changes.items() if not path.startswith(link + b"/")}
            changes = outside | {link: Change(changes[link].old, folder)}
        at_first = trees.entries(git, untouched, changes)
        changed = {path: it for path, it in changes.items() if it.old == at_first.get(path)}
        if ids := [it.new.id for it in changed.values() if it.new and it.new.mode != GITLINK]:  # some may be borrowed
            git.run("pack-objects", "--revs", "--quiet", git.git_dir / "objects/pack/pack", input=lines(ids))
        modified = records(_own(git).ask("ls-files", "-z", "--modified", codes=(0, 128)).stdout)
        unmodified = changed.keys() - self.changed.keys() - set(modified)
        before, after = (trees.entries(git, it.staged or it.head, unmodified) for it in (given, made))
        filtered = self.filtered.union(it for it in before if before[it] == after.get(it))
        return replace(self, changed=changed, filtered=filtered)

    @property
    def rules(self) -> list[str]:
        return [f"/{as_pattern(path)}" for path in self.added]

    def over(self, git: Git, state: Snapshot) -> Snapshot:
        """What the directory is to hold for that snapshot."""
        now = trees.entries(git, state.tree, self.changed)
        edits = {path: it.new for path, it in self.changed.items() if now.get(path) == it.old}
        excludes = state.excludes + "".join(f"{it}\n" for it in self.rules)
        return replace(state, tree=_edited(git, state.tree, edits), excludes=excludes)

    def taken_from(self, git: Git, state: Snapshot, given: Snapshot) -> Snapshot:
        """`state` is the directory's. A version of `setup`'s is the work of a step that has staged or committed it."""
        sides = (state.tree, given.tree, state.staged or state.head, given.staged or given.head)
        now, before, staged, staged_before = (trees.entries(git, it, self.changed) for it in sides)
        back = {
            path: it.old
            for path, it in self.changed.items()
            if now.get(path) == it.new != before.get(path) and not staged.get(path) == it.new != staged_before.get(path)
        }
        not_carried = {"", *self.rules}
        excludes = "".join(f"{it}\n" for it in state.excludes.split("\n") if it not in not_carried)
        state = _without_submodules(state, {os.fsdecode(path) for path in back})
        return replace(state, tree=_edited(git, state.tree, back), excludes=excludes)

    def hide(self, git: Git, state: Snapshot, excludes: str) -> None:
        """From the checkout's own git, which has these `excludes`. `state` is the snapshot that it stands for."""
        if not state.repository:
            return
        if lacking := set(self.rules).difference(excludes.split("\n")):
            add_excludes(git, lacking)
        now, staged = (trees.entries(git, it, self.changed) for it in (state.tree, state.staged or state.head))
        as_left = {it for it in staged if now.get(it) == self.changed[it].old and staged[it].mode != GITLINK}
        # A later version that came from a commit is not decrypted, and `git commit -a` would encrypt it twice.
        unfiltered = {it for it in (staged.keys() - as_left) & self.filtered if now.get(it) == staged[it]}
        hidden = (as_left - self.filtered) | unfiltered
        _mark(git, "--assume-unchanged", hidden)
        _mark(git, "--no-assume-unchanged", staged.keys() - hidden)


def as_pattern(path: str) -> str:
    """For a list of ignored files."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?").replace("\r", "?")


def _without_submodules(state: Snapshot, paths: Collection[str], above: str = "") -> Snapshot:
    staying = ((path, it) for path, it in state.submodules.items() if above + path not in paths)
    return replace(state, submodules={path: _without_submodules(it, paths, f"{above}{path}/") for path, it in staying})


def _entry(said: list[str] | None) -> Entry | None:
    return Entry(said[0].encode(), said[1]) if said else None


def _edited(git: Git, tree: str, edits: trees.Edits) -> str:
    return trees.edited_in(with_scratch_index(git), tree, edits)


def _mark(git: Git, how: str, paths: Collection[bytes]) -> None:
    """A step may have left the index locked or in conflict, which must not keep its files from being saved."""
    if paths:
        own = _own(git).without_hooks_or_filters()
        own.ask("update-index", how, "-z", "--stdin", input=trees.zero_ended(paths), codes=(0, 128))


def _own(private: Git) -> Git:
    assert private.work_tree
    return replace(private, git_dir=private.work_tree / ".git")
