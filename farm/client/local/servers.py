"""A Postgres and a Redis that keep everything in one private directory each, and listen only on a socket there."""

import grp
import os
import pwd
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from farm.client.local import sockets
from farm.client.local.layout import end_of_log, size_of_log
from farm.client.local.processes import RecordedProcess
from farm.core.directories import remove_tree
from farm.core.errors import FarmError

_START_SECONDS = 120
_STOP_SECONDS = 30
# The user's PG* variables and locale would change where the server listens and what it says.
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}


class Server(ABC):
    name: str
    stop_signal: signal.Signals

    def __init__(self, bin: Path, directory: Path, log: Path | None = None) -> None:
        self.bin = bin
        self.directory = directory.resolve()
        self.log = log or self.directory / "log"
        self.process = RecordedProcess(self.directory / "process")

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    @abstractmethod
    def socket_folder(self) -> Path: ...

    @abstractmethod
    def answers(self) -> bool: ...

    @abstractmethod
    def _spawn(self) -> None: ...

    @property
    def pid(self) -> int | None:
        return self.process.pid

    def start(self) -> None:
        """Return once it answers. A server that an earlier owner left running here is stopped first."""
        deadline, logged = time.monotonic() + _START_SECONDS, size_of_log(self.log)
        self.launch()
        while not self.answers():
            if self.pid is None and self._worth_another_try() and time.monotonic() < deadline:
                time.sleep(0.1)
                self.launch()
            elif self.pid is None or time.monotonic() > deadline:
                self.stop()
                raise FarmError(f"{self.name} did not start. {end_of_log(self.log, logged)}")
            time.sleep(0.01)

    def launch(self) -> None:
        """Start it without waiting for an answer."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.chmod(0o700)
            self.process.stop(self.stop_signal, _STOP_SECONDS)
            sockets.link(self.socket_folder)
            self._spawn()
        except OSError as error:
            raise FarmError(f"{self.name} did not start in {self.directory}: {error}") from None

    def stop(self) -> None:
        self.process.stop(self.stop_signal, _STOP_SECONDS)
        sockets.unlink(self.socket_folder)

    def _worth_another_try(self) -> bool:
        return False


class Redis(Server):
    name = "Redis"
    stop_signal = signal.SIGTERM

    @property
    def socket_folder(self) -> Path:
        return self.directory

    @property
    def url(self) -> str:
        return f"unix://{self._socket}"

    @property
    def _socket(self) -> Path:
        return sockets.short_name(self.directory) / "redis.sock"

    def answers(self) -> bool:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(1)
                connection.connect(str(self._socket))
                connection.sendall(b"PING\r\n")
                return connection.recv(64).startswith(b"+PONG")
        except OSError:
            return False

    def _spawn(self) -> None:
        options = ["--port", "0", "--unixsocket", "redis.sock", "--unixsocketperm", "600", "--save", ""]
        self.process.spawn([self.bin / "redis-server", *options], self.log, cwd=self.directory, env=_ENVIRONMENT)


class Postgres(Server):
    name = "Postgres"
    stop_signal = signal.SIGINT  # its "fast" shutdown, which does not wait for clients

    @property
    def socket_folder(self) -> Path:
        return self._data

    @property
    def url(self) -> str:
        return f"postgresql://farm@/postgres?host={sockets.short_name(self._data)}&port=5432"

    @property
    def _data(self) -> Path:
        return self.directory / "data"

    def answers(self) -> bool:
        # The last line of this file is the state that pg_ctl waits for.
        try:
            lines = (self._data / "postmaster.pid").read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return bool(lines) and lines[-1].strip() == b"ready" and self.pid is not None

    def _spawn(self) -> None:
        if not self._data.exists():
            self._initialise()
        # Its server is gone, but Postgres would believe it if the number now belongs to another process, or a zombie.
        # Shared memory still keeps two servers from using the same data.
        for stale in ("postmaster.pid", ".s.PGSQL.5432.lock"):
            (self._data / stale).unlink(missing_ok=True)
        settings = {
            "listen_addresses": "",
            "unix_socket_directories": ".",
            "unix_socket_permissions": "0700",
            "dynamic_shared_memory_type": "mmap",  # in the data folder, so a kill leaves nothing in /dev/shm
            "log_checkpoints": "off",
            "log_min_error_statement": "panic",  # Statements hold the users' data.
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self.process.spawn([self.bin / "postgres", *options], self.log, **_running_in(self._data))

    def _initialise(self) -> None:
        for interrupted in self.directory.glob("draft-*"):
            remove_tree(interrupted)
        draft = self.directory / f"draft-{os.getpid()}"
        draft.mkdir(mode=0o700)
        if os.geteuid() == 0:
            os.chown(draft, *_stand_in_for_root())
        options = ["--username=farm", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-instructions"]
        logged = size_of_log(self.log)
        with self.log.open("ab") as log:
            initdb = subprocess.run(
                [self.bin / "initdb", *options], stdin=subprocess.DEVNULL, stdout=log, stderr=log, **_running_in(draft)
            )
        if initdb.returncode != 0:
            raise FarmError(f"Postgres could not make its database. {end_of_log(self.log, logged)}")
        draft.rename(self._data)

    def _worth_another_try(self) -> bool:
        """The children of a killed server take a moment to notice."""
        return any("pre-existing shared memory block" in line for line in end_of_log(self.log).splitlines()[-3:])


def _running_in(data: Path) -> dict[str, Any]:
    """The options of `subprocess` for a Postgres program that works on `data`."""
    # A process keeps the directory that it was started in, even if its user may not walk the path that leads there.
    path = "/proc/self/cwd" if sys.platform == "linux" else str(data)
    options: dict[str, Any] = {"cwd": data, "env": {**_ENVIRONMENT, "PGDATA": path}}
    if os.geteuid() == 0:
        user, group = _stand_in_for_root()
        options.update(user=user, group=group, extra_groups=[])
    return options


def _stand_in_for_root() -> tuple[int, int]:
    """The user and group that Postgres runs as, since it refuses to run as root."""
    try:
        user = pwd.getpwnam("nobody").pw_uid
    except KeyError:
        raise FarmError("Postgres cannot run as root, and this system has no user `nobody` to run it as.") from None
    # With a group that nothing else has, other processes of `nobody` can neither trace it nor follow its /proc links.
    taken = {group.gr_gid for group in grp.getgrall()}
    return user, next(group for group in range(65533, 0, -1) if group not in taken)
