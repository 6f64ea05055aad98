"""Sends a working tree's snapshot, less the objects that the farm has."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from farm.client.api import Api
from farm.client.http import ApiRefused
from farm.core import limits
from farm.core.directories import remove_tree, temporary_folder
from farm.core.home import cache_of
from farm.git import shallow, snapshot, working_tree
from farm.git.command import FETCHING, GitError, lines
from farm.git.take_snapshot import LocalSnapshot

_HISTORY_SAMPLED = 10_000
_MOST_ASKED = 5 * limits.OBJECTS_ASKED  # past this, the farm has hardly any of them
_FEW = 100  # objects, of which it asks at once
_ASKED_ID_BYTES = 43  # in a JSON list
_NOT_WHOLE = 422
_TREES_REMEMBERED = 20


@dataclass
class Sent:
    snapshot: str
    objects: int = 0
    bytes: int = 0  # of packs and of questions alike


class _Missing(GitError):
    """An object that the farm lacks is not here either."""


def send_working_tree(
    api: Api,
    run: str,
    root: Path,
    take: Callable[[Path], LocalSnapshot],
    announce: Callable[[LocalSnapshot], None],
    warn: Callable[[str], None],
) -> Sent:
    """`take` is given a private git directory."""
    with temporary_folder("farm-submit-") as private:
        with _remembering(cache_of(api.settings) / "working-trees", root, private) as has_indexes:
            taken = take(private)
        announce(taken)
        if has_indexes:
            with suppress(_Missing):  # a file that was not read this time, since it has not changed
                return Upload(api, run, taken).send()
            for index in private.glob("*index"):
                index.unlink()
            taken = take(private)
        try:
            return Upload(api, run, taken, root).send()
        except _Missing as missing:
            if not (head := taken.state.head):
                raise
            state = replace(taken.state, shallow=(head,), refs={}, annotations={})
            shallow.write(private, state.cuts)
            sent = Upload(api, run, replace(taken, id=snapshot.write(taken.git, state)), root).send()
            warn(f"The run has your last commit without its history, since {missing}")
            return sent


@contextmanager
def _remembering(trees: Path, root: Path, private: Path) -> Iterator[bool]:
    """The indexes of the tree's last snapshot, whose times spare reading each file. Yields whether it had any."""
    place = trees / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    with suppress(OSError):
        for index in place.glob("*index"):
            shutil.copy2(index, private)
    yield any(private.glob("*index"))
    with suppress(OSError):  # a home may be read-only
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        with temporary_folder(inside=place) as drafts:
            for index in (private / "index", *private.glob("lfs-*-index")):
                Path(shutil.copy2(index, drafts)).replace(place / index.name)
        for old in sorted(trees.iterdir(), key=lambda it: it.stat().st_mtime_ns)[:-_TREES_REMEMBERED]:
            remove_tree(old)


class Upload:
    """With the `root` of the working tree, it fetches what a partial clone lacks."""

    def __init__(self, api: Api, run: str, taken: LocalSnapshot, root: Path | None = None) -> None:
        self._api, self._run, self._git, self._root = api, run, taken.git, root
        self._sent = Sent(taken.id)

    def send(self) -> Sent:
        try:
            self._put(self._lacking)
        except ApiRefused as refusal:
            if refusal.status != _NOT_WHOLE:
                raise
            # The farm had an object without all that it reaches, or has pruned one since it was asked.
            self._put(lambda: self._walk([], "--objects"))
        return self._sent

    def _lacking(self) -> list[bytes]:
        """It asks of commits, then folders, then the rest, since each answer spares many questions."""
        history = self._walk([], f"--max-count={_HISTORY_SAMPLED}")
        sampled = [commit for age, commit in enumerate(history) if age < 8 or age.bit_count() == 1]
        # The commit of its tags has an old date, and so comes late.
        known = self._known([*sampled, *self._git.run("rev-parse", f"{self._sent.snapshot}^@").split()])
        if self._sent.snapshot in known:
            return []
        if not known or len(listed := self._walk(known, "--objects-edge")) > _FEW:
            edges = self._walk(known, "--objects-edge", "--filter=blob:none", "--max-count=1")
            known |= self._known([line for line in edges if b" " in line])
            listed = self._walk(known, "--objects-edge")
        missing_first = sorted((line for line in listed if not line.startswith(b"-")), key=lambda it: it[:1] != b"?")
        known = self._known(missing_first[:_MOST_ASKED])
        return [line for line in listed if line.startswith(b"-") or _id_in(line) not in known]

    def _walk(self, known: Iterable[str], *options: str) -> list[bytes]:
        """Lines of an id and perhaps a path. A dash marks a commit to make deltas against, and `?` what is not here."""
        revisions = lines([self._sent.snapshot, *(f"^{it}" for it in known)])
        return self._git.run("rev-list", "--missing=print", *options, "--stdin", input=revisions).split(b"\n")[:-1]

    def _known(self, listed: Sequence[bytes]) -> set[str]:
        known = set()
        for start in range(0, len(listed), limits.OBJECTS_ASKED):
            ids = list(map(_id_in, listed[start : start + limits.OBJECTS_ASKED]))
            known.update(self._api.known_objects(ids))
            self._sent.bytes += _ASKED_ID_BYTES * len(ids)
        return known

    def _put(self, listing: Callable[[], list[bytes]]) -> None:
        fetched: set[str] = set()
        while True:
            listed = listing()
            if not (missing := {_id_in(line) for line in listed if line.startswith(b"?")}):
                break
            if not self._root or missing <= fetched:
                raise _Missing(f"git's object {min(missing)} is missing")
            self._fetch(self._root, missing)
            fetched |= missing
        with tempfile.TemporaryFile() as pack:
            wanted = b"".join(line + b"\n" for line in listed)
            self._git.run("pack-objects", "--stdout", "--quiet", "--delta-base-offset", input=wanted, into=pack)
            self._api.push_start(self._run, self._sent.snapshot, pack)
            self._sent.bytes += pack.seek(0, os.SEEK_END)
        self._sent.objects += sum(not line.startswith(b"-") for line in listed)

    def _fetch(self, root: Path, missing: Iterable[str]) -> None:
        """Into the private directory, so that the clone stays as small as it is."""
        if not (remote := _promisor_of(root)):
            raise _Missing(f"git's object {min(missing)} is missing; `git fsck` says more")
        theirs = working_tree.git_of(root)
        place = {"GIT_OBJECT_DIRECTORY": str(self._git.git_dir / "objects"), "GIT_TERMINAL_PROMPT": "0"}
        theirs = replace(theirs, borrowed=self._git.borrowed, env=place, config={"fetch.negotiationAlgorithm": "noop"})
        try:
            theirs.run("fetch", *FETCHING, "--filter=blob:none", "--stdin", "--", remote, input=lines(missing))
        except GitError as error:
            raise _Missing(f"this is a partial clone, and {remote} does not give what it lacks: {error}") from None


def _promisor_of(root: Path) -> str | None:
    """The remote from which a partial clone gets what it lacks."""
    asking = ("config", "--type=bool-or-str", "--get-regexp", r"^(extensions\.partialclone|remote\..*\.promisor)$")
    for key, _, value in (
        it.partition(" ") for it in os.fsdecode(working_tree.git_of(root).ask(*asking).stdout).splitlines()
    ):
        if value != "false":
            return key.removeprefix("remote.").removesuffix(".promisor") if value == "true" else value
    return None


def _id_in(line: bytes) -> str:
    return line.lstrip(b"?-")[:40].decode()
