"""Shows a run until it ends, in the way that suits the output, and turns its ending into an exit code."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TextIO

import typer

from farm.cli.follow import LogCursor, View, follow
from farm.cli.plain_view import PlainView
from farm.cli.wording import explain_failure, explain_questions
from farm.remote import Remote
from farm.report import RunReport

_EXIT_CODES = {"succeeded": 0, "failed": 1, "canceled": 1, "waiting": 3, "running": 124}


def watch(remote: Remote, run_id: str, *, on_stderr: bool, keep_going: Callable[[], bool] = lambda: True) -> RunReport:
    with _view(LogCursor(remote, run_id), sys.stderr if on_stderr else sys.stdout) as view:
        return follow(remote, run_id, view, keep_going, past_people=False)


def conclude(report: RunReport, *, as_json: bool, hints: Sequence[str] = ()) -> NoReturn:
    if report.status == "failed":
        typer.echo(f"\n{explain_failure(report)}", err=True)
    elif report.status == "waiting":
        typer.echo(f"\n{explain_questions(report)}", err=True)
    elif report.ended_at is None:
        why = f" ({report.waiting_for.detail})" if report.waiting_for else ""
        typer.echo(f"Run {report.id} has not ended yet{why}. Wait on with `farm wait {report.id}`.", err=True)
    for hint in hints:
        typer.echo(hint, err=True)
    if as_json:
        print_json(report)
    raise typer.Exit(_EXIT_CODES[report.status])


def print_json(report: RunReport) -> None:
    typer.echo(report.model_dump_json(indent=2).encode())


@contextmanager
def _view(cursor: LogCursor, out: TextIO) -> Iterator[View]:
    if not out.isatty():
        yield PlainView(cursor, out)
        return
    from rich.console import Console
    from rich.live import Live

    from farm.cli.tree_view import TreeView

    with Live(console=Console(file=out), auto_refresh=False, redirect_stdout=False) as live:
        yield TreeView(cursor, live)
