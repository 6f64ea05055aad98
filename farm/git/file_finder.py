"""Finds which of a directory's paths belong in its snapshot."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from farm.core.directories import is_folder
from farm.git.command import GITLINK, Git, GitError, records, shown
from farm.git.snapshot import EMPTY_BLOB

# An entry with no file times, so git reads the file anew.
PLACEHOLDER = f"100644 {EMPTY_BLOB}\t%s\0".encode()

_SCRATCH_INDEX = "scratch-index"
_LONGEST_GIT_FILE = 8192


class FileFinder:
    """An index is given as `ls-files -t --stage` lists it."""

    def __init__(self, git: Git, root: Path) -> None:
        self.git, self.root = git, root
        self.common: Path | None = None  # the repository's git directory
        self.tracked: set[bytes] = set()
        self.untracked: set[bytes] = set()
        self.tracked_within: set[bytes] = set()  # by the repositories inside
        self.nested: set[bytes] = set()
        self.absent: list[bytes] = []  # entries that have no file on purpose: sparse ones, and empty submodules

    def read_repository(self, own: Git) -> list[bytes]:
        """Returns its index."""
        index, nested = [], set()
        for record in records(own.run("ls-files", "-zt", "--stage", "--others", "--killed", "--exclude-standard")):
            if record[0] not in b"?K":
                index.append(record)
            elif record.endswith(b"/"):
                nested.add(record[2:-1])
            else:
                self.untracked.add(record[2:])
        self.nested |= {it for it in nested if not self._is_work_tree(it)}
        self.tracked = self._add_index(index, b"")
        return index

    def read_submodule(self, inner: Git, path: bytes) -> list[bytes]:
        index = records(inner.run("ls-files", "-zt", "--stage"))
        self.tracked_within |= self._add_index(index, path + b"/")
        return index

    def read_nested(self, submodules: Mapping[bytes, bool]) -> None:
        """Or, with no repository, the whole directory. Only what a repository inside tracks outranks an ignore rule.

        A submodule is given with whether its untracked files count.
        """
        if self.common and not self.nested:
            return
        within = [f":(literal){os.fsdecode(path)}" for path in self.nested] if self.common else ()
        self.untracked |= self.walk(within, ignoring=True)
        for path in self.nested:
            if (place := self.root / os.fsdecode(path)).joinpath(".git").exists():
                inner = replace(self.git, git_dir=place / ".git", work_tree=place)
                only_ignored = ("--ignored", "--exclude-standard") if submodules.get(path, True) else ()
                self.untracked -= _beneath(path, inner, "--others", *only_ignored)
                self.tracked_within |= set() if path in submodules else _beneath(path, inner, "--cached")

    def walk(self, pathspecs: Sequence[str] = (), *, ignoring: bool) -> set[bytes]:
        """Git enters a nested repository only if the index has a file in it, so it is given one for each."""
        options = ["--exclude-standard"] if ignoring else []
        if ignoring and self.common and (excludes := self.common / "info/exclude").exists():
            options.append(f"--exclude-from={excludes}")
        while True:
            git = with_scratch_index(self.git, (PLACEHOLDER % (path + b"/.farm-nested") for path in self.nested))
            found = set(records(git.run("ls-files", "-z", "--others", *options, "--", *pathspecs)))
            folders = {path for path in found if path.endswith(b"/")}
            if not (closed := {path[:-1] for path in folders if not self._is_work_tree(path[:-1])}):
                return found - folders
            if closed <= self.nested:
                raise GitError(f"cannot read the files of the repository in {shown(min(closed))}")
            self.nested |= closed

    def _add_index(self, index: Iterable[bytes], prefix: bytes) -> set[bytes]:
        """Returns its files."""
        files = set()
        for record in index:
            path = prefix + record[52:]
            if record.startswith(GITLINK, 2) and _is_own_folder(place := self.root / os.fsdecode(path), self.root):
                if all(it.name == ".git" for it in place.iterdir()):
                    self.absent.append(record[:52] + path)
                elif not self._is_work_tree(path):
                    self.nested.add(path)
            elif record.startswith(b"S") and not os.path.lexists(self.root / os.fsdecode(path)):
                self.absent.append(record[:52] + path)
            else:
                files.add(path)
        return files

    def _is_work_tree(self, path: bytes) -> bool:
        """Another of this repository's, which has a copy of its files, and whose commits are among its own."""
        pointer = self.root / os.fsdecode(path) / ".git"
        if not self.common or pointer.is_symlink() or not pointer.is_file():
            return False
        with pointer.open("rb") as file:
            found = re.fullmatch(rb"gitdir: .*/worktrees/([^/\0]+?)\s*", file.read(_LONGEST_GIT_FILE))
        return found is not None and is_folder(self.common / "worktrees" / os.fsdecode(found[1]))


def with_scratch_index(private: Git, entries: Iterable[bytes] = ()) -> Git:
    (private.git_dir / _SCRATCH_INDEX).unlink(missing_ok=True)
    git = private.with_index(private.git_dir / _SCRATCH_INDEX)
    update_index(git, entries)
    return git


def update_index(git: Git, entries: Iterable[bytes]) -> None:
    if changes := b"".join(entries):
        git.run("update-index", "-z", "--index-info", input=changes)


def _beneath(path: bytes, inner: Git, *options: str) -> set[bytes]:
    return {path + b"/" + name for name in records(inner.ask("ls-files", "-z", *options, codes=(0, 128)).stdout)}


def _is_own_folder(path: Path, root: Path) -> bool:
    """Not one that a link leads to."""
    return all(is_folder(it) for it in (path, *path.parents) if root in it.parents)
