"""Where a run's checkout lives, and which queue each of its steps goes to."""

from dataclasses import dataclass

from farm.engine import entries
from farm.engine.decision import Decision, Revoke
from farm.engine.state import RunState, StepState
from farm.roster import Roster, queue_of_attached_run, queue_of_worker


@dataclass(frozen=True)
class Route:
    queue: str
    slots: int  # of all the live workers that consume it


def route_of(run: RunState, step: StepState, roster: Roster) -> Route | None:
    """None while no live worker can take the step."""
    if run.start.attachment:
        queue, workers = queue_of_attached_run(run.id), roster.attached_to(run.id)
    elif not step.uses_checkout:
        queue, workers = step.needs.queue, roster.able(step.needs)
    elif run.checkout and roster.serves(run.checkout.worker_id):
        queue, workers = queue_of_worker(run.checkout.worker_id), [roster.workers[run.checkout.worker_id]]
    else:
        return None
    return Route(queue, sum(worker.slots for worker in workers)) if workers else None


def explain_no_route(run: RunState, step: StepState, roster: Roster) -> str:
    if roster.unreachable:
        return "the coordinator cannot reach Redis, and so no worker"
    if run.start.attachment:
        return f"no worker is attached; type `farm resume {run.id}` on {run.start.attachment.host}"
    if not step.uses_checkout:
        return roster.explain_lack(step.needs)
    if run.checkout and not roster.has_lost(run.checkout.worker_id):
        return f"worker {run.checkout.worker}, which holds the run's checkout, is not serving"
    if roster.able(run.checkout_needs):
        return "a worker is being chosen for the run's checkout"
    return roster.explain_lack(run.checkout_needs)


def follow_checkout(decision: Decision) -> None:
    """Gives the checkout a worker once a step wants it, and deals with that worker's loss."""
    run, roster = decision.run, decision.roster
    if run.start.attachment or run.halted:
        return
    if run.checkout:
        if not roster.has_lost(run.checkout.worker_id):
            return
        _recall_queued(decision, run.checkout)
    if not run.turn_line or any(run.steps[attempt.step].uses_checkout for attempt in run.open.values()):
        return
    if run.checkout and run.checkout_written:
        waiting = run.steps[run.turn_line[0] if run.writer is None else run.writer]
        if waiting.phase == "ready":
            error = f"worker {run.checkout.worker} was lost, and the run's checkout with it"
            decision.record(entries.StepCrashed(at=decision.now, step=waiting.id, error=error))
    elif worker := roster.home_for(run.checkout_needs):
        decision.record(
            entries.CheckoutPlaced(
                at=decision.now,
                worker_id=worker.id,
                worker=worker.name,
                host=worker.host,
                directory=f"{worker.checkouts}/{run.id}",
            )
        )


def _recall_queued(decision: Decision, checkout: entries.CheckoutPlaced) -> None:
    # Nobody else consumes that queue. What the worker had taken is left to its lease: an outcome may be on its way.
    run, queue = decision.run, queue_of_worker(checkout.worker_id)
    if not run.open_by_queue[queue]:
        return
    for attempt in [attempt for attempt in run.open.values() if attempt.queue == queue and attempt.worker is None]:
        cause = f"worker {checkout.worker} was lost before it took this attempt"
        step = run.steps[attempt.step]
        decision.record(
            entries.AttemptLost(at=decision.now, step=step.id, token=attempt.token, reason="crashed", cause=cause)
        )
        decision.commands.append(Revoke(attempt.token))
