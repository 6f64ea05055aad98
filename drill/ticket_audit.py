"""Holds a ticket's story against its branch, its comments and its visits' runs, which `audit` judges one by one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from drill.audit import DOUBLED, LOST, REPEATED, STALE, STUCK, WRONG, Finding
from farm.core.model.ticket_report import LocalTicket, TicketReport, VisitReport


def visits_of(ticket: TicketReport) -> list[VisitReport]:
    return [it for it in ticket.history if isinstance(it, VisitReport)]


def audit_ticket(ticket: TicketReport, trail: Sequence[str] | None, work: Mapping[str, Sequence[str]]) -> list[Finding]:
    """`work` has the lines that the journal of each visit's run accepted, and `trail` those on the branch."""
    assert ticket.local
    visits = visits_of(ticket)
    found = list(_audit_route(visits))
    if ticket.ended_at is None or ticket.unsent_writes:
        why = ticket.waiting_for.detail if ticket.waiting_for else ticket.retry or ticket.untaken
        found.append((STUCK, f"it is {ticket.status} at {ticket.node}, with {ticket.unsent_writes} writes due: {why}"))
    elif (ticket.status, ticket.local.status) != ("succeeded", "closed"):
        found.append((WRONG, f"it ended as {ticket.status}, and is {ticket.local.status} in the tracker"))
    else:
        if not (visits and visits[-1].report and visits[-1].report.next_step == "end"):
            found.append((WRONG, "it succeeded, though no report led to the end"))
        found += _audit_branch(trail or [], [line for visit in visits for line in work[visit.run]])
        found += _audit_comments(ticket.local, visits)
    return [Finding(kind, f"ticket {ticket.key}: {detail}") for kind, detail in found]


def _audit_route(visits: Sequence[VisitReport]) -> Iterator[tuple[str, str]]:
    due: str | None = "implement"
    for visit in visits:
        if visit.node != due:
            yield REPEATED, f"run {visit.run} visited {visit.node}, when {due} was due"
        due = visit.report.next_step if visit.report else visit.node


def _audit_branch(trail: Sequence[str], accepted: Sequence[str]) -> Iterator[tuple[str, str]]:
    if trail != accepted:
        kind = LOST if set(trail) < set(accepted) else STALE
        yield kind, f"its branch holds the lines of {trail}, but the journals accepted {accepted}"


def _audit_comments(ticket: LocalTicket, visits: Sequence[VisitReport]) -> Iterator[tuple[str, str]]:
    texts = Counter(comment.text for place in (ticket, *ticket.mailboxes) for comment in place.comments)
    yield from ((DOUBLED, f"{times} comments say {text!r}") for text, times in texts.items() if times > 1)
    for visit, report in ((it, it.report) for it in visits if it.report):
        for part in ("summary",) if report.next_step in ("end", visit.node) else ("summary", "feedback"):
            if (times := sum(f"{visit.run}:{part}" in text for text in texts)) != 1:
                yield DOUBLED if times else LOST, f"the {part} of run {visit.run} is in {times} comments"
