"""The verbs that look and change nothing."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from farm.cli.options import AsJson, Run, connect
from farm.cli.views.output import local_time, print_document, print_list, print_report, print_table
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.text import printable

_Status = StrEnum("_Status", ["running", "waiting", "succeeded", "failed", "canceled"])


def status(run: Run, as_json: AsJson = False) -> None:
    """Show how a run and each of its steps stand."""
    from farm.cli.expiring import note_first_notice
    from farm.cli.views import run_details
    from farm.cli.views.outline import Outline
    from farm.cli.views.sandbox import explain_sandboxes
    from farm.cli.views.wording import headline, wait_note

    api = connect()
    report = api.status(run)
    note_first_notice(api.settings)
    if as_json:
        print_report(report)
        return
    waiting = [f"waiting: {wait_note(report.waiting_for)}"] if report.waiting_for else []
    typer.echo("\n".join([headline(report), *waiting, *run_details.explain_origin(report), ""]))
    outline = Outline(report.steps)
    rows = [
        ("  " * row.depth + step.id, step.status, outline.time(step), outline.note(step))
        if (step := row.step)
        else (f"{'  ' * row.depth}and {row.hidden:,} more", "", "", "")
        for row in outline.rows()
    ]
    print_table(("STEP", "STATUS", "TIME", "NOTE"), rows)
    paragraphs = (
        run_details.explain_messages(report),
        explain_sandboxes(report),
        run_details.explain_allowed_failures(report),
        run_details.explain_cancel(report, f"type `farm cancel {report.id}` again"),
        run_details.explain_questions(report),
        run_details.explain_failure(report) if report.status == "failed" else "",
    )
    for paragraph in filter(None, paragraphs):
        typer.echo(f"\n{paragraph}")
    if hints := run_details.explain_changes(api, report):
        typer.echo("\n".join(hints if report.status == "failed" else ["", *hints]))


def runs(
    limit: Annotated[int, typer.Option(min=1, max=limits.RUNS_LISTED, metavar="N", help="How many to list.")] = 20,
    status: Annotated[_Status | None, typer.Option(case_sensitive=False, help="Only those with this status.")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    from farm.cli.expiring import note_first_notice
    from farm.cli.views.wording import elapsed, run_state

    api = connect()
    found = api.runs(limit, status)
    rows = (
        (it.id, it.flow, run_state(it), local_time(it.started_at), elapsed(it.started_at, it.ended_at), it.started_by)
        for it in found
    )
    if_none = f"No run has the status {status}." if status else "No runs yet. Start one with `farm run FLOW`."
    print_list(found, ("RUN", "FLOW", "STATUS", "STARTED", "TIME", "BY"), rows, if_none, as_json)
    note_first_notice(api.settings)


def logs(
    run: Run,
    step: Annotated[str | None, typer.Argument(metavar="[STEP]", help="Only this step's, or its parts'.")] = None,
    following: Annotated[bool, typer.Option("-f", "--follow", help="Go on until the run, or the step, ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what a run's steps printed, in every attempt."""
    from farm.cli.views.plain import LogView, Selection
    from farm.client.follow import LogCursor, follow_run

    api = connect()
    report = api.status(run)
    if step is not None:
        _require_step(step, [it.id for it in report.steps])
    cursor = LogCursor(api, report.id)
    if as_json:
        report = api.wait(report.id) if following else report
        print_document(
            [
                {"step": it.id, "attempt": attempt.number, "text": "".join(cursor.read(it, attempt))}
                for it in filter(Selection(step).takes, report.steps)
                for attempt in it.attempts
            ]
        )
        return
    view = LogView(cursor, sys.stdout, step, following=following)
    if following:
        follow_run(api, report.id, view.show, view.say, lambda: not view.step_has_ended, past_people=lambda: True)
    else:
        view.show(report)


def journal(run: Run, as_json: AsJson = False) -> None:
    """Print everything that was recorded about a run, in order."""
    from farm.cli.views.journal import HEADER, document_of, row_of

    entries = connect().journal(run)
    if as_json:
        print_document([document_of(entry) for entry in entries])
        return
    print_table(HEADER, [row_of(entry) for entry in entries])


def workers(as_json: AsJson = False) -> None:
    """List the workers, with their slots, labels and agent CLIs, and whether they can make sandboxes."""
    from farm.core.model.roster import WITHOUT_CGROUPS, why_it_stays

    found = connect().workers()
    rows = (
        (it.name, it.host, it.state, f"{it.busy}/{it.slots}", ",".join(it.labels), ",".join(it.clis), it.sandbox or "")
        for it in found
    )
    if_none = "No worker is running. Start one with `farm worker`, or with `farm up`."
    print_list(found, ("WORKER", "HOST", "STATE", "BUSY", "LABELS", "CLIS", "SANDBOX"), rows, if_none, as_json)
    for it in () if as_json else found:
        if it.sickness:
            typer.echo("\n" + printable(f"{it.name} takes no steps, since {it.sickness}"))
        if it.stays_for:
            typer.echo("\n" + printable(f"{it.name} {why_it_stays(it.stays_for)}"))
        if it.sandbox_problem:
            typer.echo("\n" + printable(f"{it.name} can make no sandbox: {it.sandbox_problem}"))
        if it.no_cgroups:
            typer.echo("\n" + printable(f"{it.name} {WITHOUT_CGROUPS}: {it.no_cgroups}"))


def _require_step(step: str, known: list[str]) -> None:
    from difflib import get_close_matches

    if step not in known:
        near = get_close_matches(step, known, n=1)
        remedy = f"did you mean {near[0]!r}?" if near else "`farm status` lists them"
        raise FarmError(f"the run has no step {step!r}; {remedy}")
