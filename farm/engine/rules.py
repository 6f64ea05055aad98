"""The rules of a run: (state, event, now) gives journal entries and commands. No I/O, no clock, no chance."""

from farm.engine import entries, people, reports
from farm.engine.budget import run_standing
from farm.engine.decision import Answer, Cancel, Decision, Event, Revisit, Tell, Vanished
from farm.engine.entries import RunReason
from farm.engine.placement import follow_checkout
from farm.engine.scheduling import issue_what_can_start
from farm.engine.state import RunState
from farm.engine.usage import Daybook
from farm.messages import Finished, HandedBack, Progressed, Started
from farm.roster import Roster


def decide(run: RunState, event: Event, now: int, roster: Roster, daybook: Daybook) -> Decision:
    """Raises `Refusal` or `NoSuchStep`, only for a person's events."""
    decision = Decision(run, now, roster, daybook)
    halted_before = (run.halted, run.cancel_requested)
    match event:
        case Started():
            reports.on_started(decision, event)
        case Finished() | HandedBack():
            reports.on_last_word(decision, event)
        case Progressed():
            reports.on_progress(decision, event)
        case Vanished():
            reports.on_vanished(decision, event.token)
        case Tell():
            people.on_tell(decision, event)
        case Answer():
            people.on_answer(decision, event)
        case Cancel() if run.reason is None and not run.cancel_requested:
            decision.record(entries.CancelRequested(at=now))
    if run.reason is None:
        _advance(decision)
        if run.open and (run.halted, run.cancel_requested) != halted_before:
            decision.commands.append(Revisit(run))
    return decision


def _advance(decision: Decision) -> None:
    run, now = decision.run, decision.now
    standing = run_standing(run, decision.daybook, now)
    if standing and not run.halted and run.succeeded < len(run.steps) and (excess := standing.excess):
        decision.record(entries.BudgetExceeded(at=now, error=excess))
    while run.next_due is not None and run.next_due <= now:
        decision.record(entries.StepDue(at=now, step=run.steps[run.sleepers[0][1]].id))
    while True:
        follow_checkout(decision)
        if issue_what_can_start(decision):
            break
    if not run.open and (reason := _ending(run)):
        decision.record(entries.RunEnded(at=now, reason=reason))


def _ending(run: RunState) -> RunReason | None:
    if run.cancel_requested:
        return "canceled"
    if run.merges:
        return None
    if run.failed_step:
        return "step_failed"
    if run.succeeded == len(run.steps):
        return "success"
    return "budget_exceeded" if run.over_budget else None
