"""What a walk has to make up for under a changed workflow, so that no new gate or approval is left behind it.

Command gates can run by themselves, on the branch as it is. For all else the ticket goes back to the node.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from farm.core.model.attempt import Check, Work
from farm.core.model.flow import CommandStep, FlowStep, ModelStep
from farm.core.model.ticket import START, Node, Terms, Workflow
from farm.engine.checks import gates_step, identity_of, runs_on_the_host
from farm.flows.expressions.templates import expressions_of
from farm.tickets.rules.delivery import delivery_of
from farm.tickets.rules.state import Walk
from farm.tickets.rules.wording import situation_of
from farm.tickets.texts import prompts

_LIMITS = {"timeout_ms", "memory_limit", "budget"}


@dataclass(frozen=True)
class Arrears:
    void: tuple[str, ...]  # the nodes whose passed gates count no more
    owed: dict[str, Check]  # by node
    back_to: str | None


def arrears(walk: Walk, terms: Terms, heading: str) -> Arrears:
    """`heading` is the node to which it would go next, or at which it stays."""
    old, new = walk.terms.workflow, terms.workflow
    void = tuple(name for name, node in old.nodes.items() if _have_changed(node, new.nodes.get(name)))
    if delivery_of(walk) == "merged":
        return Arrears(void, {}, None)
    way = _without_loops([*(it.node for it in walk.past), walk.node, heading])
    outcomes = {it.node: it.report.status for it in walk.past if it.report}
    passed = {name for name in way[:-1] if outcomes.get(name) == "success"}
    inserted = _inserted(old, new, way[0], walk.node, heading) - passed
    # The approval of the node at which it stands can still be asked for.
    missed = (
        name
        for name in new.reached_from(START)
        if name in passed | inserted
        if _needs_a_visit(None if name in inserted else old.nodes.get(name), new.nodes[name], name != walk.node)
    )
    return Arrears(void, _owed(walk, terms, void, inserted), next(missed, None))


def _without_loops(nodes: Iterable[str]) -> list[str]:
    way: list[str] = []
    for node in nodes:
        way = [*(way[: way.index(node)] if node in way else way), node]
    return way


def _inserted(old: Workflow, new: Workflow, first: str, node: str, heading: str) -> set[str]:
    """The nodes that a ticket must now pass on that way, and did not have to. A person may have skipped the others."""
    origin = first if first in new.nodes else START
    return set(new.nodes_between(origin, heading)) - {origin, node, *old.nodes_between(origin, node)}


def _needs_a_visit(old: Node | None, new: Node, counts_approval: bool) -> bool:
    if counts_approval and new.type in ("hitl", "pullRequest") and not (old and old.type == new.type):
        return True
    if isinstance(new.step, FlowStep):
        return old is None or _have_changed(old, new)
    if new.step is None:
        return False
    gained = [it for it in new.step.gates if not (old and old.step and it in old.step.gates)]
    return any(it not in new.step.command_gates or _commands(new) is None for it in gained)


def _have_changed(old: Node, new: Node | None) -> bool:
    """Whether its command gates have or, since a flow is its own gate, its flow."""
    if not (old.step and new and new.step) or type(old.step) is not type(new.step):
        return old.step is not None or bool(new and new.step)
    if isinstance(old.step, FlowStep):
        return old.step.model_dump(exclude=_LIMITS) != new.step.model_dump(exclude=_LIMITS)
    if _commands(new) is None:
        return old.step.command_gates != new.step.command_gates
    return _commands(old) != _commands(new)


def _commands(node: Node) -> CommandStep | None:
    """Its command gates as a step. None if it has none, or if only a visit can work out their expressions."""
    if not isinstance(node.step, ModelStep) or not node.step.command_gates:
        return None
    step = gates_step(node.step, node.step.command_gates)
    return None if expressions_of(step) else step


def _owed(walk: Walk, terms: Terms, void: tuple[str, ...], inserted: set[str]) -> dict[str, Check]:
    old, passed = walk.terms.workflow.nodes, {it.node: it.report for it in walk.past if it.has_succeeded}
    were_touched = {it.node: it.end.touched for it in walk.visits if it.end and it.node in passed}
    # A gate that several nodes have is kept under the first alone, and must not be lost with that one.
    lost = [it.check.step.gates for it in walk.checks.passed if it.node in void]
    known = {identity_of(it.check) for it in walk.checks.passed if it.node not in void}
    owed = {}
    for name, node in terms.workflow.nodes.items():
        step, report = _commands(node), passed.get(name)
        if step is None or not (
            name in inserted or (report and (name in void or name not in old or step.gates in lost))
        ):
            continue
        if runs_on_the_host(step) and not were_touched.get(name, True):
            continue  # it is for files that no agent has had
        env = step.env | prompts.variables(replace(situation_of(walk, name), terms=terms))
        work = Work(output=report.model_dump(mode="json"), text=report.gist) if report else Work(text="")
        check = Check(step=step.model_copy(update={"env": env}), work=work, secrets=terms.workflow.secrets)
        if (identity := identity_of(check)) not in known:
            known.add(identity)
            owed[name] = check
    return owed
