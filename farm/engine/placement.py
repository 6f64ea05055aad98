"""Where a run's checkout lives, and which queue each of its steps goes to."""

from dataclasses import dataclass

from farm.engine import entries
from farm.engine.decision import Decision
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


def to_recall(run: RunState, roster: Roster) -> list[str]:
    """The tokens that should not stay queued: the run has halted, or no worker serves their queue any more."""
    queued = [attempt for attempt in run.open.values() if attempt.worker is None]
    one_of_each = {attempt.queue: run.steps[attempt.step] for attempt in queued}
    served = {queue for queue, step in one_of_each.items() if not run.halted and route_of(run, step, roster)}
    return [attempt.token for attempt in queued if attempt.queue not in served]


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
    if run.checkout and not roster.has_lost(run.checkout.worker_id):
        return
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
