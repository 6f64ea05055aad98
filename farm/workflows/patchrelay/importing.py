"""`farm import`: the files to write, and the commands to type then."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from farm import limits
from farm.adapters.trackers.settings import LINEAR
from farm.checkouts.repositories import checked_name
from farm.errors import FarmError
from farm.flows.problems import FlowError, Place, Problem, Report, printable
from farm.trees import temporary_folder
from farm.workflows.commands import command
from farm.workflows.loading import load_workflow
from farm.workflows.patchrelay.projects import Project, read_projects
from farm.workflows.patchrelay.repositories import command_for
from farm.workflows.patchrelay.selection import selectors
from farm.workflows.patchrelay.writing import warn_of_codex_settings, workflow_text

_LONGEST_NAME = 44  # with `wf:` and a number, it fits the 50 characters of a label on common trackers


@dataclass(frozen=True)
class Converted:
    name: str
    repo: str
    text: str

    @property
    def file(self) -> str:
        return f"{self.name}.yaml"


@dataclass(frozen=True)
class Imported:
    workflows: list[Converted]
    commands: list[str]
    warnings: list[Problem]


def convert(path: Path, repo: str | None, tracker: str = LINEAR) -> Imported:
    """Writes nothing here. Raises `FlowError`."""
    report = Report()
    workflows: list[Converted] = []
    commands: list[str] = []
    repos: set[str] = set()
    for project in read_projects(path, repo, report):
        if report.failed:
            break
        repos.add(name := _unused(_repository_name(project.id), repos))
        _convert_project(project, name, workflows, report, tracker)
        warn_of_codex_settings(project.codex, report)
        commands.append(command_for(project, name, tracker, Place(str(path)), report))
    for workflow in () if report.failed else workflows:
        _check(workflow, path, report)
    if report.failed:
        raise FlowError(report.problems)
    return Imported(
        workflows, commands + [command("farm", "workflow", "add", it.file) for it in workflows], report.problems
    )


def write(workflows: list[Converted], folder: Path, *, force: bool) -> None:
    """All or, if one is in the way, none. A file that already says the same is not in the way."""
    try:
        wanted = {folder / it.file: it.text.encode() for it in workflows}
        changed = {path: data for path, data in wanted.items() if not path.is_file() or path.read_bytes() != data}
        if not force and (present := [path.name for path in changed if os.path.lexists(path)]):
            raise FarmError(
                f"nothing was written, since that would replace {', '.join(present)};"
                " import in another directory, or add --force"
            )
        for path, data in changed.items():
            if force:
                path.unlink(missing_ok=True)  # a link is replaced, and what it points to is left
            with path.open("xb") as file:
                file.write(data)
    except OSError as error:
        raise FarmError(printable(f"cannot write {error.filename or 'the workflows'}: {error.strerror}")) from None


def _convert_project(project: Project, repo: str, workflows: list[Converted], report: Report, tracker: str) -> None:
    for selector in selectors(project, report):
        if len(workflows) == limits.IMPORTED_WORKFLOWS:
            message = f"this makes more than the limit of {limits.IMPORTED_WORKFLOWS} workflows for one import"
            report.error(selector.definition.place, f"{message}; choose one project with --repo, or use fewer labels")
            return
        name = _slug("-".join((repo, selector.definition.id, *selector.qualifiers)))
        name = _unused(name if name[:1].isalpha() else f"w{name}", {it.name for it in workflows})
        text = workflow_text(
            name, repo, _slug(project.id) or "patchrelay", project, selector, delegated=tracker == LINEAR
        )
        workflows.append(Converted(name, repo, text))


def _check(workflow: Converted, source: Path, report: Report) -> None:
    """patchrelay has fewer limits than farm."""
    with temporary_folder() as folder:
        (path := folder / workflow.file).write_bytes(workflow.text.encode(errors="replace"))
        try:
            load_workflow(path)
        except FlowError as refusal:
            for problem in (it for it in refusal.problems if it.severity == "error"):
                report.error(Place(str(source)), f"the workflow {workflow.name} would be refused: {problem.message}")


def _repository_name(id: str) -> str:
    try:
        return checked_name(id)
    except FarmError:
        return _slug(id) or "project"


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:_LONGEST_NAME].strip("-")


def _unused(name: str, taken: set[str]) -> str:
    return next(it for it in (name, *(f"{name}-{number + 2}" for number in range(len(taken)))) if it not in taken)
