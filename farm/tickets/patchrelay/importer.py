"""`farm import`: the files to write, and the commands to type then."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from farm.adapters.trackers.kind import LOCAL
from farm.adapters.trackers.settings import STEERING, TRUST_KEYS
from farm.core import limits
from farm.core.directories import temporary_folder
from farm.core.errors import FarmError
from farm.core.text import printable, quoted
from farm.flows.problems import FlowError, Place, Problem, Problems
from farm.git.source import checked_name
from farm.tickets.format.load import load_workflow
from farm.tickets.format.other_files import command, repo_add
from farm.tickets.patchrelay.format import NOT_CARRIED, TRUST_LISTS
from farm.tickets.patchrelay.projects import Project, read_projects, selectors
from farm.tickets.patchrelay.workflow_file import warn_of_codex_settings, workflow_text

LINEAR = "linear"  # patchrelay's only tracker

_STEERING = {"agentPrompted": "prompts", "commentCreated": "comments", "commentUpdated": "comments"}
_NO_DELEGATION = (
    "only Linear has delegation, so EVERY TICKET THAT HAS A STAGE'S STATUS IS TAKEN, and trusted_actors and"
    " trigger_events do not carry over; add a label to the filters to narrow that"
)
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
    problems = Problems()
    workflows: list[Converted] = []
    commands: list[str] = []
    repos: set[str] = set()
    for project in read_projects(path, repo, problems):
        if problems.failed:
            break
        repos.add(name := _unused(_repository_name(project.id), repos))
        _convert_project(project, name, workflows, problems, tracker)
        warn_of_codex_settings(project.codex, problems)
        commands.append(_repo_add_command(project, name, tracker, Place(str(path)), problems))
    for workflow in () if problems.failed else workflows:
        _check(workflow, path, problems)
    if problems.failed:
        raise FlowError(problems.in_order())
    commands += (command("farm", "workflow", "add", it.file) for it in workflows)
    return Imported(workflows, commands, problems.in_order())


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


def _convert_project(project: Project, repo: str, workflows: list[Converted], problems: Problems, tracker: str) -> None:
    for selector in selectors(project, problems):
        if len(workflows) == limits.IMPORTED_WORKFLOWS:
            message = f"this makes more than the limit of {limits.IMPORTED_WORKFLOWS} workflows for one import"
            problems.error(selector.definition.place, f"{message}; choose one project with --repo, or use fewer labels")
            return
        name = _slug("-".join((repo, selector.definition.id, *selector.qualifiers)))
        name = _unused(name if name[:1].isalpha() else f"w{name}", {it.name for it in workflows})
        prefix = _slug(project.id) or "patchrelay"
        text = workflow_text(name, repo, prefix, project, selector, delegated=tracker == LINEAR)
        workflows.append(Converted(name, repo, text))


def _repo_add_command(project: Project, name: str, tracker: str, file: Place, problems: Problems) -> str:
    """Only the coordinator knows whether an OAuth app must be connected, and `repo add` then says so."""
    if tracker == LINEAR:
        return repo_add(name, str(project.path), {"tracker": LINEAR}, _linear_settings(project, file, problems))
    problems.warn(file, _NO_DELEGATION, NOT_CARRIED)
    if tracker == LOCAL:
        return repo_add(name, str(project.path), {}, {"statuses": ",".join(_statuses(project, problems))})
    return repo_add(name, str(project.path), {"tracker": tracker}, {})


def _linear_settings(project: Project, file: Place, problems: Problems) -> dict[str, str]:
    written = project.settings
    if not (teams := written.get("issue_key_prefixes") or written.get("linear_team_ids")):
        problems.warn(file, f"the project {quoted(project.id)} names no team; put its key in place of TEAM", "no_team")
    heard = (_STEERING.get(event) for event in written.get("trigger_events", ["agentPrompted"]))
    settings = {"teams": ",".join(teams or ["TEAM"]), STEERING: ",".join(dict.fromkeys(filter(None, heard))) or "none"}
    trusted = written.get("trusted_actors", {})
    for key, name in zip(TRUST_KEYS, TRUST_LISTS, strict=True):
        if any("," in value for value in trusted.get(name, ())):  # whose halves would each be trusted
            problems.error(
                trusted.nodes[name], "a trusted name cannot have a comma; list that person by e-mail address"
            )
        elif values := trusted.get(name):
            settings[key] = ",".join(values)
    return settings


def _statuses(project: Project, problems: Problems) -> list[str]:
    statuses: dict[str, str] = {}
    for definition in project.definitions:
        named = (
            it for stage in definition.stages for it in (stage.when_state, stage.active_state, stage.fallback_state)
        )
        for status in filter(None, named):
            if "," in status:
                message = f"the built-in tracker cannot have the status {quoted(status)}; rename it without the comma"
                problems.warn(definition.place, message, NOT_CARRIED)
            else:
                statuses.setdefault(status.casefold(), status)
    return list(statuses.values())


def _check(workflow: Converted, source: Path, problems: Problems) -> None:
    """patchrelay has fewer limits than farm."""
    with temporary_folder() as folder:
        (path := folder / workflow.file).write_bytes(workflow.text.encode(errors="replace"))
        try:
            load_workflow(path)
        except FlowError as refusal:
            for problem in (it for it in refusal.problems if it.severity == "error"):
                problems.error(Place(str(source)), f"the workflow {workflow.name} would be refused: {problem.message}")


def _repository_name(id: str) -> str:
    try:
        return checked_name(id)
    except FarmError:
        return _slug(id) or "project"


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:_LONGEST_NAME].strip("-")


def _unused(name: str, taken: set[str]) -> str:
    return next(it for it in (name, *(f"{name}-{number + 2}" for number in range(len(taken)))) if it not in taken)
