"""The id of a step's open question, by which an answer says what it is for."""

from farm.engine.state import RunState
from farm.engine.steps import StepState
from farm.ids import id_from


def question_of(run: RunState, step: StepState) -> str | None:
    """It changes when the step asks anew or the run's files change, and never comes back."""
    if step.phase != "asking":
        return None
    return id_from(f"{run.id} {run.start.at} {step.index} {len(step.answers)} {run.files_changed}")
