"""One attempt on a worker, from its order to its outcome."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from farm import limits
from farm.attempts import Order, Outcome, Verdict, Work
from farm.flows.model import ArtifactExists, CommandStep, ExitCode, ModelStep, Review, StepsGreen, SubprocessGate
from farm.gates import Evidence, Examiner, objection
from farm.steps.artifacts import Baseline
from farm.steps.commands import run_command, run_gate_command
from farm.steps.environment import Inheritance
from farm.steps.failures import Failure, Interrupted, LaunchFailure, RateLimited
from farm.steps.guardian import Watch
from farm.steps.liaison import Liaison
from farm.steps.oversight import Oversight
from farm.steps.streams import last_bytes
from farm.steps.workbench import Workbench

__all__ = ["Interrupted", "run_attempt"]

_ERROR_CHARACTERS = 1000


def run_attempt(
    order: Order,
    *,
    watch: Watch,
    directory: Path,
    inheritance: Inheritance,
    log: Callable[[str], None],
    liaison: Liaison | None = None,
    before_gates: Callable[[], None] | None = None,
    oversight: Oversight | None = None,
    kept_files: bool = True,
) -> Outcome:
    """Do the step's work in the checkout at `directory`, and judge it. Raises `Interrupted` if the watch ends first.

    `directory` is a real path, with no link in it.
    `before_gates` is called once the step's processes have ended and any breach is undone, whether or not it failed.
    """
    started = time.monotonic()
    bench = Workbench(order, watch, log, liaison)
    bench.kept_files = kept_files
    oversight = oversight or Oversight()
    failure = outcome = None
    try:
        try:
            bench.prepare(directory, inheritance)
            try:
                with oversight.over_work(bench):
                    evidence = _work(bench, oversight)
            finally:
                if before_gates and oversight.in_order:
                    watch.check()
                    before_gates()
            with oversight.over_gates(bench):
                _judge(evidence, bench, oversight)
        except Failure as foreseen:
            failure = foreseen
        except OSError as error:  # such as a full disk, or too many open files
            failure = Failure(f"the worker could not run the step: {error}")
        watch.check()
        outcome = _outcome(bench, failure, math.ceil((time.monotonic() - started) * 1000))
    except Interrupted as interruption:
        interruption.spend = bench.findings.spend
        raise
    finally:
        watch.remove_files()
        oversight.end(outcome)
    return outcome


def _work(bench: Workbench, oversight: Oversight) -> Evidence:
    step, previous, findings = bench.order.step, bench.order.previous, bench.findings
    done = previous.work if previous else None
    if done and done.stays_behind and not oversight.has_worked_here:
        bench.note("[farm] The step's work is done again, since files that it made are in no snapshot, and are gone.")
        bench.state_of_files = "The work on the files stays, but the ignored files among it are gone."
    elif previous and done:
        bench.note("[farm] The step's work is done already, so only its gates are run.")
        findings.output, findings.exit_code = done.output, done.exit_code
        findings.made, findings.heard = bench.order.made, previous.heard
        return Evidence(bench.order, done.output, done.text, findings.made)
    named = Baseline(bench.directory, bench.watch.check, (g.path for g in step.gates if isinstance(g, ArtifactExists)))
    named.count_as_new(bench.order.made)  # the files stay between iterations, and so does the credit for them
    try:
        if isinstance(step, CommandStep):
            text = run_command(step, bench)
        else:
            from farm.steps.models import ask_model

            text = ask_model(step, bench)
    finally:
        bench.findings.made = tuple(named.changed())
    return Evidence(bench.order, bench.findings.output, text, bench.findings.made)


def _judge(evidence: Evidence, bench: Workbench, oversight: Oversight) -> None:
    step, verdicts = evidence.order.step, bench.findings.verdicts
    if isinstance(step, ModelStep) and step.report and step.gates:
        from farm.steps.reporting import claims_nothing

        if claims_nothing(evidence.output):
            bench.note("[farm] The report claims no success, so the gates are not run.")
            return
    if step.output is not None:
        complaint = bench.check_schema(step.output, evidence.output)
        verdicts.append(_verdict(bench, "json_schema", complaint))
        if complaint:
            raise Failure(f"the output does not fit its schema: {complaint}", "verification_failed")
    for number, gate in enumerate(step.gates, 1):
        if isinstance(gate, ExitCode):
            continue  # it has its verdict already
        if isinstance(gate, Review):
            _have_reviewed(gate, evidence, bench, oversight)
            continue
        complaint = objection(gate, evidence, Examiner(partial(run_gate_command, bench), bench.check_schema))
        verdicts.append(_verdict(bench, gate.type, complaint))
        if complaint:
            cause = f"gate {gate.type} failed: {verdicts[-1].detail}"
            bench.note(cause)
            raise Failure(cause, "verification_failed", retryable=not isinstance(gate, StepsGreen))
        if isinstance(gate, SubprocessGate) and number < len(step.gates):
            oversight.after_gate_command(bench)


def _have_reviewed(gate: Review, evidence: Evidence, bench: Workbench, oversight: Oversight) -> None:
    from farm.steps.review import review

    try:
        verdict = review(gate, evidence, bench, oversight)
    except RateLimited:
        code, behind = bench.findings.exit_code, oversight.has_files_that_stay_behind()
        bench.findings.work = Work(output=evidence.output, text=evidence.text, exit_code=code, stays_behind=behind)
        raise
    bench.findings.verdicts.append(verdict)
    bench.note(f"[farm] The reviewer {'approves' if verdict.passed else 'rejects'}: {verdict.detail}")
    if not verdict.passed:
        cause = "gate review failed: the reviewer rejected the change"
        raise Failure(cause, "verification_failed", excerpt=verdict.detail or "It gave no reasons.")


def _verdict(bench: Workbench, gate: str, complaint: str | None) -> Verdict:
    return Verdict(gate=gate, passed=not complaint, detail=_one_line(bench, complaint or ""))


def _outcome(bench: Workbench, failure: Failure | None, duration_ms: int) -> Outcome:
    findings = bench.findings
    outcome = partial(
        Outcome,
        exit_code=findings.exit_code,
        verdicts=tuple(findings.verdicts),
        made=findings.made,
        duration_ms=duration_ms,
        spend=findings.spend,
        agent=findings.agent,
        heard=findings.heard,
    )
    if failure is None:
        return outcome(reason="success", output=findings.output)
    error = _one_line(bench, str(failure))
    output: JsonValue = {"error": error} if isinstance(failure, LaunchFailure) else findings.output
    printed = last_bytes(bench.secrets.clean(findings.excerpt).encode(), limits.DIAGNOSTIC_BYTES)
    return outcome(
        reason=failure.reason,
        output=output if isinstance(bench.order.step, CommandStep) else None,
        error=error,
        excerpt=bench.secrets.clean(failure.excerpt) or printed,
        retryable=failure.retryable,
        resets_at=failure.resets_at if isinstance(failure, RateLimited) else None,
        refusal=failure.kind if isinstance(failure, RateLimited) else None,
        work=findings.work if isinstance(failure, RateLimited) else None,
    )


def _one_line(bench: Workbench, text: str) -> str:
    line = " ".join(bench.secrets.clean(text).strip().splitlines())
    return line if len(line) <= _ERROR_CHARACTERS else f"{line[:_ERROR_CHARACTERS]} ..."
