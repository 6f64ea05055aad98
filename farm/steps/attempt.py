"""One attempt on a worker, from its order to its outcome."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from farm import limits
from farm.attempts import Order, Outcome, Verdict
from farm.flows.model import ArtifactExists, CommandStep, ExitCode, StepsGreen
from farm.gates import Evidence, objection
from farm.steps.artifacts import Baseline
from farm.steps.commands import run_command
from farm.steps.environment import Inheritance
from farm.steps.failures import Failure, Interrupted, LaunchFailure, RateLimited
from farm.steps.guardian import Watch
from farm.steps.liaison import Liaison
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
) -> Outcome:
    """Do the step's work in the checkout at `directory`, and judge it. Raises `Interrupted` if the watch ends first.

    `before_gates` is called once the step's processes have ended, whether or not it failed.
    """
    started = time.monotonic()
    bench = Workbench(order, watch, log, liaison)
    failure = None
    try:
        try:
            bench.prepare(directory, inheritance)
            try:
                evidence = _work(bench)
            finally:
                if before_gates:
                    watch.check()
                    before_gates()
            _judge(evidence, bench)
        except Failure as foreseen:
            failure = foreseen
        except OSError as error:  # such as a full disk, or too many open files
            failure = Failure(f"the worker could not run the step: {error}")
        watch.check()
    except Interrupted as interruption:
        interruption.spend = bench.findings.spend
        raise
    finally:
        watch.remove_files()
    return _outcome(bench, failure, math.ceil((time.monotonic() - started) * 1000))


def _work(bench: Workbench) -> Evidence:
    step = bench.order.step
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


def _judge(evidence: Evidence, bench: Workbench) -> None:
    step, verdicts = evidence.order.step, bench.findings.verdicts
    if step.output is not None:
        complaint = bench.check_schema(step.output, evidence.output)
        verdicts.append(_verdict(bench, "json_schema", complaint))
        if complaint:
            raise Failure(f"the output does not fit its schema: {complaint}", "verification_failed")
    for gate in step.gates:
        if isinstance(gate, ExitCode):
            continue  # it has its verdict already
        complaint = objection(gate, evidence, bench)
        verdicts.append(_verdict(bench, gate.type, complaint))
        if complaint:
            cause = f"gate {gate.type} failed: {verdicts[-1].detail}"
            bench.note(cause)
            raise Failure(cause, "verification_failed", retryable=not isinstance(gate, StepsGreen))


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
    return outcome(
        reason=failure.reason,
        output=output if isinstance(bench.order.step, CommandStep) else None,
        error=error,
        excerpt=last_bytes(bench.secrets.clean(findings.excerpt).encode(), limits.DIAGNOSTIC_BYTES),
        retryable=failure.retryable,
        resets_at=failure.resets_at if isinstance(failure, RateLimited) else None,
    )


def _one_line(bench: Workbench, text: str) -> str:
    line = " ".join(bench.secrets.clean(text).strip().splitlines())
    return line if len(line) <= _ERROR_CHARACTERS else f"{line[:_ERROR_CHARACTERS]} ..."
