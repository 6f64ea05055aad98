"""What `farm check` shows of a good workflow: its nodes, and the routes from each."""

from collections.abc import Iterator
from dataclasses import dataclass

from farm.core.model.ticket import DEFAULT_ROUTE_LIMIT, END, START, Route, Workflow
from farm.core.text import printable, shortened, some_of
from farm.flows.draft import Draft
from farm.flows.forecast import forecast_of_nodes
from farm.flows.plan import PlannedStep, gates_sandboxed, mark, marked_gates, plan_of

_MOST_NODES = 200
_MOST_ROUTES = 8
_LANDING = ("pullRequest", "merge")
_WIDEST_NAME = 24
_LONGEST_TEXT = 60


@dataclass(frozen=True)
class PlannedNode:
    """Its fields are the keys of `farm check --json`."""

    id: str
    type: str
    agent: str | None
    gates: list[str]
    sandboxed: bool
    gates_sandboxed: list[bool | None]
    on_success: list[dict[str, object]]
    on_failure: list[dict[str, object]]
    flow: str | None
    steps: list[PlannedStep]
    merge: bool


def plan_of_workflow(workflow: Workflow, draft: Draft) -> list[PlannedNode]:
    """`start`, the work nodes in file order, and `end`."""
    plan, forecasts = [], {it.step.id: it for it in forecast_of_nodes(workflow.steps_and_gates)}
    for name in sorted(workflow.nodes, key=lambda name: (name != START, name == END)):
        node, written = workflow.nodes[name], draft.top["nodes"][name]
        planned = PlannedNode(
            id=name,
            type=node.type or name,
            agent=node.agent,
            gates=[gate.type for gate in step.gates] if (step := node.step or node.gates) else [],
            sandboxed=name in forecasts and forecasts[name].work,
            gates_sandboxed=gates_sandboxed(forecasts[name]) if name in forecasts else [],
            on_success=[route.model_dump() for route in node.on_success],
            on_failure=[route.model_dump() for route in node.on_failure],
            flow=written.get("flow"),
            steps=plan_of(written["child"], forecasts[name].parts) if node.step and node.step.child else [],
            merge=bool(node.pull and node.pull.merge),
        )
        plan.append(planned)
    return plan


def graph_lines(plan: list[PlannedNode]) -> list[str]:
    names = [printable(shortened(node.id, _LONGEST_TEXT)) for node in plan[:_MOST_NODES]]
    width = min(max(map(len, names)), _WIDEST_NAME)
    lines = [
        f"{'└─' if node is plan[-1] else '├─'} {name:{width}}  {printable('; '.join(_facts(node)))}".rstrip()
        for name, node in zip(names, plan, strict=False)
    ]
    if len(plan) > _MOST_NODES:
        lines.append(f"└─ ... and {len(plan) - _MOST_NODES:,} more; --json has them all")
    return lines


def _facts(node: PlannedNode) -> Iterator[str]:
    if node.id == START:
        yield _routes(node.on_success)
    elif node.id != END:
        work = f"flow {shortened(node.flow, _LONGEST_TEXT)}" if node.flow else f"agent {node.agent or ''}".strip()
        if node.type == "pullRequest":
            work = f"pull request, merged {'once green and approved' if node.merge else 'by a person'}"
        elif node.type == "merge":
            work = "merged into the base, through the queue"
        yield work + (", approved by a person" if node.type == "hitl" else "")
        if found := set(_sandboxed(node.steps)) if node.flow or node.type in _LANDING else {node.sandboxed}:
            yield mark(found.pop()) if len(found) == 1 else "partly sandboxed"
        if node.gates:
            yield f"gates: {shortened(', '.join(marked_gates(node.gates, node.gates_sandboxed, node.sandboxed)))}"
        yield f"success {_routes(node.on_success)}"
        yield f"failure {_routes(node.on_failure)}" if node.on_failure else "failure asks a person"


def _sandboxed(steps: list[PlannedStep]) -> Iterator[bool]:
    """For each program that they run."""
    for step in steps:
        yield from [step.sandboxed] if step.checkout and not step.steps else _sandboxed(step.steps)
        yield from (it for it in step.gates_sandboxed if it is not None)


def _routes(routes: list[dict[str, object]]) -> str:
    return "→ " + some_of([_route(Route.model_validate(it)) for it in routes], _MOST_ROUTES)


def _route(route: Route) -> str:
    text = shortened(route.target, _LONGEST_TEXT)
    if route.status:
        return f"{text} (from {shortened(route.status, _LONGEST_TEXT)})"
    notes = list(filter(None, (route.cause, f"limit {route.limit:,}" * (route.limit != DEFAULT_ROUTE_LIMIT))))
    return f"{text} ({', '.join(notes)})" if notes else text
