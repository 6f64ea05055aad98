"""Grants committed attempts a slice at a time, and publishes their messages as the line lets them go."""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterator
from itertools import count

from celery import Celery
from redis import Redis

from farm.coordinator.line import Entry, Line
from farm.coordinator.reaper import Reaper, SweepResult
from farm.coordinator.runs import Runs
from farm.core import limits
from farm.core.clock import now_ms
from farm.engine.budget import Balances
from farm.engine.decision import Send
from farm.engine.orders import order_for
from farm.engine.state import RunState
from farm.leases import Grantor
from farm.tasks.chords import Call, Chord, ChordBody, Queues

logger = logging.getLogger(__name__)

_SLICE_SIZE = 100
_PORTION_BYTES = 4 * limits.MIB  # Redis serves no heartbeat while it takes one


class Dispatcher:
    def __init__(self, app: Celery, redis: Redis, grantor: Grantor, reaper: Reaper, runs: Runs, term: int) -> None:
        self._grantor, self._reaper, self._runs = grantor, reaper, runs
        self._versions = (f"{term:012}.{serial:012}" for serial in count())  # no clock orders two coordinators
        self.to_grant: deque[Send] = deque()
        self._line = Line()
        self._queues = Queues(app, redis, term)
        for run in runs.live.values():
            self._take_over(run)
        # A coordinator of 0.1.0 had a second list for each queue.
        self._inherited = [name for queue in self._line.queued() for name in (queue, f"{queue}.backlog")]

    def work(self) -> None:
        """If the publishing fails, a patrol finds that the messages are missing."""
        if self._inherited:
            self._queues.empty(self._inherited)
            self._inherited = []
        if self.to_grant:
            self._grant()
        plan = self._line.plan(self._runs.roster, now_ms())
        if plan.overfull:
            self._take_back(plan.overfull)
            plan = self._line.plan(self._runs.roster, now_ms())
        if sent := self._line.send(plan):
            self._queues.publish([_call(it) for it in sent])

    def patrol(self, findings: SweepResult) -> None:
        """Only a lost message is repeated: its grant is still there."""
        self._line.drop(findings.doubtful)
        for token in (lost := self._line.lost(findings.unclaimed, now_ms())):
            logger.info("repeating the message for attempt %s", token)
        self._line.take_back(lost)
        self._count_messages()

    def _take_over(self, run: RunState) -> None:
        """What no worker has taken of a chord goes out as a new one."""
        self._reaper.watch(run, run.open, epoch=None)
        groups: dict[int | None, list[str]] = {}
        for token, attempt in run.open.items():
            groups.setdefault(None if attempt.worker else attempt.join, []).append(token)
        for join, tokens in groups.items():
            self._put_in_line(run, tokens, join)

    def _grant(self) -> None:
        """If it fails, the batches stay. Nobody has heard of their tokens, so it may be tried again."""
        batches = [
            (batch, [token for token in batch.tokens if token in batch.run.open]) for batch in self._next_slice()
        ]
        wanted = [(batch, may_start) for batch, tokens in batches if (may_start := _that_may_start(batch.run, tokens))]
        balances = Balances(self._runs.live.values(), self._runs.daily_spend, now_ms(), next(self._versions))
        # The first call's epoch, since after a change the earlier grants may be gone.
        epoch, *_ = (self._grantor.grant(orders) for orders in _orders_in_portions(wanted, balances))
        for batch, tokens in batches:
            self.to_grant.popleft()
            self._reaper.watch(batch.run, tokens, epoch)
        for batch, tokens in wanted:
            self._put_in_line(batch.run, tokens, batch.join)

    def _put_in_line(self, run: RunState, tokens: list[str], join: int | None) -> None:
        self._line.add(run, tokens, None if join is None else Chord(ChordBody(run.id, join), tokens))

    def _next_slice(self) -> Iterator[Send]:
        size = 0
        for batch in self.to_grant:
            if size >= _SLICE_SIZE:
                return
            yield batch
            size += len(batch.tokens)

    def _count_messages(self) -> None:
        """Redis may have lost some, or hold some that no longer count."""
        self._line.catch_up(now_ms())
        if expected := self._line.queued():
            found = self._queues.lengths(expected)
            self._line.note_gone(expected - found, now_ms())
            if surplus := found - expected:
                self._take_back(surplus)

    def _take_back(self, queues: Collection[str]) -> None:
        self._line.take_back(self._queues.empty(queues))
        self._line.note_gone(Counter({it: n for it, n in self._line.queued().items() if it in queues}), now_ms())


def _call(entry: Entry) -> Call:
    run, attempt = entry.run, entry.attempt
    return Call(run.start.flow.name, run.id, run.steps[attempt.step].id, attempt.token, attempt.queue, entry.chord)


def _that_may_start(run: RunState, tokens: list[str]) -> list[str]:
    return [token for token in tokens if run.steps[run.open[token].step].may_start]


def _orders_in_portions(batches: list[tuple[Send, list[str]]], balances: Balances) -> Iterator[dict[str, str]]:
    orders: dict[str, str] = {}
    size = 0
    for batch, tokens in batches:
        for token in tokens:
            if size >= _PORTION_BYTES:
                yield orders
                orders, size = {}, 0
            orders[token] = order_for(batch.run, token, balances.for_attempt(batch.run, token)).model_dump_json()
            size += len(orders[token])
    yield orders
