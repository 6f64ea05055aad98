from decimal import Decimal

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from farm.coordinator.journal import queries, tables
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.writer import Writer
from farm.core.errors import FarmError
from farm.engine.usage import Account, Used
from tests.support.engine import Driver, step
from tests.support.waiting import wait_for

PATIENT = 600_000


@pytest.fixture
def database(new_database):
    database = open_database(new_database())
    yield database
    database.dispose()


@pytest.fixture
def writer(database):
    writer = Writer.try_to_lead(database, PATIENT)
    yield writer
    writer.close()


def finished_run(output=None):
    farm = Driver([step("a")])
    farm.finish("a", output=output)
    return farm.run, [(farm.run, seq, entry) for seq, entry in enumerate(farm.journal)]


def commit(writer, additions, run, *more):
    writer.commit([lambda connection: queries.RUNS.append(connection, additions, [run]), *more])


def test_the_migrations_build_exactly_the_tables_that_the_code_describes(writer):
    context = MigrationContext.configure(writer.connection, opts={"version_table": "farm_schema_version"})
    assert compare_metadata(context, tables.metadata) == []


def test_a_run_comes_back_whole_with_nul_big_numbers_and_key_order(writer):
    output = {"z": "a\0b \"'\\ é🐖", "a": [10**30, 0.1, None], "\0": {"null": None}}
    run, additions = finished_run(output)

    commit(writer, additions, run)

    loaded = queries.RUNS.load(writer.connection, "run")
    assert loaded == run
    assert list(loaded.steps[0].outcome.output.items()) == list(output.items())
    (row,) = queries.recent_runs(writer.connection, 5, "succeeded")
    assert (row["id"], row["flow"], row["reason"]) == ("run", "flow", "success")


def test_a_group_commits_wholly_or_not_at_all(writer):
    run, additions = finished_run()

    with pytest.raises(DBAPIError):
        commit(writer, [*additions, additions[1]], run)

    assert queries.RUNS.load(writer.connection, "run") is None
    assert queries.recent_runs(writer.connection, 5, None) == []


def test_a_days_spend_adds_up_exactly_under_any_name_and_outlives_its_runs(writer):
    run, additions = finished_run()
    name = "".join(chr(0x1F300 + n) for n in range(512))
    today, yesterday = Account(20_000, name, name), Account(19_999, name)
    tenth = Used(2**53, 1, Decimal("0.1"), 5)

    bookings = [(today, tenth), (yesterday, tenth), (today, tenth), (today, tenth)]
    commit(writer, additions, run, lambda connection: queries.book_spend(connection, bookings))
    queries.remove_ended(writer.connection, ["run"])

    assert queries.daily_spend_since(writer.connection, 20_000).accounts == {
        today: Used(3 * 2**53, 3, Decimal("0.3"), 15)
    }


def test_entries_leave_the_journal_only_with_their_whole_run(writer):
    run, additions = finished_run()
    commit(writer, additions, run)
    for statement in ("UPDATE farm_journal SET kind = 'x'", "DELETE FROM farm_journal WHERE seq = 2"):
        with pytest.raises(DBAPIError, match="append-only"):
            writer.connection.execute(text(statement))

    writer.connection.execute(text("DELETE FROM farm_runs"))

    assert queries.RUNS.entries_of(writer.connection, "run") == []


def test_a_silent_leader_gives_way_and_can_write_no_more(database):
    first = Writer.try_to_lead(database, patience_ms=200)

    second = wait_for(lambda: Writer.try_to_lead(database, PATIENT), "the lock")

    assert second.term > first.term
    assert Writer.try_to_lead(database, PATIENT) is None
    run, additions = finished_run()
    for _ in range(2):  # the second time, its connection could have been made anew
        with pytest.raises(SQLAlchemyError):
            commit(first, additions, run)
    assert queries.RUNS.load(second.connection, "run") is None
    first.close()
    second.close()


def test_a_database_of_a_later_release_is_refused_by_name(database):
    writer = Writer.try_to_lead(database, PATIENT)
    writer.connection.execute(text("UPDATE farm_schema_version SET version_num = '9999'"))
    writer.close()

    with pytest.raises(FarmError, match=r"later release of farm .*9999"):
        wait_for(lambda: Writer.try_to_lead(database, PATIENT))
