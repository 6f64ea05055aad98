"""Carries out the response to one signal. It may be given the same signal again, and then does nothing new."""

from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Engine

from farm.adapters.trackers.tracker import Refused
from farm.coordinator.services import Services
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.errors import BadInput, Refusal
from farm.core.ids import walk_id
from farm.core.model.signals import SessionUpdate, Signal
from farm.core.model.ticket import Ticket
from farm.core.untrusted_text import inert
from farm.tickets.catalog import offers_in, terms_of, why_untaken
from farm.tickets.open_walks import WalkClient
from farm.tickets.rules import events
from farm.tickets.rules.feed import FeedEvent
from farm.tickets.rules.jobs import TRACKER_POLL
from farm.tickets.rules.state import Walk
from farm.tickets.store import feed, seen_signals, walk_queries
from farm.tickets.store.workflows import AddedWorkflows
from farm.tickets.sync import signal_rules
from farm.tickets.sync.branch_poller import BranchPoller
from farm.tickets.sync.connections import ConnectedRepo
from farm.tickets.sync.poll_rules import Begin, Follow, choose
from farm.tickets.sync.signal_rules import Await, Decline, Launch, Steer


class SignalHandler:
    def __init__(self, services: Services, walks: WalkClient, added: AddedWorkflows, branches: BranchPoller) -> None:
        self._database, self._jobs = services.database, services.jobs
        self._walks, self._added, self._branches = walks, added, branches

    def respond(self, repo: ConnectedRepo, signal: Signal) -> None:
        """Raises `TrackerError` for what may pass."""
        words = signal_rules.words_of(signal, repo.steering)
        if not signal.trusted:
            if signal.kind != "comment" or self._would_count(repo, signal):
                self._remark(repo, signal, f"{words.by} is not trusted, so their {signal.kind} does nothing")
            return
        if signal.kind == "session":  # before anything that may take time, since Linear wants one within 10 s
            self._reply(repo, signal, "first", SessionUpdate(kind="thought", text="Looking at it."))
        try:
            reply = self._act(repo, signal, words)
        except (Refusal, Refused, BadInput) as refusal:
            reply = self._decline(repo, signal, f"Farm cannot do that: {refusal}.")
        if reply:
            self._reply(repo, signal, "reply", reply)

    def _would_count(self, repo: ConnectedRepo, signal: Signal) -> bool:
        """Most comments are no business of farm's, and cost no request."""
        if self._live_walk(repo, signal.key):
            return True
        return any(it.filters.is_called_by(signal.text) for it in offers_in(repo, self._added.read()).values())

    def _act(self, repo: ConnectedRepo, signal: Signal, words: events.Tell) -> SessionUpdate | None:
        if signal.kind == "comment" and not self._would_count(repo, signal):
            return None
        last, ticket = self._last_walk(repo, signal.key), repo.tracker.ticket(signal.key)
        if last and words.id in last.requests:
            return None
        if last and not last.ending:
            response = signal_rules.to_a_live_walk(signal, words, ticket, last)
        else:
            response = signal_rules.to_an_idle_ticket(signal, ticket, last, offers_in(repo, self._added.read()))
        match response:
            case Steer() if last:
                if isinstance(response.event, events.Answer):
                    self._branches.answer(last.id, response.event)
                else:
                    self._walks.apply(last.id, response.event)
                self._jobs.run_now(TRACKER_POLL, repo.name)  # they may have moved it as well
                return response.reply
            case Launch():
                # What starts a walk is its task, whatever `steering` says.
                said = signal_rules.words_of(signal, [signal.kind])
                self._launch(repo, ticket, response, said)
            case Await():
                return self._await(repo, signal, ticket, words, last)
            case Decline():
                return self._decline(repo, signal, response.why)
        return None

    def _launch(self, repo: ConnectedRepo, ticket: Ticket, launch: Launch, words: events.Tell) -> None:
        id, terms = walk_id(repo.name, launch.workflow.name, ticket.key), terms_of(repo, launch.workflow, ticket)
        messages = (replace(words, id=f"{words.id} text"),) if words.text else ()
        self._walks.apply(id, events.Start(terms, ticket, launch.node, words.by, words.id, messages))

    def _await(
        self, repo: ConnectedRepo, signal: Signal, ticket: Ticket, words: events.Tell, last: Walk | None
    ) -> SessionUpdate | None:
        """The poll reads the held words again after it has started a walk, so one of the two hands them over."""
        added, notice = self._added.read(), None
        with self._database.connect() as connection:  # afresh, since a poll may have begun one meanwhile
            had, live = walk_queries.of_ticket(connection, repo.name, ticket.key), walk_queries.count_live(connection)
        if not had:
            if not (untaken := why_untaken(repo, ticket, added, live)).soon:
                return self._decline(repo, signal, f"No workflow takes this ticket: {untaken.why}.")
            notice = SessionUpdate(kind="thought", text="Accepted. Work on it begins as soon as it is its turn.")
        elif last and not isinstance(choose(ticket, offers_in(repo, added), had), Begin | Follow):
            return self._decline(repo, signal, signal_rules.advice_after(last))
        if words.text:
            with self._database.connect() as connection:
                seen_signals.hold_words(connection, repo.name, ticket.key, words, signal.at, limits.MESSAGES_PER_STEP)
        if begun := self._live_walk(repo, ticket.key):
            hand_over_words(self._database, self._walks, repo.name, ticket.key, begun)
            return None
        self._jobs.run_now(TRACKER_POLL, repo.name)
        return notice

    def _live_walk(self, repo: ConnectedRepo, key: str) -> str | None:
        with self._database.connect() as connection:
            return next(
                (it.id for it in walk_queries.of_ticket(connection, repo.name, key) if it.ended_at is None), None
            )

    def _last_walk(self, repo: ConnectedRepo, key: str) -> Walk | None:
        with self._database.connect() as connection:
            last = walk_queries.last_of(walk_queries.of_ticket(connection, repo.name, key))
            return walk_queries.WALKS.load(connection, last.id) if last else None

    def _decline(self, repo: ConnectedRepo, signal: Signal, why: str) -> SessionUpdate:
        self._remark(repo, signal, why)
        return SessionUpdate(kind="response" if signal.kind == "stop" else "elicitation", text=inert(why))

    def _reply(self, repo: ConnectedRepo, signal: Signal, purpose: str, update: SessionUpdate) -> None:
        if signal.session:
            repo.tracker.update_session(
                signal.key, f"{signal.id} {purpose}", update.model_copy(update={"session": signal.session})
            )

    def _remark(self, repo: ConnectedRepo, signal: Signal, text: str) -> None:
        event = FeedEvent(
            at=now_ms(), level="warn", kind="person.ignored", summary=text, repo=repo.name, ticket=signal.key
        )
        with self._database.connect() as connection:
            feed.add(connection, [event])


def hand_over_words(database: Engine, walks: WalkClient, repo: str, key: str, walk: str) -> None:
    with database.connect() as connection:
        held = seen_signals.held_words(connection, repo, key)
    for words in held:
        with suppress(Refusal):  # it is over already
            walks.apply(walk, words)
    if held:
        with database.connect() as connection:
            seen_signals.drop_words(connection, repo, [it.id for it in held])
