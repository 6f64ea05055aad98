"""A connection to Redis, and the Lua that the scripts of both sides share."""

import os
import ssl
import threading
import time
from typing import Any

from redis import AuthenticationError, ConnectionPool, Redis, RedisError, ResponseError, UnixDomainSocketConnection
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from farm.core.errors import FarmError
from farm.core.redis_failover import following_the_primary
from farm.core.urls import with_password_escaped

REPORTS = "farm:reports"

_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_WANTS_CLIENT_CERTIFICATE = ("TLSV13_ALERT_CERTIFICATE_REQUIRED", "TLSV1_ALERT_UNKNOWN_CA")
TERM = "farm:term"

_PRELUDE = f"""
local function now_ms()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function server_id()
    return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
end

local function report(json)
    redis.call('XADD', '{REPORTS}', '*', 'report', json)
end

-- Every script of the coordinator's calls this first.
local function lead(term)
    if tonumber(redis.call('GET', '{TERM}') or 0) > tonumber(term) then
        error({{err = 'DEPOSED a later coordinator leads'}})
    end
    redis.pcall('SET', '{TERM}', term)  -- a full Redis refuses this, and must still let the caller make room
end
"""

_FRESH_SECONDS = 0.1  # for how long a thread trusts the connection that it holds


class LeadLost(Exception):
    """Another coordinator has taken the lead."""


def read_url(url: str) -> dict[str, Any]:
    """The options of a connection. It admits only those that farm's own client and Celery's can both be given."""
    try:
        options: dict[str, Any] = parse_url(with_password_escaped(url))  # type: ignore[no-untyped-call]
    except ValueError:
        raise FarmError(
            "FARM_REDIS_URL is not a Redis URL; write redis://:password@host:6379/0, rediss://… or unix:///path/to/socket"
        ) from None
    kind = options.pop("connection_class", None)
    if kind is UnixDomainSocketConnection:
        if not options.get("path") or options.keys() - {"path", "db"}:
            # Celery would print such a URL whole, password and all.
            raise FarmError("FARM_REDIS_URL: unix:// takes a path and ?db= alone; for a password, use redis://")
        return options
    if options.keys() - {"host", "port", "db", "username", "password", *(_TLS_OPTIONS if kind else ())}:
        raise FarmError(
            "FARM_REDIS_URL has an option that farm cannot use; "
            f"it takes db and, after rediss://, {', '.join(_TLS_OPTIONS)}"
        )
    if kind:
        options = {"ssl_cert_reqs": "required", "ssl_check_hostname": options.get("ssl_cert_reqs") != "none"} | options
        if options["ssl_cert_reqs"] not in ("required", "none"):
            raise FarmError("FARM_REDIS_URL: ssl_cert_reqs is `required` or `none`")
        for name in _TLS_FILES:
            if name in options and not os.access(options[name], os.R_OK):
                raise FarmError(f"FARM_REDIS_URL: cannot read {options[name]}, which {name} names")
    return {"host": "localhost", "port": 6379} | options


def connect(url: str, timeout: float = 5) -> Redis:
    options = read_url(url)
    redis = Redis(
        unix_socket_path=options.pop("path", None),
        ssl="ssl_cert_reqs" in options,
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        max_connections=2**31,  # the threads are the limit, and a worker may have more than redis-py's 100
        retry=Retry(NoBackoff(), 0),  # each caller knows whether its call may be repeated, and how soon
        **options,
    )
    following_the_primary(redis.connection_pool)
    return redis


def lasting_cause(error: RedisError) -> str | None:
    """The cause and its remedy, unless waiting may mend it."""
    if isinstance(error, AuthenticationError | NoPermissionError):
        return "it refused the user or password; correct them in the URL, where a % is written %25"
    if isinstance(error.__context__, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.__context__.verify_message}); use the host name that the "
            "certificate has, and name its authority with ?ssl_ca_certs=FILE"
        )
    if isinstance(error.__context__, ssl.SSLError) and error.__context__.reason in _WANTS_CLIENT_CERTIFICATE:
        return "it wants a client certificate that it trusts; name one with ?ssl_certfile=FILE&ssl_keyfile=FILE"
    return None


class Script:
    """Lua that Redis runs as one step."""

    def __init__(self, redis: Redis, source: str) -> None:
        self._script = redis.register_script(_PRELUDE + source)

    def __call__(self, *arguments: str | bytes | int) -> Any:
        try:
            return self._script(args=arguments)
        except ResponseError as error:
            if "DEPOSED" in str(error):
                raise LeadLost from error
            raise


class _Held(threading.local):
    connection: Any = None
    fresh_until = 0.0


class StickyPool:
    """Lets each thread keep its connection, since fetching one from the pool costs more than a call.

    Only for threads that last, since one that ends does not give its connection back.
    """

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool, self._held = pool, _Held()

    def get_connection(self) -> Any:
        held = self._held
        if time.monotonic() >= held.fresh_until:
            # After a pause it goes through the pool, which finds out whether Redis has hung up meanwhile.
            stale, held.connection = held.connection, None
            if stale:
                self._pool.release(stale)
            held.connection = self._pool.get_connection()
        return held.connection

    def release(self, _: Any) -> None:
        self._held.fresh_until = time.monotonic() + _FRESH_SECONDS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)
