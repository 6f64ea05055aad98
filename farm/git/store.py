"""The snapshot store: one bare repository, shared by all runs and all coordinators.

A snapshot is kept for as long as it has a ref, and it gets one only when it is whole and on disk. Objects without a ref
prove nothing: they may be what a refused push left. Whoever relies on such objects staying holds the lock that
`collect` takes to prune them.

Shallow clones leave commits here whose parents are not. Git's file `shallow` lists just those, so that one clone's cut
never hides the history that another has brought. A snapshot is whole if it is cut only where it says that it is.
"""

import errno
import fcntl
import io
import os
import struct
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from farm.core import limits
from farm.core.directories import remove_tree, temporary_folder
from farm.core.disk import Room, hold_reserve, room_in, speaks_of_no_room
from farm.core.errors import BadInput
from farm.git import shallow
from farm.git.command import Git, GitError, lines, make_bare
from farm.git.shrink import shrink_packs
from farm.git.snapshot import cuts_of
from farm.git.snapshot import pack as pack_snapshot
from farm.git.store_locks import StoreLocks

START = "start"  # stands where an attempt's token would, for the files that a run began with

_PACK_HEADER = struct.Struct("!4sII")
_SCRATCH, _SCRATCH_SECONDS = "scratch-", 24 * 3600
_RESERVE_BYTES = 256 * limits.KIB
_MOST_LOOSE = 100  # a pack for each small push would slow every later one
_CONFIGURATION = {
    "core.fsync": "all",
    "core.fsyncMethod": "batch",
    "core.filesRefLockTimeout": "10000",  # a push may meet its own repeat
    "core.packedRefsTimeout": "10000",
}


class NotWhole(BadInput):
    pass


class Store:
    """Run ids, tokens and object ids have been checked by the caller."""

    def __init__(self, home: Path) -> None:
        self.path = home.absolute() / "snapshots.git"
        self.git = Git(self.path, config=_CONFIGURATION)
        self._arrivals = self.path / "arrivals"  # a file for each run, since a packed ref has no age
        self._reserve = self.path / "reserve"
        self._locks = StoreLocks(self.path)
        self.path.mkdir(mode=0o700, exist_ok=True)
        if not (self._arrivals.exists() and self._locks.is_made):
            with io.FileIO(self.path / "making", "a+") as making:
                fcntl.flock(making, fcntl.LOCK_EX)
                self._make()

    def _make(self) -> None:
        self._locks.make()
        if not self._arrivals.exists():
            make_bare(self.path)
            (self.path / "config").write_text("[core]\n\tbare = true\n")
            with (self.path / "info/attributes").open("a") as attributes:
                attributes.write("* -export-ignore -export-subst\n")  # an archive is of the files as they are
            self._arrivals.mkdir(exist_ok=True)
            for part in ("HEAD", "config", "info/attributes", "info", "objects", ".", ".."):
                _sync(self.path / part)

    @property
    def locked_git(self) -> Git:
        """For whatever changes refs or deletes. It can do neither once this thread's locks have been broken."""
        return replace(self.git, git_dir=self._locks.door)

    def spool(self) -> IO[bytes]:
        """A nameless file on the store's own disk, since the temporary directory may be memory."""
        return tempfile.TemporaryFile(dir=self.path)

    def receive(
        self, run: str, token: str, snapshot: str, pack: IO[bytes], bases: Collection[str] | None = None
    ) -> None:
        """`bases` are snapshots that are kept already, whose files need no check. By default all are."""
        if room_in(self.path).free < pack.seek(0, os.SEEK_END):  # git would fill the disk, and leave it so
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with self.unpruned():
            try:
                unpack(self.git, pack)
            except GitError as error:
                raise NotWhole(f"cannot store snapshot {snapshot}: {error}") from None
            self.keep(run, token, snapshot, bases)

    def keep(self, run: str, token: str, snapshot: str, bases: Collection[str] | None = None) -> None:
        """Gives a ref to a snapshot whose objects are here already. The caller holds `unpruned`."""
        try:
            said = cuts_of(self.git, [snapshot, *(bases or ())])
        except GitError as error:
            raise NotWhole(str(error)) from None
        cuts = said.get(snapshot)  # a plain commit is as long as it is here
        if cuts is not None and not all(map(cuts.issuperset, said.values())):
            bases = None  # it may go further back than they do
        if bases is None or (cuts or set()).difference(shallow.listed_in(self.path)):
            self.note_cuts(cuts or ())
        if not self._is_whole(snapshot, bases) or (cuts is not None and self.cuts_in([snapshot], cuts, bases or ())):
            raise NotWhole(f"the farm lacks snapshot {snapshot}, or a part of it")
        ref = f"refs/runs/{run}/{token}/{snapshot}"
        (self._arrivals / run).touch()
        self.locked_git.run("update-ref", ref, snapshot)
        # Git syncs files, and not the folders that name them.
        for folder in (*Path(ref).parents[:-1], Path("objects/pack"), Path("objects", snapshot[:2])):
            _sync(self.path / folder)

    def scratch(self) -> AbstractContextManager[Path]:
        """A folder on the store's own disk. `collect` removes one that a killed coordinator has left."""
        return temporary_folder(_SCRATCH, self.path)

    def require_start(self, run: str, snapshot: str) -> None:
        """Raises `NotWhole` unless the run can start from it. If it can, the snapshot lasts as long as the run."""
        if not (self.path / f"refs/runs/{run}/{START}/{snapshot}").exists():
            with self.unpruned():
                self.keep(run, START, snapshot)

    def share(self, old_run: str, run: str, snapshots: Collection[str]) -> None:
        """Has some of one run's snapshots last as long as another run does."""
        folder = Path(f"refs/runs/{run}/reused")
        with self.unpruned():
            kept = {ref.rpartition("/")[2] for ref in self.refs(f"refs/runs/{old_run}")}
            if lost := set(snapshots) - kept:
                raise NotWhole(f"the farm no longer has snapshot {min(lost)} of run {old_run}; submit the flow anew")
            (self._arrivals / run).touch()
            self.locked_git.run("update-ref", "--stdin", input=lines(f"update {folder}/{it} {it}" for it in snapshots))
            for it in (folder, *folder.parents[:-1]):
                _sync(self.path / it)

    def has(self, snapshot: str) -> bool:
        """Whether it is here with all that it reaches."""
        return self._is_whole(snapshot, None)

    def known(self, ids: Iterable[str]) -> list[str]:
        """Those of the objects that are here."""
        return self.git.present(ids)

    def known_uncut(self, ids: Iterable[str]) -> list[str]:
        """Less the commits whose history is cut here, since whoever asks may have more of it."""
        found, cut = self.known(ids), shallow.listed_in(self.path)
        if found and cut:
            kinds = self.git.text("cat-file", "--batch-check=%(objecttype) %(objectname)", input=lines(found))
            commits = lines(it.removeprefix("commit ") for it in kinds.splitlines() if it.startswith("commit "))
            walk = ("rev-list", "--parents", "--topo-order", "--reverse", "--stdin")
            families = self.git.ask(*walk, input=commits, codes=(0, 128)).stdout.decode().splitlines()
            for commit, *parents in map(str.split, families):
                if not cut.isdisjoint(parents):
                    cut.add(commit)
        return [it for it in found if it not in cut]

    def pack(self, snapshot: str, haves: Sequence[str], into: IO[bytes], askers_cuts: Collection[str] = ()) -> None:
        """Of all that it reaches, less what those of `haves` reach that are here."""
        with self.unpruned():
            pack_snapshot(self.git, snapshot, self.known(haves), into, self.known(askers_cuts))

    def note_cuts(self, commits: Collection[str]) -> None:
        """After history has arrived, which may be cut at these, or may mend earlier cuts. The caller holds a lock."""
        if not (commits or shallow.listed_in(self.path)):
            return
        with self.locked("shallow"):
            # Twice, since history that arrives meanwhile may find no list yet.
            for more in (self.known(commits), ()):
                listed = shallow.listed_in(self.path)
                if (cut := self._still_cut(listed.union(more))) == listed:
                    return
                shallow.write(self._locks.door, cut)
                _sync(self.path)

    def cuts_in(self, commits: Iterable[str], given: Collection[str] = (), but: Collection[str] = ()) -> set[str]:
        """Where their history ends early here, unless it has ended at `given` or come to `but`."""
        if not (listed := shallow.listed_in(self.path).difference(given)):
            return set()
        return listed & shallow.roots_of(self.git, [*commits, *(f"^{it}" for it in but)], given)

    def run_ids(self) -> dict[str, datetime]:
        """The runs that have snapshots, each with the time of its last."""
        runs = {ref.split("/")[2] for ref in self.refs("refs/runs")}
        return {run: self._last_arrival(run) for run in sorted(runs)}

    def forget(self, run_ids: Collection[str]) -> None:
        """Their files take up room until `collect`."""
        gone = set(run_ids)
        self.drop(ref for ref in self.refs("refs/runs") if ref.split("/")[2] in gone)
        for run in gone:
            (self._arrivals / run).unlink(missing_ok=True)

    def collect(self) -> None:
        """Packs what is kept, and removes the rest. With room for a copy, pushes and fetches wait only as it prunes."""
        with self.locked("collecting"):
            counts = dict(line.split(": ", 1) for line in self.git.text("count-objects", "-v").splitlines())
            size, room = (int(counts["size"]) + int(counts["size-pack"])) * limits.KIB, room_in(self.path)
            is_repacked = room.free - room.least > 2 * size and self._repack(room)
            with self.locked("pruning"):
                self.note_cuts(())
                self.locked_git.run("prune", "--expire=now")
                if not is_repacked:
                    shrink_packs(self.locked_git, _sync)
                self.locked_git.run("pack-refs", "--all")
        for left in self.path.glob(f"{_SCRATCH}*"):
            with suppress(FileNotFoundError):
                if left.stat().st_mtime < time.time() - _SCRATCH_SECONDS:
                    remove_tree(left)

    def hold_reserve(self) -> None:
        """For `forget` and `collect`, since git must write to delete."""
        refs = self.path / "packed-refs"
        hold_reserve(self._reserve, _RESERVE_BYTES + (2 * refs.stat().st_size if refs.exists() else 0))

    @contextmanager
    def with_reserve_freed(self) -> Iterator[None]:
        if room_in(self.path).is_short:
            self._reserve.unlink(missing_ok=True)
        try:
            yield
        finally:
            self.hold_reserve()

    def refs(self, under: str) -> list[str]:
        return self.git.text("for-each-ref", "--format=%(refname)", under).splitlines()

    def drop(self, refs: Iterable[str]) -> None:
        with self.locked("collecting"):
            self.locked_git.run("update-ref", "--stdin", input=lines(f"delete {ref}" for ref in refs))

    def unpruned(self) -> AbstractContextManager[None]:
        return self._locks.held("pruning", shared=True)

    def branch_locked(self, key: str) -> AbstractContextManager[None]:
        """Held by whoever publishes the branch. A lock in Postgres would hold a connection for as long as a push."""
        return self.locked(f"branch-{key}")

    def locked(self, name: str) -> AbstractContextManager[None]:
        return self._locks.held(name)

    def break_locks(self) -> None:
        """For a new leader, since a frozen one would hold its own for good."""
        self._locks.break_all()

    def _repack(self, room: Room) -> bool:
        """Says whether it fitted. Packs of a bounded size can be rewritten one by one, should the disk be full."""
        bound = f"--max-pack-size={max(int(room.share / 4), limits.MIB)}"
        try:
            with self.locked("shallow"):  # git rewrites that list
                self.locked_git.run("repack", "-A", "-d", "-n", "-q", "--no-write-bitmap-index", bound)
        except GitError as error:
            if speaks_of_no_room(str(error)):
                return False
            raise
        return True

    def _is_whole(self, snapshot: str, bases: Collection[str] | None) -> bool:
        checked = [f"^{base}{part}" for base in bases or () for part in ("", "^{tree}")]
        revisions = lines([f"{snapshot}^{{commit}}", *checked])
        walk = ("rev-list", "--objects", "--quiet", "--stdin", *(("--not", "--all") if bases is None else ()))
        return self.git.ask(*walk, input=revisions, codes=(0, 128)).code == 0

    def _still_cut(self, commits: set[str]) -> set[str]:
        parents = {id: shallow.parents_in(body) for id, body in self.git.contents(commits).items()}
        here = set(self.known({parent for it in parents.values() for parent in it}))
        with shallow.cut_at(self.git, parents) as git:
            walk = ("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all")
            return {
                id
                for id, its in parents.items()
                if not here.issuperset(its) or (its and git.ask(*walk, input=lines(its), codes=(0, 128)).code)
            }

    def _last_arrival(self, run: str) -> datetime:
        if not (mark := self._arrivals / run).exists():
            mark.touch()
        return datetime.fromtimestamp(mark.stat().st_mtime, UTC)


def unpack(git: Git, pack: IO[bytes]) -> None:
    pack.seek(0)
    magic, _, count = _PACK_HEADER.unpack(pack.read(_PACK_HEADER.size).ljust(_PACK_HEADER.size))
    if magic != b"PACK":
        raise GitError("what was sent is not a git pack")
    pack.seek(0)
    git.run(
        *(("unpack-objects", "-q") if count <= _MOST_LOOSE else ("index-pack", "--stdin", "--fix-thin")), input=pack
    )


def _sync(path: Path) -> None:
    if path.exists():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
