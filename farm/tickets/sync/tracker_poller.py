"""Polls each repository that has a workflow or an open walk, and starts the walks of its tickets.

The listing only says where to look: whatever is done rests on the ticket read afresh.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.jobs.runner import STANDBY_ERRORS, Pause, cause_to_show, seconds_asked_by
from farm.coordinator.services import Services
from farm.core.errors import FarmError, NotLeading
from farm.core.ids import walk_id
from farm.core.model.ticket import Terms, Ticket, Workflow
from farm.tickets.catalog import offers_in, terms_of
from farm.tickets.open_walks import WalkClient
from farm.tickets.recovery import OVER, PriorWork, past_of
from farm.tickets.rules import events
from farm.tickets.rules.jobs import TRACKER_POLL
from farm.tickets.rules.walk import is_edited, is_undelegated, start_node_for
from farm.tickets.store import seen_signals, walk_queries
from farm.tickets.store.walk_queries import WalkRow
from farm.tickets.store.workflows import AddedWorkflows
from farm.tickets.sync.branches import Branches
from farm.tickets.sync.connections import ConnectedRepo, Trackers
from farm.tickets.sync.inbox import Inbox
from farm.tickets.sync.outages import Outages
from farm.tickets.sync.poll_log import PollLog
from farm.tickets.sync.poll_rules import (
    Begin,
    Choice,
    ClaimedWithoutWalk,
    Follow,
    LeaveAlone,
    RepoWorkflow,
    choose,
    is_wanted,
    was_moved_to_a_start_node,
)
from farm.tickets.sync.signals import hand_over_words

_LEAST_RETRY_SECONDS = 2.0
_REST_PER_WORK = 10  # so that a huge listing, polled often, leaves the processor to the loop
_MAX_FAILURES = 3  # in one poll, so that one bad ticket holds up no other, and a dead tracker is soon left in peace
_REMARKS: dict[PriorWork, str] = {
    **OVER,
    "worked on": "farm has worked on it, but has no record of that; `farm ticket recover` takes it up from its branch",
}


@dataclass
class _Memory:
    """What one repository's poll leaves for the next."""

    held_back: dict[str, Workflow] = field(default_factory=dict)  # those for whose `maxTickets` a ticket waits
    # Of tickets that are claimed without a walk, which would each cost requests.
    pasts: dict[str, tuple[Ticket, PriorWork]] = field(default_factory=dict)
    blocked: dict[str, str] = field(default_factory=dict)  # by walk, its ticket's status


class TrackerPoller:
    def __init__(
        self,
        services: Services,
        walks: WalkClient,
        added: AddedWorkflows,
        trackers: Trackers,
        branches: Branches,
        outages: Outages,
        inbox: Inbox,
        log: PollLog,
    ) -> None:
        self._database, self._jobs, self._walks, self._added = services.database, services.jobs, walks, added
        self._trackers, self._branches, self._outages, self._inbox, self._log = trackers, branches, outages, inbox, log
        self._memory: dict[str, _Memory] = {}  # by repository

    def repos(self) -> set[str]:
        with_workflows = {repo for workflow in self._added.read().values() for repo in workflow.repos}
        self.poll_if_room()
        return with_workflows | {walk.terms.repo for walk in self._walks.all()}

    def poll_if_room(self) -> None:
        for repo, memory in list(self._memory.items()):
            if any(map(self._has_room, list(memory.held_back.values()))):
                self._jobs.run_now(TRACKER_POLL, repo)

    def poll(self, name: str) -> Pause:
        began, seconds = time.thread_time(), _LEAST_RETRY_SECONDS
        failure: Exception | None
        self._memory.setdefault(name, _Memory())
        try:
            repo = self._trackers.of(name)
            seconds, failure = repo.poll_seconds, self._read_comments(repo)
            self._take_tickets(repo)
        except STANDBY_ERRORS:
            raise
        except Exception as error:
            failure = error
        if failure:
            seconds = max(seconds, _LEAST_RETRY_SECONDS)
        elif self._log.failures().get(name):
            self._outages.retry_now(name)
        self._log.record(name, cause_to_show(failure) if failure else None)
        rest = _REST_PER_WORK * (time.thread_time() - began)
        at_least = max(min(rest, 1), seconds_asked_by(failure))  # webhooks come in bursts
        return Pause(max(seconds, rest), at_least=at_least)

    def _read_comments(self, repo: ConnectedRepo) -> TrackerError | None:
        """Comments that cannot be read keep no ticket from being taken."""
        try:
            if repo.kind.reads_comments:
                self._inbox.catch_up(repo)
        except TrackerError as error:
            if error.retry_after:
                raise
            return error
        return None

    def _take_tickets(self, repo: ConnectedRepo) -> None:
        """It stops early once the workflows have changed."""
        added, memory = self._added.last_read, self._memory[repo.name]
        memory.held_back = {}
        offers = offers_in(repo, added)
        listing = repo.tracker.candidates(partial(is_wanted, offers))
        known = self._walks_of(repo, [ticket.key for ticket in listing])
        memory.pasts = {it.key: memory.pasts[it.key] for it in listing if it.key in memory.pasts}
        failures: list[FarmError] = []
        for ticket in listing:
            if len(failures) >= _MAX_FAILURES or self._added.last_read is not added:
                break
            try:
                if self._is_worth_reading(repo.name, ticket, choose(ticket, offers, known.get(ticket.key, ()))):
                    self._act(repo, offers, ticket)
            except NotLeading:
                raise
            except Refused as refusal:
                self._log.skipped(repo.name, ticket.key, str(refusal))
            except FarmError as error:
                if isinstance(error, TrackerError) and error.retry_after:
                    raise
                failures.append(error)
        if failures:
            raise failures[0]

    def _is_worth_reading(self, repo: str, ticket: Ticket, choice: Choice) -> bool:
        match choice:
            case LeaveAlone():
                self._log.skipped(repo, ticket.key, choice.why)
                return False
            case ClaimedWithoutWalk() if (seen := self._memory[repo].pasts.get(ticket.key)) and seen[0] == ticket:
                if seen[1] != "untouched" or start_node_for(choice.workflow, ticket.status) is None:
                    return False
                return self._has_room_or_waits(repo, choice.workflow)
            case Begin() | ClaimedWithoutWalk():
                return self._has_room_or_waits(repo, choice.workflow)
            case Follow() if self._has_news(repo, ticket, choice.walk):
                return True
        self._log.forget(repo, ticket.key)
        return False

    def _has_news(self, repo: str, ticket: Ticket, row: WalkRow) -> bool:
        blocked = self._memory[repo].blocked
        before = blocked.pop(row.id, None)
        if row.status == "blocked":
            blocked[row.id] = ticket.status
            if before != ticket.status:
                self._outages.retry_now(repo, row.id)
        if (walk := self._walks.get(row.id)) is None:
            return False
        has_moved = row.status == "waiting" and was_moved_to_a_start_node(ticket, walk.terms.workflow, row)
        return has_moved or is_edited(walk, ticket) or is_undelegated(walk, ticket)

    def _act(self, repo: ConnectedRepo, offers: Mapping[str, RepoWorkflow], listed: Ticket) -> None:
        # In this order, none of farm's own writes can pass for a person's.
        walks = self._walks_of(repo, [listed.key]).get(listed.key, ())
        is_idle = not isinstance(choose(listed, offers, walks), Follow)
        if is_idle and self._is_passed_over(repo, listed, is_new=not walks):
            return  # with no request, since it may wait like this for long
        ticket = repo.tracker.ticket(listed.key)
        choice = choose(ticket, offers, walks)
        if isinstance(choice, Follow):
            self._walks.apply(choice.walk.id, events.Seen(ticket, choice.walk.size))
        # Only a listing can say that a ticket with another status is still open and not set aside.
        elif isinstance(choice, Begin | ClaimedWithoutWalk) and ticket.status == listed.status:
            if self._is_passed_over(repo, ticket, is_new=not walks):
                return
            terms = terms_of(repo, choice.workflow, ticket)
            if isinstance(choice, ClaimedWithoutWalk):
                past = past_of(repo, self._branches, terms, ticket.key)
                self._memory[repo.name].pasts[ticket.key] = listed, past
                if past != "untouched":
                    self._log.skipped(repo.name, ticket.key, _REMARKS[past])
                    return
            if start_node_for(choice.workflow, ticket.status):
                self._begin(terms, ticket)

    def _begin(self, terms: Terms, ticket: Ticket) -> None:
        id = walk_id(terms.repo, terms.workflow.name, ticket.key)
        with self._database.connect() as connection:
            words = seen_signals.held_words(connection, terms.repo, ticket.key) if terms.has_sessions else ()
        if not self._walks.apply(id, events.Start(terms, ticket, messages=words)):
            self._has_room_or_waits(terms.repo, terms.workflow)
        elif terms.has_sessions:
            hand_over_words(self._database, self._walks, terms.repo, ticket.key, id)

    def _is_passed_over(self, repo: ConnectedRepo, ticket: Ticket, *, is_new: bool) -> bool:
        if why := self._objection(repo, ticket, is_new=is_new):
            self._log.skipped(repo.name, ticket.key, why)
        return bool(why)

    def _objection(self, repo: ConnectedRepo, ticket: Ticket, *, is_new: bool) -> str | None:
        if is_new and not ticket.vouched_for:
            return "a stranger wrote it, and it has changed since a trusted person labelled it; label it again"
        if repo.tracker.has_sessions:
            with self._database.connect() as connection:
                if seen_signals.was_stopped(connection, repo.name, ticket.key):
                    return "a person said stop; write in its agent session to let it begin"
        return None

    def _has_room(self, workflow: Workflow) -> bool:
        return workflow.has_room(self._walks.count_in(workflow.name))

    def _has_room_or_waits(self, repo: str, workflow: Workflow) -> bool:
        """Once a ticket waits, so do all the younger ones."""
        held_back = self._memory[repo].held_back
        if not self._has_room(workflow):
            held_back[workflow.name] = workflow
        return workflow.name not in held_back

    def _walks_of(self, repo: ConnectedRepo, keys: Sequence[str]) -> dict[str, list[WalkRow]]:
        if not keys:
            return {}
        with self._database.connect() as connection:
            return walk_queries.of_tickets(connection, repo.name, keys)
