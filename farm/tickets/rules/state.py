"""A walk's state, and how each journal entry changes it. Nothing else changes it, so a replay gives the same."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, assert_never

from farm.core.ids import id_from
from farm.core.model.flow import ModelStep
from farm.core.model.pull_request import PullStatus
from farm.core.model.ticket import END, START, Cause, Node, RouteResult, Terms, Ticket
from farm.core.model.touched import holds_an_agent, may_use_a_sandbox
from farm.core.sandbox_wording import refusals
from farm.engine.usage import NOTHING, Used
from farm.tickets.rules import entries
from farm.tickets.rules.check_state import CheckState
from farm.tickets.rules.events import RECOVERY, UNHEARD
from farm.tickets.rules.jobs import (
    BRANCH_JOB,
    FORGE_JOB,
    TRACKER_JOB,
    Action,
    Label,
    MergePull,
    PostSessionUpdate,
    SetStatus,
    SyncBranch,
    kind_of,
    purpose_of,
)
from farm.tickets.rules.landing_state import LandingState
from farm.tickets.rules.pull_state import Awaited, Occasion, PullState
from farm.tickets.texts.situation import PastVisit

Phase = Literal["entering", "visiting", "checking", "watching", "landing", "asking", "ended"]
WalkStatus = Literal["running", "waiting", "blocked"] | entries.WalkEnding


@dataclass
class VisitState:
    node: str
    run: str
    attempt: int
    started_at: int
    told: int  # how many of the queued messages its prompt holds
    end: entries.VisitEnded | None = None


@dataclass
class Pending:
    action: Action
    since: int
    failure: entries.JobFailing | None = None

    @property
    def needs_a_person(self) -> bool:
        return self.failure is not None and (self.failure.conflict or self.failure.refused or self.failure.overdue)


@dataclass(frozen=True)
class OpenQuestion:
    id: str
    at: int


@dataclass(frozen=True)
class Closing:
    number: int  # of the entry that began it
    status: str  # the ticket's until then


@dataclass
class Walk:
    id: str
    terms: Terms
    ticket: Ticket
    started_at: int
    size: int = 0  # entries applied, and so the number of the next one
    attempt: int = 0
    terms_change: entries.TermsChanged | None = None  # the last of this attempt
    phase: Phase = "entering"
    since: int = 0
    node: str = START
    arrival: entries.NodeEntered | None = None
    queued_at: int | None = None  # while it waits for room under `maxTickets`
    visits: list[VisitState] = field(default_factory=list)
    past: list[PastVisit] = field(default_factory=list)
    pull: PullState | None = None
    checks: CheckState = field(default_factory=CheckState)
    landing: LandingState = field(default_factory=LandingState)
    route_counts: Counter[tuple[str, RouteResult, str, Cause | None]] = field(default_factory=Counter)  # by route
    errors: int = 0  # visits in a row that broke
    used: Used = NOTHING
    forgiven: Used = NOTHING  # what had been used when the budget last began afresh

    snapshot: str | None = None
    touched: bool = False  # an agent may have written in those files
    untouched: str | None = None  # the base's files, on which `setup` then runs
    wants_base: bool = False  # those are missing, or from before a restart
    worker_id: str | None = None
    keep: tuple[str, ...] = ()
    sync: int | None = None  # the job whose files the next visit starts from
    pending: dict[int, Pending] = field(default_factory=dict)  # by number, the oldest first
    statuses: dict[str | None, str] = field(default_factory=dict)  # the last that farm saw or set, by mailbox
    state_label: str | None = None
    status_checked: bool = False  # at the ticket's status, for the visit that is due
    refusals: dict[str, tuple[Action, str]] = field(default_factory=dict)  # of writes that were not made later either
    branch: entries.Branch | None = None
    synced: int = 0  # the number of the entry that told of it
    merged_before: set[str] = field(default_factory=set)  # commits whose merge came before the ticket was reopened
    is_reopened: bool = False  # and no sync has ended since

    question: entries.PersonAsked | None = None
    asked: Occasion = field(default_factory=Occasion)
    branch_moved: bool = False  # since then
    put_off: entries.PersonAsked | None = None  # until people's commits have been judged
    step_questions: dict[str, entries.StepAsked] = field(default_factory=dict)  # by id
    may_close: bool = False  # a person has said so, whatever spoke against it
    closing: Closing | None = None
    messages: tuple[entries.MessageQueued, ...] = ()
    heard: set[str] = field(default_factory=set)  # the ids of those that an agent has had in its prompt
    answers: set[str] = field(default_factory=set)  # the ids of people's answers
    requested_targets: list[str | None] = field(
        default_factory=list
    )  # where each start or move sent it; none for a cancel
    stop: entries.StopRequested | None = None
    requests: set[str] = field(default_factory=set)
    ending: entries.WalkEnding | None = None
    is_forgotten: bool = False  # and has not begun again

    @classmethod
    def replay(cls, id: str, journal: Iterable[entries.Entry]) -> "Walk":
        walk = None
        for entry in journal:
            if walk is None:
                assert isinstance(entry, entries.WalkStarted)
                walk = cls(id, entry.terms, entry.ticket, entry.at)
            walk.apply(entry)
        assert walk
        return walk

    @property
    def next_terms(self) -> Terms | None:
        """Those that it has been given, and cannot take yet."""
        return self.terms_change.terms if self.terms_change and self.terms_change.waits else None

    @property
    def current_node(self) -> Node:
        return self.terms.workflow.nodes[self.node]

    @property
    def run(self) -> str | None:
        """That of the visit or the check under way."""
        if self.phase == "checking":
            return self.checks.run
        return self.visits[-1].run if self.phase == "visiting" else self.landing.run

    @property
    def in_progress(self) -> bool:
        return self.phase != "ended" and not self.closing

    @property
    def conflict(self) -> entries.JobFailing | None:
        return next((it.failure for it in self.pending.values() if it.failure and it.failure.conflict), None)

    @property
    def status(self) -> WalkStatus:
        if self.conflict and self.ending in (None, "succeeded"):
            return "blocked"
        if self.ending == "succeeded" and self.next_job(BRANCH_JOB):
            return "running"  # a journal may say "succeeded" ahead of the push
        waits = self.phase == "asking" or self.cannot_land or ((it := self.pull_wait) and it.kind == "review")
        return self.ending or ("waiting" if waits else "running")

    @property
    def cannot_land(self) -> bool:
        """It goes on trying, and those behind it in the queue go past."""
        jobs = filter(None, map(self.next_job, (FORGE_JOB, TRACKER_JOB)))
        return self.landing.joined is not None and any(it.needs_a_person for it in jobs)

    @property
    def is_watched(self) -> bool:
        """Also while it asks a person, who may answer by merging, unless there is work that it may lack."""
        may_be_merged = (
            self.pull is not None and self.pull.status.pull.state == "open" and not self.next_job(BRANCH_JOB)
        )
        return self.phase == "watching" or (
            self.phase == "asking" and self.current_node.type == "pullRequest" and may_be_merged
        )

    @property
    def pull_wait(self) -> Awaited | None:
        """What its pull request waits for."""
        watching = self.phase == "watching"
        return (
            self.pull.pull_wait(self.current_node.pull) if watching and self.pull and self.current_node.pull else None
        )

    @property
    def open_question(self) -> OpenQuestion | None:
        """What an answer would be for: its own question, its pull request as it stands, or a step's question."""
        if self.question:
            asked = self.asked
        elif self.phase == "watching" and self.pull:
            asked = self.pull.asked
        else:
            return next((OpenQuestion(it.question, it.at) for it in self.step_questions.values()), None)
        # The time keeps ids new even when the journal has been restored from a backup.
        return OpenQuestion(id_from(f"{self.id} {asked.number} {asked.at}"), asked.at)

    @property
    def unheard(self) -> list[entries.MessageQueued]:
        """But for the words of answers, which are mostly not meant for an agent."""
        return [
            it for it in self.messages if it.id not in self.heard and it.id.removesuffix(UNHEARD) not in self.answers
        ]

    def next_job(self, kind: str) -> Pending | None:
        return next((it for it in self.pending.values() if kind_of(it.action) == kind), None)

    @property
    def awaited_sync(self) -> Pending | None:
        """A visit starts without a push that has failed, though not without files. Other nodes need the push."""
        sync, lacks_base = self.next_job(BRANCH_JOB), self.touched and self.wants_base and not self.untouched
        has_files = sync and sync.failure and sync.failure.snapshot and not lacks_base
        return None if has_files and self.current_node.step else sync

    def has_tried(self, kind: str) -> bool:
        """A tracker or git host that is down holds up no visit for longer than it takes to find that out."""
        return (first := self.next_job(kind)) is None or first.failure is not None

    def apply(self, entry: entries.Entry) -> None:
        match entry:
            case entries.WalkStarted():
                self._begin_attempt(entry)
            case entries.WalkAdmitted():
                self.queued_at, self.status_checked = None, False
            case entries.TermsChanged():
                self._change_terms(entry)
            case entries.TicketEdited():
                self.ticket = entry.ticket
                if entry.moved:
                    self.statuses[None] = entry.ticket.status
            case entries.JobIssued():
                self._issue(entry)
            case entries.JobDone():
                self._finish(entry)
            case entries.JobFailing():
                self.pending[entry.number].failure = entry
                self._take_files(entry.number, entry.snapshot)
            case entries.NodeEntered():
                self._arrive(entry)
            case entries.VisitStarted():
                told = len(self.messages) if isinstance(self.current_node.step, ModelStep) else 0
                self.visits.append(VisitState(self.node, entry.run, self.attempt, entry.at, told))
                self.sync = None
                self._enter("visiting", entry.at)
            case entries.VisitEnded():
                self._end_visit(entry)
            case entries.CheckStarted():
                self.checks.note_started(entry)
                self._enter("checking", entry.at)
            case entries.CheckEnded():
                self.checks.note_ended(entry)
                self.worker_id = entry.worker_id or self.worker_id
                self.past += [PastVisit(self.node, entry.report)] if entry.report else []
                self._enter("entering", entry.at)
            case entries.WatchBegan() | entries.PullSeen() | entries.PullJudged():
                self._watch(entry)
            case _ if isinstance(entry, entries.OfLanding):
                self._land(entry)
            case entries.ClosingBegan():
                self._begin_closing()
            case entries.WalkEnded():
                self._end(entry)
            case entries.WalkForgotten():
                self.attempt, self.node, self.statuses[None] = entry.attempt, entry.node, entry.ticket_status
                self.touched, self.branch, self.merged_before = entry.touched, entry.branch, set(entry.merged_before)
                self.pull, self.is_forgotten = PullState(entry.pull) if entry.pull else None, True
                self._end(entry)
            case _:
                self._hear(entry)
        self.size += 1

    def digest(self) -> list[entries.Entry]:
        """What takes the place of its journal, once it has ended and is past its retention."""
        assert self.ending
        forgotten = entries.WalkForgotten(
            at=self.since,
            ending=self.ending,
            attempt=self.attempt,
            node=self.node,
            ticket_status=self.statuses[None],
            touched=self.touched,
            branch=self.branch,
            pull=self.pull.status if self.pull else None,
            merged_before=tuple(sorted(self.merged_before)),
        )
        return [entries.WalkStarted(at=self.started_at, terms=self.terms, ticket=self.ticket), forgotten]

    def _end(self, entry: entries.WalkEnded | entries.WalkForgotten) -> None:
        self.ending, self.stop, self.queued_at, self.landing.run = entry.ending, None, None, None
        if entry.ending == "succeeded":
            self._begin_closing()
        self._enter("ended", entry.at)

    def _hear(self, entry: entries.OfPeople) -> None:
        match entry:
            case entries.PersonAsked():
                self._enter("asking", entry.at)
                self.question, self.asked, self.put_off = entry, Occasion(self.size, entry.at), None
            case entries.BranchMoved():
                self.branch_moved = True
            case entries.PersonAnswered():
                self._answer(entry)
            case entries.StepAsked():
                self.step_questions[entry.question] = entry
            case entries.StepAnswered():
                self.answers.add(entry.id)
                del self.step_questions[entry.question]
            case entries.StepWithdrawn():
                del self.step_questions[entry.question]
            case entries.QuestionWithdrawn():
                self.put_off = self.question if entry.put_off else None
                self._enter("entering", entry.at)
            case entries.MessageQueued():
                self.requests.add(entry.id)
                self.messages += (entry,)
            case entries.RequestPassedOn():
                self.requests.add(entry.id)
            case entries.StopRequested():
                self.requests.add(entry.id)
                self.requested_targets.append(entry.then)
                self.stop = entry
            case _:
                assert_never(entry)

    def _begin_attempt(self, entry: entries.WalkStarted) -> None:
        was, now = self.terms.workflow.nodes, entry.terms.workflow.nodes
        changed = {it.node for it in self.checks.passed if was[it.node] != now.get(it.node)}
        self.checks.passed = [it for it in self.checks.passed if it.node not in changed]
        self.checks.lost = (self.checks.lost | changed) & now.keys()
        if entry.terms.workflow != self.terms.workflow:  # it may allow that now, and the agent should try
            self.past = [replace(it, refused="") for it in self.past]
        self.terms, self.ticket, self.attempt, self.terms_change = entry.terms, entry.ticket, self.attempt + 1, None
        self.node, self.ending, self.route_counts, self.forgiven = START, None, Counter(), self.used
        self.refusals, self.queued_at, self.is_forgotten = {}, entry.at if entry.queued else None, False
        workflow = entry.terms.workflow
        # A worker may still have the checkout in which the lost walk's agents worked.
        self.touched |= entry.id == RECOVERY and any(map(holds_an_agent, workflow.steps))
        self.wants_base = workflow.setup is not None and may_use_a_sandbox(workflow.steps, touched=True)
        self.statuses[None] = entry.ticket.status
        self.requests.add(entry.id)
        self.requested_targets.append(entry.node or START)
        self._enter("entering", entry.at)

    def _change_terms(self, entry: entries.TermsChanged) -> None:
        self.terms_change, was, workflow = entry, self.terms.workflow, entry.terms.workflow
        if entry.waits:
            return
        self.terms = entry.terms
        self.checks.note_terms(entry)
        self.past = [it.under(was, workflow, has_lost_gates=it.node in entry.void) for it in self.past]
        if entry.onward and (report := self.past[-1].report):
            self.past[-1] = replace(self.past[-1], report=report.model_copy(update={"next_step": entry.onward}))
        needs_base = workflow.setup is not None and may_use_a_sandbox(workflow.steps, touched=True)
        self.wants_base |= needs_base and not self.untouched

    def _arrive(self, entry: entries.NodeEntered) -> None:
        if entry.outcome:
            self.route_counts[self.node, entry.outcome, entry.node, entry.cause] += 1
        if self.closing and entry.node != END:
            self.is_reopened = True
            if self.pull and self.pull.status.pull.state == "merged":
                self.merged_before.add(self.pull.status.pull.head)
        self.node, self.errors, self.stop, self.arrival = entry.node, 0, None, entry
        self.may_close, self.closing, self.put_off = False, None, None
        self._enter("entering", entry.at)

    def _begin_closing(self) -> None:
        self.closing = self.closing or Closing(self.size, self.statuses[None])

    def _issue(self, entry: entries.JobIssued) -> None:
        match action := entry.action:
            case SyncBranch():
                if (earlier := self.next_job(BRANCH_JOB)) and earlier.failure:
                    self.status_checked = False  # that was before the wait for the git host
                # It holds all that an earlier one would push.
                self.pending = {
                    number: it for number, it in self.pending.items() if not isinstance(it.action, SyncBranch)
                }
                self.sync = self.size
            case SetStatus():
                if self.node == END and not action.only_look:
                    self._begin_closing()  # 0.1.0 wrote no entry for that
                self.statuses[action.mailbox] = action.status
                self.status_checked |= action.mailbox is None and self.phase == "entering"
                self.landing.status_checked = self.landing.joined is not None
            case Label() if self.terms.workflow.claim not in action.add:
                self.state_label = next(iter(action.add), None)
        self.pending[self.size] = Pending(action, entry.at)

    def _finish(self, entry: entries.JobDone) -> None:
        pending = self.pending.pop(entry.number)
        action, was_in_conflict = pending.action, pending.failure and pending.failure.conflict
        if isinstance(action, MergePull) and entry.refusal and self.pull:
            self.pull.refusals.append(entry)
            self.landing.status_checked = False
        elif not isinstance(action, PostSessionUpdate | MergePull):
            write = f"{purpose_of(action)} {getattr(action, 'marker', '')}"
            self.refusals.pop(write, None)
            if entry.refusal and not was_in_conflict:  # or else it is farm that has given it up
                self.refusals[write] = action, entry.refusal
        is_of_the_ticket = isinstance(action, SetStatus) and action.mailbox is None
        if (isinstance(action, SyncBranch) and pending.failure) or (was_in_conflict and not is_of_the_ticket):
            self.status_checked = False  # that was before the wait for the git host, or for a person
        elif isinstance(action, SetStatus) and entry.refusal and not action.only_look:
            self.status_checked = False  # the ticket may be gone
        if entry.candidate:
            self.landing.note_candidate(entry.candidate)
        self.landing.is_stale |= entry.landing == "base_moved"
        if branch := entry.branch:
            if branch.commit == self.landing.landed:  # after a squash, git alone may not be able to tell
                branch = branch.model_copy(update={"merged": branch.commit})
            if isinstance(action, SyncBranch) and action.update and self.branch and branch.tree != self.branch.tree:
                self.checks.trees = set()
            if branch.by_people and branch.joined and self.landing.approval:
                self.landing.approval = "outdated"
            self._note_whose_files(branch)
            self.checks.note_sync(branch, action.snapshot if isinstance(action, SyncBranch) else None)
            if self.is_reopened and branch.merged:
                self.merged_before.add(branch.merged)
            self.branch, self.synced, self.is_reopened = branch, self.size, False
        self._take_files(entry.number, entry.snapshot)
        self.sync = None if self.sync == entry.number else self.sync

    def _note_whose_files(self, branch: entries.Branch) -> None:
        """A branch that was there before the walk may be another walk's, and a push may bring an agent's commits."""
        if branch.changed and not self.touched:
            was_there = not (self.branch or self.visits)
            self.touched = was_there or (branch.by_people and any(map(holds_an_agent, self.terms.workflow.steps)))
        if branch.base:
            self.untouched, self.wants_base = branch.base, False

    def _take_files(self, number: int, snapshot: str | None) -> None:
        if number == self.sync and snapshot:
            self.snapshot = snapshot

    def _end_visit(self, entry: entries.VisitEnded) -> None:
        visit = self.visits[-1]
        visit.end = entry
        error = "\n".join(filter(None, (entry.error, entry.excerpt))) or None
        verdicts = tuple((it.gate, it.passed) for it in entry.verdicts)
        tree = entry.verdicts[-1].tree if entry.verdicts else None
        self.past.append(PastVisit(visit.node, entry.report, error, verdicts, refusals(entry.sandbox), tree))
        self.checks.note_visit(visit.node, entry, changed=entry.snapshot not in (None, self.snapshot))
        self.used = self.used.plus(NOTHING.updated(entry.spend, entry.duration_ms))
        self.snapshot, self.worker_id = entry.snapshot or self.snapshot, entry.worker_id or self.worker_id
        self.keep = entry.keep
        if (step := self.current_node.step) and holds_an_agent(step):
            self.touched, self.landing.approval = self.touched or entry.touched, None
        self.errors += entry.report is None
        if entry.report or (entry.duration_ms and entry.reason != "worker_error"):
            self.heard.update(it.id for it in self.messages[: visit.told])
        if entry.report:
            self.messages = self.messages[visit.told :]
        self._enter("entering", entry.at)

    def _watch(self, entry: entries.WatchBegan | entries.PullSeen | entries.PullJudged) -> None:
        if isinstance(entry, entries.WatchBegan):
            if not self.pull or self.pull.status.pull.number != entry.pull.number:
                self.pull = PullState(PullStatus(pull=entry.pull))
            last = self.visits[-1].end if self.visits else None
            self.pull.note_began(entry, self.size, last.at if last else 0, self.branch.commit if self.branch else None)
            self._enter("watching", entry.at)
            return
        assert self.pull
        if isinstance(entry, entries.PullSeen):
            self.pull.note_seen(entry, self.size)
            self.landing.status_checked = False
        else:
            self.pull.note_judged(entry)
            self.past.append(PastVisit(self.node, entry.report))

    def _land(self, entry: entries.OfLanding) -> None:
        match entry:
            case entries.QueueJoined():
                if self.phase == "entering":
                    self._enter("landing", entry.at)
                self.landing.note_joined(entry)
            case entries.QueueLeft() if self.phase == "landing":
                self._enter("entering", entry.at)
            case entries.QueueLeft():
                self._leave_the_queue()
            case entries.CandidateStarted():
                self.landing.note_started(entry)
            case entries.CandidateJudged():
                self.landing.note_judged(entry)
                self.worker_id = entry.worker_id or self.worker_id
            case entries.BranchUpdated():
                assert self.pull
                self.pull.note_update(entry, self.size)
                self.landing.note_update(entry.commit)
            case entries.LandingEnded():
                self.past.append(PastVisit(self.node, entry.report))
                if entry.commit and self.branch:
                    self.landing.landed = entry.commit
                    self.branch = self.branch.model_copy(update={"merged": entry.commit})

    def _answer(self, entry: entries.PersonAnswered) -> None:
        self.requests.add(entry.id)
        self.answers.add(entry.id)
        if (question := self.question) is None:
            assert self.pull
            self.pull.note_rejection(entry.at)
            return
        if question.need == "budget":
            self.forgiven = self.used
        elif question.need == "approval" and entry.approved:
            self.landing.approval = "stands"
            if self.current_node.type == "merge":
                self.checks.lost = set()
        elif question.need == "closing":
            self.may_close = entry.approved
        elif question.need == "limit" and question.report and question.report.next_step:
            del self.route_counts[self.node, question.report.status, question.report.next_step, question.cause]
        self._enter("entering", entry.at)

    def _enter(self, phase: Phase, at: int) -> None:
        self.phase, self.since, self.question = phase, at, None
        self.branch_moved, self.step_questions = False, {}
        self.status_checked &= phase == "entering"
        self._leave_the_queue()

    def _leave_the_queue(self) -> None:
        self.landing.note_left()
        # Nothing is opened or merged for a walk that has gone on, or been canceled.
        self.pending = {number: it for number, it in self.pending.items() if kind_of(it.action) != FORGE_JOB}
