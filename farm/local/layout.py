"""The local farm's files, all in one private folder of the home."""

from dataclasses import dataclass
from pathlib import Path

from farm.local import sockets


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
    def socket(self) -> Path:
        return self.root / "supervisor.sock"

    @property
    def socket_address(self) -> str:
        return str(sockets.short_name(self.root) / self.socket.name)

    @property
    def plan(self) -> Path:
        """What `up` asked for. It outlasts an idle stop and a crash, and `down` removes it."""
        return self.root / "plan.json"

    @property
    def holds(self) -> Path:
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

    def log(self, part: str) -> Path:
        return self.logs / f"{part}.log"

    def record(self, part: str) -> Path:
        return self.records / part

    def port(self, part: str) -> Path:
        return self.root / f"{part}.port"

    def create(self) -> None:
        for folder in (self.root, self.holds, self.logs, self.records):
            folder.mkdir(mode=0o700, exist_ok=True)

    def remove_socket(self) -> None:
        self.socket.unlink(missing_ok=True)
        sockets.unlink(self.root)
