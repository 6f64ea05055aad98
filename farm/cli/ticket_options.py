"""What the verbs under `farm ticket` share."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import connect

if TYPE_CHECKING:
    from farm.ticket_client import RemoteTicket
    from farm.ticket_report import TicketReport

Key = Annotated[str, typer.Argument(metavar="KEY", help="The ticket's key, in any letter case.")]
Repo = Annotated[str | None, typer.Option(metavar="R", help="Its repository, if two have that key.")]
Workflow = Annotated[str | None, typer.Option(metavar="W", help="Its workflow, if it has been through two.")]


def find(key: str, repo: str | None, workflow: str | None = None) -> "RemoteTicket":
    from farm.ticket_client import RemoteTicket

    return RemoteTicket(connect().link, key, repo, workflow)


def name_of(remote: "RemoteTicket", ticket: "TicketReport") -> str:
    """What stands for it in a command."""
    return shlex.join([ticket.key, *(word for name, value in remote.among.items() for word in (f"--{name}", value))])


def conclude(ticket: "TicketReport", lines: list[str], as_json: bool) -> None:
    from farm.flows.problems import printable

    typer.echo("\n".join(map(printable, lines)), err=as_json)
    if as_json:
        print_ticket(ticket)


def print_ticket(ticket: "TicketReport") -> None:
    from farm.cli.printing import print_document

    print_document(ticket.model_dump(mode="json"))
