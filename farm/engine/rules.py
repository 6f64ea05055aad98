"""The rules of a run: (state, event, now) gives journal entries and commands. No I/O, no clock, no chance."""

from farm.engine import entries, people, preparing, proposing, reports
from farm.engine.budget import run_standing
from farm.engine.decision import (
    Answer,
    Cancel,
    Decision,
    Evaluated,
    Event,
    PullDelayed,
    PullRefused,
    PullSettled,
    Revisit,
    SlotOffered,
    Tell,
    Vanished,
)
from farm.engine.entries import RunReason
from farm.engine.placement import follow_checkout, is_abandoned
from farm.engine.scheduling import issue_what_can_start
from farm.engine.state import RunState
from farm.engine.usage import Daybook
from farm.messages import Finished, HandedBack, Progressed, Started
from farm.roster import Roster


def decide(run: RunState, event: Event, now: int, roster: Roster, daybook: Daybook) -> Decision:
    """Raises `Refusal` or `NoSuchStep`, only for a person's events."""
    decision = Decision(run, now, roster, daybook)
    dooms = run.dooms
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
        case Evaluated():
            preparing.on_evaluated(decision, event)
        case PullSettled() | PullDelayed() | PullRefused():
            proposing.on_news(decision, event)
        case SlotOffered() if run.reason is None and not run.has_slot:
            decision.record(entries.SlotTaken(at=now))
        case Cancel():
            people.on_cancel(decision, event)
    if run.reason is None:
        _advance(decision)
        if run.open and run.dooms != dooms:
            decision.commands.append(Revisit(run))
    return decision


def _advance(decision: Decision) -> None:
    run, now = decision.run, decision.now
    standing = run_standing(run, decision.daybook, now)
    if standing and not run.halted and run.top.unsettled and (excess := standing.excess):
        decision.record(entries.BudgetExceeded(at=now, error=excess))
    _fire_timers(decision)
    if run.start.slot is not None and run.has_slot and is_abandoned(run, decision.roster):
        decision.record(entries.SlotGivenUp(at=now))
    while run.has_slot:
        preparing.prepare_what_is_due(decision)
        if run.proposing and proposing.propose_what_is_due(decision):
            continue
        follow_checkout(decision)
        if issue_what_can_start(decision):
            break
    if not run.top.unsettled:
        decision.record(entries.RunEnded(at=now, reason=_ending(run)))


def _fire_timers(decision: Decision) -> None:
    run, now = decision.run, decision.now
    while run.deadlines and run.deadlines[0][0] <= now:
        step = run.steps[run.deadlines[0][1]]
        seconds = f"{(run.deadlines[0][0] - step.since) / 1000:.10g} s"
        error = f"nobody answered within {seconds}" if step.phase == "asking" else f"timed out after {seconds}"
        error += f": {step.trouble}" if step.trouble else ""
        decision.record(entries.StepFailed(at=now, step=step.id, reason="timeout", error=error))
    while run.sleepers and run.sleepers[0][0] <= now:
        decision.record(entries.StepDue(at=now, step=run.steps[run.sleepers[0][1]].id))


def _ending(run: RunState) -> RunReason:
    if run.cancels:
        return "canceled"
    failed = run.failed_step
    if failed and not (run.over_budget and failed.reason == "budget_exceeded"):
        return "step_failed"
    # Where the last steps crossed the limit, nothing was cut short.
    cut_short = any(it.phase in ("dropped", "canceled") or it.reason == "budget_exceeded" for it in run.steps)
    return "budget_exceeded" if run.over_budget and cut_short else "success"
