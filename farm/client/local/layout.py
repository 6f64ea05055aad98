"""The local farm's files, which several processes share in one private folder of the home."""

import fcntl
import json
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from farm.client.local import sockets

HOST = "127.0.0.1"

_TAIL_BYTES = 4096
_TAIL_LINES = 20


@dataclass(frozen=True)
class Layout:
    home: Path

    @property
    def root(self) -> Path:
        return self.home / "local"

    @property
    def lock(self) -> Path:
        """Locked by whoever may start and stop processes here: the supervisor, or `down` when there is none."""
        return self.root / "lock"

    @property
    def is_supervised(self) -> bool:
        """The lock ends however its owner does, while the socket outlasts a kill and a reboot."""
        with suppress(FileNotFoundError), self.lock.open("rb") as lock:
            return not try_lock(lock, shared=True)
        return False

    @property
    def control_socket(self) -> Path:
        return self.root / "supervisor.sock"

    @property
    def socket_address(self) -> str:
        return str(sockets.short_name(self.root) / self.control_socket.name)

    @property
    def kept_workers(self) -> Path:
        """How many `up` asked for. It outlasts an idle stop and a crash, and `down` removes it."""
        return self.root / "plan.json"

    def count_of_kept_workers(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(json.loads(self.kept_workers.read_bytes())["workers"])
        return None

    @property
    def no_sandbox(self) -> Path:
        """It exists if the farm was last started with FARM_SANDBOX=off."""
        return self.root / "no-sandbox"

    @property
    def keepalive_folder(self) -> Path:
        return self.root / "holds"

    @property
    def postgres(self) -> Path:
        return self.root / "postgres"

    @property
    def redis(self) -> Path:
        return self.root / "redis"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def records(self) -> Path:
        return self.root / "processes"

    def log(self, program: str) -> Path:
        return self.logs / f"{program}.log"

    def record(self, program: str) -> Path:
        return self.records / program

    def port(self, program: str) -> Path:
        return self.root / f"{program}.port"

    def create(self) -> None:
        for folder in (self.root, self.keepalive_folder, self.logs, self.records):
            folder.mkdir(mode=0o700, exist_ok=True)

    def remove_socket(self) -> None:
        self.control_socket.unlink(missing_ok=True)
        sockets.unlink(self.root)

    def listen(self, program: str) -> socket.socket:
        """On the port that it had, so that its address outlasts a restart, unless another program has taken that."""
        try:
            listener = socket.create_server((HOST, self.last_port(program) or 0), backlog=socket.SOMAXCONN)
        except (OSError, OverflowError):
            listener = socket.create_server((HOST, 0), backlog=socket.SOMAXCONN)
        replace_text(self.port(program), str(listener.getsockname()[1]))
        return listener

    def last_port(self, program: str) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self.port(program).read_text())
        return None

    @contextmanager
    def keep_alive(self, coordinator_url: str = "") -> Iterator[None]:
        """For a foreground command that needs the farm. It keeps a file locked, which ends however the command does."""
        self.create()
        descriptor, draft = tempfile.mkstemp(dir=self.root, prefix=".")
        path = self.keepalive_folder / Path(draft).name.removeprefix(".")
        with os.fdopen(descriptor, "wb") as file:
            try_lock(file)
            file.write(coordinator_url.encode())
            file.flush()
            Path(draft).rename(path)  # only now, or it could be taken for a dead command's
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def keepalives(self) -> list[str]:
        """For each such command, the address of its coordinator, or "" if the command is not one."""
        found = []
        with suppress(FileNotFoundError):
            for path in self.keepalive_folder.iterdir():
                with suppress(FileNotFoundError), path.open("rb") as file:
                    if try_lock(file, shared=True):
                        path.unlink()
                    else:
                        found.append(file.read().decode())
        return found

    def foreground_coordinators(self) -> list[str]:
        return [url for url in self.keepalives() if url]


def loopback_url(port: int) -> str:
    return f"http://{HOST}:{port}"


def replace_text(path: Path, text: str) -> None:
    """Readers see the old text or the new, and only the owner is a reader."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)


def try_lock(file: IO[bytes], *, shared: bool = False) -> bool:
    """The lock lasts until every copy of the descriptor is closed, so it can be handed to a child."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def trim_log(log: Path, limit: int) -> None:
    """Past the limit, its text replaces that of `<log>.1`. The writer appends, so it need not be told."""
    if log.stat().st_size > limit:
        shutil.copyfile(log, f"{log}.1")
        os.truncate(log, 0)


def size_of_log(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def end_of_log(log: Path, since: int = 0) -> str:
    """`since` is its size at a start, so that an earlier start's error is not taken for this one's."""
    if not log.exists():
        return ""
    with log.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(since if since <= size else 0, size - _TAIL_BYTES))  # it may have been trimmed
        lines = file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    if not lines:
        return f"It wrote nothing in {log}."
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in lines)])
