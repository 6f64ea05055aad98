"""The routes under /api/repositories."""

from functools import partial
from typing import Any

from anyio import CapacityLimiter
from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import Connection, Engine, RowMapping

from farm.adapters.trackers.kind import LOCAL, TRACKERS
from farm.coordinator.agents_branches import is_farms
from farm.coordinator.forge_access import NoSuchRepository, forge_settings, source_of
from farm.coordinator.journal import repositories
from farm.core.errors import NotFound, Refusal
from farm.core.ids import RUN_ID
from farm.core.model.record import Record
from farm.core.model.repository import AddedRepository, RepositoryReport, StartingPoint
from farm.git.repository import Repository, forget
from farm.git.source import Source, checked_name, checked_ref
from farm.git.store import Store
from farm.server.access import Operator, Viewer
from farm.server.routes import on_threads
from farm.server.routes.snapshots import require_new_run
from farm.tickets.repositories import Wanted, require_named_site, require_same_tickets, row_for, try_access
from farm.tickets.store import seen_signals
from farm.tickets.sync import linear_installations
from farm.tickets.sync.connections import config_of
from farm.tickets.sync.linear_installations import app_of, name_of

_KEYS_NAMED = 5


class _Start(Record):
    run: str = Field(pattern=f"^{RUN_ID}$")
    ref: str | None = None


class Repositories:
    def __init__(self, store: Store, database: Engine) -> None:
        self._store, self._database = store, database
        threads = CapacityLimiter(8)
        self.router = router = APIRouter(prefix="/api/repositories")
        router.get("")(self.listed)
        router.put("/{name}")(on_threads(threads, self.add))
        router.delete("/{name}")(self.remove)
        router.post("/{name}/snapshots")(on_threads(threads, self.start))

    def listed(self, _: Viewer) -> list[RepositoryReport]:
        with self._database.connect() as connection:
            return [_report(row, **_connected_as(connection, row)) for row in repositories.listed(connection)]

    def add(self, caller: Operator, name: str, wanted: Wanted) -> AddedRepository:
        old = self._named(checked_name(name))
        if old and old["url"] != Source.of(wanted.url).url:
            raise _taken(name)
        row = row_for(name, wanted, old)
        if caller.role != "owner":
            require_named_site(self._database, row)
        self._require_own_tickets(row, old)
        if not old or old["scope"] != row["scope"]:
            require_same_tickets(self._database, row)
        # A repository that was added with no word of a tracker may be meant for flows alone.
        must_push = wanted.tracker is not None or row["tracker"] != LOCAL
        warnings = try_access(self._store, self._database, row, must_push=must_push)
        if row["sealed_login"] and row["url"] == wanted.url:
            emptied = row["url"].replace("//", "//@", 1)
            warnings.append(f"its stored login stays; to drop that, write the URL as {emptied}")
        self._require_own_tickets(row, old)  # again, since the tries may have taken minutes
        with self._database.connect() as connection:
            (repositories.change if old else repositories.add_unless_taken)(connection, row)
        if (stored := self._named(name)) is None or dict(stored) != row:
            raise _taken(name)
        return AddedRepository(**_report(stored).model_dump(), new=old is None, warnings=warnings)

    def remove(self, _: Operator, name: str) -> RepositoryReport:
        with self._database.connect() as connection:
            _require_no_walk(connection, checked_name(name), "be removed")
            if users := repositories.workflows_naming(connection, name):
                raise Refusal(f"the workflow {users[0]} names {name}; first `farm workflow remove {users[0]}`")
            row = repositories.remove(connection, name)
            seen_signals.forget(connection, name)
            apps = filter(None, map(app_of, repositories.listed(connection)))
            if row and app_of(row):
                linear_installations.keep_only(connection, [name_of(app) for app in apps])
        if row is None:
            raise _unknown(name)
        forget(self._store, name)
        return _report(row)

    def start(self, _: Operator, name: str, wanted: _Start) -> StartingPoint:
        checked_name(name)
        require_new_run(self._database, wanted.run)
        repository, ref = self._opened(name, wanted.ref)
        state = repository.start(wanted.run, ref, partial(is_farms, self._database, name))
        return StartingPoint.model_validate({"snapshot": state.id, "commit": state.head, "branch": state.branch})

    def try_fetching(self, name: str, ref: str | None) -> None:
        repository, ref = self._opened(checked_name(name), ref)
        repository.try_fetching(ref)

    def _require_own_tickets(self, row: dict[str, Any], old: RowMapping | None) -> None:
        name = row["name"]
        with self._database.connect() as connection:
            if row["scope"] and (other := repositories.other_with_scope(connection, row["scope"], name)):
                raise Refusal(f"the repository {other} has these tickets already, and each would be walked twice")
            if old and old["scope"] != row["scope"]:
                _require_no_walk(connection, name, "change its tracker")

    def _opened(self, name: str, ref: str | None) -> tuple[Repository, str | None]:
        if (row := self._named(name)) is None:
            raise _unknown(name)
        repository = Repository(self._store, name, source_of(row), row["base"])
        return repository, row["base"] if ref is None else checked_ref(ref)

    def _named(self, name: str) -> RowMapping | None:
        with self._database.connect() as connection:
            return repositories.named(connection, name)


def _report(row: RowMapping, **more: str | None) -> RepositoryReport:
    shown = {key: row[key] for key in ("name", "url", "base", "tracker", "cli", "settings")}
    forge, kind = forge_settings(row), TRACKERS.get(row["tracker"])  # one that is gone is still listed
    project = kind.project(config_of(row)) if kind else None
    return RepositoryReport(**shown, project=project, forge=forge[0] if forge else None, **more)


def _connected_as(connection: Connection, row: RowMapping) -> dict[str, str | None]:
    if (app := app_of(row)) is None:
        return {}
    installed = linear_installations.named(connection, name_of(app))
    return {"connected_as": installed["user_name"] if installed else None}


def _require_no_walk(connection: Connection, name: str, action: str) -> None:
    if keys := repositories.tickets_under_way(connection, name):
        some = ", ".join(keys[:_KEYS_NAMED]) + (", ..." if keys[_KEYS_NAMED:] else "")
        raise Refusal(f"{name} cannot {action} while tickets are under way ({some}); wait, or `farm ticket cancel KEY`")


def _taken(name: str) -> Refusal:
    return Refusal(f"another repository is named {name}; choose another name, or `farm repo remove {name}`")


def _unknown(name: str) -> NotFound:
    return NotFound(str(NoSuchRepository(name)))
