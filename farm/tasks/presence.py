"""Workers announce themselves in Redis, and learn there what the live runs need."""

from collections.abc import Iterable

from redis import Redis, RedisError

from farm.core.model.messages import RosterChanged
from farm.core.model.roster import Needs, Worker
from farm.core.redis_client import Script

ANNOUNCE_SECONDS = 0.5
_SILENT_AFTER_MS = 3000
_FORGOTTEN_AFTER_MS = 2 * 3600 * 1000  # past the longest lease

_ANNOUNCE = f"""
local now = now_ms()
redis.call('ZADD', 'farm:workers:seen', now, ARGV[1])
if redis.call('HSET', 'farm:workers', ARGV[1], ARGV[2]) == 1 or ARGV[3] == '1' then report(ARGV[4]) end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', 'farm:workers:seen', 0, now - {_FORGOTTEN_AFTER_MS})) do
    redis.call('ZREM', 'farm:workers:seen', id)
    redis.call('HDEL', 'farm:workers', id)
end
return redis.call('SMEMBERS', 'farm:needs')
"""

_WORKERS = """
redis.call('DEL', 'farm:nothing')  -- a replica refuses it, or the API, which only reads, would stay with an old primary
local now, found = now_ms(), {}
local seen = redis.call('ZRANGEBYSCORE', 'farm:workers:seen', now - ARGV[1], '+inf', 'WITHSCORES')
for i = 1, #seen, 2 do
    table.insert(found, {now - seen[i + 1], redis.call('HGET', 'farm:workers', seen[i])})
end
return found
"""

_ASK_FOR = """
lead(ARGV[1])
redis.call('DEL', 'farm:needs')
redis.call('SET', 'farm:leading', 1, 'PX', 2000)
for i = 2, #ARGV do redis.call('SADD', 'farm:needs', ARGV[i]) end
"""


class Presence:
    def __init__(self, redis: Redis) -> None:
        self._announce, self._workers = Script(redis, _ANNOUNCE), Script(redis, _WORKERS)
        self._redis, self._ask_for = redis, Script(redis, _ASK_FOR)

    def announce(self, worker: Worker, *, changed: bool) -> list[Needs]:
        """Returns what the steps of live runs need."""
        wanted = self._announce(worker.id, worker.model_dump_json(), int(changed), RosterChanged().model_dump_json())
        return [Needs.from_json(needs) for needs in wanted]

    def workers(self, within_ms: int) -> dict[str, Worker]:
        found = {}
        for age_ms, announcement in self._workers(within_ms):
            worker = Worker.model_validate_json(announcement)
            if age_ms > _SILENT_AFTER_MS and worker.state != "stopped":
                worker = worker.model_copy(update={"state": "silent"})
            found[worker.id] = worker
        return found

    def a_coordinator_leads(self) -> bool:
        try:
            return bool(self._redis.exists("farm:leading"))
        except RedisError:
            return False

    def ask_for(self, term: int, wanted: Iterable[Needs]) -> None:
        self._ask_for(term, *(needs.to_json() for needs in wanted))
