"""The vocabulary of a walk's journal. A stored format: add kinds, and fields with defaults, and rename none."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from farm.core.model.attempt import Check, SandboxUse, Spend, Verdict
from farm.core.model.flow import Snapshot
from farm.core.model.landing import Candidate
from farm.core.model.pull_request import PullRequest, PullStatus
from farm.core.model.record import Record
from farm.core.model.ticket import Cause, NodeReport, RouteResult, Terms, Ticket
from farm.tickets.rules.jobs import Action

WalkEnding = Literal["succeeded", "failed", "canceled"]
# An approval of a `hitl` node's report; a route at its limit; a spent budget; a visit that cannot go on by itself;
# a branch that cannot be pushed or fetched; a reason not to close the ticket.
Need = Literal["approval", "limit", "budget", "stuck", "push", "closing"]
# What came of a try to land. All but the first and the last leave the base as it was: it gives another tree now, or a
# person has pushed to the branch, or the forge wants the base in the branch first. The last is a forge's merge that a
# person's push has overtaken.
Landing = Literal["landed", "base_moved", "branch_moved", "behind", "untested"]


class Branch(Record):
    """The ticket's branch, as a sync has left it."""

    commit: str
    changed: bool  # its files differ from those at which it left the base
    on_host: bool
    by_people: bool = False  # this sync has found it moved by others
    tree: str | None = None
    joined: bool = False  # and has made other files of the walk's than those that it was given
    merged: str | None = None  # the last commit at which it had changes, if the base has those
    base: Snapshot | None = None  # the base's files, if the sync was to keep them
    base_name: str | None = None


class _Entry(Record):
    at: int


class WalkStarted(_Entry):
    """Also of each later attempt, after a restart."""

    kind: Literal["walk.started"] = "walk.started"
    terms: Terms
    ticket: Ticket
    by: str | None = None  # none if a poll found it
    id: str = ""  # of a person's request, here and below, so that a repeat is harmless
    node: str | None = None  # where a person has sent it, if not to `start`
    queued: bool = False  # it waits for room under `maxTickets`


class WalkAdmitted(_Entry):
    kind: Literal["walk.admitted"] = "walk.admitted"


class TermsChanged(_Entry):
    """Its workflow was changed, and applied to it."""

    kind: Literal["terms.changed"] = "terms.changed"
    terms: Terms
    by: str
    waits: bool = False  # for a run to end. They hold only from a later entry of this kind.
    void: tuple[str, ...] = ()  # the nodes whose passed gates count no more
    owed: dict[str, Check] = Field(default_factory=dict)  # by node: command gates that it has yet to pass
    back_to: str | None = None  # a node behind it, with a gate or an approval that it has not passed
    onward: str | None = None  # where the last report leads now, if that has yet to be followed


class TicketEdited(_Entry):
    kind: Literal["ticket.edited"] = "ticket.edited"
    ticket: Ticket
    moved: bool = False  # a person gave it a status at which the walk goes on


class JobIssued(_Entry):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind: Literal["chore.issued"] = "chore.issued"
    action: Action = Field(alias="chore")  # the stored key


class JobDone(_Entry):
    kind: Literal["chore.done"] = "chore.done"
    number: int  # of the entry that issued it
    snapshot: Snapshot | None = None
    taken_in: int = 0  # people's commits
    refusal: str | None = None  # why it was given up
    branch: Branch | None = None
    candidate: Candidate | None = None
    landing: Landing | None = None
    withdrawn: bool = False  # farm no longer wants it made


class JobFailing(_Entry):
    """Only when the trouble is new. The outbox tries on."""

    kind: Literal["chore.troubled"] = "chore.troubled"
    number: int
    error: str
    conflict: bool = False  # a person has changed something, and the walk is blocked until that is put right
    snapshot: Snapshot | None = None  # committed, though not pushed
    refused: bool = False  # the git host has answered and will not take the push, or it cannot be signed
    overdue: bool = False  # it has failed for so long that a person should know


class BranchMoved(_Entry):
    """On the host, while a person is asked. The question is asked anew once that is taken in."""

    kind: Literal["branch.moved"] = "branch.moved"


class NodeEntered(_Entry):
    kind: Literal["node.entered"] = "node.entered"
    node: str
    outcome: RouteResult | None = None  # of the route that was taken to it, if one was
    by: str | None = None  # who moved it here
    cause: Cause | None = None  # of that route
    skipped: tuple[str, ...] = ()  # the nodes whose approval that move has passed over


class VisitStarted(_Entry):
    kind: Literal["visit.started"] = "visit.started"
    run: str


class VisitEnded(_Entry):
    """It repeats what the walk needs of the run, which `farm gc` may remove."""

    kind: Literal["visit.ended"] = "visit.ended"
    reason: str  # the run's or, if a step failed, that step's
    report: NodeReport | None = None
    error: str | None = None
    excerpt: str = ""
    retryable: bool = True
    verdicts: tuple[Verdict, ...] = ()
    spend: Spend = Spend()
    duration_ms: int = 0
    snapshot: Snapshot | None = None
    worker_id: str | None = None
    keep: tuple[str, ...] = ()  # its globs, and those of the visits before it
    touched: bool = True  # an agent may have written in its files; 0.1.0 did not say
    sandbox: SandboxUse | None = None  # of all its attempts
    tree: str | None = None  # of its files, if a worker has told
    checks: tuple[Check, ...] = ()  # the command gates that it had to pass, if it has succeeded


class CheckStarted(_Entry):
    """A run of the visits' command gates, on files that people's commits have changed."""

    kind: Literal["check.started"] = "check.started"
    run: str
    earlier: str | None = None  # or only of this step's, which have failed, on the files from before those commits


class _Verdict(_Entry):
    reason: str  # as a visit's
    failed: str | None = None  # the step
    error: str | None = None
    excerpt: str = ""
    passed: dict[str, tuple[Verdict, ...]] = Field(default_factory=dict)  # by step
    worker_id: str | None = None


class CheckEnded(_Verdict):
    kind: Literal["check.ended"] = "check.ended"
    report: NodeReport | None = None  # with which the ticket is sent back


class QueueJoined(_Entry):
    kind: Literal["queue.joined"] = "queue.joined"
    commit: str
    base: str | None = None


class QueueLeft(_Entry):
    """For now. It also leaves with any move."""

    kind: Literal["queue.left"] = "queue.left"


class CandidateStarted(_Entry):
    kind: Literal["candidate.started"] = "candidate.started"
    run: str


class CandidateJudged(_Verdict):
    """With no run, if the gates have passed on those very files, or there are none."""

    kind: Literal["candidate.judged"] = "candidate.judged"


class BranchUpdated(_Entry):
    """Farm has merged the base into it, and nothing else has changed, so its approvals stand."""

    kind: Literal["branch.updated"] = "branch.updated"
    commit: str


class LandingEnded(_Entry):
    """A `merge` node has merged it, or the queue sends it back."""

    kind: Literal["landing.ended"] = "landing.ended"
    report: NodeReport
    commit: str | None = None  # of its branch, if it is merged


class WatchBegan(_Entry):
    """The pull request is opened or updated."""

    kind: Literal["watch.began"] = "watch.began"
    pull: PullRequest


class PullSeen(_Entry):
    """Only when something has changed."""

    kind: Literal["pull.seen"] = "pull.seen"
    sight: PullStatus  # under its stored key
    overdue: bool = False  # or when nothing has for too long, while it waits for checks


class PullJudged(_Entry):
    """It is merged, or needs more work."""

    kind: Literal["pull.judged"] = "pull.judged"
    report: NodeReport
    cause: Cause | None = None
    about: tuple[str, ...] = ()  # the reviews' ids, or the checks' names


class PersonAsked(_Entry):
    kind: Literal["person.asked"] = "person.asked"
    need: Need
    question: str
    report: NodeReport | None = None  # which a yes lets through
    cause: Cause | None = None  # of the route that it takes
    new_commit: str | None = None  # if it is asked anew, because the branch has moved there
    is_checked: bool = False  # that commit has passed the command gates

    @property
    def is_about_a_report(self) -> bool:
        """A no then sends its agent back to work, where any other no ends the walk."""
        return self.need == "approval" and self.report is not None

    @property
    def text(self) -> str:
        if not (commit := self.new_commit):
            return self.question
        how = (
            "passes its command checks, though no agent has seen it"
            if self.is_checked
            else "no check or agent has judged"
        )
        return f"The branch has changed, and is at {commit[:8]}, which {how}. {self.question}"


class StepAsked(_Entry):
    """A step of the visit's run asks a person. The run's journal decides; this tells the feed and the tracker."""

    kind: Literal["step.asked"] = "step.asked"
    question: str  # its id, here and below
    step: str
    text: str
    answers: int  # how many the step had had


class StepAnswered(_Entry):
    kind: Literal["step.answered"] = "step.answered"
    question: str
    step: str
    id: str
    by: str
    approved: bool
    text: str = ""


class StepWithdrawn(_Entry):
    kind: Literal["step.withdrawn"] = "step.withdrawn"
    question: str
    why: str


class QuestionWithdrawn(_Entry):
    """The walk's own, and it goes on."""

    kind: Literal["question.withdrawn"] = "question.withdrawn"
    question: str
    why: str
    put_off: bool = False  # it is asked anew once the gates have passed


class PersonAnswered(_Entry):
    kind: Literal["person.answered"] = "person.answered"
    id: str
    by: str
    approved: bool
    text: str = ""


class MessageQueued(_Entry):
    """For the next visit's prompt."""

    kind: Literal["message.queued"] = "message.queued"
    id: str
    by: str
    text: str


class RequestPassedOn(_Entry):
    """A person's request went to the visit's run, or asked for what is so already. A repeat is then ignored."""

    kind: Literal["request.passed_on"] = "request.passed_on"
    id: str


class StopRequested(_Entry):
    kind: Literal["stop.requested"] = "stop.requested"
    id: str
    by: str
    text: str = ""
    then: str | None = None  # the node to go on at; without one the walk is canceled


class ClosingBegan(_Entry):
    """The work is on the host, and only the last writes to the tracker are left."""

    kind: Literal["closing.began"] = "closing.began"


class WalkEnded(_Entry):
    kind: Literal["walk.ended"] = "walk.ended"
    ending: WalkEnding


class WalkForgotten(_Entry):
    """Stands for all of an ended walk's history, with what it takes to tell how it ended and to begin it again."""

    kind: Literal["walk.forgotten"] = "walk.forgotten"
    ending: WalkEnding
    attempt: int
    node: str
    ticket_status: str
    touched: bool
    branch: Branch | None = None
    pull: PullStatus | None = None
    merged_before: tuple[str, ...] = ()


OfLanding = QueueJoined | QueueLeft | CandidateStarted | CandidateJudged | BranchUpdated | LandingEnded
OfPeople = (
    PersonAsked
    | BranchMoved
    | PersonAnswered
    | StepAsked
    | StepAnswered
    | StepWithdrawn
    | QuestionWithdrawn
    | MessageQueued
    | RequestPassedOn
    | StopRequested
)
Entry = Annotated[
    WalkStarted
    | WalkAdmitted
    | TermsChanged
    | TicketEdited
    | JobIssued
    | JobDone
    | JobFailing
    | NodeEntered
    | VisitStarted
    | VisitEnded
    | CheckStarted
    | CheckEnded
    | WatchBegan
    | PullSeen
    | PullJudged
    | OfLanding
    | OfPeople
    | ClosingBegan
    | WalkEnded
    | WalkForgotten,
    Field(discriminator="kind"),
]
