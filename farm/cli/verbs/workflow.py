"""`farm workflow`: the workflows that tickets walk through."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.options import AsJson, connect
from farm.cli.views.output import print_list, print_note, print_result, print_table
from farm.core.text import printable

app = typer.Typer(help="Add, list and remove the workflows that tickets walk through.", no_args_is_help=True)


@app.command()
def add(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A workflow file.", readable=False)],
    apply: Annotated[bool, typer.Option("--apply", help="Give it to the tickets that are under way, too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have a workflow claim tickets from now on. It replaces one of the same name, for later tickets or for all."""
    from farm.tickets.format.load import load_workflow

    workflow, problems = load_workflow(file)
    for problem in problems:
        print_note(str(problem))
    api = connect()
    added = api.add_workflow(workflow, apply=apply)
    for warning in added.warnings:
        print_note(f"warning: {printable(warning)}")
    kept = 0 if added.applied is not None else added.live_walks
    replaced = f"Replaced {workflow.name}.{_under_way(kept, 'on with the old definition')}"
    new = f"Added {workflow.name}, for the tickets of {', '.join(workflow.repos)}."
    print_result(added, replaced if added.replaced else new, as_json)
    if added.applied and not as_json:
        rows = ((it.key, it.repo, it.outcome, it.detail) for it in added.applied)
        print_table(("TICKET", "REPO", "OUTCOME", "DETAIL"), rows)
    if kept:
        command = f"farm workflow add {shlex.quote(str(file))} --apply"
        print_note(f"To give tickets under way the new definition: `{printable(command)}`.")
    if api.is_local:
        print_note(
            "The local farm now stays up. After `farm down` or a reboot, tickets wait for the next farm command."
        )
    if any(it.outcome == "left" for it in added.applied or ()):
        raise typer.Exit(1)


@app.command("list")
def list_workflows(as_json: AsJson = False) -> None:
    """List the workflows, and any repository of theirs that cannot be polled."""
    found = connect().workflows()
    rows = ((it.name, ", ".join(it.repos), str(it.live_walks), it.added_by) for it in found)
    if_none = "No workflow yet. Add one with `farm workflow add FILE`."
    print_list(found, ("WORKFLOW", "REPOS", "TICKETS", "ADDED BY"), rows, if_none, as_json)
    if not as_json:
        for repo, error in {repo: error for it in found for repo, error in it.poll_errors.items()}.items():
            typer.echo(printable(f"{repo} cannot be polled: {error}"))


@app.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `farm workflow list` shows it.")],
    as_json: AsJson = False,
) -> None:
    """Stop a workflow from claiming tickets. Those under way go on to their end."""
    removed = connect().remove_workflow(name)
    print_result(removed, f"Removed {name}.{_under_way(removed.live_walks, 'on to the end')}", as_json)


def _under_way(count: int, how: str) -> str:
    return f" {count:,} {'ticket under way goes' if count == 1 else 'tickets under way go'} {how}." if count else ""
