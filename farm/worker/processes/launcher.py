"""The one way in which an attempt starts a process: a step's, a gate's or git."""

import math
import os
import signal
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from farm.core.directories import can_enter, walk
from farm.git.command import GitError, Launch, Streams, shown
from farm.worker.processes.bounds import Bounds
from farm.worker.processes.pipes import Listener, Redirection

_FIRST_LOOK_SECONDS = 2


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]  # the first is a path, not a name to look up
    env: Mapping[str, str]
    cwd: Path
    time_limit: float = math.inf
    trusted: bool = False  # farm's own code, which runs as the worker even where steps do not
    # For a program of farm's in front of the step's, which finds their numbers in PASSED_FDS, and ignores SIGTERM.
    passed_fds: tuple[int, ...] = ()
    services: "Services | None" = None
    bounds: Bounds = Bounds()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Exit:
    code: int  # a signal's number is negative
    timed_out: bool = False
    stopped: bool = False  # at the listener's `stop_at`
    survivors: bool = False  # some processes could not be killed
    shortage: str | None = None  # in words, what the kernel did meanwhile that may explain a failure

    def describe(self, time_limit: float) -> str:
        if self.timed_out:
            return f"timed out after {time_limit:.10g} s"
        if self.code >= 0:
            return f"exited with code {self.code}"
        names = {member.value: member.name for member in signal.Signals}
        return f"was killed by {names.get(-self.code, f'signal {-self.code}')}"


class Services(Protocol):
    """What runs beside a program. A launcher treats their `env` and `programs` as it does the program's own."""

    env: dict[str, str]
    programs: list[Path]

    def run(
        self, program: Program, listener: Listener, launch: Callable[[Program, Listener], Exit], python: Path | None
    ) -> Exit:
        """Has `launch` run their starter, in place of the program. `python` is a sandbox's own."""

    def printed(self) -> str:
        """The ends of their logs."""


class Launcher(Protocol):
    """Serves one attempt, whose processes live only while its lease does. It is plain, or sandboxed."""

    def run(self, program: Program, listener: Listener) -> Exit:
        """Run a program until its whole tree has ended. Raises `LaunchFailure`, `PastBound` or `Interrupted`."""

    def check(self) -> None:
        """Raise `Interrupted` if the attempt may not go on."""

    @property
    def files(self) -> Mapping[str, bool]:
        """Those from `write_file` that are not `trusted`, and whether each is `writable`."""

    def write_file(
        self, data: bytes, suffix: str = "", *, trusted: bool = False, alone: bool = False, writable: bool = False
    ) -> str:
        """Make a private temporary file for its programs, which goes with the attempt even if the worker is killed.

        A program must be `alone` in a folder, since Python and others import what lies beside it.
        """

    def remove_files(self) -> None:
        """Remove those files now."""

    def cleanup_window(self, deadline: float) -> AbstractContextManager["Launcher"]:
        """A launcher that lasts until `deadline`, for cleaning up after an interruption."""


def launch_under(launcher: Launcher) -> Launch:
    """Runs git, and the scripts that go with it, as the step's user and within its lease."""

    def launch(argv: Sequence[str], env: Mapping[str, str], cwd: Path, streams: Streams) -> int:
        if not can_enter(cwd):  # through a link, git would save and clean a folder that is not the step's
            raise GitError(f"the folder {cwd} itself was removed, replaced or closed")
        listener = _PipeFinder(streams, cwd) if "GIT_WORK_TREE" in env else Redirection(*streams)
        code = launcher.run(Program(argv, env, cwd), listener).code
        if isinstance(listener, _PipeFinder) and listener.pipe:
            raise GitError(f"{shown(os.fsencode(listener.pipe))} is a named pipe, which git would wait on for ever")
        return code

    return launch


class _PipeFinder(Redirection):
    """Stops a git that waits to read a pipe with the name of one of its files. Only a slow git costs a search."""

    def __init__(self, streams: Streams, root: Path) -> None:
        super().__init__(*streams)
        self.pipe: str | None = None
        self._root, self._began = root, time.monotonic()
        self.attend_at = self._began + _FIRST_LOOK_SECONDS

    def attend(self) -> None:
        if time.monotonic() < self.attend_at:
            return
        paths = (folder + name for folder, _, names in walk(self._root) for name in names)
        self.pipe = next((path for path in paths if "/.git" in f"/{path}" and self._has_a_reader(path)), None)
        if self.pipe:
            self.stop_at, self.attend_at = 0, math.inf
        else:
            self.attend_at = 2 * time.monotonic() - self._began

    def _has_a_reader(self, path: str) -> bool:
        with suppress(OSError):
            if stat.S_ISFIFO((self._root / path).lstat().st_mode):
                os.close(os.open(self._root / path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW))  # fails without one
                return True
        return False
