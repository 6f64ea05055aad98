"""`farm ticket recover`."""

from typing import Annotated

import typer

from farm.cli.options import AsJson, connect
from farm.cli.printing import print_document, print_table


def recover(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which tickets would be taken up.")] = False,
    as_json: AsJson = False,
) -> None:
    """After a lost database: start each open, claimed ticket that has no walk again, from its branch."""
    from farm.checkouts.transfer import PATIENCE

    found = connect().link.request("POST", "/recovery", params={"dry_run": dry_run}, timeout=PATIENCE).json()
    if as_json:
        print_document(found)
    elif not found:
        typer.echo("Nothing to recover: no open, claimed ticket is without its walk.")
    else:
        rows = [[it[name] or "" for name in ("key", "repo", "workflow", "outcome", "detail")] for it in found]
        print_table(("TICKET", "REPO", "WORKFLOW", "OUTCOME", "DETAIL"), rows)
    if any(it["outcome"] == "failed" for it in found):
        raise typer.Exit(1)
