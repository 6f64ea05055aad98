"""The rules of a run: (state, event, now) gives journal entries and commands. No I/O, no clock, no chance."""

import hashlib

from farm import limits
from farm.attempts import Outcome, idempotency_key
from farm.engine import entries
from farm.engine.decision import Cancel, Decision, Event, Halt, Revoke, Vanished
from farm.engine.entries import LossReason, RunReason
from farm.engine.placement import follow_checkout
from farm.engine.scheduling import issue_what_can_start
from farm.engine.state import AttemptState, RunState, StepState
from farm.messages import Finished, HandBackCause, HandedBack, Holder, Started
from farm.roster import Roster

_MERGE_RETRIES = 3
_LOSS_REASONS: dict[HandBackCause, LossReason] = {"run_terminal": "canceled", "worker_stopped": "crashed"}


def decide(run: RunState, event: Event, now: int, roster: Roster) -> Decision:
    decision = Decision(run, now, roster)
    halted_before = (run.halted, run.cancel_requested)
    match event:
        case Started():
            _on_started(decision, event)
        case Finished() | HandedBack():
            _on_last_word(decision, event)
        case Vanished():
            _on_vanished(decision, event.token)
        case Cancel() if run.reason is None and not run.cancel_requested:
            decision.record(entries.CancelRequested(at=now))
    if run.reason is None:
        _advance(decision)
        if run.open and (run.halted, run.cancel_requested) != halted_before:
            decision.commands.append(Halt(run))
    return decision


def backoff_ms(run_id: str, step_id: str, attempt: int) -> int:
    """Doubles from 100 ms up to a minute, give or take a fifth that is the same on every replay."""
    base: int = min(100 * 2 ** min(attempt - 1, 10), 60_000)
    digest = hashlib.sha256(f"{idempotency_key(run_id, step_id)}{attempt}".encode()).digest()
    return round(base * (0.8 + 0.4 * int.from_bytes(digest[:4]) / 2**32))


def _on_started(decision: Decision, report: Started) -> None:
    if attempt := decision.run.open.get(report.token):
        _note_taken(decision, attempt, report.worker)
    else:
        # Perhaps a heartbeat recreated its lease in a Redis that has forgotten the revocation.
        decision.commands.append(Revoke(report.token))


def _on_last_word(decision: Decision, report: Finished | HandedBack) -> None:
    run, now = decision.run, decision.now
    attempt = run.attempts.get(report.token)
    if attempt is None or attempt.heard_out:
        return
    step = run.steps[attempt.step]
    if report.token not in run.open:
        if isinstance(report, Finished):
            said, spend = str(report.outcome.reason), report.outcome.spend
        else:
            said, spend = report.cause, report.spend
        decision.record(
            entries.ReportRefused(
                at=now, step=step.id, token=report.token, worker=report.worker.name, said=said, spend=spend
            )
        )
        return
    _note_taken(decision, attempt, report.worker)
    if isinstance(report, Finished) and _merge_deserves_another_try(step, report.outcome):
        cause = report.outcome.error or ""
        decision.record(
            entries.AttemptLost(
                at=now, step=step.id, token=report.token, reason="crashed", cause=cause, handed_back=True
            )
        )
    elif isinstance(report, Finished):
        retry_at = _retry_at(decision, step, report.outcome)
        decision.record(
            entries.AttemptFinished(at=now, step=step.id, token=report.token, outcome=report.outcome, retry_at=retry_at)
        )
    else:
        reason = _LOSS_REASONS.get(report.cause, "lease_expired")
        decision.record(
            entries.AttemptLost(
                at=now,
                step=step.id,
                token=report.token,
                reason=reason,
                cause=f"worker {report.worker.name} handed it back ({report.cause})",
                handed_back=True,
                spend=report.spend,
                snapshot=report.snapshot if run.cancel_requested and not step.merging else None,
            )
        )


def _merge_deserves_another_try(step: StepState, outcome: Outcome) -> bool:
    """A worker's trouble in merging is no conflict, and should not cost the finished work."""
    return step.merging and outcome.reason == "worker_error" and step.lost_merges < _MERGE_RETRIES


def _note_taken(decision: Decision, attempt: AttemptState, worker: Holder) -> None:
    if attempt.worker is None:
        step = decision.run.steps[attempt.step]
        decision.record(
            entries.AttemptStarted(
                at=decision.now, step=step.id, token=attempt.token, worker_id=worker.id, worker=worker.name
            )
        )


def _retry_at(decision: Decision, step: StepState, outcome: Outcome) -> int | None:
    used = step.iterations + (not step.merging)
    if outcome.reason == "success" or not outcome.retryable or used >= step.definition.max_iterations:
        return None
    return decision.now + backoff_ms(decision.run.id, step.id, len(step.taken))


def _on_vanished(decision: Decision, token: str) -> None:
    run, now = decision.run, decision.now
    attempt = run.open.get(token)
    if attempt is None:
        return
    step = run.steps[attempt.step]
    reason: LossReason = "lease_expired" if attempt.worker else "canceled"
    cause = f"worker {attempt.worker} stopped renewing its lease" if attempt.worker else "no worker took it"
    decision.record(entries.AttemptLost(at=now, step=step.id, token=token, reason=reason, cause=cause))
    decision.commands.append(Revoke(token))
    if step.deaths >= limits.DEATHS_PER_STEP and not run.cancel_requested:
        error = f"{step.deaths} workers died while running this step"
        decision.record(entries.StepCrashed(at=now, step=step.id, error=error))


def _advance(decision: Decision) -> None:
    run, now = decision.run, decision.now
    budget = run.start.flow.budget
    if budget and not run.halted and run.succeeded < len(run.steps) and (excess := run.ledger.excess(budget, now)):
        decision.record(entries.BudgetExceeded(at=now, error=excess))
    while run.next_due is not None and run.next_due <= now:
        decision.record(entries.StepDue(at=now, step=run.steps[run.sleepers[0][1]].id))
    follow_checkout(decision)
    issue_what_can_start(decision)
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
