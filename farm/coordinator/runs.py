"""The live runs in memory, to which the engine's rules are applied."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from farm.coordinator.aggregate import Aggregate
from farm.coordinator.concurrency import ConcurrencyLimiter
from farm.coordinator.ended_runs import EndedRuns
from farm.coordinator.jobs.outbox import Job
from farm.coordinator.journal import queries, traces
from farm.coordinator.journal.writer import Write
from farm.coordinator.metrics import Counters
from farm.coordinator.notices import notices_for
from farm.core.clock import now_ms
from farm.core.errors import Refusal
from farm.core.limits import DAY_MS
from farm.core.model import run_journal
from farm.core.model.roster import Needs, Roster, Worker
from farm.engine.decision import Command, Event, SlotOffered, Tick
from farm.engine.rules import decide
from farm.engine.state import RunState
from farm.engine.transitions import replay
from farm.engine.usage import Account, Used
from farm.engine.waits import steps_wanting_workers

_SPARE_TIMERS = 1000
_STARTS_WAIT_SECONDS = 0.05


class RunningAttempt(NamedTuple):
    worker: str
    run: str
    flow: str
    step: str
    since: int


@dataclass(frozen=True)
class Load:
    """The live runs at one moment."""

    statuses: Counter[str]
    backlog: Counter[Needs]  # steps that wait only for a worker's slot
    leases: list[RunningAttempt]
    active: int  # all but those that only wait for people, with no time limit and no `farm run` asking
    submitted: int  # those of them that need the farm's own workers


class Runs(Aggregate[RunState, run_journal.Entry]):
    def __init__(
        self,
        connection: Connection,
        on_statuses: Callable[[Mapping[str, bool]], None],
        just_ended: EndedRuns,
        counters: Counters,
        step_jobs: Sequence[Callable[[RunState], Iterable[Job]]],
        is_traced: Callable[[str], bool],
        *,
        notifies: bool,
    ) -> None:
        self._on_statuses, self._counters, self._step_jobs, self._notifies = on_statuses, counters, step_jobs, notifies
        super().__init__(connection, queries.RUNS, queries.live_run_ids(connection))
        self._just_ended = just_ended
        self._is_traced, self._new_traces = is_traced, list[str]()
        self.roster = Roster()
        self.daily_spend = queries.daily_spend_since(connection, now_ms() // DAY_MS)
        self.needs: Counter[Needs] = Counter()  # how many live runs have a step with these
        self._ended: dict[str, RunState] = {}  # kept until the next commit
        self._bookings: list[tuple[Account, Used]] = []
        self._commands: list[Command] = []
        self._new_keys: dict[str, str] = {}
        self._timers: list[tuple[int, str]] = []
        self._timed: dict[str, int] = {}
        self._limiter = ConcurrencyLimiter()
        on_statuses({run.id: True for run in self.live.values() if run.status == "running"})
        for run in self.live.values():
            self._admit(run)
        for run in list(self.live.values()):
            self.apply(run, Tick())

    def find(self, run_id: str) -> RunState | None:
        """An ended run is read back from the journal: a late report about it must still be judged."""
        if run := self.live.get(run_id) or self._ended.get(run_id):
            return run
        self._just_ended.take(run_id)
        if run := self._journal.load(self._connection, run_id):
            self._ended[run_id] = run
        return run

    def submit(self, run_id: str, start: run_journal.RunStarted, carried: Sequence[run_journal.Entry] = ()) -> str:
        """Returns the id of an earlier run instead, if that has the same id or key, or is the same retry and live."""
        if run_id in self.live or run_id in self._ended:
            return run_id
        if start.key in self._new_keys:
            return self._new_keys[start.key]
        if earlier := queries.same_submission(self._connection, run_id, start.key):
            return earlier
        if start.attachment:
            self._refuse_if_in_use(start.attachment)
        if start.retry_of and (same := next((it for it in self.live.values() if _is_same_retry(it, start)), None)):
            return same.id
        now = now_ms()
        start = start.model_copy(update={"carried": len(carried), "traced": self._is_traced(run_id)})
        first: list[run_journal.Entry] = [entry.model_copy(update={"at": now}) for entry in (start, *carried)]
        run = replay(run_id, first)
        if start.key is not None:
            self._new_keys[start.key] = run.id
        if start.traced:
            self._new_traces.append(run.id)
        self.live[run.id] = run
        self._admit(run)
        self._record(run, first, reindex=True)
        self.apply(run, Tick())
        return run.id

    def remove(self, run_ids: list[str]) -> None:
        """It spares an ended run that a late report has just touched, whose new entries are not committed yet."""
        for run_id in run_ids:
            self._just_ended.take(run_id)
        queries.remove_ended(self._connection, [id for id in run_ids if id not in self._ended])

    def apply(self, run: RunState, event: Event) -> None:
        home, status = _checkout_worker(run), (run.status, run.has_permit)
        decision = decide(run, event, now_ms(), self.roster, self.daily_spend)
        if status_changed := (run.status, run.has_permit) != status:
            self._limiter.note(run)
        # Nothing waits for a start, so it rides with the next commit: that halves the commits of a chain.
        can_wait = all(isinstance(it, run_journal.AttemptStarted) for it in decision.entries)
        self._record(run, decision.entries, reindex=status_changed, within=_STARTS_WAIT_SECONDS if can_wait else 0)
        self._bookings += decision.bookings
        self._commands += decision.commands
        if decision.commands:
            self.commit_by = 0
        if _checkout_worker(run) != home:
            self._count_checkout(home, -1)
            self._count_checkout(_checkout_worker(run), +1)
        if run.reason is not None and run.id in self.live:
            self._retire(run)
        elif run.next_due is not None and self._timed.get(run.id) != run.next_due:
            self._timed[run.id] = run.next_due
            heapq.heappush(self._timers, (run.next_due, run.id))

    def set_workers(self, workers: Mapping[str, Worker], *, is_complete: bool) -> None:
        before = self.roster
        self.roster = Roster(workers, is_complete, checkouts_held=before.checkouts_held)
        if is_complete != before.is_complete or _fingerprint(workers) != _fingerprint(before.workers):
            self._limiter.recheck_all()
            for run in list(self.live.values()):
                self.apply(run, Tick())

    def seconds_to_next_timer(self) -> float:
        return (self._timers[0][0] - now_ms()) / 1000 if self._timers else float("inf")

    def fire_timers(self) -> None:
        while self.seconds_to_next_timer() <= 0:
            _, run_id = heapq.heappop(self._timers)
            self._timed.pop(run_id, None)
            if run := self.live.get(run_id):
                self.apply(run, Tick())

    def current_load(self) -> Load:
        runs = self.live.values()
        leases = [
            RunningAttempt(it.worker, run.id, run.start.flow.name, run.steps[it.step].id, it.started_at or it.issued_at)
            for run in runs
            for it in run.open.values()
            if it.worker
        ]
        active = [it for it in runs if not _only_a_person_can_move(it) or self.roster.attached_to(it.id)]
        submitted = sum(not it.start.attachment for it in active)
        return Load(Counter(it.status for it in runs), steps_wanting_workers(runs), leases, len(active), submitted)

    def before_commit(self) -> None:
        for run in self._limiter.next_up(self.roster):  # no visit has a concurrency key, so no walk need hear of this
            self.apply(run, SlotOffered())

    def writes(self) -> list[Write]:
        writes = super().writes()
        if self._bookings:
            writes.append(partial(queries.book_spend, bookings=self._bookings))
        if self._new_traces:
            writes.append(partial(traces.begin, run_ids=self._new_traces))
        return writes

    def committed(self) -> None:
        self._counters.note(self._additions)
        self._just_ended.add(run for run in self._reindexed.values() if run.reason)
        if self._reindexed:
            self._on_statuses({id: run.status == "running" for id, run in self._reindexed.items()})
        self._bookings, self._new_traces, self._new_keys, self._ended = [], [], {}, {}
        super().committed()

    def take_commands(self) -> list[Command]:
        """They are to be carried out only after the commit."""
        commands, self._commands = self._commands, []
        return commands

    def _jobs_of(self, state: RunState) -> Iterable[Job]:
        return (job for jobs_of in self._step_jobs for job in jobs_of(state))

    def _notices(self) -> Iterable[Job]:
        return (notice.job() for notice in notices_for(self._additions)) if self._notifies else ()

    def _refuse_if_in_use(self, attachment: run_journal.AttachedDirectory) -> None:
        for run in self.live.values():
            if (other := run.start.attachment) and (other.host, other.directory) == (
                attachment.host,
                attachment.directory,
            ):
                raise Refusal(
                    f"run {run.id} is still live in {attachment.directory}; "
                    f"go on with `farm resume {run.id}`, or end it with `farm cancel {run.id}`"
                )

    def _admit(self, run: RunState) -> None:
        self._limiter.note(run)
        self.needs.update(run.needs)
        self._count_checkout(_checkout_worker(run), +1)

    def _retire(self, run: RunState) -> None:
        self._ended[run.id] = self.live.pop(run.id)
        self._timed.pop(run.id, None)
        if len(self._timers) > 2 * len(self._timed) + _SPARE_TIMERS:  # a time limit may lie months ahead
            self._timers = sorted((due, id) for id, due in self._timed.items())
        self.needs -= Counter(run.needs)
        self._count_checkout(_checkout_worker(run), -1)

    def _count_checkout(self, worker_id: str | None, change: int) -> None:
        if worker_id:
            self.roster.checkouts_held[worker_id] += change
            if not self.roster.checkouts_held[worker_id]:
                del self.roster.checkouts_held[worker_id]


def _only_a_person_can_move(run: RunState) -> bool:
    return bool(run.asking) and run.status == "waiting" and run.next_due is None


def _is_same_retry(run: RunState, start: run_journal.RunStarted) -> bool:
    """One that is being canceled will not do the work, so it does not stand in for another."""
    keys = ("retry_of", "redo", "params", "flow", "fresh_setup", "resumes", "changes", "key")
    return not run.cancels and all(getattr(run.start, key) == getattr(start, key) for key in keys)


def _checkout_worker(run: RunState) -> str | None:
    return run.checkout.worker_id if run.checkout else None


def _fingerprint(workers: Mapping[str, Worker]) -> set[tuple[object, ...]]:
    return {
        (it.id, it.state, it.slots, it.labels, it.clis, it.secrets, it.checkouts, it.sandbox) for it in workers.values()
    }
