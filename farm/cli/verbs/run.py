"""The verbs that start, continue, retry, await and end runs, and those by which a person takes part in one."""

import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.attached_worker import attached_worker, cautions_about
from farm.cli.options import (
    DEFAULT_SLOTS,
    AsJson,
    FlowFile,
    NoSandbox,
    Params,
    Question,
    Ref,
    Run,
    Slots,
    Step,
    Text,
    Timeout,
    Wait,
    checked_text,
    connect,
    directory_of,
    read_text,
    seconds_of,
)
from farm.cli.views.output import print_note, print_report, print_warnings
from farm.core.directories import current_directory
from farm.core.errors import FarmError
from farm.core.text import counted, printable

if TYPE_CHECKING:
    from farm.client.api import Api
    from farm.core.model.run_report import RunReport
    from farm.core.model.submission import Retry

_CANCEL_SECONDS = 10
_NOT_FOR_SUBMITTED = "--no-sandbox is for runs of `farm run`; a submitted one goes by `farm worker --no-sandbox`"

Fresh = Annotated[bool, typer.Option("--fresh", help="Run `setup` again, even on a worker that holds its result.")]
Key = Annotated[str | None, typer.Option(metavar="K", help="The same key gives the same run.")]
Why = Annotated[str, typer.Option("-m", "--message", metavar="TEXT", help="Why; it is kept with the decision.")]


def run(
    flow: FlowFile,
    params: Params = None,
    slots: Slots = DEFAULT_SLOTS,
    no_sandbox: NoSandbox = False,
    as_json: AsJson = False,
) -> None:
    """Run a flow here: in this directory, with this shell's environment. Ctrl-C cancels it."""
    directory = _this_directory()
    with attached_worker(directory, slots) as worker:
        # The worker starts while these load.
        from farm.cli.views.watch import conclude
        from farm.client.files.changes import base_of
        from farm.client.sandbox.checks import mode_for_run
        from farm.client.submit import read_submission
        from farm.core.model.run_journal import AttachedDirectory

        api = connect()
        attachment = AttachedDirectory(host=socket.gethostname(), directory=str(directory), base=base_of(directory))
        sandboxed = api.settings.sandbox and not no_sandbox
        submission, warnings = read_submission(flow, params or (), attachment=attachment, sandboxed=sandboxed)
        print_warnings(warnings)
        for caution in cautions_about(submission.flow):
            print_note(f"warning: {caution}")
        sandbox = mode_for_run(api, submission.flow, no_sandbox=no_sandbox)
        report = worker.serve(api, lambda: api.submit(submission), sandbox, as_json)
    conclude(api, report, as_json)


def submit(
    flow: FlowFile,
    params: Params = None,
    wait: Wait = False,
    key: Key = None,
    repo: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from this repository (see `farm repo`) instead.")
    ] = None,
    ref: Ref = None,
    fresh: Fresh = False,
    priority: Annotated[
        str | None, typer.Option(metavar="P", help="low, normal or high, in place of the flow's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hand a flow to the farm's workers, with a copy of this git working tree, and print the run's id."""
    from farm.cli.expiring import note_first_notice
    from farm.client.sandbox.checks import require_for_submit
    from farm.client.submit import read_submission, with_files

    submission, warnings = read_submission(
        flow, params or (), key=key, sends_tree=repo is None, fresh=fresh, priority=priority
    )
    print_warnings(warnings)
    api = connect()
    require_for_submit(submission.flow, api, print_note)
    run_id = api.submit(with_files(submission, api, repo, ref, warn=print_note, tell=print_note))
    if not as_json:
        typer.echo(run_id)
    note_first_notice(api.settings)
    if run_id != submission.id:
        print_note("This key has been used before, so no new run was started.")
    if wait:
        _follow_to_end(api, run_id, as_json)
    report = api.status(run_id)
    if report.waiting_for and report.waiting_for.kind == "worker" and not api.is_starting_a_worker():
        print_note(f"It waits for now: {printable(report.waiting_for.detail)}.")
    if as_json:
        print_report(report)


def resume(run: Run, slots: Slots = DEFAULT_SLOTS, no_sandbox: NoSandbox = False, as_json: AsJson = False) -> None:
    """Go on with a run whose `farm run` was killed or left a question open. Finished steps do not run again."""
    from farm.cli.views.watch import conclude, watch
    from farm.client.sandbox.checks import mode_for_run

    api = connect()
    report = api.status(run)
    if report.ended_at or not (directory := directory_of(report, "works", "resume")):
        if no_sandbox and not report.ended_at:
            raise FarmError(_NOT_FOR_SUBMITTED)
        conclude(api, watch(api, report.id, on_stderr=as_json, ask=not as_json), as_json)
    with attached_worker(directory, slots) as worker:
        sandbox = mode_for_run(api, None, earlier_run=report.id, no_sandbox=no_sandbox)
        report = worker.serve(api, lambda: report.id, sandbox, as_json)
    conclude(api, report, as_json)


def retry(
    run: Run,
    flow: Annotated[
        Path | None, typer.Argument(metavar="[FLOW]", help="An edited flow file to use instead.", readable=False)
    ] = None,
    from_step: Annotated[
        str | None, typer.Option("--from", metavar="STEP", help="Run this again too, and all that follows it.")
    ] = None,
    gates: Annotated[
        bool, typer.Option("--gates", help="Judge the failed step's files again, and redo its work only if they fail.")
    ] = False,
    with_changes: Annotated[
        bool, typer.Option("--with-changes", help="Likewise, with what you changed in `farm shell` or `farm open`.")
    ] = False,
    params: Params = None,
    key: Key = None,
    fresh: Fresh = False,
    wait: Wait = False,
    slots: Slots = DEFAULT_SLOTS,
    no_sandbox: NoSandbox = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run that reuses the steps that an ended one finished, and runs the rest."""
    from farm.cli.views.watch import conclude
    from farm.client.sandbox.checks import mode_for_run
    from farm.client.submit import read_retry
    from farm.core.home import home_of, opened_in

    api = connect()
    old = api.status(run)
    directory = directory_of(old, "worked", "retry")
    if no_sandbox and not directory:
        raise FarmError(_NOT_FOR_SUBMITTED)
    if fresh and directory:
        raise FarmError("--fresh is for submitted runs, since `farm run` skips `setup`")
    sandboxed = not directory or (api.settings.sandbox and not no_sandbox)
    wanted, warnings = read_retry(
        flow,
        params or (),
        from_step,
        probe=directory is not None,
        sandboxed=sandboxed,
        fresh=fresh,
        key=key,
        gates=gates,
    )
    print_warnings(warnings)
    if with_changes:
        from farm.cli.opened import send_changes

        wanted = wanted.model_copy(update={"changes": send_changes(api, old.id, wanted.id)})
    elif old.ended_at and opened_in(home_of(api.settings), old.id).exists():
        from farm.cli.opened import note_changes_left_out

        note_changes_left_out(api, old.id)
    if directory:
        with attached_worker(directory, slots) as worker:
            sandbox = mode_for_run(api, wanted.flow, earlier_run=old.id, no_sandbox=no_sandbox)
            report = worker.serve(api, lambda: _start_retry(api, old, wanted).id, sandbox, as_json)
        conclude(api, report, as_json)
    report = _start_retry(api, old, wanted)
    if flow and report.checkout:
        print_note("It starts from the earlier run's files. To send this working tree, use `farm submit`.")
    if not as_json:
        typer.echo(report.id)
    if wait:
        _follow_to_end(api, report.id, as_json)
    if as_json:
        print_report(report)


def wait(run: Run, timeout: Timeout = None, as_json: AsJson = False) -> None:
    """Follow a run to its end, and exit as it did."""
    from farm.cli.views.watch import conclude, watch

    until = time.monotonic() + seconds_of(timeout)
    api = connect()
    report = watch(api, api.status(run).id, on_stderr=as_json, keep_going=lambda: time.monotonic() < until)
    conclude(api, report, as_json)


def cancel(run: Run, as_json: AsJson = False) -> None:
    """Stop a run. Its running steps are ended. Those marked `always` still run, unless you cancel it twice."""
    from farm.cli.views.run_details import explain_cancel
    from farm.core.model.run_report import is_attached

    api = connect()
    seen = api.status(run)
    report = api.cancel(seen.id, after=seen.cancels)
    if spared := explain_cancel(report, f"type `farm cancel {report.id}` again"):
        print_note(spared)
    else:
        report = api.wait(report.id, _CANCEL_SECONDS)
    if report.ended_at:
        ending = "is canceled" if report.status == "canceled" else f"had already {report.status}"
    elif spared:
        resume = f"; unless its `farm run` is still going, they need `farm resume {report.id}`" * is_attached(report)
        ending = f"is being canceled, and ends after those steps{resume}"
    else:
        ending = "is being canceled, and ends once its workers confirm that or lose their leases"
    _print_outcome(report, f"Run {report.id} {ending}.", as_json)


def tell(run: Run, step: Step, text: Text, as_json: AsJson = False) -> None:
    """Give a step's agent a message: in mid-turn if its CLI allows that, and else in its next prompt."""
    report = connect().say("tell", run, step, read_text(text))
    working = any(it.id == step and it.attempts and not it.attempts[-1].ended_at for it in report.steps)
    when = "as soon as its CLI allows" if working else "in its next prompt"
    line = f"Stored. The agent gets it {when}; `farm status {report.id}` shows whether it has."
    _print_outcome(report, line, as_json)


def approve(run: Run, step: Step, message: Why = "", question: Question = None, as_json: AsJson = False) -> None:
    """Say yes to a step that waits for a person."""
    report = connect().say("approve", run, step, checked_text(message), question)
    _print_outcome(report, f"Approved. {_what_next(report)}", as_json)


def reject(run: Run, step: Step, message: Why = "", question: Question = None, as_json: AsJson = False) -> None:
    """Say no to a step that waits for a person. The step fails."""
    report = connect().say("reject", run, step, checked_text(message), question)
    _print_outcome(report, f"Rejected. {_what_next(report)}", as_json)


def _this_directory() -> Path:
    directory = current_directory()
    try:
        str(directory).encode()
    except UnicodeError:
        raise FarmError("the current directory's name is not valid UTF-8; rename it, or run from another") from None
    return directory


def _follow_to_end(api: "Api", run_id: str, as_json: bool) -> None:
    """On stderr, since stdout has the run's id."""
    from farm.cli.views.watch import conclude, watch

    conclude(api, watch(api, run_id, on_stderr=True), as_json)


def _start_retry(api: "Api", old: "RunReport", wanted: "Retry") -> "RunReport":
    from farm.cli.views.run_details import explain_resumption

    report = api.retry(old.id, wanted)
    if report.id != wanted.id:
        cause = "This key has been used before" if wanted.key else f"The same retry of run {old.id} is live already"
        print_note(f"{cause}, so no new run was started.")
        return report
    reused = sum(step.reused_from is not None for step in report.steps)
    line = f"Reusing {counted(reused, 'finished step')} of run {old.id}."
    if report.status == "succeeded" and not any(step.attempts for step in report.steps):
        line += " Nothing is left to run; `--from STEP` runs a step again."
    print_note("\n".join((line, *explain_resumption(old, report))))
    return report


def _what_next(report: "RunReport") -> str:
    from farm.core.model.run_report import is_attached

    if report.ended_at:
        return f"Run {report.id} {'was' if report.status == 'canceled' else 'has'} {report.status}."
    if report.status == "waiting":
        return f"Run {report.id} has more questions; `farm status {report.id}` shows them."
    if is_attached(report):
        return f"Unless its `farm run` is still going, go on with `farm resume {report.id}`."
    return f"Follow it with `farm wait {report.id}`."


def _print_outcome(report: "RunReport", line: str, as_json: bool) -> None:
    typer.echo(line, err=as_json)
    if as_json:
        print_report(report)
