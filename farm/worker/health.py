"""Whether a worker is fit to take attempts.

Only what it finds itself makes it *sick*: too little room, or a trial that fails. An attempt's failure is no more than
a reason to look, so a flow's own faults sideline no worker.
"""

import logging
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from farm.core import limits
from farm.core.directories import remove_tree
from farm.core.disk import full_tmpdir, room_in, speaks_of_no_room
from farm.core.errors import FarmError
from farm.git.command import Git
from farm.worker.failures import Failure, Interrupted
from farm.worker.processes.bounds import WorkersBounds
from farm.worker.processes.guardian import Guardian
from farm.worker.processes.launcher import Program, launch_under
from farm.worker.processes.output import Capture, Secrets
from farm.worker.step_user import StepUser, make_traversable
from farm.worker.workspace import Workspaces

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_TRIAL_SECONDS = 60
_WITHDRAWAL_SECONDS = 3


class Health:
    def __init__(
        self,
        workspaces: Workspaces,
        user: StepUser | None,
        on_change: Callable[[], None],
        bounds: WorkersBounds | None = None,
    ) -> None:
        self._bounds = bounds
        self._scratch, self._pool, self._user, self._on_change = workspaces.scratch, workspaces.pool, user, on_change
        self._fault: str | None = None  # that the last trial found
        self._tried_at = -math.inf
        self._trying = threading.Lock()
        self._withdrawn = threading.Event()

    @property
    def sickness(self) -> str | None:
        """Its cause. Asking costs two system calls."""
        directory = self._scratch.parent
        if (room := room_in(directory)).is_short:
            cause = f"the disk of {directory} has {room}, and it needs {room.least / limits.MIB:,.0f} MiB"
            if self._pool and (megabytes := self._pool.unsaved.size // limits.MIB):
                cause += f"; the work that could not be saved, in {self._pool.unsaved.root}, takes {megabytes:,} MiB"
                cause += ", which you can free by moving or deleting it"
            return "; ".join([cause, *(it.notice for it in (self._pool.unsaved.bulks[:1] if self._pool else ()))])
        return full_tmpdir() or self._fault

    def examine(self) -> str | None:
        """After an attempt has failed on farm's side. What it can mend itself is no sickness."""
        with self._trying:
            if self._pool and room_in(self._scratch).is_short:
                self._pool.tidy_now()
            self._fault, self._tried_at = self._trial(), time.monotonic()
        return self.sickness

    def lack_behind(self, error: str) -> str | None:
        """In words, if an attempt has failed for want of room here, though the disk may not be short any more."""
        is_the_cause = speaks_of_no_room(error) and room_in(self._scratch).is_tight
        return f"the disk of {self._scratch.parent} ran out of room" if is_the_cause else None

    def recover(self) -> None:
        """Call it every so often."""
        if self._fault and time.monotonic() >= self._tried_at + _RETRY_SECONDS:
            self.examine()

    def note_withdrawn(self, withdrawn: bool) -> None:
        """Whether the worker has said that it is sick, and takes no more messages."""
        (self._withdrawn.set if withdrawn else self._withdrawn.clear)()

    def await_withdrawal(self) -> None:
        """Before a hand-back, or the attempt would come straight here again."""
        self._on_change()
        self._withdrawn.wait(_WITHDRAWAL_SECONDS)

    def _trial(self) -> str | None:
        """Does what every attempt must, with nothing of any flow's."""
        doing = "start"
        try:
            for folder in (self._scratch, *(self._pool.folders if self._pool else ())):
                doing = f"write in {folder}"
                if not folder.is_dir():
                    remove_tree(folder)  # a step may have put something else there
                make_traversable(folder)
                with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                    file.write(b"farm")
            deadline = time.monotonic() + _TRIAL_SECONDS
            with closing(Guardian(self._user, self._bounds)) as guardian, guardian.launcher(deadline) as launcher:
                doing = "write in TMPDIR"
                launcher.write_file(b"farm")
                doing = "start a program"
                launcher.run(Program(["/bin/sh", "-c", ":"], {}, Path("/")), Capture(lambda _: None, Secrets()))
                if self._pool:
                    doing = "run git"
                    Git(Path(os.devnull), launch=launch_under(launcher)).run("version")
        except (OSError, FarmError, Failure, Interrupted) as error:
            return f"it cannot {doing}: {getattr(error, 'strerror', None) or str(error) or 'that takes too long'}"
        return None
