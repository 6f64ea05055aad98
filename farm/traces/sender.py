"""The periodic job that follows the journal, and sends each traced run's spans.

The journal is the only queue. Memory holds one batch, and a run's mark moves only once the receiver has its spans.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import Connection, Engine

from farm.coordinator.jobs.runner import Pause, Retries
from farm.coordinator.journal import queries, traces
from farm.coordinator.services import Services
from farm.core import limits
from farm.core.fence import require_lead
from farm.core.model.doctor import Finding, ok, warning
from farm.core.text import counted
from farm.traces.exporter import Exporter, NotSent
from farm.traces.spans import RunTrace, Span

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 1
_RETRIES = Retries(first_seconds=1, longest_seconds=30)
_BATCH_SPANS, _BATCH_ENTRIES, _BATCH_RUNS = 512, 1000, 100
_ENTRIES_AT_ONCE = 200  # of one run
_KEPT_RUNS, _KEPT_SECONDS = 1000, 60  # a run that is no longer kept is replayed again


@dataclass
class _Batch:
    spans: list[Span] = field(default_factory=list)  # that are still to be sent
    marks: dict[str, int] = field(default_factory=dict)  # by run, as they were found
    new_marks: dict[str, int] = field(default_factory=dict)
    ended: list[str] = field(default_factory=list)
    entries: int = 0
    has_more: bool = False

    @property
    def is_full(self) -> bool:
        return len(self.spans) >= _BATCH_SPANS or self.entries >= _BATCH_ENTRIES


class TraceSender:
    def __init__(self, database: Engine, exporter: Exporter) -> None:
        self._database, self._exporter = database, exporter
        self._kept: OrderedDict[str, tuple[RunTrace, float]] = OrderedDict()  # the longest unused first
        self._batch: _Batch | None = None
        self._failures, self._trouble = 0, ""

    def send(self) -> Pause:
        began = time.thread_time()
        with self._database.connect() as connection:
            # Another leader may have sent what this one has held.
            if not (self._batch and traces.marks_of(connection, self._batch.marks) == self._batch.marks):
                self._batch = self._next_batch(connection)
        batch = self._batch
        while batch.spans:
            if not self._deliver(batch.spans[:_BATCH_SPANS]):
                return Pause(_RETRIES.pause(self._failures - 1).total_seconds())
            del batch.spans[:_BATCH_SPANS]
        with self._database.connect() as connection:
            traces.advance(connection, batch.new_marks)
            traces.finish(connection, batch.ended)
        self._batch = None
        # It shares an interpreter with the loop, so even with a backlog it rests for longer than it has worked.
        rest = 2 * (time.thread_time() - began)
        return Pause(rest if batch.has_more else max(rest, _IDLE_SECONDS))

    def give_up_on_old(self) -> Pause:
        with self._database.connect() as connection:
            if count := traces.give_up(connection, timedelta(hours=limits.OUTBOX_TRIED_HOURS)):
                logger.warning("gave up on the traces of %s", counted(count, "run"))
        return Pause(3600)

    def findings(self) -> Iterator[Finding]:
        if self._trouble:
            remedy = "mend the receiver, or correct the coordinator's OTEL_ variables; the next delivery clears this"
            yield warning("traces", f"spans are not delivered: {self._trouble}", remedy)
        else:
            yield ok("traces", "they are on, and no delivery is failing")

    def _deliver(self, spans: list[Span]) -> bool:
        """False if they are to be tried again."""
        require_lead()
        try:
            self._exporter.send(spans)
        except NotSent as failure:
            if str(failure) != self._trouble:
                logger.warning("spans %s: %s", "are dropped" if failure.permanent else "wait", failure)
            self._failures, self._trouble = self._failures + 1, str(failure)
            return failure.permanent
        if self._trouble:
            logger.info("spans are delivered again")
        self._failures, self._trouble = 0, ""
        return True

    def _next_batch(self, connection: Connection) -> _Batch:
        behind, now = traces.behind(connection, _BATCH_RUNS), time.monotonic()
        batch = _Batch(has_more=len(behind) == _BATCH_RUNS)
        for run, mark in behind.items():
            if batch.is_full:
                break
            kept = self._kept.pop(run, None)
            trace = kept[0] if kept and kept[0].size <= mark else RunTrace(run)
            batch.marks[run] = mark
            if self._follow(connection, run, trace, batch):
                batch.new_marks[run] = max(mark, trace.size)
                self._kept[run] = trace, now
            else:
                batch.ended.append(run)
        batch.has_more |= batch.is_full
        while self._kept and (len(self._kept) > _KEPT_RUNS or next(iter(self._kept.values()))[1] < now - _KEPT_SECONDS):
            self._kept.popitem(last=False)
        return batch

    def _follow(self, connection: Connection, run: str, trace: RunTrace, batch: _Batch) -> bool:
        """Adds the spans of the run's next entries. False if no more will come."""
        entries = queries.RUNS.entries_of(connection, run, trace.size, limit=_ENTRIES_AT_ONCE)
        batch.has_more |= len(entries) == _ENTRIES_AT_ONCE
        for entry in entries:
            try:
                spans = trace.take(entry)
            except Exception:  # or this run would hold up every later one
                logger.exception("the trace of run %s met an error of farm's own, and stays incomplete", run)
                return False
            batch.entries += 1
            if trace.size > batch.marks[run]:
                batch.spans += spans
            if trace.has_ended or batch.is_full:
                break
        return not trace.has_ended


def add_traces(services: Services) -> None:
    exporter = Exporter()
    sender = TraceSender(services.database, exporter)
    services.is_traced, services.checks["traces"] = exporter.samples, sender.findings
    services.jobs.repeat("traces", sender.send)
    services.jobs.repeat("old traces", sender.give_up_on_old)
