"""Attempts go out as Celery tasks and chords, and chords' bodies come back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from celery import Celery, chord

from farm.tasks.app import ATTEMPT_TASK, JOIN_TASK, JOINS_QUEUE


@dataclass(frozen=True)
class Call:
    """An attempt's message. It only points at the grant, which holds the order; the names are for Flower."""

    flow: str
    run: str
    step: str
    token: str
    queue: str

    @property
    def options(self) -> dict[str, Any]:
        names = {"flow": self.flow, "run": self.run, "step": self.step}
        return {
            "kwargs": names | {"token": self.token},
            "argsrepr": "()",
            "kwargsrepr": repr(names),
            "task_id": self.token,
            "queue": self.queue,
            "declare": [],  # a Redis queue is a list, which needs no declaring
            "ignore_result": True,
        }


@dataclass(frozen=True)
class Join:
    """A chord's body. It can come early, twice or never, so it is a reason to look, and decides nothing."""

    run: str
    join: int


def publish_task(app: Celery, call: Call) -> None:
    app.send_task(ATTEMPT_TASK, **call.options)


def publish_chord(app: Celery, calls: Sequence[Call], join: Join) -> None:
    header = [app.signature(ATTEMPT_TASK, **call.options) for call in calls]
    body = app.signature(JOIN_TASK, kwargs={"run": join.run, "join": join.join}, queue=JOINS_QUEUE, immutable=True)
    chord(header, body, app=app).apply_async()


def consume_joins(app: Celery, on_join: Callable[[Join], None], keep_going: Callable[[], bool]) -> None:
    def on_body(body: Any, _: Any) -> None:
        match body:
            case [_, {"run": str(run), "join": int(join)}, _]:
                on_join(Join(run, join))

    with (
        app.connection_for_read() as connection,
        connection.ensure_connection(max_retries=0).Consumer(
            [app.amqp.queues[JOINS_QUEUE]], callbacks=[on_body], accept=["json"], no_ack=True
        ),
    ):
        while keep_going():
            with suppress(TimeoutError):
                connection.drain_events(timeout=1)
