"""The routes under /api/repositories."""

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import Engine, RowMapping

from farm.adapters.trackers import settings
from farm.checkouts.repositories import Repository, Source, checked_name, checked_ref, forget
from farm.checkouts.store import Store
from farm.coordinator.requests import Conflict
from farm.ids import RUN_ID
from farm.journal import repositories
from farm.records import Record
from farm.server.access import Operator, Viewer
from farm.server.reading import NotFound
from farm.server.snapshots import require_new_run

_Report = dict[str, str | None]


class _NewRepository(Record):
    url: str = Field(repr=False)
    base: str | None = None
    tracker: str | None = None
    cli: str | None = None
    settings: dict[str, str] = Field(default_factory=dict)


class _Start(Record):
    run: str = Field(pattern=f"^{RUN_ID}$")
    ref: str | None = None


class Repositories:
    def __init__(self, store: Store, database: Engine) -> None:
        self._store, self._database = store, database
        self._threads = CapacityLimiter(8)  # its own, so a git host that hangs does not use up the routes' threads
        self.router = router = APIRouter(prefix="/api/repositories")
        router.get("")(self.listed)
        router.put("/{name}")(self.add)
        router.delete("/{name}")(self.remove)
        router.post("/{name}/snapshots")(self.start)

    def listed(self, _: Viewer) -> list[_Report]:
        with self._database.connect() as connection:
            return [_report(row) for row in repositories.listed(connection)]

    async def add(self, _: Operator, name: str, wanted: _NewRepository) -> _Report:
        return await to_thread.run_sync(self._add, checked_name(name), wanted, limiter=self._threads)

    def remove(self, _: Operator, name: str) -> _Report:
        with self._database.connect() as connection:
            row = repositories.remove(connection, checked_name(name))
        if row is None:
            raise _unknown(name)
        forget(self._store, name)
        return _report(row)

    async def start(self, _: Operator, name: str, wanted: _Start) -> _Report:
        return await to_thread.run_sync(self._start, checked_name(name), wanted, limiter=self._threads)

    def try_fetching(self, name: str, ref: str | None) -> None:
        repository, ref = self._opened(checked_name(name), ref)
        repository.try_fetching(ref)

    def _add(self, name: str, wanted: _NewRepository) -> _Report:
        repository = Repository(self._store, name, Source.of(wanted.url))
        base = None if wanted.base is None else checked_ref(wanted.base)
        kind = settings.checked_kind(wanted.tracker or settings.LOCAL)
        settings.check_settings(kind, wanted.settings)
        new = {"name": name, "url": wanted.url, "base": base, "tracker": kind, "cli": wanted.cli}
        if self._named(name) is None:
            repository.try_fetching(base)
            with self._database.connect() as connection:
                repositories.add_unless_taken(connection, {**new, "settings": wanted.settings})
        row = self._named(name)
        if row is None or (row["url"], row["base"]) != (wanted.url, base):
            raise Conflict(f"another repository is named {name}; choose another name, or `farm repo remove {name}`")
        return _report(row)

    def _start(self, name: str, wanted: _Start) -> _Report:
        require_new_run(self._database, wanted.run)
        repository, ref = self._opened(name, wanted.ref)
        state = repository.start(wanted.run, ref)
        return {"snapshot": state.id, "commit": state.head, "branch": state.branch}

    def _opened(self, name: str, ref: str | None) -> tuple[Repository, str | None]:
        if (row := self._named(name)) is None:
            raise _unknown(name)
        return Repository(self._store, name, Source.of(row["url"])), row["base"] if ref is None else checked_ref(ref)

    def _named(self, name: str) -> RowMapping | None:
        with self._database.connect() as connection:
            return repositories.named(connection, name)


def _report(row: RowMapping) -> _Report:
    return {"name": row["name"], "url": Source.of(row["url"]).url, "base": row["base"]}


def _unknown(name: str) -> NotFound:
    return NotFound(f"no repository is named {name}; `farm repo list` lists them, and `farm repo add` adds one")
