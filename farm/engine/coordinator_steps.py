"""The rules of each kind of step that no worker runs. The rest of the engine asks only for a step's `runner`."""

import json
from typing import Literal, Protocol, assert_never

from farm.core import limits
from farm.core.model import run_journal
from farm.core.model.flow import ApprovalStep, CommandStep, FlowStep, ModelStep, PullRequestStep
from farm.core.model.record import Record
from farm.core.model.run_journal import Entry
from farm.core.text import quoted
from farm.core.untrusted_text import cut, inert
from farm.engine.groups import as_it_runs, too_many_bytes, too_many_steps
from farm.engine.state import RunState, StepState
from farm.engine.usage import spend_line
from farm.flows.expressions.templates import fill
from farm.flows.names import objection_to_branch
from farm.flows.params import BadParams, check_params

_STEPS_TOLD = 100
_DETAIL_CHARACTERS = 300

_TITLE_CHARACTERS = 1000  # more than any forge shows


def first_entry(run: RunState, step: StepState, now: int) -> Entry:
    """What begins the step, once its expressions have their values; or what ends it instead."""
    match definition := as_it_runs(run, step):
        case ApprovalStep():
            return _ask(run, step, definition, now)
        case FlowStep():
            return _enter_child(run, step, definition, now)
        case PullRequestStep():
            return _propose(run, step, definition, now)
        case CommandStep() | ModelStep():
            raise TypeError("the scheduler issues the attempts of a worker's step")
        case _:
            assert_never(definition)


class JobKind(Protocol):
    """What more there is to say of a kind whose `runner` is a job."""

    waits_for: Literal["forge"]  # the kind of its wait in a report

    def subject(self, job: run_journal.JobIssued) -> str:
        """Begins the sentence that says how the job stands."""

    def title(self, job: run_journal.JobIssued) -> str:
        """What it calls the run's work, if anything."""

    def judged(self, step: StepState) -> str | None:
        """The tree that its current job may publish as one that has passed the gates."""

    def delayed(self, step: StepState, error: str, now: int) -> Entry: ...

    def done(self, step: StepState, output: Record | None, now: int) -> Entry: ...

    def result(self, step: StepState) -> str | None:
        """What came of it, in a line for people."""


def _failure(step: StepState, error: str, now: int) -> Entry:
    return run_journal.StepFailed(at=now, step=step.id, reason="worker_error", error=error)


def _ask(run: RunState, step: StepState, approval: ApprovalStep, now: int) -> Entry:
    if error := too_many_bytes(run, approval.question):
        return _failure(step, error, now)
    return run_journal.PersonAsked(at=now, step=step.id, question=approval.question, snapshot=run.snapshot)


def _enter_child(run: RunState, step: StepState, call: FlowStep, now: int) -> Entry:
    try:
        check_params(call.flow, call.params)
    except BadParams as bad:
        return _failure(step, str(bad), now)
    if error := too_many_steps(run, len(call.flow.steps)) or too_many_bytes(run, call.params):
        return _failure(step, error, now)
    return run_journal.FlowEntered(at=now, step=step.id, params=call.params)


def _propose(run: RunState, step: StepState, wanted: PullRequestStep, now: int) -> Entry:
    start = run.start
    if isinstance(step.job, run_journal.PullProposed) and step.joined:
        body = _pull_request_body(run, step, step.joined.tree)
        return step.job.model_copy(update={"at": now, "judged": step.joined.tree, "body": body})
    if not start.repo:
        return _failure(step, "the run has no repository to open a pull request in; submit it with --repo", now)
    if not (run.snapshot and start.snapshot) or run.snapshot == start.snapshot:
        return run_journal.PullSettled(at=now, step=step.id)
    for key, name in (("branch", wanted.branch), ("base", wanted.base)):
        if name is not None and (cause := objection_to_branch(name)):
            return _failure(step, f"its {key} came out as {quoted(name)}, which {cause}", now)
    if (writer := _failed_writer(run)) and not wanted.draft:
        error = f"the files are as {writer.id} left them, which did not succeed; only `draft: true` publishes those"
        return run_journal.StepFailed(at=now, step=step.id, reason="verification_failed", error=error)
    return run_journal.PullProposed(
        at=now,
        step=step.id,
        snapshot=run.snapshot,
        branch=wanted.branch or f"farm/{start.first_run or run.id}",
        base=wanted.base,
        title=(wanted.title or "").strip()[:_TITLE_CHARACTERS] or start.flow.name,
        body=_pull_request_body(run, step, run.trees.get(run.snapshot)),
        draft=wanted.draft,
        unchecked=writer is not None,
    )


def _failed_writer(run: RunState) -> StepState | None:
    """The last to change the files, or an earlier one with gates, unless another's gates have passed since."""
    writers = sorted(
        (it for it in run.steps if it.turn and it.turn.found != it.turn.left), key=lambda it: -it.is_complete
    )
    judged = [*writers[:1], *[it for it in writers if it.definition.gates][:1]]
    return next((it for it in judged if it.phase != "succeeded"), None)


def _pull_request_body(run: RunState, step: StepState, tree: str | None) -> str:
    """Only what the flow's author wrote in it can make a forge act."""
    assert isinstance(step.definition, PullRequestStep)
    if (body := step.definition.body) is None:
        body = inert(_summary_of(run, tree))
    elif step.evaluation and step.scope.flow.options.templates:
        values = step.evaluation.values.items()
        texts = {key: it if isinstance(it, str) else json.dumps(it, ensure_ascii=False) for key, it in values}
        body = fill(body, {key: inert(text) for key, text in texts.items()})
    return cut(body, limits.COMMENT_CHARACTERS)


def _summary_of(run: RunState, tree: str | None) -> str:
    """What the run has done so far, in Markdown: its steps, the verdicts that hold for that tree, and its spend."""
    ran = sorted((it for it in run.steps if it.has_ended and it.phase != "dropped"), key=lambda it: it.rank)
    lines = [line for step in ran[:_STEPS_TOLD] for line in _lines_of(step, tree)]
    if len(ran) > _STEPS_TOLD:
        lines.append(f"- and {len(ran) - _STEPS_TOLD:,} more steps")
    spend = spend_line(run.used)
    if run.start.retry_of:
        spend += f", beyond that of run {run.start.retry_of}, which this one retries"
    opening = f"From run {run.id} of the flow {_code(run.start.flow.name)}."
    return "\n\n".join((opening, "\n".join(lines), spend))


def _lines_of(step: StepState, tree: str | None) -> list[str]:
    notes = [step.status if step.status != "failed" else f"**failed** ({step.reason})"]
    if step.iterations > 1:
        notes.append(f"after {step.iterations} iterations")
    if step.answers and step.answers[-1].approved:
        notes.append(f"approved by {_code(step.answers[-1].by)}")
    if step.reused_from:
        notes.append(f"in run {step.reused_from}")
    verdicts = step.outcome.verdicts if step.outcome else ()
    holding = [it for it in verdicts if it.tree in (None, tree)]
    gates = [f"{it.gate}: {'passed' if it.passed else '**failed**'} {_code(it.detail)}".rstrip() for it in holding]
    if verdicts and not holding:
        notes.append("on other files than these")
    return [f"- {_code(step.id)}: {', '.join(notes)}", *(f"  - {it}" for it in gates)]


def _code(text: str) -> str:
    """One short line, in which no Markdown works."""
    line = " ".join(text.replace("`", "'").split())
    return f"`{line[:_DETAIL_CHARACTERS]}{' ...' * (len(line) > _DETAIL_CHARACTERS)}`" if line else ""


class _PullRequestJob(JobKind):
    waits_for = "forge"

    def subject(self, job: run_journal.JobIssued) -> str:
        assert isinstance(job, run_journal.PullProposed)
        return f"the pull request from {job.branch}"

    def title(self, job: run_journal.JobIssued) -> str:
        assert isinstance(job, run_journal.PullProposed)
        return job.title

    def judged(self, step: StepState) -> str | None:
        assert isinstance(step.job, run_journal.PullProposed)
        return step.job.judged

    def delayed(self, step: StepState, error: str, now: int) -> Entry:
        return run_journal.PullDelayed(at=now, step=step.id, error=error)

    def done(self, step: StepState, output: Record | None, now: int) -> Entry:
        assert isinstance(output, run_journal.Pull | None)
        return run_journal.PullSettled(at=now, step=step.id, pull=output)

    def result(self, step: StepState) -> str | None:
        if isinstance(step.output, dict):
            return str(step.output["url"])
        return "there are no changes to propose" if step.had_nothing_to_do else None


JOB_KINDS: dict[str, JobKind] = {"pullRequest": _PullRequestJob()}
