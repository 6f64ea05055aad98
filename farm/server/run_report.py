"""Turns a run's state into the report that users see."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.coordinator.ended_runs import EndedRuns
from farm.coordinator.logs import LogStore
from farm.core.clock import moment
from farm.core.model import run_report
from farm.core.model.attempt import SandboxUse
from farm.core.model.roster import Roster
from farm.engine.coordinator_steps import JOB_KINDS
from farm.engine.resumption import finished_work
from farm.engine.sandbox_use import summed
from farm.engine.state import AttemptState, RunState, StepState
from farm.engine.usage import Used
from farm.engine.waits import Wait, run_wait, step_wait
from farm.flows.params import with_defaults
from farm.server.sandbox_report import report_of

_FEW_STEPS = 1000


class EndReports:
    """In the coordinator's process, which makes at most one for each run, and none that would hold it up."""

    def __init__(self, just_ended: EndedRuns, logs: LogStore) -> None:
        self._just_ended, self._logs = just_ended, logs

    def take(self, run_id: str, since: int) -> str | None:
        if (run := self._just_ended.take(run_id)) and len(run.steps) <= _FEW_STEPS:
            return describe_run(run, Roster(), self._logs, since).model_dump_json()
        return None


def describe_run(
    run: RunState, roster: Roster, logs: LogStore, since: int = 0, holders: Sequence[str] = ()
) -> run_report.RunReport:
    """With `since`, a number of entries, it leaves out the steps that are neither being worked on nor changed."""
    failed = None if run.reason == "budget_exceeded" else run.failed_step
    asked_anew = set(run.asking if run.files_changed > since else ())
    shown = (
        step
        for step in run.steps
        if step.changed > since or (step.current and step.current.worker) or step.index in asked_anew
    )
    wait, concurrency = run_wait(run, roster), run.start.flow.concurrency
    if wait and wait.kind == "concurrency" and holders:
        wait = replace(wait, detail=f"{wait.detail}, held by {', '.join(holders)}")
    return run_report.RunReport(
        id=run.id,
        flow=run.start.flow.name,
        status=run.status,
        reason=run.reason,
        started_by=run.start.started_by,
        started_at=moment(run.start.at),
        ended_at=None if run.ended_at is None else moment(run.ended_at),
        waiting_for=_waiting_for(wait),
        error=failed.error if failed else run.over_budget if run.reason == "budget_exceeded" else None,
        failed_step=failed.id if failed else None,
        checkout=_checkout(run),
        params=with_defaults(run.start.flow, run.start.params),
        concurrency=run_report.ConcurrencyReport(key=run.start.slot, limit=concurrency.limit, holders=list(holders))
        if concurrency and run.start.slot
        else None,
        priority=run.start.effective_priority,
        retry_of=run.start.retry_of,
        cancels=len(run.cancels),
        steps=[describe_step(run, step, roster, logs) for step in sorted(shown, key=lambda step: step.rank)],
        spend=_spend(run.used),
        entries=run.size,
        ticket=str(run.start.visit.ticket["key"]) if run.start.visit else None,
    )


def describe_step(run: RunState, step: StepState, roster: Roster, logs: LogStore) -> run_report.StepReport:
    outcome, heard = step.outcome, max((attempt.heard for attempt in step.taken), default=0)
    return run_report.StepReport(
        id=step.id,
        status=step.status,
        reason=step.reason if step.has_ended else None,
        waiting_for=_waiting_for(step_wait(run, step, roster)),
        output=step.output,
        attempts=[
            run_report.AttemptReport(
                number=number,
                worker=attempt.worker or "",
                reason=attempt.reason,
                error=attempt.error,
                started_at=moment(attempt.started_at or attempt.issued_at),
                ended_at=None if attempt.ended_at is None else moment(attempt.ended_at),
                log_bytes=logs.size(run.id, attempt),
                agent=run_report.AgentReport.model_validate(dict(attempt.agent)) if attempt.agent else None,
                sandbox=report_of(attempt.sandbox, step.definition.sandbox, earlier),
                setup=_setup(attempt),
            )
            for number, (attempt, earlier) in enumerate(_with_earlier_sandboxes(step), start=1)
        ],
        error=step.error,
        excerpt=outcome.excerpt if outcome else "",
        gates=[run_report.GateReport(**vars(verdict)) for verdict in (outcome.verdicts if outcome else ())],
        spend=_spend(step.used),
        messages=[
            run_report.MessageReport(by=it.by, text=it.text, at=moment(it.at), delivered=position < heard)
            for position, it in enumerate(step.messages)
        ],
        decisions=[
            run_report.DecisionReport(by=it.by, approved=it.approved, text=it.text, at=moment(it.at))
            for it in step.answers
        ],
        parent=None if step.parent is None else run.steps[step.parent].id,
        reused_from=step.reused_from,
        allow_failure=any(it.definition.allow_failure for it in run.lineage(step)),
        always=step.definition.always,
        judgeable=step.phase in ("failed", "canceled") and finished_work(step) is not None,
        resumed_from=step.resumed.run if step.resumed else None,
        changed_by_hand=step.has_a_persons_changes,
        note=_note(step),
    )


def _note(step: StepState) -> str | None:
    if step.current and step.current.saving:
        return f"saving its files on {step.current.worker}"
    if step.check:
        return f"the gates of {step.check.gates_of} are judging the merge"
    return kind.result(step) if (kind := JOB_KINDS.get(step.definition.type)) else None


def _with_earlier_sandboxes(step: StepState) -> Iterator[tuple[AttemptState, SandboxUse | None]]:
    earlier = None
    for attempt in step.taken:
        yield attempt, earlier
        earlier = summed((earlier, attempt.sandbox))


def _setup(attempt: AttemptState) -> run_report.SetupReport | None:
    if (use := attempt.setup) is None:
        return None
    if use.state != "running":
        return run_report.SetupReport(state=use.state, duration_ms=use.duration_ms)
    if attempt.ended_at is None:
        since = moment(attempt.setup_since or 0)
        return run_report.SetupReport(state="running", duration_ms=use.duration_ms, running_since=since)
    since_ms = max(attempt.ended_at - attempt.setup_since, 0) if attempt.setup_since is not None else 0
    return run_report.SetupReport(state="interrupted", duration_ms=use.duration_ms + since_ms)


def _spend(used: Used) -> run_report.SpendReport:
    return run_report.SpendReport(
        tokens_in=used.tokens_in,
        tokens_out=used.tokens_out,
        dollars=used.dollars.normalize(),
        unmetered=used.unmetered > 0,
        estimated=used.estimated > 0,
    )


def _waiting_for(wait: Wait | None) -> run_report.WaitingFor | None:
    if wait is None:
        return None
    until = None if wait.until is None else moment(wait.until)
    return run_report.WaitingFor(
        kind=wait.kind, detail=wait.detail, since=moment(wait.since), until=until, question=wait.question
    )


def _checkout(run: RunState) -> run_report.CheckoutReport | None:
    if attachment := run.start.attachment:
        return run_report.CheckoutReport(
            worker=None, host=attachment.host, directory=attachment.directory, base=attachment.base
        )
    if placed := run.checkout:
        return run_report.CheckoutReport(worker=placed.worker, host=placed.host, directory=placed.directory)
    return None
