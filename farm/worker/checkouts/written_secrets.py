"""Takes the secrets that a step has written out of its snapshot, before anything of that is stored.

They are masked where they stand, in commits too, so the step's other work is there for its next attempt on any worker.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO

from farm.core import limits
from farm.core.text import MASK, some_of
from farm.git import snapshot
from farm.git.command import GITLINK, Git, lines, shown
from farm.git.snapshot import EMPTY_TREE, Snapshot
from farm.git.tree_entries import ABSENT, Change, Version, changes_in, versions_in, with_versions
from farm.worker.failures import Failure
from farm.worker.secret_search import Secret, found_in, replaced

_IN_A_NAME = "MASKED"  # a ref's cannot have a `*`
_LARGEST_MASKED = 16 * limits.MIB  # a larger file is put back as it was
_NAMED, _NAMED_IN_EXCERPT = 3, 50
_ADVICE = "Have a file name the variable, as in ${NAME}, or have git ignore the file."


class WrittenSecrets:
    """Of one attempt."""

    def __init__(self, secrets: Collection[Secret]) -> None:
        self._secrets = secrets
        self._places: list[str] = []
        self._remedy = f"It is replaced with {MASK}, or in a name with {_IN_A_NAME}, and the rest of the work stays."

    def taken_out(self, git: Git, before: str | None, after: str) -> str | None:
        """The snapshot to store in place of `after`."""
        if not self._secrets:
            return after
        search = _Search(git, self._secrets, before, after)
        self._places = list(search.places.values())
        if not self._places:
            return after
        mended = snapshot.write(git, search.mended())
        if not _Search(git, self._secrets, before, mended).places:
            return mended
        self._remedy = "It could not be taken out, so the files are back as this attempt found them."
        return before

    def failure(self, besides: Failure | None = None) -> Failure | None:
        """`besides` is what else went wrong with the attempt."""
        if not self._places:
            return None
        cause = f"the step wrote {some_of(self._places, _NAMED)}" + (f"; also: {besides}" if besides else "")
        more = [f"In all: {some_of(self._places, _NAMED_IN_EXCERPT)}."] if self._places[_NAMED:] else []
        excerpt = "\n".join([*more, f"No secret is ever stored. {self._remedy} {_ADVICE}"])
        return Failure(cause, "verification_failed", retryable=not besides or besides.retryable, excerpt=excerpt)


class _Search:
    """Through what one snapshot has beyond another."""

    def __init__(self, git: Git, secrets: Collection[Secret], before: str | None, after: str) -> None:
        self._git, self._secrets = git, secrets
        self._old, self._new = snapshot.read(git, before), snapshot.read(git, after)
        self.places: dict[tuple[Secret, str], str] = {}
        self._in_files: dict[tuple[str, Version], tuple[Change, Collection[Secret]]] = {}
        self._in_names: dict[str, Collection[Secret]] = {}
        self._sizes: dict[str, int] = {}
        beyond = lines([after, *([f"^{before}"] if before else [])])
        self._commits = git.text("rev-list", "--topo-order", "--reverse", "--stdin", input=beyond).split()
        # A snapshot's own commits do not descend from the earlier one's. Its files come first, so that they are named.
        old, new = self._old, self._new
        bases = {after: before, new.kept: old.kept, new.staged: new.head}
        self._own = {it: base for it, base in bases.items() if it in self._commits}
        self._look()

    def _look(self) -> None:
        git = self._git
        made = [it for it in self._commits if it not in self._own]
        pairs = [f"{it} {base or snapshot.commit_of(git, EMPTY_TREE, 'none')}" for it, base in self._own.items()]
        diff = git.run("diff-tree", "--stdin", "-r", "-z", "-c", "--root", "--no-renames", input=lines([*pairs, *made]))
        changes = [it for it in changes_in(diff) if it[1].after != ABSENT]
        blobs = {_id(it.after) for _, it in changes if _is_blob(it.after)}
        found = dict(self._read([*blobs, *made]))
        for commit, change in changes:
            where = f"{'the staged ' if commit == self._new.staged else ''}{self._shown(change.path)}"
            of_commit = "" if commit in self._own else " in a commit"
            if change.before == ABSENT and (named := self._in(change.path)) and (named := named - self._in_old_names):
                self._in_names[change.path] = named
                self._note(named, f"the name of {where}{of_commit}", f"{change.path}/")
            if (held := found.get(_id(change.after))) and (secrets := held.keys() - self._had(change)):
                self._in_files[change.path, change.after] = change, secrets
                for it in secrets:
                    part = "the target" if change.after.startswith("120000") else f"line {held[it]:,}"
                    self._note([it], f"{part} of {where}{of_commit}", change.path)
        for commit in made:
            self._note(found.get(commit, ()), "the message or the author of a commit")
        before = set(_texts_of(self._old))
        for where, text in _texts_of(self._new):
            if (where, text) not in before:
                self._note(self._in(text), self._shown(where))

    def _note(self, secrets: Iterable[Secret], where: str, same_as: str = "") -> None:
        for it in sorted(secrets, key=str):
            self.places.setdefault((it, same_as or where), f"{it} in {where}")

    def _in(self, text: str) -> set[Secret]:
        return set(found_in([os.fsencode(text)], self._secrets))

    def _shown(self, name: str) -> str:
        return shown(replaced(os.fsencode(name), self._secrets, MASK))

    def _read(self, ids: Collection[str]) -> Iterator[tuple[str, dict[Secret, int]]]:
        """Those of the objects that hold any."""
        with tempfile.TemporaryFile(dir=self._git.git_dir.parent) as said:
            self._git.run("cat-file", "--batch", "--buffer", input=lines(ids), into=said)
            said.seek(0)
            for id in ids:
                self._sizes[id] = size = int(said.readline().split()[2])
                if found := found_in(_pieces(said, size), self._secrets):
                    yield id, found
                said.readline()

    # What was there before the step is not of its writing.

    def _had(self, change: Change) -> Collection[Secret]:
        if _id(change.after) in self._old_blobs:  # it has only moved
            return self._secrets
        earlier = {_id(it) for files in self._old_files if _is_blob(it := files.get(change.path, ABSENT))}
        return {it for _, found in self._read(earlier) for it in found}

    @cached_property
    def _old_files(self) -> list[dict[str, Version]]:
        return [versions_in(self._git, it) for it in (self._old.tree, self._old.kept, self._old.staged, self._old.head)]

    @cached_property
    def _old_blobs(self) -> set[str]:
        return {_id(it) for files in self._old_files for it in files.values()}

    @cached_property
    def _in_old_names(self) -> set[Secret]:
        return self._in("\0".join(path for files in self._old_files for path in files))

    # Masking

    def mended(self) -> Snapshot:
        new, ids = self._new, dict[str, str]()
        for commit in self._commits[:-1]:  # the last is the snapshot
            ids[commit] = self._mended_commit(commit, ids)

        def moved(commit: str | None) -> str | None:
            return commit and ids.get(commit, commit)

        def named(text: str) -> str:
            return text if text in self._old_texts else self._masked(text, _IN_A_NAME)

        def annotation(name: str, text: str) -> str:
            text = text.replace(new.refs[name], ids.get(new.refs[name], new.refs[name]), 1)
            return named(text)

        return replace(
            new,
            tree=self._mended_tree(new.tree),
            head=moved(new.head),
            staged=moved(new.staged),
            kept=moved(new.kept),
            branch=new.branch and named(new.branch),
            refs={named(name): ids.get(commit, commit) for name, commit in new.refs.items()},
            annotations={named(name): annotation(name, text) for name, text in new.annotations.items()},
            excludes="".join(f"{named(it)}\n" for it in new.excludes.split("\n") if it),
        )

    def _mended_commit(self, commit: str, ids: dict[str, str]) -> str:
        written = self._git.run("cat-file", "commit", commit)
        headers, gap, message = written.partition(b"\n\n")

        def mended(link: re.Match[bytes]) -> bytes:
            id = link[2].decode()
            return b"%s %s" % (link[1], (self._mended_tree(id) if link[1] == b"tree" else ids.get(id, id)).encode())

        headers = re.sub(rb"(?m)^(tree|parent) (\w+)$", mended, headers)
        if replaced(headers + gap + message, self._secrets, MASK) == written:
            return commit
        unsigned = re.sub(rb"\ngpgsig.*(\n .*)*", b"", headers) + gap + message
        body = replaced(unsigned, self._secrets, MASK)
        return self._git.text("hash-object", "-t", "commit", "-w", "--stdin", input=body)

    def _mended_tree(self, tree: str) -> str:
        versions: dict[str, Version] = {}
        for path, version in versions_in(self._git, tree, {*self._in_names, *(it for it, _ in self._in_files)}).items():
            mended = self._masked_files.get((path, version), version)
            if path in self._in_names and version != ABSENT:
                versions |= {path: ABSENT, self._masked(path, _IN_A_NAME, self._in_names[path]): mended}
            elif mended != version:
                versions[path] = mended
        return with_versions(self._git, tree, versions)

    @cached_property
    def _masked_files(self) -> dict[tuple[str, Version], Version]:
        return {key: self._masked_file(*it) for key, it in self._in_files.items()}

    def _masked_file(self, change: Change, secrets: Collection[Secret]) -> Version:
        mode, id = change.after.split()
        if self._sizes[id] > _LARGEST_MASKED:
            return self._old_files[0].get(change.path, ABSENT)
        content = replaced(self._git.run("cat-file", "blob", id), secrets, MASK)
        return f"{mode} {self._git.text('hash-object', '-w', '--stdin', input=content)}"

    @cached_property
    def _old_texts(self) -> set[str]:
        return {text for _, text in _texts_of(self._old)}

    def _masked(self, text: str, mask: str, secrets: Collection[Secret] = ()) -> str:
        return os.fsdecode(replaced(os.fsencode(text), secrets or self._secrets, mask))


def _texts_of(state: Snapshot) -> Iterator[tuple[str, str]]:
    """All that a step can have put in the snapshot's message, each with its place."""
    yield "the name of its branch", state.branch or ""
    yield from ((f"the name of {name}", name) for name in state.refs)
    yield from ((f"the annotation of {name}", text) for name, text in state.annotations.items())
    yield from ((".git/info/exclude", line) for line in state.excludes.split("\n"))


def _pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    for start in range(0, size, limits.MIB):
        yield file.read(min(limits.MIB, size - start))


def _id(version: Version) -> str:
    return version.partition(" ")[2]


def _is_blob(version: Version) -> bool:
    return version != ABSENT and not version.startswith(GITLINK.decode())
