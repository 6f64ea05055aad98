"""Whose attempt goes to the workers next. A queue serves whatever came first, so it gets little more than can start.

A free slot goes to the highest priority, within that to the run that holds the fewest of those workers' slots, and then
to the one that has waited longest. Only a run that has its workers to itself, and steps too quick to wait for the
coordinator, queue ahead of the free slots.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heapreplace

_AHEAD_WHEN_ALONE = 200  # so that its workers go on though the coordinator is slow, or away

Tier = tuple[str, int]  # a queue, and the rank of a priority


@dataclass(slots=True, eq=False)
class Demand:
    """What one run has in one queue: held back, queued or running."""

    run: str
    queue: str
    rank: int  # of its priority; the least goes first
    turn: int  # when it came, or last had a start
    held: int = 0
    queued: int = 0


@dataclass(slots=True, eq=False)
class Host:
    """A worker's slots."""

    slots: int
    busy: int = 0
    running: Counter[str] = field(default_factory=Counter)  # by run, as is the next
    quick: Counter[str] = field(default_factory=Counter)  # quick attempts that have just ended


@dataclass
class Plan:
    send: list[Demand]  # one attempt of each, in this order
    overfull: set[str]  # queues whose messages should be taken back, and shared out anew


def share_out(demands: Iterable[Demand], hosts_of: Mapping[str, Sequence[Host]], overdue: Collection[Tier]) -> Plan:
    """`hosts_of` has the workers that consume each queue. An `overdue` tier gets one attempt in before all others."""
    board = _Board(demands, hosts_of)
    overfull = board.seat_the_queued()
    owed, send = set(overdue), list[Demand]()

    def place(it: Demand) -> tuple[bool, int, int, int]:
        return (it.queue, it.rank) not in owed, it.rank, board.held_by(it.queue)[it.run], it.turn

    waiting = [it for queue, its in board.demands.items() if board.has_room(queue) for it in its if it.held]
    left = [it.held for it in waiting]
    line = [(place(it), index) for index, it in enumerate(waiting)]
    heapify(line)
    open_queues = {it.queue for it in waiting}
    while line and open_queues:
        known, index = line[0]
        demand = waiting[index]
        if known != (now := place(demand)):  # a place only ever gets worse
            heapreplace(line, (now, index))
        elif left[index] and board.seat(demand):
            send.append(demand)
            left[index] -= 1
            owed.discard((demand.queue, demand.rank))
        else:
            heappop(line)
            if not board.has_room(demand.queue):
                open_queues.discard(demand.queue)
    return Plan(send, overfull)


class _Board:
    """The room that each worker has left. Which of them takes a message is only a guess, which its start corrects."""

    def __init__(self, demands: Iterable[Demand], hosts_of: Mapping[str, Sequence[Host]]) -> None:
        self.demands: defaultdict[str, list[Demand]] = defaultdict(list)
        for demand in demands:
            self.demands[demand.queue].append(demand)
        queues_of: defaultdict[Host, list[str]] = defaultdict(list)
        for queue in self.demands:
            for host in hosts_of[queue]:
                queues_of[host].append(queue)
        # A worker that others need too is filled last.
        self._hosts = {queue: sorted(hosts_of[queue], key=lambda it: len(queues_of[it])) for queue in self.demands}
        self._rivals = {queue: {it for host in hosts for it in queues_of[host]} for queue, hosts in self._hosts.items()}
        self._free = {host: max(host.slots - host.busy, 0) for host in queues_of}
        self._ahead = {host: host.quick.total() for host in queues_of}
        self._alone = {host for host, queues in queues_of.items() if self._have_one_run(queues)}
        for host in self._alone:
            self._ahead[host] += _AHEAD_WHEN_ALONE
        # A worker that always found a message in one queue would never have a free slot for its others.
        self._strict = {it for host, its in queues_of.items() if len(its) > 1 and not self._ahead[host] for it in its}
        self._held: dict[str, Counter[str]] = {}
        self._shares: dict[Tier, int] = {}

    def seat_the_queued(self) -> set[str]:
        """Returns the queues that hold too much. The pace of quick steps wavers, so they may hold twice their due."""
        overfull, slack = set(), {host: host.quick.total() for host in self._free}
        for queue in sorted(self.demands, key=lambda it: len(self._hosts[it])):
            left = sum(it.queued for it in self.demands[queue])
            for room in [self._free] if queue in self._strict else [self._free, self._ahead, slack]:
                for host in self._hosts[queue] if left else ():
                    seated = min(left, room[host])
                    room[host], left = room[host] - seated, left - seated
            if left:
                overfull.add(queue)
        return overfull

    def has_room(self, queue: str) -> bool:
        return any(self._free[it] or (self._ahead[it] and queue not in self._strict) for it in self._hosts[queue])

    def held_by(self, queue: str) -> Counter[str]:
        """How many of the slots of this queue's workers each run has, or is about to."""
        if queue not in self._held:
            held = self._held[queue] = Counter()
            for host in self._hosts[queue]:
                held.update(host.running)
            for demand in (it for rival in self._rivals[queue] for it in self.demands[rival] if it.queued):
                held[demand.run] += demand.queued
        return self._held[queue]

    def seat(self, demand: Demand) -> bool:
        hosts, room = self._hosts[demand.queue], self._free
        host = next((it for it in hosts if room[it]), None)
        if host is None and demand.queue not in self._strict:
            room = self._ahead
            host = next((it for it in hosts if room[it]), None)
            if host and not (self._alone.issuperset(hosts) or self._may_queue_ahead(demand)):
                return False
        if host is None:
            return False
        room[host] -= 1
        for rival in self._rivals[demand.queue] & self._held.keys():
            self._held[rival][demand.run] += 1
        return True

    def _may_queue_ahead(self, demand: Demand) -> bool:
        """Up to its share, and beyond that at its own pace: or slow steps would take the slots that quick ones left."""
        hosts, tier = self._hosts[demand.queue], (demand.queue, demand.rank)
        if tier not in self._shares:
            rivals = (it for queue in self._rivals[demand.queue] for it in self.demands[queue])
            runs = {it.run for it in rivals if it.rank <= demand.rank}
            self._shares[tier] = max(sum(it.slots for it in hosts) // len(runs), 1)
        return self.held_by(demand.queue)[demand.run] < self._shares[tier] + sum(it.quick[demand.run] for it in hosts)

    def _have_one_run(self, queues: list[str]) -> bool:
        first = self.demands[queues[0]][0].run
        return all(it.run == first for queue in queues for it in self.demands[queue])
