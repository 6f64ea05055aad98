"""Searches for secrets in what one snapshot has beyond another."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import IO, NamedTuple

from farm.core import limits
from farm.core.text import MASK
from farm.git import lfs, snapshot, trees
from farm.git.command import GITLINK, Git, lines, shown
from farm.git.snapshot import EMPTY_TREE, Snapshot
from farm.git.trees import Entry
from farm.worker.secret_search import Secret, found_in, replaced

_LINK = b"120000"


class _Written(NamedTuple):
    commit: str
    path: bytes
    entry: Entry


class SnapshotSearch:
    """What was there before the step is not of its writing, and does not count."""

    def __init__(self, git: Git, secrets: Collection[Secret], before: str | None, after: str) -> None:
        self._git, self.secrets = git, secrets
        self.old, self.new = snapshot.read(git, before), snapshot.read(git, after)
        self.places: dict[tuple[Secret, bytes], str] = {}  # in words
        self.in_files: dict[tuple[bytes, Entry], Collection[Secret]] = {}
        self.in_names: dict[bytes, Collection[Secret]] = {}
        self.in_lfs: set[str] = set()  # blobs
        self.sizes: dict[str, int] = {}
        self.old_texts = {text for _, text in _texts_of(self.old)}
        self.commits = self._new_commits(before)  # each after those that it names

        # A snapshot's own commits do not descend from the earlier one's. They come first, so that files are named.
        self._staged = {it.staged: it.head for it in _repositories_of(self.new)}
        bases = {after: before, self.new.kept: self.old.kept, **self._staged}
        self._own = {it: base for it, base in bases.items() if it and it in (after, *self.commits)}
        made = [it for it in self.commits if it not in self._own]
        written, lfs_objects = self._written(made), self._new_lfs_objects()
        self.gitlinks = {it.path for it in written if it.entry.mode == GITLINK}

        blobs = {it.entry.id for it in written if it.entry.mode != GITLINK}
        found = dict(self._read([*blobs.union(lfs_objects.values()), *made]))
        held = {oid: blob for oid, blob in lfs_objects.items() if blob in found}
        self.behind_pointers = {lfs.pointer_blob(oid, self.sizes[blob]): blob for oid, blob in held.items()}
        for it in written:
            self._look_at(it, found.get(self.behind_pointers.get(it.entry.id, it.entry.id), {}))
        for pointer, blob in self.behind_pointers.items():
            if pointer not in blobs and blob not in self._old_blobs:
                self.in_lfs.add(blob)
                self._note(found[blob], "a file that it gave to Git LFS")
        for commit in made:
            self._note(found.get(commit, ()), "the message or the author of a commit")
        for where, text in _texts_of(self.new):
            if text not in self.old_texts:
                self._note(self._in(os.fsencode(text)), self._shown(os.fsencode(where)))

    def _new_commits(self, before: str | None) -> list[str]:
        known, found = {None, *self.old.commits}, []
        for it in _repositories_of(self.new):
            if tips := [tip for tip in (*it.history, it.kept) if tip and tip not in known]:
                beyond = lines([*tips, *([f"^{before}"] if before else [])])
                found += self._git.text("rev-list", "--topo-order", "--reverse", "--stdin", input=beyond).split()
        return list(dict.fromkeys(found))

    def _written(self, made: Iterable[str]) -> list[_Written]:
        """Of a merge, what none of its parents has."""
        git = self._git
        pairs = [f"{it} {base or snapshot.commit_of(git, EMPTY_TREE, 'none')}" for it, base in self._own.items()]
        return [_Written(it.commit, it.path, it.new) for it in trees.brought_by(git, [*pairs, *made]) if it.new]

    def _new_lfs_objects(self) -> lfs.Objects:
        old, new = ({it.lfs for it in _repositories_of(state)} for state in (self.old, self.new))
        if not (found := {oid: it for commit in new - old for oid, it in lfs.objects_in(self._git, commit).items()}):
            return {}
        known = {oid for commit in old for oid in lfs.objects_in(self._git, commit)}
        return {oid: blob for oid, blob in found.items() if oid not in known}

    def _look_at(self, written: _Written, lines_with: dict[Secret, int]) -> None:
        _, path, entry = written
        if (named := self._in(path)) and (named := named - self._in_old_names):
            self.in_names[path] = named
            self._note(named, f"the name of {self._place_of(written)}", path + b"/")
        blob = self.behind_pointers.get(entry.id, entry.id)
        if lines_with and (secrets := lines_with.keys() - self._had(path, blob)):
            self.in_files[path, entry] = secrets
            self.in_lfs.add(blob)
            for it in secrets:
                part = "the target" if entry.mode == _LINK else f"line {lines_with[it]:,}"
                self._note([it], f"{part} of {self._place_of(written)}", path)

    def _place_of(self, written: _Written) -> str:
        name = self._shown(written.path)
        if written.commit in self._staged:
            return f"the staged {name}"
        return name if written.commit in self._own else f"{name} in a commit"

    def _note(self, secrets: Iterable[Secret], where: str, same_as: bytes = b"") -> None:
        for it in sorted(secrets, key=str):
            self.places.setdefault((it, same_as or os.fsencode(where)), f"{it} in {where}")

    def _in(self, text: bytes) -> set[Secret]:
        return set(found_in([text], self.secrets))

    def _shown(self, name: bytes) -> str:
        return shown(replaced(name, self.secrets, MASK))

    def _read(self, ids: Collection[str]) -> Iterator[tuple[str, dict[Secret, int]]]:
        """Those of the objects that hold any."""
        with tempfile.TemporaryFile(dir=self._git.git_dir.parent) as said:
            self._git.run("cat-file", "--batch", "--buffer", input=lines(ids), into=said)
            said.seek(0)
            for id in ids:
                if (size := said.readline().split()[-1]) == b"missing":  # so it cannot be stored either
                    continue
                self.sizes[id] = int(size)
                if found := found_in(_pieces(said, int(size)), self.secrets):
                    yield id, found
                said.readline()

    def _had(self, path: bytes, blob: str) -> Collection[Secret]:
        if blob in self._old_blobs:  # it has only moved
            return self.secrets
        earlier = {it.id for files in self._old_files if (it := files.get(path)) and it.mode != GITLINK}
        return {it for _, found in self._read(earlier) for it in found}

    @cached_property
    def _old_files(self) -> list[dict[bytes, Entry]]:
        sides = (side for it in _repositories_of(self.old) for side in (it.tree, it.kept, it.staged, it.head))
        return [trees.entries(self._git, it) for it in sides if it]

    @cached_property
    def _old_blobs(self) -> set[str]:
        return {it.id for files in self._old_files for it in files.values()}

    @cached_property
    def _in_old_names(self) -> set[Secret]:
        return self._in(b"\0".join(path for files in self._old_files for path in files))


def _repositories_of(state: Snapshot) -> Iterator[Snapshot]:
    """Each submodule before the one that holds it."""
    for it in state.submodules.values():
        yield from _repositories_of(it)
    yield state


def _texts_of(state: Snapshot) -> Iterator[tuple[str, str]]:
    """All that a step can have put in the snapshot's message, each with its place."""
    for it in _repositories_of(state):
        yield "the name of its branch", it.branch or ""
        yield from ((f"the name of {name}", name) for name in it.refs)
        yield from ((f"the annotation of {name}", text) for name, text in it.annotations.items())
        yield from ((".git/info/exclude", line) for line in it.excludes.split("\n"))


def _pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    for start in range(0, size, limits.MIB):
        yield file.read(min(limits.MIB, size - start))
