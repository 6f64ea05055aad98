"""How many steps would be at work if there were more workers."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from farm.engine.state import RunState
from farm.roster import Needs


def steps_wanting_workers(runs: Iterable[RunState]) -> Counter[Needs]:
    """Another thread may be changing the runs. `farm run` has a worker of its own, so its steps don't count."""
    backlog: Counter[Needs] = Counter()
    for run in (run for run in runs if not run.start.attachment):
        backlog.update({needs: len(line) for needs, line in list(run.free_lines.items())})
        backlog.update(run.steps[it.step].needs for it in list(run.open.values()) if not it.worker)
        with suppress(IndexError):
            if not run.in_checkout and (step := run.next_in_turn()):
                backlog[step.needs] += 1
    return +backlog
