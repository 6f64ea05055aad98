"""Every query about traces that are not wholly sent. All that is stored of one is a mark in its run's journal."""

from collections.abc import Collection, Mapping
from datetime import timedelta

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from farm.coordinator.journal.tables import journal, runs, traces


def begin(connection: Connection, run_ids: Collection[str]) -> None:
    """In the commit that starts these runs."""
    connection.execute(insert(traces), [{"run_id": it} for it in run_ids])


def behind(connection: Connection, limit: int) -> dict[str, int]:
    """The marks that have entries after them, the oldest run's first."""
    last = select(func.max(journal.c.seq)).where(journal.c.run_id == traces.c.run_id).scalar_subquery()
    query = select(traces.c.run_id, traces.c.sent).where(traces.c.sent <= last).order_by(traces.c.position)
    return {row.run_id: row.sent for row in connection.execute(query.limit(limit))}


def marks_of(connection: Connection, run_ids: Collection[str]) -> dict[str, int]:
    query = select(traces.c.run_id, traces.c.sent).where(traces.c.run_id.in_(run_ids))
    return {row.run_id: row.sent for row in connection.execute(query)}


def advance(connection: Connection, marks: Mapping[str, int]) -> None:
    if marks:
        moved = update(traces).where(traces.c.run_id == bindparam("run")).values(sent=bindparam("mark"))
        connection.execute(moved, [{"run": run, "mark": mark} for run, mark in marks.items()])


def finish(connection: Connection, run_ids: Collection[str]) -> None:
    if run_ids:
        connection.execute(delete(traces).where(traces.c.run_id.in_(run_ids)))


def give_up(connection: Connection, ended_for: timedelta) -> int:
    """Returns on how many."""
    old = delete(traces).where(traces.c.run_id == runs.c.id, runs.c.ended_at < func.now() - ended_for)
    return connection.execute(old).rowcount
