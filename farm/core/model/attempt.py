"""What a worker is told to do for one attempt, and what comes of it."""

import hashlib
from decimal import Decimal
from typing import Literal, get_args

from pydantic import Field, JsonValue

from farm.core import limits
from farm.core.model.flow import OPTIONS, CommandStep, Form, MemoryLimit, Options, Price, Shell, Snapshot, Step
from farm.core.model.record import Record

# The last two judge nothing, and so use no iteration.
OutcomeReason = Literal["success", "verification_failed", "timeout", "worker_error", "rate_limited", "budget_exceeded"]
PartKind = Literal["setup", "model", "gate"]


def idempotency_key(run: str, step: str) -> str:
    return hashlib.sha256((run + step).encode()).hexdigest()


class Spend(Record):
    tokens_in: int = Field(default=0, ge=0)
    tokens_out: int = Field(default=0, ge=0)
    dollars: Decimal = Field(default=Decimal(0), ge=0)
    unmetered: bool = False  # some tokens had no known price, so `dollars` is too low
    estimated: bool = False  # it holds a call that was cut off, or tokens at a budget's default price

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            tokens_in=self.tokens_in + other.tokens_in,
            tokens_out=self.tokens_out + other.tokens_out,
            dollars=self.dollars + other.dollars,
            unmetered=self.unmetered or other.unmetered,
            estimated=self.estimated or other.estimated,
        )

    def beyond(self, other: "Spend") -> "Spend":
        return Spend(
            tokens_in=max(self.tokens_in - other.tokens_in, 0),
            tokens_out=max(self.tokens_out - other.tokens_out, 0),
            dollars=max(self.dollars - other.dollars, Decimal(0)),
        )


class Allowance(Record):
    """What an attempt may still spend, its gates included. Reaching a limit exactly is allowed."""

    tokens: int | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    dollars: Decimal | None = None

    def less(self, spend: Spend) -> "Allowance":
        used = {"tokens": spend.tokens_in + spend.tokens_out, **vars(spend)}
        return self.model_copy(update={name: limit - used[name] for name, limit in self if limit is not None})

    def covers(self, spend: Spend) -> bool:
        return all(left is None or left >= 0 for _, left in self.less(spend))


class Balance(Record):
    """What the journal had for an account when an attempt was sent out."""

    version: str  # a later one sorts after it
    spent: Spend
    running: dict[str, Spend]  # by token, each attempt that was out, and how much of `spent` is its own


class SharedBudget(Record):
    """One that other attempts may spend at the same time."""

    account: str
    limit: Allowance  # the whole of it
    balance: Balance


class Message(Record):
    """What a person told a step's agent."""

    by: str
    text: str


class Agent(Record):
    """The CLI that did a step's work in one attempt, and where its conversation can be found again."""

    cli: str
    version: str | None = None
    model: str | None = None
    conversation: str | None = None  # the CLI's own id for it, if it keeps one
    host: str
    directory: str
    farm_home: str | None = None  # the worker's, if the CLI ran in a sandbox, and so kept its conversation there
    totals: dict[str, JsonValue] = Field(default_factory=dict)  # its adapter's notes, for counting after a resume
    answered: bool = False  # the model has spoken in that conversation, so the step's prompt is surely in it


class SandboxUse(Record):
    """What an attempt's programs asked of their sandboxes. Hosts and paths are spelled as `sandbox` would name them."""

    reached: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()  # paths of the host's that a program complained of
    unwritable: tuple[str, ...] = ()
    went_without: bool = False  # an agent, or a command on its files, ran in no sandbox


class SetupUse(Record):
    """How an attempt came by its environment, if its checkout did not have that already."""

    state: Literal["running", "built", "reused", "failed"]  # "running" also while it waits for another run's
    duration_ms: int = Field(default=0, ge=0)  # of every time that `setup` ran for it


class TimedPart(Record):
    """Its times count from the attempt's beginning on its worker."""

    kind: PartKind
    name: str = Field(default="", max_length=limits.TIMED_NAME_CHARACTERS)  # the model, or the gate's type
    start_ms: int = Field(ge=0)
    end_ms: int = Field(ge=0)
    failed: bool = False
    tokens_in: int | None = None
    tokens_out: int | None = None


class Timeline(Record):
    """The times that a trace needs of an attempt, and that no entry has."""

    duration_ms: int = Field(default=0, ge=0)  # of the whole, with its files and `setup`
    parts: tuple[TimedPart, ...] = Field(default=(), max_length=limits.TIMED_PARTS * len(get_args(PartKind)))
    left_out: int = Field(default=0, ge=0)


class Progress(Record):
    """How an attempt stands. Each replaces the one before."""

    spend: Spend | None = None  # all of it so far
    agent: Agent | None = None
    heard: int = Field(default=0, ge=0)  # the agent has been given this many of the step's messages, from the first
    sandbox: SandboxUse | None = None  # none if it has needed no sandbox
    setup: SetupUse | None = None
    saving: bool = False  # its files, and for some time already


class Work(Record):
    """A step's finished work, whose gates are still to be run."""

    output: JsonValue = None
    text: str
    exit_code: int | None = None
    stays_behind: bool = False  # some of its files are in no snapshot, so in another directory it is done again


class Check(Record):
    """A finished step's command gates, with all that it takes to run them on other files."""

    step: CommandStep  # its command is never run
    work: Work
    input: dict[str, JsonValue] = Field(default_factory=dict)
    form: Form = "farm"
    secrets: tuple[str, ...] = ()  # its flow's
    tree: str | None = None  # on which they have passed


class Previous(Record):
    """The attempt that this one carries on from, with its files and, where possible, in its conversation."""

    token: str
    ending: str  # what became of it, in a line for the agent
    saved: bool  # false if it was lost: what it did is then only in the directory that it worked in
    agent: Agent | None = None  # the step's last
    heard: int = 0  # of the step's messages, in that conversation
    work: Work | None = None  # if set, only the gates are run
    run: str | None = None  # the earlier one that it was in, if this is a retry that has taken over its work


class Merge(Record):
    base: Snapshot | None  # what the private copy started from
    theirs: Snapshot  # what the step made of it


class Files(Record):
    """The checkout that an attempt is to work in. No snapshot means an empty directory."""

    checkout: Literal["shared", "read", "own"]  # after a conflict, an `own` step is told "shared"
    snapshot: Snapshot | None
    origin: Snapshot | None = None  # what a writer's first attempt started from: its change is all since then
    place: str | None = None  # names the directory in place of the run's id, where several runs share one
    setup: str | None = None
    setup_shell: Shell = "sh"
    setup_inputs: tuple[str, ...] = ()
    setup_memory_limit: MemoryLimit = None
    setup_family: str = ""  # the same for a project's runs with one `setup`; a worker announces those that it has built
    fresh_setup: bool = False  # an environment that was built before this run began will not do
    past_setup: bool = False  # steps have worked on what `setup` wrote, so it may not write over the snapshot again
    repository: str | None = None  # what the hosts that `setup` uses are kept under; none if no step has a sandbox
    untouched: Snapshot | None = (
        None  # the files from before any agent, on which `setup` runs if the order is `touched`
    )
    keep: tuple[str, ...] = ()  # the globs of all the flow's steps, so that what one keeps, the next does not drop
    merge: Merge | None = None  # if set, the attempt only merges this into `snapshot`, and runs nothing


class Order(Record):
    token: str
    run: str
    form: Form
    step: Step
    number: int  # counts from 1 the attempts that a worker took
    files: Files | None = None  # none under `farm run`, and for `checkout: none`
    input: dict[str, JsonValue] = Field(default_factory=dict)
    input_error: str | None = None  # why the step's bindings have no value; nothing is launched
    exit_codes: dict[str, int | None] = Field(default_factory=dict)  # of the steps that `steps_green` names
    feedback: str | None = None  # why the last judged attempt failed, for the next prompt
    refused: str | None = None  # what sandboxes have refused the step's earlier attempts, likewise
    made: tuple[str, ...] = ()  # from that attempt's outcome
    secrets: tuple[str, ...] = ()  # the flow's, which reach only what runs in no sandbox
    touched: bool = False  # an agent may have written in the files that it starts from
    allowance: Allowance | None = None  # the least that any budget had left when it was issued
    shared_budgets: tuple[SharedBudget, ...] = ()
    default_price: Price | None = None  # for a model with no known price
    messages: tuple[Message, ...] = ()  # all that the step has been told so far
    previous: Previous | None = None
    wake_context: JsonValue = None  # for an agent, if an event started the run
    refusals: int = 0  # how many attempts in a row have just ended as `rate_limited`, with the same `refusal`
    refusal: str | None = None  # theirs
    reset: bool = False  # earlier attempts' work must be gone; `files.snapshot`, if there is one, is the step's origin
    traced: bool = False

    @property
    def options(self) -> Options:
        return OPTIONS[self.form]


class Verdict(Record):
    gate: str  # the gate's type, or `exit_code:recorded`
    passed: bool
    detail: str = ""
    tree: str | None = None  # git's id of the files that it judged; none where no snapshot is taken
    merged: bool = False  # they came of a merge, after the step's own attempt


class Outcome(Record):
    reason: OutcomeReason
    output: JsonValue = None
    exit_code: int | None = None  # a command's, since its output may be JSON of its own
    error: str | None = None  # the true cause of a failure, in one line
    excerpt: str = ""  # the end of the output that shows the cause: the failed gate's, or else the step's
    snapshot: Snapshot | None = None  # of a writer's files as its gates found them; it is in the store already
    tree: str | None = None  # of those files, or of a reader's
    verdicts: tuple[Verdict, ...] = ()
    made: tuple[str, ...] = ()  # of the files that gates name, those written in this or an earlier iteration
    retryable: bool = True  # false when another iteration could not end differently
    duration_ms: int = Field(default=0, ge=0)
    spend: Spend | None = None
    agent: Agent | None = None
    heard: int = Field(default=0, ge=0)  # as in `Progress`
    sandbox: SandboxUse | None = None  # likewise
    setup: SetupUse | None = None  # likewise
    log_error: str | None = None  # why the coordinator has stored only the beginning of its log
    resets_at: int | None = None  # for `rate_limited`: when the limit lifts, if that was stated; in ms since the epoch
    refusal: str | None = None  # for `rate_limited`: its kind, since each has its own number of waits
    work: Work | None = None  # if that was finished and kept to its guards, and gates may yet judge it again
    timeline: Timeline | None = None  # if its order was `traced`

    @property
    def feedback(self) -> str | None:
        return "\n".join(filter(None, (self.error, self.excerpt))) or None
