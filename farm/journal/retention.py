"""Finding and removing the runs that ended long ago."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, Text, any_, bindparam, delete, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from farm.journal.tables import journal, runs

_AMONG = runs.c.id == any_(bindparam("ids", type_=ARRAY(Text)))  # one parameter, however many there are


def ended_before(connection: Connection, moment: datetime) -> dict[str, int]:
    """The oldest first, each with the number of its entries."""
    size = select(func.max(journal.c.seq) + 1).where(journal.c.run_id == runs.c.id).scalar_subquery()
    query = select(runs.c.id, size).where(runs.c.ended_at < moment).order_by(runs.c.position)
    return {row[0]: row[1] for row in connection.execute(query)}


def known_among(connection: Connection, run_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(runs.c.id).where(_AMONG), {"ids": list(run_ids)}))


def remove_ended(connection: Connection, run_ids: Collection[str]) -> None:
    """For the leader's connection alone. The entries go with their runs."""
    connection.execute(delete(runs).where(_AMONG, runs.c.ended_at.is_not(None)), {"ids": list(run_ids)})
