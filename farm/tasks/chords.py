"""Attempts go out as Celery tasks and chords, and chords' bodies come back."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from celery import Celery, uuid
from kombu.exceptions import BatchPublishError
from redis import Redis, RedisError

from farm.core.redis_client import Script
from farm.tasks.app import ATTEMPT_TASK, JOIN_TASK, JOINS_QUEUE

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


def publish(app: Celery, calls: Sequence[Call]) -> None:
    """It tries twice, since a connection may have died unnoticed. Without its grant, a second copy does nothing."""
    try:
        _publish_once(app, calls)
    except (BatchPublishError, RedisError):
        _publish_once(app, calls)


def _publish_once(app: Celery, calls: Sequence[Call]) -> None:
    """What `celery.chord` does, but for copying and freezing every signature, which costs more than sending it."""
    chords = {it.chord.id: it.chord for it in calls if it.chord}
    bodies = {id: _signature(app, chord.body) for id, chord in chords.items()}
    with app.producer_or_acquire() as producer, producer.batch():
        for call in calls:
            if not (chord := call.chord):
                _send(app, producer, call)
                continue
            if not (index := chord.tokens.index(call.token)):
                app.backend.set_chord_size(chord.id, len(chord.tokens))
            _send(app, producer, call, group_id=chord.id, group_index=index, chord=bodies[chord.id])


def _signature(app: Celery, body: ChordBody) -> dict[str, Any]:
    names = {"run": body.run, "join": body.join}
    return dict(app.signature(JOIN_TASK, kwargs=names, queue=JOINS_QUEUE, immutable=True))


def _send(app: Celery, producer: Any, call: Call, **membership: Any) -> None:
    names = {"flow": call.flow, "run": call.run, "step": call.step}
    message = app.amqp.create_task_message(
        call.token,
        ATTEMPT_TASK,
        kwargs=names | {"token": call.token},
        argsrepr="()",
        kwargsrepr=repr(names),
        ignore_result=True,
        **membership,
    )
    # A Redis queue is a list, which needs no declaring.
    producer.publish(message.body, routing_key=call.queue, headers=message.headers, **message.properties)


class Queues:
    """The coordinator's view of the messages that no worker has taken. Each call is fenced by its term."""

    def __init__(self, redis: Redis, term: int) -> None:
        self._term, self._lengths, self._empty = term, Script(redis, _LENGTHS), Script(redis, _EMPTY)

    def lengths(self, queues: Collection[str]) -> Counter[str]:
        return Counter(dict(zip(queues, self._lengths(self._term, *queues), strict=True)))

    def empty(self, queues: Collection[str]) -> list[str]:
        """Returns the tokens of their messages, the oldest first."""
        return [token.decode() for token in self._empty(self._term, *queues)]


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
