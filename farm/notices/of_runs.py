"""The notices that a commit's entries call for."""

from collections.abc import Iterable, Iterator

from farm.engine import entries
from farm.engine.questions import question_of
from farm.engine.state import RunState
from farm.engine.steps import StepState
from farm.hints import as_argument, ways_to_answer
from farm.journal.writer import Addition
from farm.notices.notice import Notice


def notices_for(additions: Iterable[Addition]) -> Iterator[Notice]:
    """The runs stand as they will after the commit. The questions of one `forEach` share a notice.

    A visit that fails is its walk's business.
    """
    asked: dict[tuple[str, int], tuple[RunState, int, dict[int, StepState]]] = {}
    for run, seq, entry in additions:
        if isinstance(entry, entries.PersonAsked) and (step := run.by_id[entry.step]).phase == "asking":
            asked.setdefault((run.id, _family(run, step)), (run, seq, {}))[2][step.index] = step
        elif isinstance(entry, entries.RunEnded) and run.status == "failed" and not run.start.visit:
            yield _failure(run, seq)
    for (_, family), (run, seq, steps) in asked.items():
        earlier = (run.steps[index] for index in run.asking if index not in steps)
        if run.steps[family].group is None or not any(_family(run, it) == family for it in earlier):
            yield _question(run, seq, list(steps.values()))


def _family(run: RunState, step: StepState) -> int:
    """The outermost `forEach` around it, or else itself."""
    return [step, *(it for it in run.lineage(step) if it.fans_out)][-1].index


def _key(run: RunState, seq: int) -> str:
    return f"{run.id} {run.start.at} {seq}"  # the id of a removed run may be used again


def _failure(run: RunState, seq: int) -> Notice:
    step = None if run.reason == "budget_exceeded" else run.failed_step
    logs = [f"farm logs {run.id} {as_argument(step.id)}"] if step and step.taken else []
    return Notice(
        event="run_failed",
        key=_key(run, seq),
        flow=run.start.flow.name,
        news=f"run {run.id} failed",
        detail=(step.error or "") if step else f"The run {run.over_budget}. Raise `budget` in the flow.",
        commands=[f"farm status {run.id}", *logs, f"farm retry {run.id}{'' if step else ' FLOW'}"],
        run=run.id,
        step=step.id if step else None,
        reason=step.reason if step else run.reason,
    )


def _question(run: RunState, seq: int, steps: list[StepState]) -> Notice:
    first = steps[0]
    assert first.question
    before = [f"farm status {run.id}", *([] if run.start.attachment or not run.snapshot else [f"farm diff {run.id}"])]
    after = [f"farm resume {run.id}"] if run.start.attachment else []
    return Notice(
        event="person_asked",
        key=_key(run, seq),
        flow=run.start.flow.name,
        news=f"run {run.id} has {'a question' if len(steps) == 1 else f'{len(steps):,} questions'} for a person",
        detail=first.question.question,
        commands=[*before, *ways_to_answer(run.id, first.id, question_of(run, first)), *after],
        run=run.id,
        step=first.id,
        count=len(steps),
    )
