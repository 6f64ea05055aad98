"""A journal: numbered entries in one table, and in another an index with a row for each state that they build."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy import Connection, Table, Text, TextClause, bindparam, cast, select, text


class Replayed(Protocol):
    """A run or a walk. Only its entries change it."""

    id: str
    size: int  # of the entries that have been applied


class Stored(Protocol):
    @property
    def kind(self) -> str: ...

    def model_dump_json(self, *, exclude_none: bool) -> str: ...


State = TypeVar("State", bound=Replayed)
Entry = TypeVar("Entry", bound=Stored)


class Journal(Generic[State, Entry]):
    def __init__(
        self,
        table: Table,
        index: Table,
        entry_type: Any,
        replay: Callable[[str, Iterable[Entry]], State],
        index_row: Callable[[State], Mapping[str, object]],
    ) -> None:
        self._table, self._index, self._replay, self._index_row = table, index, replay, index_row
        self._parse: Callable[[str], Entry] = TypeAdapter(entry_type).validate_json
        owner, seq, _, entry = table.c
        self._read = select(cast(entry, Text)).where(owner == bindparam("id"), seq >= bindparam("first")).order_by(seq)

    def entries_of(self, connection: Connection, id: str, first: int = 0, limit: int | None = None) -> list[Entry]:
        read = self._read if limit is None else self._read.limit(limit)
        return [self._parse(entry) for entry in connection.scalars(read, {"id": id, "first": first})]

    def load(self, connection: Connection, id: str) -> State | None:
        entries = self.entries_of(connection, id)
        return self._replay(id, entries) if entries else None

    def append(
        self, connection: Connection, additions: Sequence[tuple[State, int, Entry]], reindexed: Collection[State]
    ) -> None:
        """For the leader's connection alone. Each addition has its entry's number."""
        rows = to_json([self._index_row(state) for state in reindexed]).decode()
        lines = (f"{of.id}\t{seq}\t{it.kind}\t{it.model_dump_json(exclude_none=True)}" for of, seq, it in additions)
        connection.execute(_append(self._table, self._index), {"rows": rows, "entries": "\n".join(lines)})


@cache
def _append(table: Table, index: Table) -> TextClause:
    """One statement, so a group of entries costs one round trip and commits as a whole.

    They travel as lines of tab-separated cells, which JSON cannot hold unescaped: arrays cost more to encode than all
    the rest.
    """
    columns = [column.name for column in index.c if not column.identity]
    return text(f"""
        WITH indexed AS (
            INSERT INTO {index.name} ({", ".join(columns)})
            SELECT {", ".join(columns)} FROM json_populate_recordset(NULL::{index.name}, CAST(:rows AS json))
            ON CONFLICT (id) DO UPDATE SET {", ".join(f"{it} = excluded.{it}" for it in columns if it != "id")}
        )
        INSERT INTO {table.name}
        SELECT cells[1], CAST(cells[2] AS int), cells[3], CAST(cells[4] AS json)
        FROM string_to_table(:entries, chr(10)) AS line, string_to_array(line, chr(9)) AS cells
    """)
