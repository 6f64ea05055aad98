"""A workflow's definition as the coordinator takes it: held to the rules, and given a repository's CLI."""

from collections.abc import Iterator
from typing import TypeVar

from pydantic import JsonValue

from farm.adapters.agents.kind import is_wrapper
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.model.flow import AnyStep, ModelStep, Options, Review
from farm.core.model.ticket import END, START, Node, Workflow
from farm.core.text import printable, quoted
from farm.flows.document import node_of
from farm.flows.flows_json import default_model
from farm.flows.format.shapes import Reading, Shape
from farm.flows.problems import Problems
from farm.flows.resolve import IDLE_MS
from farm.tickets.format.graph import route_faults, unreachable
from farm.tickets.format.values import LINE, NUDGE, TASK_CONFIG
from farm.tickets.format.workflow import WORKFLOW

_DEEPEST = 2 * limits.NESTING  # room for nested flows, and well within what the journal can read back


_Step = TypeVar("_Step", bound=AnyStep)


def objections(workflow: Workflow) -> list[str]:
    """To one that came over the API, since no loader has judged it. One that was loaded from a file has none."""
    if len(workflow.nodes) > limits.NODES:
        return [f"the workflow has more than the limit of {limits.NODES:,} nodes"]
    if _depth(workflow.model_dump(mode="json")) > _DEEPEST:
        return [f"the workflow is nested deeper than the limit of {_DEEPEST} levels"]
    top: dict[str, JsonValue] = {
        "name": workflow.name,
        "repos": list(workflow.repos),
        "taskConfig": workflow.task_config,
        "setup": {"command": workflow.setup, "inputs": list(workflow.setup_inputs)}
        if workflow.setup_inputs
        else workflow.setup,
        "secrets": list(workflow.secrets),
        "branchPrefix": workflow.branch_prefix,
        "stateLabels": workflow.state_labels.model_dump(exclude_none=True),
    }
    found = [
        message
        for key, value in top.items()
        if value is not None
        for message in _misfits(WORKFLOW.keys[key].shape, value, f'"{key}"')
    ]
    faults = list(route_faults(workflow.nodes, handoff=workflow.report == "handoff")) or unreachable(workflow.nodes)
    found += (fault.message for fault in faults)
    for name, node in workflow.nodes.items():
        found += (f"node {quoted(name)}: {message}" for message in _node_objections(name, node))
    return found + [ungated(name) for name in ungated_merges(workflow)]


def ungated_merges(workflow: Workflow) -> list[str]:
    steps = [*workflow.steps, *(it for top in workflow.steps if top.child for _, it in top.child.all_steps())]
    if any(step.command_gates for step in steps):
        return []
    return [name for name, node in workflow.nodes.items() if node.type == "merge" and not node.gates]


def ungated(name: str) -> str:
    example = "verification: {type: subprocess_gate, command: make test}"
    return f'nothing would test what {quoted(name)} merges; give it or a node before it a gate, as in "{example}"'


def _node_objections(name: str, node: Node) -> Iterator[str]:
    yield from _misfits(LINE, name, "its name")
    yield from _misfits(NUDGE, node.nudge_prompt, '"nudgePrompt"')
    yield from _misfits(TASK_CONFIG, node.task_config, '"taskConfig"')
    statuses = [route.status for route in (*node.on_success, *node.on_failure) if route.status is not None]
    if statuses and name != START:
        yield 'only the routes of "start" have a status'
    for status in (*statuses, *filter(None, [node.fallback_status])):
        yield from _misfits(LINE, status, "a status")
    step = node.step
    if any(route.cause for route in (*node.on_success, *(() if node.pull else node.on_failure))):
        yield "only the failure routes of a pullRequest or merge node have a cause"
    if name in (START, END):
        if any((node.type, node.agent, node.description, node.nudge_prompt, node.fallback_status, step, node.pull)):
            yield "nothing runs there, so it can have only a taskConfig and routes"
    elif node.type in ("pullRequest", "merge") or node.pull:
        if step or not (node.pull and node.type in ("pullRequest", "merge")):
            yield "a pullRequest or merge node has that type, its terms and no step"
        if node.gates and not node.gates.command_gates:
            yield "its gates must be commands"
    elif node.type is None or step is None:
        yield "a work node needs a type and a step"
    else:
        if step.id != name:
            yield f"its step must have the node's name as its id, not {quoted(step.id)}"
        if step.dependencies or step.when or step.for_each or step.allow_failure or step.output is not None:
            yield "its step cannot have dependencies, a condition, items, an output schema or allowFailure"
        if isinstance(step, ModelStep) and (step.type != "agent" or not node.description.strip()):
            yield "its step must be a flow, or an agent with a description"


def _misfits(shape: Shape, value: JsonValue, name: str) -> list[str]:
    problems = Problems()
    Reading(problems).read(shape, node_of(value), name)
    return [problem.message for problem in problems.in_order() if problem.severity == "error"]


def _depth(value: JsonValue) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if parts is None else 1 + max(map(_depth, parts), default=0)


def with_default_cli(workflow: Workflow, default_cli: str | None) -> Workflow:
    """Gives a repository's CLI to the steps that name none."""
    nodes = {}
    for name, node in workflow.nodes.items():
        if node.step and _lacks_a_cli(node.step):
            if not default_cli:
                raise FarmError(
                    f"the node {printable(quoted(name))} of the workflow {workflow.name} has no CLI;"
                    ' set "cli" in the workflow, or add the repository again with --cli, as in --cli claude'
                )
            node = node.model_copy(update={"step": _with_cli(node.step, default_cli, Options())})
        nodes[name] = node
    return workflow.model_copy(update={"nodes": nodes})


def _lacks_a_cli(step: AnyStep) -> bool:
    return "" in step.clis or any(map(_lacks_a_cli, step.child.steps if step.child else ()))


def _with_cli(step: _Step, cli: str, options: Options) -> _Step:
    def choice(user: ModelStep | Review) -> dict[str, object]:
        return {"cli": cli, "model": user.model or default_model(cli, options)}

    gates = (it.model_copy(update=choice(it)) if isinstance(it, Review) and not it.cli else it for it in step.gates)
    update: dict[str, object] = {"gates": tuple(gates)}
    if isinstance(step, ModelStep) and not step.cli:
        update |= choice(step) | {"idle_ms": step.idle_ms or (None if is_wrapper(cli) else IDLE_MS)}
        update["wrapped"] = step.type == "llm" and is_wrapper(cli)
    elif child := step.child:
        steps = tuple(_with_cli(inner, cli, child.options) for inner in child.steps)
        update["flow"] = child.model_copy(update={"steps": steps})
    return step.model_copy(update=update)  # type: ignore[return-value]
