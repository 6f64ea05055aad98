"""One directory that steps work in, what is known of its files, and who is in it."""

import json
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from farm.core.directories import can_enter, is_folder, move_tree, remove_tree
from farm.worker import git_locks
from farm.worker.processes.launcher import Launcher
from farm.worker.sandbox.shared import SharedDirectory, shared_directory
from farm.worker.step_user import StepUser, give_to_user, make_git_directory, make_traversable


@dataclass(frozen=True)
class Match:
    """The directory stands for this snapshot."""

    snapshot: str | None
    doubtful: bool = False  # a gate or a reader has run since, and may have written


class Checkout:
    is_a_persons = False

    def __init__(self, directory: Path, records: Path, user: StepUser | None) -> None:
        self.directory, self._records, self.user = directory, records, user
        self.git_dir = records / "git"  # farm's own, in which snapshots are taken
        self._setup = records / "setup"  # on disk, to outlast a restart of the worker
        self.setups_files = records / "setups-files.json"
        self._writer = records / "writer"
        self._unsaved = records / "unsaved"
        self._run = records / "run"
        self.guards = records / "guards"
        self.ignored_files = records / "ignored"
        self.held_environment = records / "environment"  # as in `EnvironmentCache`
        self.setting_aside = threading.Lock()  # for readers, who are inside together
        self._sandbox_git = records / "sandbox-git"
        self.match: Match | None = None
        self.lately_used: tuple[str, ...] = ()  # snapshots, which the worker's cache keeps for it
        self.claims = 0  # attempts that are inside or waiting; the pool counts them
        self._inside = 0
        self._readers_welcome = False
        self._changed = threading.Condition()

    @property
    def real_path(self) -> Path:
        """A link that a step has put in the directory's place is not followed."""
        return self.directory.parent.resolve() / self.directory.name

    @property
    def shared(self) -> SharedDirectory:
        shared = shared_directory(self.real_path)
        shared.records = self._sandbox_git
        return shared

    def make(self) -> bool:
        """Says whether it had to."""
        if can_enter(self.directory) and self.git_dir.is_dir():
            return False
        self.reopen_parent()
        self.remove()
        make_traversable(self._records.parent)
        make_traversable(self._records)
        make_git_directory(self.git_dir, self.user)
        self.directory.mkdir()
        give_to_user(self.directory, self.user)
        return True

    def reopen_parent(self) -> None:
        """A step may have closed its `..`."""
        make_traversable(self.directory.parent)

    def remove(self) -> None:
        self.match = None
        remove_tree(self._records)
        if not remove_tree(self.directory):
            with suppress(OSError):  # out of the next checkout's way, to where the pool sweeps
                move_tree(self.directory, self.directory.with_name(f"left-{secrets.token_hex(8)}"))

    def is_empty(self) -> bool:
        return can_enter(self.directory) and not any(self.directory.iterdir())

    def note_use(self, snapshot: str) -> None:
        self.lately_used = (snapshot, *(it for it in self.lately_used if it != snapshot))[:3]

    def note_writer(self, step: str, token: str) -> None:
        """From now until it is next prepared, the directory is as this attempt has left it."""
        draft = self._writer.with_suffix(".draft")
        draft.write_text(json.dumps([step, token]))
        draft.replace(self._writer)

    def last_writer(self) -> tuple[str, str] | tuple[None, None]:
        """Its step and its token."""
        if not (self._writer.exists() and is_folder(self.directory) and self.git_dir.is_dir()):
            return None, None
        step, token = json.loads(self._writer.read_text())
        return step, token

    def note_unsaved(self, unsaved: bool) -> None:
        """Whether the last writer's files are in no snapshot, and must not simply be removed."""
        if unsaved:
            self._unsaved.touch()
        else:
            self._unsaved.unlink(missing_ok=True)

    def unsaved_attempt(self) -> str | None:
        """Its token."""
        return self.last_writer()[1] if can_enter(self._records) and self._unsaved.exists() else None

    def forget_unsettled(self) -> None:
        """The directory is about to match a snapshot, so nothing that an attempt left needs checking."""
        self._writer.unlink(missing_ok=True)
        self.note_unsaved(False)
        for baseline in self.guards.glob("unsettled-*"):
            baseline.unlink()

    def assign_to_run(self, run: str) -> None:
        """Guards keep their records by step, and two visits to a node are two runs of one step."""
        if self.git_dir.is_dir() and not (self._run.exists() and self._run.read_text() == run):
            for record in self.guards.glob("*.json"):
                record.unlink()
            self._run.write_text(run)

    def remove_git_locks(self) -> None:
        """After a git that was killed with its attempt."""
        for lock in self.git_dir.glob("*.lock"):
            lock.unlink()
        if not self.is_a_persons and is_folder(self.directory):
            git_locks.remove_from_checkout(self.directory, self.user)

    def is_set_up(self) -> bool:
        return self._setup.exists()

    def note_setup(self) -> None:
        self._setup.touch()

    def forget_setup(self) -> None:
        self._setup.unlink(missing_ok=True)

    @contextmanager
    def entered(self, snapshot: str | None, launcher: Launcher, *, can_join: Callable[[], bool]) -> Iterator[bool]:
        """Waits until a stale attempt is out, or else joins the readers of this snapshot.

        Yields whether it is the first inside, and so has to prepare the directory.
        """

        def may_join() -> bool:
            return self._readers_welcome and self.match is not None and self.match.snapshot == snapshot and can_join()

        with self._changed:
            while not self._changed.wait_for(lambda: not self._inside or may_join(), 0.05):
                launcher.check()
            self._inside += 1
            first = self._inside == 1
        try:
            yield first
        finally:
            with self._changed:
                self._inside -= 1
                self._readers_welcome &= self._inside > 0
                self._changed.notify_all()

    def let_readers_in(self) -> None:
        """For a reader to call, once the directory is prepared."""
        with self._changed:
            self._readers_welcome = True
            self._changed.notify_all()
