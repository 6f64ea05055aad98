"""Turns a walk's journal into the report that users see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from farm.attempts import Spend
from farm.engine import entries as of_runs
from farm.report import GateReport, RunReport, SpendReport, WaitingFor
from farm.server.describe import moment
from farm.ticket_report import CheckReport, Note, NoteKind, PullReport, Question, TicketReport, VisitReport
from farm.tickets.model import END, Report
from farm.tickets.pulls import Sight
from farm.tickets.readiness import Awaited
from farm.walks import chores, entries
from farm.walks.events import UNHEARD
from farm.walks.state import VisitState, Walk

Words = of_runs.MessageLeft | of_runs.PersonAnswered
_GIVEN_UP = "the walk ends as failed, and its branch stays"


@dataclass(frozen=True)
class Journal:
    walk: Walk
    entries: Sequence[entries.Entry]
    words: Mapping[str, Sequence[Words]]  # what people said to its visits' runs, by run
    run: RunReport | None  # of the visit under way


def describe_walk(journal: Journal) -> TicketReport:
    walk, run = journal.walk, journal.run
    spends = [_spend_of(visit, run) for visit in walk.visits]
    return TicketReport(
        key=walk.ticket.key,
        workflow=walk.terms.workflow.name,
        status="waiting" if walk.status == "running" and run and run.status == "waiting" else walk.status,
        node=walk.node,
        branch=walk.terms.branch,
        visits=len(walk.visits),
        repo=walk.terms.repo,
        title=walk.ticket.title,
        run=walk.run,
        started_at=moment(walk.started_at),
        ended_at=moment(walk.since) if walk.ending else None,
        body=walk.ticket.body,
        url=walk.ticket.url,
        tracker=walk.terms.tracker,
        attempt=walk.attempt,
        stopping=walk.stop is not None,
        waiting_for=_waiting_for(walk, run),
        blocked_by=_blocked_by(walk),
        question=_question(walk, run),
        pull_request=_pull_request(walk.pull.sight) if walk.pull else None,
        unsent_writes=len(walk.pending),
        spend=_shown(sum(spends, Spend())),
        history=list(_history(journal)),
    )


def _pull_request(sight: Sight) -> PullReport:
    pull, checks = sight.pull, [CheckReport(name=it.name, state=it.state, url=it.url) for it in sight.checks]
    return PullReport(
        number=pull.number, url=pull.url, state=pull.state, commit=pull.head, checks=checks, approved_by=sight.approvers
    )


def _spend_of(visit: VisitState, run: RunReport | None) -> Spend:
    if visit.end:
        return visit.end.spend
    return Spend.model_validate(dict(run.spend)) if run else Spend()


def _shown(spend: Spend) -> SpendReport:
    return SpendReport.model_validate(dict(spend) | {"dollars": spend.dollars.normalize()})


def _blocked_by(walk: Walk) -> Literal["status", "branch"] | None:
    if walk.status != "blocked" or not walk.conflict:
        return None
    return "branch" if isinstance(walk.pending[walk.conflict.number].chore, chores.Sync) else "status"


def _waiting_for(walk: Walk, run: RunReport | None) -> WaitingFor | None:
    if walk.status == "blocked" and walk.conflict:
        return WaitingFor(kind="conflict", detail=walk.conflict.error, since=moment(walk.conflict.at))
    if walk.question:
        return WaitingFor(kind="person", detail=walk.question.question, since=moment(walk.since))
    if walk.phase == "watching" and walk.pull:
        it = walk.standstill or Awaited("checks", "farm to merge it")
        detail = f"{walk.pull.sight.pull.url} waits for {it.what}"
        return WaitingFor(kind=it.kind if walk.standstill else "git", detail=detail, since=moment(walk.since))
    if walk.phase != "entering":
        return run.waiting_for if run else None
    branch = walk.next_chore(chores.BRANCH)
    # A visit starts without a push that has failed, though not without files.
    if branch and (not branch.trouble or walk.here.pull or (walk.node != END and not walk.snapshot)):
        kind, pending = "git", branch
    elif write := walk.next_chore(chores.FORGE):
        kind, pending = "git", write
    elif write := walk.next_chore(chores.TRACKER):
        kind, pending = "tracker", write
    else:
        return None
    cause = f": {pending.trouble.error}" if pending.trouble else ""
    return WaitingFor(kind=kind, detail=f"to {_purpose(pending.chore)}{cause}", since=moment(pending.since))


def _question(walk: Walk, run: RunReport | None) -> Question | None:
    if asked := walk.question:
        again, onward = f"{walk.node} is visited again", asked.report and asked.report.next_step
        yes = {
            "approval": f"the ticket goes on to {onward}",
            "limit": f"the ticket goes on to {onward}, and that route is counted afresh",
            "budget": f"the budget begins afresh, and {walk.node} is visited",
            "stuck": again,
        }
        no = f"{again}, and its agent is told why" if asked.need == "approval" else _GIVEN_UP
        report = asked.report or (_plea(walk) if asked.need == "stuck" else None)
        return Question(need=asked.need, text=asked.question, report=report, on_approve=yes[asked.need], on_reject=no)
    for step in run.steps if run else ():
        if step.waiting_for and step.waiting_for.kind == "person":
            yes_to, no_to = f"the step {step.id} goes on", f"the step {step.id} fails"
            return Question(need="step", text=step.waiting_for.detail, report=None, on_approve=yes_to, on_reject=no_to)
    return None


def _plea(walk: Walk) -> Report | None:
    """That of an agent who has asked for a person."""
    return walk.past[-1].report if walk.past and walk.past[-1].node == walk.node else None


def _history(journal: Journal) -> Iterator[VisitReport | Note]:
    visits = iter(journal.walk.visits)
    attempt, node = 0, ""
    heard: set[str] = set()  # an answer's text, and a message that its run never read, are queued as well

    def note(kind: NoteKind, at: int, by: str | None, text: str) -> Note:
        return Note(kind=kind, at=moment(at), attempt=attempt, node=node, by=by, text=text)

    for entry in journal.entries:
        match entry:
            case entries.WalkStarted():
                attempt, node = attempt + 1, "start"
            case entries.NodeEntered():
                node = entry.node
            case entries.VisitStarted():
                yield _visit(next(visits), journal.run)
                for words in journal.words.get(entry.run, ()):
                    heard.add(words.id)
                    yield note(_kind_of(words), words.at, words.by, words.text)
            case entries.PersonAnswered() | entries.MessageQueued() if entry.id.removesuffix(UNHEARD) not in heard:
                heard.add(entry.id)
                yield note(_kind_of(entry), entry.at, entry.by, entry.text)
        if told := _told(entry, journal.entries):
            yield note(told[0], entry.at, told[1], told[2])


def _kind_of(words: Words | entries.PersonAnswered | entries.MessageQueued) -> NoteKind:
    if isinstance(words, of_runs.PersonAnswered | entries.PersonAnswered):
        return "approved" if words.approved else "rejected"
    return "told"


def _told(entry: entries.Entry, journal: Sequence[entries.Entry]) -> tuple[NoteKind, str | None, str] | None:
    """The kind of note, by whom, and its text."""
    match entry:
        case entries.WalkStarted():
            return "started", entry.by, ""
        case entries.TicketEdited() if not entry.moved:
            return "edited", None, entry.ticket.title
        case entries.NodeEntered() if entry.by:
            return "moved", entry.by, ""
        case entries.PersonAsked():
            return "asked", None, entry.question
        case entries.StopRequested(then=None):
            return "canceled", entry.by, entry.text
        case entries.ChoreDone() if entry.refusal:
            issued = journal[entry.number]
            assert isinstance(issued, entries.ChoreIssued)
            return "refused", None, f"{_purpose(issued.chore)}: {entry.refusal}"
        case entries.ChoreDone() if entry.taken_in:
            return "commits", None, "1 commit" if entry.taken_in == 1 else f"{entry.taken_in} commits"
        case entries.WatchBegan() if entry.pull.state == "open":
            return "pull_request", None, f"{entry.pull.url} is at {entry.pull.head[:8]}"
        case entries.PullJudged(cause=None):
            return "pull_request", None, "It is merged."
        case entries.PullJudged(report=Report(feedback=feedback)):
            return "pull_request", None, f"{feedback.reason_for_next_step}\n{feedback.relevant_context}"
        case entries.WalkEnded():
            return "ended", None, entry.ending
    return None


def _visit(visit: VisitState, run: RunReport | None) -> VisitReport:
    begun = VisitReport(
        at=moment(visit.started_at),
        attempt=visit.attempt,
        node=visit.node,
        run=visit.run,
        spend=_shown(_spend_of(visit, run)),
    )
    if (end := visit.end) is None:
        return begun
    verdicts = [GateReport(**dict(verdict)) for verdict in end.verdicts]
    kept = {name: getattr(end, name) for name in ("reason", "report", "error", "excerpt")}
    return begun.model_copy(update=kept | {"ended_at": moment(end.at), "verdicts": verdicts})


def _purpose(chore: chores.Chore) -> str:
    match chore:
        case chores.Sync():
            return "bring its branch up to date" if chore.snapshot else "fetch its repository"
        case chores.Label():
            return f"change the labels {', '.join((*chore.add, *chore.remove))}"
        case chores.Narrate():
            return "tell its agent session"
        case chores.Link():
            return "link its pull request"
        case chores.OpenPull():
            return "open or update its pull request"
        case chores.MergePull():
            return "merge its pull request"
    whom = f"the mailbox of {chore.mailbox}" if chore.mailbox else "the ticket"
    match chore:
        case chores.OpenMailbox():
            return f"open {whom}"
        case chores.SetStatus():
            return "read its status" if chore.only_look else f"set {whom} to {chore.status}"
        case chores.Assign():
            return f"assign {whom} to {chore.assignee}"
        case chores.Comment():
            return f"comment on {whom}"
