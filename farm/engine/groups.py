"""Adds steps to a run: a flow's, or the items of a `forEach`. Each is blocked until its group lets it go."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import JsonValue
from pydantic_core import to_json

from farm.core import limits
from farm.core.model.evaluation import Item, Values
from farm.core.model.flow import AnyStep, Flow
from farm.core.model.roster import Needs
from farm.core.model.touched import Certainty, overlapping_a_reading_agent, touched_steps
from farm.engine.state import Group, RunState, Scope, StepState
from farm.flows.expressions.templates import OPENING, expressions_of, filled
from farm.flows.params import with_defaults


def add_steps(run: RunState, scope: Scope, parent: StepState | None, at: int) -> Group:
    first, distinct = len(run.steps), {needs: needs for needs in run.needs}
    for definition in scope.flow.steps:
        needs = _needs_of(run, definition, scope.touched[definition.id], scope.flow)
        step = _add(run, scope.prefix + definition.id, definition, scope, parent, distinct.get(needs, needs), at)
        has_templates = scope.flow.options.templates and bool(expressions_of(definition))
        step.plain = not (has_templates or definition.when or definition.for_each)
        run.keep |= dict.fromkeys(glob for glob in definition.kept if not (has_templates and OPENING in glob))
    dependents: dict[int, list[int]] = {}
    for step in run.steps[first:]:
        for dependency in step.definition.dependencies:
            dependents.setdefault(run.sibling(step, dependency).index, []).append(step.index)
            step.unmet += 1
    for index, waiting in dependents.items():
        run.steps[index].dependents = tuple(waiting)
    return Group(range(first, len(run.steps)), len(run.steps) - first)


def all_needs(run: RunState, flow: Flow, touched: dict[str, Certainty]) -> Iterator[tuple[AnyStep, Needs]]:
    """Of each step that a worker runs, in child flows too."""
    for step in flow.steps:
        if step.child:
            yield from all_needs(run, step.child, touched_steps(step.child, touched[step.id]))
        elif step.runner == "worker":
            yield step, _needs_of(run, step, touched[step.id], flow)


def _needs_of(run: RunState, step: AnyStep, touched: Certainty, holder: Flow) -> Needs:
    needs = Needs.of(step, touched, holder, run.start.flow)
    if (step.clis and run.has_default_prices) or (needs.store and run.start.snapshot_version > 1):
        needs = replace(needs, protocol=max(needs.protocol, 2))
    return Needs(protocol=needs.protocol, sandbox=needs.sandbox) if run.start.attachment else needs


def add_items(run: RunState, whole: StepState, items: Sequence[Item], at: int) -> Group:
    first = len(run.steps)
    for number, item in enumerate(items):
        step = _add(run, f"{whole.id}[{number}]", whole.definition, whole.scope, whole, whole.own_needs, at)
        step.is_item, step.plain, step.values_bytes = True, False, whole.values_bytes
        note_values(run, step, item)
    return Group(range(first, len(run.steps)), len(items))


def note_values(run: RunState, step: StepState, evaluation: Values) -> None:
    step.evaluation = evaluation
    step.values_bytes += len(to_json(evaluation.values))
    if step.definition.kept and not (step.fans_out or evaluation.skipped or evaluation.error):
        run.keep |= dict.fromkeys(as_it_runs(run, step).kept)


def top_scope(run: RunState) -> Scope:
    flow = run.start.flow
    touched = touched_steps(flow, "surely" if run.start.touched else "never")
    return Scope(
        flow, with_defaults(flow, run.start.params), touched=touched, overlapping=overlapping_a_reading_agent(flow)
    )


def scope_of_child(run: RunState, step: StepState, params: dict[str, JsonValue]) -> Scope:
    definition = as_it_runs(run, step)
    child = definition.child
    assert child
    touched = touched_steps(child, step.scope.touched[step.definition.id])
    overlapping = overlapping_a_reading_agent(child, step.definition.id in step.scope.overlapping)
    params = with_defaults(child, params)
    return Scope(child, params, f"{step.id}/", definition.env, definition.cwd, touched, overlapping)


def as_it_runs(run: RunState, step: StepState) -> AnyStep:
    """Its definition under its whole id, with its templates filled in and what it inherits."""
    definition, scope = step.definition, step.scope
    if step.evaluation and scope.flow.options.templates:
        whole = run.steps[step.parent].evaluation if step.is_item and step.parent is not None else None
        definition = filled(definition, (whole.values if whole else {}) | step.evaluation.values)
    if step.parent is None:
        return definition
    cwd = definition.cwd
    if scope.cwd and (definition.checkout != "none" or definition.child):
        cwd = f"{scope.cwd}/{cwd}" if cwd else scope.cwd
    return definition.model_copy(update={"id": step.id, "env": scope.env | definition.env, "cwd": cwd})


def too_many_steps(run: RunState, added: int) -> str | None:
    if len(run.steps) + added <= limits.RUN_STEPS:
        return None
    return f"with its {added:,} parts the run would pass the limit of {limits.RUN_STEPS:,} steps; split it into several"


def too_many_bytes(run: RunState, value: object) -> str | None:
    """A value that items share is journaled for each one that passes it to a child or puts it in a question."""
    if run.values_bytes + len(to_json(value)) <= limits.RUN_VALUES_BYTES:
        return None
    return f"the run's values would pass the limit of {limits.RUN_VALUES_BYTES:,} bytes; pass large ones in files"


def _add(
    run: RunState, id: str, definition: AnyStep, scope: Scope, parent: StepState | None, needs: Needs, at: int
) -> StepState:
    index = len(run.steps)
    # The user's own directory has no snapshots to make a copy from.
    checkout = "shared" if run.start.attachment and definition.checkout == "own" else definition.checkout
    above, rank = (parent.index, (*parent.rank, index)) if parent else (None, (index,))
    step = StepState(index, id, definition, scope, above, rank, needs, checkout, unmet=1, since=at, changed=run.size)
    run.steps.append(step)
    run.by_id[id] = step
    return step
