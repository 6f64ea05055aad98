"""The faults. Each strikes, lasts its time, and returns once what it struck is running again."""

import shutil
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from drill.ground import COORDINATORS, LEASE_SECONDS, WORKERS, Ground
from drill.ledger import Execution
from drill.members import Member
from drill.waiting import Stalled, until, within
from farm.core.model.flow import Flow
from farm.core.redis_client import connect

_TRIES_TO_DELAY = 20


@dataclass(frozen=True)
class Fault:
    kind: str
    worker: str  # if the kind needs one
    pause: float  # between its runs' start and the strike
    lasts: float


class Faults:
    def __init__(self, ground: Ground, waiting_flow: Flow) -> None:
        self._ground, self._waiting_flow = ground, waiting_flow
        self._in_hand: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # one fault to a target

    def deal(self, fault: Fault) -> None:
        target, strike = KINDS[fault.kind]
        time.sleep(fault.pause)
        with self._in_hand[target or fault.worker]:
            strike(self, fault)

    def kill_worker(self, fault: Fault, *, wipe: bool = False) -> None:
        worker = self._caught_at_work(fault.worker)
        with worker.killed():
            time.sleep(fault.lasts)
            if wipe:
                shutil.rmtree(worker.home, ignore_errors=True)
        self._ground.await_worker(worker)

    def wipe_worker(self, fault: Fault) -> None:
        self.kill_worker(fault, wipe=True)

    def freeze_worker(self, fault: Fault) -> None:
        with self._caught_at_work(fault.worker).frozen():
            time.sleep(LEASE_SECONDS / 2 + fault.lasts)

    def fill_workers_disk(self, fault: Fault) -> None:
        worker = self._caught_at_work(fault.worker)

        def is_sick_and_idle() -> bool:
            return any(it.pid == worker.pid and it.state == "sick" and not it.busy for it in remote.workers())

        # It stays full until the attempts that it caught are over, so that each of them has one right outcome.
        remote = self._ground.remote
        with self._ground.disks[worker.name].full():
            time.sleep(fault.lasts)
            until(f"{worker.name} to be sick, and to have no step", is_sick_and_idle)
        self._ground.await_worker(worker)

    def fill_coordinators_disk(self, fault: Fault) -> None:
        with self._ground.disks[COORDINATORS].full():
            time.sleep(fault.lasts)

    def empty_redis(self, _: Fault) -> None:
        with connect(self._ground.redis.url, timeout=60) as redis:
            redis.flushall()

    def restart_redis(self, fault: Fault) -> None:
        server = self._ground.redis.primary
        server.process.stop(signal.SIGKILL, 30)
        time.sleep(fault.lasts / 2)
        server.start()
        (server.directory / "dump.rdb").unlink(missing_ok=True)

    def restore_redis(self, fault: Fault) -> None:
        with connect(self._ground.redis.url, timeout=60) as redis:
            redis.save()
        time.sleep(fault.lasts / 2)  # while the dump grows old
        self.restart_redis(fault)

    def fail_redis_over(self, fault: Fault) -> None:
        with self._ground.redis.failing_over():
            time.sleep(fault.lasts / 2)

    def restart_postgres(self, fault: Fault) -> None:
        server = self._ground.postgres
        server.process.stop(signal.SIGQUIT, 30)  # its "immediate" shutdown, after which it recovers as from a crash
        time.sleep(fault.lasts / 2)
        server.start()
        self._ground.leader()

    def kill_leader(self, fault: Fault) -> None:
        with self._ground.leader().killed():
            time.sleep(fault.lasts)
        self._ground.leader()

    def freeze_leader(self, fault: Fault) -> None:
        leader = self._ground.leader()
        with leader.frozen():
            until("the standby to take over from a frozen leader", lambda: self._ground.another_leads(leader))
            time.sleep(fault.lasts)
        self._ground.leader()

    def delay_outcome(self, _: Fault) -> None:
        # Another fault may end the attempt first, or lose the outcome altogether.
        if not any(self._try_to_delay_outcome() for _ in range(_TRIES_TO_DELAY)):
            raise Stalled(f"in {_TRIES_TO_DELAY} tries, no outcome arrived after its attempt's hand-over")

    def _caught_at_work(self, name: str) -> Member:
        """The worker, once it runs a step or has had a lease in which to start one."""
        worker = self._ground.workers[name]
        within(LEASE_SECONDS, lambda: self._ground.step_processes(worker.descendants()))
        return worker

    def _try_to_delay_outcome(self) -> bool:
        """Holds a real outcome until its step runs again elsewhere, and delivers it while that attempt is open."""
        ground, ledger = self._ground, self._ground.ledger
        run = ground.submit(self._waiting_flow)
        try:
            first: Execution = until("a waiting step to start", lambda: ledger.executions(run))[0]
            relay = ground.relays[first.worker]
            relay.hold_from(first.name.encode())  # only its outcome has this: logs travel in base64
            ledger.release(first.name)
            try:
                within(10 * LEASE_SECONDS, lambda: ledger.executions(run)[1:] or self._heard_success(run))
                late = relay.holding and len(ledger.executions(run)) > 1
            finally:
                relay.release()
            return late and bool(within(4 * LEASE_SECONDS, lambda: self._heard_success(run)))
        finally:
            ledger.release(run)

    def _heard_success(self, run: str) -> bool:
        """Whether the coordinator accepted it or refused it is for the audit to judge."""
        journal = self._ground.remote.journal(run)
        return any(entry["kind"] == "attempt.finished" or entry.get("said") == "success" for entry in journal)


# Each kind's target, or None for the fault's worker, and how it strikes.
KINDS: dict[str, tuple[str | None, Callable[[Faults, Fault], None]]] = {
    "worker-killed": (None, Faults.kill_worker),
    "worker-wiped": (None, Faults.wipe_worker),
    "worker-frozen": (None, Faults.freeze_worker),
    "worker-disk-full": (None, Faults.fill_workers_disk),
    "coordinator-disk-full": ("their disk", Faults.fill_coordinators_disk),
    "redis-emptied": ("redis", Faults.empty_redis),
    "redis-restarted": ("redis", Faults.restart_redis),
    "redis-restored": ("redis", Faults.restore_redis),
    "redis-failed-over": ("redis", Faults.fail_redis_over),
    "postgres-restarted": ("postgres", Faults.restart_postgres),
    "leader-killed": ("coordinators", Faults.kill_leader),
    "leader-frozen": ("coordinators", Faults.freeze_leader),
    "outcome-delayed": ("relays", Faults.delay_outcome),
}
DISK_KINDS = ("worker-disk-full", "coordinator-disk-full")


def plan(count: int, kinds: Sequence[str], random: Random) -> list[Fault]:
    """Every kind comes once before any comes again."""
    order: list[str] = []
    while len(order) < count:
        order += random.sample(kinds, len(kinds))
    return [
        Fault(kind, random.choice(WORKERS), random.uniform(0, 1), random.uniform(0, 1.5 * LEASE_SECONDS))
        for kind in order[:count]
    ]
