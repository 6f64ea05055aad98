"""Removes runs and walks that ended long ago, and files that belong to neither.

A run leaves the journal first and at once, so no listed run lacks its files. Whatever an interruption leaves behind
then belongs to no run, and a later pass takes it.
"""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from farm.coordinator.journal import queries, retention
from farm.coordinator.journal.retention import Cutoffs
from farm.coordinator.services import Services
from farm.core.errors import Refusal
from farm.core.model.farm_report import Removal
from farm.tickets.open_walks import WalkClient

_ENTRIES_AT_ONCE = 10_000  # the loop decides nothing while it deletes
_WALKS_AT_ONCE = 20  # likewise, and each takes an open file
_LONGEST_SUBMIT = timedelta(hours=1)  # a submit sends its files before its run exists


class Collector:
    def __init__(self, services: Services, walks: WalkClient) -> None:
        self._services, self._store, self._walks = services, services.store, walks
        self._one_at_a_time = threading.Lock()

    def find(self, cutoffs: Cutoffs) -> Removal:
        """What `remove` would take."""
        return self._survey(cutoffs)[0]

    def remove(self, cutoffs: Cutoffs, *, always_packing: bool = True) -> Removal:
        with self._one_at_a_time, self._store.with_reserve_freed():
            found, sizes = self._survey(cutoffs)
            for batch in _batches(sizes):
                self._services.leader.remove(batch)
            gone = self._unknown(set(sizes))
            removed = [run for run in sizes if run in gone]
            try:
                for run in (*removed, *found.leftovers):
                    self._services.logs.remove(run)
                had_files = self._store.run_ids().keys() & {*removed, *found.leftovers, *found.walks}
                self._store.forget([*removed, *found.leftovers])
                self._forget_walks(found.walks, cutoffs)
                if had_files or always_packing:
                    self._store.collect()
            except OSError as error:
                raise Refusal(
                    f"cannot remove files on the coordinator: {error}; mend that, and run `farm gc` again"
                ) from None
        return found.model_copy(update={"dry_run": False, "runs": removed})

    def _survey(self, cutoffs: Cutoffs) -> tuple[Removal, dict[str, int]]:
        leftovers = self._leftovers(min(cutoffs.failed_before, datetime.now(UTC) - _LONGEST_SUBMIT))
        with self._services.database.connect() as connection:
            sizes, walks = retention.runs_past(connection, cutoffs), retention.walks_past(connection, cutoffs)
        return Removal(dry_run=True, runs=list(sizes), leftovers=leftovers, walks=walks, **vars(cutoffs)), sizes

    def _leftovers(self, untouched_since: datetime) -> list[str]:
        logs, snapshots = self._services.logs.run_ids(), self._store.run_ids()
        recent = {run for found in (logs, snapshots) for run, at in found.items() if at >= untouched_since}
        unknown = self._unknown({*logs, *snapshots} - recent)
        with self._services.database.connect() as connection:
            return sorted(unknown - queries.walks_among(connection, unknown))

    def _forget_walks(self, walks: Collection[str], cutoffs: Cutoffs) -> None:
        def past(ids: Collection[str]) -> list[str]:
            with self._services.database.connect() as connection:
                return retention.walks_past(connection, cutoffs, ids)

        found = past({*walks, *self._store.run_ids()})  # a look at a forgotten one may have fetched its branch again
        for first in range(0, len(found), _WALKS_AT_ONCE):
            batch = found[first : first + _WALKS_AT_ONCE]
            with ExitStack() as syncs_held_off:
                for walk in batch:
                    syncs_held_off.enter_context(self._store.branch_locked(walk))
                self._store.forget(batch := past(batch))  # asked again, since one may have been restarted
            self._walks.forget(batch, round(max(vars(cutoffs).values()).timestamp() * 1000))

    def _unknown(self, run_ids: set[str]) -> set[str]:
        with self._services.database.connect() as connection:
            return run_ids - queries.known_among(connection, run_ids)


def _batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    entries = 0
    for run, size in sizes.items():
        if batch and entries + size > _ENTRIES_AT_ONCE:
            yield batch
            batch, entries = [], 0
        batch.append(run)
        entries += size
    if batch:
        yield batch
