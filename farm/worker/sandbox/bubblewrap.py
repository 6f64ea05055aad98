"""Starts one program under bubblewrap, with a given view of the files and nothing else of the host's."""

import marshal
import os
import socket
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from farm.core import limits
from farm.worker.failures import LaunchFailure
from farm.worker.processes.launcher import Exit, Launcher, Program
from farm.worker.processes.pipes import Listener
from farm.worker.sandbox.view import FileView

# Neither name has "python" in it, which a step may tell `pkill` to look for.
_INTERPRETER, _START = Path("/run/farm/init"), Path("/run/farm/start")
_SOURCE_OF_START = Path(__file__).with_name("start.py").read_bytes()  # now, since the steps' user may not reach it
_CAP_SYS_ADMIN = 21
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")


@dataclass(frozen=True)
class Bubblewrap:
    """One that is known to work here."""

    path: str
    has_overlay: bool
    python: Path  # for `start.py`: a real path, which the steps' user can reach
    as_root: bool

    def prepare(self, view: FileView) -> None:
        """Adds what `start.py` needs, beside the system's files."""
        for path in (self.python, self.python.parents[1] / "lib"):
            if not view.shows(path):
                view.show(path)
        view.link(_INTERPRETER, str(self.python))
        view.write(_START, _SOURCE_OF_START)

    def run(
        self,
        launcher: Launcher,
        program: Program,
        listener: Listener,
        mounts: list[str],
        ports: list[int],
        handover: socket.socket,
    ) -> Exit:
        """The guardian has no terminal and ends the whole tree, so no `--new-session` or `--die-with-parent` is needed.

        The second would also kill at once what a program leaves running, which is given time to end.
        """
        if program.services:
            launch = partial(self.run, launcher, mounts=mounts, ports=ports, handover=handover)
            return program.services.run(program, listener, launch, _INTERPRETER)
        # In a namespace of its own, root could mount such as the worker's cgroup, whose files are root's.
        nesting = ["--disable-userns"] if self.as_root else []
        argv = [self.path, *_ISOLATION, *nesting, *mounts, "--chdir", "/", str(_INTERPRETER), "-ISXutf8", str(_START)]
        return self._start(argv, launcher, program, listener, ports, handover.fileno())

    def run_unconfined(self, launcher: Launcher, program: Program, listener: Listener, mounts: list[str]) -> Exit:
        """With all of the host's, but for these mounts."""
        if program.services:
            launch = partial(self.run_unconfined, launcher, mounts=mounts)
            return program.services.run(program, listener, launch, self.python)
        needs_a_namespace = ["--unshare-user"] if self.as_root and not _may_mount() else []
        start = [str(self.python), "-ISXutf8", "-c", _SOURCE_OF_START.decode()]
        argv = [self.path, *needs_a_namespace, "--dev-bind", "/", "/", *mounts, "--chdir", "/", *start]
        return self._start(argv, launcher, program, listener, [])

    def _start(
        self, argv: list[str], launcher: Launcher, program: Program, listener: Listener, ports: list[int], *more: int
    ) -> Exit:
        request = {"argv": list(program.argv), "env": dict(program.env), "cwd": str(program.cwd), "ports": ports}
        with os.fdopen(os.memfd_create("request"), "r+b") as file:
            file.write(marshal.dumps(request))
            file.flush()
            fds = (file.fileno(), *more, *program.passed_fds)
            outer = Program(argv, {}, Path("/"), program.time_limit, passed_fds=fds, bounds=program.bounds)
            ending = launcher.run(outer, listener)
            said = os.fsdecode(os.pread(file.fileno(), limits.KIB, 0))
        if not said.startswith("="):
            if ending.code == 1:
                raise LaunchFailure("could not be started: its sandbox could not be made, as the log says")
            return ending  # it was killed
        try:
            return replace(ending, code=int(said[1:]))
        except ValueError:
            raise LaunchFailure(f"could not be started: {said[1:]}") from None


def _may_mount() -> bool:
    """Root in a container may not. Elsewhere, a user namespace would cost it its privileges."""
    effective = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    return bool(int(effective, 16) >> _CAP_SYS_ADMIN & 1)
