"""Where an attempt works: in a run's checkout, in the user's own directory under `farm run`, or in an empty one.

The guards and a checkout's git are imported only where they are needed, so that a plain run starts no slower for them.
"""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import getrandbits
from typing import TYPE_CHECKING

from filelock import FileLock

from farm.core.directories import can_enter, remove_tree
from farm.core.errors import FarmError
from farm.core.home import saved_in
from farm.core.model.attempt import Merge
from farm.git.command import Git
from farm.git.working_tree import find_root, ignore_file_of_user
from farm.worker import git_locks
from farm.worker.attempt import Attempt
from farm.worker.checkouts.pool import CheckoutPool
from farm.worker.failures import Failure
from farm.worker.guards.interface import Guard, guard_options
from farm.worker.layers import Layers
from farm.worker.sandbox.shared import shared_directory
from farm.worker.step_user import give_to_user, make_traversable

if TYPE_CHECKING:
    from farm.worker.guards.state import GuardState


class Workspace:
    """One attempt's directory. The pipeline calls these in order, and any of them may raise `Failure`.

    Only a run's checkout (`checkouts.workspace`) has files to restore and to save.
    """

    kept_files = True  # false where what `order.previous` did is not here

    def __init__(self, attempt: Attempt, directory: Path) -> None:
        self._attempt = attempt
        self.directory = directory  # a real path, with no link in it

    def restore_files(self) -> None:
        """Makes the directory hold the order's snapshot, or what the attempt that it carries on from left there."""

    def provide_environment(self) -> None:
        """Runs the flow's `setup`, unless what that made is here already."""

    def layers_for_work(self) -> Layers:
        """An agent gets the environment in such a way that it cannot alter it."""
        return Layers()

    def guarded(self) -> AbstractContextManager[Guard]:
        """Spans the step's work and gates. However they end, it leaves the directory fit for the next attempt."""
        return nullcontext(Guard())

    def save_snapshot(self, failure: Failure | None) -> None:
        """Returns once the store has the step's files, whose snapshot is then in the attempt's results.

        It fails if the step wrote a secret there. `failure` is that of the work.
        """

    def layers_for_gates(self, of_work: Layers) -> Layers:
        """Leaves the snapshot and its environment, and nothing else of an agent's."""
        return of_work

    def undelivered(self, printed: str) -> str:
        """Tells an agent what of its work a gate, which `printed` this, did not see."""
        return ""


@dataclass(frozen=True)
class Workspaces:
    """Gives each of a worker's attempts the workspace that its order asks for."""

    scratch: Path  # with no link in it
    pool: CheckoutPool | None = None  # on a worker that can reach the snapshot store
    user_directory: "UserDirectory | None" = None  # under `farm run`

    @contextmanager
    def open(self, attempt: Attempt) -> Iterator[Workspace]:
        if attempt.order.files:
            from farm.worker.checkouts.workspace import open_checkout

            assert self.pool
            with open_checkout(attempt, self.pool) as workspace:
                yield workspace
        elif self.user_directory and attempt.order.step.checkout != "none":
            yield UserWorkspace(attempt, self.user_directory)
        else:
            with _scratch_folder(self.scratch) as empty:
                give_to_user(empty, attempt.worker_env.user)
                yield EmptyWorkspace(attempt, empty)

    def merge(self, attempt: Attempt, merge: Merge) -> str | None:
        """For an attempt that only merges a step's private copy back. Returns the snapshot, once the store has it."""
        from farm.worker.checkouts.workspace import merge_copy

        assert self.pool
        return merge_copy(attempt, merge, self.pool)


class EmptyWorkspace(Workspace):
    """For `checkout: none`. It goes with the attempt."""

    kept_files = False

    @contextmanager
    def guarded(self) -> Iterator[Guard]:
        attempt, root = self._attempt, self.directory
        if not guard_options(attempt.order.step):
            yield Guard()
            return
        from farm.worker.guards.directory import GuardedDir
        from farm.worker.guards.file_guard import FileGuard
        from farm.worker.guards.state import GuardState

        with _scratch_folder(root.parent) as records:
            state = GuardState(records, attempt.worker_env.user)
            yield FileGuard(attempt, GuardedDir(root, root, state.store, attempt.launcher), state)


class UserWorkspace(Workspace):
    """Under `farm run`. Its files are the result as they stand, so nothing is restored or saved."""

    def __init__(self, attempt: Attempt, user_directory: "UserDirectory") -> None:
        super().__init__(attempt, user_directory.path)
        self._user_directory = user_directory

    def restore_files(self) -> None:
        self._user_directory.shared.recover(self._attempt.worker_env.user, self._attempt.note)
        if self._attempt.order.number > 1:  # the last may have been killed with `farm run`
            self._user_directory.remove_git_locks()

    def guarded(self) -> AbstractContextManager[Guard]:
        return nullcontext(self._user_directory.guard(self._attempt))

    def save_snapshot(self, failure: Failure | None) -> None:
        if failure and failure.reason == "timeout":
            self._user_directory.remove_git_locks()


class UserDirectory:
    """What the attempts of one `farm run` share: its directory, and their guards' records of it."""

    def __init__(self, path: Path, run: str, home: Path, command: int | None = None) -> None:
        """`command` is the process id of `farm run` itself."""
        self.path, self._home, self._command = path, home, command
        name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        self._records = home / "directories" / name / run
        self.shared = shared = shared_directory(path)
        shared.records, shared.saved = home / "sandbox-git" / name, saved_in(home) / run
        shared.claim = FileLock(shared.records.with_suffix(".lock"), mode=0o600, thread_local=False)
        if any(os.path.lexists(above / ".git") for above in path.parents):
            shared.repository_top = lambda: self._repository[0]
        self._has_records = self._records.exists()
        self._lock = threading.Lock()

    def guard(self, attempt: Attempt) -> Guard:
        """An unguarded writer has one too while lost attempts are unchecked, or its work would pass as theirs."""
        step = attempt.order.step
        with self._lock:
            if not guard_options(step):
                unchecked = step.checkout != "read" and any(self._records.parent.glob("*/unsettled-*.json"))
                if not unchecked:
                    return Guard()
            state = self._state

        from farm.worker.guards.directory import GuardedDir
        from farm.worker.guards.file_guard import FileGuard

        try:
            top, ignore_file = self._repository
        except FarmError as error:
            raise Failure(attempt.masked(f"cannot guard the files in {self.path}: {error}"), retryable=False) from None
        directory = GuardedDir(self.path, top, state.store, attempt.launcher, ignore_file, self._home, self._printed_to)
        return FileGuard(attempt, directory, state, backups=saved_in(self._home))

    def remove_git_locks(self) -> None:
        if top := next((it for it in (self.path, *self.path.parents) if os.path.lexists(it / ".git")), None):
            git_locks.remove_unless_held(top)

    def close(self) -> None:
        if self._has_records and self._state.is_idle:
            remove_tree(self._records)
            with suppress(OSError):
                self._records.parent.rmdir()

    @cached_property
    def _printed_to(self) -> tuple[str, ...]:
        """The files here that are the command's stdout and stderr, such as `nohup.out`."""
        import psutil

        with suppress(psutil.Error):
            opened = psutil.Process(self._command).open_files() if self._command else []
            paths = {Path(it.path) for it in opened if it.fd in (1, 2)}
            return tuple(sorted(str(it.relative_to(self.path)) for it in paths if it.is_relative_to(self.path)))
        return ()

    @cached_property
    def _state(self) -> "GuardState":
        from farm.worker.guards.state import GuardState

        self._records.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._has_records = True
        return GuardState(self._records)

    @cached_property
    def _repository(self) -> tuple[Path, str]:
        """Its top and the user's ignore file. A folder that it ignores whole is no part of it.

        They are found once for all the run's attempts, so this git goes through no attempt's launcher.
        """
        top = find_root(self.path) or self.path
        ignore_file = ignore_file_of_user(self.path)
        if top != self.path and self.path.is_relative_to(top):
            git = Git(top / ".git", top, config={"core.excludesFile": ignore_file})
            if git.ask("check-ignore", "--quiet", "--", self.path).code:
                return top, ignore_file
        return self.path, ignore_file


@contextmanager
def _scratch_folder(scratch: Path) -> Iterator[Path]:
    folder = scratch / f"{getrandbits(64):x}"
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        try:
            folder.rmdir()
        except OSError:
            if not can_enter(scratch):  # the step removed or closed its `..`
                make_traversable(scratch)
            remove_tree(folder)
