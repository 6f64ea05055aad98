"""Tells which of an agent's changes are not delivered."""

import filecmp
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path, PurePath

from farm.core.directories import walk
from farm.core.text import printable, some_of
from farm.worker.file_trees import has_folder, is_whiteout, status_in
from farm.worker.guards.rules import is_cached

_NAMED, _SOUGHT = 12, 500
_ADVICE = (
    "The gates get only what is delivered: the files that git does not ignore, over what `setup` installs from them. "
    "Declare a package in the project's manifest, and stop ignoring a file that belongs to the work. "
    "An ignored file is passed on only if the flow's author names it in the step's `keep`."
)


def account_of(own: Path, layers: Sequence[Path], elsewhere: Iterable[str], printed: str) -> str:
    """Empty if there is nothing to tell. `elsewhere` are its files in its home and /tmp, which count if mentioned."""
    changes = [it for it in islice(_changes(own, layers), _SOUGHT) if not it[0].endswith(".dist-info/")]
    changes += [(path, "added") for path in elsewhere if _is_mentioned(path, printed)]
    if not changes:
        return ""
    changes.sort(key=lambda it: (not _is_mentioned(it[0], printed), it))
    named = some_of([f"{printable(path)} ({how})" for path, how in changes], _NAMED)
    return f"[farm] These changes of the agent's are not delivered, so the gate did not see them: {named}. {_ADVICE}"


def account_among_setups(top: Path, setups: Sequence[str], layers: Sequence[Path], delivered: Collection[str]) -> str:
    """Likewise. Nothing in the repository says that those paths are ignored, so a loss there would be a surprise."""
    folders = {it for it in setups if has_folder(top, it)}
    inside = (f"{entry}/{folder}{it}" for entry in folders for folder, _, names in walk(top / entry) for it in names)
    files = (it for it in chain(set(setups) - folders, inside) if not is_cached(it))
    written = (it for it in files if it not in delivered and _change_of(top, it, layers) in ("added", "changed"))
    if not (paths := sorted(islice(written, _SOUGHT), key=lambda it: (it.count("/"), it))):
        return ""
    named, remedy = some_of(list(map(printable, paths)), _NAMED), "`git add --force` delivers such a file"
    return f"[farm] Not delivered, since they lie among the files that setup made: {named}. {remedy}."


def _changes(own: Path, layers: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """A new folder stands for all in it, unless that is one file."""
    for folder, inner, others in walk(own):
        inner[:] = [name for name in inner if not is_cached(f"{name}/")]
        for name in list(inner):
            if not any(status_in(layer, folder + name) for layer in layers):
                inner.remove(name)
                found = walk(own / folder / name)
                paths = (f"{folder}{name}/{below}{it}" for below, _, names in found for it in names)
                if files := list(islice((it for it in paths if not is_cached(it)), 2)):
                    yield f"{folder}{name}/" if files[1:] else files[0], "added"
        for path in (folder + name for name in others):
            if how := _change_of(own, path, layers):
                yield path, how


def _change_of(own: Path, path: str, layers: Sequence[Path]) -> str | None:
    if not (now := status_in(own, path)):
        return None
    if is_whiteout(now):
        return "deleted"
    for layer in reversed(layers):
        if before := status_in(layer, path):
            with suppress(OSError):
                if stat.S_ISLNK(now.st_mode):
                    return None if (own / path).readlink() == (layer / path).readlink() else "changed"
                if stat.S_ISREG(before.st_mode) and filecmp.cmp(own / path, layer / path):
                    return None
            return "changed"
    return "added"


def _is_mentioned(path: str, printed: str) -> bool:
    names = PurePath(path).parts[-2 if path.endswith(("/__init__.py", "/index.js")) else -1]
    return len(stem := PurePath(names).stem) > 2 and stem in printed
