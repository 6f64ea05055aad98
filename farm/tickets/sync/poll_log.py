"""What polls tell the feed: each thing once, however many polls find it so."""

import logging
from collections import defaultdict

from farm.coordinator.services import Services
from farm.core.clock import now_ms
from farm.core.model.feed_kinds import FeedKind
from farm.tickets.rules.feed import FeedEvent, Level
from farm.tickets.store import feed

logger = logging.getLogger(__name__)

_TICKETS_NAMED = 50  # by one poll, or a careless filter would push all else out of the feed


class PollLog:
    """Of one periodic job, by repository."""

    def __init__(self, services: Services, job: str) -> None:
        self._services, self._job = services, job
        self._said: defaultdict[str, dict[str, str]] = defaultdict(dict)  # and then by ticket
        self._new: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._failures: dict[str, str | None] = {}  # of the last poll

    def failures(self) -> dict[str, str]:
        """Only of those that this coordinator still polls."""
        polled = (repo for repo in sorted(self._failures) if self._services.jobs.is_repeating(self._job, repo))
        return {repo: cause for repo in polled if (cause := self._failures[repo])}

    def skipped(self, repo: str, ticket: str, why: str) -> None:
        if self._said[repo].get(ticket) != why:
            self._new[repo][ticket] = why

    def forget(self, repo: str, ticket: str) -> None:
        self._said[repo].pop(ticket, None)

    def record(self, repo: str, failure: str | None) -> None:
        """At the end of each poll."""

        def event(level: Level, kind: FeedKind, text: str, ticket: str | None = None) -> FeedEvent:
            return FeedEvent(at=now_ms(), level=level, kind=kind, summary=text, repo=repo, ticket=ticket)

        new, had_failed = self._new.pop(repo, {}), self._failures.get(repo)
        named = list(new.items())[:_TICKETS_NAMED]
        events = [event("warn", "ticket.skipped", f"Left alone: {why}", key) for key, why in named]
        if more := len(new) - len(named):
            events.append(event("warn", "ticket.skipped", f"{more:,} more tickets are left alone"))
        if failure and not had_failed:
            logger.warning("cannot poll %s: %s", repo, failure)
            events.append(event("error", "poll.failed", f"Cannot poll {repo}, and tries on: {failure}"))
        elif had_failed and not failure:
            events.append(event("info", "poll.recovered", f"Polling {repo} works again"))
        if events:
            with self._services.database.connect() as connection:
                feed.add(connection, events)
        self._said[repo] |= new
        self._failures[repo] = failure
