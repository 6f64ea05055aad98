"""The API's view of runs. It comes from the journal alone, so nobody is told what has not been committed."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Engine

from farm.engine.state import RunState
from farm.errors import FarmError
from farm.journal import queries

_RUNS_KEPT = 16


class NotFound(FarmError):
    pass


@dataclass
class _Replica:
    run: RunState | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class RunReader:
    """Keeps the runs that were last looked at, so that watching one costs only its new entries."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        self._replicas: OrderedDict[str, _Replica] = OrderedDict()
        self._lock = threading.Lock()

    def resolve(self, name: str, asker: str) -> tuple[str, bool]:
        """The id that an id, a prefix or `last` stands for, and whether that run has ended."""
        with self._database.connect() as connection:
            prefix = name.strip().lower()
            if prefix == "last":
                if not (last := queries.last_started_by(connection, asker)):
                    raise NotFound("no run has been started yet; start one with `farm run FLOW`")
                prefix = last
            found = queries.runs_beginning(connection, prefix) if re.fullmatch("[a-z0-9]+", prefix) else {}
        if not found:
            raise NotFound(f"no run's id begins with {name!r}; `farm runs` lists them")
        if len(found) > 1:
            raise NotFound(f"more than one run's id begins with {name!r} ({', '.join(found)}); type more of it")
        return found.popitem()

    @contextmanager
    def current(self, run_id: str) -> Iterator[RunState]:
        with self._lock:
            replica = self._replicas.setdefault(run_id, _Replica())
            self._replicas.move_to_end(run_id)
            if len(self._replicas) > _RUNS_KEPT:
                self._replicas.popitem(last=False)
        with replica.lock:
            with self._database.connect() as connection:
                added = queries.entries_of(connection, run_id, replica.run.size if replica.run else 0)
            if replica.run is None:
                replica.run = RunState.replay(run_id, added)
            else:
                for entry in added:
                    replica.run.apply(entry)
            yield replica.run
