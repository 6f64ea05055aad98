"""Speaks in the agent sessions of long visits, since Linear marks one stale after 30 silent minutes."""

import logging
from collections.abc import Callable

from sqlalchemy import Engine

from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.jobs.runner import Pause, seconds_asked_by
from farm.core.clock import now_ms
from farm.core.untrusted_text import inert
from farm.tickets.open_walks import WalkClient
from farm.tickets.rules.jobs import TRACKER_JOB
from farm.tickets.rules.state import Walk
from farm.tickets.store import seen_signals
from farm.tickets.sync.connections import Trackers

logger = logging.getLogger(__name__)

SESSION_KEEPING = "agent sessions"  # a periodic job

_SILENCE_MS, _PAUSE_SECONDS = 20 * 60_000, 60


class SessionKeeper:
    def __init__(
        self, database: Engine, walks: WalkClient, trackers: Trackers, clock: Callable[[], int] = now_ms
    ) -> None:
        self._database, self._walks, self._trackers, self._clock = database, walks, trackers, clock
        self._said: set[str] = set()

    def keep(self) -> Pause:
        due = {walk.id: note for walk in self._walks.all() if (note := self._note_due(walk))}
        self._said &= set(due.values())
        for id, note in due.items():
            # Read again, since a note that follows a question or the last words would show the session as at work.
            if note in self._said or not (walk := self._walks.get(id)) or self._note_due(walk) != note:
                continue
            try:
                self._say(walk, note)
            except Refused as refusal:
                logger.warning("cannot speak in the agent session of %s: %s", walk.ticket.key, refusal)
            except TrackerError as error:  # which the repository's polls report
                if error.retry_after:
                    return Pause(max(_PAUSE_SECONDS, seconds_asked_by(error)))
                continue
            self._said.add(note)
        return Pause(_PAUSE_SECONDS)

    def _note_due(self, walk: Walk) -> str | None:
        """Its id. A ticket that only waits costs nothing, and its session revives with the next words."""
        is_at_work = walk.phase in ("visiting", "checking") and not (walk.open_question or walk.next_job(TRACKER_JOB))
        number = (self._clock() - walk.since) // _SILENCE_MS
        return f"{walk.run} at work {number}" if walk.terms.has_sessions and is_at_work and number > 0 else None

    def _say(self, walk: Walk, note: str) -> None:
        with self._database.connect() as connection:
            session = seen_signals.session_of(connection, walk.terms.repo, walk.ticket.key)
        if session:
            text = inert(f"Still working on {walk.node}.")
            self._trackers.of(walk.terms.repo).tracker.keep_session_alive(session, note, text)
