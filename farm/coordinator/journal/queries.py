"""The runs' journal, and every query about runs and their spend.

The pages' queries follow an index, so stored runs do not slow them.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from sqlalchemy import (
    Connection,
    RowMapping,
    ScalarSelect,
    Text,
    any_,
    bindparam,
    delete,
    func,
    or_,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from farm.coordinator.journal.journal import Journal
from farm.coordinator.journal.tables import RUN_IS_LIVE, journal, runs, spend, walks
from farm.core.clock import moment
from farm.core.model.run_journal import Entry
from farm.engine.state import RunState
from farm.engine.transitions import replay
from farm.engine.usage import WHOLE_FARM, Account, DailySpend, Used

Addition = tuple[RunState, int, Entry]  # the run, the entry's number in it, and the entry

_SAME_SUBMISSION = select(runs.c.id).where(or_(runs.c.id == bindparam("id"), runs.c.key == bindparam("key")))
_POSITION = select(runs.c.position).where(runs.c.id == bindparam("run"))
_BY_PREFIX = (
    select(runs.c.id)
    .where(runs.c.id >= bindparam("prefix"), runs.c.id < bindparam("past"))
    .order_by(runs.c.id)
    .limit(5)
)

_ANY_ID = any_(bindparam("ids", type_=ARRAY(Text)))  # one parameter, however many there are
_AMONG = runs.c.id == _ANY_ID

_EPOCH = date(1970, 1, 1)
_BOOK_SPEND = text("""
    INSERT INTO farm_spend AS total (day, digest, flow, step, tokens_in, tokens_out, dollars, ms)
    VALUES (:day, :digest, :flow, :step, :tokens_in, :tokens_out, :dollars, :ms)
    ON CONFLICT (day, digest) DO UPDATE SET
        tokens_in = total.tokens_in + excluded.tokens_in, tokens_out = total.tokens_out + excluded.tokens_out,
        dollars = total.dollars + excluded.dollars, ms = total.ms + excluded.ms
""")


def _index_row(run: RunState) -> dict[str, object]:
    return {
        "id": run.id,
        "flow": run.start.flow.name,
        "key": run.start.key,
        "started_by": run.start.started_by,
        "started_at": moment(run.start.at),
        "status": run.status,
        "reason": run.reason,
        "ended_at": None if run.ended_at is None else moment(run.ended_at),
        "holds_slot": run.start.slot if run.has_permit and run.reason is None else None,
        "retry_of": run.start.retry_of,
    }


RUNS: Journal[RunState, Entry] = Journal(journal, runs, Entry, replay, _index_row)


def live_run_ids(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(runs.c.id).where(RUN_IS_LIVE).order_by(runs.c.position)).all()


def holders_of(connection: Connection, slot: str) -> Sequence[str]:
    return connection.scalars(select(runs.c.id).where(runs.c.holds_slot == slot).order_by(runs.c.position)).all()


def ended_among(connection: Connection, run_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(runs.c.id).where(runs.c.id.in_(run_ids), ~RUN_IS_LIVE)))


def same_submission(connection: Connection, run_id: str, key: str | None) -> str | None:
    found: str | None = connection.scalar(_SAME_SUBMISSION, {"id": run_id, "key": key})
    return found


def ids_beginning(connection: Connection, prefix: str) -> Sequence[str]:
    """The first few."""
    return connection.scalars(_BY_PREFIX, {"prefix": prefix, "past": prefix + "~"}).all()


def last_started_by(connection: Connection, starter: str) -> str | None:
    query = select(runs.c.id).where(runs.c.started_by == starter).order_by(runs.c.position.desc()).limit(1)
    found: str | None = connection.scalar(query)
    return found


def starter_of(connection: Connection, run_id: str) -> str | None:
    found: str | None = connection.scalar(select(runs.c.started_by).where(runs.c.id == run_id))
    return found


def position_of(connection: Connection, run_id: str) -> int | None:
    found: int | None = connection.scalar(_POSITION, {"run": run_id})
    return found


def recent_runs(connection: Connection, limit: int, status: str | None) -> Sequence[RowMapping]:
    conditions: list[Any] = [runs.c.status == status] if status else []
    return (
        connection.execute(select(runs).where(*conditions).order_by(runs.c.position.desc()).limit(limit))
        .mappings()
        .all()
    )


def known_among(connection: Connection, run_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(runs.c.id).where(_AMONG), {"ids": list(run_ids)}))


def walks_among(connection: Connection, ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(walks.c.id).where(walks.c.id == _ANY_ID), {"ids": list(ids)}))


def ended_walks_among(connection: Connection, ids: Collection[str]) -> set[str]:
    query = select(walks.c.id).where(walks.c.id == _ANY_ID, walks.c.ended_at.is_not(None))
    return set(connection.scalars(query, {"ids": list(ids)}))


def remove_ended(connection: Connection, run_ids: Collection[str]) -> None:
    """For the leader's connection alone. The entries go with their runs."""
    connection.execute(delete(runs).where(_AMONG, runs.c.ended_at.is_not(None)), {"ids": list(run_ids)})


def runs_before(connection: Connection, position: int | None, limit: int, **wanted: str) -> Sequence[RowMapping]:
    """The newest first. An empty filter takes all."""
    query = select(runs).where(*(runs.c[name] == value for name, value in wanted.items() if value))
    if position is not None:
        query = query.where(runs.c.position < position)
    return connection.execute(query.order_by(runs.c.position.desc()).limit(limit)).mappings().all()


def latest_retries(connection: Connection, ids: Collection[str]) -> Mapping[str, RowMapping]:
    """By the run that each retries."""
    query = select(runs).where(runs.c.retry_of.in_(ids)).order_by(runs.c.position)
    return {row["retry_of"]: row for row in connection.execute(query).mappings()}


def count_running(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(runs.c.status == "running")) or 0


def with_questions(connection: Connection, limit: int) -> Sequence[str]:
    """Live runs that have more questions than answers, the newest first. Other steps of them may be at work."""

    def entries(kind: str) -> ScalarSelect[int]:
        return select(func.count()).where(journal.c.run_id == runs.c.id, journal.c.kind == kind).scalar_subquery()

    asked = entries("person.asked") > entries("person.answered")
    live = select(runs.c.id).where(RUN_IS_LIVE, asked)
    return connection.scalars(live.order_by(runs.c.position.desc()).limit(limit)).all()


def spend_by_flow(connection: Connection, day: date, limit: int) -> Mapping[str, RowMapping]:
    """The dearest first. The whole farm's is among them, and no flow's is above it."""
    has_spent = spend.c.tokens_in + spend.c.tokens_out + spend.c.dollars > 0
    query = select(spend).where(spend.c.day == day, spend.c.step == "", has_spent)
    rows = connection.execute(query.order_by(spend.c.dollars.desc(), spend.c.flow).limit(limit)).mappings()
    return {row["flow"]: row for row in rows}


def spend_in_all(connection: Connection) -> list[float]:
    """Tokens in, tokens out and dollars."""
    sums = (func.coalesce(func.sum(it), 0) for it in (spend.c.tokens_in, spend.c.tokens_out, spend.c.dollars))
    return [float(it) for it in connection.execute(select(*sums).where(spend.c.flow == WHOLE_FARM)).one()]


def daily_spend_since(connection: Connection, day: int) -> DailySpend:
    rows = connection.execute(select(spend).where(spend.c.day >= _EPOCH + timedelta(day)))
    return DailySpend(
        {
            Account((it.day - _EPOCH).days, it.flow, it.step): Used(
                int(it.tokens_in), int(it.tokens_out), it.dollars, int(it.ms)
            )
            for it in rows
        }
    )


def book_spend(connection: Connection, bookings: Iterable[tuple[Account, Used]]) -> None:
    """Each day's spend by flow is written with the entries that it sums up, and outlives them."""
    rows = [
        {
            "day": _EPOCH + timedelta(account.day),
            "digest": hashlib.sha256(f"{account.flow}\0{account.step}".encode()).hexdigest(),
            "flow": account.flow,
            "step": account.step,
            "tokens_in": used.tokens_in,
            "tokens_out": used.tokens_out,
            "dollars": used.dollars,
            "ms": used.ms,
        }
        for account, used in bookings
    ]
    connection.execute(_BOOK_SPEND, rows)
