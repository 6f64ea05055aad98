"""How a ticket and the feed read in a terminal. Users' text is made printable here."""

import shlex
from collections.abc import Iterator

from farm.cli.views.output import local_time
from farm.cli.views.sandbox import describe_use, offer
from farm.cli.views.wording import elapsed, gist, output_line, spend_words, wait_note
from farm.core.model.run_report import SpendReport
from farm.core.model.ticket import NodeReport
from farm.core.model.ticket_report import FeedLine, LocalTicket, Note, TicketReport, VisitReport, refused_visit
from farm.core.sandbox_wording import refusals
from farm.core.text import counted, printable, shortened

_LINES = 20
_CHARACTERS = 2000
_WAITS = {
    "worker": "a worker",
    "slot": "a worker",
    "quota": "a rate limit",
    "tracker": "the tracker",
    "git": "the git host",
    "checks": "checks",
    "review": "a person",
    "turn": "its turn",
    "queue": "its merge",
}
_NOTES = {
    "edited": "its text was edited",
    "updated": "{by} changed the workflow",
    "asked": "a person was asked",
    "approved": "{by} approved",
    "rejected": "{by} rejected",
    "told": "{by} told the agent",
    "withdrawn": "the question was withdrawn",
    "moved": "{by} moved it to {node}",
    "canceled": "{by} canceled it",
    "commits": "people's commits were taken in",
    "checked": "the gates judged the merged files",
    "refused": "a write was not made",
    "pull_request": "pull request",
    "queue": "landing",
    "ended": "the walk ended",
}


def describe(ticket: TicketReport, name: str) -> str:
    """`name` is what stands for the ticket in a command."""
    paragraphs = (
        [*_heading(ticket), *_quoted(ticket.body, "  ")],
        [line for it in ticket.history for line in (_visit(it) if isinstance(it, VisitReport) else _note(it, ticket))],
        list(_in_tracker(ticket.local)) if ticket.local else [],
        explain_status(ticket, name),
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def status_line(ticket: TicketReport) -> str:
    if ticket.status == "succeeded":
        return printable(f"Ticket {ticket.key} has succeeded. {_result(ticket)}")
    if ticket.untaken:
        return printable(
            f"No workflow has taken ticket {ticket.key}{' yet' * ticket.untaken.soon}: {ticket.untaken.why}."
        )
    return printable(
        f"Ticket {ticket.key} {'has' if ticket.status == 'failed' else 'is'} {ticket.status} at {ticket.node}."
    )


def explain_status(ticket: TicketReport, name: str) -> list[str]:
    """Where it stands, what it waits for, and what to type."""
    lines, wait = [status_line(ticket)], ticket.waiting_for
    if ticket.stopping:
        lines.append("Its visit is being stopped.")
    if wait and wait.kind == "conflict":
        lines += [
            f"Since {local_time(wait.since)}: {printable(wait.detail)}",
            "It goes on by itself once that is put right.",
        ]
    elif wait and wait.kind != "person":
        whom = f" for {_WAITS[wait.kind]}" if wait.kind in _WAITS else ""
        lines.append(f"It has waited{whom} since {local_time(wait.since)}: {wait_note(wait)}")
    if (retry := ticket.retry) and ticket.status != "blocked":
        known = wait and retry.last_error in wait.detail
        cause = "" if known else f": {gist(retry.last_error)}"
        failed = f"A write has failed {counted(retry.attempt, 'time')}"
        lines.append(f"{failed}, and is next tried at {local_time(retry.next_retry_at)}{cause}")
    if question := ticket.question:
        lines += ["It asks a person:", *_quoted(question.text, "  ")]
        lines += _report(question.report, "  ") if question.report else ()
        lines += ["No file has changed."] * (ticket.delivery == "unchanged" and question.need == "approval")
    if ticket.ended_at and (unheard := sum(it.kind == "told" and not it.heard for it in ticket.history)):
        lines.append(f"No agent heard {counted(unheard, 'message')}.")
    return lines + next_steps(ticket, name) + _way_to_allow(ticket, name)


def next_steps(ticket: TicketReport, name: str) -> list[str]:
    return _aligned(list(_commands(ticket, name)))


def _way_to_allow(ticket: TicketReport, name: str) -> list[str]:
    """A walk keeps its workflow, and only one that has ended takes up the current one."""
    visit = refused_visit(ticket)
    if not (visit and visit.sandbox):
        return []
    node = printable(visit.node)
    commands = [("farm workflow add FILE", "replaces the workflow, though not for a walk under way")]
    commands += [(f"farm ticket cancel {name}", "so end this one; its work is kept")] * (not ticket.ended_at)
    commands += [(f"farm ticket move {name} {shlex.quote(visit.node)}", "goes on there, with the new workflow")]
    return [
        f"The sandbox of {node} refused {refusals(visit.sandbox)}",
        *offer(visit.sandbox, f"the node {node}"),
        "  Then type:",
        *_aligned(commands),
    ]


def _aligned(commands: list[tuple[str, str]]) -> list[str]:
    width = max((len(command) for command, _ in commands), default=0)
    return [printable(f"    {command:{width}}  # {effect}") for command, effect in commands]


def feed_line(event: FeedLine) -> str:
    about = event.ticket or event.repo or event.workflow or "farm"
    level = "" if event.level == "info" else f"{event.level}: "
    return printable(f"{local_time(event.at)}  {about}  {event.kind:16}  {level}{event.summary}")


def _result(ticket: TicketReport) -> str:
    if ticket.delivery == "merged":
        pull = ticket.pull_request
        return f"Its pull request is merged: {pull.url}" if pull and pull.state == "merged" else "Its work is merged."
    if ticket.delivery == "unchanged":
        return "Nothing has changed."
    return f"{'Its work' if ticket.delivery else 'Whatever it changed'} is on the branch {ticket.branch}."


def _branch(ticket: TicketReport) -> str | None:
    if ticket.delivery == "unchanged":
        return None
    if ticket.delivery == "pushed" and ticket.commit:
        return f"{ticket.branch} at {ticket.commit[:8]}"
    note = {"pending": " (yet to be brought up to date on the host)", "deleted": " (deleted on the host)"}
    return ticket.branch and ticket.branch + note.get(ticket.delivery or "", "")


def _commands(ticket: TicketReport, name: str) -> Iterator[tuple[str, str]]:
    wait = ticket.waiting_for
    which = f"{name} --question {wait.question}" if wait and wait.question else name
    if question := ticket.question:
        yield f"farm ticket approve {which}", question.on_approve
        yield f"farm ticket reject {which} -m WHY", question.on_reject
        if question.need in ("push", "closing"):
            yield f"farm ticket move {name} NODE", "has an agent work on it"
    elif wait and wait.kind == "review":
        yield f"farm ticket reject {which} -m WHAT", "asks for changes, as a review does"
    elif ticket.status == "running" or (ticket.untaken and ticket.untaken.soon):
        yield f"farm ticket wait {name}", "follows it"
        if ticket.run:
            yield f"farm logs {ticket.run} -f", "what its agent does"
    elif ticket.status in ("failed", "canceled"):
        yield f"farm ticket restart {name}", "begins again, with the branch as it is"
        yield f"farm ticket move {name} {shlex.quote(ticket.node or '')}", "goes on where it stopped"
    if ticket.local and (ticket.blocked_by == "status" or (ticket.untaken and not ticket.untaken.soon)):
        yield f"farm ticket edit {name} ...", "changes its --status or a --label"
    if ticket.status == "blocked" and not ticket.ended_at:
        yield f"farm ticket cancel {name}", "ends its walk instead"


def _heading(ticket: TicketReport) -> Iterator[str]:
    yield f"{printable(ticket.key)}: {gist(ticket.title)}"
    facts = {"repository": ticket.repo, "workflow": ticket.workflow, "branch": _branch(ticket), "url": ticket.url}
    yield printable(", ".join(f"{name} {value}" for name, value in facts.items() if value))
    if ticket.started_at:
        time = f"{counted(ticket.visits, 'visit')} in {elapsed(ticket.started_at, ticket.ended_at)}"
        yield ", ".join((time, *_spend(ticket.spend)))


def _visit(visit: VisitReport) -> Iterator[str]:
    if visit.reason == "success" and (report := visit.report):
        outcome = f"{report.status}, {f'next is {report.next_step}' if report.next_step else 'asks for a person'}"
    else:
        outcome = visit.reason or "under way"
    facts = ", ".join((f"run {visit.run}", elapsed(visit.at, visit.ended_at), *_spend(visit.spend)))
    yield printable(f"{local_time(visit.at)}  {visit.node}: {outcome} ({facts})")
    if visit.report and visit.reason == "success":
        yield from _report(visit.report, "    ")
    for it in visit.verdicts:
        verdict = f"    gate {it.gate} {'passed' if it.passed else 'failed'}"
        yield printable(f"{verdict}: {gist(it.detail)}" if it.detail else verdict)
    if use := visit.sandbox:
        yield from (f"    {line}" for line in describe_use(use, "its sandbox"))
        yield from ["    it ran with no sandbox"] * use.went_without
    if visit.error:
        yield from _labelled("error", visit.error, "    ")
    yield from (f"      | {output_line(line)}" for line in visit.excerpt.rstrip().splitlines()[-_LINES:])


def _note(note: Note, ticket: TicketReport) -> Iterator[str]:
    if note.kind == "started":
        what = f"attempt {note.attempt} began{f', for {note.by}' if note.by else ''}"
    elif note.kind == "told" and not note.heard:
        what = f"{note.by} left a message"
    else:
        what = _NOTES[note.kind].format(by=note.by, node=note.node)
    if note.heard is False and note.text:
        what += " (no agent heard it)" if ticket.ended_at else " (no agent has heard it yet)"
    yield from _labelled(f"{local_time(note.at)}  {what}", note.text, "")


def _report(report: NodeReport, indent: str) -> Iterator[str]:
    for name, text in (*report.summary, *report.feedback):
        if text != "None":
            yield from _labelled(name.replace("_", " "), text, indent)


def _in_tracker(ticket: LocalTicket, indent: str = "") -> Iterator[str]:
    facts = {"status": [ticket.status], "labels": ticket.labels, "assigned to": ticket.assignees}
    what = f"mailbox {ticket.key} ({gist(ticket.title)})" if indent else "In the built-in tracker"
    yield printable(f"{indent}{what}: {'; '.join(f'{name} ' + ', '.join(it) for name, it in facts.items() if it)}")
    for comment in ticket.comments:
        yield f"{indent}  {printable(comment.author)}: {gist(comment.text)}"
    for mailbox in ticket.mailboxes:
        yield from _in_tracker(mailbox, "  ")


def _labelled(label: str, text: str, indent: str) -> list[str]:
    lines = _lines(text)
    if len(lines) > 1:
        return [printable(f"{indent}{label}:"), *_quoted(text, f"{indent}  ")]
    return [printable(": ".join((f"{indent}{label}", *lines)))]


def _quoted(text: str, indent: str) -> list[str]:
    """Behind a bar, so that none of it passes for farm's own words."""
    return [f"{indent}| {line}".rstrip() for line in _lines(text)]


def _lines(text: str) -> list[str]:
    whole = text.strip()
    lines = [printable(line.expandtabs()) for line in shortened(whole, _CHARACTERS).splitlines()]
    if len(lines) > _LINES or len(whole) > _CHARACTERS:
        return [*lines[:_LINES], "(cut short; --json has all of it)"]
    return lines


def _spend(spend: SpendReport | None) -> list[str]:
    return spend_words(spend) if spend else []
