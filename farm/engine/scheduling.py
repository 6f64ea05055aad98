"""Which ready steps go out now, and in which chords."""

from collections import Counter
from itertools import takewhile

from farm.engine import entries
from farm.engine.decision import Decision, Send
from farm.engine.placement import route_of
from farm.engine.state import RunState, StepState

CHORD_SIZE = 100
_QUEUED_AHEAD = 2 * CHORD_SIZE


def issue_what_can_start(decision: Decision) -> None:
    run = decision.run
    chosen: Counter[str] = Counter()
    waves: dict[tuple[int, ...], list[tuple[StepState, str]]] = {}
    for line in (_whose_turn(run), *run.free_lines.values()):
        if not line or not (route := route_of(run, run.steps[line[0]], decision.roster)):
            continue
        idle = route.slots - run.open_by_queue[route.queue] - chosen[route.queue]
        for step in (run.steps[index] for index in line[: _room(run, idle, len(line))]):
            waves.setdefault(step.dependents, []).append((step, route.queue))
            chosen[route.queue] += 1
    for wave in waves.values():
        for first in range(0, len(wave), CHORD_SIZE):
            _issue(decision, wave[first : first + CHORD_SIZE])


def _whose_turn(run: RunState) -> list[int]:
    """A writer alone, or the readers that stand before the first writer."""
    if run.writer is not None:
        return [run.writer] if run.steps[run.writer].phase == "ready" else []
    head = run.turn_line[: run.readers + _QUEUED_AHEAD]
    readers = list(takewhile(lambda index: run.steps[index].definition.checkout == "read", head))
    return readers or ([] if run.readers else head[:1])


def _room(run: RunState, idle_slots: int, waiting: int) -> int:
    if run.start.flow.budget:
        # Nothing queues ahead, since the budget is checked here and must hold when the attempt starts.
        return max(idle_slots, 0)
    # A bounded backlog lets other runs into the queue. It is topped up by whole chords.
    room = idle_slots + _QUEUED_AHEAD
    return waiting if waiting <= room else max(room - room % CHORD_SIZE, 0)


def _issue(decision: Decision, members: list[tuple[StepState, str]]) -> None:
    run = decision.run
    join = run.size if len(members) > 1 else None
    tokens = []
    for step, queue in members:
        # The time keeps tokens new even when the journal has been restored from a backup.
        tokens.append(f"{run.id}-{run.size}-{decision.now:x}")
        decision.record(entries.AttemptIssued(at=decision.now, step=step.id, token=tokens[-1], queue=queue, join=join))
    decision.commands.append(Send(run, tuple(tokens), join))
