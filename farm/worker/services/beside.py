"""Runs a program with its step's services beside it, in its sandbox if it has one."""

import marshal
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from farm.core import limits
from farm.core.directories import remove_tree
from farm.core.errors import FarmError
from farm.worker.attempt import AttemptContext
from farm.worker.failures import LaunchFailure, ServiceFailure
from farm.worker.processes.launcher import Exit, Program
from farm.worker.processes.pipes import Listener
from farm.worker.scripts import prepared
from farm.worker.services.log import ServiceLog
from farm.worker.services.watch import Serving, Watch, Watched
from farm.worker.step_user import StepUser

_SOURCE_OF_STARTER = Path(__file__).with_name("starter.py").read_bytes()  # now, since steps may not reach it
_SYSTEMS_PYTHONS = ("/usr/local/bin/python3", "/usr/bin/python3")
_LOOK_SECONDS = 1  # for `ready`, before its service is started; one that waits for the service takes all of it
_SPARE_SECONDS = 60


def run_with_services(attempt: AttemptContext, program: Program, listener: Listener, serving: Serving = "step") -> Exit:
    """Raises `ServiceFailure` where `attempt.run` would not."""
    if not attempt.order.step.services:
        return attempt.run(program, listener)
    with ExitStack() as stack:
        services = _Services(attempt, stack, serving)
        ending = attempt.run(replace(program, services=services), listener)
        return services.watch.outcome(ending)


class _Services:
    """A launcher's `Services`. Its files are written anew, since an earlier program may have changed them."""

    watch: Watch

    def __init__(self, attempt: AttemptContext, stack: ExitStack, serving: Serving) -> None:
        self._attempt, self._stack, self._serving = attempt, stack, serving
        self._top = str(attempt.layers.placed(attempt.top, attempt.top))
        self.env = attempt.variables.for_commands | {"PWD": self._top}
        self._services = [self._prepare(name) for name in attempt.order.step.services]
        self.programs = [Path(it.argv[0]) for each in self._services for it in (each.command, each.ready) if it]
        self._starter = attempt.launcher.write_file(_SOURCE_OF_STARTER)
        self._folder = f"/tmp/farm-services-{os.urandom(8).hex()}"  # short, since it may hold sockets

    def run(
        self, program: Program, listener: Listener, launch: Callable[[Program, Listener], Exit], python: Path | None
    ) -> Exit:
        attempt, each = self._attempt, _LOOK_SECONDS + limits.SERVICE_READY_SECONDS + limits.SERVICE_STOP_SECONDS
        argv = [str(python or _python_for(attempt.worker_env.user)), "-ISXutf8", self._starter]
        env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ and not python}
        # The watch keeps the program's own limit. This one holds if the starter is frozen.
        at_most = program.time_limit + each * len(self._services) + _SPARE_SECONDS
        with ExitStack() as stack:
            request = stack.enter_context(tempfile.TemporaryFile())
            request.write(marshal.dumps(self._request(program)))
            request.flush()
            ours, theirs = map(stack.enter_context, socket.socketpair())
            for end in (ours, theirs):
                end.setblocking(True)
            stack.callback(lambda: os.path.lexists(self._folder) and remove_tree(Path(self._folder)))
            self.watch = Watch(attempt, self._services, listener, ours, program.time_limit, self._serving)
            with closing(self.watch):
                fds = (request.fileno(), theirs.fileno())
                return launch(Program(argv, env, Path("/"), at_most, passed_fds=fds, bounds=program.bounds), self.watch)

    def printed(self) -> str:
        return "\n".join(it.log.tail() for it in self._services)

    def _prepare(self, name: str) -> Watched:
        attempt, step = self._attempt, self._attempt.order.step
        try:
            command, ready = (
                self._stack.enter_context(prepared(attempt, text, step.shell, self.env, is_gate=is_gate))
                if text
                else None
                for text, is_gate in ((step.services[name].command, False), (step.services[name].ready, True))
            )
        except LaunchFailure as failure:
            raise ServiceFailure(f"the service {name} {failure}", retryable=failure.retryable) from None
        assert command
        return Watched(name, command, ready, ServiceLog(name, attempt.channel.log_line, attempt.secrets))

    def _request(self, program: Program) -> dict[str, object]:
        services = [
            {
                "command": list(it.command.argv),
                "ready": list(it.ready.argv) if it.ready else None,
                "folder": f"{self._folder}/{number}",
                "env": self.env | {"FARM_SERVICE_DIR": f"{self._folder}/{number}"},
                "cwd": self._top,
            }
            for number, it in enumerate(self._services)
        ]
        return {
            "program": {"argv": list(program.argv), "env": dict(program.env), "cwd": str(program.cwd)},
            "services": services,
            "folder": self._folder,
            "optional": self._serving != "step",
            "look_seconds": _LOOK_SECONDS,
            "ready_seconds": limits.SERVICE_READY_SECONDS,
            "stop_seconds": limits.SERVICE_STOP_SECONDS,
        }


@cache
def _python_for(user: StepUser | None) -> Path:
    """For a starter on the host. The real path, since farm's own environment may lie among an agent's files."""
    own = Path(sys.executable).resolve()
    for python in (own, *map(Path, _SYSTEMS_PYTHONS)):
        with suppress(FarmError):
            if user:
                user.require_reach(python.resolve(), "")
            return python
    cause = f"services start with a Python, and the steps' user can run neither {own} nor a python3 of the system's"
    raise ServiceFailure(f"{cause}; install the system's package `python3`", retryable=False)
