"""`farm open`: a person takes over a step's conversation, in the agent's own CLI."""

import os
import re
import shlex
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import Run, connect
from farm.cli.views.output import print_note
from farm.core.errors import FarmError
from farm.core.text import as_argument, printable

if TYPE_CHECKING:
    from farm.cli.opened import OpenedStep
    from farm.core.model.flow import ModelStep
    from farm.core.model.run_report import AgentReport, RunReport

# A worker reported these, so they must not be able to pass for a flag, a path or shell text.
_CONVERSATION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,199}")
_MODEL = re.compile(r"[A-Za-z0-9][!-~]{0,511}")
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def open(
    run: Run,
    step: Annotated[str, typer.Argument(metavar="STEP", help="An agent step.")],
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Let the CLI load the directory's settings and hooks, as you have read them."),
    ] = False,
) -> None:
    """Go on with an agent's conversation yourself, in its own CLI."""
    from farm.adapters.agents.kind import adapter_for
    from farm.cli.expiring import note_what_expires
    from farm.cli.opened import find_step

    api = connect()
    report = api.status(run)
    note_what_expires(api.settings, opening=report.id)
    opened = find_step(api, report.id, step)
    defined = _agent_step(opened)
    agent, conversation = _last_conversation(report, step)
    cli = PurePath(defined.cli).name
    if agent.host != socket.gethostname():
        raise FarmError(_elsewhere(agent, report.id, step))
    # No sandbox is around it now, so what the agent could have written is kept from it.
    distrusted = agent.farm_home is not None and not trust
    env = _without_the_checkout(dict(os.environ), Path(agent.directory), defined) if distrusted else dict(os.environ)
    if not (found := shutil.which(cli, path=env.get("PATH"))):
        raise FarmError(f"{cli} is not on your PATH; add the one that the step ran, and try again")
    model = agent.model if agent.model and _MODEL.fullmatch(agent.model) else None
    adapter = adapter_for(cli)
    if (arguments := adapter.resume_arguments(conversation, model)) is None:
        raise FarmError(f"{cli} has no way to go on with a conversation by hand")
    try:
        program, directory = str(Path(found).absolute()), Path(agent.directory)
        if in_place := _lasts(directory, report, defined):
            live = " The run has not ended: later steps may take up what you change, or undo it."
            print_note(f"Opening {cli} in {printable(str(directory))}.{'' if report.ended_at else live}")
        else:
            directory = _copy(opened)
        env["PWD"] = str(directory)
        more, variables = adapter.distrusting(directory, env) if distrusted else ([], {})
        env |= variables
        if distrusted:
            print_note(f"{cli} takes no settings from there, since an agent could write them. --trust allows that.")
        if agent.farm_home is not None:
            with _kept_conversations(agent.farm_home, report.id, step) as kept:
                more += adapter.import_conversation(program, conversation, kept, directory, env)
        elif not (in_place and (adapter.reads_in_place or defined.access == "write")):
            more += adapter.move_conversation(program, conversation, directory, env)
        api.close()
        os.chdir(directory)
        os.execve(program, [program, *arguments, *more], env)
    except OSError as error:
        raise FarmError(printable(f"cannot open {cli}: {error}")) from None


def _without_the_checkout(env: dict[str, str], directory: Path, step: "ModelStep") -> dict[str, str]:
    """A shell in which a project's `.venv` is active would find the agent's programs first."""
    from farm.core.directories import leads_through

    top = [directory, *directory.parents][min(len(PurePath(step.cwd or "").parts), len(directory.parents))]
    folders = (it for it in env.get("PATH", os.defpath).split(os.pathsep) if it.startswith("/"))
    return env | {"PATH": os.pathsep.join(it for it in folders if not leads_through(Path(it), [top]))}


@contextmanager
def _kept_conversations(farm_home: str, run_id: str, step: str) -> Iterator[Path]:
    """A copy. A worker reported its home, and only the folder there that is this step's, and the user's, is read."""
    from farm.core.conversations import copy_regular_files
    from farm.core.directories import temporary_folder
    from farm.core.home import conversations_in

    kept = conversations_in(Path(farm_home), run_id, step)
    if "\0" in farm_home or os.path.realpath(kept) != str(kept) or not os.path.isdir(kept):  # noqa: PTH112
        causes = "it may have been removed, and only the user who ran the step can reach it"
        raise FarmError(printable(f"the conversation is not in {kept}; {causes}"))
    if kept.stat().st_uid != os.geteuid():
        raise FarmError(printable(f"the conversation in {kept} is another user's; run `farm open` as that user"))
    with temporary_folder() as copy:
        copy_regular_files(kept, copy)
        yield copy


def _agent_step(opened: "OpenedStep") -> "ModelStep":
    """As it ran: an item, or a step of a child flow, has its whole id and the directory that it worked in."""
    from farm.adapters.agents.kind import is_wrapper
    from farm.core.model.flow import ModelStep

    name, step = opened.step.id, opened.definition
    if not isinstance(step, ModelStep) or step.type != "agent":
        raise FarmError(f"step {name!r} is {step.noun}, and only an agent has a conversation to open; see `farm logs`")
    if is_wrapper(step.cli):
        raise FarmError(f"step {name!r} runs the wrapper {step.cli!r}, which keeps no conversation; see `farm logs`")
    return step


def _last_conversation(report: "RunReport", name: str) -> "tuple[AgentReport, str]":

    step = next((step for step in report.steps if step.id == name), None)
    if step and (source := step.reused_from):
        raise FarmError(f"step {name!r} was reused from run {source}; use `farm open {source} {as_argument(name)}`")
    attempts = step.attempts if step else []
    if attempts and attempts[-1].ended_at is None:
        raise FarmError(
            f"the agent of step {name!r} is still at work, and two cannot write one conversation; "
            f"steer it with `farm tell {report.id} {as_argument(name)} TEXT`, or cancel the run first"
        )
    for attempt in reversed(attempts):
        if attempt.agent and (conversation := attempt.agent.conversation):
            if not _CONVERSATION.fullmatch(conversation):
                raise FarmError(f"the worker reported {conversation[:80]!r}, which is no conversation's id")
            return attempt.agent, conversation
    cause = "its CLI began none; see `farm logs`" if attempts else "it has not started"
    raise FarmError(f"step {name!r} has no conversation, since {cause}")


def _elsewhere(agent: "AgentReport", run_id: str, step: str) -> str:

    text = printable(f"the conversation is on the host {agent.host}, where the step worked in {agent.directory}")
    if not _HOST.fullmatch(agent.host):
        return text
    there = shlex.join(["farm", "open", run_id, *(["--"] if step.startswith("-") else []), step])
    return f"{text}. Open it there, as the worker's user: {printable(shlex.join(['ssh', '-t', agent.host, there]))}"


def _lasts(directory: Path, report: "RunReport", step: "ModelStep") -> bool:
    """A worker's checkout goes when its run ends, and a step's private one when the attempt does."""
    from farm.core.model.run_report import is_attached

    held = is_attached(report) or (report.ended_at is None and step.checkout != "own")
    return held and step.checkout != "none" and directory.is_absolute() and os.path.isdir(directory)  # noqa: PTH112


def _copy(opened: "OpenedStep") -> Path:
    """Where to work in a copy of the step's files. One that is there already may hold a person's work, and stays."""
    from farm.client.files.extract import recreate

    top, files = opened.checkout.directory, opened.order().files
    with opened.checkout.held():
        if top.exists():
            print_note(f"Going on in {printable(str(top))}, as you left it.")
        else:
            recreate(opened.api, files.snapshot if files else None, top)
            made = "its files are recreated (`setup` is not run)" if files else "an empty one is made"
            print_note(f"The step's directory does not outlast its work, so {made} in {printable(str(top))}.")
    print_note(f"Your changes stay in that folder. {opened.way_on}")
    inside = (top / (opened.definition.cwd or "")).resolve()
    return inside if inside.is_relative_to(top) and inside.is_dir() else top
