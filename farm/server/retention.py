"""Retention as it applies by itself: a notice says what will go, and nothing goes until that is due.

Notices are rows, so neither an upgrade, a farm that was stopped for months nor a shorter setting brings a surprise.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from farm.coordinator.jobs.runner import Pause
from farm.coordinator.journal import retention
from farm.coordinator.journal.retention import Announcement, Cutoffs
from farm.coordinator.notices import Notice
from farm.coordinator.services import Services
from farm.core import limits
from farm.core.errors import Refusal
from farm.core.expiry import first_notice_of_retention
from farm.core.model.doctor import Finding, ok, warning
from farm.core.model.farm_report import Removal
from farm.core.text import counted
from farm.git.command import GitError
from farm.server.alerts import send
from farm.server.collector import Collector
from farm.tickets.open_walks import WalkClient
from farm.tickets.store import seen_signals

logger = logging.getLogger(__name__)

_LONGEST_NOTICE = timedelta(days=limits.NOTICE_DAYS)
_RETRY_SECONDS = 3600
_PASSES = 7  # in the time of one notice; each may pack the store anew
_TO_KEEP_RUNS = "`farm pull` what you want, or raise FARM_RETENTION_DAYS or FARM_FAILED_RETENTION_DAYS"


@dataclass(frozen=True)
class Policy:
    days: float
    failed_days: float

    @property
    def unasked(self) -> "Policy":
        """A retention of 0 is meant for `farm gc`: by itself it would take a run before anybody had seen its result."""
        return Policy(self.days or 1, self.failed_days or 1)

    @property
    def notice(self) -> timedelta:
        return min(timedelta(days=min(self.days, self.failed_days)), _LONGEST_NOTICE)

    def at(self, now: datetime) -> Cutoffs:
        return Cutoffs(now - timedelta(days=self.days), now - timedelta(days=self.failed_days))

    def announcement(self, now: datetime, *, is_upgrade: bool) -> Announcement:
        """It covers what will pass its retention before the next is due. An upgrade starts the retention afresh."""
        due_at = now + (max(timedelta(days=self.days), _LONGEST_NOTICE) if is_upgrade else self.notice)
        return Announcement(due_at, self.at(due_at + self.notice).within(Cutoffs(now, now)))


class Retention:
    def __init__(self, services: Services, walks: WalkClient, policy: Policy) -> None:
        self._services, self.policy, self.collector = services, policy, Collector(services, walks)
        self._failure: str | None = None
        services.jobs.repeat("retention", self._apply)

    def findings(self) -> Iterator[Finding]:
        with self._services.database.connect() as connection:
            announced = retention.announcements(connection)
        runs = self._runs_due(announced[-1]) if announced else 0
        policy = self.policy.unasked
        detail = f"ended runs are kept for {policy.days:g} days, and failed ones for {policy.failed_days:g}"
        if self._failure:
            yield warning("retention", f"old runs could not be removed: {self._failure}", "mend that, and `farm gc`")
        elif runs and len(announced) == 1:  # the first since an upgrade
            yield warning("retention", f"{detail}; {_what_goes(counted(runs, 'run'), announced[0])}", _TO_KEEP_RUNS)
        else:
            yield ok("retention", detail + (f"; {_what_goes(counted(runs, 'run'), announced[-1])}" if runs else ""))

    def _apply(self) -> Pause:
        now, policy, services = datetime.now(UTC), self.policy.unasked, self._services
        services.store.hold_reserve()
        with services.database.connect() as connection:
            # One from a longer setting, or from a clock that was ahead, would keep any other from being given.
            retention.withdraw(connection, due_after=policy.announcement(now, is_upgrade=True).due_at)
            announced = retention.announcements(connection)
        in_force = next((it for it in reversed(announced) if it.due_at <= now), None)
        # Before all else, since the command that has started this farm is about to look.
        self._post(None if in_force else next(iter(announced), policy.announcement(now, is_upgrade=True)))
        try:
            if in_force:
                self._remove(policy.at(now).within(in_force.cutoffs), now)
            if not announced or announced[-1] == in_force:
                self._announce(policy.announcement(datetime.now(UTC), is_upgrade=not announced), in_force)
            self._failure = None
        except (Refusal, GitError, OSError) as error:
            self._failure = str(error)
            logger.warning("could not remove old runs: %s", error)
        seconds = policy.notice.total_seconds() / _PASSES
        return Pause(max(min(seconds, _RETRY_SECONDS) if self._failure else seconds, 1))

    def _runs_due(self, announcement: Announcement) -> int:
        """Less those that a longer setting has spared since."""
        policy = self.policy.unasked
        cutoffs = policy.at(announcement.due_at + policy.notice).within(announcement.cutoffs)
        with self._services.database.connect() as connection:
            return len(retention.runs_past(connection, cutoffs))

    def _post(self, first: Announcement | None) -> None:
        file = first_notice_of_retention(self._services.home)
        with suppress(OSError):
            if first and (runs := self._runs_due(first)):
                news = f"farm now removes old runs by itself: {_what_goes(counted(runs, 'run'), first)}"
                file.write_text(f"{news}; {_TO_KEEP_RUNS} and restart the coordinator, as `farm down` does")
            else:
                file.unlink(missing_ok=True)

    def _remove(self, cutoffs: Cutoffs, now: datetime) -> None:
        if max(cutoffs.ended_before, cutoffs.failed_before).timestamp() <= 0:
            return  # a new farm's first row
        if what := _in_words(self.collector.remove(cutoffs, always_packing=False)):
            logger.info("removed %s, as announced", what)
        with self._services.database.connect() as connection:
            retention.prune_spend(connection, now)
            seen_signals.prune(connection, round(cutoffs.failed_before.timestamp() * 1000))

    def _announce(self, new: Announcement, in_force: Announcement | None) -> None:
        if what := _in_words(self.collector.find(new.cutoffs)):
            logger.warning("%s; %s", news := _what_goes(what, new), _TO_KEEP_RUNS)
            notice = Notice("removal_due", new.due_at.isoformat(), "farm", news, _TO_KEEP_RUNS, ["farm runs"])
            send(self._services, notice)
        with self._services.database.connect() as connection:
            retention.announce(connection, new, in_force)


def _in_words(removal: Removal) -> str:
    counts = {"run": removal.runs, "ticket's walk": removal.walks, "unknown run's file set": removal.leftovers}
    return " and ".join(counted(len(ids), what) for what, ids in counts.items() if ids)


def _what_goes(what: str, announcement: Announcement) -> str:
    due_at, ended, failed = (
        f"{it.astimezone(UTC):%Y-%m-%d %H:%M}" for it in (announcement.due_at, *vars(announcement.cutoffs).values())
    )
    return f"{what} will be removed from {due_at} UTC on, having succeeded before {ended} or failed before {failed}"
