"""Finds conflicts whose markers were left in the files. Other files may be about such markers, and they pass."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from farm.git import trees
from farm.git.command import CannotDeliver, Git, lines, shown
from farm.git.merge import merge_tree

_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) .*", re.MULTILINE)
_OUR_SIDE = re.compile(rb"^((<{7,}) [^\n]*)\n((?:(?!\2 )[^\n]*\n)*?)(?:={7,}\r?$|\|{7,} )", re.MULTILINE)
_OF_A_PICK = re.compile(rb">{7,} (?:parent of )?[0-9a-f]{7,40} \(.*\)")  # as git labels a commit that it applies
_MARKED = ("--find-renames", "--diff-filter=MR", "-G^(<<<<<<<+|>>>>>>>+) ")
_LARGEST_SEARCHED = {"core.bigFileThreshold": "16m"}

_Left = Iterator[tuple[bytes, set[bytes]]]  # paths, each with the markers that must not be in it


def require_no_markers(git: Git, head: str, since: Iterable[str], files: str) -> None:
    """Of the commits up to `head`, and of what the tree `files` has changed since."""
    beyond = lines([head, *(f"^{it}" for it in since)])
    listed = git.text("rev-list", "--parents", "--ignore-missing", "--stdin", input=beyond)
    commits = {id: parents for id, *parents in map(str.split, listed.splitlines())}
    merges = (parents for parents in commits.values() if len(parents) == 2)
    others = [id for id, parents in commits.items() if len(parents) == 1]
    for path, markers in (*_of_merges(git, merges, files), *_of_edits(git, others, head, files)):
        if markers & _markers(_text(git, files, path)):
            raise CannotDeliver(
                f"{shown(path)} still has the markers of a conflict; resolve that, or indent them if they are meant"
            )


def left_by_git(before: bytes, after: bytes) -> set[bytes]:
    """The markers of the conflicts that a file has gained. Unlike an example's, their first side is its old text."""
    new, old_lines = _markers(after) - _markers(before), set(before.splitlines())
    starts = {it[1].rstrip() for it in _OUR_SIDE.finditer(after) if old_lines.issuperset(it[3].splitlines())}
    return {it for it in new if it in starts or _OF_A_PICK.fullmatch(it)}


def _of_merges(git: Git, merges: Iterable[list[str]], files: str) -> _Left:
    """Merging again shows where git had a conflict."""
    for sides in merges:
        for path in merge_tree(git, *sides)[1]:
            yield path, _markers(_text(git, files, path)).difference(*(_markers(_text(git, it, path)) for it in sides))


def _of_edits(git: Git, commits: list[str], head: str, files: str) -> _Left:
    """A rebase, cherry-pick, revert, `am`, squash or stash leaves no trace of its other side but the markers."""
    git = replace(git, config={**git.config, **_LARGEST_SEARCHED})
    committed = trees.brought_by(git, commits, *_MARKED) if commits else ()
    for _, path, (old,), new in (*committed, *trees.differences(git, *_MARKED, head, files)):
        if old and new and old.is_file and new.is_file:
            texts = git.contents([old.id, new.id])
            yield path, left_by_git(texts[old.id], texts[new.id])


def _text(git: Git, tree: str, path: bytes) -> bytes:
    return b"".join(git.contents(it.id for it in trees.entries(git, tree, [path]).values() if it.is_file).values())


def _markers(text: bytes) -> set[bytes]:
    return {line.rstrip() for line in _MARKER.findall(text)}
