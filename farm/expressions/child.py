"""The coordinator's end of the evaluating process: starts it when needed, and holds it to its allowance."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import psutil

from farm import limits
from farm.evaluations import Evaluation, Query
from farm.expressions.wording import failure

# The first byte of each message from the process.
BEGUN, ANSWER = b"b", b"a"
OUT_OF_MEMORY = 71  # an exit code

_WATCH_SECONDS = 0.02
_REMEDY = "do this work in a command"


@dataclass(frozen=True)
class Allowance:
    """For one query."""

    cpu_seconds: float
    memory_bytes: int


class Crashed(Exception):
    """For a cause that may have nothing to do with the query."""


class Child:
    def __init__(self, allowance: Allowance, given_up: threading.Event) -> None:
        self._allowance, self._given_up = allowance, given_up
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def evaluate(self, query: Query) -> Evaluation:
        expression, out_of_memory = None, False
        try:
            process, connection = self._running or self._start()
        except OSError as error:
            raise Crashed(f"the process that evaluates expressions did not start ({error.strerror})") from error
        with suppress(EOFError, OSError, psutil.Error):
            watched = psutil.Process(process.pid)
            connection.send_bytes(json.dumps(vars(query)).encode())
            while not (out_of_memory or self._given_up.is_set()):
                if not connection.poll(_WATCH_SECONDS):
                    out_of_memory = watched.memory_info().rss > self._allowance.memory_bytes
                elif (message := connection.recv_bytes()).startswith(BEGUN):
                    expression = message[1:].decode()
                else:
                    # What one query leaves allocated must not count against the next.
                    if watched.memory_info().rss > self._allowance.memory_bytes / 2:
                        self.stop()
                    return Evaluation.model_validate_json(message[1:])
        self.stop()
        if process.returncode == -signal.SIGPROF:
            spent = f"{self._allowance.cpu_seconds:g} s of CPU time"
        elif out_of_memory or process.returncode == OUT_OF_MEMORY:
            spent = f"{self._allowance.memory_bytes // limits.MIB:,} MiB of memory"
        else:
            raise Crashed(failure(expression, f"the evaluating process ended with status {process.returncode}"))
        return Evaluation(error=failure(expression, f"too costly, at over {spent} for the step; {_REMEDY}"))

    def stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        allowance = (str(self._allowance.cpu_seconds), str(self._allowance.memory_bytes))
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "farm.expressions.process", *allowance],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={"PYTHONPATH": os.pathsep.join(str(Path(it).absolute()) for it in sys.path)},
                start_new_session=True,  # out of the reach of a terminal's Ctrl-C
            )
        self._running = process, ours
        return self._running
