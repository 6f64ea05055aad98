"""The state of a run, its steps and their attempts.

Only the journal's entries change it (see `transitions`), so a replay gives the same.
"""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal, get_args

from pydantic import JsonValue

from farm.core import limits
from farm.core.errors import NotFound
from farm.core.model import run_journal
from farm.core.model.attempt import Agent, Allowance, Outcome, Previous, SandboxUse, SetupUse
from farm.core.model.evaluation import Values
from farm.core.model.flow import AnyStep, Checkout, Flow, ModelStep, Recovery
from farm.core.model.roster import Needs
from farm.core.model.run_journal import RunReason
from farm.core.model.touched import Certainty
from farm.engine.usage import NOTHING, Used

Ending = Literal["succeeded", "failed", "canceled", "skipped", "dropped"]  # one that is dropped never started
Phase = (
    Literal["blocked", "preparing", "open", "claiming", "ready", "issued", "sleeping", "asking", "job", "merged"]
    | Ending
)
Halt = Literal["halted", "stopped"]  # nothing new of it starts; or what runs is ended too
ENDINGS = frozenset(get_args(Ending))

_TO_MERGE = Needs(store=True, protocol=1)

Claim = tuple[str, ...]


@dataclass(slots=True)
class AttemptState:
    token: str
    step: int
    queue: str
    join: int | None
    issued_at: int
    allowance: Allowance | None = None
    told: int = 0  # the step's messages when it was issued
    touched: bool = False  # as its order has it
    worker_id: str | None = None
    worker: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    reason: str | None = None
    error: str | None = None
    reported_end: bool = False  # its worker's final report is in the journal, so any more is a repeat
    serial: int = 0  # of its last report of progress
    used: Used = NOTHING
    agent: Agent | None = None
    heard: int = 0  # how many of the step's messages have reached its agent
    sandbox: SandboxUse | None = None
    setup: SetupUse | None = None
    setup_since: int | None = None  # when that was reported
    saving: bool = False
    log_error: str | None = None


@dataclass(frozen=True, slots=True)
class Scope:
    """The flow that a step is written in: the run's own, or a child."""

    flow: Flow
    params: dict[str, JsonValue]
    prefix: str = ""  # of its steps' ids
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    touched: dict[str, Certainty] = field(default_factory=dict)  # by the steps' own ids, as is the next
    overlapping: set[str] = field(default_factory=set)  # those that a reading agent may join in the checkout


@dataclass(slots=True)
class Group:
    """The steps of a flow, or the items of a `forEach`."""

    members: range  # their indices
    unfinished: int
    failed: int | None = None  # the first step in it whose failure was not allowed
    let_in: int = 0  # items that have been let past `maxParallel`
    active: int = 0  # those of them that have not ended


@dataclass(slots=True)
class Batch:
    """Merges that do not count yet, each upon the one before. Their steps wait in the phase `merged`."""

    base: str | None
    steps: list[int] = field(default_factory=list)
    snapshots: list[str | None] = field(default_factory=list)  # what each has made
    results: list[tuple[int, str | None, Outcome]] = field(default_factory=list)  # whose gates, on which files

    def is_work_of(self, step: "StepState") -> bool:
        """Whether it begins with the very files that this step left, so that nothing had to be merged."""
        return (self.steps[0], self.base, self.snapshots[0]) == (step.index, step.before, step.after)


@dataclass(slots=True)
class StepState:
    index: int
    id: str
    definition: AnyStep  # an item shares that of its `forEach`
    scope: Scope
    parent: int | None
    rank: tuple[int, ...]  # sorts steps in file order, with the parts of each behind it
    own_needs: Needs
    checkout: Checkout  # an `own` step's becomes "shared" for its merge, and stays so after a conflict
    unmet: int
    since: int
    dependents: tuple[int, ...] = ()
    phase: Phase = "blocked"
    taken: list[AttemptState] = field(default_factory=list)
    current: AttemptState | None = None
    halt: Halt | None = None
    outcome: Outcome | None = None  # of the last attempt that had one
    output: JsonValue = None
    output_bytes: int = 0
    used: Used = NOTHING
    iterations: int = 0
    deaths: int = 0
    hand_backs: int = 0  # since its last outcome
    rate_limits: tuple[str | None, ...] = ()  # the kind of each that its latest attempts met in a row
    retry_at: int = 0
    reason: str | None = None
    error: str | None = None
    changed: int = 0  # the run's `size` when this step last changed
    is_complete: int = 0  # and when it ended
    deadline: int | None = None  # of a question, a job or a child flow
    reused_from: str | None = None
    reused_touched: bool = False
    resumed: run_journal.StepResumed | None = None

    is_item: bool = False
    plain: bool = True  # it has no expression
    evaluation: Values | None = None
    values_bytes: int = 0
    group: Group | None = None  # its items, or its child's steps
    entered: run_journal.FlowEntered | None = None

    # What the next attempt is told.
    feedback: str | None = None
    previous: Previous | None = None
    reset: bool = False
    messages: tuple[run_journal.MessageLeft, ...] = ()

    question: run_journal.PersonAsked | None = None
    answers: tuple[run_journal.PersonAnswered, ...] = ()

    job: run_journal.JobIssued | None = None
    job_error: str | None = None  # why it has not gone through yet

    joined: run_journal.JoinProposed | None = None

    merging: bool = False  # its work is done, but is yet to be merged, or to be judged as merged
    sent_back: bool = False  # its merge has failed, so its work stays out of the run unless it succeeds
    follows: int = 0  # see `gated_steps`; as far as its groups do not
    holds: int = 0  # the gated steps among itself and its parts
    passed_on: str | None = None  # the last snapshot that its command gates have passed
    check: run_journal.CheckDue | None = None
    check_needs: Needs = _TO_MERGE
    check_key: str | None = field(default=None, compare=False)  # only spares working it out again
    unmerged: bool = False  # `after` is a copy whose merge failed, and stands until another attempt leaves files
    lost_merges: int = 0
    before: str | None = None  # the snapshot that its first attempt started from
    after: str | None = None  # the last that it left, whether it succeeded, failed or was canceled
    turn: run_journal.Turn | None = None

    @property
    def fans_out(self) -> bool:
        return self.definition.for_each is not None and not self.is_item

    @property
    def has_ended(self) -> bool:
        return self.phase in ENDINGS

    @property
    def may_start(self) -> bool:
        """Finished work is merged back even after another step has failed, and a job is seen through."""
        return self.halt is None or (self.halt == "halted" and (self.merging or self.job is not None))

    @property
    def status(self) -> Literal["pending", "running", "waiting", "succeeded", "failed", "canceled", "skipped"]:
        if self.phase in ("succeeded", "failed", "canceled", "skipped"):
            return self.phase
        if self.phase == "asking":
            return "waiting"
        return "running" if self.taken or self.job or self.phase == "open" else "pending"

    @property
    def had_nothing_to_do(self) -> bool:
        """Which is the one way to be skipped without a `when`."""
        return self.phase == "skipped" and not (self.evaluation and self.evaluation.skipped)

    @property
    def exit_code(self) -> int | None:
        return self.outcome.exit_code if self.outcome else None

    @property
    def only_judges(self) -> bool:
        """An earlier run's work awaits its gates' verdict, which uses no iteration."""
        return bool(self.previous and self.previous.run and not self.messages)

    @property
    def has_a_persons_changes(self) -> bool:
        """Then a failed merge ends it, since starting over would drop them unseen."""
        return bool(self.resumed and self.resumed.changed)

    @property
    def made(self) -> tuple[str, ...]:
        """Of the files that its gates name, those that it has written."""
        if self.resumed and (self.only_judges or not self.outcome):
            return self.resumed.made
        return self.outcome.made if self.outcome else ()

    @property
    def needs(self) -> Needs:
        return self.check_needs if self.check else _TO_MERGE if self.merging else self.own_needs

    @property
    def takes_turn(self) -> bool:
        return self.checkout in ("shared", "read")

    @property
    def recovery(self) -> Recovery | None:
        return self.definition.recovery if isinstance(self.definition, ModelStep) and not self.merging else None

    @property
    def surfaces(self) -> tuple[str, ...]:
        return self.definition.surfaces if isinstance(self.definition, ModelStep) else ()


@dataclass
class Surfaces:
    """Which step holds each surface. A step claims all of its own at once, before it queues for anything else."""

    held: dict[int, Claim] = field(default_factory=dict)  # by the step's index
    waiting: dict[Claim, list[int]] = field(default_factory=dict)  # each in file order

    def claim(self, step: int, wanted: Claim) -> bool:
        if self.obstacle(wanted):
            insort(self.waiting.setdefault(wanted, []), step)
            return False
        self.held[step] = wanted
        return True

    def withdraw(self, step: int, wanted: Claim) -> None:
        if step in (steps := self.waiting.get(wanted, [])):
            steps.remove(step)
            if not steps:
                del self.waiting[wanted]

    def release(self, step: int) -> list[int]:
        """Returns the steps that now hold theirs."""
        if not self.held.pop(step, None):
            return []
        served = []
        for wanted, steps in sorted(self.waiting.items(), key=lambda item: item[1][0]):
            if not self.obstacle(wanted):
                served.append(steps.pop(0))
                self.held[served[-1]] = wanted
                if not steps:
                    del self.waiting[wanted]
        return served

    def obstacle(self, wanted: Claim) -> tuple[int, str] | None:
        """A step in the way, and its surface."""
        clashes = ((step, it) for step, held in self.held.items() for it in held for own in wanted if _overlap(it, own))
        return next(clashes, None)


def _overlap(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return one == other or (not one.startswith("stream:") and longer.startswith(f"{shorter.removesuffix('/')}/"))


@dataclass
class RunState:
    id: str
    start: run_journal.RunStarted
    size: int = 1  # entries applied, and so the number of the next one
    steps: list[StepState] = field(default_factory=list)
    by_id: dict[str, StepState] = field(default_factory=dict)
    root_group: Group = field(default_factory=lambda: Group(range(0), 0))
    needs: frozenset[Needs] = frozenset()  # of every step that it may come to
    secrets: tuple[str, ...] = ()  # of its flow and all its children
    has_budgets: bool = False
    has_default_prices: bool = False  # which a worker of protocol 1 would ignore
    has_sandboxes: bool = False
    setup_family: str = ""  # as in `Files`
    has_permit: bool = True
    answered: bool = False  # a person has decided something since the last attempt started
    begun: bool = False  # its steps have been let go
    values_bytes: int = 0  # what expressions have added to its journal
    used: Used = NOTHING

    attempts: dict[str, AttemptState] = field(default_factory=dict)
    open: dict[str, AttemptState] = field(default_factory=dict)  # by token: the current ones
    open_by_queue: Counter[str] = field(default_factory=Counter)

    # Indices of steps. Those that are ready are in file order.
    ready_for_checkout: list[int] = field(default_factory=list)  # they take turns in it
    ready_by_needs: dict[Needs, list[int]] = field(default_factory=dict)  # all the others
    sleepers: list[tuple[int, int]] = field(default_factory=list)  # (when due, index), soonest first
    deadlines: list[tuple[int, int]] = field(default_factory=list)  # likewise
    preparing: int = 0
    to_prepare: list[int] = field(default_factory=list, compare=False)  # a to-do list, which the rules empty
    asking: list[int] = field(default_factory=list)
    job_steps: list[int] = field(default_factory=list)  # whose job is out, or waits for the files
    preparing_jobs: set[int] = field(default_factory=set)  # those to come, while their expressions are evaluated
    surfaces: Surfaces = field(default_factory=Surfaces)

    snapshot: str | None = None  # the run's files as they stand; it began with `start.snapshot`
    touched: bool = False  # an agent may have written in them
    files_changed: int = 0  # its `size` when they last did
    checkout: run_journal.CheckoutPlaced | None = None
    checkout_needs: Needs = field(default_factory=Needs)
    checkout_used: bool = False
    keep: dict[str, None] = field(default_factory=dict)  # globs, in the order of their coming
    in_checkout: int = 0  # attempts that are out
    writer: int | None = None
    trees: dict[str | None, str] = field(default_factory=dict)  # of snapshots, where a worker has told
    gated: list[int] = field(default_factory=list)  # the steps with command gates whose changes are in its files
    gated_in_turn: int = 0  # those of them that had no copy of their own
    gated_reused: int = 0
    batch: Batch | None = None  # of private copies
    batch_limit: int = limits.RUN_STEPS
    joined: dict[int, Batch] = field(default_factory=dict)  # by publishing step: its merge with people's commits

    cancels: tuple[str, ...] = ()  # the requests' ids
    canceled_by: str = ""
    halt_count: int = 0  # how often a group of steps has been halted
    over_budget: str | None = None
    reason: RunReason | None = None
    ended_at: int | None = None

    # Each phase that a step enters, for a replay that has put a list here.
    moves: list[tuple[StepState, Phase]] | None = field(default=None, compare=False)

    @property
    def failed_step(self) -> StepState | None:
        return None if self.root_group.failed is None else self.steps[self.root_group.failed]

    @property
    def halted(self) -> bool:
        """Only the steps marked `always` may still start."""
        return bool(self.cancels) or self.root_group.failed is not None or self.over_budget is not None

    @property
    def merged_files(self) -> str | None:
        """What the next private copy is merged into."""
        return self.batch.snapshots[-1] if self.batch else self.snapshot

    def lineage(self, step: StepState) -> Iterator[StepState]:
        """The step, and then each that it is a part of."""
        yield step
        while step.parent is not None:
            yield (step := self.steps[step.parent])

    def sibling(self, step: StepState, id: str) -> StepState:
        """The step that this one's definition calls so."""
        return self.by_id[step.scope.prefix + id]

    def step_named(self, name: str) -> StepState:
        """For a name that a person typed."""
        if step := self.by_id.get(name):
            return step
        near = get_close_matches(name, self.by_id, n=1)
        remedy = f"did you mean {near[0]!r}?" if near else "`farm status` lists them"
        raise NotFound(f"the run has no step {name!r}; {remedy}")

    def next_in_turn(self) -> StepState | None:
        """The ready step whose turn in the checkout is next."""
        if self.writer is not None:
            return writer if (writer := self.steps[self.writer]).phase == "ready" else None
        return self.steps[self.ready_for_checkout[0]] if self.ready_for_checkout else None

    def with_jobs_out(self) -> list[StepState]:
        return [step for index in self.job_steps if (step := self.steps[index]).job]

    @property
    def untouched(self) -> str | None:
        """Its files from before any agent."""
        return self.start.untouched if self.start.touched else self.start.snapshot

    def origin_of(self, step: StepState) -> str | None:
        """The files that the step's change is measured from."""
        return self.snapshot if step.unmerged or step.checkout == "read" else step.before

    @property
    def status(self) -> Literal["running", "waiting", "succeeded", "failed", "canceled"]:
        if self.reason is None:
            return "waiting" if self.asking and self._only_people_can_act() else "running"
        if self.reason == "success":
            return "succeeded"
        return "canceled" if self.reason == "canceled" else "failed"

    @property
    def next_due(self) -> int | None:
        return min((timers[0][0] for timers in (self.sleepers, self.deadlines) if timers), default=None)

    def _only_people_can_act(self) -> bool:
        busy = self.open or self.sleepers or self.preparing or self.with_jobs_out() or self.joined
        return not (busy or any(self.ready_by_needs.values()) or self.next_in_turn())
