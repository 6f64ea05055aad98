"""`farm tickets`, `farm feed`, and the verbs under `farm ticket`."""

import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from farm.cli.options import AsJson, Question, Text, Timeout, checked_text, connect, read_text, seconds_of
from farm.cli.views.output import print_document, print_list, print_note, print_result
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.text import either, printable, quoted

if TYPE_CHECKING:
    from farm.client.api import Api, TicketName
    from farm.core.model.ticket_report import FeedLine, TicketReport

app = typer.Typer(help="Make, follow and steer tickets.", no_args_is_help=True)

Key = Annotated[str, typer.Argument(metavar="KEY", help="The ticket's key, in any letter case.")]
Repo = Annotated[str | None, typer.Option(metavar="R", help="Its repository, if two have that key.")]
Workflow = Annotated[str | None, typer.Option(metavar="W", help="Its workflow, if it has been through two.")]
Why = Annotated[str, typer.Option("-m", "--message", metavar="TEXT", help="Why; the next agent reads it.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="L", help="A label to give it; repeatable.")]
Body = Annotated[str | None, typer.Option(metavar="TEXT", help="What is to be done, in full.")]
BodyFile = Annotated[
    Path | None, typer.Option(metavar="F", help="A file with the body; - is stdin.", readable=False, allow_dash=True)
]

_Status = StrEnum("_Status", ["running", "waiting", "blocked", "succeeded", "failed", "canceled"])
_EXIT_CODES = {"succeeded": 0, "failed": 1, "canceled": 1, "waiting": 3, "blocked": 3, "running": 124}
_LISTED = 50
_UNTAKEN_LISTED = 10
_STOPPING_SECONDS = 10
_UNBLOCKING_SECONDS = 5


def tickets(
    repo: Annotated[str | None, typer.Option(metavar="R", help="Only this repository's.")] = None,
    workflow: Annotated[str | None, typer.Option(metavar="W", help="Only this workflow's.")] = None,
    status: Annotated[_Status | None, typer.Option(case_sensitive=False, help="Only those with this status.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=limits.TICKETS_LISTED, metavar="N", help=f"By default {_LISTED}; with --json, all."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the tickets that workflows have taken: those under way, then those that have ended, the newest first."""
    from farm.cli.views.wording import gist

    api, most = connect(), limit or (limits.TICKETS_LISTED if as_json else _LISTED)
    walks = api.tickets(most, repo, workflow, status)
    rows = ((it.key, it.workflow, it.status, it.node, str(it.visits), it.branch or "-", gist(it.title)) for it in walks)
    if_none = f"No workflow has taken {'a ticket yet' if {repo, workflow, status} == {None} else 'such a ticket'}."
    print_list(walks, ("KEY", "WORKFLOW", "STATUS", "NODE", "VISITS", "BRANCH", "TITLE"), rows, if_none, as_json)
    queued = sorted((it.repo, it.queue.base, it.queue.place, f"  {it.key}: {it.queue}") for it in walks if it.queue)
    if queued and not as_json:
        typer.echo("\n".join(["", "Landing:", *(printable(it[-1]) for it in queued)]))
    if len(walks) == most and limit is None:
        print_note(f"These are the first {most:,}; see --limit, --status, --repo and --workflow.")
    if not (as_json or workflow or status) and (untaken := api.untaken_tickets(_UNTAKEN_LISTED + 1, repo)):
        lines = [printable(f"  {it.key} ({gist(it.title)}): {it.why}") for it in untaken[:_UNTAKEN_LISTED]]
        more = ["  and older ones"] * (len(untaken) > _UNTAKEN_LISTED)
        typer.echo("\n".join(["", "In the built-in tracker, and not taken:", *lines, *more]))


def feed(
    following: Annotated[bool, typer.Option("-f", "--follow", help="Go on printing new events.")] = False,
    limit: Annotated[
        int, typer.Option(min=0, max=limits.FEED_EVENTS, metavar="N", help="How many past events to print.")
    ] = 50,
    ticket: Annotated[str | None, typer.Option(metavar="KEY", help="Only this ticket's.")] = None,
    repo: Annotated[str | None, typer.Option(metavar="R", help="Only this repository's.")] = None,
    workflow: Annotated[str | None, typer.Option(metavar="W", help="Only this workflow's.")] = None,
    kind: Annotated[
        str | None, typer.Option(metavar="K", help="Only this kind (visit.ended) or family (visit).")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list; with -f, an object a line.")] = False,
) -> None:
    """Print what has happened to tickets, the oldest first."""
    from farm.cli.views.ticket import feed_line
    from farm.client.follow import follow_feed

    def show(event: "FeedLine") -> None:
        typer.echo(json.dumps(event.model_dump(mode="json")) if as_json else feed_line(event))

    if kind is not None:
        _check_kind(kind)
    api, filters = connect(), {"ticket": ticket, "repo": repo, "workflow": workflow, "kind": kind}
    if following:
        follow_feed(api, limit, show, print_note, **filters)
    else:
        events = api.feed(limit, None, **filters).events
        if_none = f"The feed has no {'event yet' if set(filters.values()) == {None} else 'such event'}."
        print_result(events, "\n".join(map(feed_line, events)) or if_none, as_json)


@app.command()
def new(
    title: Annotated[str, typer.Argument(metavar="TITLE", help="What is to be done, in a line.")],
    repo: Annotated[str, typer.Option(metavar="R", help="Its repository, as `farm repo list` names it.")],
    labels: Labels = None,
    body: Body = None,
    body_file: BodyFile = None,
    status: Annotated[str | None, typer.Option(metavar="S", help="Its status; by default open.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a ticket in the built-in tracker, and print its key."""
    from farm.cli.views.ticket import status_line

    ticket = connect().new_ticket(repo, title, body=_read_body(body, body_file), labels=labels or (), status=status)
    if ticket.untaken and not ticket.untaken.soon:
        print_note(status_line(ticket))
    print_result(ticket, ticket.key, as_json)


@app.command()
def edit(
    key: Key,
    status: Annotated[str | None, typer.Option(metavar="S", help="Its new status.")] = None,
    labels: Labels = None,
    removed: Annotated[
        list[str] | None, typer.Option("--remove-label", metavar="L", help="A label to take off; repeatable.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Its new title.")] = None,
    body: Body = None,
    body_file: BodyFile = None,
    repo: Repo = None,
    as_json: AsJson = False,
) -> None:
    """Change a ticket of the built-in tracker, or one of its mailboxes."""
    from farm.cli.views.ticket import explain_status
    from farm.client.api import TicketName
    from farm.client.follow import wait_for_ticket

    body = _read_body(body, body_file)
    if {title, body, status} == {None} and not (labels or removed):
        raise FarmError("say what to change, with --status, --label, --remove-label, --title, --body or --body-file")
    api, name = _find(key, repo)
    ticket = api.edit_ticket(
        name, title=title, body=body, status=status, labels=labels or (), remove_labels=removed or ()
    )
    if ticket.status == "blocked" and status is not None:
        # So that a `wait` which follows does not find it still blocked.
        walk, tries = TicketName(ticket.key, ticket.repo, ticket.workflow), ticket.retry and ticket.retry.attempt

        def has_moved(it: "TicketReport") -> bool:
            return it.status != "blocked" or (it.retry and it.retry.attempt) != tries

        ticket = wait_for_ticket(api, walk, ticket, has_moved, _UNBLOCKING_SECONDS, print_note)
    _print_outcome(ticket, ["Changed.", *explain_status(ticket, _arguments(name, ticket))], as_json)


@app.command()
def show(key: Key, repo: Repo = None, workflow: Workflow = None, as_json: AsJson = False) -> None:
    """Tell a ticket's whole story: visits, reports, verdicts, decisions, spend, and what it waits for."""
    from farm.cli.views.ticket import describe

    api, name = _find(key, repo, workflow)
    ticket = api.ticket(name)
    if as_json:
        print_document(ticket)
    else:
        typer.echo(describe(ticket, _arguments(name, ticket)))


@app.command()
def wait(
    key: Key, timeout: Timeout = None, repo: Repo = None, workflow: Workflow = None, as_json: AsJson = False
) -> None:
    """Follow a ticket until its walk ends (exit code 0 or 1), or needs a person (3)."""
    from farm.cli.views.ticket import explain_status, feed_line
    from farm.client.follow import follow_ticket

    seconds, (api, name) = seconds_of(timeout), _find(key, repo, workflow)
    ticket = follow_ticket(api, name, seconds, lambda event: typer.echo(feed_line(event), err=as_json), print_note)
    print_note("\n".join(explain_status(ticket, _arguments(name, ticket))))
    if as_json:
        print_document(ticket)
    raise typer.Exit(2 if ticket.untaken and not ticket.untaken.soon else _EXIT_CODES[ticket.status or "running"])


@app.command()
def approve(
    key: Key,
    message: Why = "",
    question: Question = None,
    repo: Repo = None,
    workflow: Workflow = None,
    as_json: AsJson = False,
) -> None:
    """Say yes to a ticket that waits for a person."""
    _answer("approve", checked_text(message), question, *_find(key, repo, workflow), as_json)


@app.command()
def reject(
    key: Key,
    message: Why = "",
    question: Question = None,
    repo: Repo = None,
    workflow: Workflow = None,
    as_json: AsJson = False,
) -> None:
    """Say no. A report goes back to its agent, and a step that asks fails; in any other case the walk fails."""
    _answer("reject", checked_text(message), question, *_find(key, repo, workflow), as_json)


@app.command()
def tell(key: Key, text: Text, repo: Repo = None, workflow: Workflow = None, as_json: AsJson = False) -> None:
    """Give a message to the ticket's running agent or, if there is none, to the next."""
    api, name = _find(key, repo, workflow)
    ticket = api.say_to_ticket("tell", name, read_text(text))
    who = "the running agent if its CLI allows, and else for the next" if ticket.run else "the next agent"
    _print_outcome(ticket, [f"Stored for {who}. If no other visit starts, nobody will hear it."], as_json)


@app.command()
def move(
    key: Key,
    node: Annotated[str, typer.Argument(metavar="NODE", help="A node of its workflow, or `end`.")],
    repo: Repo = None,
    workflow: Workflow = None,
    as_json: AsJson = False,
) -> None:
    """Send a ticket to a node. A visit under way is stopped, and an ended walk begins another attempt there."""
    api, name = _find(key, repo, workflow)
    before = api.ticket(name)
    ticket = _wait_until_stopped(api, name, api.move_ticket(name, node))
    if ticket.orders == before.orders:
        line = f"It has been sent to {node} already, so nothing changed."
    else:
        line = f"{'It will move' if ticket.stopping else 'Moved'} to {node}."
    _conclude(name, ticket, line, as_json)


@app.command()
def cancel(
    key: Key,
    reason: Annotated[str, typer.Option("-m", "--message", metavar="REASON", help="Why; the ticket is told.")] = "",
    repo: Repo = None,
    workflow: Workflow = None,
    as_json: AsJson = False,
) -> None:
    """Stop a ticket's walk. Its branch, its labels and its status stay."""
    reason, (api, name) = checked_text(reason), _find(key, repo, workflow)
    before = api.ticket(name)
    ticket = _wait_until_stopped(api, name, api.cancel_ticket(name, reason))
    if ticket.stopping:
        line = "It is being canceled, and ends once its worker confirms that or loses its lease."
    elif before.ended_at or ticket.status != "canceled":
        line = "There was nothing left to cancel."
    else:
        line = "Canceled."
    _conclude(name, ticket, line, as_json)


@app.command()
def restart(key: Key, repo: Repo = None, workflow: Workflow = None, as_json: AsJson = False) -> None:
    """Begin a canceled or failed ticket again from `start`, with today's definition and the branch as it is."""
    api, name = _find(key, repo, workflow)
    before = api.ticket(name)
    ticket = api.restart_ticket(name)
    began = ticket.attempt > before.attempt
    line = f"Began attempt {ticket.attempt}." if began else "It has not ended, so nothing changed."
    _conclude(name, ticket, line, as_json)


@app.command()
def recover(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which tickets would be taken up.")] = False,
    as_json: AsJson = False,
) -> None:
    """After a lost database: start each open, claimed ticket that has no walk again, from its branch."""
    found = connect().recover_tickets(dry_run=dry_run)
    rows = ((it.key or "", it.repo, it.workflow or "", it.outcome, it.detail) for it in found)
    if_none = "Nothing to recover: no open, claimed ticket is without its walk."
    print_list(found, ("TICKET", "REPO", "WORKFLOW", "OUTCOME", "DETAIL"), rows, if_none, as_json)
    if any(it.outcome == "failed" for it in found):
        raise typer.Exit(1)


def _find(key: str, repo: str | None, workflow: str | None = None) -> "tuple[Api, TicketName]":
    from farm.client.api import TicketName

    return connect(), TicketName(key, repo, workflow)


def _read_body(text: str | None, path: Path | None) -> str | None:
    if path is None:
        return text
    if text is not None:
        raise FarmError("give --body or --body-file, not both")
    most = limits.TICKET_TEXT_CHARACTERS
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, encoding="utf-8-sig") as file:  # noqa: PTH123
            text = file.read(most + 1)
    except OSError as error:
        raise FarmError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FarmError(f"{path} is not UTF-8 text; save it as that") from None
    if len(text) > most:
        raise FarmError(f"{path} is over the limit of {most:,} characters for a ticket's body")
    return text


def _answer(
    verb: Literal["approve", "reject"], text: str, which: str | None, api: "Api", name: "TicketName", as_json: bool
) -> None:
    question = api.ticket(name).question
    ticket = api.say_to_ticket(verb, name, text, which)
    word = "Approved" if verb == "approve" else "Rejected"
    effect = question and (question.on_approve if verb == "approve" else question.on_reject)
    _conclude(name, ticket, f"{word}: {effect}." if effect else f"{word}.", as_json)


def _wait_until_stopped(api: "Api", name: "TicketName", ticket: "TicketReport") -> "TicketReport":
    from farm.client.follow import wait_for_ticket

    return wait_for_ticket(api, name, ticket, lambda it: not it.stopping, _STOPPING_SECONDS, print_note)


def _arguments(name: "TicketName", ticket: "TicketReport") -> str:
    """What stands for it in a command."""
    given = {"--repo": name.repo, "--workflow": name.workflow}
    return shlex.join([ticket.key, *(word for flag, it in given.items() if it for word in (flag, it.strip()))])


def _conclude(name: "TicketName", ticket: "TicketReport", line: str, as_json: bool) -> None:
    from farm.cli.views.ticket import next_steps, status_line

    _print_outcome(ticket, [line, status_line(ticket), *next_steps(ticket, _arguments(name, ticket))], as_json)


def _print_outcome(ticket: "TicketReport", lines: list[str], as_json: bool) -> None:
    typer.echo("\n".join(map(printable, lines)), err=as_json)
    if as_json:
        print_document(ticket)


def _check_kind(kind: str) -> None:
    from farm.core.model.feed_kinds import FEED_KINDS

    wanted, families = kind.strip().lower(), dict.fromkeys(it.partition(".")[0] for it in FEED_KINDS)
    if wanted not in (*FEED_KINDS, *families):
        kindred = [it for it in FEED_KINDS if it.partition(".")[0] == wanted.partition(".")[0]]
        raise FarmError(f"no event has the kind {quoted(kind)}; use {either(kindred or families)}")
