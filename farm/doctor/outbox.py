"""Checks of the outbox."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import Connection

from farm.doctor.findings import Finding, broken, ok, warning
from farm.journal import outbox
from farm.notices.notice import LANE
from farm.walks import chores
from farm.wording import counted

NO_NOTICES = ok("outbox", "the coordinator has no FARM_NOTIFY_URL, so it sends no notices")

_BACKLOG_AFTER = timedelta(minutes=1)
_PLACES = {chores.TRACKER: "tracker", chores.BRANCH: "git host", chores.FORGE: "forge"}
_PLACES |= {"webhook": "webhooks", "signal": "prompts and comments"}


def check_outbox(connection: Connection, *, notifies: bool) -> Iterator[Finding]:
    errands: dict[str, list[outbox.Standing]] = {}
    troubles = []
    for standing in outbox.standings(connection):
        if standing.lane.partition(" ")[0] in _PLACES:
            errands.setdefault(outbox.group_of(standing.lane), []).append(standing)
        elif found := _trouble(standing, notifies):
            troubles.append(found)
    yield from troubles
    yield from filter(None, (_trouble_with_errands(group, lanes) for group, lanes in errands.items()))
    if not notifies:
        yield NO_NOTICES
    elif not troubles:
        yield ok("outbox", "notices go to FARM_NOTIFY_URL, and none is late")


def _trouble_with_errands(group: str, lanes: list[outbox.Standing]) -> Finding | None:
    kind, _, repo = group.partition(" ")
    wait = max(lane.longest_wait or timedelta() for lane in lanes)
    errors = Counter(lane.error for lane in lanes if lane.error)
    if not errors and wait <= _BACKLOG_AFTER:
        return None
    detail = (
        f"the {_PLACES[kind]} of {repo}: {sum(lane.waiting for lane in lanes):,} waiting, "
        f"of {counted(len(lanes), 'ticket')}, for up to {wait.total_seconds():,.0f} s"
    )
    if not errors:
        return warning("outbox", detail, "see whether it is slow")
    remedy = "mend that, and they go out by themselves; `farm ticket show KEY` has each ticket's own cause"
    return warning("outbox", f"{detail}; {errors.most_common(1)[0][0]}", remedy)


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
