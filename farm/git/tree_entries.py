"""Reads and replaces single entries of a tree."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from farm.git.command import Git, records

Version = str  # of a file: its mode and its object's id
ABSENT: Version = f"000000 {40 * '0'}"

_MOST_NAMED = 100  # on a command line


class Change(NamedTuple):
    path: str
    before: Version
    after: Version


def versions_in(git: Git, tree: str | None, paths: Collection[str] | None = None) -> dict[str, Version]:
    """Of those paths, or else of all its files."""
    named = paths if paths and len(paths) <= _MOST_NAMED else ()
    literal = replace(git, env={**git.env, "GIT_LITERAL_PATHSPECS": "1"})
    listed = records(literal.run("ls-tree", "-rz", "--full-tree", tree, "--", *named)) if tree else []
    entries = (os.fsdecode(it).partition("\t") for it in listed)
    found = {path: " ".join(about.split()[::2]) for about, _, path in entries}
    return found if paths is None else {path: found.get(path, ABSENT) for path in paths}


def with_versions(git: Git, tree: str, versions: Mapping[str, Version]) -> str:
    if not versions:
        return tree
    scratch = git.with_index(git.git_dir / "edit-index")
    scratch.run("read-tree", tree)
    removals_first = sorted(versions.items(), key=lambda it: it[1] != ABSENT)
    entries = "".join(f"{version}\t{path}\0" for path, version in removals_first)
    scratch.run("update-index", "-z", "--index-info", input=os.fsencode(entries))
    return scratch.text("write-tree")


def changes_in(diff: bytes) -> Iterator[tuple[str, Change]]:
    """Of `diff-tree -rz`, each with the commit that it is listed under. A merge's `before` is its first parent's."""
    commit, fields = "", map(os.fsdecode, records(diff))
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        about = field.lstrip(":").split()
        modes, ids = about[: len(about) // 2], about[len(about) // 2 : -1]
        yield commit, Change(next(fields), f"{modes[0]} {ids[0]}", f"{modes[-1]} {ids[-1]}")
