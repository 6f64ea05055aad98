"""An `llm` or `agent` step's own work, and the questions that gates put to agents."""

import socket
import time
from dataclasses import replace

from pydantic import JsonValue

from farm import limits
from farm.adapters.agents.conversation import Request
from farm.adapters.agents.registry import is_wrapper
from farm.attempts import Agent
from farm.flows.model import ArtifactExists, ModelStep, Review, Schema
from farm.outputs import compact
from farm.steps import prompts
from farm.steps.artifacts import Baseline
from farm.steps.dialogue import Dialogue
from farm.steps.environment import misfit
from farm.steps.failures import Failure
from farm.steps.profiles import ProfiledDialogue, ProfileRefused, as_its_profile
from farm.steps.prompts import schema_of
from farm.steps.reporting import take_report
from farm.steps.supervision import SupervisedDialogue
from farm.steps.values import NotJson, parse_json, unfenced
from farm.steps.workbench import Workbench
from farm.wording import some_of

_LOGGED_FILES = 20


def ask_model(step: ModelStep, bench: Workbench) -> str:
    """Have the step's CLI answer, note its output and spend, and return the reply."""
    if step.type == "llm":
        reply = _reply(_converse(step, bench), bench)
        bench.findings.output = reply if schema_of(step) is None else _required_json(reply, bench)
        return reply
    files = Baseline(bench.directory, bench.watch.check, by_content=bench.order.form == "relayflows")
    deadline = time.monotonic() + bench.time_limit
    dialogue = as_its_profile(step, bench, _converse)
    reply = take_report(step, dialogue, bench, deadline) if step.report else _reply(dialogue, bench)
    if changed := files.changed():
        bench.note(f"[farm] the agent wrote {some_of(changed, _LOGGED_FILES)}")
    if step.report:
        return reply
    try:
        bench.findings.output = _agent_json(reply, step, bench)
    except NotJson:
        bench.findings.output = _envelope(reply, dialogue, changed, bench)
    return reply


def consult(bench: Workbench, review: Review, prompt: str, schema: Schema) -> str:
    """Put a question to a gate's own agent, in a fresh conversation and read-only, and return its masked reply."""
    prompt, env = f"{prompt}\n\n{prompts.demand(schema)}", _variables(review.cli, bench)
    request = Request(prompt, review.model, "read", str(bench.directory), env, args=review.args, schema=schema)
    request = replace(request, wake_context=bench.order.wake_context)
    dialogue = SupervisedDialogue(review.cli, request, bench, role="reviewer")
    dialogue.hold()
    return _reply(dialogue, bench)


def _converse(step: ModelStep, bench: Workbench, profile: tuple[str, ...] = ()) -> ProfiledDialogue:
    order, schema = bench.order, schema_of(step)
    request = Request(
        prompts.opening(step, order, kept_files=bench.kept_files, state_of_files=bench.state_of_files),
        step.model,
        prompts.access_of(step),
        str(bench.directory),
        _variables(step.cli, bench),
        with_narration=order.form == "relayflows" and schema is None,
        args=step.args,
        schema=schema,
        wake_context=order.wake_context,
    )
    if agent := _resumable(step, bench):
        prompt = prompts.resumption(step, order, bench.state_of_files)
        resumed = replace(request, prompt=prompt, resume=agent.conversation, totals=agent.totals)
        dialogue = ProfiledDialogue(step.cli, resumed, bench, profile)
        try:
            dialogue.hold()
            return dialogue
        except ProfileRefused:
            raise
        except Failure as failure:
            if dialogue.used_tokens or dialogue.trouble or failure.reason != "worker_error":
                raise
            bench.note("[farm] the conversation could not be resumed, so a new one starts")
    dialogue = ProfiledDialogue(step.cli, request, bench, profile)
    dialogue.hold()
    return dialogue


def _resumable(step: ModelStep, bench: Workbench) -> Agent | None:
    agent = bench.order.previous.agent if bench.order.previous and bench.kept_files else None
    if not (agent and agent.conversation and agent.answered) or step.type == "llm":
        return None
    here = (step.cli, socket.gethostname(), str(bench.directory))
    return agent if (agent.cli, agent.host, agent.directory) == here else None


def _variables(cli: str, bench: Workbench) -> dict[str, str]:
    order = bench.order
    names = {"RELAYFLOW_RUN_ID": order.run, "RELAYFLOW_STEP_ID": order.step.id, "RELAYFLOW_ATTEMPT": str(order.number)}
    return bench.environment.for_cli[cli] | bench.input_variable() | names | _wake_variable(cli, bench)


def _wake_variable(cli: str, bench: Workbench) -> dict[str, str]:
    if bench.order.wake_context is None or is_wrapper(cli):
        return {}
    name, context = "RELAYFLOW_WAKE_CONTEXT", compact(bench.order.wake_context)
    if cause := misfit(name, context):
        context = compact({"wake_context_file": bench.watch.write_file(context.encode(), ".json")})
        bench.note(f"[farm] {cause}, so it names a file that holds the wake context")
    return {name: context}


def _reply(dialogue: Dialogue, bench: Workbench) -> str:
    reply = bench.secrets.clean(dialogue.conversation.reply or "")
    if (size := len(reply.encode())) > limits.OUTPUT_BYTES:
        raise Failure(f"the reply is {size:,} bytes, and the limit for an output is {limits.OUTPUT_BYTES:,}")
    return reply


def _required_json(reply: str, bench: Workbench) -> JsonValue:
    try:
        return parse_json(unfenced(reply, among_prose=bench.order.form == "farm"), bench.secrets.clean)
    except NotJson as error:
        raise Failure(f"the reply {error}", "verification_failed") from None


def _agent_json(reply: str, step: ModelStep, bench: Workbench) -> JsonValue:
    """The reply as the output. Raises `NotJson` where it is to be taken as prose."""
    if bench.order.form == "farm" and step.output is not None:
        return _required_json(reply, bench)
    if bench.order.form == "farm" and schema_of(step) is not None:
        return parse_json(unfenced(reply, among_prose=True), bench.secrets.clean)
    if not reply.lstrip().startswith("{"):
        raise NotJson("is not an object")
    return parse_json(reply.strip(), bench.secrets.clean)


def _envelope(reply: str, dialogue: Dialogue, changed: list[str], bench: Workbench) -> JsonValue:
    if len(changed) > limits.ARTIFACTS:
        bench.note(f"[farm] {len(changed):,} files changed, and the output lists only {limits.ARTIFACTS:,}")
        named = {gate.path for gate in bench.order.step.gates if isinstance(gate, ArtifactExists)}
        changed = sorted(sorted(changed, key=lambda path: (path not in named, path.count("/")))[: limits.ARTIFACTS])
    envelope: dict[str, JsonValue] = {
        "exit_code": 0,
        "stdout_tail": reply,
        "stderr_tail": dialogue.stderr.tail(),
        "artifacts": [bench.secrets.clean(path) for path in changed],
    }
    usage = dialogue.conversation.usage
    return envelope | ({"tokens_input": usage.tokens_in, "tokens_output": usage.tokens_out} if usage else {})
