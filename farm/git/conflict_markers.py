"""Finds a merge that was committed with its conflicts' markers still in the files."""

import re
from collections.abc import Iterable

from farm.git import trees
from farm.git.command import CannotDeliver, Git, lines, shown
from farm.git.merge import merge_tree

_MARKER = re.compile(rb"^(?:<{7}|>{7}) .*", re.MULTILINE)


def require_no_markers(git: Git, head: str, since: Iterable[str], files: str) -> None:
    """Only where git had a conflict, since other files may be about such markers."""
    listing = ("rev-list", "--parents", "--min-parents=2", "--max-parents=2", "--ignore-missing", "--stdin")
    for _, *sides in map(str.split, git.text(*listing, input=lines([head, *(f"^{it}" for it in since)])).splitlines()):
        _, conflicts, _ = merge_tree(git, *sides)
        for path in conflicts:
            if _markers(git, files, path).difference(*(_markers(git, side, path) for side in sides)):
                raise CannotDeliver(f"{shown(path)} still has the markers of a merge's conflict; resolve that")


def _markers(git: Git, tree: str, path: bytes) -> set[bytes]:
    texts = git.contents(it.id for it in trees.entries(git, tree, [path]).values() if it.is_file).values()
    return {line.rstrip() for text in texts for line in _MARKER.findall(text)}
