"""The attempts that have their grants: whose messages are held back, which are in a queue, and which run.

It is in no journal. A new leader puts every open attempt in line, since a second message for a grant does nothing.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, get_args

from farm.core.model.flow import Priority
from farm.core.model.roster import Needs, Roster, Worker
from farm.engine.shares import Demand, Host, Plan, Tier, share_out
from farm.engine.state import AttemptState, RunState
from farm.tasks.chords import Chord

PASSED_OVER = 9  # starts of higher priorities, after which a priority that has no slot gets one
_QUICK_MS = 100  # a step this short would lose much by waiting for the coordinator
_PACE_MS = 200  # so much of quick steps' work is queued ahead
_CLAIM_MS = 1000  # from taking a message to its claim, with time to spare
_ANNOUNCED_MS = 2000  # by when a worker's word on its busy slots includes an attempt


@dataclass(slots=True, eq=False)
class _Lane(Demand):
    needs: Needs = field(default_factory=Needs)  # of one of its steps
    waiting: "deque[Entry]" = field(default_factory=deque)
    out: int = 0


@dataclass(slots=True, eq=False)
class Entry:
    run: RunState
    attempt: AttemptState
    lane: _Lane
    chord: Chord | None
    state: Literal["held", "queued", "gone", "running"] = "held"  # one that is gone has left its queue, unclaimed
    gone_at: int = 0


class Line:
    def __init__(self) -> None:
        self._lanes: dict[tuple[str, str], _Lane] = {}  # by run and queue
        self._out: dict[str, Entry] = {}  # by token, in the order of sending
        self._turns = count()
        self._passed_over: Counter[Tier] = Counter()
        self._quick: deque[tuple[int, str, str]] = deque()  # when, on which worker, and of which run
        self._roster = Roster()
        self._consumers: dict[str, list[Worker]] = {}  # by queue, for that roster

    def add(self, run: RunState, tokens: Iterable[str], chord: Chord | None = None) -> None:
        for attempt in (run.open[token] for token in tokens):
            if not (lane := self._lanes.get((run.id, attempt.queue))):
                rank = get_args(Priority).index(run.start.effective_priority)
                lane = _Lane(run.id, attempt.queue, rank, next(self._turns), needs=run.steps[attempt.step].needs)
                self._lanes[run.id, attempt.queue] = lane
            lane.waiting.append(Entry(run, attempt, lane, chord))
            lane.held += 1

    def plan(self, roster: Roster, now: int) -> Plan:
        if roster is not self._roster:
            self._roster, self._consumers = roster, {}
        self.catch_up(now)
        overdue = [tier for tier, times in self._passed_over.items() if times >= PASSED_OVER]
        return share_out(self._lanes.values(), self._hosts(now), overdue)

    def send(self, plan: Plan) -> list[Entry]:
        """Those whose messages are to be published."""
        sent = []
        for lane in (self._lanes[it.run, it.queue] for it in plan.send):
            sent.append(lane.waiting.popleft())
            lane.held -= 1
            self._put_out(sent[-1], "queued")
        return sent

    def queued(self) -> Counter[str]:
        """How many messages each queue should hold, at most."""
        lengths: Counter[str] = Counter()
        for lane in self._lanes.values():
            lengths[lane.queue] += lane.queued
        return lengths

    def note_gone(self, missing: Counter[str], now: int) -> None:
        """Queues are so much shorter than they should be. A lost message must not keep a slot empty."""
        for entry in self._out.values() if missing else ():
            if entry.state == "queued" and missing[entry.lane.queue] > 0:
                missing[entry.lane.queue] -= 1
                self._move(entry, "gone")
                entry.gone_at = now

    def take_back(self, tokens: Sequence[str]) -> None:
        """They go to the front, in this order."""
        for token in reversed(tokens):
            if (entry := self._out.get(token)) and not _is_stale(entry):
                self._move(entry, "held")
                del self._out[token]
                entry.lane.waiting.appendleft(entry)
                entry.lane.held, entry.lane.out = entry.lane.held + 1, entry.lane.out - 1

    def lost(self, unclaimed: Iterable[str], now: int) -> list[str]:
        """Those of these tokens whose messages have left their queues, and so should have been claimed by now."""
        entries = (entry for token in unclaimed if (entry := self._out.get(token)))
        return [it.attempt.token for it in entries if it.state == "gone" and now - it.gone_at >= _CLAIM_MS]

    def drop(self, ungranted: Iterable[str]) -> None:
        """Takes out of the line those that no worker could claim: recalled, or started by an earlier message."""
        tokens = set(ungranted)
        for lane in self._lanes.values():
            if void := dict.fromkeys(it for it in lane.waiting if _is_stale(it) or it.attempt.token in tokens):
                lane.waiting = deque(it for it in lane.waiting if it not in void)
                lane.held = len(lane.waiting)
                for entry in void:
                    self._put_out(entry, "gone")

    def catch_up(self, now: int) -> None:
        """With the starts and ends that the runs have heard of."""
        started = [it for it in self._out.values() if it.attempt.worker_id and it.state != "running"]
        self._count_passed_over(started)
        for entry in started:
            self._move(entry, "running")
            entry.lane.turn = next(self._turns)
        for entry in [it for it in self._out.values() if it.attempt.ended_at is not None]:
            attempt, lane = entry.attempt, entry.lane
            self._move(entry, "gone")
            del self._out[attempt.token]
            lane.out -= 1
            if not lane.out and not lane.held:
                del self._lanes[lane.run, lane.queue]
            if attempt.worker_id and attempt.used.ms < _QUICK_MS:
                self._quick.append((now, attempt.worker_id, lane.run))
        while self._quick and not 0 <= now - self._quick[0][0] < _PACE_MS:
            self._quick.popleft()

    def _count_passed_over(self, started: list[Entry]) -> None:
        """Only a priority that has no slot counts, or its long steps would gather them all."""
        if not started:
            return
        highest = min(it.lane.rank for it in started)
        if not self._passed_over and all(it.rank <= highest for it in self._lanes.values()):
            return
        unserved = {(it.queue, it.rank): it for it in self._lanes.values() if it.held}
        for lane in {it.lane for it in self._out.values() if it.attempt.worker_id}:
            unserved.pop((lane.queue, lane.rank), None)
        before, self._passed_over = self._passed_over, Counter()
        for tier, lane in unserved.items():
            workers = {it.id for it in self._workers_of(lane)}
            passing = sum(it.lane.rank < lane.rank and it.attempt.worker_id in workers for it in started)
            if times := before[tier] + passing:
                self._passed_over[tier] = times

    def _hosts(self, now: int) -> dict[str, list[Host]]:
        consumers = {queue: self._workers_of(it) for queue, it in {it.queue: it for it in self._lanes.values()}.items()}
        workers = {it.id: it for its in consumers.values() for it in its}
        hosts, announced = {id: Host(it.slots) for id, it in workers.items()}, Counter[str]()
        for entry in self._out.values():
            if entry.state == "running" and (host := hosts.get(id := entry.attempt.worker_id or "")):
                host.running[entry.run.id] += 1
                # A worker that has started anew has its slots free, long before its old leases lapse.
                is_old = now - (entry.attempt.started_at or 0) > _ANNOUNCED_MS
                announced[id] += is_old
                host.busy += not is_old or announced[id] <= workers[id].busy
        for _, id, run in self._quick:
            if id in hosts:
                hosts[id].quick[run] += 1
        return {queue: [hosts[it.id] for it in its] for queue, its in consumers.items()}

    def _workers_of(self, lane: _Lane) -> list[Worker]:
        if lane.queue not in self._consumers:
            self._consumers[lane.queue] = self._roster.consumers_of(lane.queue, lane.needs)
        return self._consumers[lane.queue]

    def _put_out(self, entry: Entry, state: Literal["queued", "gone"]) -> None:
        self._out[entry.attempt.token] = entry
        entry.lane.out += 1
        self._move(entry, state)

    @staticmethod
    def _move(entry: Entry, state: Literal["held", "queued", "gone", "running"]) -> None:
        entry.lane.queued += (state == "queued") - (entry.state == "queued")
        entry.state = state


def _is_stale(entry: Entry) -> bool:
    return entry.attempt.worker_id is not None or entry.attempt.ended_at is not None
