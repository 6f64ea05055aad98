"""The fence in Postgres. Each session that writes for a leader bears a mark, and the next leader ends all that do.

A job's connection is marked as it leaves the pool, and only then checks that its term lasts. So it is either refused,
or ended before the next leader reads anything.
"""

import time
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, event, text
from sqlalchemy.exc import DisconnectionError, SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry

from farm.core import fence
from farm.core.fence import Deposed, Fence

_MARK = int.from_bytes(b"mark")  # a shared lock
_LASTS = "SELECT NOT pg_try_advisory_xact_lock_shared({:d})"
_END_MARKED = text(
    f"""SELECT count(pg_terminate_backend(pid)) FROM pg_locks
        WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (0, {_MARK}, 1)
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
)


def mark_the_connections_of_jobs(database: Engine) -> None:
    event.listen(database, "checkout", _mark)
    event.listen(database, "checkin", _unmark)


def end_earlier_terms(elected: Connection) -> None:
    """Through the connection that holds the leader's lock, so that nobody else can."""
    while elected.scalar(_END_MARKED):
        time.sleep(0.01)


def begin_term(database: Engine, writer: Connection, term: int) -> Fence:
    """It lasts as long as the writer's session."""

    def confirm() -> None:
        try:
            database.connect().close()
        except SQLAlchemyError:  # so another may well lead
            raise Deposed from None

    writer.execute(text(f"SELECT pg_advisory_lock({term:d}) FROM pg_advisory_lock_shared({_MARK})"))
    return Fence(term, confirm)


def lasts(connection: Connection, term: Fence) -> bool:
    return bool(connection.scalar(text(_LASTS.format(term.lock))))


def _mark(connection: psycopg.Connection[Any], entry: ConnectionPoolEntry, _: object) -> None:
    if term := fence.current():
        entry.info["marked"] = True
        try:
            answer = connection.execute(f"{_LASTS.format(term.lock)} FROM pg_advisory_lock_shared({_MARK})").fetchone()
        except psycopg.Error as error:
            raise DisconnectionError from error  # on which the pool connects anew
        if answer != (True,):
            raise Deposed


def _unmark(connection: psycopg.Connection[Any] | None, entry: ConnectionPoolEntry) -> None:
    if connection and entry.info.pop("marked", False):
        try:
            connection.execute(f"SELECT pg_advisory_unlock_shared({_MARK})")
        except psycopg.Error:
            entry.invalidate()
