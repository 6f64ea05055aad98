"""One of the farm's own processes, restarted as a service manager would."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

FARM = (sys.executable, "-P", "-m", "farm")

_STOP_SECONDS = 30
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "LC_", "TZ")


def environment(home: Path, cache: Path) -> dict[str, str]:
    """With nothing of the user's that could lead to a farm of theirs, or that a sandbox would hand to an agent."""
    inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    return inherited | {"HOME": str(home), "FARM_CACHE": str(cache)}


class Member:
    def __init__(self, name: str, arguments: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        self.name, self.log = name, log
        self.home = Path(env["FARM_HOME"])
        self.own_exits = 0
        self.offspring: set[psutil.Process] = set()  # none of which may outlive the drill
        self._command, self._environment = [*FARM, *arguments], env
        self._in_hand = threading.Lock()
        self._process = self._spawn()

    @property
    def pid(self) -> int:
        return self._process.pid

    def descendants(self) -> set[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            if self._process.poll() is None:
                return set(psutil.Process(self.pid).children(recursive=True))
        return set()

    def restart_if_exited(self) -> None:
        if self._in_hand.acquire(blocking=False):
            if self._process.poll() is not None:
                self.own_exits += 1
                self._process = self._spawn()
            self._in_hand.release()

    @contextmanager
    def killed(self) -> Iterator[None]:
        with self._in_hand:
            self._end(signal.SIGKILL)
            try:
                yield
            finally:
                self._process = self._spawn()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with self._in_hand:
            self._process.send_signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self._process.send_signal(signal.SIGCONT)

    def stop(self, number: signal.Signals) -> None:
        with self._in_hand:
            try:
                self._end(number)
            except subprocess.TimeoutExpired:
                self._end(signal.SIGKILL)

    def _end(self, number: signal.Signals) -> None:
        self.offspring |= self.descendants()
        self._process.send_signal(number)
        self._process.wait(_STOP_SECONDS)

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                self._command,
                env=self._environment,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the drill, which stops everything in order
            )
