"""The open walks in the leader's memory, to which their rules are applied, and what other threads have of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

from pydantic import ValidationError
from sqlalchemy import Connection

from farm.coordinator.aggregate import Aggregate
from farm.coordinator.jobs.outbox import Job
from farm.coordinator.journal.writer import Write
from farm.coordinator.leader import Leader
from farm.coordinator.runs import Runs
from farm.core.clock import now_ms
from farm.core.errors import Refusal
from farm.core.model.ticket import Workflow
from farm.engine import decision as run_events
from farm.engine.state import RunState
from farm.tickets.notices import notice_for
from farm.tickets.rules import checks, entries, events, jobs, questions, queue, visits
from farm.tickets.rules import walk as rules
from farm.tickets.rules.decision import Decision, StartRun
from farm.tickets.rules.feed import FeedEvent
from farm.tickets.rules.queue import Queue
from farm.tickets.rules.state import Walk
from farm.tickets.store import feed, walk_queries
from farm.tickets.store.workflows import AddedWorkflows


class WalkClient:
    """For any thread: a way to tell a walk something, and copies of the open ones as they were last committed."""

    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._copies: dict[str, Walk] = {}
        self._in_progress: Counter[str] = Counter()

    def apply(self, id: str, event: events.Event) -> bool:
        """Returns after the commit: false if a poll's `Start` has come to nothing. Raises `Refusal`."""
        return self._leader.ask(OpenWalks, lambda walks: walks.apply(id, event)).result()

    def forget(self, ids: Sequence[str], ended_before: int) -> None:
        self._leader.ask(OpenWalks, lambda walks: walks.forget(ids, ended_before)).result()

    def get(self, id: str) -> Walk | None:
        return self._copies.get(id) if self._leader.leads else None

    def get_after_commit(self, id: str) -> Walk | None:
        """Slower than `get`, which may be a moment behind Postgres and gives nothing on a standby."""
        return self._leader.ask(OpenWalks, lambda walks: deepcopy(walks.live.get(id))).result()

    def all(self) -> list[Walk]:
        return list(self._copies.values())

    def count_busy(self) -> int:
        """Those with writes still to make."""
        return sum(bool(walk.pending) for walk in self.all())

    def count_in(self, workflow: str) -> int:
        """Those that count against its `maxTickets`, or wait for room under it."""
        return self._in_progress[workflow]

    def note_term(self, walks: Iterable[Walk], in_progress: Counter[str]) -> None:
        self._copies, self._in_progress = {walk.id: deepcopy(walk) for walk in walks}, in_progress.copy()

    def note_commit(self, changed: Iterable[Walk], in_progress: Counter[str]) -> None:
        for walk in changed:
            if _is_open(walk):
                self._copies[walk.id] = deepcopy(walk)
            else:
                self._copies.pop(walk.id, None)
        self._in_progress = in_progress.copy()


class OpenWalks(Aggregate[Walk, entries.Entry]):
    """What is decided about them commits together with what follows for their visits' runs."""

    def __init__(
        self, connection: Connection, runs: Runs, client: WalkClient, added: AddedWorkflows, notifies: bool
    ) -> None:
        walk_queries.mend_index(connection)
        super().__init__(connection, walk_queries.WALKS, walk_queries.open_ids(connection))
        self._runs, self._client, self._added, self._notifies = runs, client, added, notifies
        self._in_progress: Counter[str] = Counter()  # by workflow, with those that are queued
        self._queues: dict[str, dict[str, Walk]] = {}  # by workflow and id: those that wait for room
        self._holders: dict[tuple[str, str], str] = {}  # by repository and ticket: the walk that is in progress
        self._landing: dict[Queue, dict[str, Walk]] = {}  # by id
        self._stirred: set[Queue] = set()  # since their walks last had their turns
        self._feed: list[FeedEvent] = []
        with suppress(ValidationError):  # the poller, which reads them again each second, reports that
            added.read()
        for walk in self.live.values():
            self._count(walk, +1)
        client.note_term(self.live.values(), self._in_progress)

    def apply(self, id: str, event: events.Event) -> bool:
        walk = self.live.get(id) or self._journal.load(self._connection, id)
        if isinstance(event, events.Start) and (walk is None or walk.ending):
            workflow = event.terms.workflow
            event = replace(event, queued=not self._has_room(workflow, self._in_progress[workflow.name]))
            if self._is_held_by_another(event) or (event.queued and not event.by):
                return False
        if walk is None:
            if not isinstance(event, events.Start):
                raise Refusal("the farm has no walk of that ticket")
            self._note(rules.begin(id, event, now_ms()))
        elif isinstance(event, events.Answer | events.Tell) and self._passed_on(walk, event):
            self._decide(walk, events.PassedOn(event.id))
        else:
            self._decide(walk, event)
        return True

    def forget(self, ids: Sequence[str], ended_before: int) -> None:
        """Removes their history, but for those that have been restarted meanwhile."""
        for id in ids:
            walk = None if id in self.live else self._journal.load(self._connection, id)
            if walk and not _is_open(walk) and walk.since < ended_before:
                walk_queries.forget(self._connection, walk)

    def before_commit(self) -> None:
        while self._follow_visits() or self._admit_a_walk() or self._give_turns():
            pass

    def writes(self) -> list[Write]:
        return super().writes() + ([partial(feed.add, events=self._feed)] if self._feed else [])

    def committed(self) -> None:
        if self.changed:
            self._client.note_commit(self.changed.values(), self._in_progress)
        for walk in self.changed.values():
            if not _is_open(walk):
                del self.live[walk.id]
        self._feed = []
        super().committed()

    def _jobs_of(self, state: Walk) -> Iterable[Job]:
        return (_job(state, number) for number in state.pending)

    def _notices(self) -> Iterable[Job]:
        notices = (notice_for(*addition) for addition in self._additions) if self._notifies else ()
        return (notice.job() for notice in notices if notice)

    def _follow_visits(self) -> bool:
        """Returns whether one has ended."""
        has_ended = False
        for run in list(self._runs.changed.values()):
            walk = self.live.get(run.start.visit.walk) if run.start.visit else None
            if walk and walk.run == run.id:
                self._follow_questions(walk, run)
                if run.reason:
                    self._end_visit(walk, run)
                    has_ended = True
        return has_ended

    def _end_visit(self, walk: Walk, run: RunState) -> None:
        for step in run.steps:
            for message in step.messages[max((attempt.heard for attempt in step.taken), default=0) :]:
                self._decide(walk, events.Tell(message.id + events.UNHEARD, message.by, message.text))
        self._decide(walk, checks.end_of(run) if run.start.checks else visits.end_of(run))

    def _admit_a_walk(self) -> bool:
        for name, waiting in self._queues.items():
            first = min(waiting.values(), key=lambda it: it.queued_at or 0, default=None)
            if first and self._has_room(first.terms.workflow, self._in_progress[name] - len(waiting)):
                self._decide(first, events.Admit())
                return True
        return False

    def _give_turns(self) -> bool:
        """Returns whether anything came of it."""
        size, stirred = len(self._additions), list(self._stirred)
        for key in stirred:
            for walk, turn in queue.turns(list(self._landing[key].values())):
                self._decide(walk, turn)
        if len(self._additions) > size:
            return True
        self._stirred.clear()
        self._landing = {key: walks for key, walks in self._landing.items() if walks}
        return False

    def _has_room(self, workflow: Workflow, others: int) -> bool:
        """By today's `maxTickets`. `workflow` is a walk's own copy, which counts once the workflow has been removed."""
        return self._added.last_read.get(workflow.name, workflow).has_room(others)

    def _is_held_by_another(self, start: events.Start) -> bool:
        other = self._holders.get((start.terms.repo, start.ticket.key))
        if other and start.by:
            raise Refusal(
                f"ticket {start.ticket.key} is under way in the workflow {self.live[other].terms.workflow.name}"
            )
        return bool(other)

    def _follow_questions(self, walk: Walk, run: RunState) -> None:
        if run.asking or walk.step_questions:
            for news in questions.news_of(walk, run):
                self._decide(walk, news)

    def _passed_on(self, walk: Walk, event: events.Answer | events.Tell) -> bool:
        """To the visit's run, if that is who should hear it."""
        if event.id in walk.requests or (run := self._runs.live.get(walk.run or "")) is None:
            return False
        self._follow_questions(walk, run)
        try:
            if isinstance(event, events.Tell):
                self._runs.apply(run, run_events.Tell(run.steps[0].id, event.id, event.by, event.text))
            elif step := questions.meant_by(walk, run, event.question):
                self._runs.apply(run, run_events.Answer(step, event.id, event.by, event.text, event.approved))
            else:
                return False
        except Refusal:
            return False
        return True

    def _decide(self, walk: Walk, event: events.Event) -> None:
        self._count(walk, -1)
        try:
            decision = rules.decide(walk, event, now_ms())
        except Refusal:
            self._count(walk, +1)
            raise
        self._note(decision)

    def _note(self, decision: Decision) -> None:
        walk = decision.walk
        self._count(walk, +1)
        if not decision.entries:
            return
        self.live[walk.id] = walk
        self._record(walk, decision.entries, reindex=True)
        self._feed += decision.feed
        for command in decision.commands:
            if isinstance(command, StartRun):
                self._runs.submit(command.id, command.start)
            elif run := self._runs.live.get(command.id):
                self._runs.apply(run, run_events.Cancel(f"walk-{walk.size}", command.by))

    def _count(self, walk: Walk, change: int) -> None:
        """Out before each decision, and in again after it."""
        if walk.ending:
            return
        if key := queue.queue_of(walk):
            self._stirred.add(key)
            members = self._landing.setdefault(key, {})
            if change > 0:
                members[walk.id] = walk
            else:
                del members[walk.id]
        workflow, ticket = walk.terms.workflow.name, (walk.terms.repo, walk.ticket.key)
        self._in_progress[workflow] += change
        if change < 0:
            self._holders.pop(ticket, None)
            self._queues.get(workflow, {}).pop(walk.id, None)
            return
        self._holders[ticket] = walk.id
        if walk.queued_at is not None:
            self._queues.setdefault(workflow, {})[walk.id] = walk


def _is_open(walk: Walk) -> bool:
    return not walk.ending or bool(walk.pending)


def _job(walk: Walk, number: int) -> Job:
    terms, action = walk.terms, walk.pending[number].action
    kind = jobs.kind_of(action)
    payload = jobs.WalkJob(
        walk=walk.id,
        number=number,
        repo=terms.repo,
        ticket=walk.ticket.key,
        claim=terms.workflow.claim,
        branch=terms.branch,
        action=action,
    )
    key = f"{walk.id}-{number}-{walk.started_at:x}"
    return Job(kind, jobs.lane(kind, terms.repo, walk.id), key, payload.model_dump(mode="json"))
