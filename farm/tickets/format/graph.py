"""The rules of a workflow's graph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from farm.core.model.ticket import END, START, Node, RouteResult
from farm.core.text import Speller, quoted

ROUTE_KEYS: dict[RouteResult, str] = {"success": "onSuccess", "failure": "onFailure"}

Graph = Mapping[str, Node]


@dataclass(frozen=True)
class Fault:
    """With as much of its place as it has."""

    message: str
    node: str | None = None
    outcome: RouteResult | None = None
    route: int | None = None


def route_faults(nodes: Graph, *, handoff: bool) -> Iterator[Fault]:
    speller = Speller(nodes)
    for name, example in ((START, "{onSuccess: [{target: NODE}]}"), (END, "{}")):
        if name not in nodes:
            yield Fault(f'"nodes" needs "{name}", as in "{name}: {example}"')
    for name, node in nodes.items():
        for outcome, key in ROUTE_KEYS.items():
            routes = node.routes(outcome)
            if name == END or (name, outcome) == (START, "failure"):
                if routes:
                    yield Fault(f'"{name}" cannot have "{key}" routes; remove them', name, outcome)
                continue
            # A hand-off or a pull request can always ask for a person, so it needs no way back.
            if not routes and not ((handoff or node.pull) and outcome == "failure"):
                example = f"[{{target: {quoted(name) if outcome == 'failure' else 'NODE'}}}]"
                yield Fault(f'the node {quoted(name)} needs a route under "{key}", such as {example}', name, outcome)
            for number, route in enumerate(routes):
                if route.target == START:
                    yield Fault('no route may lead to "start"; name a work node', name, outcome, number)
                elif route.target not in nodes and route.target != END:
                    message = f"{quoted(name)} has a route to the unknown node {quoted(route.target)}"
                    yield Fault(message + speller.hint(route.target), name, outcome, number)
        if node.pull:
            yield from _pull_faults(name, nodes)
    if START in nodes:
        yield from _entry_faults(nodes[START])


def _pull_faults(name: str, nodes: Graph) -> Iterator[Fault]:
    node, causes = nodes[name], set()
    for number in range(1, len(node.on_success)):
        yield Fault('a merge cannot choose, so "onSuccess" takes one route', name, "success", number)
    for outcome in ROUTE_KEYS:
        for number, route in enumerate(node.routes(outcome)):
            if route.target in nodes and nodes[route.target].pull:
                yield Fault("this route would change nothing; lead it to a node that works", name, outcome, number)
    for number, route in enumerate(node.on_failure):
        if route.target == END:
            message = "this would close the ticket with its work unmerged; lead it to a work node, or leave it out"
            yield Fault(message, name, "failure", number)
        if route.cause in causes:
            which = f"for the cause {route.cause}" if route.cause else 'without a "cause"'
            yield Fault(f"{quoted(name)} has a route {which} already; give each its own cause", name, "failure", number)
        causes.add(route.cause)


def _entry_faults(start: Node) -> Iterator[Fault]:
    taken: set[str] = set()
    for number, route in enumerate(start.on_success):
        if (status := (route.status or "").casefold()) in taken:
            message = '"start" can have only one route without a "status"; give this one a status or remove it'
            if route.status:
                message = f'"start" has a route for the status {quoted(route.status)} already; letter case is ignored'
            yield Fault(message, START, "success", number)
        taken.add(status)


def unreachable(nodes: Graph) -> Iterator[Fault]:
    reached = _reached(START, {name: _targets(node) for name, node in nodes.items()})
    for name in (name for name in nodes if name not in reached):
        remedy = "add a route to it" + ("" if name == END else " or remove it")
        yield Fault(f'the node {quoted(name)} cannot be reached from "start"; {remedy}', name)


def dead_ends(nodes: Graph) -> Iterator[Fault]:
    sources = defaultdict(list)
    for name, node in nodes.items():
        for target in _targets(node):
            sources[target].append(name)
    finishing = _reached(END, sources)
    for name in (name for name in nodes if name not in finishing):
        message = f'no routes lead from {quoted(name)} to "end", so a ticket there loops until a person steps in'
        yield Fault(message, name)


def _targets(node: Node) -> list[str]:
    return [route.target for route in (*node.on_success, *node.on_failure)]


def _reached(origin: str, edges: Mapping[str, Iterable[str]]) -> set[str]:
    reached, waiting = {origin}, [origin]
    while waiting:
        new = set(edges.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new
    return reached
