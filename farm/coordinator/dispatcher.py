"""Grants and publishes committed attempts, a slice at a time, so that reports are never kept waiting."""

import logging
import time
from collections import deque

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from farm.coordinator.reaper import Reaper
from farm.engine.decision import Send
from farm.engine.orders import order_for
from farm.engine.state import RunState
from farm.leases import Grantor
from farm.tasks.chords import Call, Join, publish_chord, publish_task

logger = logging.getLogger(__name__)

_SLICE_SECONDS = 0.02


class Dispatcher:
    def __init__(self, app: Celery, grantor: Grantor, reaper: Reaper) -> None:
        self._app, self._grantor, self._reaper = app, grantor, reaper
        self.backlog: deque[Send] = deque()

    def work(self) -> None:
        """If granting fails, the wave stays first in line. Nobody has heard of its tokens, so it may be tried again."""
        until = time.monotonic() + _SLICE_SECONDS
        while self.backlog and time.monotonic() < until:
            self._send(self.backlog[0])
            self.backlog.popleft()

    def repeat(self, run: RunState, token: str) -> None:
        """Only the message: the grant is still there."""
        logger.info("repeating the message for attempt %s", token)
        self._publish(run, [token], None)

    def _send(self, wave: Send) -> None:
        run = wave.run
        current = [token for token in wave.tokens if token in run.open]
        orders = {} if run.halted else {token: order_for(run, token).model_dump_json() for token in current}
        epoch = self._grantor.grant(orders)
        self._reaper.watch(run, current, epoch)
        if orders:
            self._publish(run, current, wave.join)

    def _publish(self, run: RunState, tokens: list[str], join: int | None) -> None:
        attempts = [run.open[token] for token in tokens]
        calls = [Call(run.start.flow.name, run.id, run.steps[it.step].id, it.token, it.queue) for it in attempts]
        try:
            if join is None:
                publish_task(self._app, calls[0])
            else:
                publish_chord(self._app, calls, Join(run.id, join))
        except (OperationalError, RedisError, OSError) as error:
            logger.warning("could not publish %d attempts, which will be sent again: %s", len(calls), error)
