"""The verbs that bring a run's files out."""

import os
import shutil
import sys
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import AsJson, Run, connect
from farm.cli.views.output import print_document, print_note, print_result
from farm.core.directories import current_directory
from farm.core.errors import FarmError
from farm.core.text import counted, printable

if TYPE_CHECKING:
    from farm.client.api import Api
    from farm.core.model.snapshot_report import SnapshotRange


def diff(
    run: Run,
    step: Annotated[str | None, typer.Argument(metavar="[STEP]", help="Only what this step changed.")] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files, with how much changed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what a run has changed, as a patch that `git apply` takes."""
    api, snapshots = _find(run, step)
    if as_json:
        document = {"run": snapshots.run, "step": step, "files": api.changed_files(snapshots)}
        if not stat:
            with api.diff(snapshots, "patch") as patch:
                document["patch"] = patch.read().decode(errors="replace")
        print_document(document)
        return
    with api.diff(snapshots, "stat" if stat else "readable" if sys.stdout.isatty() else "patch") as text:
        if not os.fstat(text.fileno()).st_size:
            print_note(f"No changes{f': {snapshots.why_none}' if snapshots.why_none else ''}.")
        elif stat or sys.stdout.isatty():
            for line in text:
                typer.echo(printable(line.decode(errors="replace").removesuffix("\n").expandtabs()))
        else:
            shutil.copyfileobj(text, sys.stdout.buffer)


def pull(
    run: Run,
    step: Annotated[str | None, typer.Argument(metavar="[STEP]", help="The files as this step left them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Put a run's work on the local branch farm/<run id>. No file is touched."""
    from farm.client.files.extract import shown_path
    from farm.client.files.pull_branch import pull_run

    api, snapshots = _find(run, step, for_pull=True)
    branch = f"farm/{snapshots.run}"
    pulled = pull_run(api, snapshots, step, branch, current_directory())
    for path in pulled.submodules:
        print_note(f"The submodule {shown_path(path)} has its part on a branch of the same name. Push that one first.")
    if as_json:
        print_document({"run": snapshots.run, "step": step, "branch": branch, "commit": pulled.commit})
    elif pulled.commit == pulled.was:
        typer.echo(f"The branch {branch} is up to date.")
    else:
        done = f"Moved the branch {branch} forward to" if pulled.was else f"Made the branch {branch} at"
        typer.echo(f"{done} {pulled.commit[:12]}. To work on it: git switch {branch}")


def get(
    run: Run,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or folder, from the top of the checkout.")],
    step: Annotated[str | None, typer.Option("--step", metavar="STEP", help="As this step left it.")] = None,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="PLACE", help="A new name, a folder to put it in, or - for stdout.")
    ] = ".",
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a file or folder out of a run, kept files too."""
    from farm.client.files.extract import copy_out, print_out, shown_path

    source = PurePosixPath(path)
    if source.is_absolute() or ".." in source.parts:
        raise FarmError(f"{path!r} leads out of the checkout; write a path from its top, such as dist/report.html")
    if output == "-" and as_json:
        raise FarmError("`-o -` and --json both want stdout; leave one out")
    api, snapshots = _find(run, step)
    with api.archive(snapshots.require_after(), source) as archive:
        if output == "-":
            print_out(archive, source, sys.stdout.buffer)
            return
        target = Path(output)
        if os.path.isdir(output) or output.endswith("/"):  # noqa: PTH112 - it raises nothing
            target = target / source.name if source.name else target.resolve()
        written = copy_out(archive, source, target, force=force)
    document = {"run": snapshots.run, "step": step, "files": [_text(it) for it in written]}
    print_result(document, f"Copied {counted(len(written), 'file')} to {shown_path(target)}.", as_json)


def _find(run: str, step: str | None, *, for_pull: bool = False) -> "tuple[Api, SnapshotRange]":
    api = connect()
    snapshots = api.snapshots(run, step and _text(step), for_pull=for_pull)
    if snapshots.live and step is None:
        print_note(f"Run {snapshots.run} has not ended, so these are its files as of its last finished attempt.")
    return api, snapshots


def _text(name: str | Path) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
