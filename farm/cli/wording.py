"""How runs, steps and times read in a terminal. Users' text is made printable here."""

import shlex
from collections import Counter
from datetime import UTC, datetime

from farm.flows.problems import printable
from farm.report import RunReport, RunSummary, StepReport, WaitingFor

_GIST_CHARACTERS = 200
_EXCERPT_LINES = 20
_OTHERS_NAMED = 5


def elapsed(start: datetime, end: datetime | None) -> str:
    seconds = max(((end or datetime.now(UTC)) - start).total_seconds(), 0)
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def output_line(line: str) -> str:
    """A line of a step's output as it would finally look, without colours or control codes."""
    if line.isprintable():
        return line
    from rich.text import Text

    return printable(Text.from_ansi(line.rstrip("\r\n")).plain.expandtabs())


def run_state(run: RunSummary) -> str:
    return f"{run.status} ({run.reason})" if run.status == "failed" else run.status


def headline(run: RunReport) -> str:
    when = "for" if run.ended_at is None else "in"
    line = f"run {run.id} of {printable(run.flow)}: {run_state(run)} {when} {elapsed(run.started_at, run.ended_at)}"
    spend = run.spend
    if spend.tokens_in or spend.tokens_out:
        line += f", {spend.tokens_in:,} tokens in, {spend.tokens_out:,} out"
    if spend.dollars:
        line += f", ${spend.dollars:.4f}{' and some unpriced' if spend.unmetered else ''}"
    elif spend.unmetered:
        line += ", unpriced"
    return line


def step_time(step: StepReport) -> str:
    return elapsed(step.attempts[0].started_at, step.attempts[-1].ended_at) if step.attempts else ""


def wait_note(wait: WaitingFor) -> str:
    if wait.kind == "quota" and wait.until:
        return f"rate limited until {wait.until.astimezone():%F %T %Z}: {printable(wait.detail)}"
    return printable(wait.detail)


def step_note(step: StepReport) -> str:
    if step.waiting_for:
        return wait_note(step.waiting_for)
    if not step.attempts:
        return printable(step.error or "")
    last = step.attempts[-1]
    parts = [f"attempt {last.number}" if last.number > 1 else "", on_worker(last.worker), step.error or ""]
    return printable(", ".join(part.strip() for part in parts if part))


def on_worker(name: str) -> str:
    return "" if name.startswith("run-") else f" on {printable(name)}"


def tally(steps: list[StepReport]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in Counter(step.status for step in steps).items())


def as_argument(step: str) -> str:
    return f"{'-- ' if step.startswith('-') else ''}{printable(shlex.quote(step))}"


def explain_questions(run: RunReport) -> str:
    """What people are asked, and what to type."""
    asked = [(step, step.waiting_for) for step in run.steps if step.waiting_for and step.waiting_for.kind == "person"]
    lines = []
    for step, wait in asked[:_OTHERS_NAMED]:
        lines.append(f'Step "{printable(step.id)}" waits for a person: {printable(wait.detail)}')
        lines += [f"    farm {verb} {run.id} {as_argument(step.id)}" for verb in ("approve", "reject")]
    if len(asked) > _OTHERS_NAMED:
        lines.append(f"{len(asked) - _OTHERS_NAMED:,} more wait too.")
    return "\n".join(lines)


def explain_messages(run: RunReport) -> str:
    """What people have said and decided."""
    lines = []
    for step in run.steps:
        name = printable(step.id)
        for it in step.decisions:
            why = f": {_gist(it.text)}" if it.text else ""
            lines.append(f"{it.by} {'approved' if it.approved else 'rejected'} {name}{why}")
        for message in step.messages:
            fate = "delivered" if message.delivered else "never delivered" if step.reason else "not delivered yet"
            lines.append(f"{message.by} told {name} ({fate}): {_gist(message.text)}")
    return "\n".join(lines)


def _gist(text: str) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= _GIST_CHARACTERS else f"{line[:_GIST_CHARACTERS]} ...")


def explain_failure(run: RunReport) -> str:
    """The step, the true cause, the end of its output, and what to type next."""
    step = next((step for step in run.steps if step.id == run.failed_step), None)
    if step is None:
        return f"The run {printable(run.error or '')}.\nRaise `budget` in the flow, then run it again."
    tries = f" after {len(step.attempts)} attempts" if len(step.attempts) > 1 else ""
    lines = [f'Step "{printable(step.id)}" failed{tries} ({step.reason}): {printable(step.error or "")}']
    if excerpt := step.excerpt.rstrip().split("\n")[-_EXCERPT_LINES:] if step.excerpt.strip() else []:
        lines += ["", *(f"    {output_line(line)}" for line in excerpt)]
    if others := [it.id for it in run.steps if it.status == "failed" and it is not step]:
        more = f" and {len(others) - _OTHERS_NAMED:,} more" if len(others) > _OTHERS_NAMED else ""
        lines += ["", f"Also failed: {printable(', '.join(others[:_OTHERS_NAMED]))}{more}"]
    lines.append("")
    if any(attempt.log_bytes for attempt in step.attempts):
        lines.append(f"Its whole output:  farm logs {run.id} {as_argument(step.id)}")
    lines.append(f"What happened:     farm journal {run.id}")
    return "\n".join(lines)
