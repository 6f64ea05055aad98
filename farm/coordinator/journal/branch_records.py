"""Where the publisher keeps its record of each branch. A record outlasts `farm gc`, as its branch does."""

from collections.abc import Collection
from dataclasses import asdict

from sqlalchemy import Connection, Engine, Text, cast, exists, select
from sqlalchemy.dialects.postgresql import insert

from farm.coordinator.journal.tables import branch_records
from farm.core.errors import FarmError
from farm.core.ids import id_from
from farm.git.branch_record import BranchRecord


def place_of(repo: str, branch: str) -> str:
    """Names a branch among those of all repositories."""
    return id_from(f"{repo}\0{branch}")


def key_of_runs_branch(repo: str, branch: str) -> str:
    return f"branch-{place_of(repo, branch)}"


def was_published(connection: Connection, key: str) -> bool:
    record = connection.scalar(select(branch_records.c.record).where(branch_records.c.key == key))
    return bool(record and (record.get("published") or record.get("offered")))


def any_stood_at(connection: Connection, commit: str) -> bool:
    """Whether farm has last seen or put one of its branches there.

    It reads the records as text, since Postgres takes no key out of one whose file names hold a NUL.
    """
    pattern = f'"(seen|offered|published)": ?"{commit}"'
    return bool(connection.scalar(select(exists().where(cast(branch_records.c.record, Text).regexp_match(pattern)))))


class PostgresBranchRecords:
    def __init__(self, database: Engine) -> None:
        self._database = database

    def load(self, keys: Collection[str]) -> dict[str, BranchRecord]:
        with self._database.connect() as connection:
            rows = connection.execute(select(branch_records).where(branch_records.c.key.in_(keys)))
            found = {key: BranchRecord(key, version, **record) for key, version, record in rows}
        return {key: found.get(key) or BranchRecord(key) for key in keys}

    def save(self, record: BranchRecord) -> None:
        """The branch's lock keeps others out. The version stops a write that arrives after its sender gave up."""
        fields = asdict(record)
        key, version = fields.pop("key"), fields.pop("version")
        row = {"version": version + 1, "record": fields}
        upsert = insert(branch_records).values(key=key, **row)
        guarded = upsert.on_conflict_do_update(
            index_elements=["key"], set_=row, where=branch_records.c.version == version
        )
        with self._database.connect() as connection:
            if not connection.scalar(guarded.returning(branch_records.c.version)):
                raise FarmError("farm's record of the branch has changed meanwhile")
        record.version += 1
