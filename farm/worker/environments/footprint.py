"""Which paths are `setup`'s, of the entries that it has added."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from farm.core.directories import is_folder, walk

_MOST_SINGLE_FILES = 100  # a folder with more is taken for an installation
_INSTALLED = ("node_modules", "site-packages", "__pycache__", ".egg-info", ".dist-info")  # how such a name ends
_MARKS = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".git"))  # one of these is in it


def footprint(top: Path, entries: Iterable[str]) -> Iterator[str]:
    """An installation is its own as a whole, and ends in `/`. In any other folder a step may well add its work."""
    for entry in entries:
        if not is_folder(top / entry):
            yield entry
        elif len(inside := list(islice(_parts_of(top, entry), _MOST_SINGLE_FILES + 1))) > _MOST_SINGLE_FILES:
            yield f"{entry}/"
        else:
            yield from inside


def _parts_of(top: Path, entry: str) -> Iterator[str]:
    for folder, inner, others in walk(top / entry):
        path = f"{entry}/{folder}"
        if path[:-1].endswith(_INSTALLED) or not _MARKS.isdisjoint((*inner, *others)):
            inner.clear()
            yield path
        else:
            yield from (path + name for name in others)
