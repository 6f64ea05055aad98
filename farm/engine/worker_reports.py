"""What follows from a worker's reports on an attempt, or from its silence."""

import hashlib

from farm.core import limits
from farm.core.model import run_journal
from farm.core.model.attempt import Outcome, idempotency_key
from farm.core.model.messages import Finished, HandBackCause, HandedBack, Progressed, Started, WorkerIdentity
from farm.core.model.run_journal import LossReason
from farm.engine.budget import all_budgets
from farm.engine.decision import Decision, PatrolNow, Revoke
from farm.engine.sandbox_use import news_in
from farm.engine.scheduler import fail_if_over_budget
from farm.engine.state import AttemptState, StepState

_MERGE_RETRIES = 3
_LOSS_REASONS: dict[HandBackCause, LossReason] = {
    "run_terminal": "canceled",
    "worker_stopped": "crashed",
    "worker_sick": "crashed",
}
_FIRST_QUOTA_WAIT_MS, _LAST_QUOTA_WAIT_MS = 5_000, 900_000
_RESETS_BELIEVED = 3  # in a row; after that a short one no longer spares the back-off
_LONGEST_RESET_MS = 35 * 86_400_000  # limits last a month at most, so a later time was misread


def backoff_ms(run_id: str, step_id: str, attempt: int) -> int:
    """Doubles from 100 ms up to a minute."""
    return _jittered(min(100 * 2 ** min(attempt - 1, 10), 60_000), run_id, step_id, attempt)


def on_started(decision: Decision, report: Started) -> None:
    if attempt := decision.run.open.get(report.token):
        _note_taken(decision, attempt, report.worker)
    else:
        # Perhaps a heartbeat recreated its lease in a Redis that has forgotten the revocation.
        decision.commands.append(Revoke(report.token))


def on_progress(decision: Decision, report: Progressed) -> None:
    run, progress = decision.run, report.progress
    attempt = run.attempts.get(report.token)
    if attempt is None or attempt.reported_end or report.serial <= attempt.serial:
        return
    step, current = run.steps[attempt.step], report.token in run.open
    if current:
        _note_taken(decision, attempt, report.worker)
    entry = run_journal.AttemptProgressed(
        at=decision.now,
        step=step.id,
        token=report.token,
        serial=report.serial,
        spend=progress.spend,
        agent=progress.agent if current and progress.agent != attempt.agent else None,
        heard=progress.heard if current else 0,
        sandbox=news_in(progress.sandbox, attempt.sandbox),
        setup=progress.setup if current and progress.setup != attempt.setup else None,
        saving=True if progress.saving else None,
    )
    decision.record_spending(step, entry)


def on_ended(decision: Decision, report: Finished | HandedBack) -> None:
    run, now = decision.run, decision.now
    attempt = run.attempts.get(report.token)
    if attempt is None or attempt.reported_end:
        return
    step = run.steps[attempt.step]
    if report.token not in run.open:
        if isinstance(report, Finished):
            said, spend = str(report.outcome.reason), report.outcome.spend
        else:
            said, spend = report.cause, report.spend
        worker = report.worker.name
        refusal = run_journal.ReportRefused(
            at=now, step=step.id, token=report.token, worker=worker, said=said, spend=spend
        )
        decision.record_spending(step, refusal)
        return
    _note_taken(decision, attempt, report.worker)
    if isinstance(report, HandedBack):
        _on_handed_back(decision, step, report)
    elif _merge_deserves_another_try(step, report.outcome):
        cause = report.outcome.error or ""
        decision.record(
            run_journal.AttemptLost(
                at=now, step=step.id, token=report.token, reason="crashed", cause=cause, handed_back=True
            )
        )
    else:
        decision.record_spending(step, _finished_entry(decision, step, attempt, report.outcome))
        fail_if_over_budget(decision, step)


def on_vanished(decision: Decision, token: str) -> None:
    run, now = decision.run, decision.now
    attempt = run.open.get(token)
    if attempt is None:
        return
    step = run.steps[attempt.step]
    reason: LossReason = "lease_expired" if attempt.worker else "canceled"
    cause = f"worker {attempt.worker} stopped renewing its lease" if attempt.worker else "no worker took it"
    decision.record(run_journal.AttemptLost(at=now, step=step.id, token=token, reason=reason, cause=cause))
    decision.commands.append(Revoke(token))
    if step.has_ended:
        return
    if attempt.worker and step.recovery == "manual":
        _ask_what_next(decision, step, cause)
    elif step.deaths >= limits.DEATHS_PER_STEP:
        error = f"{step.deaths} workers died while running this step"
        decision.record(run_journal.StepFailed(at=now, step=step.id, reason="crashed", error=error))


def _note_taken(decision: Decision, attempt: AttemptState, worker: WorkerIdentity) -> None:
    if attempt.worker is None:
        step = decision.run.steps[attempt.step]
        decision.record(
            run_journal.AttemptStarted(
                at=decision.now, step=step.id, token=attempt.token, worker_id=worker.id, worker=worker.name
            )
        )
        if len(step.messages) > attempt.told:
            decision.commands.append(PatrolNow(decision.run))


def _on_handed_back(decision: Decision, step: StepState, report: HandedBack) -> None:
    name, why = report.worker.name, f", since {report.sickness}" if report.sickness else f" ({report.cause})"
    keeps_files = step.recovery in ("inspect", "manual") or (step.halt == "stopped" and not step.merging)
    entry = run_journal.AttemptLost(
        at=decision.now,
        step=step.id,
        token=report.token,
        reason=_LOSS_REASONS.get(report.cause, "lease_expired"),
        cause="it was stopped" if report.cause == "run_terminal" else f"worker {name} handed it back{why}",
        handed_back=True,
        has_begun=report.has_begun,
        spend=report.spend,
        snapshot=report.snapshot if keeps_files else None,
    )
    decision.record_spending(step, entry)
    if step.recovery == "manual" and report.has_begun:
        _ask_what_next(decision, step, entry.cause)
    elif step.hand_backs >= limits.HAND_BACKS_PER_STEP and not step.has_ended:
        error = f"{step.hand_backs} attempts were cut short, with no outcome between them; at the last, {entry.cause}"
        decision.record(run_journal.StepFailed(at=decision.now, step=step.id, reason="crashed", error=error))


def _ask_what_next(decision: Decision, step: StepState, cause: str) -> None:
    if not step.has_ended:
        agent = step.previous.agent if step.previous and not step.previous.saved else None
        where = f" What it did is in no snapshot, but in {agent.directory} on {agent.host}." if agent else ""
        question = f"Attempt {len(step.taken)} was lost: {cause}.{where} Run the step again?"
        decision.record(run_journal.PersonAsked(at=decision.now, step=step.id, question=question))


def _merge_deserves_another_try(step: StepState, outcome: Outcome) -> bool:
    """A worker's trouble in merging is no conflict, and should not cost the finished work."""
    return step.merging and outcome.reason == "worker_error" and step.lost_merges < _MERGE_RETRIES


def _finished_entry(
    decision: Decision, step: StepState, attempt: AttemptState, outcome: Outcome
) -> run_journal.AttemptFinished:
    now, judged, retry_at = decision.now, False, None
    if step.check:
        pass  # what follows from it is for `merges` to say
    elif outcome.reason == "rate_limited":
        retry_at = _end_of_limit(decision, step, outcome.resets_at)
    elif outcome.reason == "budget_exceeded":
        retry_at = now  # the budget's own check then ends the step or the run, unless a new day has begun
    elif step.only_judges and outcome.reason == "verification_failed" and outcome.retryable:
        retry_at = now
    elif outcome.reason != "success" and outcome.retryable and _has_iterations_left(step):
        judged, retry_at = True, now + backoff_ms(decision.run.id, step.id, len(step.taken))
    elif _missed_a_message(decision, step, attempt, outcome):
        retry_at = now
    else:
        judged = True
    if outcome.sandbox:
        outcome = outcome.model_copy(update={"sandbox": news_in(outcome.sandbox, attempt.sandbox)})
    return run_journal.AttemptFinished(
        at=now, step=step.id, token=attempt.token, outcome=outcome, retry_at=retry_at, judged=judged
    )


def _has_iterations_left(step: StepState) -> bool:
    if step.merging and step.has_a_persons_changes:
        return False
    return step.iterations + (not step.merging) < step.definition.max_iterations


def _missed_a_message(decision: Decision, step: StepState, attempt: AttemptState, outcome: Outcome) -> bool:
    """A message came too late for this attempt, and another one could still start."""
    if len(step.messages) <= max(attempt.told, outcome.heard) or not outcome.retryable or step.halt:
        return False
    budgets = all_budgets(decision.run, step, decision.daily_spend, decision.now)
    return not any(it.after(attempt.used, outcome).excess for it in budgets)


def _end_of_limit(decision: Decision, step: StepState, stated: int | None) -> int:
    now = decision.now
    is_stated = stated is not None and now < stated <= now + _LONGEST_RESET_MS
    doublings = len(step.rate_limits) - _RESETS_BELIEVED * is_stated
    wait = min(_FIRST_QUOTA_WAIT_MS * 2 ** min(doublings, 10), _LAST_QUOTA_WAIT_MS) if doublings >= 0 else 0
    return max(now + _jittered(wait, decision.run.id, step.id, len(step.taken)), stated if stated and is_stated else 0)


def _jittered(ms: int, run_id: str, step_id: str, attempt: int) -> int:
    """Give or take a fifth that is the same on every replay."""
    digest = hashlib.sha256(f"{idempotency_key(run_id, step_id)}{attempt}".encode()).digest()
    return round(ms * (0.8 + 0.4 * int.from_bytes(digest[:4]) / 2**32))
