"""The operator's feed: a line for each thing worth knowing about tickets."""

from typing import Literal

from farm.core.model.feed_kinds import FeedKind
from farm.core.model.record import Record
from farm.core.model.ticket import NodeReport
from farm.tickets.rules import entries, wording
from farm.tickets.rules.entries import Entry
from farm.tickets.rules.jobs import TRACKER_JOB, kind_of
from farm.tickets.rules.state import Walk

Level = Literal["info", "warn", "error"]
_Line = tuple[FeedKind, Level, str]  # and its summary

_QUOTED_CHARACTERS = 300
_ENDINGS: dict[entries.WalkEnding, Level] = {"succeeded": "info", "canceled": "warn", "failed": "error"}


class FeedEvent(Record):
    at: int
    level: Level = "info"
    kind: str
    summary: str
    repo: str | None = None
    ticket: str | None = None
    workflow: str | None = None
    node: str | None = None
    run: str | None = None


def feed_event(walk: Walk, entry: Entry) -> FeedEvent | None:
    """`walk` is as the entry left it."""
    lines = (of(walk, entry) for of in (_of_work, _of_checks, _of_pulls, _of_landing, _of_people, _of_writes))
    if (line := next(filter(None, lines), None)) is None:
        return None
    kind, level, summary = line
    return FeedEvent(
        at=entry.at,
        level=level,
        kind=kind,
        summary=summary,
        repo=walk.terms.repo,
        ticket=walk.ticket.key,
        workflow=walk.terms.workflow.name,
        node=walk.node,
        run=walk.visits[-1].run
        if kind.startswith("visit.")
        else walk.checks.run
        if kind.startswith("check.")
        else None,
    )


def _of_work(walk: Walk, entry: Entry) -> _Line | None:
    match entry:
        case entries.WalkStarted():
            how = "took it" if walk.attempt == 1 else f"began attempt {walk.attempt}"
            by = f", for {entry.by}" if entry.by else ""
            how += by + ", and waits for room under maxTickets" * entry.queued
            return "ticket.started", "info", f"{walk.terms.workflow.name} {how}{_saying(entry.ticket.title)}"
        case entries.TermsChanged():
            return "ticket.updated", "info", f"{entry.by} applied the changed workflow, which {wording.effect(entry)}"
        case entries.TicketEdited() if not entry.moved:
            return "ticket.edited", "info", "its text was edited, and the next visit gets the new one"
        case entries.VisitStarted():
            return "visit.started", "info", f"{walk.node} started, as run {entry.run}"
        case entries.VisitEnded(report=NodeReport() as report, reason="success"):
            onward = f"next is {report.next_step}" if report.next_step else "asks for a person"
            return "visit.ended", "info", f"{walk.node} reports {report.status}; {onward}{_saying(report.gist)}"
        case entries.VisitEnded(reason="canceled"):
            return "visit.ended", "warn", f"{walk.node} was stopped"
        case entries.VisitEnded():
            what = "did not pass its checks" if entry.reason == "verification_failed" else f"failed ({entry.reason})"
            return "visit.ended", "warn" if entry.report else "error", f"{walk.node} {what}{_saying(entry.error)}"
        case entries.WalkEnded():
            where = f". {wording.result(walk)}" if entry.ending == "succeeded" else f" at {walk.node}."
            return "ticket.ended", _ENDINGS[entry.ending], f"{entry.ending}{where} {wording.unheard(walk)}".strip()
    return None


def _of_checks(walk: Walk, entry: Entry) -> _Line | None:
    match entry:
        case entries.CheckStarted(earlier=None):
            what = (
                "gates judge people's commits" if walk.checks.are_owed_to_people else "changed gates judge the branch"
            )
            return "check.started", "info", f"the {what}, as run {entry.run}"
        case entries.CheckEnded(report=NodeReport() as report):
            return "check.ended", "warn", f"it needs work{_saying(report.gist)}"
        case entries.CheckEnded(reason="success"):
            return "check.ended", "info", "the branch passes the gates"
    return None


def _of_pulls(walk: Walk, entry: Entry) -> _Line | None:
    match entry:
        case entries.WatchBegan() if entry.pull.state == "open":
            return "pull.proposed", "info", f"{entry.pull.url} is at {entry.pull.head[:8]}"
        case entries.PullJudged(cause=None) if walk.pull:
            return "pull.merged", "info", f"{walk.pull.status.pull.url} is merged"
        case entries.PullJudged():
            return "pull.sent_back", "warn", f"its pull request needs work{_saying(entry.report.gist)}"
    return None


def _of_landing(walk: Walk, entry: Entry) -> _Line | None:
    match entry:
        case entries.QueueJoined():
            return "queue.joined", "info", f"{entry.commit[:8]} is in the queue for {entry.base or 'the base'}"
        case entries.LandingEnded(commit=None):
            return "queue.sent_back", "warn", f"it needs work{_saying(entry.report.gist)}"
        case entries.LandingEnded():
            return "queue.merged", "info", entry.report.gist
        case entries.JobDone(landing="untested"):
            return "queue.merged", "error", "a push to the base overtook its merge, so the result is untested"
    return None


def _of_people(walk: Walk, entry: Entry) -> _Line | None:
    match entry:
        case entries.PersonAsked():
            level: Level = "info" if entry.need == "approval" else "warn"
            return "person.asked", level, f"waits for a person{_saying(entry.text)}"
        case entries.StepAsked():
            return "person.asked", "info", f"the step {entry.step} waits for a person{_saying(entry.text)}"
        case entries.QuestionWithdrawn() | entries.StepWithdrawn():
            return "question.withdrawn", "info", f"a question is withdrawn{_saying(entry.why)}"
        case entries.PersonAnswered() | entries.StepAnswered():
            verdict = "approved" if entry.approved else "rejected"
            return "person.answered", "info", f"{entry.by} {verdict}{_saying(entry.text)}"
        case entries.MessageQueued():
            return "person.told", "info", f"{entry.by} left a message for the next agent{_saying(entry.text)}"
        case entries.StopRequested(then=None):
            return "person.canceled", "info", f"{entry.by} cancels it{_saying(entry.text)}"
        case entries.NodeEntered() if entry.by:
            summary = ", ".join(filter(None, (f"{entry.by} moved it to {entry.node}", wording.skipped(entry))))
            return "person.moved", "warn" if entry.skipped else "info", summary
    return None


def _of_writes(walk: Walk, entry: Entry) -> _Line | None:
    match entry:
        case entries.JobFailing(conflict=True):
            return "ticket.blocked", "error", f"blocked{_saying(entry.error)}"
        case entries.JobFailing(refused=True):
            return "write.refused", "error", f"the push is refused{_saying(entry.error)}"
        case entries.JobFailing():
            pending = walk.pending.get(entry.number)
            whom = "git host" if pending and kind_of(pending.action) != TRACKER_JOB else "tracker"
            what = f"a request to the {whom} {'keeps failing' if entry.overdue else 'failed'}, and is tried again"
            return "write.failed", "error" if entry.overdue else "warn", f"{what}{_saying(entry.error)}"
        case entries.JobDone() if entry.refusal:
            return "write.refused", "warn", f"a write was given up{_saying(entry.refusal)}"
        case entries.JobDone() if entry.taken_in:
            commits = "a person's commit" if entry.taken_in == 1 else f"{entry.taken_in} commits of people's"
            return "person.committed", "info", f"took in {commits} on {walk.terms.branch}"
    return None


def _saying(text: str | None) -> str:
    line = " ".join((text or "")[: 10 * _QUOTED_CHARACTERS].split())
    return line and f": {line[:_QUOTED_CHARACTERS]}{' ...' * (len(line) > _QUOTED_CHARACTERS)}"
