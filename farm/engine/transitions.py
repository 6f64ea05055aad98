"""How each journal entry changes a run's state."""

from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from typing import assert_never

from pydantic import JsonValue
from pydantic_core import to_json

from farm.core.model import run_journal
from farm.core.model.attempt import Outcome, Previous, Spend, Work
from farm.core.model.roster import Needs
from farm.core.model.run_journal import Entry
from farm.engine import batches, gated_steps
from farm.engine.graph import StepGraph, enter, start_clock
from farm.engine.groups import add_items, add_steps, all_needs, note_values, scope_of_child, top_scope
from farm.engine.sandbox_use import summed
from farm.engine.state import AttemptState, RunState, StepState

_INTERRUPTIONS = {
    "rate_limited": "It was interrupted by a limit or an outage of the model's provider, which should now be over.",
    "budget_exceeded": "It was stopped by a daily budget, which has now begun afresh.",
}


def begin(id: str, start: run_journal.RunStarted) -> RunState:
    run, flow = RunState(id, start, snapshot=start.resumes_from or start.snapshot, touched=start.touched), start.flow
    everything, scope = list(flow.all_steps()), top_scope(run)
    budgets = [it.budget for pair in everything for it in pair if it.budget]
    run.has_budgets, run.has_default_prices = bool(budgets), any(it.default_price for it in budgets)
    work = list(all_needs(run, flow, scope.touched))
    run.needs = frozenset(needs for _, needs in work)
    if start.judges_merges and flow.publishing_step and any(step.command_gates for step, _ in work):
        run.needs |= {Needs(store=True, sandbox=True)}  # for its gates, on whatever the branch may hold
    in_checkout = {needs for step, needs in work if step.checkout in ("shared", "read")}
    run.checkout_needs = replace(Needs.joined(in_checkout), store=True)
    run.has_sandboxes = any(needs.sandbox for needs in run.needs)
    if start.flow.setup_inputs:
        project = start.visit.repository if start.visit else start.repo or start.project
        run.setup_family = sha256(ascii((project, start.flow.setup, start.flow.setup_inputs)).encode()).hexdigest()[:16]
    run.secrets = tuple(dict.fromkeys(name for holder, step in everything for name in (*holder.secrets, *step.secrets)))
    run.has_permit = start.slot is None
    run.keep = dict.fromkeys(start.visit.keep if start.visit else ())
    run.root_group = add_steps(run, scope, None, start.at)
    _begin_when_due(run, start.at)
    return run


def _begin_when_due(run: RunState, at: int) -> None:
    """A queued run's clocks do not run, but one that is halted must come to its end."""
    if not run.begun and run.size > run.start.carried and (run.has_permit or run.halted):
        run.begun = True
        graph = StepGraph(run, at)
        for index in run.root_group.members:
            graph.release(run.steps[index])
        graph.settle()


def replay(id: str, journal: Iterable[Entry]) -> RunState:
    remaining = iter(journal)
    start = next(remaining)
    assert isinstance(start, run_journal.RunStarted)
    run = begin(id, start)
    for entry in remaining:
        apply(run, entry)
    return run


def apply(run: RunState, entry: Entry) -> None:
    run.size += 1
    graph, snapshot = StepGraph(run, entry.at), run.snapshot
    match entry:
        case run_journal.AttemptIssued():
            _issue(run, entry)
        case run_journal.AttemptStarted():
            _start(run, entry)
        case run_journal.AttemptFinished():
            _finish(run, entry, graph)
        case run_journal.AttemptProgressed():
            _note_progress(run, entry)
        case run_journal.AttemptLost():
            _lose(run, entry, graph)
        case run_journal.ReportRefused():
            run.attempts[entry.token].reported_end = True
            _charge(run, run.attempts[entry.token], entry.spend)
        case run_journal.CheckDue():
            batches.begin_check(run, entry)
        case run_journal.MergeAccepted():
            batches.accept(run, entry, graph)
        case run_journal.MergeRejected():
            batches.reject(run, entry, graph)
        case run_journal.JoinProposed():
            batches.take_joined(run, entry)
        case run_journal.StepDue():
            enter(run, run.by_id[entry.step], "ready", entry.at)
        case run_journal.StepFailed():
            graph.fail(run.by_id[entry.step], entry.reason, entry.error)
        case run_journal.StepEvaluated():
            step = run.by_id[entry.step]
            run.values_bytes += len(entry.evaluation.model_dump_json().encode())
            note_values(run, step, entry.evaluation)
            if entry.evaluation.items is not None:
                step.group = add_items(run, step, entry.evaluation.items, entry.at)
            graph.prepared(step)
        case run_journal.FlowEntered():
            step = run.by_id[entry.step]
            run.values_bytes += len(to_json(entry.params))
            step.entered, step.group = entry, add_steps(run, scope_of_child(run, step, entry.params), step, entry.at)
            graph.prepared(step)
        case run_journal.StepReused():
            _reuse(run, entry, graph)
        case run_journal.StepResumed():
            _resume(run.by_id[entry.step], entry)
        case run_journal.MessageLeft():
            step = run.by_id[entry.step]
            step.messages, step.changed = (*step.messages, entry), run.size
        case run_journal.PersonAsked():
            _ask(run, entry)
        case run_journal.PersonAnswered():
            run.answered = True
            _answer(run.by_id[entry.step], entry, graph)
        case run_journal.JobIssued():
            step = run.by_id[entry.step]
            step.job, step.since, step.changed = entry, entry.at, run.size
            start_clock(run, step, entry.at)
        case run_journal.JobDelayed():
            step = run.by_id[entry.step]
            step.job_error, step.changed = entry.error, run.size
        case run_journal.JobDone():
            run.by_id[entry.step].changed = run.size
            _finish_job(run.by_id[entry.step], entry, graph)
        case run_journal.CheckoutPlaced():
            run.checkout = entry
        case run_journal.SlotTaken() | run_journal.SlotGivenUp():
            run.has_permit = isinstance(entry, run_journal.SlotTaken)
        case run_journal.BudgetExceeded():
            run.over_budget = entry.error
            graph.halt(run.root_group, "halted")
        case run_journal.CancelRequested():
            # A run that never had its slot has done nothing to tidy up after.
            spare_always = not run.cancels and (run.has_permit or bool(run.attempts))
            run.cancels, run.canceled_by = (*run.cancels, entry.id), run.canceled_by or entry.by
            graph.halt(run.root_group, "stopped", spare_always=spare_always)
        case run_journal.RunEnded():
            run.reason, run.ended_at = entry.reason, entry.at
        case run_journal.RunStarted():
            raise ValueError("a run starts once")
        case _:
            assert_never(entry)
    graph.settle()
    if run.snapshot != snapshot:
        run.files_changed = run.size
    _begin_when_due(run, entry.at)


def _issue(run: RunState, entry: run_journal.AttemptIssued) -> None:
    step = run.by_id[entry.step]
    step.current = AttemptState(
        entry.token, step.index, entry.queue, entry.join, entry.at, entry.allowance, len(step.messages)
    )
    step.current.touched = _finds_touched_files(run, step)
    run.touched |= step.definition.touches_files
    run.attempts[entry.token] = run.open[entry.token] = step.current
    run.open_by_queue[entry.queue] += 1
    run.in_checkout += step.takes_turn
    if step.checkout == "shared" and run.writer != step.index:
        run.writer, step.turn = step.index, run_journal.Turn(found=run.snapshot)
        if not (step.merging or step.unmerged):
            step.before = run.snapshot
            gated_steps.note_start(run, step, in_turn=True)
    if step.reset and not step.merging and not step.unmerged:
        kept = step.resumed  # a person's changes outlast a reset
        step.after = kept.after if kept and kept.changed and kept.before == step.before else None
        run.snapshot = (step.after or step.before) if step.checkout == "shared" else run.snapshot
    enter(run, step, "issued", entry.at)


def _finds_touched_files(run: RunState, step: StepState) -> bool:
    """Readers share one directory, so an agent that is issued later could write there while this one is at work."""
    may_be_joined = step.checkout == "read" and step.definition.id in step.scope.overlapping
    # A branch may hold the work of another run's agents.
    return step.checkout != "none" and (run.touched or may_be_joined or step.joined is not None)


def _start(run: RunState, entry: run_journal.AttemptStarted) -> None:
    step, attempt = run.by_id[entry.step], run.open[entry.token]
    attempt.worker_id, attempt.worker, attempt.started_at = entry.worker_id, entry.worker, entry.at
    if not step.merging:
        step.taken.append(attempt)
    step.changed = run.size
    run.checkout_used |= step.takes_turn
    run.answered = False


def _note_progress(run: RunState, entry: run_journal.AttemptProgressed) -> None:
    attempt = run.attempts[entry.token]
    attempt.serial, attempt.agent = entry.serial, entry.agent or attempt.agent
    attempt.heard, attempt.sandbox = max(attempt.heard, entry.heard), summed((attempt.sandbox, entry.sandbox))
    attempt.saving = bool(entry.saving)
    if entry.setup:
        attempt.setup, attempt.setup_since = entry.setup, entry.at
    _charge(run, attempt, entry.spend)


def _finish(run: RunState, entry: run_journal.AttemptFinished, graph: StepGraph) -> None:
    outcome, attempt = entry.outcome, run.open[entry.token]
    step = _close(run, attempt, outcome.reason, outcome.error, entry.at, reported_end=True)
    step.hand_backs, attempt.log_error = 0, outcome.log_error
    if outcome.tree:
        run.trees[outcome.snapshot or run.snapshot] = outcome.tree
    if step.check:
        batches.end_check(run, step, outcome, graph, entry.at)
        return
    if step.merging and outcome.reason == "success":
        batches.take_merge(run, step, outcome.snapshot or run.merged_files, graph, entry.at)
        return
    if step.merging:
        batches.send_back(run, step, outcome)
    else:
        _note_outcome(run, step, attempt, entry)
    if entry.retry_at is not None:
        graph.queue_again(step, entry.retry_at)
    elif outcome.reason != "success":
        graph.fail(step, outcome.reason, outcome.error)
    elif step.checkout == "own" and step.after not in (None, step.before):
        step.checkout, step.merging = "shared", True
        graph.queue_again(step)
    elif step.turn and run.snapshot != step.turn.found:
        files, run.snapshot = run.snapshot, step.turn.found
        batches.take_merge(run, step, files, graph, entry.at)
    else:
        graph.end(step, "succeeded", "success")


def _note_outcome(run: RunState, step: StepState, attempt: AttemptState, entry: run_journal.AttemptFinished) -> None:
    step.outcome = outcome = entry.outcome
    _note_output(step, outcome.output)
    step.iterations += entry.judged and not (step.only_judges and outcome.reason == "success")
    attempt.agent, attempt.heard = outcome.agent or attempt.agent, max(attempt.heard, outcome.heard)
    attempt.sandbox = summed((attempt.sandbox, outcome.sandbox))
    attempt.setup = outcome.setup or attempt.setup
    _charge(run, attempt, outcome.spend, outcome.duration_ms)
    _note_files(run, step, outcome.snapshot)
    _pass_on_outcome(step, attempt, entry)
    if outcome.reason == "success" and step.definition.command_gates:
        step.passed_on = outcome.snapshot or run.snapshot


def _charge(run: RunState, attempt: AttemptState, spend: Spend | None, ms: int = 0) -> None:
    """Each report holds the attempt's whole spend so far, so only the difference is new."""
    used = attempt.used.updated(spend, ms)
    more = used.plus(attempt.used, -1)
    attempt.used, run.used = used, run.used.plus(more)
    for step in run.lineage(run.steps[attempt.step]):
        step.used, step.changed = step.used.plus(more), run.size


def _note_files(run: RunState, step: StepState, snapshot: str | None) -> None:
    if snapshot and step.checkout in ("shared", "own"):
        if step.unmerged:
            step.before, step.unmerged = run.snapshot, False
        step.after = snapshot
        run.snapshot = snapshot if step.checkout == "shared" else run.snapshot


def _lose(run: RunState, entry: run_journal.AttemptLost, graph: StepGraph) -> None:
    attempt = run.open[entry.token]
    step = _close(run, attempt, entry.reason, entry.cause, entry.at, reported_end=entry.handed_back)
    step.lost_merges += step.merging and entry.reason == "crashed"
    step.deaths += attempt.worker is not None and not entry.handed_back
    step.hand_backs += entry.handed_back
    _charge(run, attempt, entry.spend)
    _note_files(run, step, None if step.merging else entry.snapshot)
    if attempt.worker is not None and entry.has_begun and not step.merging:
        _pass_on_loss(step, attempt, entry)
    graph.queue_again(step)


def _pass_on_outcome(step: StepState, attempt: AttemptState, entry: run_journal.AttemptFinished) -> None:
    """To the step's next attempt."""
    outcome = entry.outcome
    step.rate_limits = (*step.rate_limits, outcome.refusal) if outcome.reason == "rate_limited" else ()
    if outcome.reason not in _INTERRUPTIONS:
        step.feedback = outcome.feedback
    if step.only_judges and outcome.reason not in ("success", "verification_failed"):
        return  # that work still awaits a verdict
    judged = entry.judged or step.only_judges
    step.reset = judged and step.recovery == "reset"
    if judged and step.recovery != "inspect":
        step.previous = None
        return
    ending = "It ended as a failure." if judged else "It ended before a person's message had reached you."
    step.previous = _carried_on(step, attempt, _INTERRUPTIONS.get(outcome.reason, ending), saved=True)
    if outcome.reason in _INTERRUPTIONS:  # work that has been judged is no longer finished
        step.previous = step.previous.model_copy(update={"work": outcome.work})


def _pass_on_loss(step: StepState, attempt: AttemptState, entry: run_journal.AttemptLost) -> None:
    if step.previous and step.previous.work and not step.messages[step.previous.heard :]:
        return  # only gates were running
    if step.recovery in ("inspect", "manual"):
        ending = f"It was cut short: {entry.cause}."
        step.previous = _carried_on(step, attempt, ending, saved=entry.snapshot is not None)
    elif step.recovery == "reset":
        step.reset, step.previous = True, None
    elif step.previous:
        # The files go back to where this attempt began, and its conversation would remember more than that.
        step.previous = step.previous.model_copy(update={"agent": None, "heard": 0})


def _carried_on(step: StepState, attempt: AttemptState, ending: str, *, saved: bool) -> Previous:
    spoke = attempt if attempt.agent or not step.previous else step.previous
    return Previous(token=attempt.token, ending=ending, saved=saved, agent=spoke.agent, heard=spoke.heard)


def _close(
    run: RunState, attempt: AttemptState, reason: str, error: str | None, at: int, *, reported_end: bool
) -> StepState:
    del run.open[attempt.token]
    attempt.reason, attempt.error, attempt.ended_at, attempt.reported_end = reason, error, at, reported_end
    run.open_by_queue[attempt.queue] -= 1
    step = run.steps[attempt.step]
    step.current = None
    run.in_checkout -= step.takes_turn
    if run.start.attachment and step.checkout == "shared" and attempt.worker:
        run.files_changed = run.size  # they may have: `farm run` takes no snapshot that would tell
    return step


def _reuse(run: RunState, entry: run_journal.StepReused, graph: StepGraph) -> None:
    step = run.by_id[entry.step]
    step.reused_from, step.before, step.after, step.turn = entry.run, entry.before, entry.after, entry.turn
    step.reused_touched = entry.touched
    result = {"output": entry.output, "exit_code": entry.exit_code}
    work = None if entry.text is None else Work.model_validate(result | {"text": entry.text})
    step.outcome = Outcome.model_validate(result | {"reason": "success", "verdicts": entry.verdicts, "work": work})
    if entry.tree and entry.turn:
        run.trees[entry.turn.left] = entry.tree
    _note_output(step, entry.output)
    gated_steps.note_start(run, step, in_turn=step.checkout == "shared")
    graph.end(step, "succeeded", "success")


def _resume(step: StepState, entry: run_journal.StepResumed) -> None:
    step.resumed = entry
    if entry.work:
        step.previous = Previous(token="", ending="It ended as a failure.", saved=True, work=entry.work, run=entry.run)


def _ask(run: RunState, entry: run_journal.PersonAsked) -> None:
    step = run.by_id[entry.step]
    step.question = entry
    run.values_bytes += len(entry.question)
    enter(run, step, "asking", entry.at)
    if step.definition.runner == "person":
        start_clock(run, step, entry.at)


def _answer(step: StepState, entry: run_journal.PersonAnswered, graph: StepGraph) -> None:
    step.answers, why = (*step.answers, entry), f": {entry.text}" if entry.text else ""
    if step.definition.runner == "person":
        _note_output(step, {"approved": entry.approved, "by": entry.by, "message": entry.text})
        if entry.approved:
            graph.end(step, "succeeded", "success")
        else:
            graph.fail(step, "verification_failed", f"{entry.by} rejected it{why}")
    elif entry.approved:
        graph.queue_again(step)
    else:
        lost = step.taken[-1]
        graph.fail(step, lost.reason or "crashed", f"{lost.error}, and {entry.by} rejected another attempt{why}")


def _finish_job(step: StepState, entry: run_journal.JobDone, graph: StepGraph) -> None:
    if entry.output is None:
        graph.end(step, "skipped", None)
        return
    _note_output(step, entry.output.model_dump())
    if not step.has_ended:
        graph.end(step, "succeeded", "success")


def _note_output(step: StepState, output: JsonValue) -> None:
    step.output, step.output_bytes = output, len(to_json(output))
