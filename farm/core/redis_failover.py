"""Connections that leave a Redis which has become a replica, since its address now leads to the new primary."""

import time
from functools import cache
from typing import Any, TypeVar

from redis import ConnectionError, ConnectionPool, ResponseError
from redis.exceptions import MasterDownError, ReadOnlyError

_Pool = TypeVar("_Pool", bound=ConnectionPool)

_demoted_at = 0.0  # when any connection of this process last learnt of it


class IsReplica(ConnectionError):
    def __init__(self) -> None:
        super().__init__("it is a replica, and takes no writes")


def following_the_primary(pool: _Pool) -> _Pool:
    """Call it before the pool has made a connection."""
    pool.connection_class = _following(pool.connection_class)
    return pool


@cache
def _following(kind: Any) -> Any:
    class Following(kind):  # type: ignore[misc]
        _connected_at = 0.0

        def on_connect_check_health(self, *arguments: Any, **options: Any) -> None:
            self._connected_at = time.monotonic()
            super().on_connect_check_health(*arguments, **options)
            if (self.handshake_metadata or {}).get(b"role") == b"replica":
                raise IsReplica

        def can_read(self, *arguments: Any, **options: Any) -> Any:
            """The pool asks before it hands one out, and connects anew. One that only reads would never learn."""
            if self._connected_at < _demoted_at:
                raise IsReplica
            return super().can_read(*arguments, **options)

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            global _demoted_at
            try:
                return super().read_response(*arguments, **options)
            except ResponseError as error:
                if not isinstance(error, ReadOnlyError | MasterDownError) and "master -> replica" not in str(error):
                    raise
                _demoted_at = time.monotonic()
                self.disconnect()
                raise IsReplica from None

    return Following
