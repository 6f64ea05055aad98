"""Turns a walk's journal into the report that users see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from farm.core.clock import moment
from farm.core.model import run_journal as of_runs
from farm.core.model.attempt import Spend
from farm.core.model.pull_request import PullStatus
from farm.core.model.run_report import GateReport, RunReport, SpendReport, WaitingFor
from farm.core.model.ticket import NodeReport, Workflow
from farm.core.model.ticket_report import (
    CheckReport,
    Note,
    NoteKind,
    PullReport,
    Question,
    QueuePlace,
    TicketReport,
    VisitReport,
)
from farm.server.sandbox_report import report_of
from farm.tickets.rules import entries, jobs, wording
from farm.tickets.rules.delivery import branch_to_name, delivery_of
from farm.tickets.rules.events import UNHEARD
from farm.tickets.rules.pull_state import Awaited
from farm.tickets.rules.state import VisitState, Walk

Words = of_runs.MessageLeft | of_runs.PersonAnswered
_WalksWords = entries.MessageQueued | entries.PersonAnswered | entries.StepAnswered


@dataclass(frozen=True)
class WalkHistory:
    walk: Walk
    entries: Sequence[entries.Entry]
    words: Mapping[str, Sequence[Words]]  # what people said to its visits' runs, by run
    run: RunReport | None  # of the visit under way
    workflow: Workflow | None = None  # as it is defined today, for a walk that waits for room
    place: QueuePlace | None = None


def describe_walk(journal: WalkHistory) -> TicketReport:
    walk, run = journal.walk, journal.run
    spends = [_spend_of(visit, run) for visit in walk.visits]
    return TicketReport(
        key=walk.ticket.key,
        workflow=walk.terms.workflow.name,
        status="waiting" if walk.status == "running" and run and run.status == "waiting" else walk.status,
        node=walk.node,
        branch=branch_to_name(walk),
        visits=len(walk.visits),
        repo=walk.terms.repo,
        title=walk.ticket.title,
        run=walk.run,
        started_at=moment(walk.started_at),
        ended_at=moment(walk.since) if walk.ending else None,
        queue=journal.place,
        body=walk.ticket.body,
        url=walk.ticket.url,
        tracker=walk.terms.tracker,
        attempt=walk.attempt,
        stopping=walk.stop is not None,
        waiting_for=_waiting_for(journal),
        blocked_by=_blocked_by(walk),
        question=_question(walk),
        delivery=delivery_of(walk),
        commit=_commit(walk),
        orders=len(walk.requested_targets),
        pull_request=_pull_request(walk.pull.status) if walk.pull else None,
        unsent_writes=len(walk.pending),
        spend=_shown(sum(spends, Spend())),
        history=list(_history(journal)),
    )


def _pull_request(status: PullStatus) -> PullReport:
    pull, checks = status.pull, [CheckReport(name=it.name, state=it.state, url=it.url) for it in status.checks]
    return PullReport(
        number=pull.number,
        url=pull.url,
        state=pull.state,
        commit=pull.head,
        checks=checks,
        approved_by=status.approvers,
    )


def _commit(walk: Walk) -> str | None:
    if walk.phase == "watching" and walk.pull:
        return walk.pull.status.pull.head
    return walk.branch.commit if walk.branch and delivery_of(walk) not in ("pending", "unchanged") else None


def _spend_of(visit: VisitState, run: RunReport | None) -> Spend:
    if visit.end:
        return visit.end.spend
    return Spend.model_validate(dict(run.spend)) if run else Spend()


def _shown(spend: Spend) -> SpendReport:
    return SpendReport.model_validate(dict(spend) | {"dollars": spend.dollars.normalize()})


def _blocked_by(walk: Walk) -> Literal["status", "branch"] | None:
    if walk.status != "blocked" or not walk.conflict:
        return None
    return "branch" if isinstance(walk.pending[walk.conflict.number].action, jobs.SyncBranch) else "status"


def _waiting_for(journal: WalkHistory) -> WaitingFor | None:
    walk, run = journal.walk, journal.run
    question = walk.open_question.id if walk.open_question else None
    if walk.status == "blocked" and (conflict := walk.conflict):
        return WaitingFor(kind="conflict", detail=conflict.error, since=moment(conflict.at), question=question)
    if asked := walk.question or walk.step_questions.get(question or ""):
        return WaitingFor(kind="person", detail=asked.text, since=moment(asked.at), question=question)
    if (joined := walk.landing.joined) and (place := journal.place) and not (walk.pull and walk.pull.refusals):
        hindrance = f": {run.waiting_for.detail}" if run and run.waiting_for else ""
        return WaitingFor(kind="queue", detail=f"it is {place}{hindrance}", since=moment(joined.at), question=question)
    if walk.phase == "watching" and walk.pull:
        it = walk.pull_wait or Awaited("checks", "farm to merge it")
        kind, detail = it.kind if walk.pull_wait else "git", f"{walk.pull.status.pull.url} waits for {it.what}"
        return WaitingFor(kind=kind, detail=detail, since=moment(walk.since), question=question)
    if walk.status != "running" or run:
        return run.waiting_for if run else None
    if walk.queued_at is not None:
        workflow = journal.workflow or walk.terms.workflow
        limit = workflow.max_tickets
        detail = f"{workflow.name} is at its maxTickets of {limit}" if limit else "it is about to begin"
        return WaitingFor(kind="turn", detail=detail, since=moment(walk.queued_at))
    if not (pending := walk.awaited_sync or walk.next_job(jobs.FORGE_JOB) or walk.next_job(jobs.TRACKER_JOB)):
        return None
    cause = f": {pending.failure.error}" if pending.failure else ""
    whom = "tracker" if jobs.kind_of(pending.action) == jobs.TRACKER_JOB else "git"
    return WaitingFor(kind=whom, detail=f"to {jobs.purpose_of(pending.action)}{cause}", since=moment(pending.since))


def _question(walk: Walk) -> Question | None:
    if asked := walk.question:
        report = asked.report or (_plea(walk) if asked.need == "stuck" else None)
        return Question(need=asked.need, report=report, **vars(wording.question(walk)))
    step = next(iter(walk.step_questions.values()), None)
    return Question(need="step", report=None, **vars(wording.step_question(step))) if step else None


def _plea(walk: Walk) -> NodeReport | None:
    """That of an agent who has asked for a person."""
    return walk.past[-1].report if walk.past and walk.past[-1].node == walk.node else None


def _history(journal: WalkHistory) -> Iterator[VisitReport | Note]:
    visits, heard = iter(journal.walk.visits), _heard(journal)
    attempt, node = 0, ""
    # An answer's text, and a message that its run never read, are queued as well. A step's answer is in two journals.
    told: set[str] = set()
    of_steps = {it.id for it in journal.entries if isinstance(it, entries.StepAnswered)}

    def note(kind: NoteKind, at: int, by: str | None, text: str, id: str = "") -> Note:
        return Note(kind=kind, at=moment(at), attempt=attempt, node=node, by=by, text=text, heard=heard.get(id))

    for entry in journal.entries:
        said: Sequence[Words | _WalksWords] = ()
        match entry:
            case entries.WalkStarted():
                attempt, node = attempt + 1, "start"
            case entries.WalkForgotten():
                attempt, node = entry.attempt, entry.node
            case entries.NodeEntered():
                node = entry.node
            case entries.VisitStarted():
                yield _visit(next(visits), journal)
                said = [it for it in journal.words.get(entry.run, ()) if it.id not in of_steps]
                told.update(it.id for it in said)
            case entries.PersonAnswered() | entries.StepAnswered() | entries.MessageQueued():
                said = [entry] * (entry.id.removesuffix(UNHEARD) not in told)
                told.add(entry.id)
        yield from (note(_kind_of(it), it.at, it.by, it.text, it.id) for it in said)
        if news := _told(entry, journal.entries):
            yield note(news[0], entry.at, news[1], news[2])


def _heard(journal: WalkHistory) -> dict[str, bool]:
    """By the ids of people's words, for those that were kept for an agent."""
    walk, run = journal.walk, journal.run
    heard: dict[str, bool] = {}
    in_prompts = set(walk.heard)
    if run and run.steps and run.steps[0].attempts and walk.phase == "visiting":
        in_prompts.update(it.id for it in walk.messages[: walk.visits[-1].told])
    for id, words in journal.words.items():
        left = [it.id for it in words if isinstance(it, of_runs.MessageLeft)]
        # An ended run has handed those that nobody read back to the walk.
        heard |= dict.fromkeys(left, id != walk.run)
        if run and run.steps and id == walk.run:
            heard |= {id: it.delivered for id, it in zip(left, run.steps[0].messages, strict=False)}
    queued = (it.id for it in journal.entries if isinstance(it, entries.MessageQueued))
    return heard | {id.removesuffix(UNHEARD): id in in_prompts for id in queued}


def _kind_of(words: Words | _WalksWords) -> NoteKind:
    if isinstance(words, of_runs.MessageLeft | entries.MessageQueued):
        return "told"
    return "approved" if words.approved else "rejected"


def _told(entry: entries.Entry, journal: Sequence[entries.Entry]) -> tuple[NoteKind, str | None, str] | None:
    """The kind of note, by whom, and its text."""
    match entry:
        case entries.WalkStarted():
            return "started", entry.by, ""
        case entries.WalkForgotten():
            return "ended", None, f"{entry.ending}; its history was past the retention, and has been removed"
        case entries.TermsChanged():
            return "updated", entry.by, f"The new one {wording.effect(entry)}."
        case entries.TicketEdited() if not entry.moved:
            return "edited", None, entry.ticket.title
        case entries.NodeEntered() if entry.by:
            return "moved", entry.by, wording.skipped(entry)
        case entries.PersonAsked() | entries.StepAsked():
            return "asked", None, entry.text
        case entries.QuestionWithdrawn() | entries.StepWithdrawn():
            return "withdrawn", None, entry.why
        case entries.JobFailing(refused=True):
            return "refused", None, entry.error
        case entries.StopRequested(then=None):
            return "canceled", entry.by, entry.text
        case entries.JobDone() if entry.refusal:
            issued = journal[entry.number]
            assert isinstance(issued, entries.JobIssued)
            return "refused", None, f"{jobs.purpose_of(issued.action)}: {entry.refusal}"
        case entries.JobDone() if entry.taken_in:
            return "commits", None, "1 commit" if entry.taken_in == 1 else f"{entry.taken_in} commits"
        case entries.CheckEnded(report=NodeReport(feedback=feedback)):
            return "checked", None, f"{feedback.reason_for_next_step}\n{feedback.relevant_context}"
        case entries.CheckEnded(reason="success"):
            trees = {it.tree for verdicts in entry.passed.values() for it in verdicts if it.tree}
            return "checked", None, "".join(["They passed", *(f" on the tree {it[:8]}" for it in sorted(trees)[:1])])
        case entries.WatchBegan() if entry.pull.state == "open":
            return "pull_request", None, f"{entry.pull.url} is at {entry.pull.head[:8]}"
        case entries.PullJudged(cause=None):
            return "pull_request", None, "It is merged."
        case entries.PullJudged(report=NodeReport(feedback=feedback)):
            return "pull_request", None, f"{feedback.reason_for_next_step}\n{feedback.relevant_context}"
        case entries.QueueJoined():
            return "queue", None, f"{entry.commit[:8]} is in the queue for {entry.base or 'the base'}."
        case entries.BranchUpdated():
            return "queue", None, f"The branch is up to date with its base, at {entry.commit[:8]}."
        case entries.LandingEnded(commit=None, report=NodeReport(feedback=feedback)):
            return "queue", None, f"{feedback.reason_for_next_step}\n{feedback.relevant_context}"
        case entries.LandingEnded():
            return "queue", None, entry.report.gist
        case entries.WalkEnded():
            return "ended", None, entry.ending
    return None


def _visit(visit: VisitState, journal: WalkHistory) -> VisitReport:
    begun = VisitReport(
        at=moment(visit.started_at),
        attempt=visit.attempt,
        node=visit.node,
        run=visit.run,
        spend=_shown(_spend_of(visit, journal.run)),
    )
    if (end := visit.end) is None:
        return begun
    verdicts = [GateReport(**dict(verdict)) for verdict in end.verdicts]
    kept = {name: getattr(end, name) for name in ("reason", "report", "error", "excerpt")}
    node = journal.walk.terms.workflow.nodes.get(visit.node)
    sandbox = report_of(end.sandbox, node.step.sandbox if node and node.step else None)
    return begun.model_copy(update=kept | {"ended_at": moment(end.at), "verdicts": verdicts, "sandbox": sandbox})
