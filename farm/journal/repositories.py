"""Every query about repositories. They stand beside the journal, since a URL may hold a password."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, delete, select
from sqlalchemy.dialects.postgresql import insert

from farm.journal.tables import repositories


def add_unless_taken(connection: Connection, name: str, url: str, base: str | None) -> None:
    connection.execute(insert(repositories).values(name=name, url=url, base=base).on_conflict_do_nothing())


def named(connection: Connection, name: str) -> RowMapping | None:
    return connection.execute(select(repositories).where(repositories.c.name == name)).mappings().first()


def listed(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(select(repositories).order_by(repositories.c.name)).mappings().all()


def remove(connection: Connection, name: str) -> RowMapping | None:
    query = delete(repositories).where(repositories.c.name == name).returning(repositories)
    return connection.execute(query).mappings().first()
