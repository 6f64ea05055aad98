"""Two Redis servers behind one address, as a managed service has them. Open connections stay with the old one."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import redis

from drill.waiting import until
from farm.client.local import sockets
from farm.client.local.servers import Redis


class RedisPair:
    def __init__(self, programs: Path, directory: Path) -> None:
        self.primary, self._spare = Redis(programs, directory / "a"), Redis(programs, directory / "b")
        self._directory = directory
        self.path = sockets.short_name(directory) / "redis.sock"
        self.url = f"unix://{self.path}"

    def start(self) -> None:
        self.primary.start()
        sockets.link(self._directory)
        self._redirect()

    def stop(self) -> None:
        self.primary.stop()
        self._spare.stop()
        sockets.unlink(self._directory)

    @contextmanager
    def failing_over(self) -> Iterator[None]:
        """Meanwhile the address leads to the old primary. That is a replica from then on, and hears of no writes."""
        old, new = self.primary, self._spare
        new.start()
        with _client(old) as first, _client(new) as second:
            with socket.create_server(("127.0.0.1", 0)) as free:  # a replica cannot follow a Unix socket
                port = free.getsockname()[1]
            first.config_set("repl-diskless-sync-delay", 0)
            first.config_set("bind", "127.0.0.1", "port", port)
            second.replicaof("127.0.0.1", port)
            until("Redis's replica to catch up", lambda: second.info("replication")["master_link_status"] == "up")
            second.replicaof("NO", "ONE")
            first.config_set("port", 0)
            first.replicaof("127.0.0.1", port)
        (new.directory / "dump.rdb").unlink(missing_ok=True)
        (old.directory / "dump.rdb").unlink(missing_ok=True)
        try:
            yield
        finally:
            self.primary, self._spare = new, old
            self._redirect()

    def _redirect(self) -> None:
        link = self._directory / "next.sock"
        link.symlink_to(self.primary.url.removeprefix("unix://"))
        link.replace(self._directory / self.path.name)


def _client(server: Redis) -> Any:
    return redis.Redis.from_url(server.url, socket_timeout=60)  # farm's own would refuse a replica
