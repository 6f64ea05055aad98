"""Commands for people to type, as the terminal and notices both offer them."""

import shlex

from farm.flows.problems import printable


def as_argument(step: str) -> str:
    return f"{'-- ' if step.startswith('-') else ''}{printable(shlex.quote(step))}"


def ways_to_answer(run_id: str, step: str) -> list[str]:
    return [f"farm {verb} {run_id} {as_argument(step)}" for verb in ("approve", "reject")]
