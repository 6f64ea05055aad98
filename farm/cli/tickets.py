"""`farm ticket` and `farm tickets`."""

from typing import Annotated

import typer

from farm.cli.options import AsJson, connect
from farm.cli.printing import print_document, print_table

app = typer.Typer(help="Make, follow and steer tickets.", no_args_is_help=True)


def tickets(as_json: AsJson = False) -> None:
    """List the tickets that workflows have taken, the newest first."""
    found = connect().link.request("GET", "/tickets").json()
    if as_json:
        print_document(found)
    else:
        columns = ("key", "workflow", "status", "node", "visits", "title")
        print_table([it.upper() for it in columns], [[str(walk[it]) for it in columns] for walk in found])


@app.command()
def new(
    title: Annotated[str, typer.Argument(metavar="TITLE", help="What is to be done, in a line.")],
    repo: Annotated[str, typer.Option(metavar="R", help="Its repository, as `farm repo list` names it.")],
    labels: Annotated[list[str] | None, typer.Option("--label", metavar="L", help="A label; repeat it.")] = None,
    body: Annotated[str, typer.Option(metavar="TEXT", help="What is to be done, in full.")] = "",
    status: Annotated[str | None, typer.Option(metavar="S", help="Its status; by default open.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a ticket in the built-in tracker, and print its key."""
    wanted = {"repo": repo, "title": title, "body": body, "labels": labels or [], "status": status}
    made = connect().link.request("POST", "/tickets", json=wanted).json()
    if as_json:
        print_document(made)
    else:
        typer.echo(made["key"])
