"""The journal's vocabulary. A run's state is these entries, applied in order.

This is a stored format: add kinds, and fields with defaults, and rename none. Times are milliseconds since the epoch.
"""

from abc import abstractmethod
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from farm.core.model.attempt import Agent, Allowance, Check, Outcome, SandboxUse, SetupUse, Spend, Verdict, Work
from farm.core.model.evaluation import Evaluation
from farm.core.model.flow import Flow, Name, Priority, Snapshot
from farm.core.model.record import Record

RunReason = Literal["success", "step_failed", "budget_exceeded", "canceled"]
LossReason = Literal["crashed", "lease_expired", "canceled"]


class AttachedDirectory(Record):
    """The user's own directory, in which `farm run` works."""

    host: Name
    directory: Name
    base: str | None = Field(default=None, pattern="^[0-9a-f]{40,64}$")  # git's `HEAD` there as the run began


class Visit(Record):
    """What makes a run a ticket's visit to a node."""

    walk: str
    ticket: dict[str, JsonValue]  # as expressions see it
    worker_id: str | None = None  # where the walk's checkout last was
    keep: tuple[str, ...] = ()  # the globs of the walk's other visits, so that this one drops nothing of theirs
    repository: str | None = None  # the ticket's, if any node of its workflow has a sandbox


class _Entry(Record):
    at: int


class RunStarted(_Entry):
    kind: Literal["run.started"] = "run.started"
    flow: Flow
    started_by: str
    key: str | None = None
    attachment: AttachedDirectory | None = None
    snapshot: Snapshot | None = None
    snapshot_version: int = 1  # a worker of protocol 1 reads no other
    params: dict[str, JsonValue] = Field(default_factory=dict)  # those that were given
    event: JsonValue = None  # `{type, payload}`, if one started it
    slot: str | None = None  # its concurrency key
    visit: Visit | None = None
    repo: str | None = None  # the added repository that its files are of, where that is known
    ref: str | None = None
    project: str | None = None  # tells the working tree that they were sent from, in place of a `repo`
    touched: bool = False  # an agent may have written in the files that it begins with
    untouched: Snapshot | None = None  # if so, the files from before any agent
    fresh_setup: bool = False  # it takes no environment that another run has built
    judges_merges: bool = False  # as runs of 0.1.0 do not
    checks: tuple[Check, ...] = ()  # if it only judges its files: one for each step, which has the same id
    retry_of: str | None = None
    redo: str | None = None  # the step from which a retry was told to run again
    resumes: bool = False  # a retry that takes over the work of failed steps, and does not begin them anew
    changes: dict[str, Snapshot | None] = Field(default_factory=dict)  # by step: its files as a person changed them
    first_run: str | None = None  # of a chain of retries
    resumes_from: Snapshot | None = None  # a retry's files, where reused steps have changed them
    carried: int = 0  # how many of the next entries a retry has taken over; nothing starts before them
    priority: Priority | None = None  # if it was given, in place of the flow's
    traced: bool = False

    @property
    def effective_priority(self) -> Priority:
        return self.priority or self.flow.priority


class SlotTaken(_Entry):
    kind: Literal["slot.taken"] = "slot.taken"


class SlotGivenUp(_Entry):
    """By a run whose `farm run` is gone. A run that ends needs no such entry."""

    kind: Literal["slot.given_up"] = "slot.given_up"


class StepEvaluated(_Entry):
    kind: Literal["step.evaluated"] = "step.evaluated"
    step: str
    evaluation: Evaluation


class FlowEntered(_Entry):
    kind: Literal["flow.entered"] = "flow.entered"
    step: str
    params: dict[str, JsonValue] = Field(default_factory=dict)


class Turn(Record):
    """The run's files as a writer found them, and as it left them."""

    found: Snapshot | None = None
    left: Snapshot | None = None


class StepReused(_Entry):
    kind: Literal["step.reused"] = "step.reused"
    step: str
    run: str  # where its work was done
    output: JsonValue = None
    exit_code: int | None = None
    before: Snapshot | None = None
    after: Snapshot | None = None
    turn: Turn | None = None
    touched: bool = False  # what it left may be an agent's
    verdicts: tuple[Verdict, ...] = ()
    text: str | None = None  # for its command gates to read again
    tree: str | None = None  # of the files that it left


class StepResumed(_Entry):
    """In a retry: the step goes on from what an earlier run left of it, which has yet to pass its gates."""

    kind: Literal["step.resumed"] = "step.resumed"
    step: str
    run: str
    work: Work | None = None  # without it, the step's work is done again, on these files
    made: tuple[str, ...] = ()
    before: Snapshot | None = None
    after: Snapshot | None = None  # none if nothing was changed
    changed: bool = False  # by a person too


class CheckoutPlaced(_Entry):
    kind: Literal["checkout.placed"] = "checkout.placed"
    worker_id: str
    worker: str
    host: str
    directory: str


class AttemptIssued(_Entry):
    kind: Literal["attempt.issued"] = "attempt.issued"
    step: str
    token: str
    queue: str
    join: int | None = None  # shared by the members of one chord
    backlog: bool = False  # only in 0.1.0, whose queues each had a second list
    merge: bool = False  # it only merges the step's private copy back, or makes the check that is due
    allowance: Allowance | None = None


class AttemptStarted(_Entry):
    kind: Literal["attempt.started"] = "attempt.started"
    step: str
    token: str
    worker_id: str
    worker: str


class AttemptProgressed(_Entry):
    """From a token that is no longer current, only the spend and the use of its sandboxes are taken."""

    kind: Literal["attempt.progressed"] = "attempt.progressed"
    step: str
    token: str
    serial: int
    spend: Spend | None = None  # the attempt's whole, so far
    agent: Agent | None = None  # if it is news
    heard: int = 0
    sandbox: SandboxUse | None = None  # only what is news, as in the outcome that follows
    setup: SetupUse | None = None  # if it is news
    saving: Literal[True] | None = None


class AttemptFinished(_Entry):
    kind: Literal["attempt.finished"] = "attempt.finished"
    step: str
    token: str
    outcome: Outcome
    retry_at: int | None = None  # without it, this is the step's final outcome
    judged: bool = True  # if not, it uses no iteration, and the next attempt carries on from it


class AttemptLost(_Entry):
    """The token is no longer current, and there is no outcome."""

    kind: Literal["attempt.lost"] = "attempt.lost"
    step: str
    token: str
    reason: LossReason
    cause: str
    handed_back: bool = False  # its worker said so, and is therefore alive
    has_begun: bool = True  # false if a sick worker has run nothing of the step
    snapshot: Snapshot | None = None  # the partial files of a writer that was canceled, or is to be carried on
    spend: Spend | None = None


class ReportRefused(_Entry):
    """A worker's final report on an attempt came after its token was replaced. Only its spend counts."""

    kind: Literal["report.refused"] = "report.refused"
    step: str
    token: str
    worker: str
    said: str
    spend: Spend | None = None


class CheckDue(_Entry):
    """The step's next attempt runs a step's command gates on merged files, or on those from before the merge."""

    kind: Literal["check.due"] = "check.due"
    step: str
    gates_of: str
    snapshot: Snapshot | None = None


class MergeAccepted(_Entry):
    """The step's merge counts, with all those before it in its batch."""

    kind: Literal["merge.accepted"] = "merge.accepted"
    step: str
    judged: tuple[str, ...] = ()  # the steps whose command gates pass on the result


class MergeRejected(_Entry):
    """The step's merge is what made a gate fail. Those behind it in its batch are made anew."""

    kind: Literal["merge.rejected"] = "merge.rejected"
    step: str
    outcome: Outcome
    retry_at: int | None = None


class StepDue(_Entry):
    """The wait after a failed iteration or a rate limit is over."""

    kind: Literal["step.due"] = "step.due"
    step: str


class StepFailed(_Entry):
    """Between attempts, or before any."""

    kind: Literal["step.failed"] = "step.failed"
    step: str
    reason: Literal["crashed", "budget_exceeded", "timeout", "worker_error", "verification_failed"]
    error: str


class MessageLeft(_Entry):
    kind: Literal["message.left"] = "message.left"
    step: str
    id: str  # the client's, so that a repeated request leaves one message
    by: str
    text: str


class PersonAsked(_Entry):
    kind: Literal["person.asked"] = "person.asked"
    step: str
    question: str
    snapshot: Snapshot | None = None  # the run's files at that moment


class PersonAnswered(_Entry):
    kind: Literal["person.answered"] = "person.answered"
    step: str
    id: str  # as a message's
    by: str
    approved: bool
    text: str = ""


class JobIssued(_Entry):
    """For a step that the coordinator carries out. Each kind of such step stores these three under its own names."""

    kind: str
    step: str
    snapshot: Snapshot  # the run's files, as the job takes them


class JobDelayed(_Entry):
    kind: str
    step: str
    error: str


class JobDone(_Entry):
    kind: str
    step: str

    @property
    @abstractmethod
    def output(self) -> Record | None:
        """None if there was nothing to do."""


class PullProposed(JobIssued):
    kind: Literal["pull.proposed"] = "pull.proposed"
    branch: str
    base: str | None = None
    title: str
    body: str
    draft: bool = False
    unchecked: bool = False  # a step that wrote its files did not succeed
    judged: str | None = None  # the tree that they make with people's commits, if that has passed the gates


class JoinProposed(_Entry):
    """People's commits on its branch make other files of the run's. Nothing is pushed until those are judged."""

    kind: Literal["join.proposed"] = "join.proposed"
    step: str
    snapshot: Snapshot
    tree: str


class PullDelayed(JobDelayed):
    kind: Literal["pull.delayed"] = "pull.delayed"


class Pull(Record):
    """The output of a `pullRequest` step."""

    number: int
    url: str
    branch: str
    commit: str


class PullSettled(JobDone):
    kind: Literal["pull.settled"] = "pull.settled"
    pull: Pull | None = None  # none if there were no changes

    @property
    def output(self) -> Pull | None:
        return self.pull


class BudgetExceeded(_Entry):
    kind: Literal["budget.exceeded"] = "budget.exceeded"
    error: str


class CancelRequested(_Entry):
    """The first spares the steps marked `always`, and the second does not."""

    kind: Literal["run.cancel_requested"] = "run.cancel_requested"
    id: str = ""  # as a message's
    by: str = ""


class RunEnded(_Entry):
    kind: Literal["run.ended"] = "run.ended"
    reason: RunReason


Entry = Annotated[
    RunStarted
    | SlotTaken
    | SlotGivenUp
    | StepEvaluated
    | FlowEntered
    | StepReused
    | StepResumed
    | CheckoutPlaced
    | AttemptIssued
    | AttemptStarted
    | AttemptProgressed
    | AttemptFinished
    | AttemptLost
    | ReportRefused
    | CheckDue
    | MergeAccepted
    | MergeRejected
    | StepDue
    | StepFailed
    | MessageLeft
    | PersonAsked
    | PersonAnswered
    | PullProposed
    | JoinProposed
    | PullDelayed
    | PullSettled
    | BudgetExceeded
    | CancelRequested
    | RunEnded,
    Field(discriminator="kind"),
]
