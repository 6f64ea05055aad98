"""Every query about what is past its retention, and about the notices that come first."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ARRAY, ColumnElement, Connection, Text, any_, case, delete, func, literal, select
from sqlalchemy.dialects.postgresql import insert

from farm.coordinator.journal.tables import WALK_IS_OPEN, journal, retention, runs, spend, walk_journal, walks
from farm.core import limits
from farm.engine.usage import WHOLE_FARM


@dataclass(frozen=True)
class Cutoffs:
    ended_before: datetime
    failed_before: datetime  # for what failed or was canceled, and for files that belong to nothing

    def within(self, other: "Cutoffs") -> "Cutoffs":
        return Cutoffs(min(self.ended_before, other.ended_before), min(self.failed_before, other.failed_before))


@dataclass(frozen=True)
class Announcement:
    due_at: datetime
    cutoffs: Cutoffs


def announcements(connection: Connection) -> list[Announcement]:
    """The oldest first."""
    rows = connection.execute(select(retention).order_by(retention.c.due_at))
    return [Announcement(it.due_at, Cutoffs(it.ended_before, it.failed_before)) for it in rows]


def announce(connection: Connection, new: Announcement, in_force: Announcement | None) -> None:
    connection.execute(insert(retention).values(due_at=new.due_at, **vars(new.cutoffs)).on_conflict_do_nothing())
    if in_force:
        connection.execute(delete(retention).where(retention.c.due_at < in_force.due_at))


def withdraw(connection: Connection, *, due_after: datetime) -> None:
    connection.execute(delete(retention).where(retention.c.due_at > due_after))


def runs_past(connection: Connection, cutoffs: Cutoffs) -> dict[str, int]:
    """The oldest first, each with the number of its entries. A visit's run lasts as long as its walk."""
    visits = select(walk_journal.c.entry["run"].as_string()).join(walks, walks.c.id == walk_journal.c.walk_id)
    spared = set(connection.scalars(visits.where(walk_journal.c.kind == "visit.started", ~_walk_is_past(cutoffs))))
    size = select(func.max(journal.c.seq) + 1).where(journal.c.run_id == runs.c.id).scalar_subquery()
    cutoff = case((runs.c.status == "succeeded", cutoffs.ended_before), else_=cutoffs.failed_before)
    query = select(runs.c.id, size).where(runs.c.ended_at < cutoff).order_by(runs.c.position)
    return {row[0]: row[1] for row in connection.execute(query) if row[0] not in spared}


def walks_past(connection: Connection, cutoffs: Cutoffs, among: Collection[str] | None = None) -> list[str]:
    """Those that still have their history, unless `among` says which."""
    wanted = ~walks.c.forgotten if among is None else walks.c.id == any_(literal(list(among), ARRAY(Text)))
    return list(connection.scalars(select(walks.c.id).where(wanted, _walk_is_past(cutoffs)).order_by(walks.c.id)))


def prune_spend(connection: Connection, now: datetime) -> None:
    """The whole farm's stays, at a row a day, since its sum must never fall."""
    oldest = (now - timedelta(days=limits.SPEND_KEPT_DAYS)).date()
    connection.execute(delete(spend).where(spend.c.day < oldest, spend.c.flow != WHOLE_FARM))


def _walk_is_past(cutoffs: Cutoffs) -> ColumnElement[bool]:
    ended, failed = (round(it.timestamp() * 1000) for it in (cutoffs.ended_before, cutoffs.failed_before))
    return ~WALK_IS_OPEN & (walks.c.ended_at < case((walks.c.status == "succeeded", ended), else_=failed))
