"""Carries each attempt's log, progress and last word to the coordinator, until they are acknowledged."""

import threading
import time
from functools import partial
from pathlib import Path
from typing import NoReturn

from redis import Redis, RedisError

from farm import limits
from farm.attempts import Progress
from farm.mail import send_report
from farm.messages import AttemptReport, Finished, HandedBack, Logged, LogPart, News, Progressed, Started
from farm.steps.liaison import Liaison
from farm.tasks.spool import Spool

_PART_BYTES = 256 * limits.KIB
_GATHER_SECONDS = 0.1
_RETRY_SECONDS = 0.1
_FIRST_RESEND_SECONDS = 1.0
_LAST_RESEND_SECONDS = 300.0
_NEVER = float("inf")


class Delivery:
    """What one attempt has to say. Only one part of its log is under way at a time, so Redis holds little of it."""

    def __init__(self, started: Started, spool: Spool) -> None:
        self.started, self.spool = started, spool
        self.liaison = Liaison()
        self.progress: Progressed | None = None  # never acknowledged, since the next and the last word repeat it
        self.progress_posted = True
        self.received = 0
        self.last_word: Finished | HandedBack | None = None
        self.posted = False  # the last word has reached Redis
        self.due = _NEVER
        self.patience = _FIRST_RESEND_SECONDS

    def next_report(self) -> AttemptReport | None:
        data = self.spool.read(self.received, _PART_BYTES)
        part = LogPart(offset=self.received, data=data) if data else None
        if self.last_word and self.spool.size - self.received <= _PART_BYTES:
            return self.last_word.model_copy(update={"log": part}) if part else self.last_word
        started = self.started
        return Logged(run=started.run, token=started.token, worker=started.worker, log=part) if part else None


class Courier:
    def __init__(self, redis: Redis, spool_directory: Path) -> None:
        self._redis, self._spool_directory = redis, spool_directory
        self._deliveries: dict[str, Delivery] = {}
        self._changed = threading.Condition()
        self._wakes_at = _NEVER

    def open(self, started: Started) -> Delivery:
        with self._changed:
            delivery = self._deliveries[started.token] = Delivery(started, Spool(self._spool_directory))
        delivery.liaison.report = partial(self._note_progress, delivery)
        return delivery

    def log(self, delivery: Delivery, text: str) -> None:
        delivery.spool.write(text)
        with self._changed:
            if delivery.due == _NEVER:
                self._schedule(delivery, _GATHER_SECONDS)

    def conclude(self, delivery: Delivery, last_word: Finished | HandedBack) -> None:
        delivery.spool.finish()
        with self._changed:
            delivery.last_word, delivery.patience = last_word, _FIRST_RESEND_SECONDS
        self._send(delivery)

    def on_log_received(self, token: str, size: int) -> None:
        with self._changed:
            if (delivery := self._deliveries.get(token)) and size > delivery.received and not delivery.posted:
                delivery.received, delivery.patience = size, _FIRST_RESEND_SECONDS
                behind = delivery.last_word or delivery.spool.size - size >= _PART_BYTES
                self._schedule(delivery, 0 if behind else _GATHER_SECONDS)

    def on_news(self, token: str, news: News) -> None:
        if delivery := self._deliveries.get(token):
            delivery.liaison.bring(news.messages, out_of_budget=news.out_of_budget)

    def on_acknowledged(self, token: str) -> None:
        with self._changed:
            if (delivery := self._deliveries.get(token)) and delivery.last_word:
                del self._deliveries[token]
                delivery.spool.close()

    def resend(self, token: str) -> None:
        with self._changed:
            if delivery := self._deliveries.get(token):
                delivery.progress_posted = False
                self._schedule(delivery, 0)

    def all_acknowledged(self) -> bool:
        return not self._deliveries

    def all_posted(self) -> bool:
        with self._changed:
            return all(delivery.posted for delivery in self._deliveries.values())

    def run(self) -> NoReturn:
        while True:
            for delivery in self._await_due():
                self._send(delivery)

    def _note_progress(self, delivery: Delivery, progress: Progress) -> None:
        with self._changed:
            started, serial = delivery.started, delivery.progress.serial + 1 if delivery.progress else 1
            delivery.progress = Progressed(
                run=started.run, token=started.token, worker=started.worker, serial=serial, progress=progress
            )
            delivery.progress_posted = False
            self._schedule(delivery, 0)

    def _await_due(self) -> list[Delivery]:
        with self._changed:
            while True:
                now = time.monotonic()
                self._wakes_at = min((delivery.due for delivery in self._deliveries.values()), default=_NEVER)
                if self._wakes_at <= now:
                    return [delivery for delivery in self._deliveries.values() if delivery.due <= now]
                self._changed.wait(None if self._wakes_at == _NEVER else self._wakes_at - now)

    def _send(self, delivery: Delivery) -> None:
        with self._changed:
            report = delivery.next_report()
            self._schedule(delivery, delivery.patience if report else _NEVER)
            progress, delivery.progress_posted = None if delivery.progress_posted else delivery.progress, True
            if report:
                delivery.patience = min(2 * delivery.patience, _LAST_RESEND_SECONDS)
        try:
            for it in filter(None, (progress, report)):
                send_report(self._redis, it)
            delivery.posted |= isinstance(report, Finished | HandedBack)
        except RedisError:
            with self._changed:
                delivery.patience, delivery.progress_posted = _FIRST_RESEND_SECONDS, False
                self._schedule(delivery, _RETRY_SECONDS)

    def _schedule(self, delivery: Delivery, seconds: float) -> None:
        delivery.due = time.monotonic() + seconds
        if delivery.due < self._wakes_at:
            self._changed.notify()
