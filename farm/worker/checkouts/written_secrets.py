"""Takes the secrets that a step has written out of its snapshot, before anything of that is stored.

They are masked where they stand, in commits too, so the step's other work is there for its next attempt on any worker.
"""

import hashlib
import os
from collections.abc import Collection
from dataclasses import replace

from farm.core import limits
from farm.core.text import MASK, some_of
from farm.git import lfs, shallow, snapshot, trees, unfinished
from farm.git.command import GITLINK, Git
from farm.git.file_finder import with_scratch_index
from farm.git.rewrite import relinked
from farm.git.snapshot import EMPTY_TREE, Snapshot
from farm.git.trees import Entry
from farm.worker.checkouts.snapshot_search import SnapshotSearch
from farm.worker.failures import Failure
from farm.worker.secret_search import Secret, replaced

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
        search = SnapshotSearch(git, self._secrets, before, after)
        self._places = list(search.places.values())
        if not self._places:
            return after
        mended = snapshot.write(git, _Masking(git, search).snapshot())
        if not SnapshotSearch(git, self._secrets, before, mended).places:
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


class _Masking:
    """Of all that a search has found."""

    def __init__(self, git: Git, found: SnapshotSearch) -> None:
        self._git, self._found = git, found
        self._commits: dict[str, str] = {}  # what has become of each
        self._lfs_objects: lfs.Objects = {}  # the masked ones
        self._files = {key: self._file(*key, secrets) for key, secrets in found.in_files.items()}

    def snapshot(self) -> Snapshot:
        for commit in self._found.commits:
            self._commits[commit] = self._commit(commit)
        return replace(self._repository(self._found.new), tree=self._tree(self._found.new.tree))

    def _repository(self, state: Snapshot) -> Snapshot:
        def moved(commit: str | None) -> str | None:
            return commit and self._commits.get(commit, commit)

        def annotation(name: str, text: str) -> str:
            return self._text(text.replace(commit := state.refs[name], self._commits.get(commit, commit), 1))

        return replace(
            state,
            head=moved(state.head),
            staged=moved(state.staged),
            kept=moved(state.kept),
            unfinished=state.unfinished and self._unfinished(state.unfinished),
            branch=state.branch and self._text(state.branch),
            refs={self._text(name): self._commits.get(it, it) for name, it in state.refs.items()},
            annotations={self._text(name): annotation(name, text) for name, text in state.annotations.items()},
            excludes="".join(f"{self._text(it)}\n" for it in state.excludes.split("\n") if it),
            lfs=state.lfs and self._lfs(state.lfs),
            submodules={self._name(path): self._repository(it) for path, it in state.submodules.items()},
        )

    def _unfinished(self, commit: str) -> str:
        anew = {old: new for old, new in self._commits.items() if old != new}
        return unfinished.with_new_ids(with_scratch_index(self._git), anew[commit], anew) if commit in anew else commit

    def _commit(self, commit: str) -> str:
        written, secrets = self._git.run("cat-file", "commit", commit), self._found.secrets
        tree, parents = written.split(maxsplit=2)[1].decode(), shallow.parents_in(written)
        links = self._tree(tree), [self._commits.get(it, it) for it in parents]
        if links == (tree, parents) and replaced(written, secrets, MASK) == written:
            return commit
        masked = replaced(relinked(written, *links), secrets, MASK)
        return self._git.text("hash-object", "-t", "commit", "-w", "--stdin", input=masked)

    def _tree(self, tree: str) -> str:
        found, edits = self._found, dict[bytes, Entry | None]()
        paths = {*found.in_names, *found.gitlinks, *(path for path, _ in found.in_files)}
        for path, entry in trees.entries(self._git, tree, paths).items():
            mended = self._files.get((path, entry), entry)
            if entry.mode == GITLINK:
                mended = Entry(GITLINK, self._commits.get(entry.id, entry.id))
            if path in found.in_names:
                edits |= {path: None, replaced(path, found.in_names[path], _IN_A_NAME): mended}
            elif mended != entry:
                edits[path] = mended
        return trees.edited_in(with_scratch_index(self._git), tree, edits)

    def _file(self, path: bytes, entry: Entry, secrets: Collection[Secret]) -> Entry | None:
        git, blob = self._git, self._found.behind_pointers.get(entry.id, entry.id)
        if self._found.sizes[blob] > _LARGEST_MASKED:
            old = self._found.old
            return trees.entries(git, old.tree if blob == entry.id else old.head, [path]).get(path)
        content = replaced(git.run("cat-file", "blob", blob), secrets, MASK)
        id = git.text("hash-object", "-w", "--stdin", input=content)
        if blob != entry.id:
            self._lfs_objects[oid := hashlib.sha256(content).hexdigest()] = id
            id = git.text("hash-object", "-w", "--stdin", input=lfs.pointer(oid, len(content)))
        return Entry(entry.mode, id)

    def _lfs(self, commit: str) -> str | None:
        objects = lfs.objects_in(self._git, commit)
        if not (spoilt := [oid for oid, blob in objects.items() if blob in self._found.in_lfs]):
            return commit
        edits = dict.fromkeys(spoilt) | {oid: Entry(b"100644", blob) for oid, blob in self._lfs_objects.items()}
        named = {lfs.name_of(oid).encode(): it for oid, it in edits.items()}
        tree = trees.edited_in(with_scratch_index(self._git), commit, named)
        return None if tree == EMPTY_TREE else snapshot.commit_of(self._git, tree, "lfs")

    def _name(self, path: str) -> str:
        return os.fsdecode(replaced(name := os.fsencode(path), self._found.in_names.get(name, ()), _IN_A_NAME))

    def _text(self, text: str) -> str:
        is_old = text in self._found.old_texts
        return text if is_old else os.fsdecode(replaced(os.fsencode(text), self._found.secrets, _IN_A_NAME))
