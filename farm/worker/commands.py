"""Runs the script of a command step, a gate or a flow's `setup`, and judges how it ended."""

from collections.abc import Callable

from pydantic import JsonValue

from farm.core import limits
from farm.core.json_values import NotJson, compact, parse_json
from farm.core.model.attempt import Verdict
from farm.core.model.flow import CommandStep, Shell
from farm.worker.attempt import AttemptContext
from farm.worker.failures import Failure, LaunchFailure, PastBound, ServiceFailure
from farm.worker.processes.launcher import Exit, Program
from farm.worker.processes.output import Capture
from farm.worker.processes.pipes import Listener
from farm.worker.scripts import prepared, quoted_line
from farm.worker.services.beside import run_with_services
from farm.worker.variables import if_it_fits, misfit


def run_command(step: CommandStep, attempt: AttemptContext) -> str:
    """Run the command, note its output, and return the text that gates read."""
    results = attempt.results
    keep = limits.OUTPUT_TAIL_BYTES if step.output is None else limits.OUTPUT_BYTES
    capture = Capture(attempt.channel.log, attempt.secrets, keep)
    variables = attempt.input_variable(step.command)
    try:
        ending, described = _run_script(attempt, step.command, step.shell, variables, attempt.time_limit, capture)
    except ServiceFailure as failure:
        attempt.note(f"[farm] {failure}")
        raise
    except PastBound as failure:
        results.exit_code, results.excerpt = -1, capture.excerpt()
        results.output = {"exit_code": -1, "stdout_tail": capture.stdout.tail(), "stderr_tail": capture.stderr.tail()}
        results.verdicts.append(Verdict(gate="exit_code", passed=False, detail=str(failure)))
        raise

    results.exit_code = code = -1 if ending.timed_out else max(ending.code, -1)
    results.output = {"exit_code": code, "stdout_tail": capture.stdout.tail(), "stderr_tail": capture.stderr.tail()}
    results.excerpt = capture.excerpt()
    if ending.timed_out:
        raise Failure(described, "timeout")
    recorded = code > 0 and step.on_non_zero == "record"
    gate, passed = "exit_code:recorded" if recorded else "exit_code", recorded or code == 0
    results.verdicts.append(Verdict(gate=gate, passed=passed, detail=described if code else ""))
    if not passed:
        raise Failure(described, "verification_failed")

    text = capture.stdout.tail(keep)
    if step.output is not None:
        if capture.stdout.size > keep:
            cause = f"stdout is {capture.stdout.size:,} bytes, and the limit for an output is {keep:,}"
            raise Failure(cause, "verification_failed")
        try:
            results.output = parse_json(text, attempt.secrets.clean)
        except NotJson as error:
            raise Failure(f"stdout {error}", "verification_failed") from None
    return text


def run_gate_command(attempt: AttemptContext, command: str, text: str, output: JsonValue) -> str | None:
    """What is wrong, if anything."""
    options, shell = attempt.order.options, attempt.order.step.shell
    if options.nul_fails_gate and "\0" in text:
        return misfit("INPUT", text)
    time_limit = options.gate_seconds or attempt.time_limit
    capture = Capture(attempt.channel.log, attempt.secrets)
    attempt.variables.for_commands.pop("INPUT", None)  # an inherited one must not pass for a text too large to set
    try:
        variables = {"FARM_GATE_INPUT_FILE": attempt.launcher.write_file(text.encode())}
        variables |= if_it_fits("INPUT", text, command, "FARM_GATE_INPUT_FILE")
        variables |= if_it_fits("FLOWS_INPUT", compact({"output": output}), command, "FARM_GATE_INPUT_FILE")
        ending, described = _run_script(attempt, command, shell, variables, time_limit, capture, is_gate=True)
    except LaunchFailure as failure:
        return f"{quoted_line(attempt, command)} {failure}"
    except PastBound as failure:
        attempt.results.excerpt = capture.excerpt()
        return f"{quoted_line(attempt, command)} {failure}"
    except ServiceFailure as failure:
        attempt.results.excerpt = failure.excerpt
        return f"{quoted_line(attempt, command)} has no result, since {failure}"
    if ending.code == 0 and not ending.timed_out:
        return None
    attempt.results.excerpt = capture.excerpt()
    return f"{quoted_line(attempt, command)} {described}"


def run_setup(attempt: AttemptContext, variables: dict[str, str]) -> None:
    files = attempt.order.files
    assert files
    assert files.setup
    capture = Capture(attempt.channel.log, attempt.secrets)
    attempt.note("[farm] Running setup.")
    attempt.results.setup_runs += 1
    try:
        ending, described = _run_script(
            attempt, files.setup, files.setup_shell, variables, limits.SETUP_SECONDS, capture, run=AttemptContext.run
        )
    except (LaunchFailure, PastBound) as failure:
        raise Failure(f"setup {failure}") from None
    if ending.code or ending.timed_out:
        raise Failure(f"setup {described}", excerpt=attempt.secrets.clean(capture.excerpt()))
    attempt.note("[farm] Setup is done.")


def _run_script(
    attempt: AttemptContext,
    script: str,
    shell: Shell,
    variables: dict[str, str],
    time_limit: float,
    listener: Listener,
    *,
    is_gate: bool = False,
    run: Callable[[AttemptContext, Program, Listener], Exit] = run_with_services,
) -> tuple[Exit, str]:
    """How it ended, and that in words."""
    env = attempt.variables.for_commands | variables
    with prepared(attempt, script, shell, env, is_gate=is_gate) as ready:
        ending = run(attempt, Program(ready.argv, env, attempt.directory, time_limit), listener)
        return ending, ready.describe(ending, time_limit)
