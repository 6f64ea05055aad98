"""Cron schedules: what is wrong with one, and when it fires. Times are seconds since the epoch, and nothing here
reads a clock.

Daylight saving is handled as Debian's cron does it, by cronsim. A schedule for a fixed time of day fires once when
that time comes twice, and at the end of the gap when it never comes. One whose minute or hour begins with `*`, or
that has seconds, follows the clock on the wall.
"""

from collections.abc import Iterator
from datetime import datetime
from difflib import get_close_matches
from functools import cache
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD_VALUES = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31 or L, and must be a day that the month has",
    "month": "1-12 or JAN-DEC",
    "day-of-week": "0-7 or SUN-SAT, where both 0 and 7 are Sunday",
}
_LONGEST_CRON = 500
_ANY_TIME = 946_684_800  # the library looks 50 years ahead, and the calendar repeats after 28


def objection_to_cron(text: str) -> str | None:
    """Why this is no schedule, with the remedy; or None if it is one."""
    if len(text) > _LONGEST_CRON:
        return f"a schedule may have at most {_LONGEST_CRON} characters"
    fields = _spelled_out(text).split()
    if fields and fields[0].upper().startswith(("TZ=", "CRON_TZ=")):
        return f"{text!r} names a time zone; give that as `timezone`, beside `cron`"
    if fields and fields[0].startswith("@"):
        return f"{text!r} is not a schedule; the names that farm knows are {', '.join(_NICKNAMES)}"
    if len(fields) not in (5, 6):
        return f"{text!r} does not have the five fields minute, hour, day of month, month and day of week: '0 3 * * *'"
    try:
        fires = next_fire(text, "UTC", _ANY_TIME) is not None
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        remedy = "write * for ?" if "?" in text else f"that takes {_FIELD_VALUES[field]}, with ranges from low to high"
        return f"{text!r} has a bad {field}; {remedy}"
    return None if fires else f"{text!r} never fires, since no date has that day of the month and day of the week"


def objection_to_timezone(name: str) -> str | None:
    """Why this is no time zone, with the nearest that is one; or None."""
    if name == "UTC" or name in _zones():
        return None
    spellings = {zone.lower().rpartition("/")[2]: zone for zone in sorted(_zones(), reverse=True)}
    spellings |= {zone.lower(): zone for zone in _zones()}
    nearest = get_close_matches(name[:100].lower().replace(" ", "_"), spellings, n=1, cutoff=0.85)
    # `Etc/GMT+2` is two hours behind UTC, which nobody who writes `GMT+2` means.
    # And an abbreviation that differs by a letter, as `EST` does from `CEST`, is another part of the world.
    is_guess = nearest and nearest[0] != name.lower() and spellings[nearest[0]].rpartition("/")[2].isupper()
    if nearest and not is_guess and not any(mark.isdigit() for mark in name):
        return f"{name!r} is not a time zone; did you mean {spellings[nearest[0]]!r}?"
    return f"{name!r} is not a time zone; write a name such as 'Europe/Berlin', 'America/New_York' or 'UTC'"


def fire_times(cron: str, timezone: str, after: float) -> Iterator[int]:
    """The times at which the schedule fires, each later than `after` and than the one before."""
    for moment in CronSim(_spelled_out(cron), datetime.fromtimestamp(after, ZoneInfo(timezone))):
        # From within a repeated hour, the library first gives that hour's earlier pass.
        if (time := int(moment.timestamp())) > after:
            yield (after := time)


def next_fire(cron: str, timezone: str, after: float) -> int | None:
    return next(fire_times(cron, timezone, after), None)


def last_fire(cron: str, timezone: str, due: int, now: float) -> int:
    """The latest time up to `now`, given that `due` has come. It looks back ever further, so a long gap is cheap."""
    reach = 1
    while True:
        start = max(due, now - reach)
        times = list(takewhile(lambda time: time <= now, fire_times(cron, timezone, start)))
        if times or start == due:
            return times[-1] if times else due
        reach *= 2


def _spelled_out(cron: str) -> str:
    return _NICKNAMES.get(cron.strip().lower(), cron)


@cache
def _zones() -> frozenset[str]:
    # `localtime` is whatever the host says, and two coordinators must agree.
    return frozenset(available_timezones() - {"localtime", "Factory"})
