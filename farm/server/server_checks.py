"""Checks of Postgres, Redis and the durable directory."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from redis import Redis, RedisError, ResponseError
from sqlalchemy import Engine, func, select
from sqlalchemy.exc import DBAPIError

from farm.coordinator.journal.database import cause_of, open_database
from farm.coordinator.journal.fitness import objections_to_postgres
from farm.core import limits
from farm.core.model.doctor import Examination, Finding, broken, ok, warning
from farm.core.redis_client import connect, lasting_cause
from farm.core.redis_failover import IsReplica
from farm.core.redis_fitness import objections_to_redis
from farm.core.settings import Settings

_LITTLE_ROOM = 1024 * limits.MIB
_NO_ROOM = 64 * limits.MIB


def check_postgres(database: Engine) -> Iterator[Finding]:
    names = ("server_version_num", "fsync", "synchronous_commit")
    try:
        if unfit := [broken("postgres", it.cause, it.remedy) for it in objections_to_postgres(database)]:
            yield from unfit
            return
        with database.connect() as connection:
            number, *switches = connection.execute(select(*map(func.current_setting, names))).one()
    except DBAPIError as error:
        yield broken("postgres", cause_of(error), "start Postgres, or correct the coordinator's FARM_DATABASE_URL")
        return
    major, minor = divmod(int(number), 10_000)
    yield ok("postgres", f"version {major}.{minor}")
    for name, value in zip(names[1:], switches, strict=True):
        if value == "off":
            detail = f"{name} is off, so a crash can lose steps that were reported as finished"
            yield broken("postgres", detail, f"set {name} = on, for the server, the database and farm's user")


def check_redis(redis: Redis) -> Iterator[Finding]:
    try:
        if unfit := [broken("redis", it.cause, it.remedy) for it in objections_to_redis(redis)]:
            yield from unfit
            return
        info = redis.info()
        redis.set("farm:trial", 1, px=1)  # one that is full, or cannot save, still answers
    except RedisError as error:
        yield unusable_redis("redis", error)
        return
    version, policy = str(info["redis_version"]), info.get("maxmemory_policy", "noeviction")
    yield ok("redis", f"version {version}")
    if policy != "noeviction":
        detail = f"its eviction policy is {policy}, so it may drop leases and queues when it is full"
        yield (broken if info.get("maxmemory") else warning)("redis", detail, "set maxmemory-policy noeviction")


def unusable_redis(check: str, error: RedisError) -> Finding:
    if isinstance(error, IsReplica):
        return broken(check, str(error), "have the address in FARM_REDIS_URL lead to the primary")
    if isinstance(error, ResponseError) and not lasting_cause(error):
        return broken(check, f"it refuses farm: {error}", "mend that, and farm goes on by itself")
    return broken(check, lasting_cause(error) or str(error), "start Redis, or correct FARM_REDIS_URL")


def identity_of(redis: Redis) -> str:
    server = redis.info("server")["run_id"]
    return f"{server}/{redis.get_connection_kwargs().get('db', 0)}"


def check_servers_of_shell(settings: Settings, examination: Examination | None) -> Iterator[Finding]:
    """`farm doctor` calls it on its own host. Without the coordinator's word, this is all that can be learnt."""
    if settings.database_url and not examination:
        yield from check_postgres(open_database(settings.database_url))
    if not settings.redis_url:
        return
    with connect(settings.redis_url) as redis:
        if not examination:
            yield from check_redis(redis)
        elif examination.redis:
            try:
                same = identity_of(redis) == examination.redis
            except RedisError as error:
                yield unusable_redis("settings", error)
                return
            if same:
                yield ok("redis", "FARM_REDIS_URL names the coordinator's")
            else:
                detail = "FARM_REDIS_URL names another server or database number than the coordinator's"
                yield broken("redis", detail, "set it to the coordinator's, or workers started here get no steps")


def check_disk(home: Path) -> Iterator[Finding]:
    for directory in (home / "logs", home / "snapshots.git"):  # either may be a mount of its own
        try:
            with tempfile.TemporaryFile(dir=directory, buffering=0) as trial:
                trial.write(b"farm")
            free = shutil.disk_usage(directory).free
        except OSError as error:
            remedy = "give the coordinator's user a writable directory there, with room in it"
            yield broken("disk", f"the coordinator cannot write to {directory}: {error.strerror}", remedy)
            continue
        detail = f"{directory} is writable, with {free // limits.MIB:,} MiB free"
        if free < _LITTLE_ROOM:
            yield (broken if free < _NO_ROOM else warning)("disk", detail, "run `farm gc`, or enlarge the disk")
        else:
            yield ok("disk", detail)
