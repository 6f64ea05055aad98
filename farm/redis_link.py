"""A connection to Redis, and the Lua that the scripts of both sides share."""

from typing import Any

from redis import Redis, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from farm.errors import FarmError

REPORTS = "farm:reports"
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


class Deposed(Exception):
    """Another coordinator has taken the lead."""


def connect(url: str, timeout: float = 5) -> Redis:
    # No retries in the client: each caller knows whether its call may be repeated, and how soon.
    try:
        return Redis.from_url(url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=Retry(NoBackoff(), 0))
    except ValueError:
        raise FarmError(
            "FARM_REDIS_URL is not a Redis URL; write redis://host:6379/0, rediss://… or unix:///path/to/socket"
        ) from None


class Script:
    """Lua that Redis runs as one step."""

    def __init__(self, redis: Redis, source: str) -> None:
        self._script = redis.register_script(_PRELUDE + source)

    def __call__(self, *arguments: str | bytes | int) -> Any:
        try:
            return self._script(args=arguments)
        except ResponseError as error:
            if "DEPOSED" in str(error):
                raise Deposed from error
            raise
