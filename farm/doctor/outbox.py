"""Checks of the outbox."""

from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import Connection

from farm.doctor.findings import Finding, broken, ok, warning
from farm.journal import outbox
from farm.notices.notice import LANE

NO_NOTICES = ok("outbox", "the coordinator has no FARM_NOTIFY_URL, so it sends no notices")

_BACKLOG_AFTER = timedelta(minutes=1)


def check_outbox(connection: Connection, *, notifies: bool) -> Iterator[Finding]:
    troubles = [found for standing in outbox.standings(connection) if (found := _trouble(standing, notifies))]
    yield from troubles
    if not notifies:
        yield NO_NOTICES
    elif not troubles:
        yield ok("outbox", "notices go to FARM_NOTIFY_URL, and none is late")


def _trouble(standing: outbox.Standing, notifies: bool) -> Finding | None:
    wait = standing.longest_wait or timedelta()
    counts = [f"{standing.waiting:,} waiting, for up to {wait.total_seconds():,.0f} s"] if standing.waiting else []
    counts += [f"{standing.given_up:,} given up"] if standing.given_up else []
    detail = f"{standing.lane}: {', '.join(counts)}"
    if standing.lane == LANE and not notifies:
        remedy = "start the coordinator with FARM_NOTIFY_URL, or leave them to be dropped"
        return warning("outbox", detail, remedy) if standing.waiting else None
    if standing.error:
        address = "FARM_NOTIFY_URL" if standing.lane == LANE else "its address"
        remedy = f"mend the receiver, or correct {address}; the next delivery clears this"
        return (broken if standing.given_up else warning)("outbox", f"{detail}; {standing.error}", remedy)
    return warning("outbox", detail, "see whether the receiver is slow") if wait > _BACKLOG_AFTER else None
