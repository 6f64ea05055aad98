"""An `llm` or `agent` step's own work."""

from pathlib import PurePath

from pydantic import JsonValue

from farm import limits
from farm.adapters.agents.conversation import Access, Request
from farm.attempts import Order, Spend
from farm.flows.model import ArtifactExists, JsonSchema, ModelStep, Review, Schema
from farm.outputs import compact
from farm.steps.artifacts import Baseline
from farm.steps.dialogue import Dialogue, find_cli
from farm.steps.failures import Failure, LaunchFailure
from farm.steps.prices import is_priced, spend_of
from farm.steps.values import NotJson, parse_json, unfenced
from farm.steps.workbench import Workbench

_SCHEMA_DEMANDS = {
    "llm": "Reply with a bare JSON value that fits this JSON Schema, with no Markdown fence and no other text:",
    "agent": "When the work is done, reply with only a JSON value that fits this JSON Schema, with no Markdown fence:",
}


def ask_model(step: ModelStep, bench: Workbench) -> str:
    """Have the step's CLI answer, note its output and spend, and return the reply."""
    path = find_cli(step.cli, bench.environment.for_cli[step.cli])
    if step.type == "llm":
        reply = _reply(_converse(path, step, bench), bench)
        bench.findings.output = reply if _schema(step) is None else _required_json(reply, bench)
        return reply
    files = Baseline(bench.directory, bench.watch.check, by_content=bench.order.form == "relayflows")
    dialogue = _converse(path, step, bench)
    reply = _reply(dialogue, bench)
    try:
        bench.findings.output = _agent_json(reply, step, bench)
    except NotJson:
        bench.findings.output = _envelope(reply, dialogue, files.changed(), bench)
    return reply


def consult(bench: Workbench, review: Review, prompt: str, schema: Schema) -> str:
    """Put a question to a gate's own agent, in a fresh conversation and read-only, and return its masked reply."""
    path = find_cli(review.cli, bench.environment.for_cli[review.cli])
    prompt = f"{prompt}\n\n{_SCHEMA_DEMANDS['agent']}\n{compact(schema)}"
    request = Request(prompt, review.model, "read", str(bench.directory), bench.environment.for_cli[review.cli])
    return _reply(_hold(path, request, bench), bench)


def _converse(path: str, step: ModelStep, bench: Workbench) -> Dialogue:
    order = bench.order
    env = bench.environment.for_cli[step.cli] | bench.input_variable()
    env |= {"RELAYFLOW_RUN_ID": order.run, "RELAYFLOW_STEP_ID": step.id, "RELAYFLOW_ATTEMPT": str(order.number)}
    narrated = order.form == "relayflows" and _schema(step) is None
    access: Access = "write" if step.type == "agent" else "none"
    request = Request(_prompt(step, order), step.model, access, str(bench.directory), env, narrated)
    return _hold(path, request, bench)


def _hold(path: str, request: Request, bench: Workbench) -> Dialogue:
    name, before = PurePath(path).name, bench.findings.spend or Spend()
    dialogue = Dialogue(path, request, bench.log, bench.secrets)
    conversation = dialogue.conversation
    try:
        ending = bench.run(dialogue.program(bench.time_limit), dialogue)
    except LaunchFailure as failure:
        raise LaunchFailure(f"{name} {failure}") from None
    finally:
        if conversation.usage:
            bench.findings.spend = before + spend_of(conversation.usage, request.model)
        bench.findings.excerpt = dialogue.excerpt()

    if ending.timed_out and (conversation.ends_by_exiting or not conversation.finished):
        raise Failure(ending.describe(bench.time_limit), "timeout")
    if cause := dialogue.failure(ending):
        raise Failure(f"{name} {cause}" + (f" ({conversation.how_to_log_in})" if conversation.unauthenticated else ""))
    if conversation.usage is None and is_priced(path, request.model):
        raise Failure(f"{name} reported no token counts, so the cost of {request.model or 'its model'} is unknown")
    return dialogue


def _reply(dialogue: Dialogue, bench: Workbench) -> str:
    reply = bench.secrets.clean(dialogue.conversation.reply or "")
    if (size := len(reply.encode())) > limits.OUTPUT_BYTES:
        raise Failure(f"the reply is {size:,} bytes, and the limit for an output is {limits.OUTPUT_BYTES:,}")
    return reply


def _schema(step: ModelStep) -> Schema | None:
    if step.output is not None:
        return step.output
    return next((gate.json_schema for gate in step.gates if isinstance(gate, JsonSchema)), None)


def _prompt(step: ModelStep, order: Order) -> str:
    parts = [step.prompt]
    if (schema := _schema(step)) is not None:
        parts.append(f"{_SCHEMA_DEMANDS[step.type]}\n{compact(schema)}")
    if order.input:
        parts.append(f"input:\n{compact(order.input)}")
    if order.feedback:
        parts.append(f"The previous attempt at this step failed. Put right what went wrong:\n{order.feedback}")
    return "\n\n".join(parts)


def _required_json(reply: str, bench: Workbench) -> JsonValue:
    try:
        return parse_json(unfenced(reply, among_prose=bench.order.form == "farm"), bench.secrets.clean)
    except NotJson as error:
        raise Failure(f"the reply {error}", "verification_failed") from None


def _agent_json(reply: str, step: ModelStep, bench: Workbench) -> JsonValue:
    """The reply as the output. Raises `NotJson` where it is to be taken as prose."""
    if bench.order.form == "farm" and step.output is not None:
        return _required_json(reply, bench)
    if bench.order.form == "farm" and _schema(step) is not None:
        return parse_json(unfenced(reply, among_prose=True), bench.secrets.clean)
    if not reply.lstrip().startswith("{"):
        raise NotJson("is not an object")
    return parse_json(reply.strip(), bench.secrets.clean)


def _envelope(reply: str, dialogue: Dialogue, changed: list[str], bench: Workbench) -> JsonValue:
    if len(changed) > limits.ARTIFACTS:
        bench.note(f"farm: {len(changed):,} files changed, and the output lists only {limits.ARTIFACTS:,}")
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
