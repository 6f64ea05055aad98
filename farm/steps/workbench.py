"""Where an attempt works: its directory, variables and log, and the programs that it runs there."""

import json
import math
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from pydantic import JsonValue

from farm import limits
from farm.attempts import Agent, Order, Spend, Verdict, Work, idempotency_key
from farm.flows.model import Schema
from farm.outputs import compact
from farm.steps.environment import Environment, Inheritance, misfit
from farm.steps.failures import Failure, LaunchFailure
from farm.steps.guardian import Ending, Program, Watch
from farm.steps.liaison import Liaison
from farm.steps.pipes import Listener
from farm.steps.streams import Capture, Secrets

_RELAYFLOWS_GATE_SECONDS = 30
_CHEAP_CHECK = 10**8  # a schema's length times a value's
# With these, checking a value can take far longer than reading it.
_COSTLY_KEYWORDS = re.compile(r'"(pattern(Properties)?|\$(ref|dynamicRef|recursiveRef)|uniqueItems|unevaluated\w+)":')


class Findings:
    """What is known of an attempt so far. It goes into the outcome however the attempt ends."""

    def __init__(self) -> None:
        self.output: JsonValue = None
        self.exit_code: int | None = None
        self.excerpt = ""
        self.verdicts: list[Verdict] = []
        self.made: tuple[str, ...] = ()
        self.spend: Spend | None = None  # of the step's agent and its gates' together
        self.agent: Agent | None = None
        self.heard = 0
        self.work: Work | None = None


class Workbench:
    def __init__(self, order: Order, watch: Watch, log: Callable[[str], None], liaison: Liaison | None = None) -> None:
        self.order = order
        self.watch = watch
        self.liaison = liaison or Liaison()
        self.findings = Findings()
        self.kept_files = True  # false where what `order.previous` did is not in this checkout
        self.state_of_files = ""  # for the agent, where the kept files are not quite as `order.previous` left them
        self.secrets = Secrets()
        self.time_limit = order.step.timeout_ms / 1000 if order.step.timeout_ms else math.inf
        self._log = log
        self._in_mid_line = False

    def prepare(self, checkout: Path, inheritance: Inheritance) -> None:
        order, step = self.order, self.order.step
        if order.input_error:
            raise Failure(order.input_error, retryable=False)
        self.top, self.directory = checkout, checkout if step.cwd is None else _inside(checkout, step.cwd)
        self._input = compact(order.input)
        own = step.env | {
            "PWD": str(self.directory),
            "FARM_RUN_ID": order.run,
            "FARM_STEP_ID": step.id,
            "FARM_ATTEMPT": str(order.number),
            "FARM_IDEMPOTENCY_KEY": idempotency_key(order.run, step.id),
            "FARM_INPUT_FILE": self.watch.write_file(self._input.encode(), ".json"),
        }
        for name, value in own.items():
            if cause := misfit(name, value):
                raise LaunchFailure(f"could not be started: {cause}", retryable=False)
        self.inheritance = inheritance
        self.environment = Environment(inheritance, own, step.clis, order.secrets)
        self.secrets = self.environment.secrets

    def log(self, text: str) -> None:
        """Log text that is masked already."""
        self._in_mid_line = not text.endswith("\n")
        self._log(text)

    def note(self, line: str) -> None:
        """Log a line of its own."""
        self.log(("\n" if self._in_mid_line else "") + self.secrets.clean(line) + "\n")

    def input_variable(self, command: str = "") -> dict[str, str]:
        return self._offer("FLOWS_INPUT", self._input, command, "FARM_INPUT_FILE") if self.order.input else {}

    def run(self, program: Program, listener: Listener) -> Ending:
        ending = self.watch.run(program, listener)
        if ending.survivors:
            self.note("[farm] the step left processes that this worker cannot end")
        return ending

    def run_shell(self, command: str, variables: dict[str, str], time_limit: float, listener: Listener) -> Ending:
        script = command.encode()
        if len(script) >= limits.ARGUMENT_BYTES:
            command = f". {shlex.quote(self.watch.write_file(script, '.sh'))}"
        env = self.environment.for_commands | variables
        return self.run(Program(["/bin/sh", "-c", command], env, self.directory, time_limit), listener)

    def run_gate_command(self, command: str, text: str, output: JsonValue) -> str | None:
        upstream = self.order.form == "relayflows"
        if upstream and "\0" in text:
            return misfit("INPUT", text)
        time_limit = _RELAYFLOWS_GATE_SECONDS if upstream else self.time_limit
        capture = Capture(self.log, self.secrets)
        self.environment.for_commands.pop("INPUT", None)  # an inherited one must not pass for a text too large to set
        try:
            variables = {"FARM_GATE_INPUT_FILE": self.watch.write_file(text.encode())}
            variables |= self._offer("INPUT", text, command, "FARM_GATE_INPUT_FILE")
            variables |= self._offer("FLOWS_INPUT", compact({"output": output}), command, "FARM_GATE_INPUT_FILE")
            ending = self.run_shell(command, variables, time_limit, capture)
        except LaunchFailure as failure:
            return f"{self._quoted(command)} {failure}"
        if ending.code == 0 and not ending.timed_out:
            return None
        self.findings.excerpt = capture.excerpt()
        return f"{self._quoted(command)} {ending.describe(time_limit)}"

    def check_schema(self, schema: Schema, value: JsonValue) -> str | None:
        rules, data = compact(schema), compact(value)
        if len(rules) * len(data) < _CHEAP_CHECK and not _COSTLY_KEYWORDS.search(rules):
            from farm.steps.schemas import mismatch

            return mismatch(schema, value)
        # A thread cannot be stopped, and a backtracking pattern would hold up the heartbeats too.
        question = self.watch.write_file(f"[{rules},{data}]".encode(), trusted=True)
        argv = [sys.executable, "-Pm", "farm.steps.schemas", question]
        env = {name: os.environ[name] for name in os.environ if name.startswith(("PYTHON", "LD_", "HOME"))}
        capture = Capture(lambda _: None, Secrets(), keep=limits.INPUT_BYTES)
        ending = self.run(Program(argv, env, Path("/"), limits.SCHEMA_CHECK_SECONDS, trusted=True), capture)
        if ending.code:
            self.findings.excerpt = capture.excerpt()
            return f"the check against the schema {ending.describe(limits.SCHEMA_CHECK_SECONDS)}"
        complaint: str | None = json.loads(capture.stdout.tail(limits.INPUT_BYTES))
        return complaint

    def _offer(self, name: str, value: str, command: str, file_variable: str) -> dict[str, str]:
        """The variable, if it fits. A command that plainly counts on it is not left to read nothing."""
        if not (cause := misfit(name, value)):
            return {name: value}
        if re.search(rf"\b{name}\b", command) and file_variable not in command:
            remedy = f"read the file named by ${file_variable} instead"
            raise LaunchFailure(f"could not be started: {cause}; {remedy}", retryable=False)
        return {}

    def _quoted(self, command: str) -> str:
        first, _, rest = self.secrets.clean(command).strip().partition("\n")
        return f"`{first[:120]}{' ...' if rest or first[120:] else ''}`"


def _inside(root: Path, cwd: str) -> Path:
    if "\0" in cwd or not os.path.isdir(root / cwd):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise LaunchFailure(f"cwd {cwd} is not a directory in the checkout")
    if not (directory := (root / cwd).resolve()).is_relative_to(root):
        raise LaunchFailure(f"cwd {cwd} leads outside the checkout")
    return directory
