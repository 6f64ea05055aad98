"""The processes of a local farm: how each is started, when it is started again, and how all are stopped."""

import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from farm.client.local.layout import Layout, end_of_log, loopback_url, size_of_log, try_lock
from farm.client.local.processes import RecordedProcess
from farm.client.local.servers import Postgres, Redis
from farm.core.errors import FarmError

logger = logging.getLogger(__name__)

_FIRST_DELAY_SECONDS = 0.25
_LONGEST_DELAY_SECONDS = 30
_STEADY_SECONDS = 30

_GRACE_SECONDS = 15
_SUPERVISOR_GRACE_SECONDS = 120


@dataclass(frozen=True)
class FarmConfig:
    """What the command that started the farm decided."""

    layout: Layout
    bin: Path
    cache: Path
    token: str = field(repr=False)
    lease_seconds: float
    task_events: bool
    idle_seconds: float


@dataclass(frozen=True)
class Failure:
    launched_at: float
    message: str


class Program:
    """One process that is kept running. Only the supervisor's main thread starts and signals it."""

    def __init__(self, name: str, process: RecordedProcess, log: Path, start: Callable[[], None]) -> None:
        self.name = name
        self.process = process
        self.log = log
        self.failure: Failure | None = None
        self._start = start
        self._launched_at: float | None = None
        self._logged_before = 0
        self._started = False
        self._retiring = False
        self._delay = 0.0
        self._next_try = 0.0

    @property
    def running(self) -> bool:
        return self._started and not self._retiring and self.process.pid is not None

    @property
    def last_words(self) -> str:
        return end_of_log(self.log, self._logged_before)

    def keep_running(self) -> None:
        if self._launched_at is not None and self.process.pid is None:
            self._ended(f"{self.name} ended with status {self.process.exit_status}", self.last_words)
        if self._launched_at is None and time.monotonic() >= self._next_try:
            logger.info("starting %s", self.name)
            self._launched_at, self._logged_before = time.monotonic(), size_of_log(self.log)
            try:
                self._start()
                self._started = True
            except (FarmError, OSError) as error:
                self._ended(str(error))

    def retire(self) -> None:
        """Let it finish what it is doing."""
        if self.process.pid is not None and not self._retiring:
            logger.info("draining %s", self.name)
            self._retiring = True
            self.process.send(signal.SIGTERM)

    def hurry(self) -> None:
        """Somebody is waiting, and may have removed the cause of its failures."""
        self._next_try = 0

    def _ended(self, cause: str, detail: str = "") -> None:
        assert self._launched_at is not None
        logger.info("%s", cause)
        now = time.monotonic()
        if self._retiring or now - self._launched_at > _STEADY_SECONDS:
            self._delay = 0
        self._next_try = now + self._delay
        self._delay = min(max(2 * self._delay, _FIRST_DELAY_SECONDS), _LONGEST_DELAY_SECONDS)
        self.failure = Failure(self._launched_at, f"{cause}. {detail}" if detail else cause)
        self._launched_at, self._started, self._retiring = None, False, False


class Programs:
    """Every program of one farm, whether it runs or not."""

    def __init__(self, config: FarmConfig) -> None:
        self._config = config
        layout = self._layout = config.layout
        self.database = Postgres(config.bin, layout.postgres, layout.log("postgres"))
        self.broker = Redis(config.bin, layout.redis, layout.log("redis"))
        self.servers = [
            Program(server.name, server.process, server.log, server.start) for server in (self.broker, self.database)
        ]
        self.coordinator = self._program("coordinator", self._start_coordinator)
        self.flower = self._program("flower", self._start_flower)
        self.flower_port = 0
        self._workers: dict[int, Program] = {}
        self._listener: socket.socket | None = None

    @property
    def coordinator_url(self) -> str:
        assert self._listener is not None
        return loopback_url(self._listener.getsockname()[1])

    def reserve_port(self) -> None:
        """The supervisor owns the API's socket, so a request made while the coordinator restarts only waits."""
        self._listener = self._layout.listen("coordinator")

    def workers(self, count: int) -> list[Program]:
        return [self._workers.get(number) or self._add_worker(number) for number in range(1, count + 1)]

    def workers_past(self, count: int) -> list[Program]:
        return [worker for number, worker in self._workers.copy().items() if number > count]

    def all(self) -> list[Program]:
        return [*self.workers_past(0), self.flower, self.coordinator, *self.servers]

    def _add_worker(self, number: int) -> Program:
        name = f"local-{number}"

        def start() -> None:
            sandbox = "--no-sandbox" if self._layout.no_sandbox.exists() else "--sandbox-on-demand"
            self._spawn(worker, ["worker", "--name", name, sandbox], {"FARM_CACHE": str(self._config.cache)})

        worker = self._program(name, start)
        return self._workers.setdefault(number, worker)

    def _program(self, name: str, start: Callable[[], None]) -> Program:
        return Program(name, RecordedProcess(self._layout.record(name)), self._layout.log(name), start)

    def _start_coordinator(self) -> None:
        assert self._listener is not None
        variables = {name: value for name, value in os.environ.items() if name.upper() != "FARM_URL"} | {
            "FARM_DATABASE_URL": self.database.url,
            "FARM_TOKEN": self._config.token,
            "FARM_LEASE_SECONDS": str(self._config.lease_seconds),
        }
        descriptor = self._listener.fileno()
        self._spawn(self.coordinator, ["serve", "--fd", str(descriptor)], variables, descriptor)

    def _start_flower(self) -> None:
        with self._layout.listen("flower") as trial:
            self.flower_port = trial.getsockname()[1]
        self._spawn(self.flower, ["flower", "--port", str(self.flower_port)], {"FARM_TOKEN": self._config.token})

    def _spawn(self, program: Program, arguments: list[str], variables: dict[str, str], *descriptors: int) -> None:
        """Of the FARM_* variables, it gets only what every program needs and what `variables` adds."""
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("FARM_")}
        environment["FARM_LOG_FORMAT"] = os.environ.get("FARM_LOG_FORMAT", "")
        environment |= variables | {
            "FARM_HOME": str(self._layout.home),
            "FARM_REDIS_URL": self.broker.url,
            "FARM_TASK_EVENTS": str(self._config.task_events).lower(),
        }
        # -P, so that a folder named `farm` in the working directory is not taken for the package.
        command = [sys.executable, "-P", "-m", "farm", *arguments]
        program.process.spawn(command, program.log, env=environment, pass_fds=descriptors)


def stop_farm(layout: Layout) -> bool:
    """Return once nothing runs, and say whether anything did. It goes by the records, so it needs no supervisor."""
    if not layout.root.exists():
        return False
    try:
        with layout.lock.open("ab") as lock:
            supervised = _take_over(layout, lock)
            layout.remove_socket()
            layout.kept_workers.unlink(missing_ok=True)
            orphaned = stop_programs(layout)
    except OSError as error:
        raise FarmError(f"cannot stop the local farm in {layout.home}: {error}") from None
    return supervised or orphaned


def stop_programs(layout: Layout) -> bool:
    """For the lock's owner. Workers go first, to hand their attempts to a coordinator that can still journal them."""
    workers = [RecordedProcess(record) for record in layout.records.glob("local-*")]
    listeners = [RecordedProcess(layout.record(name)) for name in ("flower", "coordinator")]
    no_bin = Path()  # Stopping runs no program.
    servers = [Redis(no_bin, layout.redis), Postgres(no_bin, layout.postgres)]
    found = any(process.pid for process in (*workers, *listeners, *(server.process for server in servers)))

    for processes, number in ((workers, signal.SIGQUIT), (listeners, signal.SIGTERM)):
        for process in processes:
            process.send(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in processes:
            process.finish(deadline - time.monotonic())
    for server in servers:
        server.stop()
    return found


def _take_over(layout: Layout, lock: IO[bytes]) -> bool:
    """End the supervisor, if there is one, and take its lock."""
    supervisor = RecordedProcess(layout.record("supervisor"))
    deadline = time.monotonic() + 2 * _SUPERVISOR_GRACE_SECONDS
    found = False
    while not try_lock(lock):
        if time.monotonic() > deadline:
            raise FarmError(f"{layout.lock} is held by a process that cannot be seen from here. Stop it where it runs.")
        if (pid := supervisor.pid) is not None:
            found = True
            supervisor.send(signal.SIGTERM)
            patience = time.monotonic() + _SUPERVISOR_GRACE_SECONDS
            while supervisor.pid == pid:  # A command may start its successor at any moment.
                if time.monotonic() > patience:
                    supervisor.send(signal.SIGKILL)
                time.sleep(0.01)
        else:
            time.sleep(0.01)
    return found
