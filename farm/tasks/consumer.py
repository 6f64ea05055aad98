"""Celery's worker, run inside farm's: it consumes the queues and calls the attempt task on a thread for each slot."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from celery import Celery, bootsteps
from celery.app.trace import setup_worker_optimizations
from celery.worker import state as celery_state
from celery.worker.consumer import Consumer as CeleryConsumer
from kombu.transport.redis import Channel as RedisChannel

from farm.tasks.app import ATTEMPT_TASK
from farm.tasks.attempt import AttemptRunner

_EVENT_BATCH_SECONDS = 0.25
_EVENT_BATCH_SIZE = 1000
_LEAVING_SECONDS = 3
_PROBATION_SECONDS = 1.5  # longer than one wait for a message


class _BatchingConsumer(CeleryConsumer):  # type: ignore[misc]
    """Sends Flower's events in batches. One at a time, they are a fifth of a worker's work on short steps."""

    def on_send_event_buffered(self) -> None:
        pass

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        if self.event_dispatcher:
            self.event_dispatcher.buffer_limit = _EVENT_BATCH_SIZE
        hub.call_repeatedly(_EVENT_BATCH_SECONDS, self.flush_events)

    def flush_events(self) -> None:
        if self.event_dispatcher:
            self.event_dispatcher.flush()


class Consumer:
    def __init__(
        self, app: Celery, node_name: str, slots: AttemptRunner, queues: Iterable[str], on_change: Callable[[], None]
    ) -> None:
        self._app = app
        self._connected: Any = None  # Celery's consumer, while it has a connection
        self._proven_at = 0.0
        self._ended = threading.Event()

        def attempt(*, run: str, token: str, **_for_flower: str) -> str:
            return slots.attempt(run, token)

        def note_connection(consumer: Any) -> None:
            if consumer and consumer.restart_count:
                self._proven_at = time.monotonic() + _PROBATION_SECONDS
            self._connected = consumer
            on_change()

        class ConnectionWatch(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                note_connection(consumer)

            def stop(self, consumer: Any) -> None:
                note_connection(None)

        # Kombu would put running attempts' messages back when a connection is lost, or else dump them to a file.
        RedisChannel.do_restore = False
        app.task(name=ATTEMPT_TASK, shared=False, typing=False)(attempt)
        app.steps["consumer"].add(ConnectionWatch)
        setup_worker_optimizations(app, node_name)  # as `celery worker` does
        self._controller = app.WorkController(
            hostname=node_name,
            concurrency=slots.count,
            queues=list(queues),
            consumer_cls=_BatchingConsumer,
            without_mingle=True,
            without_gossip=True,
        )

    @property
    def connected(self) -> bool:
        """A connection that replaces a lost one counts only once it has lasted, or a flapping one would."""
        return self._connected is not None and time.monotonic() >= self._proven_at

    @property
    def consumes_nothing(self) -> bool:
        return not (self._connected and self._app.amqp.queues.consume_from)

    @property
    def takes_nothing(self) -> bool:
        """It consumes no queue, and holds no message that has yet to reach a slot."""
        return self.consumes_nothing and not celery_state.reserved_requests

    def run(self) -> None:
        try:
            self._controller.start()
        finally:
            self._ended.set()

    def consume_only(self, queues: set[str]) -> None:
        """Takes effect soon, or not at all if the connection is lost: call it again."""
        if consumer := self._connected:
            consumed = set(self._app.amqp.queues.consume_from)
            for queue in queues - consumed:
                consumer.call_soon(consumer.add_task_queue, queue)
            for queue in consumed - queues:
                consumer.call_soon(consumer.cancel_task_queue, queue)

    def stop(self, *, hastily: bool) -> None:
        """Celery sits out its last wait for a message, and puts back what that brings. Haste would lose it."""
        told = threading.Event()

        def take_leave(consumer: _BatchingConsumer) -> None:
            celery_state.should_stop = 0  # the exit code that Celery's loop looks for
            consumer.flush_events()
            if consumer.heart:
                consumer.heart.stop()  # which says that the worker is offline
            told.set()

        if consumer := self._connected:
            consumer.call_soon(take_leave, consumer)
            (told if hastily else self._ended).wait(_LEAVING_SECONDS)
