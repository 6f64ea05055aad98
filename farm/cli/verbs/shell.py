"""`farm shell`: a person works in a step's files, with its environment, variables and sandbox."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import Run, Step, connect, directory_of
from farm.cli.views.output import print_note
from farm.core import startup
from farm.core.errors import FarmError
from farm.core.text import printable

if TYPE_CHECKING:
    from farm.cli.opened import OpenedStep
    from farm.client.api import Api
    from farm.core.model.run_report import RunReport
    from farm.tasks.by_hand import Shell

_WHOAMI_SECONDS = 10


def shell(
    run: Run,
    step: Step,
    command: Annotated[
        str | None, typer.Option("-c", "--command", metavar="CMD", help="Run only this, and exit with its code.")
    ] = None,
    no_setup: Annotated[bool, typer.Option("--no-setup", help="Go without `setup` and `services`.")] = False,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Run the step's files with all of your rights, an agent's too.")
    ] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="Take the `setup` and the grants of a flow that somebody else started.")
    ] = False,
) -> None:
    """Open a shell in a step's files, with their dependencies and in its sandbox."""
    from farm.cli.expiring import note_what_expires
    from farm.cli.opened import find_step
    from farm.client.sandbox.checks import require_for_run
    from farm.core.model.flow import Flow
    from farm.tasks.by_hand import NoShell, Shell

    startup.finish()
    api = connect()
    report = api.status(run)
    opened = find_step(api, report.id, step)
    directory = directory_of(report, "worked", "open a shell in")
    _require_files(opened, directory)
    note_what_expires(api.settings, opening=report.id)
    if not trust:
        _require_own_run(api, report)
    order = opened.order(with_setup=not no_setup)
    may_confine = api.settings.sandbox and not no_sandbox
    if may_confine and require_for_run(Flow(name="shell", steps=(order.step,)), api.settings, touched=order.touched):
        how = "in the step's sandbox"
        if not opened.step.definition.sandbox:
            how = "in a sandbox, since an agent has worked there (--no-sandbox goes without)"
    else:
        how = "in no sandbox, though an agent has worked there" if order.touched else "in no sandbox"
    session = Shell(api, order, command, _Log(), sandboxed=may_confine)
    try:
        if order.files:
            raise typer.Exit(_in_a_copy(session, opened, how))
        where = directory if directory and order.step.checkout != "none" else "an empty folder, which goes with it"
        code = session.in_place(directory, lambda: print_note(printable(f"A shell in {where}, {how}.")))
    except NoShell as error:
        may_help = order.step.services or (order.files and order.files.setup)
        remedy = "; --no-setup goes without `setup` and `services`" if may_help else ""
        raise FarmError(f"no shell could be opened: {error}{remedy}") from None
    if command is None and where is directory and report.status == "failed":
        print_note(f"To go on from the files as they now stand: farm retry {report.id} --with-changes")
    raise typer.Exit(code)


def _require_files(opened: "OpenedStep", directory: Path | None) -> None:
    step = opened.step
    if step.definition.runner != "worker":
        raise FarmError(
            f"step {step.id!r} is {step.definition.noun}, with no files of its own; name a command or an agent"
        )
    if not (step.taken or step.reused_from):
        raise FarmError(f"step {step.id!r} has not run; name one that has, as `farm status {opened.run.id}` shows")
    if directory and not directory.is_dir():
        raise FarmError(printable(f"run {opened.run.id} worked in {directory}, which is gone"))


def _require_own_run(api: "Api", report: "RunReport") -> None:
    """Whoever may submit may run code on workers, but not on the machines of those who look at their runs."""
    if not api.is_local and report.started_by != api.whoami(_WHOAMI_SECONDS).name:
        raise FarmError(
            f"run {report.id} was started by {printable(report.started_by)}, and its flow decides what runs here as "
            "you, such as `setup`, and which of your files and variables a sandbox gets; "
            f"read it in `farm journal {report.id} --json`, and add --trust"
        )


def _in_a_copy(session: "Shell", opened: "OpenedStep", how: str) -> int:
    def announce(earlier: Path | None) -> None:
        if earlier:
            print_note(printable(f"Your changes are taken over, but for ignored files, which are in {earlier}."))
        print_note(printable(f"A shell in {opened.checkout.directory}, {how}."))
        if opened.step.unmerged:
            run = opened.run.id
            print_note(f"This is the step's copy from before its merge; `farm diff {run}` shows what it met there.")

    with opened.checkout.held():
        code = session.in_a_copy(opened.checkout, announce)
        try:
            if changes := opened.changes():
                print_note(f"{opened.describe(changes)}\nThey stay in that folder. {opened.way_on}")
        except FarmError as error:  # the shell's code stands
            print_note(f"warning: {error}")
    return code


class _Log:
    """What an attempt would log. An agent's code may have printed it, and the terminal may be in raw mode."""

    _begun = ""

    def __call__(self, text: str) -> None:
        from farm.cli.views.wording import output_line

        *lines, self._begun = (self._begun + text).split("\n")
        for line in lines:
            print_note(output_line(line) + "\r" * sys.stderr.isatty())
