"""A schedule's event, and trying one on a flow before it is added."""

from farm.coordinator.starting import BadKey, KeyNotEvaluated, first_entry
from farm.expressions.evaluator import Evaluator
from farm.flows.model import Trigger
from farm.flows.problems import quoted
from farm.submission import Submission
from farm.triggers.catalog import BadFlow
from farm.triggers.events import Event
from farm.triggers.records import Definition

_ANY_TIME = 1_000_000_000  # fixed, so that a flow's verdict does not depend on when it is added


def tick(trigger: Trigger, time: int, now: int) -> Event:
    """`time` is in seconds, and `now` in milliseconds."""
    at = time * 1000
    return Event("flows.tick", {"schedule_id": trigger.id, "slot": time, "scheduled_for_ms": at, "lag_ms": now - at})


def try_schedules(wanted: Definition, evaluator: Evaluator) -> None:
    """Refuses a flow whose concurrency key would fail at each time of a schedule."""
    if wanted.flow.concurrency is None:
        return
    submission = Submission(flow=wanted.flow, params=wanted.params)
    for trigger in (it for it in wanted.flow.triggers if it.cron):
        try:
            first_entry(submission, "", evaluator, tick(trigger, _ANY_TIME, _ANY_TIME * 1000).document)
        except KeyNotEvaluated:
            return  # the key may be sound
        except BadKey as error:
            raise BadFlow(
                f"the schedule {quoted(trigger.id)} could start no run, since {error}. A schedule's payload has only "
                "schedule_id, slot, scheduled_for_ms and lag_ms; read others as in event.payload.?id.orValue('none')"
            ) from None
