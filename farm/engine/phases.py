"""Moves a step from one phase to the next, and with it between the run's lines."""

from bisect import bisect_left, insort
from typing import TypeVar

from farm.engine.state import RunState
from farm.engine.steps import Phase, StepState

_Item = TypeVar("_Item", int, tuple[int, int])


def enter(run: RunState, step: StepState, phase: Phase, at: int) -> None:
    """Which line a ready step stands in follows from its checkout, so that may change only in another phase."""
    match step.phase:
        case "ready":
            _discard(_line_of(run, step), step.index)
        case "sleeping":
            _discard(run.sleepers, (step.retry_at, step.index))
        case "asking":
            _discard(run.asking, step.index)
    match phase:
        case "ready":
            insort(_line_of(run, step), step.index)
        case "sleeping":
            insort(run.sleepers, (step.retry_at, step.index))
        case "asking":
            insort(run.asking, step.index)
    step.phase, step.since, step.changed = phase, at, run.size


def unblock(run: RunState, step: StepState, at: int) -> None:
    if step.surfaces and not run.surfaces.claim(step.index, step.surfaces):
        enter(run, step, "claiming", at)
    else:
        _make_ready(run, step, at)


def end_step(run: RunState, step: StepState, phase: Phase, reason: str, error: str | None, at: int) -> None:
    step.reason, step.error = reason, error
    enter(run, step, phase, at)
    stop_merging(run, step)
    if run.writer == step.index:
        run.writer = None
    for index in run.surfaces.release(step.index):
        _make_ready(run, run.steps[index], at)
    if phase == "failed":
        run.failed_step = run.failed_step or step
    elif phase == "succeeded":
        run.succeeded += 1
        for dependent in (run.steps[index] for index in step.dependents):
            dependent.unmet -= 1
            if not dependent.unmet:
                unblock(run, dependent, at)


def stop_merging(run: RunState, step: StepState) -> None:
    run.merges -= step.merging
    step.merging = False


def _make_ready(run: RunState, step: StepState, at: int) -> None:
    if step.checkout == "own":
        step.before = run.snapshot
    enter(run, step, "ready", at)


def _line_of(run: RunState, step: StepState) -> list[int]:
    return run.turn_line if step.takes_turn else run.free_lines.setdefault(step.needs, [])


def _discard(ordered: list[_Item], item: _Item) -> None:
    position = bisect_left(ordered, item)
    assert ordered[position] == item
    del ordered[position]
