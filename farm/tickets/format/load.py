"""From a workflow file to the model, with its errors, and warnings for what it may say but hardly means."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from farm.adapters.agents.kind import is_key, is_wrapper
from farm.client.preflight import Drafts, check_local_mounts
from farm.core.model.flow import CommandStep
from farm.core.model.pull_request import PullTerms
from farm.core.model.ticket import DEFAULT_ROUTE_LIMIT, END, START, Node, Route, RouteResult, Ticket, Workflow
from farm.core.text import Speller, either, quoted
from farm.flows.checks.expressions import BAD_EXPRESSION, Mentions
from farm.flows.checks.grants import check_grants
from farm.flows.checks.secrets import check_secret_uses
from farm.flows.checks.services import check_services
from farm.flows.children import with_children
from farm.flows.document import Document, read_document
from farm.flows.draft import Draft, complete_steps
from farm.flows.flows_json import choose_clis, located
from farm.flows.forecast import forecast_of_nodes
from farm.flows.format.dialect import Dialect
from farm.flows.format.setup import setup_fields
from farm.flows.format.shapes import Entry, Reading
from farm.flows.problems import FlowError, Place, Problem, Problems, Severity
from farm.flows.resolve import resolve_steps
from farm.tickets.format.definitions import ungated, ungated_merges
from farm.tickets.format.graph import ROUTE_KEYS, Fault, dead_ends, route_faults, unreachable
from farm.tickets.format.other_files import NOT_A_WORKFLOW, redirection
from farm.tickets.format.values import settings_of
from farm.tickets.format.workflow import MERGE, WORKFLOW, lands

_TICKET_FIELDS = (*(name for name, it in Ticket.model_fields.items() if not it.exclude), "repo", "branch", "node")
_SET_FOR_EACH_VISIT = frozenset(
    f"RELAY_FLOW_{name}"
    for name in ("HOME", "RUN_ID", "WORKFLOW", "REPO", "TICKET", "NODE", "NODE_TYPE", "NUDGE_PROMPT", "NEXT_STEPS_JSON")
)


def load_workflow(path: Path) -> tuple[Workflow, list[Problem]]:
    """The workflow and its warnings. Raises `FlowError`. A step without a CLI has "" until `with_default_cli`."""
    problems = Problems()
    document = read_document(path, problems)
    if document and "steps" in document.root.entries and "nodes" not in document.root.entries:
        remedy = 'run it with "farm run FILE", or let a workflow\'s node run it with "flow: FILE"'
        problems.error(document.root, f"this file is a flow, not a ticket workflow; {remedy}", NOT_A_WORKFLOW)
    elif document and (other := redirection(document.root)):
        raise FlowError([other])
    elif document:
        workflow = workflow_of(judge(path, document, problems, "error"), problems)
        if workflow and not problems.failed:
            return workflow, problems.in_order()
    raise FlowError(problems.in_order())


def judge(path: Path, document: Document, problems: Problems, severity: Severity) -> Drafts:
    """The workflow's draft, then those of its nodes' flows. What `flows.json` could mend comes at `severity`."""
    drafts = with_children(_workflow_draft(path, document, problems), problems, has_ticket=True)
    _check_expressions(drafts, problems)
    cli = located(drafts[0].top.get("cli", ""), path.parent.resolve()) if drafts else ""
    return {draft: choose_clis(draft, problems, severity, last_resort=cli) for draft in drafts}


def workflow_of(drafts: Drafts, problems: Problems) -> Workflow | None:
    """None for drafts with errors. It may still have those that only its resolved steps can show."""
    check_local_mounts(drafts, problems)
    if problems.failed:
        return None
    workflow = _resolved(draft := next(iter(drafts)), drafts)
    for name in ungated_merges(workflow):
        problems.error(draft.top["nodes"].node.key(name), ungated(name))
    check_grants(draft, workflow.steps_and_gates, problems)
    check_services(draft, forecasts := forecast_of_nodes(workflow.steps_and_gates), problems)
    check_secret_uses(draft, forecasts, is_key, problems)
    return workflow


def _resolved(draft: Draft, drafts: Drafts) -> Workflow:
    top, steps = draft.top, {step["id"]: step for step in resolve_steps(draft, drafts, is_wrapper)}
    return Workflow.model_validate(
        {
            "name": top["name"],
            "repos": top["repos"],
            "task_config": settings_of(top),
            "nodes": {name: _node(node, steps.get(name), top) for name, node in top["nodes"].items()},
            **setup_fields(top),
            "secrets": top.get("secrets", ()),
            "budget": top.get("budget"),
            "priority": top.get("priority", "normal"),
            "max_tickets": top.get("maxTickets"),
            "report": top.get("report", "labelled"),
            "mailboxes": top.get("mailboxes", True),
            "branch_prefix": top.get("branchPrefix"),
            "state_labels": top.get("stateLabels", {}),
        }
    )


def _node(node: Entry, step: dict[str, Any] | None, top: Entry) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "task_config": settings_of(node),
        "on_success": _routes_of(node, "success"),
        "on_failure": _routes_of(node, "failure"),
    }
    if pull := _pull_terms_of(node):
        fields |= {"type": node["type"], "pull": pull, "fallback_status": node.get("fallbackStatus")}
        return fields | {
            "gates": step and step | {"clean_gates": True},
            "delete_branch": node.get("deleteBranch", False),
        }
    if step is None:
        return fields
    profile = None if "flow" in node else node.get("profile", top.get("defaults", {}).get("profile"))
    return fields | {
        "type": node["nodeType"],
        "agent": node.get("profile") or node.get("agent") or profile,
        "description": node["work"],
        "nudge_prompt": node.get("nudgePrompt", ""),
        "fallback_status": node.get("fallbackStatus"),
        "step": step | {"profile": profile},
    }


def _workflow_draft(path: Path, document: Document, problems: Problems) -> Draft | None:
    """That of a flow whose steps are the work nodes."""
    document.merge(problems)
    reading = Reading(problems)
    if (top := reading.read(WORKFLOW, document.root, "a workflow file")) is None:
        return None
    top.excused.add("params")  # `_check_expressions` says that there are none
    nodes = top.get("nodes", {})
    steps = [_as_a_step(name, node) for name, node in nodes.items() if name not in (START, END) and not lands(node)]
    steps += (_gates_as_a_step(name, node, problems) for name, node in nodes.items() if _has_gates_for_merging(node))
    for holder in (*steps, *filter(None, [top.get("defaults")])):
        _tell_profile_from_agent(holder, top, problems)
    mentions = Mentions(top, reading)
    if (size := complete_steps(steps, top, mentions, reading)) is None:
        return None
    if "nodes" in top:
        _check_graph(top, problems)
    _check_nodes(top, problems)
    return Draft(path, Dialect(), top, steps, [], mentions.uses, *size)


def _routes_of(node: Entry, outcome: RouteResult) -> tuple[Route, ...]:
    return tuple(Route.model_validate(route) for route in _good_routes(node, outcome))


def _pull_terms_of(node: Entry) -> PullTerms | None:
    written = {name: node[key] for name in PullTerms.model_fields if (key := to_camel(name)) in node}
    if node.get("type") == MERGE:
        written["merge"] = True
    if "checks" in written:
        written["checks"] = list(filter(None, written["checks"]))
    return PullTerms.model_validate(written) if lands(node) else None


def _good_routes(node: Entry, outcome: RouteResult) -> list[Entry]:
    return [route for route, _ in node.each(ROUTE_KEYS[outcome]) if "target" in route]


def _as_a_step(name: str, node: Entry) -> Entry:
    node["work"] = "\n\n".join(node[key].strip() for key in ("description", "instruction") if key in node)
    node["nodeType"] = node.get("type", "agent")
    node.update(id=name, type="flow" if "flow" in node.nodes else "agent", instruction="")
    node.nodes.pop("instruction", None)  # it is prose, so no expressions are sought in it
    return node


def _has_gates_for_merging(node: Entry) -> bool:
    return lands(node) and bool(node.get("verification"))


def _gates_as_a_step(name: str, node: Entry, problems: Problems) -> Entry:
    """A command that is never run, so that its gates get the workflow's defaults, sandbox and services."""
    for gate in (it for it in node["verification"] if it["type"] != "subprocess_gate"):
        problems.error(gate.node, 'only a gate of "type: subprocess_gate" can judge a merged tree, which has no output')
    step = Entry(node.node)
    step.update(id=name, type=CommandStep.model_fields["type"].default, command=":", verification=node["verification"])
    step.nodes["verification"] = node.nodes["verification"]
    return step


def _tell_profile_from_agent(holder: Entry, top: Entry, problems: Problems) -> None:
    """A name that `agents` lacks is the CLI's own, and has no say in which CLI runs."""
    declared = top["agents"].nodes if "agents" in top else {}
    if "agent" in holder and holder["agent"] not in declared:
        name, place = holder.pop("agent"), holder.nodes.pop("agent")
        holder["profile"] = name
        if hint := Speller(declared).hint(name):
            problems.warn(
                place, f'{quoted(name)} is not in "agents", so it names a profile of the CLI{hint}', "profile"
            )


def _check_graph(top: Entry, problems: Problems) -> None:
    nodes: Entry = top["nodes"]
    entries: dict[str, Entry] = {name: nodes.get(name, Entry(written)) for name, written in nodes.nodes.items()}
    graph = {
        name: Node(
            on_success=_routes_of(node, "success"), on_failure=_routes_of(node, "failure"), pull=_pull_terms_of(node)
        )
        for name, node in entries.items()
        if name and "\0" not in name
    }
    # What could not be read has had its error, and its absence gets no second one.
    unread = {
        (name, outcome)
        for name, node in entries.items()
        for outcome, key in ROUTE_KEYS.items()
        if name not in nodes or key in node.excused or (key in node.nodes and not _all_read(node, key))
    }

    def place(fault: Fault) -> Place:
        if fault.node is None:
            return top.node.key("nodes")
        node = entries[fault.node]
        if fault.outcome and fault.route is not None:
            return _good_routes(node, fault.outcome)[fault.route].nodes["target"]
        if fault.outcome and ROUTE_KEYS[fault.outcome] in node.nodes:
            return node.node.key(ROUTE_KEYS[fault.outcome])
        return nodes.node.key(fault.node)

    handoff = top.get("report") == "handoff" or ("report" in top.nodes and "report" not in top)
    faults = [
        fault
        for fault in route_faults(graph, handoff=handoff)
        if fault.route is not None or (fault.node, fault.outcome) not in unread
    ]
    if not unread and not any(it.node in (None, START) or it.route is not None for it in faults):
        faults += unreachable(graph)
    for fault in faults:
        problems.error(place(fault), fault.message)
    for fault in () if faults or unread else dead_ends(graph):
        problems.warn(place(fault), fault.message, "end_unreachable")


def _all_read(node: Entry, key: str) -> bool:
    return key in node and all(route and "target" in route for route in node[key])


def _check_expressions(drafts: list[Draft], problems: Problems) -> None:
    speller = Speller(_TICKET_FIELDS)
    for use in (use for draft in drafts for use in draft.uses):
        for field in sorted(use.analysis.ticket.difference(_TICKET_FIELDS)):
            advice = speller.hint(field) or f"; use {either(_TICKET_FIELDS)}"
            problems.error(use.place, f"a ticket has no {quoted(field)}{advice}", BAD_EXPRESSION)
    for use in (use for draft in drafts[:1] for use in draft.uses):
        for name in sorted(use.analysis.variables & {"params", "steps"}):
            problems.error(use.place, f'a workflow has no "{name}"; its expressions read "ticket"', BAD_EXPRESSION)


def _check_nodes(top: Entry, problems: Problems) -> None:
    for place, message in _idle_settings(top):
        problems.warn(place, message, "no_effect")
    for name, node in top.get("nodes", {}).items():
        if lands(node):
            merges = node.get("merge") or node.get("type") == MERGE
            for key in (it for it in ("mergeMethod", "verification") if it in node and not merges):
                problems.warn(node.node.key(key), f'"{key}" has no effect without "merge: true"', "no_effect")
        elif name not in (START, END):
            _check_failure_routes(name, node, problems)
            for place, message in _idle_keys(node):
                problems.warn(place, message, "no_effect")


def _check_failure_routes(name: str, node: Entry, problems: Problems) -> None:
    routes = _good_routes(node, "failure")
    for route in (route for route in routes if route["target"] == END and "flow" not in node):
        message = f'after a failure of {quoted(name)} that goes to "end", a person must say whether to close the ticket'
        problems.warn(route.nodes["target"], message, "failure_ends")
    key, what = ("flow", "the flow") if "flow" in node else ("verification", "a gate")
    if node.get(key) and not problems.failed and all(route["target"] == END for route in routes):
        message = (
            f"when {what} of {quoted(name)} fails, a person is asked, since unchecked work never ends a walk;"
            f' to try again instead, add {{target: {quoted(name)}}} to "onFailure"'
        )
        problems.warn(node.nodes[key], message, "gate_without_route")


def _idle_keys(node: Entry) -> Iterator[tuple[Place, str]]:
    for outcome, key in ROUTE_KEYS.items():
        first: dict[str, Entry] = {}
        for route in _good_routes(node, outcome):
            limit = first.setdefault(route["target"], route).get("limit", DEFAULT_ROUTE_LIMIT)
            if route.get("limit", limit) != limit:
                yield route.nodes["limit"], f"this limit has no effect: the first route to that node has {limit}"
        if "flow" in node and len(first) > 1 and END not in (first if key == "onFailure" else ()):
            yield node.node.key(key), f'a flow cannot choose, so only the first route of "{key}" is ever taken'
    for variable in _SET_FOR_EACH_VISIT.intersection(node.get("env", ())):
        yield node["env"].nodes[variable], f"{quoted(variable)} has no effect here: farm sets it for each visit"


def _idle_settings(top: Entry) -> Iterator[tuple[Place, str]]:
    for name, holder in ((None, top), *top.get("nodes", {}).items()):
        if not (config := holder.get("taskConfig")):
            continue
        if name is not None and "filters" in config:
            message = '"filters" has no effect on a node; those at the top of the workflow choose its tickets'
            yield config.node.key("filters"), message
        if name in (START, END) and config.get("assignee"):
            yield config.node.key("assignee"), f'"assignee" has no effect on "{name}", which has no mailbox'
        transition = config.get("transitionTo", {})
        has_none = name in (START, END) or lands(holder) or top.get("mailboxes") is False
        if transition.get("taskStatus") and has_none:
            yield transition.node.key("taskStatus"), '"taskStatus" has no effect where there is no mailbox'
