"""What a run's work is, in the best words that the run has, for the commit that `farm pull` makes."""

import re

from farm.core.model.flow import ModelStep
from farm.engine.coordinator_steps import JOB_KINDS
from farm.engine.groups import as_it_runs
from farm.engine.state import RunState, StepState

_TITLE_CHARACTERS = 1000


def title_of(run: RunState, step: StepState | None) -> str:
    """Empty if it has none. A step's files also hold the work before it, but it is the step that was asked for."""
    if visit := run.start.visit:
        return f"{visit.ticket.get('key')}: {visit.ticket.get('title')}"
    if title := next((JOB_KINDS[it.definition.type].title(it.job) for it in run.steps if it.job), None):
        return title
    writers = [as_it_runs(run, it) for it in ([step] if step else run.steps) if it.after not in (None, it.before)]
    tasks = [it.prompt for it in writers if isinstance(it, ModelStep)]
    description = run.start.flow.description
    return _first_sentence(tasks[0] if len(tasks) == 1 or (tasks and not description) else description)


def _first_sentence(text: str) -> str:
    start = text.strip().lstrip("# ")[:_TITLE_CHARACTERS]
    return re.split(r"(?<=\w\w)\.(?:\s+(?=[A-Z])|\s*$)|\n\s*\n", start)[0]
