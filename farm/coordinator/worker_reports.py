"""Workers' reports: threads take them from Redis, the loop reads them, and each is owed a reply after the commit."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from celery import Celery
from pydantic import TypeAdapter, ValidationError
from redis import Redis, RedisError

from farm.coordinator.logs import LogStore
from farm.coordinator.runs import Runs
from farm.core.model.messages import (
    AttemptMessage,
    CoordinatorMessage,
    Finished,
    HandedBack,
    Logged,
    Progressed,
    RosterChanged,
    Started,
    WorkerMessage,
)
from farm.tasks.chords import ChordBody, consume_joins
from farm.tasks.transport import StreamEntry, read_reports

logger = logging.getLogger(__name__)


_REPORT: TypeAdapter[WorkerMessage] = TypeAdapter(WorkerMessage)


REPORTS_AT_ONCE = 200
_ONE_ATTEMPTS_REPORTS = 2
_GATHER_SECONDS = 0.02
_RETRY_SECONDS = 0.1


@dataclass
class Replies:
    # By worker id.
    messages: defaultdict[str, CoordinatorMessage] = field(default_factory=lambda: defaultdict(CoordinatorMessage))
    read: list[bytes] = field(default_factory=list)  # ids in the stream


class ReportReader:
    def __init__(self, runs: Runs, logs: LogStore) -> None:
        self._runs, self._logs = runs, logs
        self.owed = Replies()
        self.roster_changed = False
        self._log_errors: dict[tuple[str, str], str] = {}  # by run and token, of attempts that are out

    def read(self, entries: Iterable[StreamEntry]) -> None:
        for id, text in entries:
            self.owed.read.append(id)
            try:
                report = _REPORT.validate_json(text)
            except ValidationError as error:
                logger.error("dropping a report that cannot be read: %s", error.errors()[0]["msg"])
                continue
            if isinstance(report, RosterChanged):
                self.roster_changed = True
            else:
                self._read_one(report)

    def take_replies(self) -> Replies:
        owed, self.owed = self.owed, Replies()
        return owed

    def _read_one(self, report: AttemptMessage) -> None:
        if isinstance(report, Logged):
            self._store_log(report)
            self.owed.messages[report.worker.id].log_sizes[report.token] = report.log.offset + len(report.log.data)
            return
        if not isinstance(report, Started | Progressed):
            self._store_log(report)
            # Repeated and stale ones too, or the worker would hold on to them for ever.
            self.owed.messages[report.worker.id].acknowledged.append(report.token)
            error = self._log_errors.pop((report.run, report.token), None)
            if error and isinstance(report, Finished):
                report = report.model_copy(update={"outcome": report.outcome.model_copy(update={"log_error": error})})
        if run := self._runs.find(report.run):
            self._runs.apply(run, report)

    def _store_log(self, report: Logged | Finished | HandedBack) -> None:
        run = self._runs.live.get(report.run)
        # A log that has lost a part ends there, and says so.
        is_wanted = run and report.token in run.open and (report.run, report.token) not in self._log_errors
        if report.log and is_wanted and (error := self._logs.write(report.run, report.token, report.log)):
            self._log_errors = {key: it for key, it in self._log_errors.items() if key[0] in self._runs.live}
            self._log_errors[report.run, report.token] = error
        if isinstance(report, Finished) and report.outcome.reason != "success" and run and report.token in run.open:
            step = run.steps[run.open[report.token].step]
            if step.check and step.taken:  # a check is not listed among the attempts, so nobody would find its log
                heading = f"[farm] After the merge, the gates of {step.check.gates_of} failed:"
                self._logs.append(run.id, step.taken[-1], heading, run.open[report.token])


class Listeners:
    def __init__(self, redis: Redis, app: Celery, deliver: Callable[[list[StreamEntry] | ChordBody], None]) -> None:
        self._redis, self._app, self._deliver = redis, app, deliver
        self._closed = threading.Event()
        self._room = threading.Semaphore(2)  # reports wait in Redis, not in this process

    def start(self) -> None:
        for listen in (self._for_reports, self._for_joins):
            threading.Thread(target=listen, name=listen.__name__, daemon=True).start()

    def make_room(self) -> None:
        """The loop has dealt with one delivery of reports."""
        self._room.release()

    def close(self) -> None:
        self._closed.set()
        self._room.release()

    def _for_reports(self) -> None:
        after = b"0"
        while not self._closed.is_set():
            try:
                entries = read_reports(self._redis, after, REPORTS_AT_ONCE, block_ms=1000)
            except RedisError:
                entries = []
                self._closed.wait(_RETRY_SECONDS)
            # After a pause it starts from the top, since another Redis may number its reports lower.
            after = entries[-1][0] if entries else b"0"
            if entries:
                self._room.acquire()
                self._deliver(entries)
            if _ONE_ATTEMPTS_REPORTS < len(entries) < REPORTS_AT_ONCE:
                # With much going on, larger groups save more than this wait costs. A lone chain never waits.
                self._closed.wait(_GATHER_SECONDS)

    def _for_joins(self) -> None:
        while not self._closed.is_set():
            try:
                consume_joins(self._app, self._deliver, lambda: not self._closed.is_set())
            except Exception as error:  # bodies are only hints, and the loop itself reports an outage
                logger.debug("not hearing chords' bodies: %r", error)
                self._closed.wait(10 * _RETRY_SECONDS)
