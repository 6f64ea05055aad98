"""One attempt on a worker, from its order to its outcome.

The stages: restore the files, provide the environment, work, check the guards, save the snapshot, run the gates, and
report. The workspace decides where they happen, and every process that they need starts through the attempt's launcher.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from pydantic import JsonValue

from farm.core import limits
from farm.core.model.attempt import Outcome, Verdict, Work
from farm.core.model.flow import ArtifactExists, CommandStep, ExitCode, ModelStep, Review, StepsGreen, SubprocessGate
from farm.gates import Evidence, ProcessChecks, failure_reason
from farm.worker.artifacts import Artifacts
from farm.worker.attempt import Attempt, AttemptContext
from farm.worker.commands import run_command, run_gate_command
from farm.worker.failures import Failure, Interrupted, LaunchFailure, RateLimited
from farm.worker.guards.interface import Guard
from farm.worker.processes.output import last_bytes
from farm.worker.workspace import Workspace, Workspaces

_ERROR_CHARACTERS = 1000

RunCommand = Callable[[CommandStep, AttemptContext], str]


def run_attempt(attempt: Attempt, workspaces: Workspaces, by_hand: RunCommand | None = None) -> Outcome:
    """Raises `Interrupted` if the lease is lost first. `by_hand` runs in place of a command, for `farm shell`."""
    outcome = _merge_or_run(attempt, workspaces, by_hand)
    if not attempt.order.traced:
        return outcome
    return outcome.model_copy(update={"timeline": attempt.results.stopwatch.timeline()})


def _merge_or_run(attempt: Attempt, workspaces: Workspaces, by_hand: RunCommand | None) -> Outcome:
    started, files = time.monotonic(), attempt.order.files
    try:
        if files and files.merge:
            merged = workspaces.merge(attempt, files.merge)
            return Outcome(reason="success", snapshot=merged, duration_ms=_ms_since(started))
        with workspaces.open(attempt) as workspace:
            return _run_stages(attempt, workspace, by_hand or run_command)
    except (Failure, OSError) as error:  # the step never began
        failure = error if isinstance(error, Failure) else _cannot_run(attempt.masked(error))
        attempt.note(f"[farm] {failure}")
        attempt.note_full_disk(workspaces.scratch)
        return Outcome(
            reason=failure.reason,
            error=_with_its_cause(attempt, str(failure)),
            excerpt=failure.excerpt,
            retryable=failure.retryable,
            duration_ms=_ms_since(started),
            sandbox=attempt.results.sandbox,
            setup=attempt.results.setup,
        )


def _run_stages(attempt: Attempt, workspace: Workspace, run: RunCommand) -> Outcome:
    workspace.restore_files()
    workspace.provide_environment()
    layers = workspace.layers_for_work()
    started = time.monotonic()  # only now, since the step's time counts against budgets
    try:
        with workspace.guarded() as guard, _checking_the_lease(attempt, guard):
            context = AttemptContext.for_step(attempt, workspace.directory, layers, kept_files=workspace.kept_files)
            failed = None
            try:
                with guard.over_work():  # which checks the files at its end, and undoes any breach
                    evidence = _work(context, guard, run)
            except Failure as failure:
                failed = failure
                attempt.note_full_disk(workspace.directory.parent)
                raise
            finally:
                if guard.is_clean:  # a failed step's files are saved too, for the next iteration
                    workspace.save_snapshot(failed)
            attempt.results.work = _finished_work(evidence, context)
            context = replace(context, layers=workspace.layers_for_gates(layers))
            with guard.over_gates(context.layers.below):
                _run_gates(evidence, context, guard, workspace)
    except Failure as failure:
        attempt.note_full_disk(workspace.directory.parent)
        return _outcome(attempt, failure, started)
    return _outcome(attempt, None, started)


@contextmanager
def _checking_the_lease(attempt: Attempt, guard: Guard) -> Iterator[None]:
    """Whatever ends the step, an interruption outranks it: only an attempt that still has its lease has an outcome."""
    succeeded = False
    try:
        try:
            yield
        except Failure:
            attempt.launcher.check()
            raise
        except OSError as error:  # such as a full disk, or too many open files
            attempt.launcher.check()
            raise _cannot_run(str(error)) from None
        attempt.launcher.check()
        succeeded = True
    except Interrupted as interruption:
        interruption.spend = attempt.results.spend
        raise
    finally:
        if not guard.is_clean:  # a gate's breach may still be there
            attempt.results.work = None
        attempt.launcher.remove_files()
        guard.end(succeeded=succeeded)


def _work(attempt: AttemptContext, guard: Guard, run: RunCommand) -> Evidence:
    step, previous, results = attempt.order.step, attempt.order.previous, attempt.results
    done = previous.work if previous else None
    if done and done.stays_behind and not guard.has_worked_here:
        attempt.note("[farm] The step's work is done again, since files that it made are in no snapshot, and are gone.")
        results.state_of_files = "The work on the files stays, but the ignored files among it are gone."
    elif previous and done:
        attempt.note("[farm] The step's work is done already, so only its gates are run.")
        results.output, results.exit_code = done.output, done.exit_code
        results.made, results.heard = attempt.order.made, previous.heard
        return Evidence(attempt.order, done.output, done.text, results.made)
    paths = [gate.path for gate in step.gates if isinstance(gate, ArtifactExists)]
    named = Artifacts(attempt.directory, attempt.launcher.check, paths)
    named.count_as_new(attempt.order.made)  # the files stay between iterations, and so does the credit for them
    try:
        if isinstance(step, CommandStep):
            text = run(step, attempt.confined(step.sandbox, distrusted=attempt.order.touched))
        else:
            from farm.worker.agents.agent import ask_model

            may_write = step.has_tools or step.checkout == "none"
            text = ask_model(step, attempt.confined(step.sandbox, distrusted=True, may_write=may_write))
    finally:
        results.made = tuple(named.changed())
    return Evidence(attempt.order, results.output, text, results.made)


def _finished_work(evidence: Evidence, attempt: AttemptContext) -> Work:
    behind = attempt.order.step.checkout == "none" and bool(evidence.order.step.gates) and any(attempt.top.glob("*"))
    return Work(output=evidence.output, text=evidence.text, exit_code=attempt.results.exit_code, stays_behind=behind)


def _run_gates(evidence: Evidence, attempt: AttemptContext, guard: Guard, workspace: Workspace) -> None:
    step, verdicts = evidence.order.step, attempt.results.verdicts
    if isinstance(step, ModelStep) and step.report and step.gates:
        from farm.worker.visit_reports.parser import reports_no_success

        if reports_no_success(evidence.output):
            attempt.note("[farm] The report claims no success, so the gates are not run.")
            return
    if step.output is not None:
        with attempt.timing("gate", "json_schema") as timed:
            timed.failed = bool(complaint := attempt.check_schema(step.output, evidence.output))
        verdicts.append(_verdict(attempt, "json_schema", complaint))
        if complaint:
            raise Failure(f"the output does not fit its schema: {complaint}", "verification_failed")
    touched = attempt.order.touched or (isinstance(step, ModelStep) and step.has_tools)
    for number, gate in enumerate(step.gates, 1):
        if isinstance(gate, ExitCode):
            continue  # it has its verdict already
        if isinstance(gate, Review):
            # A `setup` that ran on the author's files may have left settings for the reviewer's CLI.
            unaltered = replace(attempt, layers=replace(attempt.layers, rebuilt_home=None))
            with attempt.timing("gate", gate.type):
                _have_reviewed(gate, evidence, unaltered.confined(gate.sandbox, distrusted=True), guard)
            touched = True
            continue
        where = attempt.confined(gate.sandbox, distrusted=touched) if isinstance(gate, SubprocessGate) else attempt
        checks = ProcessChecks(partial(run_gate_command, where), attempt.check_schema)
        with attempt.timing("gate", gate.type) as timed:
            timed.failed = bool(complaint := failure_reason(gate, evidence, checks))
        verdicts.append(_verdict(attempt, gate.type, complaint))
        if complaint:
            cause = f"gate {gate.type} failed: {verdicts[-1].detail}"
            attempt.note(cause)
            if isinstance(gate, SubprocessGate) and (unseen := workspace.undelivered(attempt.results.excerpt)):
                attempt.note(unseen)
                attempt.results.excerpt = f"{attempt.results.excerpt.rstrip()}\n{unseen}".lstrip()
            raise Failure(cause, "verification_failed", retryable=not isinstance(gate, StepsGreen))
        if isinstance(gate, SubprocessGate) and number < len(step.gates):
            guard.after_gate_command()


def _have_reviewed(gate: Review, evidence: Evidence, attempt: AttemptContext, guard: Guard) -> None:
    from farm.worker.agents.review import review

    try:
        verdict = review(gate, evidence, attempt, guard)
    except RateLimited:
        code, behind = attempt.results.exit_code, guard.has_files_that_stay_behind()
        attempt.results.work = Work(output=evidence.output, text=evidence.text, exit_code=code, stays_behind=behind)
        raise
    attempt.results.verdicts.append(verdict)
    attempt.note(f"[farm] The reviewer {'approves' if verdict.passed else 'rejects'}: {verdict.detail}")
    if not verdict.passed:
        cause = "gate review failed: the reviewer rejected the change"
        raise Failure(cause, "verification_failed", excerpt=verdict.detail or "It gave no reasons.")


def _verdict(attempt: AttemptContext, gate: str, complaint: str | None) -> Verdict:
    return Verdict(gate=gate, passed=not complaint, detail=_one_line(attempt, complaint or ""))


def _outcome(attempt: Attempt, failure: Failure | None, started: float) -> Outcome:
    results = attempt.results
    outcome = partial(
        Outcome,
        exit_code=results.exit_code,
        verdicts=tuple(it.model_copy(update={"tree": results.tree}) for it in results.verdicts),
        tree=results.tree,
        made=results.made,
        snapshot=results.snapshot,
        duration_ms=_ms_since(started),
        spend=results.spend,
        agent=results.agent,
        heard=results.heard,
        sandbox=results.sandbox,
        setup=results.setup,
    )
    if failure is None:
        files = attempt.order.files
        may_be_merged = files and (files.checkout == "own" or attempt.order.step.command_gates)
        return outcome(reason="success", output=results.output, work=results.work if may_be_merged else None)
    error = _with_its_cause(attempt, _one_line(attempt, str(failure)))
    output: JsonValue = {"error": error} if isinstance(failure, LaunchFailure) else results.output
    printed = last_bytes(attempt.secrets.clean(results.excerpt).encode(), limits.DIAGNOSTIC_BYTES)
    return outcome(
        reason=failure.reason,
        output=output if isinstance(attempt.order.step, CommandStep) else None,
        error=error,
        excerpt=attempt.secrets.clean(failure.excerpt) or printed,
        retryable=failure.retryable,
        resets_at=failure.resets_at if isinstance(failure, RateLimited) else None,
        refusal=failure.kind if isinstance(failure, RateLimited) else None,
        work=results.work,
    )


def _cannot_run(cause: str) -> Failure:
    return Failure(f"the worker could not run the step: {cause}")


def _with_its_cause(attempt: Attempt, error: str) -> str:
    causes = " and ".join(filter(None, (attempt.results.full_disk, attempt.results.shortage)))
    return f"{error}; on its worker, {causes}" if causes else error


def _ms_since(started: float) -> int:
    return math.ceil((time.monotonic() - started) * 1000)


def _one_line(attempt: Attempt, text: str) -> str:
    line = " ".join(attempt.secrets.clean(text).strip().splitlines())
    return line if len(line) <= _ERROR_CHARACTERS else f"{line[:_ERROR_CHARACTERS]} ..."
