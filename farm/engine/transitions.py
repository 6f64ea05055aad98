"""How each journal entry changes a run's state."""

from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from pydantic_core import to_json

from farm.attempts import Outcome, Spend
from farm.engine import entries, recovery
from farm.engine.entries import Entry
from farm.engine.phases import end_step, enter, stop_merging, unblock
from farm.engine.state import RunState
from farm.engine.steps import AttemptState, StepState
from farm.roster import Needs


def begin(id: str, start: entries.RunStarted) -> RunState:
    run, flow = RunState(id, start, snapshot=start.snapshot), start.flow
    distinct: dict[Needs, Needs] = {}
    for index, definition in enumerate(flow.steps):
        needs = Needs() if start.attachment else Needs.of([definition], flow.secrets)
        # The user's own directory has no snapshots to make a copy from.
        checkout = "shared" if start.attachment and definition.checkout == "own" else definition.checkout
        step = StepState(index, definition, distinct.setdefault(needs, needs), checkout, 0, start.at, changed=1)
        run.steps.append(step)
        run.by_id[step.id] = step
    dependents: list[list[int]] = [[] for _ in run.steps]
    for step in run.steps:
        for dependency in step.definition.dependencies:
            dependents[run.by_id[dependency].index].append(step.index)
            step.unmet += 1
    for step in run.steps:
        step.dependents = tuple(dependents[step.index])
        if not step.unmet:
            unblock(run, step, start.at)
    in_checkout = (step.definition for step in run.steps if step.takes_turn)
    run.checkout_needs = replace(Needs.of(in_checkout, flow.secrets), store=True)
    run.keep = tuple(dict.fromkeys(glob for step in flow.steps for glob in step.keep))
    return run


def replay(id: str, journal: Iterable[Entry]) -> RunState:
    remaining = iter(journal)
    start = next(remaining)
    assert isinstance(start, entries.RunStarted)
    run = begin(id, start)
    for entry in remaining:
        apply(run, entry)
    return run


def apply(run: RunState, entry: Entry) -> None:
    run.size += 1
    match entry:
        case entries.AttemptIssued():
            _issue(run, entry)
        case entries.AttemptStarted():
            _start(run, entry)
        case entries.AttemptFinished():
            _finish(run, entry)
        case entries.AttemptProgressed():
            _note_progress(run, entry)
        case entries.AttemptLost():
            _lose(run, entry)
        case entries.ReportRefused():
            run.attempts[entry.token].heard_out = True
            _charge(run, run.attempts[entry.token], entry.spend)
        case entries.StepDue():
            enter(run, run.by_id[entry.step], "ready", entry.at)
        case entries.StepFailed():
            end_step(run, run.by_id[entry.step], "failed", entry.reason, entry.error, entry.at)
        case entries.MessageLeft():
            step = run.by_id[entry.step]
            step.messages, step.changed = (*step.messages, entry), run.size
        case entries.PersonAsked():
            run.by_id[entry.step].question = entry
            enter(run, run.by_id[entry.step], "asking", entry.at)
        case entries.PersonAnswered():
            _answer(run, entry)
        case entries.CheckoutPlaced():
            run.checkout = entry
        case entries.BudgetExceeded():
            run.over_budget = entry.error
        case entries.CancelRequested():
            run.cancel_requested = True
        case entries.RunEnded():
            _end(run, entry)
        case entries.RunStarted():
            raise ValueError("a run starts once")
        case _:
            assert_never(entry)


def _issue(run: RunState, entry: entries.AttemptIssued) -> None:
    step = run.by_id[entry.step]
    step.current = AttemptState(
        entry.token, step.index, entry.queue, entry.join, entry.at, entry.backlog, entry.allowance, len(step.messages)
    )
    run.attempts[entry.token] = run.open[entry.token] = step.current
    run.open_by_queue[entry.queue] += 1
    run.in_checkout += step.takes_turn
    if step.checkout == "shared" and run.writer != step.index:
        run.writer = step.index
        if not step.merging:
            step.before = run.snapshot
    if step.reset and not step.merging and not step.unmerged:
        step.after = None
        run.snapshot = step.before if step.checkout == "shared" else run.snapshot
    enter(run, step, "issued", entry.at)


def _start(run: RunState, entry: entries.AttemptStarted) -> None:
    step, attempt = run.by_id[entry.step], run.open[entry.token]
    attempt.worker_id, attempt.worker, attempt.started_at = entry.worker_id, entry.worker, entry.at
    if not step.merging:
        step.taken.append(attempt)
    step.changed = run.size
    run.checkout_used |= step.takes_turn


def _note_progress(run: RunState, entry: entries.AttemptProgressed) -> None:
    attempt = run.attempts[entry.token]
    attempt.serial, attempt.agent = entry.serial, entry.agent or attempt.agent
    attempt.heard = max(attempt.heard, entry.heard)
    _charge(run, attempt, entry.spend)
    run.steps[attempt.step].changed = run.size


def _finish(run: RunState, entry: entries.AttemptFinished) -> None:
    outcome, attempt = entry.outcome, run.open[entry.token]
    step = _close(run, attempt, outcome.reason, outcome.error, entry.at, heard_out=True)
    if step.merging:
        _note_merge(run, step, outcome)
    else:
        step.outcome, step.output_bytes = outcome, len(to_json(outcome.output))
        step.iterations += entry.judged
        attempt.agent, attempt.heard = outcome.agent or attempt.agent, max(attempt.heard, outcome.heard)
        _charge(run, attempt, outcome.spend, outcome.duration_ms)
        _note_files(run, step, outcome.snapshot)
        recovery.after_outcome(step, attempt, entry)
    if entry.retry_at is not None:
        step.retry_at = entry.retry_at
        enter(run, step, "sleeping", entry.at)
    elif outcome.reason != "success":
        end_step(run, step, "failed", outcome.reason, outcome.error, entry.at)
    elif step.checkout == "own" and step.after not in (None, step.before):
        step.checkout, step.merging = "shared", True
        run.merges += 1
        enter(run, step, "ready", entry.at)
    else:
        end_step(run, step, "succeeded", "success", None, entry.at)


def _charge(run: RunState, attempt: AttemptState, spend: Spend | None, ms: int = 0) -> None:
    """Each report holds the attempt's whole spend so far, so only the difference is new."""
    used = attempt.used.updated(spend, ms)
    step, more = run.steps[attempt.step], used.plus(attempt.used, -1)
    attempt.used, step.used, run.used = used, step.used.plus(more), run.used.plus(more)


def _note_files(run: RunState, step: StepState, snapshot: str | None) -> None:
    if snapshot and step.checkout in ("shared", "own"):
        if step.unmerged:
            step.before, step.unmerged = run.snapshot, False
        step.after = snapshot
        run.snapshot = snapshot if step.checkout == "shared" else run.snapshot


def _note_merge(run: RunState, step: StepState, merge: Outcome) -> None:
    """A conflict is the failure of the attempt whose copy it was."""
    stop_merging(run, step)
    if merge.reason == "success":
        run.snapshot = merge.snapshot or run.snapshot
        return
    assert step.outcome
    step.unmerged, step.previous, step.reset = True, None, False
    step.taken[-1].reason, step.taken[-1].error = merge.reason, merge.error
    failure = {"reason": merge.reason, "error": merge.error, "excerpt": merge.excerpt, "made": ()}
    step.outcome, step.feedback = step.outcome.model_copy(update=failure), recovery.feedback_from(merge)


def _lose(run: RunState, entry: entries.AttemptLost) -> None:
    attempt = run.open[entry.token]
    step = _close(run, attempt, entry.reason, entry.cause, entry.at, heard_out=entry.handed_back)
    step.lost_merges += step.merging and entry.reason == "crashed"
    step.deaths += attempt.worker is not None and not entry.handed_back
    _charge(run, attempt, entry.spend)
    _note_files(run, step, entry.snapshot)
    if attempt.worker is not None and not step.merging:
        recovery.after_loss(step, attempt, entry)
    enter(run, step, "ready", entry.at)


def _close(
    run: RunState, attempt: AttemptState, reason: str, error: str | None, at: int, *, heard_out: bool
) -> StepState:
    del run.open[attempt.token]
    attempt.reason, attempt.error, attempt.ended_at, attempt.heard_out = reason, error, at, heard_out
    run.open_by_queue[attempt.queue] -= 1
    step = run.steps[attempt.step]
    step.current = None
    run.in_checkout -= step.takes_turn
    return step


def _answer(run: RunState, entry: entries.PersonAnswered) -> None:
    step = run.by_id[entry.step]
    step.question, step.answers = None, (*step.answers, entry)
    if entry.approved:
        enter(run, step, "ready", entry.at)
    else:
        lost, why = step.taken[-1], f": {entry.text}" if entry.text else ""
        error = f"{lost.error}, and {entry.by} rejected another attempt{why}"
        end_step(run, step, "failed", lost.reason or "crashed", error, entry.at)


def _end(run: RunState, entry: entries.RunEnded) -> None:
    run.reason, run.ended_at = entry.reason, entry.at
    for step in run.steps:
        if step.reason is None and step.taken:
            over_budget = entry.reason == "budget_exceeded"
            step.reason, step.error = ("budget_exceeded", run.over_budget) if over_budget else ("canceled", None)
            enter(run, step, "failed" if over_budget else "canceled", entry.at)
