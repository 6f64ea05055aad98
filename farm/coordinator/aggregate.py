"""The one way in which runs and walks are replayed, changed and committed.

Their rules change a state in memory, and give the entries that did so. Those wait here until the loop commits them,
together with the jobs that the states now call for. If a commit fails, the memory is ahead of the journal, and the
leader starts again from that.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from math import inf
from typing import Generic

from sqlalchemy import Connection

from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job
from farm.coordinator.journal.journal import Entry, Journal, State
from farm.coordinator.journal.writer import Write


class Aggregate(ABC, Generic[State, Entry]):
    """All the live states of one journal, for one term and for the loop's thread alone."""

    def __init__(self, connection: Connection, journal: Journal[State, Entry], live_ids: Iterable[str]) -> None:
        self._connection, self._journal = connection, journal
        self.live = {id: state for id in live_ids if (state := journal.load(connection, id))}
        self.changed: dict[str, State] = {}  # since the last commit
        self.commit_by = inf  # on the monotonic clock
        self.has_touched_jobs = False  # by the last commit
        self._additions: list[tuple[State, int, Entry]] = []
        self._reindexed: dict[str, State] = {}
        self._job_keys: dict[str, set[str]] = {}  # by state, of the jobs that it has in the outbox
        for id, state in self.live.items():
            if jobs := list(self._jobs_of(state)):
                outbox.enqueue(connection, jobs)  # the journal is the authority, should the outbox have lost one
                self._job_keys[id] = {job.key for job in jobs}

    @abstractmethod
    def before_commit(self) -> None:
        """Just before a commit, decides what follows from all that has happened since the last."""

    @abstractmethod
    def _jobs_of(self, state: State) -> Iterable[Job]:
        """What it wants done outside. Each job stays in the outbox for just as long as it is listed here."""

    @abstractmethod
    def _notices(self) -> Iterable[Job]:
        """Those that the uncommitted entries call for."""

    def writes(self) -> list[Write]:
        """The statements of the next commit."""
        added, withdrawn = list(self._notices()), list[str]()
        for id, state in self.changed.items():
            wanted, had = {job.key: job for job in self._jobs_of(state)}, self._job_keys.pop(id, set())
            added += [job for key, job in wanted.items() if key not in had]
            withdrawn += had - wanted.keys()
            if wanted:
                self._job_keys[id] = set(wanted)
        self.has_touched_jobs = bool(added or withdrawn)
        append = partial(self._journal.append, additions=self._additions, reindexed=self._reindexed.values())
        writes: list[Write] = [append] if self._additions else []
        if added:
            writes.append(partial(outbox.enqueue, jobs=added))
        if withdrawn:
            writes.append(partial(outbox.withdraw, keys=withdrawn))
        return writes

    def committed(self) -> None:
        """Only now may other threads be shown what has changed."""
        self.changed, self._additions, self._reindexed, self.commit_by = {}, [], {}, inf

    def _record(self, state: State, entries: Sequence[Entry], *, reindex: bool, within: float = 0) -> None:
        """The entries have been applied to it already, and are to be committed `within` so many seconds."""
        if entries:
            self.changed[state.id] = state
            self._additions += [(state, seq, it) for seq, it in enumerate(entries, state.size - len(entries))]
            self.commit_by = min(self.commit_by, time.monotonic() + within)
        if reindex:
            self._reindexed[state.id] = state
