"""One term as the leader. One thread drains the inbox, decides, commits, dispatches and patrols, over and over.

It decides through *aggregates*: the live runs, and the open walks. A *patrol*, twice a second, looks in Redis at the
workers and at the attempts that are out. Outcomes come only as reports; a chord's body just hastens such a look.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from celery import Celery
from redis import RedisError
from sqlalchemy import Connection

from farm.coordinator.aggregate import Aggregate
from farm.coordinator.dispatcher import Dispatcher
from farm.coordinator.journal.writer import Writer
from farm.coordinator.leader import Request
from farm.coordinator.reaper import Reaper
from farm.coordinator.runs import Runs
from farm.coordinator.services import Services
from farm.coordinator.worker_reports import REPORTS_AT_ONCE, Listeners, Replies, ReportReader
from farm.coordinator.workers import MessageRelay, WorkerRegistry
from farm.core.errors import NotFound, Refusal
from farm.core.model.evaluation import Evaluation
from farm.engine.decision import Evaluate, Evaluated, PatrolNow, Revoke, Send, Vanished
from farm.engine.placement import to_recall
from farm.leases import Grantor
from farm.tasks.chords import ChordBody
from farm.tasks.transport import ReplySender, StreamEntry, read_reports

logger = logging.getLogger(__name__)

_PATROL_SECONDS = 0.5
_REDIS_RETRY_SECONDS = 0.1
_BATCH_THRESHOLD, _GATHER_SECONDS = 3, 0.008

_Item = Request | list[StreamEntry] | tuple[str, Evaluated] | ChordBody | None


# Makes, for one term, an aggregate whose entries commit together with the runs', as tickets' walks do.
AggregateFactory = Callable[[Connection, Runs], Aggregate[Any, Any]]


class Loop:
    def __init__(self, services: Services, writer: Writer, app: Celery, extensions: Sequence[AggregateFactory]) -> None:
        redis, lease_ms, connection = services.redis, services.lease_ms, writer.connection
        self.inbox: SimpleQueue[_Item] = SimpleQueue()
        self.runs = Runs(
            connection,
            services.on_statuses,
            services.just_ended,
            services.counters,
            services.step_jobs,
            services.is_traced,
            notifies=services.notifies,
        )
        # The runs come last, since the others may start and cancel some just before a commit.
        self._aggregates = {type(it): it for it in (*(make(connection, self.runs) for make in extensions), self.runs)}
        self._evaluator, self._jobs = services.evaluator, services.jobs
        self._writer, self._redis, self._leader = writer, redis, services.leader
        self._grantor = Grantor(redis, writer.term, lease_ms)
        self._replies = ReplySender(redis, writer.term)
        self._workers = WorkerRegistry(self.runs, redis, self._replies, writer.term, lease_ms)
        self._reaper = Reaper(self._grantor, lease_ms)
        self._dispatcher = Dispatcher(app, redis, self._grantor, self._reaper, self.runs, writer.term)
        self._reports = ReportReader(self.runs, services.logs)
        self._message_relay = MessageRelay(self.runs)
        self._listeners = Listeners(redis, app, self.inbox.put)
        self._pending_answers: list[tuple[Future[Any], object]] = []
        self._joins: list[ChordBody] = []
        self._patrol_at = 0.0
        self._redis_retry_at: float | None = None  # set during an outage
        self._stopping = False

    def run(self) -> None:
        self._listeners.start()
        try:
            while not self._stopping:
                self._drain()
                self.runs.fire_timers()
                is_crowded = len(self._pending_answers) >= _BATCH_THRESHOLD
                committed = self._commit() if self._commit_is_due() else None
                self._with_redis(*committed or ([], None))
                if is_crowded:  # many ask at once, and larger commits save more than this wait costs
                    time.sleep(_GATHER_SECONDS)
            self._wind_up()
        finally:
            self._listeners.close()

    def _wind_up(self) -> None:
        """Leaves nothing out with workers that have gone. If Redis goes too, that would wait for a whole lease."""
        with suppress(RedisError):
            self._refresh_workers()
            self._read_waiting_reports()
            self._patrol_at = 0
            self._with_redis(*self._commit())
        self._commit()

    def _drain(self) -> None:
        with suppress(Empty):
            self._take(self.inbox.get(timeout=max(self._seconds_to_spare(), 0)))
            for _ in range(self.inbox.qsize()):
                self._take(self.inbox.get_nowait())

    def _seconds_to_spare(self) -> float:
        redis_at = self._redis_retry_at or self._patrol_at
        if self._dispatcher.to_grant and not self._redis_retry_at:
            return 0
        commit_at = 0 if self._reports.owed.messages else self._commit_by
        return min(min(redis_at, commit_at) - time.monotonic(), self.runs.seconds_to_next_timer())

    def _take(self, item: _Item) -> None:
        match item:
            case list():
                self._reports.read(item)
                self._listeners.make_room()
            case Request():
                try:
                    self._pending_answers.append((item.answer, item.decide(self._aggregates[item.aggregate])))
                except (Refusal, NotFound) as refusal:  # raised before anything is recorded
                    item.answer.set_exception(refusal)
            case (run_id, evaluated):
                if run := self.runs.live.get(run_id):
                    self.runs.apply(run, evaluated)
            case ChordBody():
                logger.debug("the body of chord %d of run %s has arrived", item.join, item.run)
                self._joins.append(item)
            case None:
                self._stopping = True

    @property
    def _commit_by(self) -> float:
        return min(it.commit_by for it in self._aggregates.values())

    def _commit_is_due(self) -> bool:
        # A commit comes before each patrol, with or without entries: it proves that this coordinator still leads.
        now = time.monotonic()
        return bool(self._pending_answers or self._reports.owed.messages) or now >= min(
            self._commit_by, self._patrol_at
        )

    def _commit(self) -> tuple[list[str], Replies]:
        aggregates = self._aggregates.values()
        for aggregate in aggregates:
            aggregate.before_commit()
        self._writer.commit([write for aggregate in aggregates for write in aggregate.writes()])
        for aggregate in aggregates:
            aggregate.committed()
        for answer, result in self._pending_answers:
            answer.set_result(result)
        self._pending_answers.clear()
        if any(aggregate.has_touched_jobs for aggregate in aggregates):
            self._jobs.wake()
        revoked = []
        for command in self.runs.take_commands():
            match command:
                case Send():
                    self._dispatcher.to_grant.append(command)
                case Revoke():
                    revoked.append(command.token)
                case PatrolNow():
                    self._patrol_at = 0
                case Evaluate():
                    self._evaluate(command)
        if self._reports.roster_changed or self._workers.has_new_needs:
            self._patrol_at = 0
        return revoked, self._reports.take_replies()

    def _evaluate(self, command: Evaluate) -> None:
        def pass_on(answer: Future[Evaluation]) -> None:
            if not answer.cancelled():  # as it is when the step or the coordinator has stopped
                self.inbox.put((command.run.id, Evaluated(command.step, answer.result())))

        step, lane = command.run.by_id[command.step], f"steps of {command.run.start.flow.name}"
        self._evaluator.ask(command.query, lane, lambda: not step.has_ended).add_done_callback(pass_on)

    def _with_redis(self, revoked: list[str], replies: Replies | None) -> None:
        """Whatever an outage cuts short here is asked for again, by a worker or by the next patrol."""
        if time.monotonic() < (self._redis_retry_at or 0):
            return
        # Steps wait for their messages, and nobody for an answer. But a full Redis recovers only by the answers.
        is_routine = self._redis_retry_at is None and not revoked and time.monotonic() < self._patrol_at
        try:
            if is_routine:
                self._dispatcher.work()
            if replies:
                self._replies.answer(replies.messages, replies.read)
            if revoked:
                self._grantor.revoke(revoked, "lease_conflict")
            if not is_routine:
                if replies and time.monotonic() >= self._patrol_at:
                    self._patrol()
                self._dispatcher.work()
            self._check_joins()
        except RedisError as error:
            if self._redis_retry_at is None:
                logger.warning("Redis cannot be used, and runs wait for it: %s", error)
            self._redis_retry_at = time.monotonic() + _REDIS_RETRY_SECONDS
            self._patrol_at = 0
            self._reaper.note_outage()
        else:
            if self._redis_retry_at is not None:
                logger.info("Redis is back")
            self._redis_retry_at = None
        self._leader.has_redis = self._redis_retry_at is None

    def _patrol(self) -> None:
        if self._redis_retry_at is not None:
            self._reaper.note_outage()
        self._replies.answer(self._message_relay.due())
        self._refresh_workers()
        self._recall_and_revoke()
        self._reap(None)
        self._patrol_at = time.monotonic() + _PATROL_SECONDS

    def _refresh_workers(self) -> None:
        self._reports.roster_changed = False
        workers = self._workers.refresh(self._writer.connection)
        # In this order, a Redis that is emptied in between is not believed.
        self.runs.set_workers(workers, is_complete=self._reaper.trusts(self._grantor.survey([])))

    def _recall_and_revoke(self) -> None:
        """Done on every patrol, since Redis may forget."""
        live = self.runs.live.values()
        if queued := [token for run in live for token in to_recall(run, self.runs.roster)]:
            self._grantor.recall(queued)
        halted = ((run, attempt) for run in live if run.halt_count for attempt in run.open.values())
        if canceled := [attempt for run, attempt in halted if run.steps[attempt.step].halt == "stopped"]:
            self._grantor.revoke((attempt.token for attempt in canceled), "run_terminal")
            self._workers.wake(attempt.worker_id for attempt in canceled if attempt.worker_id)

    def _check_joins(self) -> None:
        """A join is released by its last member's commit. Its body only prompts a look at the members still out."""
        joins, self._joins = self._joins, []
        for join in joins:
            if run := self.runs.live.get(join.run):
                self._reap([attempt.token for attempt in run.open.values() if attempt.join == join.join])

    def _reap(self, tokens: list[str] | None) -> None:
        findings = self._reaper.sweep(tokens)
        if findings.vanished:
            self._read_waiting_reports()
        for run, token in findings.vanished:
            if token in run.open:
                self.runs.apply(run, Vanished(token))
        if tokens is None:
            self._dispatcher.patrol(findings)

    def _read_waiting_reports(self) -> None:
        after = b"0"
        while len(entries := read_reports(self._redis, after, REPORTS_AT_ONCE)) == REPORTS_AT_ONCE:
            self._reports.read(entries)
            after = entries[-1][0]
        self._reports.read(entries)
