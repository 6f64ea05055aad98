"""Everything a worker needs for one attempt, gathered from the run's state."""

import json

from pydantic import JsonValue
from pydantic_core import to_json

from farm import limits
from farm.attempts import Order
from farm.engine.state import RunState, StepState


class _NoInput(Exception):
    pass


def order_for(run: RunState, token: str) -> Order:
    step = run.steps[run.open[token].step]
    try:
        input, input_error = _bound_input(run, step), None
    except _NoInput as error:
        input, input_error = {}, str(error)
    return Order(
        token=token,
        run=run.id,
        form=run.start.flow.form,
        step=step.definition,
        number=len(step.taken) + 1,
        input=input,
        input_error=input_error,
        exit_codes={id: _exit_code(run.by_id[id]) for id in step.definition.green_ids},
        feedback=_feedback(step),
    )


def _bound_input(run: RunState, step: StepState) -> dict[str, JsonValue]:
    values, size = {}, 0
    for name, binding in step.definition.input.items():
        value = _output(run.by_id[binding.step])
        for part in binding.path:
            if isinstance(value, dict) and isinstance(part, str) and part in value:  # noqa: SIM114
                value = value[part]
            elif isinstance(value, list) and isinstance(part, int) and 0 <= part < len(value):
                value = value[part]
            else:
                path = json.dumps(binding.path, ensure_ascii=False)
                raise _NoInput(f'input "{name}": the output of step "{binding.step}" has nothing at {path}')
        values[name] = value
        size += len(to_json(value))
        if size > limits.INPUT_BYTES:
            raise _NoInput(
                f'input "{name}" brings the input to {size:,} bytes, over the limit of {limits.INPUT_BYTES:,}; '
                "bind less with `path`, or pass it in a file"
            )
    return values


def _output(step: StepState) -> JsonValue:
    return step.outcome.output if step.outcome else None


def _exit_code(step: StepState) -> int | None:
    if step.definition.output is not None:
        # Its output is its own JSON, so only the verdicts know whether a failure was recorded.
        return step.outcome.exit_code if step.outcome else None
    output = _output(step)
    code = output.get("exit_code") if isinstance(output, dict) else None
    return code if isinstance(code, int) else None


def _feedback(step: StepState) -> str | None:
    if step.outcome is None:
        return None
    return "\n".join(part for part in (step.outcome.error, step.outcome.excerpt) if part)
