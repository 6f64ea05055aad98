"""A visit as an ordinary run: the run to start for it, and what the walk keeps of that run's end."""

from pydantic import JsonValue, ValidationError

from farm.core.ids import id_from
from farm.core.model.attempt import Check
from farm.core.model.flow import Budget, Flow, ModelStep
from farm.core.model.run_journal import RunStarted, Visit
from farm.core.model.ticket import NodeReport
from farm.core.model.touched import may_use_a_sandbox
from farm.engine.budget import BudgetUse
from farm.engine.checks import check_of, flow_of, key_of
from farm.engine.sandbox_use import summed
from farm.engine.state import RunState
from farm.flows.expressions.templates import literal
from farm.tickets.rules.decision import StartRun
from farm.tickets.rules.entries import VisitEnded
from farm.tickets.rules.state import Walk
from farm.tickets.rules.wording import situation_of
from farm.tickets.texts import prompts


def budget_use(walk: Walk) -> BudgetUse | None:
    """A daily budget is shared by all tickets, and each run sees to it by itself."""
    budget = walk.terms.workflow.budget
    if budget is None or budget.window == "day":
        return None
    return BudgetUse(budget, walk.used.plus(walk.forgiven, -1), "a ticket")


def run_for(walk: Walk, now: int) -> StartRun:
    workflow, step, situation = walk.terms.workflow, walk.current_node.step, situation_of(walk)
    assert step
    env = {name: literal(value) for name, value in prompts.variables(situation).items()}
    update: dict[str, object] = {"env": step.env | env}
    if isinstance(step, ModelStep):
        update |= {"prompt": literal(prompts.prompt(situation)), "report": prompts.report_form(situation)}
    budget = _what_is_left(it) if (it := budget_use(walk)) else workflow.budget
    own = {"budget": budget, "steps": (step.model_copy(update=update),)}
    return _run_of(walk, Flow.model_validate(_flow_keys(walk) | own), now)


def _flow_keys(walk: Walk) -> dict[str, object]:
    """What all the flows of a walk's runs take from its workflow."""
    names = ("name", "setup", "setup_inputs", "setup_memory_limit", "secrets", "priority")
    return {name: getattr(walk.terms.workflow, name) for name in names}


def run_of_checks(walk: Walk, checks: tuple[Check, ...], now: int, snapshot: str | None) -> StartRun:
    secrets = tuple(dict.fromkeys(name for it in checks for name in it.secrets))
    flow = flow_of(checks, **_flow_keys(walk) | {"secrets": secrets})
    return _run_of(walk, flow, now, checks, snapshot)


def _run_of(walk: Walk, flow: Flow, now: int, checks: tuple[Check, ...] = (), snapshot: str | None = None) -> StartRun:
    """In the ticket's checkout, and by default on its files."""
    workflow, touched = walk.terms.workflow, walk.touched
    ticket: dict[str, JsonValue] = walk.ticket.model_dump(mode="json")
    ticket |= {"repo": walk.terms.repo, "branch": walk.terms.branch, "node": walk.node}
    # The hosts that `setup` uses at a node of commands serve the agents of later nodes.
    repository = walk.terms.repo if may_use_a_sandbox(workflow.steps, touched=touched) else None
    start = RunStarted(
        at=now,
        flow=flow,
        started_by=f"ticket {walk.ticket.key}",
        snapshot=snapshot or walk.snapshot,
        judges_merges=walk.terms.judges_merges,
        checks=checks,
        touched=touched,
        untouched=walk.untouched,
        visit=Visit(walk=walk.id, ticket=ticket, worker_id=walk.worker_id, keep=walk.keep, repository=repository),
    )
    # The time keeps ids new even when the journal has been restored from a backup.
    return StartRun(id_from(f"{walk.id}-{walk.size}-{now}"), start)


def end_of(run: RunState) -> VisitEnded:
    assert run.reason
    assert run.ended_at is not None
    top, used = run.steps[0], run.used
    failed = run.failed_step if run.reason == "step_failed" else None
    outcome = (failed or top).outcome
    reason, error, report = (failed and failed.reason) or run.reason, failed.error if failed else run.over_budget, None
    if run.reason == "success":
        error = None
        if isinstance(top.definition, ModelStep) and top.status == "succeeded":
            try:
                report = NodeReport.model_validate(top.output)
            except ValidationError:
                reason, error = "worker_error", "its worker gave no report; upgrade farm on that worker"
    return VisitEnded(
        at=run.ended_at,
        reason=reason,
        report=report,
        error=f"{failed.id}: {error}" if failed and failed is not top else error,
        excerpt=outcome.excerpt if outcome and failed else "",
        retryable=outcome.retryable if outcome else reason == "verification_failed",
        verdicts=outcome.verdicts if outcome else (),
        spend=used.spend,
        duration_ms=used.ms,
        snapshot=run.snapshot,
        keep=tuple(run.keep),
        touched=run.touched,
        sandbox=summed(attempt.sandbox for attempt in run.attempts.values()),
        worker_id=run.checkout.worker_id if run.checkout else None,
        tree=run.trees.get(run.snapshot),
        checks=_passed_checks(run) if run.reason == "success" and run.start.judges_merges else (),
    )


def _passed_checks(run: RunState) -> tuple[Check, ...]:
    """An agent that reports no success has had no gate run."""
    passed = (
        step
        for step in run.steps
        if step.phase == "succeeded" and step.outcome and step.definition.command_gates
        if any(it.gate == "subprocess_gate" for it in step.outcome.verdicts)
    )
    return tuple(check_of(run, step) for step in {key_of(run, it): it for it in passed}.values())


def _what_is_left(use: BudgetUse) -> Budget:
    budget, used = use.budget, use.used
    spent = {"tokens": used.tokens_in + used.tokens_out, "tokens_in": used.tokens_in, "tokens_out": used.tokens_out}
    amounts = spent | {"dollars": used.dollars, "wallclock_ms": used.ms}
    left = {name: limit - amount for name, amount in amounts.items() if (limit := getattr(budget, name)) is not None}
    return budget.model_copy(update=left)
