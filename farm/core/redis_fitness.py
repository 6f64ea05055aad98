"""Whether a Redis can carry a farm at all."""

import logging
from collections.abc import Iterator
from typing import Any

from redis import Redis, RedisError, ResponseError
from redis.exceptions import NoPermissionError

from farm.core.errors import FarmError, Unfit
from farm.core.redis_client import connect, lasting_cause

logger = logging.getLogger(__name__)

_OLDEST = 7
# Every command that farm and Celery use, each with a key or a channel of the kind that it meets.
NEEDED = (
    *("INFO", "TIME", "PING", "EVALSHA 0 0", "SCRIPT LOAD return"),
    *("GET farm:x", "SET farm:x 1", "DEL farm:x", "EXISTS farm:x", "EXPIRE farm:x 1", "PEXPIRE farm:x 1"),
    *("HGET farm:x 1", "HMGET farm:x 1", "HGETALL farm:x", "HKEYS farm:x", "HSET farm:x 1 1", "HDEL farm:x 1"),
    *("XADD farm:x * 1 1", "XDEL farm:x 1", "XREAD STREAMS farm:x 0", "RPUSH farm:x 1", "BLPOP farm:x 1"),
    *("ZADD farm:x 1 1", "ZREM farm:x 1", "ZRANGEBYSCORE farm:x 0 0", "SMEMBERS farm:x"),
    *("LPUSH farm.x 1", "LLEN farm.x", "LRANGE farm.x 0 0", "BRPOP farm.x 1"),
    *("SADD _kombu.binding.farm.x 1", "SREM _kombu.binding.farm.x 1", "SISMEMBER _kombu.binding.farm.x 1"),
    *("ZCOUNT celery-taskset-meta-x 0 0", "ZRANGE celery-taskset-meta-x 0 0"),
    *("PUBLISH /0.farm.events/x 1", "PSUBSCRIBE /0.farm.pidbox"),
)


def objections_to_redis(redis: Redis) -> Iterator[Unfit]:
    if refused := _refused_commands(redis):
        yield Unfit(
            f"it does not let farm use {', '.join(refused)}",
            "rename no command of those, and give farm's user `~* &* +@all -@admin`",
        )
        return
    info = redis.info("server")
    if int(str(info.get("redis_version", 0)).partition(".")[0]) < _OLDEST:
        yield Unfit(f"version {info.get('redis_version')} is too old", f"upgrade to {_OLDEST} or later")
    elif "run_id" not in info:
        yield Unfit("its INFO has no run_id, by which farm notices a restart", "connect straight to a Redis server")
    elif (mode := info.get("redis_mode", "standalone")) != "standalone":
        yield Unfit(f"it runs in {mode} mode", "name a single primary, or an address that leads to it")


def require_fit_redis(redis: Redis) -> None:
    """Raises a `RedisError` only for what waiting may mend."""
    try:
        objection = next(map(str, objections_to_redis(redis)), None)
    except RedisError as error:
        if not (objection := lasting_cause(error)):
            raise
    if objection:
        raise FarmError(f"cannot use the Redis of FARM_REDIS_URL: {objection}")


def require_access(url: str) -> None:
    """A Redis that is merely away passes: workers wait for it."""
    try:
        with connect(url) as redis:
            require_fit_redis(redis)
    except RedisError as error:
        logger.warning("waiting for the Redis of FARM_REDIS_URL: %s", error)


def _refused_commands(redis: Redis) -> list[str]:
    """Redis judges each command as it joins a transaction, and this one is never carried out."""
    connection: Any = redis.connection_pool.get_connection()
    database = redis.get_connection_kwargs().get("db", 0)

    def is_refused() -> bool:
        try:
            connection.read_response()
        except ResponseError as error:  # a full Redis refuses them all, for now
            return isinstance(error, NoPermissionError) or any(it in str(error) for it in ("NOPERM", "unknown command"))
        return False

    try:
        for name in ("EXEC", "MULTI"):
            connection.send_command(name)
            if is_refused():
                return [name]
        commands = [it.replace("/0.", f"/{database}.").split() for it in NEEDED]
        connection.send_packed_command(connection.pack_commands(commands))
        return [command[0] for command in commands if is_refused()]
    finally:
        connection.disconnect()
        redis.connection_pool.release(connection)
