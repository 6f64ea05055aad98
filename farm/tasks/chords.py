"""Attempts go out as Celery tasks and chords, and chords' bodies come back."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from celery import Celery, uuid
from pydantic_core import to_json
from redis import Redis

from farm.core.redis_client import Script
from farm.tasks.app import ATTEMPT_TASK, JOIN_TASK, JOINS_QUEUE

_CHORD_SECONDS = 24 * 3600  # as long as Celery keeps its count

_PUBLISH = """
lead(ARGV[1])
local first_message = 4 + ARGV[3]
for i = 4, first_message - 1, 2 do redis.call('SET', ARGV[i], ARGV[i + 1], 'EX', ARGV[2]) end
for i = first_message, #ARGV, 2 do redis.call('LPUSH', ARGV[i], ARGV[i + 1]) end
"""

_LENGTHS = """
lead(ARGV[1])
local lengths = {}
for i = 2, #ARGV do lengths[i - 1] = redis.call('LLEN', ARGV[i]) end
return lengths
"""

_EMPTY = """
lead(ARGV[1])
local tokens = {}
for i = 2, #ARGV do
    local messages = redis.call('LRANGE', ARGV[i], 0, -1)
    redis.call('DEL', ARGV[i])
    for n = #messages, 1, -1 do
        local is_read, token = pcall(function() return cjson.decode(messages[n]).headers.id end)
        if is_read and type(token) == 'string' then table.insert(tokens, token) end
    end
end
return tokens
"""


@dataclass(frozen=True)
class ChordBody:
    """A chord's body. It can come early, twice or never, so it is a reason to look, and decides nothing."""

    run: str
    join: int


@dataclass(frozen=True)
class Chord:
    """Its members are published as slots come free, each with a copy of the body."""

    body: ChordBody
    tokens: Sequence[str]
    id: str = field(default_factory=uuid)


@dataclass(frozen=True)
class Call:
    """An attempt's message. It only points at the grant, which holds the order; the names are for Flower."""

    flow: str
    run: str
    step: str
    token: str
    queue: str
    chord: Chord | None = None


def _message(app: Celery, call: Call, **membership: Any) -> bytes:
    """As Celery and kombu would send it, at a fifth of their cost."""
    names = {"flow": call.flow, "run": call.run, "step": call.step}
    task = app.amqp.create_task_message(
        call.token,
        ATTEMPT_TASK,
        kwargs=names | {"token": call.token},
        argsrepr="()",
        kwargsrepr=repr(names),
        ignore_result=True,
        origin="farm",
        **membership,
    )
    delivery = {"delivery_info": {"exchange": "", "routing_key": call.queue}, "delivery_tag": token_hex(16)}
    return to_json(
        {
            "body": b64encode(to_json(task.body)),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": task.headers,
            "properties": task.properties | delivery | {"body_encoding": "base64", "delivery_mode": 2, "priority": 0},
        }
    )


class Queues:
    """The coordinator's side of Celery's queues, each of which is a list. Each call is fenced by its term."""

    def __init__(self, app: Celery, redis: Redis, term: int) -> None:
        self._app, self._term = app, term
        self._publish, self._lengths, self._empty = (Script(redis, it) for it in (_PUBLISH, _LENGTHS, _EMPTY))

    def publish(self, calls: Sequence[Call]) -> None:
        """What `celery.chord` does, but for copying and freezing every signature, which costs more than sending it."""
        app, sizes, messages = self._app, list[bytes | int](), list[str | bytes]()
        chords = {it.chord.id: it.chord for it in calls if it.chord}
        bodies = {id: self._signature(chord.body) for id, chord in chords.items()}
        for call in calls:
            membership: dict[str, Any] = {}
            if chord := call.chord:
                if not (index := chord.tokens.index(call.token)):
                    sizes += app.backend.get_key_for_group(chord.id, ".s"), len(chord.tokens)
                membership = {"group_id": chord.id, "group_index": index, "chord": bodies[chord.id]}
            messages += call.queue, _message(app, call, **membership)
        self._publish(self._term, _CHORD_SECONDS, len(sizes), *sizes, *messages)

    def lengths(self, queues: Collection[str]) -> Counter[str]:
        return Counter(dict(zip(queues, self._lengths(self._term, *queues), strict=True)))

    def empty(self, queues: Collection[str]) -> list[str]:
        """Returns the tokens of their messages, the oldest first."""
        return [token.decode() for token in self._empty(self._term, *queues)]

    def _signature(self, body: ChordBody) -> dict[str, Any]:
        names = {"run": body.run, "join": body.join}
        return dict(self._app.signature(JOIN_TASK, kwargs=names, queue=JOINS_QUEUE, immutable=True))


def consume_joins(app: Celery, on_join: Callable[[ChordBody], None], keep_going: Callable[[], bool]) -> None:
    def on_body(body: Any, _: Any) -> None:
        match body:
            case [_, {"run": str(run), "join": int(join)}, _]:
                on_join(ChordBody(run, join))

    with (
        app.connection_for_read() as connection,
        connection.ensure_connection(max_retries=0).Consumer(
            [app.amqp.queues[JOINS_QUEUE]], callbacks=[on_body], accept=["json"], no_ack=True
        ),
    ):
        while keep_going():
            with suppress(TimeoutError):
                connection.drain_events(timeout=1)
