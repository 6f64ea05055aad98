"""A command step's own work."""

from farm import limits
from farm.attempts import Verdict
from farm.flows.model import CommandStep
from farm.steps.failures import Failure
from farm.steps.streams import Capture
from farm.steps.values import NotJson, parse_json
from farm.steps.workbench import Workbench


def run_command(step: CommandStep, bench: Workbench) -> str:
    """Run the command, note its output, and return the text that gates read."""
    findings = bench.findings
    keep = limits.OUTPUT_TAIL_BYTES if step.output is None else limits.OUTPUT_BYTES
    capture = Capture(bench.log, bench.secrets, keep)
    ending = bench.run_shell(step.command, bench.input_variable(step.command), bench.time_limit, capture)

    findings.exit_code = code = -1 if ending.timed_out else max(ending.code, -1)
    findings.output = {"exit_code": code, "stdout_tail": capture.stdout.tail(), "stderr_tail": capture.stderr.tail()}
    findings.excerpt = capture.excerpt()
    described = ending.describe(bench.time_limit)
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
