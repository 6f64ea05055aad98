"""What a person should know before a flow is left to start by itself."""

from collections.abc import Iterator

from farm.flows.model import Budget, Flow, FlowStep
from farm.flows.problems import quoted


def cautions_about(flow: Flow, repo: str | None) -> Iterator[str]:
    if not flow.triggers:
        yield "the flow has no trigger, so nothing will start it; give it `triggers` with a `cron` or an `eventType`"
    for trigger in flow.triggers:
        if trigger.cron and trigger.stale_after_ms:
            yield f"`staleAfterMs` has no effect on the schedule {quoted(trigger.id)}; it is for events"
    if step := next(_without_budget(flow), None):
        yield (
            f"step {quoted(step)} runs an agent with no budget, and nobody will be watching; "
            "give the flow one, such as `budget: $20/day`"
        )
    if repo is None and (flow.setup or any(step.checkout != "none" for _, step in flow.walk())):
        yield (
            "the flow has no repository, so its runs start in an empty directory; "
            "add it with --repo, or give its steps `checkout: none`"
        )


def _without_budget(flow: Flow) -> Iterator[str]:
    for step in () if _limits_spend(flow.budget) else flow.steps:
        if _limits_spend(step.budget):
            continue
        if isinstance(step, FlowStep):
            yield from (f"{step.id}/{inner}" for inner in _without_budget(step.flow))
        elif step.clis:
            yield step.id


def _limits_spend(budget: Budget | None) -> bool:
    return budget is not None and budget != Budget(window=budget.window)
