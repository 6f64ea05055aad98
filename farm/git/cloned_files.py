"""The files that a clone of a commit would have: with their line endings, Git LFS's contents, and submodules.

No other filter is applied, so what git-crypt has encrypted stays so.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from farm.git import lfs, trees
from farm.git.command import Git
from farm.git.snapshot import EMPTY_TREE, Snapshot
from farm.git.trees import Entry

_CONVERTING = "filter=lfs|eol=crlf|ident|working-tree-encoding"


class Origin(Protocol):
    """Where a repository's other parts come from."""

    def download(self, pointers: Mapping[bytes, str]) -> lfs.Objects:
        """Given the pointers' blobs by path. It leaves out those that the repository says not to fetch."""

    def submodule(self, path: bytes) -> "Origin | None":
        """None if it is to stay empty."""

    def fetch_pinned(self, commit: str) -> None:
        """Of a submodule, with no history."""


def as_cloned(git: Git, commit: str, known: Sequence[Snapshot], origin: Origin | None) -> Snapshot:
    """What the `known` snapshots hold is not fetched again. What cannot be had stays a pointer, or an empty folder."""
    tree, submodules = git.tree_of(commit), {}
    edits, objects = _converted(git, tree, known, origin)
    for path, pinned in trees.gitlinks(git, tree, trees.submodules_named(git, tree)).items():
        name = os.fsdecode(path)
        earlier = [it.submodules[name] for it in known if name in it.submodules]
        inner_origin = origin.submodule(path) if origin else None
        if not (same := next((it for it in earlier if it.head == pinned), None)):
            if not inner_origin:
                continue
            inner_origin.fetch_pinned(pinned)
        if (inner := as_cloned(git, pinned, earlier, inner_origin)).tree != EMPTY_TREE:
            edits[path] = Entry(trees.FOLDER, inner.tree)
            submodules[name] = replace(inner, tree=EMPTY_TREE, shallow=same.shallow if same else (pinned,))
    files = trees.edited(git, tree, edits)
    return Snapshot(files, repository=True, head=commit, lfs=lfs.commit_for(git, objects), submodules=submodules)


def may_convert(git: Git, tree: str) -> bool:
    return trees.attributes_mention(git, tree, _CONVERTING)


def as_checked_out(ruled: Git, paths: Collection[bytes]) -> dict[bytes, str]:
    """The blobs of those files as git would write them. `ruled` is from `trees.under_its_rules`."""
    if not paths:
        return {}
    ruled.run("checkout-index", "--force", "-z", "--stdin", input=trees.zero_ended(paths))
    quoted = (b'"%s"\n' % b"".join(b"\\%03o" % it for it in path) for path in paths)
    blobs = ruled.text("hash-object", "-w", "--no-filters", "--stdin-paths", input=b"".join(quoted))
    return dict(zip(paths, blobs.split(), strict=True))


def _converted(
    git: Git, tree: str, known: Sequence[Snapshot], origin: Origin | None
) -> tuple[dict[bytes, Entry], lfs.Objects]:
    if not may_convert(git, tree):
        return {}, {}
    files = {path: it for path, it in trees.entries(git, tree).items() if it.is_file}
    with trees.under_its_rules(git, tree) as ruled:
        rules = trees.attributes(ruled, files)
        large = {path: files[path].id for path, it in rules.items() if it.get("filter") == lfs.FILTER}
        converted = [path for path, it in rules.items() if _converts(it) and path not in large]
        here = set(git.present(files[path].id for path in converted))  # a sparse, partial clone lacks some
        blobs = as_checked_out(ruled, [path for path in converted if files[path].id in here])
    pointed = lfs.pointers_among(git, large.values())
    objects = {oid: blob for it in known for oid, blob in lfs.objects_in(git, it.lfs).items()}
    if origin and (lacking := {path: id for path, id in large.items() if id in pointed and pointed[id] not in objects}):
        objects |= origin.download(lacking)
    objects = {oid: objects[oid] for oid in pointed.values() if oid in objects}
    blobs |= {path: objects[pointed[id]] for path, id in large.items() if pointed.get(id) in objects}
    return {path: Entry(files[path].mode, blob) for path, blob in blobs.items() if blob != files[path].id}, objects


def _converts(rules: Mapping[str, str]) -> bool:
    return rules.get("eol") == "crlf" or rules.get("ident") == "set" or "working-tree-encoding" in rules
