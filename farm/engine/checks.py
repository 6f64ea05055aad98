"""A check runs a finished step's command gates on other files. A worker sees a step whose work is done already."""

import hashlib
import re

from pydantic import JsonValue
from pydantic_core import to_json

from farm.core.json_values import compact, select
from farm.core.model.attempt import Check, Work
from farm.core.model.flow import AnyStep, CommandStep, Flow, ModelStep, SubprocessGate
from farm.core.model.roster import Needs
from farm.engine.groups import as_it_runs
from farm.engine.state import RunState, StepState

_AS_THE_STEP_HAS = (
    "id",
    "timeout_ms",
    "memory_limit",
    "cwd",
    "env",
    "shell",
    "labels",
    "sandbox",
    "secrets",
    "services",
    "protect",
)
# The variables that differ between steps which are otherwise alike.
_OF_A_VISIT = "RELAY_FLOW_"
_OF_ONE_STEP = re.compile(rf"INPUT|FARM_(STEP_ID|ATTEMPT|IDEMPOTENCY_KEY)|{_OF_A_VISIT}")


def check_of(run: RunState, step: StepState) -> Check:
    """Of a step that has passed its command gates."""
    definition, flow = as_it_runs(run, step), step.scope.flow
    gates = definition.command_gates
    if flow.options.gates_read_output and isinstance(definition, ModelStep):
        gates = tuple(it.model_copy(update={"at": it.at or ()}) for it in gates)
    bound = {name: select(run.sibling(step, it.step).output, it.path) for name, it in definition.input.items()}
    return Check(
        step=gates_step(definition, gates),
        work=(step.outcome and step.outcome.work) or Work(output=step.output, text=_text_in(step.output)),
        input=bound,
        form=flow.form,
        secrets=flow.secrets,
        tree=step.outcome.verdicts[-1].tree if step.outcome and step.outcome.verdicts else None,
    )


def gates_step(step: AnyStep, gates: tuple[SubprocessGate, ...]) -> CommandStep:
    """One that only runs these gates, as that step would."""
    kept = {name: getattr(step, name) for name in _AS_THE_STEP_HAS}
    return CommandStep(command=":", gates=gates, clean_gates=True, **kept)


def identity_of(check: Check) -> str:
    """It is the same for two checks if one run speaks for both."""
    is_its_own = any(it.at or _OF_ONE_STEP.search(it.command) for it in check.step.command_gates)
    shared = check.step.model_dump(exclude={"protect"} if is_its_own else {"id", "protect"})
    shared["env"] = sorted(it for it in check.step.env.items() if is_its_own or not it[0].startswith(_OF_A_VISIT))
    return hashlib.sha256(to_json([shared, check.form, check.secrets])).hexdigest()


def key_of(run: RunState, step: StepState) -> str:
    """The identity of its check."""
    step.check_key = step.check_key or identity_of(check_of(run, step))
    return step.check_key


def needs_of(run: RunState, owner: StepState, *, touched: bool) -> Needs:
    """Those of the gates alone, so no CLI."""
    step = check_of(run, owner).step
    return Needs.of(step, "maybe" if touched or owner.own_needs.sandbox else "never", owner.scope.flow, run.start.flow)


def runs_on_the_host(step: AnyStep) -> bool:
    """Whether any of its command gates does, even on an agent's files."""
    return any(it.sandbox is None for it in step.command_gates)


def flow_of(checks: tuple[Check, ...], **keys: object) -> Flow:
    """For a run that only makes these checks, in order. Its steps say what a worker needs for each."""
    steps = [it.step.model_copy(update={"env": {}, "cwd": None}) for it in checks]  # which may look like templates
    return Flow.model_validate({"steps": steps, **keys})


def _text_in(output: JsonValue) -> str:
    """Where an earlier release has not kept the text itself."""
    text = output.get("stdout_tail", output) if isinstance(output, dict) else output
    return text if isinstance(text, str) else compact(text)
