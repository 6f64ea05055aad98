"""Commands for people to type, as the terminal and notices both offer them."""

import shlex

from farm.flows.problems import printable


def as_argument(step: str) -> str:
    return f"{'-- ' if step.startswith('-') else ''}{printable(shlex.quote(step))}"


def ways_to_answer(run_id: str, step: str, question: str | None) -> list[str]:
    """They name the question, since they may be typed long after they were read."""
    which = f"--question {question}"
    words = f"{which} {as_argument(step)}" if step.startswith("-") else f"{as_argument(step)} {which}"
    return [f"farm {verb} {run_id} {words}" for verb in ("approve", "reject")]
