"""The API's view of runs and workers. Nobody is told of a run what has not been committed."""

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from redis import RedisError

from farm.coordinator.journal import queries
from farm.core.errors import NotFound
from farm.core.ids import is_whole_id
from farm.core.model.roster import Roster
from farm.core.model.run_report import RunReport, WorkerReport
from farm.engine.state import RunState
from farm.engine.transitions import apply, replay
from farm.server.run_report import describe_run
from farm.server.services import ApiServices
from farm.tasks.presence import Presence

_RUNS_KEPT, _KEPT_SECONDS = 16, 60
_WATCHED_SECONDS = 5  # a run that was looked at this lately is kept however many there are


@dataclass
class _Replica:
    run: RunState | None = None
    position: int | None = None
    looked_at: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class RunReader:
    """Keeps the runs that were last looked at, so that watching one costs only its new entries."""

    def __init__(self, services: ApiServices) -> None:
        self._services, self._database, self._presence = services, services.database, Presence(services.redis)
        self._replicas: OrderedDict[str, _Replica] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, name: str, asker: str) -> str:
        """The id that an id, a prefix or `last` stands for."""
        prefix = name.lower()
        with self._database.connect() as connection:
            if prefix == "last":
                if last := queries.last_started_by(connection, asker):
                    return last
                raise NotFound("no run has been started with this token; start one with `farm run FLOW`")
            found = queries.ids_beginning(connection, prefix) if re.fullmatch("[a-z0-9]+", prefix) else []
        if not found:
            raise _no_such_run(name)
        if len(found) > 1:
            raise NotFound(f"more than one run's id begins with {name!r} ({', '.join(found)}); type more of it")
        return found[0]

    @contextmanager
    def current(self, name: str, asker: str) -> Iterator[RunState]:
        run_id = name if is_whole_id(name) else self.find(name, asker)
        with self._lock:
            replica = self._replicas.setdefault(run_id, _Replica())
            self._replicas.move_to_end(run_id)
            replica.looked_at = time.monotonic()
            self._forget_unwatched(replica.looked_at)
        with replica.lock:
            with self._database.connect() as connection:
                # `farm gc` may have removed it, through any coordinator, and its id may even have been used again.
                if (position := queries.position_of(connection, run_id)) != replica.position or position is None:
                    replica.run, replica.position = None, position
                added = queries.RUNS.entries_of(connection, run_id, replica.run.size if replica.run else 0)
            if replica.run is None:
                if not added:
                    raise _no_such_run(name)
                replica.run = replay(run_id, added)
            else:
                for entry in added:
                    apply(replica.run, entry)
            yield replica.run

    def report_of(self, run_id: str) -> RunReport:
        with self.current(run_id, "") as run:
            return describe_run(run, self.roster(), self._services.logs)

    def holders(self, run: RunState) -> Sequence[str]:
        if run.reason or run.start.slot is None:
            return ()
        with self._services.database.connect() as connection:
            return queries.holders_of(connection, run.start.slot)

    def roster(self) -> Roster:
        try:
            return Roster(self._presence.workers(self._services.lease_ms), is_complete=True)
        except RedisError:
            return Roster(unreachable=True)

    def workers(self) -> list[WorkerReport]:
        found = self._presence.workers(self._services.lease_ms).values()
        listed = (
            WorkerReport.model_validate(dict(worker) | {"environments": len(worker.environments)})
            for worker in found
            if worker.state != "stopped"
        )
        return sorted(listed, key=lambda worker: worker.name)

    def _forget_unwatched(self, now: float) -> None:
        def is_spare(replica: _Replica) -> bool:
            return now - replica.looked_at > (_WATCHED_SECONDS if len(self._replicas) > _RUNS_KEPT else _KEPT_SECONDS)

        while self._replicas and is_spare(next(iter(self._replicas.values()))):
            self._replicas.popitem(last=False)


def _no_such_run(name: str) -> NotFound:
    return NotFound(f"no run's id begins with {name!r}; `farm runs` lists them")
