"""Judging a flow file before anything is journaled: its format, then as much of its surroundings as applies."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from farm.adapters.agents.registry import KNOWN_CLIS, is_wrapper
from farm.flows.draft import Draft, read_draft
from farm.flows.model import Flow
from farm.flows.problems import FlowError, Problem, Report, Severity, quoted
from farm.flows.programs import check_programs
from farm.flows.project import Choice, Choices, choose_clis
from farm.flows.resolve import resolve
from farm.flows.shapes import Entry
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
    return Prepared(resolve(draft, choices, is_wrapper), problems)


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


def _judge(draft: Draft, report: Report, severity: Severity) -> Choices:
    choices = choose_clis(draft, report, severity)
    _check_prices(draft, choices, report)
    return choices


def _check_prices(draft: Draft, choices: Choices, report: Report) -> None:
    limited = {step.get("id") for step in draft.steps if _limits_dollars(step) or _limits_dollars(draft.top)}
    for choice in _distinct(choice for (step, _), choice in choices.items() if step in limited):
        if cause := _why_unmetered(choice):
            report.warn(choice.model_place, f"{cause}; limit tokens too", "budget_unmetered")


def _why_unmetered(choice: Choice) -> str | None:
    from farm.steps.prices import has_price, is_priced

    model = f"the model {quoted(choice.model)}" if choice.model else f"the default model of {quoted(choice.cli)}"
    if not is_priced(choice.cli, choice.model) and not has_price(choice.model):
        return f"{model} has no known price, so THE DOLLAR LIMIT DOES NOT BIND IT"
    # The CLIs that take `provider/model` know only the prices that their settings give them.
    if choice.model and "/" in choice.model and not has_price(choice.model):
        return f"{model} has no known price, so THE DOLLAR LIMIT DOES NOT BIND IT unless {quoted(choice.cli)} has one"
    return None


def _limits_dollars(holder: Entry) -> bool:
    return "budget" in holder and holder["budget"].dollars is not None


def _check_secrets(draft: Draft, report: Report, severity: Severity) -> None:
    for name, place in draft.top.each("secrets"):
        if not os.environ.get(name, "").strip():
            cause = "is empty" if name in os.environ else "is not set"
            report.add(severity, place, f"the secret {quoted(name)} {cause} here; export it", "secret_missing")


def _check_protected(draft: Draft, report: Report) -> None:
    written = {place: globs for step in draft.steps for globs, place in step.each("protect")}
    if not written:
        return
    from farm.guards.unmatched import unmatched

    idle = unmatched({glob for globs in written.values() for glob in globs}, Path())
    for place, globs in written.items():
        if idle.issuperset(globs):
            message = f"{quoted(place.text)} matches no file under the current directory, so it protects none yet"
            report.warn(place, message, "glob_unmatched")


def _look_around(draft: Draft, choices: Choices, report: Report) -> None:
    check_programs(draft, report, "warning")
    _check_secrets(draft, report, "warning")
    _check_protected(draft, report)
    for choice in _distinct(choices.values()):
        if not shutil.which(choice.cli):
            cause = "is not an executable file" if "/" in choice.cli else "is not on this machine's PATH"
            hint = Speller(KNOWN_CLIS).hint(choice.cli)
            report.warn(choice.cli_place, f"the CLI {quoted(choice.cli)} {cause}{hint}", "cli_missing")


def _probe(draft: Draft, choices: Choices, report: Report) -> None:
    _check_secrets(draft, report, "error")
    _check_protected(draft, report)
    # A probe may call a model, which costs time and money, so a flow that is refused already gets none.
    if choices and not report.failed:
        from farm.steps.probes import probe_cli

        for choice in _distinct(choices.values(), by_args=True):
            if failure := probe_cli(choice.cli, choice.model, choice.args):
                place = choice.model_place if failure.code == "model_unavailable" else choice.cli_place
                report.error(place, failure.message, failure.code)
    check_programs(draft, report, "error")


def _distinct(choices: Iterable[Choice], *, by_args: bool = False) -> list[Choice]:
    first: dict[object, Choice] = {}
    for choice in choices:
        first.setdefault((choice.cli, choice.model, by_args and choice.args), choice)
    return list(first.values())
