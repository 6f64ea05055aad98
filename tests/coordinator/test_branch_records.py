"""The record of whose commits are whose: kept in Postgres, and moved there from the files of 0.1.0."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import event, inspect
from sqlalchemy.exc import OperationalError

from farm.coordinator.journal.branch_records import PostgresBranchRecords
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.writer import Writer
from farm.core.errors import FarmError
from farm.git.branch_record import BranchRecord
from farm.git.publisher import open_branch
from farm.git.remote import Remote
from farm.git.store import Store
from farm.tickets.rules.events import Failed
from tests.releases import archive
from tests.releases.promises import HERE
from tests.support.branches import Parties, RecordsInMemory, commit
from tests.support.checkouts import shell
from tests.support.waiting import wait_for

RELEASE = HERE / "0.1.0"
WALK = "rgxaaaxr6cfz"  # that of its ticket shop-1, on whose branch farm has made four commits


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def database(new_database):
    database = open_database(new_database(migrated=True))
    yield database
    database.dispose()


@pytest.fixture
def records(database):
    with database.connect() as connection:
        connection.exec_driver_sql("TRUNCATE farm_branch_records")
    return PostgresBranchRecords(database)


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_record_comes_back_whole_and_is_not_overwritten_by_an_older_one(records, in_memory):
    records = RecordsInMemory() if in_memory else records
    record = BranchRecord("a", theirs=["2", "1"], conflict="in a\0b \udce9 é")
    for _ in range(2):
        stale = records.load(["a"])["a"]
        records.save(record)
        with pytest.raises(FarmError, match="changed meanwhile"):
            records.save(stale)

    assert records.load(["a", "b"]) == {"a": record, "b": BranchRecord("b")}


def test_two_coordinators_and_their_threads_take_turns_at_a_branch(records, tmp_path):
    def add(number):
        with open_branch(Store(tmp_path), records, "key", "main", "run") as publisher:
            publisher.record.theirs.append(str(number))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(40)))

    assert sorted(map(int, records.load(["key"])["key"].theirs)) == list(range(40))


def test_nothing_is_pushed_unrecorded_and_a_push_whose_end_is_not_recorded_is_still_farms(
    records, tmp_path, monkeypatch, caplog
):
    def fail(*_):
        raise OperationalError(None, None, psycopg.OperationalError("the server has gone"))

    def push_and_lose_postgres(*arguments, push=Remote.push, **options):
        push(*arguments, **options)
        outage.setattr(records, "save", fail)

    ticket = Parties(tmp_path, records)
    ticket.synced()
    ticket.works(commit("a", 1))
    with monkeypatch.context() as outage:
        outage.setattr(records, "save", fail)
        assert (type(ticket.sync()), ticket.refs) == (Failed, ["main"])
    with monkeypatch.context() as outage:
        outage.setattr(Remote, "push", push_and_lose_postgres)
        assert (type(ticket.repeat()), ticket.files) == (Failed, {"a": "1"})
        assert "cannot use Postgres: the server has gone" in ticket.repeat().error
    assert "Traceback" not in caplog.text

    ticket.repeat()
    ticket.visit("echo 2 > a; git commit -qam better --amend")
    assert (len(ticket.commits), ticket.files) == (1, {"a": "2"})


@pytest.fixture
def old(new_database, server_programs, tmp_path):
    """The stored farm, before any coordinator has seen it."""
    archive.unpack(RELEASE, tmp_path)
    url, home = new_database(), tmp_path / "home"
    load = ["--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={RELEASE / 'database.sql'}"]
    subprocess.run([server_programs / "psql", *load, url], check=True, stdout=subprocess.DEVNULL)
    database, folder = open_database(url), home / "snapshots.git/ledgers"
    files = {it.stem: json.loads(it.read_text()) for it in folder.glob("*.json")}

    def lead():
        wait_for(lambda: Writer.try_to_lead(database, 600_000, home), "the lead").close()
        return PostgresBranchRecords(database)

    yield SimpleNamespace(database=database, home=home, folder=folder, files=files, lead=lead)
    database.dispose()


def moved(old, records):
    """The keys of the files that the database has whole."""
    return {key for key, it in records.load(old.files).items() if old.files[key].items() <= asdict(it).items()}


def test_after_the_move_a_persons_commit_is_still_told_from_farms(old):
    ticket = Parties(old.home, old.lead())
    assert (moved(old, ticket.records), len(old.files), old.folder.exists()) == (set(old.files), 6, False)
    shell(old.home, "rm -rf host.git clone; mv ../shop.git host.git; git clone -q host.git clone")
    ticket.walk, ticket.number, ticket.snapshot = WALK, 71, old.files[WALK]["given"]["56"]
    pushed = ticket.commits

    ticket.works("echo polish >> work.txt")
    ticket.sync("shop-1: Mend the sum, with a test (polish)")  # as if 0.1.0 had pushed, and stopped before it said so
    assert (ticket.commits[1:], ticket.git(f"diff {pushed[0]} {ticket.tip}")) == (pushed[1:], "")
    ticket.visit("git reset -q --hard HEAD~")
    assert ticket.commits == pushed[1:]
    theirs = ticket.person(commit("p", 1))
    ticket.synced()
    ticket.visit("git reset -q --hard HEAD~; echo 1 > a")
    assert (theirs in ticket.commits, ticket.files["p"], ticket.files["a"]) == (True, "1", "1")


def test_a_crash_before_the_commit_keeps_the_files_and_those_that_one_after_it_leaves_do_not_count(old, tmp_path):
    def crash(connection, cursor, statement, *_):
        if statement == "COMMIT":
            raise Killed

    event.listen(old.database, "before_cursor_execute", crash)
    with pytest.raises(Killed):
        old.lead()
    event.remove(old.database, "before_cursor_execute", crash)
    assert not inspect(old.database).has_table("farm_branch_records")
    copy = shutil.copytree(old.folder, tmp_path / "copy")
    records = old.lead()
    assert moved(old, records) == set(old.files)

    record = records.load([WALK])[WALK]
    record.see("a person's")
    records.save(record)
    copy.rename(old.folder)
    assert (old.lead().load([WALK]), old.folder.exists()) == ({WALK: record}, False)


def test_the_files_are_moved_even_if_the_first_start_had_another_home(old, tmp_path):
    Writer.try_to_lead(old.database, 600_000, tmp_path / "unmounted").close()

    assert moved(old, old.lead()) == set(old.files)


def test_a_standby_leaves_the_files_to_a_leader_of_the_old_release_and_moves_its_last_word(old):
    with old.database.connect() as leader:
        leader.exec_driver_sql(f"SELECT pg_advisory_lock({int.from_bytes(b'farm')})")
        assert Writer.try_to_lead(old.database, 600_000, old.home) is None
        old.files[WALK]["theirs"] = ["a person's"]
        (old.folder / f"{WALK}.json").write_text(json.dumps(old.files[WALK]))
        leader.invalidate()

    assert moved(old, old.lead()) == set(old.files)


def test_an_unreadable_file_stops_the_upgrade_and_a_damaged_one_is_left_out(old, caplog):
    damaged = dict(zip(old.files, (b'{"seen": "ae88', b"\xff\xfe\xfd", b"[]", b'{"other": 1}'), strict=False))
    for key, content in damaged.items():
        (old.folder / f"{key}.json").write_bytes(content)
    (unreadable := old.folder / "unreadable.json").mkdir()

    with pytest.raises(FarmError, match=r"cannot move \S*/unreadable.json into the database: Is a directory; mend"):
        old.lead()
    unreadable.rmdir()

    records = old.lead()
    assert moved(old, records) == old.files.keys() - damaged
    assert records.load(damaged) == {key: BranchRecord(key) for key in damaged}
    assert all(f"{key}.json is damaged" in caplog.text for key in damaged)
