"""Which ready steps get their attempts now, and in which chords. Among runs, `shares` decides."""

from collections import Counter
from itertools import takewhile

from farm.core import limits
from farm.core.model import run_journal
from farm.engine.budget import all_budgets, allowance_for, step_budgets
from farm.engine.decision import Decision, Send
from farm.engine.placement import route_of
from farm.engine.state import RunState, StepState

CHORD_SIZE = 100
_QUEUED_AHEAD = 2 * CHORD_SIZE
_QUEUED_INPUT_BYTES = 16 * limits.MIB

_Member = tuple[StepState, str]  # the step and its queue


def issue_what_can_start(decision: Decision) -> bool:
    """False if it issued nothing because a chosen step failed instead, which changes what can start."""
    run = decision.run
    chosen: Counter[str] = Counter()
    batches: dict[tuple[object, ...], list[_Member]] = {}
    for ready in (_whose_turn(decision), *run.ready_by_needs.values()):
        if not ready or not (route := route_of(run, run.steps[ready[0]], decision.roster)):
            continue
        idle = route.slots - run.open_by_queue[route.queue] - chosen[route.queue]
        going = _light_enough(run, ready[: _room(run, idle, len(ready))], idle)
        for step in (run.steps[index] for index in going):
            batches.setdefault((step.parent, step.dependents), []).append((step, route.queue))
            chosen[route.queue] += 1
    if any(fail_if_over_budget(decision, step) for batch in batches.values() for step, _ in batch):
        return False
    for batch in batches.values():
        for first in range(0, len(batch), CHORD_SIZE):
            _issue(decision, batch[first : first + CHORD_SIZE])
    return True


def fail_if_over_budget(decision: Decision, step: StepState) -> bool:
    """For a step that has more to do. No budget keeps a command marked `always` from its first attempt."""
    run = decision.run
    if not run.has_budgets or step.has_ended or step.merging:
        return False
    if step.definition.always and not (step.definition.clis or step.taken):
        return False
    # Until the run is halted, its own budget has a check of its own.
    budgets_of = all_budgets if run.halted and step.definition.clis else step_budgets
    budgets = budgets_of(run, step, decision.daily_spend, decision.now)
    if not (excess := next(filter(None, (it.excess for it in budgets)), None)):
        return False
    decision.record(run_journal.StepFailed(at=decision.now, step=step.id, reason="budget_exceeded", error=excess))
    return True


def _whose_turn(decision: Decision) -> list[int]:
    """A writer alone, or the readers that are next, as far as the checkout's worker can take them."""
    run = decision.run
    if not (first := run.next_in_turn()):
        return []
    if first.checkout == "shared":
        gives_way = any(run.steps[index].rank < first.rank for index in run.preparing_jobs)
        return [] if run.in_checkout or gives_way else [first.index]
    head = (run.steps[index] for index in run.ready_for_checkout[: run.in_checkout + _QUEUED_AHEAD])
    readers = takewhile(
        lambda step: step.checkout == "read" and (step.needs is first.needs or route_of(run, step, decision.roster)),
        head,
    )
    return [step.index for step in readers]


def _room(run: RunState, idle_slots: int, waiting: int) -> int:
    if run.has_budgets:
        # Nothing queues ahead, since the budget is checked here and must hold when the attempt starts.
        return max(idle_slots, 0)
    # Each has its order in Redis, so only so many wait for slots. They are topped up by whole chords.
    room = idle_slots + _QUEUED_AHEAD
    return waiting if waiting <= room else max(room - room % CHORD_SIZE, 0)


def _light_enough(run: RunState, going: list[int], idle_slots: int) -> list[int]:
    """Each queued attempt holds a copy of its input in Redis, so fewer queue ahead when that is large."""
    for position, index in enumerate(going):
        step = run.steps[index]
        weight = step.values_bytes + sum(
            run.sibling(step, it.step).output_bytes for it in step.definition.input.values()
        )
        if (position + 1 - idle_slots) * weight > _QUEUED_INPUT_BYTES:
            return going[:position]
    return going


def _issue(decision: Decision, members: list[_Member]) -> None:
    run = decision.run
    join = run.size if len(members) > 1 else None
    tokens = []
    for step, queue in members:
        # The time keeps tokens new even when the journal has been restored from a backup.
        tokens.append(f"{run.id}-{run.size}-{decision.now:x}")
        decision.record(
            run_journal.AttemptIssued(
                at=decision.now,
                step=step.id,
                token=tokens[-1],
                queue=queue,
                join=join,
                merge=step.merging,
                allowance=None if step.merging else allowance_for(run, step, decision.daily_spend, decision.now),
            )
        )
    decision.commands.append(Send(run, tuple(tokens), join))
