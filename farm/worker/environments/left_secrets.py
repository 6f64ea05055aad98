"""Refuses an environment that holds a declared secret, since steps that may not have it would find it there."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from farm.core import limits
from farm.core.directories import walk
from farm.worker.attempt import Attempt
from farm.worker.failures import Failure
from farm.worker.file_trees import within_reach
from farm.worker.layers import DOWNLOADED, INSTALLED
from farm.worker.secret_search import declared, found_in


def refuse_secrets(
    attempt: Attempt, names: Iterable[str], files: tuple[Path, Iterable[str]], home: Path | None = None
) -> None:
    """`files` is a folder, and the entries in it to search. `home` is as in `Layers`."""
    secrets = declared(attempt, names)
    places = [
        (*files, ""),
        *((home / it, [""], "/") for it in (INSTALLED, DOWNLOADED) if home and (home / it).exists()),
    ]
    for top, entries, prefix in places if secrets else ():
        for path in _files_in(top, entries):
            attempt.launcher.check()
            if found := found_in(_contents(top / path), secrets):
                name = min(found, key=str).name
                cause = f"setup left the secret {name} in {attempt.masked(prefix + path)}, where agents could read it"
                remedy = f"have that file name the variable, as in ${{{name}}}, or remove it before setup ends"
                raise Failure(f"{cause}; {remedy}", retryable=False)


def _files_in(top: Path, entries: Iterable[str]) -> Iterator[str]:
    for entry in entries:
        yield entry
        for folder, _, names in walk(top / entry):
            yield from (f"{entry}/{folder}{name}".lstrip("/") for name in names)


def _contents(path: Path) -> Iterator[bytes]:
    with within_reach():
        if stat.S_ISLNK(mode := path.lstat().st_mode):
            yield os.fsencode(path.readlink())
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                yield from iter(lambda: file.read(limits.MIB), b"")
