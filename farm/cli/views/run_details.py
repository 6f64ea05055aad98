"""The paragraphs beneath a run's steps: what went wrong, what is asked, what has changed, and what to type."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from shlex import quote

from pydantic_core import to_json

from farm.cli.views.wording import decision_note, gist, output_line
from farm.client.api import Api
from farm.core.errors import FarmError
from farm.core.model.run_report import (
    CheckoutReport,
    RunReport,
    StepReport,
    is_attached,
    is_offered_a_line,
    spared_steps,
)
from farm.core.text import as_argument, counted, printable, shortened, some_of, ways_to_answer

_EXCERPT_LINES = 20
_NAMED = 5
_DECISIONS_LISTED = 20
_QUESTION_LINES = 40
_QUESTION_CHARACTERS = 4000

_FILES_LISTED = 10
_PATCH_LINES = 2000
_LINE_BYTES = 2000


def is_asking(step: StepReport) -> bool:
    return step.status == "waiting" and step.waiting_for is not None


def question_id(step: StepReport) -> str | None:
    return step.waiting_for.question if step.waiting_for else None


def explain_origin(run: RunReport) -> list[str]:
    lines = [f"retry of: {run.retry_of}"] if run.retry_of else []
    if run.ticket:
        lines.append(f"ticket: {printable(run.ticket)}")
    if run.priority != "normal":
        lines.append(f"priority: {run.priority}")
    if run.params:
        lines.append(f"params: {', '.join(gist(f'{name}={to_json(it).decode()}') for name, it in run.params.items())}")
    if slots := run.concurrency:
        held = f", held by {_some(slots.holders)}" if slots.holders else ""
        lines.append(f'concurrency: "{printable(slots.key)}" has {counted(slots.limit, "slot")}{held}')
    if run.checkout and is_attached(run):
        lines.append(printable(f"files: {run.checkout.directory} on {run.checkout.host}"))
    return lines


def explain_resumption(old: RunReport, retry: RunReport) -> list[str]:
    """Which steps a retry has not begun anew, and whose changes by hand it has dropped."""
    resumed = [step.id for step in retry.steps if step.resumed_from]
    lines = [f"Going on from the files and the work of {_some(resumed)}."] if resumed else []
    kept = {*resumed, *(step.id for step in retry.steps if step.reused_from)}
    dropped = [it.id for it in old.steps if it.changed_by_hand and it.id not in kept]
    if dropped and not is_attached(old):
        lines.append(
            f"Starting anew, without what was changed by hand: {_some(dropped)}. `farm diff {old.id} STEP` has that."
        )
    return lines


def explain_question(step: StepReport) -> str:
    assert step.waiting_for
    whole, until = step.waiting_for.detail.strip(), step.waiting_for.until
    lines = [printable(line.expandtabs()) for line in shortened(whole, _QUESTION_CHARACTERS).splitlines()]
    if len(lines) > _QUESTION_LINES or len(whole) > _QUESTION_CHARACTERS:
        lines = [*lines[:_QUESTION_LINES], "(cut short; `farm status --json` has all of it)"]
    limit = f" until {until.astimezone():%F %T %Z}" if until else ""
    question = "".join(f"\n  | {line}" for line in lines) if len(lines) > 1 else f" {''.join(lines)}"
    return f'Step "{printable(step.id)}" waits for a person{limit}:{question}'


def explain_questions(run: RunReport) -> str:
    """What people are asked, and what to type."""
    asked = list(filter(is_asking, run.steps))
    lines = []
    for step in asked[:_NAMED]:
        commands = ways_to_answer(run.id, step.id, question_id(step))
        lines += [explain_question(step), *(f"    {command}" for command in commands)]
    if len(asked) > _NAMED:
        lines.append(f"And {len(asked) - _NAMED:,} more; `farm resume {run.id}` on a terminal asks each in turn.")
    if asked and is_attached(run) and run.status == "waiting":
        lines += ["Then, unless its `farm run` is still going:", f"    farm resume {run.id}"]
    return "\n".join(lines)


def explain_messages(run: RunReport) -> str:
    """What people have said and decided."""
    decided = [(step, it) for step in run.steps for it in step.decisions]
    lines = [decision_note(it, printable(step.id)) for step, it in decided[:_DECISIONS_LISTED]]
    if len(decided) > _DECISIONS_LISTED:
        lines.append(f"and {len(decided) - _DECISIONS_LISTED:,} more decisions, which `farm journal {run.id}` lists")
    for step in run.steps:
        for message in step.messages:
            fate = "delivered" if message.delivered else "never delivered" if step.reason else "not delivered yet"
            lines.append(f"{message.by} told {printable(step.id)} ({fate}): {gist(message.text)}")
    return "\n".join(lines)


def explain_cancel(run: RunReport, again: str) -> str:
    """Why a run that was canceled once goes on. `again` is what cancels it a second time."""
    spared = spared_steps(run)
    return f"Steps marked `always` still run: {_some(spared)}. To end them too, {again}." if spared else ""


def explain_allowed_failures(run: RunReport) -> str:
    failed = [step.id for step in _first_causes(run) if step.allow_failure]
    return f"Failed, which the flow allows: {_some(failed)}" if failed else ""


def explain_failure(run: RunReport) -> str:
    """The step, the true cause, the end of its output, and what to type next."""
    step = next((step for step in run.steps if step.id == run.failed_step), None)
    if step is None:
        raise_it = f"Raise `budget` in the flow, then go on with `farm retry {run.id} FLOW`."
        return f"The run {printable(run.error or '')}.\n{_way_on(run) if run.ticket else raise_it}"
    tries = f" after {len(step.attempts)} attempts" if len(step.attempts) > 1 else ""
    lines = [f'Step "{printable(step.id)}" failed{tries} ({step.reason}): {printable(step.error or "")}']
    if excerpt := step.excerpt.rstrip().split("\n")[-_EXCERPT_LINES:] if step.excerpt.strip() else []:
        lines += ["", *(f"    {output_line(line)}" for line in excerpt)]
    if others := [it.id for it in _first_causes(run) if not it.allow_failure and it is not step]:
        lines += ["", f"Also failed: {_some(others)}"]
    lines.append("")
    if any(attempt.log_bytes for attempt in step.attempts):
        lines.append(f"Its whole output:  farm logs {run.id} {as_argument(step.id)}")
    lines.append(f"What happened:     farm journal {run.id}")
    if step.attempts:
        lines.append(f"To work on it:     farm shell {run.id} {as_argument(step.id)}")
    if step.judgeable and not run.ticket:
        lines.append(f"To judge it again: farm retry {run.id} --gates")
    lines.append(_way_on(run))
    return "\n".join(lines)


def _way_on(run: RunReport) -> str:
    """A visit is not retried by itself: its ticket's walk decides what follows."""
    if run.ticket:
        return f"What followed:     farm ticket show {as_argument(run.ticket)}"
    again = f"To try again:      farm retry {run.id}"
    if is_offered_a_line(run):  # which a retry of the stored flow would lack
        return f"{again} FLOW  # FLOW is the flow's file, with the line above added"
    return again


def _first_causes(run: RunReport) -> list[StepReport]:
    """The failed steps, but for those that failed through a part."""
    failed = [step for step in run.steps if step.status == "failed"]
    wholes = {step.parent for step in failed}
    return [step for step in failed if step.id not in wholes]


def _some(names: list[str]) -> str:
    return printable(some_of(names, _NAMED))


def explain_changes(api: Api, run: RunReport) -> list[str]:
    """What to type if a submitted run has changed files; while any run has a question, its changes so far."""
    if any(map(is_asking, run.steps)):
        return changes_so_far(api, run)
    if is_attached(run):
        return []
    hints = []
    with suppress(FarmError):  # the run's own report matters more than a hint
        # A failed step's own copy is no part of the run's.
        if run.failed_step and api.once.snapshots(run.id, run.failed_step).changed:
            hints.append(f"Its changes:       farm diff {run.id} {as_argument(run.failed_step)}")
        if api.once.snapshots(run.id).changed:
            hints += [f"The run's changes: farm diff {run.id}", f"As a branch:       farm pull {run.id}"]
    return hints


def changes_so_far(api: Api, run: RunReport, *, as_patch: bool = False) -> list[str]:
    """Printable lines: a short stat or the patch, and the command for the whole."""
    try:
        if run.checkout and is_attached(run):
            return _of_working_tree(run.checkout, as_patch)
        return _of_snapshots(api.once, run.id, as_patch)
    except (FarmError, OSError) as error:  # the question matters more
        return [printable(f"The changes so far cannot be shown: {error}")]


def _of_snapshots(api: Api, run_id: str, as_patch: bool) -> list[str]:
    snapshots = api.snapshots(run_id)
    if not snapshots.changed:
        return ["The run has changed no file so far."]
    with api.diff(snapshots, "readable" if as_patch else "stat") as text:
        lines = _patch(text) if as_patch else _stat(list(text))
    return ["The run's changes so far:", *lines, f"All of them: farm diff {run_id}"]


def _of_working_tree(place: CheckoutReport, as_patch: bool) -> list[str]:
    """`farm run` takes no snapshots, so its changes cannot be told from those that were there before."""
    from farm.client.files.changes import changes_in

    if place.host != socket.gethostname():
        return [printable(f"Its files are in {place.directory} on {place.host}; see what has changed there.")]
    if not (found := changes_in(Path(place.directory), place.base, as_patch=as_patch)):
        return [printable(f"{place.directory} is in no git repository, so there is no diff to show.")]
    if not found.lines and not found.untracked:
        return ["Git finds no change here since the commit at which the run began."]
    lines = ["Changes since the commit at which the run began, by the run or by anyone else:"]
    lines += _patch(found.lines) if as_patch else _stat(found.lines)
    if found.untracked:
        lines.append(f" untracked: {some_of(found.untracked, _FILES_LISTED)}")
    git = "git" if found.root == Path.cwd() else f"git -C {quote(str(found.root))}"
    return [*lines, printable(f"All of them: {git} diff {found.base[:12]}; {git} status")]


def _stat(lines: list[bytes]) -> list[str]:
    """The last line is git's summary."""
    cut = len(lines) > _FILES_LISTED + 1
    return [_shown_line(line) for line in ([*lines[:_FILES_LISTED], b" ...", lines[-1]] if cut else lines)]


def _patch(lines: Iterable[bytes]) -> list[str]:
    first = [_shown_line(line) for line in islice(lines, _PATCH_LINES + 1)]
    return [*first[:-1], f"(cut short after {_PATCH_LINES:,} lines)"] if len(first) > _PATCH_LINES else first


def _shown_line(line: bytes) -> str:
    text = line[:_LINE_BYTES].decode(errors="replace").removesuffix("\n").expandtabs()
    return printable(text) + (" ..." if len(line) > _LINE_BYTES else "")
