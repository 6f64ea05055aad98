"""A command step's own work, and a gate's command."""

from pydantic import JsonValue

from farm import limits
from farm.attempts import Verdict
from farm.flows.model import CommandStep
from farm.outputs import compact
from farm.steps.environment import misfit
from farm.steps.failures import Failure, LaunchFailure
from farm.steps.scripts import quoted_line, run_script
from farm.steps.streams import Capture
from farm.steps.values import NotJson, parse_json
from farm.steps.workbench import Workbench

_RELAYFLOWS_GATE_SECONDS = 30


def run_command(step: CommandStep, bench: Workbench) -> str:
    """Run the command, note its output, and return the text that gates read."""
    findings = bench.findings
    keep = limits.OUTPUT_TAIL_BYTES if step.output is None else limits.OUTPUT_BYTES
    capture = Capture(bench.log, bench.secrets, keep)
    result = run_script(bench, step.command, step.shell, bench.input_variable(step.command), bench.time_limit, capture)
    ending, described = result.ending, result.description

    findings.exit_code = code = -1 if ending.timed_out else max(ending.code, -1)
    findings.output = {"exit_code": code, "stdout_tail": capture.stdout.tail(), "stderr_tail": capture.stderr.tail()}
    findings.excerpt = capture.excerpt()
    if ending.timed_out:
        raise Failure(described, "timeout")
    recorded = code > 0 and step.on_non_zero == "record"
    gate, passed = "exit_code:recorded" if recorded else "exit_code", recorded or code == 0
    findings.verdicts.append(Verdict(gate=gate, passed=passed, detail=described if code else ""))
    if not passed:
        raise Failure(described, "verification_failed")

    text = capture.stdout.tail(keep)
    if step.output is not None:
        if capture.stdout.size > keep:
            cause = f"stdout is {capture.stdout.size:,} bytes, and the limit for an output is {keep:,}"
            raise Failure(cause, "verification_failed")
        try:
            findings.output = parse_json(text, bench.secrets.clean)
        except NotJson as error:
            raise Failure(f"stdout {error}", "verification_failed") from None
    return text


def run_gate_command(bench: Workbench, command: str, text: str, output: JsonValue) -> str | None:
    """What is wrong, if anything."""
    upstream = bench.order.form == "relayflows"
    if upstream and "\0" in text:
        return misfit("INPUT", text)
    time_limit = _RELAYFLOWS_GATE_SECONDS if upstream else bench.time_limit
    capture = Capture(bench.log, bench.secrets)
    bench.environment.for_commands.pop("INPUT", None)  # an inherited one must not pass for a text too large to set
    try:
        variables = {"FARM_GATE_INPUT_FILE": bench.watch.write_file(text.encode())}
        variables |= bench.offer("INPUT", text, command, "FARM_GATE_INPUT_FILE")
        variables |= bench.offer("FLOWS_INPUT", compact({"output": output}), command, "FARM_GATE_INPUT_FILE")
        result = run_script(bench, command, bench.order.step.shell, variables, time_limit, capture, is_gate=True)
    except LaunchFailure as failure:
        return f"{quoted_line(bench, command)} {failure}"
    if result.ending.code == 0 and not result.ending.timed_out:
        return None
    bench.findings.excerpt = capture.excerpt()
    return f"{quoted_line(bench, command)} {result.description}"
