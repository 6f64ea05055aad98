"""What one repository's polls tell the feed: each thing once, however many polls find it so."""

import logging

from sqlalchemy import Engine

from farm.coordinator.runs import now_ms
from farm.journal import feed
from farm.tickets.feed_kinds import FeedKind
from farm.walks.feed import FeedEvent, Level

logger = logging.getLogger(__name__)

_TICKETS_NAMED = 50  # by one poll, or a careless filter would push all else out of the feed


class Remarks:
    def __init__(self, database: Engine, repo: str) -> None:
        self._database, self._repo = database, repo
        self._said: dict[str, str] = {}  # by ticket
        self._new: dict[str, str] = {}
        self.failure: str | None = None  # of the last poll

    def about_ticket(self, key: str, why: str) -> None:
        if self._said.get(key) != why:
            self._new[key] = why

    def forget(self, key: str) -> None:
        self._said.pop(key, None)

    def publish(self, failure: str | None) -> None:
        """At the end of each poll."""
        new, self._new = self._new, {}
        named = list(new.items())[:_TICKETS_NAMED]
        events = [self._event("warn", "ticket.skipped", f"Left alone: {why}", key) for key, why in named]
        if more := len(new) - len(named):
            events.append(self._event("warn", "ticket.skipped", f"{more:,} more tickets are left alone"))
        if failure and not self.failure:
            logger.warning("cannot poll %s: %s", self._repo, failure)
            events.append(self._event("error", "poll.failed", f"Cannot poll {self._repo}, and tries on: {failure}"))
        elif self.failure and not failure:
            events.append(self._event("info", "poll.recovered", f"Polling {self._repo} works again"))
        if events:
            with self._database.connect() as connection:
                feed.add(connection, events)
        self._said |= new
        self.failure = failure

    def _event(self, level: Level, kind: FeedKind, text: str, key: str | None = None) -> FeedEvent:
        return FeedEvent(at=now_ms(), level=level, kind=kind, summary=text, repo=self._repo, ticket=key)
