"""A worker's own directory in its home, all the checkouts that it holds there, and their removal."""

import hashlib
import itertools
import logging
import math
import os
import random
import secrets
import socket
import stat
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NoReturn
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout

from farm.core.directories import is_folder, move_tree, remove_tree
from farm.core.disk import room_in
from farm.core.errors import FarmError
from farm.core.expiry import folders_in
from farm.core.ids import is_whole_id
from farm.core.settings import read_settings
from farm.worker.checkouts.cache import ObjectCache
from farm.worker.checkouts.checkout import Checkout
from farm.worker.checkouts.unsaved import Unsaved
from farm.worker.environments.cache import EnvironmentCache
from farm.worker.failures import Failure
from farm.worker.file_trees import size_of
from farm.worker.processes.guardian import Guardian
from farm.worker.processes.launcher import launch_under
from farm.worker.step_user import StepUser, make_traversable

logger = logging.getLogger(__name__)


_WORKER_ID = ".worker-id"  # the one file among the checkouts that is farm's

_ANNOUNCED = 100
_TIDY_SECONDS = 5
_WEIGH_SECONDS = 60
_LEAST_IDLE_DAYS = 30


class CheckoutPool:
    def __init__(self, root: Path, user: StepUser | None) -> None:
        """`root` is the worker's own directory, whose `scratch` is emptied when it starts."""
        settings = read_settings()
        bounds = min(settings.environment_gb * 10**9, room_in(root).total / 2), settings.environment_days * 24 * 3600
        self.environments = EnvironmentCache(root.resolve() / "environments", root / "scratch", *bounds)
        self.fixed_path = root.resolve() / "work"  # where programs see a checkout whose environment is one of those
        self.cache = ObjectCache(root / "cache", user)
        self.unsaved = Unsaved(root / "unsaved")
        self.directory = root / "checkouts"
        self.folders = (self.directory, *(root / it for it in ("records", "copies", "cache")))  # that attempts write in
        self._abandoned_after = max(settings.days_for_failed_work, _LEAST_IDLE_DAYS) * 24 * 3600
        self._weigh_at = 0.0
        self._known: dict[str, tuple[bool, float]] = {}  # whether the farm has a run, and when it said so
        self._tidying = threading.Lock()
        self._root, self._user = root, user
        for stray in self._strays():
            remove_tree(stray)
        names = {path.name for path in (*self.directory.glob("*"), *root.glob("copies/*"))}
        self._held = {run: self._checkout_of(run) for run in filter(is_whole_id, names)}
        self._copies: WeakValueDictionary[Path, Checkout] = WeakValueDictionary()
        self._ended: SimpleQueue[str] = SimpleQueue()
        self._lock = threading.Lock()

    def some_held(self) -> tuple[str, ...]:
        """Chosen anew each time, so that live runs cannot hide the ended ones."""
        with self._lock:
            return tuple(sorted(random.sample(list(self._held), min(len(self._held), _ANNOUNCED))))

    @contextmanager
    def of_run(self, run: str) -> Iterator[Checkout]:
        with self._lock:
            checkout = self._held[run] = self._held.get(run) or self._checkout_of(run)
            checkout.claims += 1
        try:
            yield checkout
        finally:
            with self._lock:
                checkout.claims -= 1

    @contextmanager
    def copy_for(self, run: str, step: str) -> Iterator[Checkout]:
        """Always at one path, since agent CLIs find their conversations by directory. It goes with the run."""
        place = self._root / "copies" / run / hashlib.sha256(step.encode()).hexdigest()[:16]
        with self.of_run(run):
            for folder in (place.parent.parent, place.parent):
                make_traversable(folder)
            with self._lock:
                copy = self._copies.setdefault(place, self._copy_at(place))
            yield copy

    @contextmanager
    def scratch_copy(self) -> Iterator[Checkout]:
        place = self._scratch_place()
        try:
            yield self._copy_at(place)
        finally:
            remove_tree(place)

    def set_aside(self, checkout: Checkout, name: str) -> Path:
        """Moves files that are in no snapshot to where they outlast their run."""
        return self.unsaved.take(checkout.directory, name)

    def spare_unsaved(self, checkout: Checkout, run: str) -> None:
        """Before the checkout is removed or restored."""
        if token := checkout.unsaved_attempt():
            with suppress(Failure):  # the files are still worth keeping
                checkout.shared.recover(self._user, logger.warning)
            place = self.set_aside(checkout, f"{run}-{token}")
            logger.warning("the files of run %s's lost attempt are in no snapshot, and are left in %s", run, place)

    def only_copies(self) -> list[Path]:
        """The folders with work that is in no snapshot."""
        with self._lock:
            in_place = [it.directory for run in self._held for it in self._unsaved_of(run)]
            return sorted(in_place + folders_in(self.unsaved.root))

    def release(self, runs: Iterable[str]) -> None:
        for run in runs:
            self._ended.put(run)

    def asks_after(self) -> list[str]:
        """On a short disk, the runs whose checkouts could give way. Those of a run that the farm has can be remade."""
        if not room_in(self._root).is_short:
            return []
        with self._lock:
            known = self._lately_known()
            return [run for run, it in self._held.items() if not it.claims and run not in known]

    def hear(self, known: Mapping[str, bool]) -> None:
        if known:
            with self._lock:
                self._known = self._lately_known() | {run: (it, time.time()) for run, it in known.items()}
            self._weigh_at = 0

    def tidy(self) -> NoReturn:
        in_use: set[str] = set()
        while True:
            ended = set(in_use)
            with suppress(Empty):
                ended.add(self._ended.get(timeout=0.1 if in_use else _TIDY_SECONDS))
                while True:
                    ended.add(self._ended.get_nowait())
            with self._tidying, self._outlasting_errors():
                in_use = set()
                in_use = {run for run in ended if not self._remove(run)}
            self._make_room()

    def tidy_now(self) -> None:
        """For any thread, when the disk is short."""
        self._weigh_at = 0
        self._make_room()

    def _make_room(self) -> None:
        """What can be made again goes first."""
        caches = self._sweep, self.environments.tidy, self._trim_cache
        for part in (*caches, self._give_up_abandoned, self._remove_idle, self.unsaved.tidy):
            with self._tidying, self._outlasting_errors():
                part()

    @contextmanager
    def _outlasting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no leftover is worth the worker
            logger.warning("could not tidy %s: %s", self._root, error)

    def _lately_known(self) -> dict[str, tuple[bool, float]]:
        """The caller holds the lock."""
        return {run: it for run, it in self._known.items() if 0 <= time.time() - it[1] < _WEIGH_SECONDS}

    def _give_up_abandoned(self) -> None:
        """The farm may have forgotten their runs while this worker was away, and then has no snapshot of them."""
        with self._lock:
            runs = list(self._held)
        for run in runs:
            self._give_up(run, "has not been here for long", unused_since=time.time() - self._abandoned_after)

    def _give_up(self, run: str, why: str, unused_since: float = math.inf) -> None:
        with self._lock:
            if not (checkout := self._held.get(run)) or checkout.claims:
                return
            places = filter(is_folder, (*self._places_of(run), checkout.git_dir))
            try:
                if any(it.lstat().st_ctime > unused_since for it in places):
                    return
                if is_folder(checkout.directory):  # a run may have only its steps' own copies here
                    place = self.set_aside(checkout, f"{run}-{secrets.token_hex(4)}")
                    logger.warning("run %s %s, and its files are left in %s", run, why, place)
            except OSError:
                return
        self._remove(run)

    def _remove_idle(self) -> None:
        """If it is they that make the disk short. Any but those that the farm has may be only copies."""
        if time.monotonic() < self._weigh_at or not (room := room_in(self._root)).is_short:
            return
        self._weigh_at = time.monotonic() + _WEIGH_SECONDS
        with self._lock:
            said = self._lately_known()
            is_known = {run: said[run][0] for run, it in self._held.items() if run in said and not it.claims}
        sizes = {run: sum(map(size_of, self._places_of(run))) for run in is_known}
        if room.free + sum(sizes.values()) < room.least:
            return
        for run in sorted(sizes, key=lambda it: (is_known[it], sizes[it]), reverse=True):
            if not room_in(self._root).is_short:
                return
            if not is_known[run]:
                self._give_up(run, "is unknown to the farm")  # to `unsaved/`, where it gets its notice
            elif self._remove(run):
                logger.warning("removed run %s's checkout to make room; the run goes on from its snapshot", run)

    def _unsaved_of(self, run: str) -> list[Checkout]:
        """Its checkouts with work that is in no snapshot. The caller holds the lock."""
        checkouts = self._held[run], *map(self._copy_at, self._root.glob(f"copies/{run}/*"))
        return [it for it in checkouts if it.unsaved_attempt()]

    def _places_of(self, run: str) -> list[Path]:
        return [self._root / "records" / run, self._root / "copies" / run, self.directory / run]

    def _remove(self, run: str) -> bool:
        with self._lock:
            if run not in self._held or self._held[run].claims:
                return run not in self._held
            for checkout in self._unsaved_of(run):
                self.spare_unsaved(checkout, run)
            bin = self._bin_of(self._places_of(run))
            del self._held[run]
        remove_tree(bin)
        return True

    def _sweep(self) -> None:
        """Only between runs, since a step may be using what it put beside its checkout, such as a git worktree.

        On a disk that is short of room, between attempts too.
        """
        with self._lock:
            is_urgent = room_in(self._root).is_short and not any(it.claims for it in self._held.values())
            if (self._held and not is_urgent) or not (strays := self._strays()):
                return
            bin = self._bin_of(strays)
        remove_tree(bin)

    def _strays(self) -> list[Path]:
        return [it for it in self.directory.glob("*") if it.name != _WORKER_ID and not is_whole_id(it.name)]

    def _bin_of(self, paths: Iterable[Path]) -> Path:
        """Moves them to a new folder, so that a late attempt never meets a half-removed one."""
        bin = self._scratch_place()
        with suppress(OSError):  # on a full disk they are removed where they are
            make_traversable(bin)
        make_traversable(self.directory)  # a step may have closed it
        for number, path in enumerate(paths):
            try:
                move_tree(path, bin / str(number))
            except OSError:
                remove_tree(path)
        return bin

    def _trim_cache(self) -> None:
        with self._lock:
            needed = {id for it in (*self._held.values(), *self._copies.values()) for id in it.lately_used}
        with closing(Guardian(self._user)) as guardian, guardian.launcher(math.inf) as launcher:
            self.cache.trim(needed, launch_under(launcher))

    def _checkout_of(self, run: str) -> Checkout:
        return Checkout(self.directory / run, self._root / "records" / run, self._user)

    def _copy_at(self, place: Path) -> Checkout:
        return Checkout(place / "checkout", place / "records", self._user)

    def _scratch_place(self) -> Path:
        return self._root / "scratch" / secrets.token_hex(8)


@contextmanager
def own_directory(home: Path, name: str | None, user: StepUser | None) -> Iterator[Path]:
    parent = home / "workers"
    parent.mkdir(mode=0o700, exist_ok=True)
    host = socket.gethostname().partition(".")[0]
    for candidate in [name] if name else itertools.chain([host], (f"{host}-{n}" for n in itertools.count(2))):
        (parent / candidate).mkdir(mode=0o700, exist_ok=True)
        try:
            held = FileLock(parent / candidate / "lock", mode=0o600).acquire(blocking=False)
        except Timeout:
            continue
        with held:
            _prepare(parent / candidate, user)
            if user:
                _open_to(user, home, parent / candidate)
            yield parent / candidate
        return
    raise FarmError(f"a worker named {name} already runs from this FARM_HOME; choose another --name")


def lasting_id(directory: Path) -> str:
    """Kept among the checkouts, so that a worker that comes back without them is a different worker."""
    path = directory / "checkouts" / _WORKER_ID
    if not path.exists() or not path.stat().st_size:
        try:
            path.write_text(secrets.token_hex(8))
        except OSError as error:
            raise FarmError(f"cannot write in {directory}: {error.strerror}; mend that, or change FARM_HOME") from None
    return path.read_text()


def _prepare(directory: Path, user: StepUser | None) -> None:
    remove_tree(directory / "scratch")  # what a killed worker of this name left
    owner = user.uid if user else os.geteuid()
    for path in [
        it for place in ("records/*", "copies/*/*/records", "cache/*") for it in directory.glob(f"{place}/git")
    ]:
        if path.stat().st_uid != owner:  # made under another --step-user; without these, all is made anew
            remove_tree(path)
    for name in ("scratch", "checkouts", "work"):
        if not (directory / name).is_dir():
            remove_tree(directory / name)  # a step may have put something else there
        make_traversable(directory / name)
    with suppress(OSError):
        (directory / "unsaved").mkdir(mode=0o700)  # now, since it is needed when the disk is full


def _open_to(user: StepUser, home: Path, directory: Path) -> None:
    """Opens a way through the home to the checkouts, having closed all else in it."""
    user.require_reach(home.parent, "set FARM_HOME to a folder whose parents it may enter, such as /var/lib/farm")
    user.require_reach(Path(tempfile.gettempdir()), "set TMPDIR to a folder that it may enter")
    for path in home.iterdir():
        mode = path.lstat().st_mode
        if path != directory.parent and not stat.S_ISLNK(mode):
            path.chmod(mode & stat.S_IRWXU)
    for path in (directory, directory.parent, home):
        make_traversable(path)
