"""What a retry takes over from an ended run: the entries to begin its journal with, and the files to start from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from farm.core.errors import Refusal
from farm.core.model import run_journal
from farm.core.model.evaluation import Evaluation
from farm.core.model.flow import AnyStep, Flow
from farm.engine.coordinator_steps import JOB_KINDS
from farm.engine.resumption import Resumption, finished_work, resumed, why_no_work
from farm.engine.state import Group, RunState, StepState
from farm.flows.expressions.templates import expressions_of
from farm.flows.params import with_defaults

_NO_PART_OF_A_RESULT = ("flow", "max_parallel", "shell", "sandbox", "wrapped", "clean_gates", "memory_limit")
# These may be edited to mend a gate. They leave finished work the answer to the same task, under the same guards.
_FOR_GATES = ("gates", "output", "max_iterations", "timeout_ms", "budget", "env", "secrets", "services", "labels")


@dataclass(frozen=True)
class Reuse:
    entries: list[run_journal.Entry]
    snapshot: str | None
    touched: bool  # an agent may have written in those files

    @property
    def snapshots(self) -> set[str]:
        """All that the new run, or a retry of it, may need."""
        reused = [it for it in self.entries if isinstance(it, run_journal.StepReused)]
        turns = (snapshot for it in reused if it.turn for snapshot in (it.turn.found, it.turn.left))
        steps = [it for it in self.entries if isinstance(it, run_journal.StepReused | run_journal.StepResumed)]
        return set(filter(None, (self.snapshot, *turns, *(it.before for it in steps), *(it.after for it in steps))))


def plan_reuse(
    old: RunState,
    flow: Flow,
    params: Mapping[str, JsonValue],
    redo: StepState | None,
    resumption: Resumption | None = None,
) -> Reuse:
    """`redo` runs again even if it succeeded, and so does all after it. The leader puts in the entries' times.

    Raises `Refusal` if `resumption` cannot be had.
    """
    plan = _Plan(old, resumption)
    params_differ = with_defaults(old.start.flow, old.start.params) != with_defaults(flow, params)
    plan.compare(old.root_group, old.start.flow, flow, params_differ)
    plan.invalidate([redo] if redo else [])
    plan.require_same_tasks()
    if _setup_of(flow) != _setup_of(old.start.flow) and not old.start.attachment:
        plan.invalidate(step for step in old.steps if step.checkout != "none")
    plan.rerun([step for step in old.steps if step.phase not in ("succeeded", "skipped")])
    plan.rerun(plan.to_resume)
    snapshot = old.snapshot if old.start.attachment else plan.with_readers_changes(plan.roll_back())
    carried = plan.carried()
    touched = _stays_touched(old, carried) or (old.touched and resumption is not None)
    return Reuse(carried + plan.resumed(snapshot), snapshot, touched)


def _setup_of(flow: Flow) -> tuple[str | None, set[str]]:
    return flow.setup, set(flow.setup_inputs)


def _stays_touched(old: RunState, carried: Iterable[run_journal.Entry]) -> bool:
    """Nothing rolls back the user's own directory, or what was there before the first run."""
    if old.start.attachment:
        return old.touched
    return old.untouched != old.start.snapshot or any(
        isinstance(it, run_journal.StepReused) and it.touched for it in carried
    )


def _to_resume(old: RunState, resumption: Resumption) -> list[StepState]:
    for name, snapshot in resumption.changes.items():
        step = old.step_named(name)
        if step.definition.runner != "worker" or step.fans_out or step.checkout == "none":
            raise Refusal(f"step {name!r} has no files of its own to change")
        if (snapshot is None) != bool(old.start.attachment):
            raise Refusal("changes come as snapshots for a submitted run, and without any for one of `farm run`")
    unfinished = [it for it in old.steps if it.phase not in ("succeeded", "skipped") and not it.group]
    judgeable = [it for it in unfinished if finished_work(it) and it.id not in resumption.changes]
    if found := [*map(old.step_named, resumption.changes), *judgeable]:
        return found
    failed = next((it for it in (old.failed_step, *unfinished) if it and it.phase == "failed"), None)
    cause = f"step {failed.id!r} left none, since {why_no_work(failed)}" if failed else "no step of it failed"
    raise Refusal(f"run {old.id} has no finished work to judge again: {cause}; retry it without --gates")


class _Plan:
    def __init__(self, old: RunState, resumption: Resumption | None) -> None:
        self._old, self._resumption = old, resumption
        self.to_resume = _to_resume(old, resumption) if resumption else []
        # Theirs may be edited, and that is the definition of all the items of a `forEach`.
        self._gates_may_change = {it.parent if it.is_item else it.index for it in self.to_resume}
        self._edited: dict[int, AnyStep] = {}
        self._void: set[int] = set()  # nothing of these is kept: not their values, and none of their parts
        self._unfinished: set[int] = set()  # these, and the groups that they are in

    def compare(self, group: Group, before: Flow, after: Flow, params_differ: bool) -> None:
        now_defined = {step.id: step for step in after.steps} if before.options == after.options else {}
        secrets_differ = set(before.secrets) != set(after.secrets)
        for step in (self._old.steps[index] for index in group.members):
            was, now = step.definition, now_defined.get(step.definition.id)
            is_affected = (params_differ and _reads_params(was)) or (secrets_differ and was.runner == "worker")
            if now and not is_affected and step.index in self._gates_may_change and _has_other_gates(was, now):
                items = [self._old.steps[index] for index in step.group.members] if step.group else [step]
                self._edited |= {it.index: now for it in items}
                self.rerun(it for it in items if it.phase != "skipped")
            elif not now or _bare(was) != _bare(now) or is_affected:
                self.invalidate([step])
            elif was.child and now.child and was.child != now.child:
                self._compare_children(step, was.child, now.child)

    def _compare_children(self, step: StepState, before: Flow, after: Flow) -> None:
        if before.params != after.params:
            self.invalidate([step])
            return
        for it in [self._old.steps[index] for index in step.group.members] if step.group and step.fans_out else [step]:
            if it.group:
                self.compare(it.group, before, after, params_differ=False)
                if not {new.id for new in after.steps} <= {old.id for old in before.steps}:
                    self.rerun([it])

    def require_same_tasks(self) -> None:
        if step := next((it for it in self.to_resume if it.index in self._void), None):
            raise Refusal(
                f"the work of step {step.id!r} cannot be taken over, since more than its gates has changed, or it "
                "follows a step that is edited or named by --from; leave those out, or use a plain retry"
            )

    def invalidate(self, steps: Iterable[StepState]) -> None:
        self._spread([(step, True) for step in steps])

    def rerun(self, steps: Iterable[StepState]) -> None:
        self._spread([(step, False) for step in steps])

    def _spread(self, todo: list[tuple[StepState, bool]]) -> None:
        steps = self._old.steps
        while todo:
            step, void = todo.pop()
            if void and step.index not in self._void:
                self._void.add(step.index)
                todo += [(steps[index], True) for index in (step.group.members if step.group else ())]
            if step.index not in self._unfinished:
                self._unfinished.add(step.index)
                todo += [(steps[index], True) for index in step.dependents]
                todo += [] if step.parent is None else [(steps[step.parent], False)]

    def roll_back(self) -> str | None:
        """To the files before the earliest writer whose changes must go. Every later writer then runs again."""
        writers = sorted(((it, it.turn) for it in self._old.steps if it.turn), key=lambda pair: pair[0].is_complete)
        snapshot = self._old.snapshot
        # A job that is tried again is for the same files as before.
        taken = {it.job.snapshot for it in self._old.steps if it.job and it.index in self._unfinished}
        self.rerun(it for it, turn in writers if turn.found in taken and turn.found != turn.left)
        while undone := [
            n for n, (it, turn) in enumerate(writers) if it.index in self._unfinished and turn.found != turn.left
        ]:
            first, turn = writers[place := undone[0]]
            while place and writers[place - 1][1] == turn:  # merges that were judged together share their turn
                place -= 1
            snapshot = turn.found
            self.rerun(it for it, _ in writers[place:])
            self.rerun(it for it in self._old.steps if it.is_complete > first.is_complete and _has_seen_files(it))
            del writers[place:]
        return snapshot

    def with_readers_changes(self, snapshot: str | None) -> str | None:
        """A reader's files are the run's. So all who have seen those since the last writer must look again."""
        old, changes = self._old, self._resumption.changes if self._resumption else {}
        readers = [it for it in self.to_resume if it.id in changes and it.checkout == "read"]
        if not readers:
            return snapshot
        if snapshot != old.snapshot or len({changes[it.id] for it in readers}) > 1:
            raise Refusal(
                f"step {readers[0].id!r} only reads the run's files, and this retry changes those in another way too; "
                "make all the changes in the files of one step"
            )
        written = max((it.is_complete for it in old.steps if it.turn and it.turn.found != it.turn.left), default=0)
        self.rerun(it for it in old.steps if it.is_complete > written and _has_seen_files(it))
        self.to_resume = [it for it in self.to_resume if it.checkout != "read"]
        return changes[readers[0].id]

    def resumed(self, snapshot: str | None) -> list[run_journal.Entry]:
        """Also of agents that had passed, and whose changes are rolled back. The retry starts from `snapshot`."""
        old, wanted, asked = self._old, self._resumption, {it.index for it in self.to_resume}
        if not wanted:
            return []
        for step in self.to_resume:
            # A reader has judged the files as they were.
            is_stale = step.checkout == "read" and (step.index in self._void or snapshot != old.snapshot)
            if (is_stale and step.definition.clis) or (step.parent is not None and step.parent in self._void):
                raise Refusal(
                    f"the work of step {step.id!r} cannot be taken over, since what came before it runs again; "
                    "use a plain retry"
                )

        def holds(step: StepState) -> bool:
            """A command costs nothing, and is run again unless all that it found is the same."""
            is_same = step.index not in self._void and (step.checkout != "read" or snapshot == old.snapshot)
            return is_same or bool(step.definition.clis) or step.id in wanted.changes

        undone = (old.steps[index] for index in sorted(self._unfinished - self._void - asked))
        agents = (it for it in undone if it.phase == "succeeded" and it.definition.clis and it.checkout != "read")
        steps = [*filter(holds, self.to_resume), *filter(finished_work, agents)]
        return [resumed(old, it, self._edited.get(it.index, it.definition), wanted) for it in steps]

    def carried(self) -> list[run_journal.Entry]:
        """Groups come before their parts, and the steps in the order in which they ended."""
        kept = [step for step in self._old.steps if step.index not in self._void]
        carried: list[run_journal.Entry] = []
        for step in kept:
            if isinstance(it := step.evaluation, Evaluation) and not it.error:
                carried.append(run_journal.StepEvaluated(at=0, step=step.id, evaluation=it))
            if step.entered:
                carried.append(step.entered)
            if step.had_nothing_to_do and step.index not in self._unfinished:
                carried.append(JOB_KINDS[step.definition.type].done(step, None, 0))
        done = (it for it in kept if it.phase == "succeeded" and not it.group and it.index not in self._unfinished)
        return carried + [self._reused(step) for step in sorted(done, key=lambda step: step.is_complete)]

    def _reused(self, step: StepState) -> run_journal.StepReused:
        outcome = step.outcome
        return run_journal.StepReused(
            at=0,
            step=step.id,
            run=step.reused_from or self._old.id,
            output=step.output,
            exit_code=step.exit_code,
            before=step.before,
            after=step.after,
            turn=step.turn,
            touched=_left_touched(step),
            verdicts=outcome.verdicts if outcome else (),
            text=outcome.work.text if outcome and outcome.work and step.definition.command_gates else None,
            tree=self._old.trees.get(step.turn.left) if step.turn else None,
        )


def _left_touched(step: StepState) -> bool:
    """What a command wrote after an agent may have come from a program of the agent's."""
    wrote = step.turn is not None and step.turn.found != step.turn.left
    return step.reused_touched or step.definition.touches_files or (wrote and any(it.touched for it in step.taken))


def _has_seen_files(step: StepState) -> bool:
    """These take the files as they stand, whichever steps they depend on."""
    sees = step.definition.sees_files or step.checkout == "read"
    return sees and (step.phase == "succeeded" or step.had_nothing_to_do)


def _has_other_gates(was: AnyStep, now: AnyStep) -> bool:
    """And nothing else. A new expression would lack the value that its items were given."""
    same_task = _bare(was, *_FOR_GATES) == _bare(now, *_FOR_GATES)
    return same_task and _bare(was) != _bare(now) and set(expressions_of(now)) <= set(expressions_of(was))


def _bare(step: AnyStep, *less: str) -> dict[str, object]:
    """What decides a step's result. A child flow is compared step by step.

    Neither an upgrade nor a host that is allowed for the retry's sake redoes finished work.
    """
    ignored: dict[str, Any] = dict.fromkeys((*_NO_PART_OF_A_RESULT, *less), True)
    return step.model_dump(exclude={"gates": {"__all__": {"sandbox"}}} | ignored)


def _reads_params(step: AnyStep) -> bool:
    """A person who approved may have done so for those values alone."""
    return step.runner == "person" or any(
        "params" in text for text in (step.when or "", step.for_each or "", *expressions_of(step))
    )
