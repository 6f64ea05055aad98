"""Everything a worker needs for one attempt, gathered from the run's state."""

from itertools import islice, takewhile

from pydantic import JsonValue
from pydantic_core import to_json

from farm.core import limits
from farm.core.json_values import NoSuchPath, select
from farm.core.model.attempt import Check, Files, Merge, Message, Order, Previous, SharedBudget
from farm.core.model.flow import CommandStep, ModelStep, Sandbox
from farm.core.sandbox_wording import refusals
from farm.engine.budget import default_price_for
from farm.engine.checks import check_of
from farm.engine.groups import as_it_runs
from farm.engine.resumption import files_of
from farm.engine.sandbox_use import summed
from farm.engine.state import RunState, StepState

_OPEN_STEPS = 100
_A_PERSONS_CHANGES = "A person has changed this step's files by hand. Build on those changes, and do not undo them."


def order_for(run: RunState, token: str, shared_budgets: tuple[SharedBudget, ...] = ()) -> Order:
    attempt = run.open[token]
    step = run.steps[attempt.step]
    if step.check:
        return _order_to_check(run, token, check_of(run, run.by_id[step.check.gates_of]))
    if run.start.checks:
        return _order_to_check(run, token, run.start.checks[step.index])
    input, input_error = _bound_input(run, step)
    definition = as_it_runs(run, step)
    assert isinstance(definition, CommandStep | ModelStep)
    alike = list(takewhile(lambda kind: kind == step.rate_limits[-1], reversed(step.rate_limits)))
    return Order(
        token=token,
        run=run.id,
        form=step.scope.flow.form,  # which a worker of protocol 1 needs; later ones take their `options` from it
        step=definition,
        number=len(step.taken) + 1,
        files=_files(run, step),
        input=input,
        input_error=input_error,
        exit_codes={id: run.sibling(step, id).exit_code for id in definition.green_ids},
        feedback=_feedback(step),
        refused=refusals(summed(it.sandbox for it in step.taken)) or None,
        made=() if step.reset else step.made,
        # Under `farm run` every step inherits them all anyway, so all must be masked.
        secrets=run.secrets if run.start.attachment else step.scope.flow.secrets,
        touched=attempt.touched,
        allowance=attempt.allowance,
        shared_budgets=shared_budgets,
        default_price=default_price_for(run, step),
        messages=messages_of(step),
        previous=_previous(step),
        wake_context=_wake_context(run) if run.start.event and definition.clis else None,
        refusals=len(alike),
        refusal=alike[0] if alike else None,
        reset=step.reset and not step.merging,
        traced=run.start.traced,
    )


def _order_to_check(run: RunState, token: str, check: Check) -> Order:
    attempt = run.open[token]
    return Order(
        token=token,
        run=run.id,
        form=check.form,
        step=check.step,
        number=1,
        files=_files(run, run.steps[attempt.step]),
        input=check.input,
        secrets=check.secrets,
        touched=attempt.touched,
        previous=Previous(token=token, ending="", saved=True, work=check.work),
        traced=run.start.traced,
    )


def order_by_hand(run: RunState, step: StepState, *, with_setup: bool = True) -> Order:
    """For `farm shell`: a command with no guards or gates, on the files that the step left.

    It runs on a person's machine, so an agent's files get a sandbox whatever the flow says.
    """
    defined, touched = as_it_runs(run, step), _holds_an_agents_work(run, step)
    command = CommandStep(
        **{key: getattr(defined, key) for key in ("id", "cwd", "env", "shell", "keep", "secrets")},
        command="",
        checkout="none" if step.checkout == "none" else "shared",
        sandbox=defined.sandbox or (Sandbox() if touched else None),
        services=defined.services if with_setup else {},
    )
    if files := _files(run, step):
        snapshot = files_of(run, step)[1]
        update: dict[str, object] = {"checkout": "shared", "snapshot": snapshot, "origin": snapshot, "merge": None}
        update |= {"place": None, "past_setup": True, "repository": files.repository or f"run:{run.id}"}
        files = files.model_copy(update=update | ({} if with_setup else {"setup": None, "setup_inputs": ()}))
    return Order(
        token="by-hand",
        run=run.id,
        form=step.scope.flow.form,
        step=command,
        number=max(len(step.taken), 1),
        files=files,
        input=_bound_input(run, step)[0],
        secrets=run.secrets if run.start.attachment else step.scope.flow.secrets,
        touched=touched,
    )


def _holds_an_agents_work(run: RunState, step: StepState) -> bool:
    if step.definition.clis or step.checkout == "none":
        return bool(step.definition.clis)
    has_own_files = step.taken and step.after and step.checkout == step.definition.checkout == "shared"
    return any(it.touched for it in step.taken) if has_own_files else run.touched


def messages_of(step: StepState) -> tuple[Message, ...]:
    return tuple(Message(by=it.by, text=it.text) for it in step.messages)


def _feedback(step: StepState) -> str | None:
    if not step.has_a_persons_changes:
        return step.feedback
    return "\n".join(filter(None, (step.feedback, _A_PERSONS_CHANGES)))


def _previous(step: StepState) -> Previous | None:
    previous = None if step.merging else step.previous
    if previous and previous.work and step.messages[previous.heard :]:
        return previous.model_copy(update={"work": None})  # the work is not finished after all
    return previous


def _files(run: RunState, step: StepState) -> Files | None:
    if run.start.attachment or step.checkout == "none":
        return None
    snapshot = (step.after or step.before) if step.checkout == "own" else run.snapshot
    checkout, origin = step.checkout, run.origin_of(step)
    if step.check:
        snapshot = origin = step.check.snapshot
        # What a branch brings may leave nothing in a checkout that is trusted.
        checkout = "own" if step.joined and not run.touched else checkout
    elif step.merging:
        snapshot = run.merged_files
    worked_on_before = bool(run.start.visit and run.start.visit.worker_id)
    return Files(
        checkout=checkout,
        snapshot=snapshot,
        place=run.start.visit.walk if run.start.visit else None,
        origin=origin,
        setup=run.start.flow.setup,
        setup_shell=run.start.flow.shell,
        setup_inputs=run.start.flow.setup_inputs,
        setup_memory_limit=run.start.flow.setup_memory_limit,
        setup_family=run.setup_family,
        fresh_setup=run.start.fresh_setup,
        past_setup=run.start.flow.setup is not None and (snapshot != run.start.snapshot or worked_on_before),
        repository=_repository(run),
        untouched=run.untouched,
        keep=tuple(run.keep),
        merge=Merge(base=step.before, theirs=step.after) if step.merging and step.after and not step.check else None,
    )


def _repository(run: RunState) -> str | None:
    """With nothing to tell its project by, a run shares with its own retries alone."""
    start = run.start
    if start.visit and start.visit.repository:
        return start.visit.repository
    project = start.project if start.flow.setup else None  # or it would get the hosts of another flow's `setup`
    return (start.repo or project or f"run:{start.first_run or run.id}") if run.has_sandboxes else None


def _bound_input(run: RunState, step: StepState) -> tuple[dict[str, JsonValue], str | None]:
    """The values; or none, and why."""
    values, size = {}, 0
    for name, binding in step.definition.input.items():
        try:
            values[name] = select(run.sibling(step, binding.step).output, binding.path)
        except NoSuchPath as path:
            return {}, f'input "{name}": the output of step "{binding.step}" has nothing at {path}'
        size += len(to_json(values[name]))
        if size > limits.INPUT_BYTES:
            return {}, (
                f'input "{name}" brings the input to {size:,} bytes, over the limit of {limits.INPUT_BYTES:,}; '
                "bind less with `path`, or pass it in a file"
            )
    return values, None


def _wake_context(run: RunState) -> JsonValue:
    """In Relayflows' shape. It travels in a variable, so a long list of steps is cut."""
    still_open = (it.id for it in (run.steps[index] for index in run.root_group.members) if not it.has_ended)
    return {"epoch_summary": {"open_steps": list(islice(still_open, _OPEN_STEPS))}, "triggering_event": run.start.event}
