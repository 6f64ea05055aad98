"""The verbs, and what happens when one is refused."""

import io
import sys
from typing import Annotated

import typer

from farm.cli.verbs import changes, check, flow, open, operate, repo, run, serve, shell, status, ticket, token, workflow
from farm.core.errors import FarmError

_VERBS = {
    "Write flows": (check.init, check.check, check.schema),
    "Run them": (run.run, run.resume, run.submit, run.wait, run.cancel, run.retry),
    "Start them on events and schedules": (flow.event,),
    "Let tickets drive them": (ticket.tickets, ticket.feed),
    "Take part": (run.approve, run.reject, run.tell, open.open, shell.shell),
    "Look at runs": (status.status, status.runs, status.logs, status.journal),
    "Bring their files out": (changes.diff, changes.pull, changes.get),
    "Operate the farm": (
        operate.up,
        operate.down,
        serve.serve,
        serve.worker,
        serve.flower,
        status.workers,
        operate.doctor,
        operate.gc,
    ),
}

app = typer.Typer(
    help="Runs flows of shell and coding-agent steps on a farm of workers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group, verbs in _VERBS.items():
    for verb in verbs:
        app.command(rich_help_panel=group)(verb)
app.command("import", rich_help_panel="Write flows")(check.import_project)
app.add_typer(flow.app, name="flow", rich_help_panel="Start them on events and schedules")
app.add_typer(workflow.app, name="workflow", rich_help_panel="Let tickets drive them")
app.add_typer(ticket.app, name="ticket", rich_help_panel="Let tickets drive them")
app.add_typer(repo.app, name="repo", rich_help_panel="Operate the farm")
app.add_typer(token.app, name="token", rich_help_panel="Operate the farm")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"farm {version('stepfarm')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print farm's version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def run_app() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # whatever a step printed, in whatever locale
    try:
        app(prog_name="farm")
    except FarmError as error:
        typer.echo(f"farm: {error}" if "\n" not in str(error) and not hasattr(error, "problems") else error, err=True)
        sys.exit(2)
    except OSError as error:
        from farm.core.disk import full_tmpdir, speaks_of_no_room

        if not (speaks_of_no_room(str(error)) or "No usable temporary directory" in str(error)):
            raise
        typer.echo(f"farm: {error}; {full_tmpdir() or 'a disk is full'}, so make room and try again", err=True)
        sys.exit(2)
