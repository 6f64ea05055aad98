"""The verbs, and what happens when one is refused."""

import io
import sys
from typing import Annotated

import typer

from farm.cli import (
    authoring,
    changes,
    doctor,
    events,
    feed,
    flows,
    gc,
    importing,
    inspecting,
    local,
    opening,
    processes,
    repositories,
    retrying,
    running,
    steering,
    ticket_recovery,
    tickets,
    tokens,
    worker,
    workflows,
)
from farm.errors import FarmError

_VERBS = {
    "Write flows": (authoring.init, authoring.check, authoring.schema),
    "Run them": (running.run, running.resume, running.submit, running.wait, running.cancel, retrying.retry),
    "Start them on events and schedules": (events.event,),
    "Let tickets drive them": (tickets.tickets, feed.feed),
    "Take part": (steering.approve, steering.reject, steering.tell, opening.open),
    "Look at runs": (inspecting.status, inspecting.runs, inspecting.logs, inspecting.journal),
    "Bring their files out": (changes.diff, changes.pull, changes.get),
    "Operate the farm": (
        local.up,
        local.down,
        processes.serve,
        worker.worker,
        processes.flower,
        inspecting.workers,
        doctor.doctor,
        gc.gc,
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
app.command("import", rich_help_panel="Write flows")(importing.import_project)
app.add_typer(flows.app, name="flow", rich_help_panel="Start them on events and schedules")
tickets.app.command()(ticket_recovery.recover)
app.add_typer(workflows.app, name="workflow", rich_help_panel="Let tickets drive them")
app.add_typer(tickets.app, name="ticket", rich_help_panel="Let tickets drive them")
app.add_typer(repositories.app, name="repo", rich_help_panel="Operate the farm")
app.add_typer(tokens.app, name="token", rich_help_panel="Operate the farm")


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
