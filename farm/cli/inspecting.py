"""The verbs that look and change nothing."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from farm import limits
from farm.cli.options import AsJson, Run, connect
from farm.cli.printing import print_document, print_table
from farm.errors import FarmError

_Status = StrEnum("_Status", ["running", "waiting", "succeeded", "failed", "canceled"])
_DETAILS = (
    "worker",
    "queue",
    "join",
    "reason",
    "cause",
    "said",
    "error",
    "by",
    "approved",
    "question",
    "text",
    "directory",
    "token",
)


def status(run: Run, as_json: AsJson = False) -> None:
    """Show how a run and each of its steps stand."""
    from farm.cli.changes import ways_to_changes
    from farm.cli.watching import print_json
    from farm.cli.wording import (
        explain_failure,
        explain_messages,
        explain_questions,
        headline,
        step_note,
        step_time,
        wait_note,
    )
    from farm.flows.problems import printable

    remote = connect()
    report = remote.status(run)
    if as_json:
        print_json(report)
        return
    typer.echo(headline(report))
    if report.waiting_for:
        typer.echo(f"waiting: {wait_note(report.waiting_for)}")
    if report.checkout and not report.checkout.worker:
        typer.echo(printable(f"files: {report.checkout.directory} on {report.checkout.host}"))
    typer.echo()
    rows = [(step.id, step.status, step_time(step), step_note(step)) for step in report.steps]
    print_table(("STEP", "STATUS", "TIME", "NOTE"), rows)
    failure = explain_failure(report) if report.status == "failed" else ""
    for paragraph in filter(None, (explain_messages(report), explain_questions(report), failure)):
        typer.echo(f"\n{paragraph}")
    if hints := ways_to_changes(remote.link, report):
        typer.echo("\n".join(hints if report.status == "failed" else ["", *hints]))


def runs(
    limit: Annotated[int, typer.Option(min=1, max=limits.RUNS_LISTED, metavar="N", help="How many to list.")] = 20,
    status: Annotated[_Status | None, typer.Option(case_sensitive=False, help="Only those with this status.")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    from farm.cli.wording import elapsed, run_state

    found = connect().runs(limit, status)
    if as_json:
        print_document([run.model_dump(mode="json") for run in found])
    elif not found:
        typer.echo(f"No run has the status {status}." if status else "No runs yet. Start one with `farm run FLOW`.")
    else:
        rows = [
            (
                it.id,
                it.flow,
                run_state(it),
                f"{it.started_at.astimezone():%F %T}",
                elapsed(it.started_at, it.ended_at),
                it.started_by,
            )
            for it in found
        ]
        print_table(("RUN", "FLOW", "STATUS", "STARTED", "TIME", "BY"), rows)


def logs(
    run: Run,
    step: Annotated[str | None, typer.Argument(metavar="[STEP]", help="Only this step's.")] = None,
    following: Annotated[bool, typer.Option("-f", "--follow", help="Go on until the run, or the step, ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what a run's steps printed, in every attempt."""
    from farm.cli.follow import LogCursor, follow
    from farm.cli.plain_view import LogView

    remote = connect()
    report = remote.status(run)
    if step is not None:
        _require_step(step, [it.id for it in report.steps])
    cursor = LogCursor(remote, report.id)
    if as_json:
        report = remote.wait(report.id) if following else report
        print_document(
            [
                {"step": it.id, "attempt": attempt.number, "text": "".join(cursor.read(it, attempt))}
                for it in report.steps
                for attempt in it.attempts
                if step in (None, it.id)
            ]
        )
        return
    view = LogView(cursor, sys.stdout, step, following=following)
    if following:
        follow(remote, report.id, view, lambda: not view.step_has_ended, past_people=True)
    else:
        view.show(report)


def journal(run: Run, as_json: AsJson = False) -> None:
    """Print everything that was recorded about a run, in order."""
    from datetime import datetime

    entries = connect().journal(run)
    if as_json:
        print_document(entries)
        return
    rows = []
    for entry in entries:
        fields = entry | entry.get("outcome", {})
        details = " ".join(f"{name}={fields[name]}" for name in _DETAILS if fields.get(name) is not None)
        at = f"{datetime.fromisoformat(entry['at']).astimezone():%F %T.%f}"[:-3]
        rows.append((str(entry["seq"]), at, entry["kind"], entry.get("step", ""), details))
    print_table(("#", "TIME", "ENTRY", "STEP", "DETAILS"), rows)


def workers(as_json: AsJson = False) -> None:
    """List the workers, with their slots, labels and agent CLIs."""
    found = connect().workers()
    if as_json:
        print_document([worker.model_dump(mode="json") for worker in found])
    elif not found:
        typer.echo("No worker is running. Start one with `farm worker`, or with `farm up`.")
    else:
        rows = [
            (it.name, it.host, it.state, f"{it.busy}/{it.slots}", ",".join(it.labels), ",".join(it.clis))
            for it in found
        ]
        print_table(("WORKER", "HOST", "STATE", "BUSY", "LABELS", "CLIS"), rows)


def _require_step(step: str, known: list[str]) -> None:
    from difflib import get_close_matches

    if step not in known:
        near = get_close_matches(step, known, n=1)
        remedy = f"did you mean {near[0]!r}?" if near else "`farm status` lists them"
        raise FarmError(f"the run has no step {step!r}; {remedy}")
