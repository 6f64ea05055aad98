"""Judging a flow file before anything is journaled: its format, then as much of its surroundings as applies."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from farm.flows.draft import Draft, read_draft
from farm.flows.model import Flow
from farm.flows.problems import FlowError, Problem, Report, Severity, quoted
from farm.flows.programs import check_programs
from farm.flows.project import Choice, choose_clis
from farm.flows.resolve import resolve
from farm.flows.spelling import Speller


@dataclass(frozen=True)
class Prepared:
    flow: Flow
    warnings: list[Problem]


def prepare(path: Path, *, probe: bool) -> Prepared:
    """The flow, ready to run. With `probe` its steps will run here, so this machine's programs are tried too."""
    report = Report()
    draft = read_draft(path, report)
    choices = _judge(draft, report, "error") if draft else {}
    if draft and probe:
        _probe(draft, choices, report)
    problems = [problem for problem in report.problems if problem.severity != "note"]
    if draft is None or report.failed:
        raise FlowError(problems)
    return Prepared(resolve(draft, choices), problems)


def examine(path: Path, *, probe: bool) -> list[Problem]:
    """Every problem, for `farm check`. Without `probe` no process starts, and only the format can be an error."""
    report = Report()
    if draft := read_draft(path, report):
        choices = _judge(draft, report, "error" if probe else "warning")
        if probe:
            _probe(draft, choices, report)
        else:
            _look_around(draft, choices, report)
    return [problem for problem in report.problems if probe or problem.severity != "note"]


def _judge(draft: Draft, report: Report, severity: Severity) -> dict[str, Choice]:
    choices = choose_clis(draft, report, severity)
    budget = draft.top.get("budget")
    if choices and budget is not None and budget.dollars is not None:
        from farm.steps.prices import is_priced

        for choice in _distinct(choices):
            if not is_priced(choice.cli, choice.model):
                model = (
                    f"the model {quoted(choice.model)}"
                    if choice.model
                    else f"the default model of {quoted(choice.cli)}"
                )
                message = f"{model} has no known price, so the dollar budget does not bind it; limit tokens too"
                report.warn(choice.model_place, message, "budget_unmetered")
    return choices


def _look_around(draft: Draft, choices: dict[str, Choice], report: Report) -> None:
    check_programs(draft, report, "warning")
    for choice in _distinct(choices):
        if not shutil.which(choice.cli):
            cause = "is not an executable file" if "/" in choice.cli else "is not on this machine's PATH"
            hint = Speller(("claude", "codex")).hint(choice.cli)
            report.warn(choice.cli_place, f"the CLI {quoted(choice.cli)} {cause}{hint}", "cli_missing")


def _probe(draft: Draft, choices: dict[str, Choice], report: Report) -> None:
    # A probe may call a model, which costs time and money, so a flow that is refused already gets none.
    if choices and not report.failed:
        from farm.steps.probes import probe_cli

        for choice in _distinct(choices):
            if failure := probe_cli(choice.cli, choice.model):
                place = choice.model_place if failure.code == "model_unavailable" else choice.cli_place
                report.error(place, failure.message, failure.code)
    check_programs(draft, report, "error")


def _distinct(choices: dict[str, Choice]) -> list[Choice]:
    first: dict[tuple[str, str | None], Choice] = {}
    for choice in choices.values():
        first.setdefault((choice.cli, choice.model), choice)
    return list(first.values())
