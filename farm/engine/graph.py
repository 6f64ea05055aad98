"""Moves steps between phases, and works out what follows for the others when one is free to go, ends or is halted."""

from bisect import bisect_left, insort
from collections import deque

from pydantic import JsonValue

from farm.core.model import run_journal
from farm.engine import gated_steps
from farm.engine.state import Ending, Group, Halt, Phase, RunState, StepState

_LONGEST_MS = 100 * 365 * 86_400_000  # so that a deadline is still a date


class StepGraph:
    """For one journal entry. It works from a queue, since a chain of steps can be longer than the stack allows."""

    def __init__(self, run: RunState, at: int) -> None:
        self._run, self._at = run, at
        self._free: deque[StepState] = deque()

    def settle(self) -> None:
        while self._free or self._drop_a_stopped_merge():
            if self._free and not (step := self._free.popleft()).has_ended:
                self._proceed(step)

    def release(self, step: StepState) -> None:
        """One thing fewer holds it."""
        step.unmet -= 1
        if not step.unmet:
            self._free.append(step)

    def prepared(self, step: StepState) -> None:
        """A retry also brings what was prepared for steps that are still blocked."""
        if step.evaluation and (step.evaluation.skipped or step.evaluation.error):
            self._conclude_unrun(step)
        elif step.group and not step.group.members:
            self._end_group(step, step.group)
        elif step.phase == "preparing":
            self._proceed(step)

    def queue_again(self, step: StepState, retry_at: int | None = None) -> None:
        if not step.may_start:
            self._drop(step)
            return
        step.retry_at = retry_at or 0
        enter(self._run, step, "ready" if retry_at is None else "sleeping", self._at)

    def fail(self, step: StepState, reason: str, error: str | None) -> None:
        """A group's members are stopped first, and it ends after them."""
        if step.group:
            step.reason, step.error = reason, error
            stop_clock(self._run, step)
            self.halt(step.group, "stopped")
            self._spread_failure(step)
        else:
            self.end(step, "failed", reason, error)

    def end(self, step: StepState, ending: Ending, reason: str | None, error: str | None = None) -> None:
        run = self._run
        step.reason, step.error, step.is_complete = reason, error, run.size
        enter(run, step, ending, self._at)
        stop_clock(run, step)
        if step.merging:
            self.leave_batch(step)
        step.merging, step.check = False, None
        gated_steps.note_end(run, step)
        if run.writer == step.index:
            assert step.turn
            if step.sent_back and ending != "succeeded":
                run.snapshot = step.turn.found  # as with its copy, a failure is not merged
            run.writer, step.turn = None, run_journal.Turn(found=step.turn.found, left=run.snapshot)
        for index in run.surfaces.release(step.index):
            self._free.append(run.steps[index])
        if ending == "failed":
            self._spread_failure(step)
        for index in step.dependents:
            self.release(run.steps[index])
        self._leave_group(step)

    def leave_batch(self, step: StepState) -> None:
        """The merges behind its own hold its changes, so they are made anew."""
        run, batch = self._run, self._run.batch
        run.joined.pop(step.index, None)
        if batch and step.index in batch.steps:
            place = batch.steps.index(step.index)
            behind = batch.steps[place + 1 :]
            del batch.steps[place:], batch.snapshots[place:]
            run.batch = batch if place else None
            for index in behind:
                self.queue_again(run.steps[index])

    def halt(self, group: Group, halt: Halt, *, spare_always: bool = True) -> None:
        run = self._run
        run.halt_count += 1
        for step in (run.steps[index] for index in group.members):
            if step.has_ended or (spare_always and step.definition.always):
                continue
            if step.halt not in (halt, "stopped"):
                step.halt, step.changed = halt, run.size
            if step.group:
                self.halt(step.group, halt, spare_always=spare_always and step.phase == "open")
            elif step.phase not in ("blocked", "issued") and not step.may_start:
                self._free += [step] if step.phase != "merged" or step.job else []

    def _drop_a_stopped_merge(self) -> bool:
        """Only while no attempt builds on the batch."""
        run = self._run
        if not (run.batch and run.halt_count and run.writer is None):
            return False
        step = next((it for index in run.batch.steps if not (it := run.steps[index]).may_start), None)
        if step:
            self._drop(step)
        return step is not None

    def _proceed(self, step: StepState) -> None:
        run, at = self._run, self._at
        if step.group:
            self._open(step, step.group)
        elif not step.may_start:
            self._drop(step)
        elif step.evaluation and (step.evaluation.skipped or step.evaluation.error):
            self._conclude_unrun(step)
        elif not (step.plain or step.evaluation) or step.definition.runner in ("person", "child"):
            enter(run, step, "preparing", at)
        elif step.definition.runner == "job":
            enter(run, step, "job", at)
        elif step.surfaces and step.phase != "claiming" and not run.surfaces.claim(step.index, step.surfaces):
            enter(run, step, "claiming", at)
        else:
            if step.resumed and step.resumed.after:
                _take_up_files(run, step, step.resumed)
            elif step.checkout == "own":
                step.before = run.snapshot
                gated_steps.note_start(run, step, in_turn=False)
            enter(run, step, "ready", at)

    def _conclude_unrun(self, step: StepState) -> None:
        assert step.evaluation
        if step.evaluation.error:
            self.end(step, "failed", "worker_error", step.evaluation.error)
        else:
            self.end(step, "skipped", None)

    def _drop(self, step: StepState) -> None:
        run, failed = self._run, self._run.failed_step
        if not (step.taken or step.job) and step.phase != "asking":
            self.end(step, "dropped", None)
        elif run.over_budget and not run.cancels and (not failed or failed.reason == "budget_exceeded"):
            self.end(step, "failed", "budget_exceeded", run.over_budget)
        else:
            self.end(step, "canceled", "canceled")

    def _open(self, step: StepState, group: Group) -> None:
        enter(self._run, step, "open", self._at)
        if step.fans_out:
            self._let_items_in(step, group)
            return
        start_clock(self._run, step, self._at)
        for index in group.members:
            self.release(self._run.steps[index])

    def _let_items_in(self, step: StepState, group: Group) -> None:
        most = step.definition.max_parallel or len(group.members)
        while group.active < most and group.let_in < len(group.members):
            item = self._run.steps[group.members[group.let_in]]
            group.let_in += 1
            group.active += not item.has_ended
            self.release(item)

    def _spread_failure(self, failed: StepState) -> None:
        """It halts each group around it, up to one whose own failure is allowed."""
        run = self._run
        for step in run.lineage(failed):
            group = run.root_group if step.parent is None else run.steps[step.parent].group
            assert group
            if step.definition.allow_failure or group.failed is not None:
                return
            group.failed = failed.index
            self.halt(group, "halted")

    def _leave_group(self, step: StepState) -> None:
        if step.parent is None:
            self._run.root_group.unfinished -= 1
            return
        whole = self._run.steps[step.parent]
        assert whole.group
        whole.group.unfinished -= 1
        if not whole.group.unfinished:
            self._end_group(whole, whole.group)
        elif whole.fans_out and not step.unmet:
            whole.group.active -= 1
            self._let_items_in(whole, whole.group)

    def _end_group(self, step: StepState, group: Group) -> None:
        members = [self._run.steps[index] for index in group.members]
        outputs: list[JsonValue] = [it.output for it in members]
        step.output = outputs if step.fans_out else {it.definition.id: it.output for it in members}
        step.output_bytes = sum(it.output_bytes for it in members)
        failures = [it for it in members if it.phase == "failed" and step.fans_out]
        if step.reason:
            self.end(step, "failed", step.reason, step.error)
        elif first := self._run.steps[group.failed] if group.failed is not None else next(iter(failures), None):
            more = f" (and {len(failures) - 1:,} more)" if len(failures) > 1 else ""
            self.end(step, "failed", first.reason, f"{first.id} failed{more}: {first.error}")
        elif any(it.phase in ("canceled", "dropped") for it in members):
            self.end(step, "canceled", "canceled")
        else:
            self.end(step, "succeeded", "success")


def enter(run: RunState, step: StepState, phase: Phase, at: int) -> None:
    """Also moves it between the run's lists. A ready step's list follows from its checkout, so that may change
    only in another phase.
    """

    def rank(index: int) -> tuple[int, ...]:
        return run.steps[index].rank

    match step.phase:
        case "ready":
            ready = _ready_list(run, step)
            del ready[bisect_left(ready, step.rank, key=rank)]
        case "sleeping":
            del run.sleepers[bisect_left(run.sleepers, (step.retry_at, step.index))]
        case "asking":
            del run.asking[bisect_left(run.asking, step.rank, key=rank)]
        case "preparing":
            run.preparing -= 1
            run.preparing_jobs.discard(step.index)
        case "job":
            run.job_steps.remove(step.index)
        case "claiming":
            run.surfaces.withdraw(step.index, step.surfaces)
    match phase:
        case "ready":
            insort(_ready_list(run, step), step.index, key=rank)
        case "sleeping":
            insort(run.sleepers, (step.retry_at, step.index))
        case "asking":
            insort(run.asking, step.index, key=rank)
        case "preparing":
            run.preparing += 1
            run.to_prepare.append(step.index)
            if step.definition.runner == "job":
                run.preparing_jobs.add(step.index)
        case "job":
            insort(run.job_steps, step.index, key=rank)
    step.phase, step.since, step.changed = phase, at, run.size
    if run.moves is not None:
        run.moves.append((step, phase))


def _take_up_files(run: RunState, step: StepState, resumed: run_journal.StepResumed) -> None:
    """They become the run's if that overwrites nothing, and otherwise a private copy, to be merged."""
    step.before, step.after = resumed.before, resumed.after
    is_free = run.writer is None and not (run.in_checkout or run.batch)
    if step.checkout == "shared" and is_free and run.snapshot == step.before:
        run.writer, step.turn = step.index, run_journal.Turn(found=run.snapshot)
        run.snapshot, run.files_changed = step.after, run.size
        gated_steps.note_start(run, step, in_turn=True)
    else:
        step.checkout = "own"


def start_clock(run: RunState, step: StepState, at: int) -> None:
    """For the steps whose time limit no worker keeps."""
    if step.definition.timeout_ms:
        step.deadline = at + min(step.definition.timeout_ms, _LONGEST_MS)
        insort(run.deadlines, (step.deadline, step.index))


def stop_clock(run: RunState, step: StepState) -> None:
    if step.deadline is not None:
        del run.deadlines[bisect_left(run.deadlines, (step.deadline, step.index))]
        step.deadline = None


def _ready_list(run: RunState, step: StepState) -> list[int]:
    return run.ready_for_checkout if step.takes_turn else run.ready_by_needs.setdefault(step.needs, [])
