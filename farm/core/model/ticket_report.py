"""Tickets, workflows and the feed as users see them, in `--json` and over the API. Keys may be added, never changed."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from farm.core.model.record import Record
from farm.core.model.run_report import GateReport, RunStatus, SandboxReport, SpendReport, WaitingFor
from farm.core.model.ticket import ApplyOutcome, Delivery, NodeReport

WalkStatus = RunStatus | Literal["blocked"]
NoteKind = (
    Literal["started", "edited", "commits", "checked", "refused", "pull_request", "queue", "ended"]
    | Literal["asked", "approved", "rejected", "told", "moved", "canceled", "withdrawn", "updated"]
)


class QueuePlace(Record):
    """In the landing queue of its repository."""

    base: str
    place: int  # from 1
    length: int
    waits_for: str

    def __str__(self) -> str:
        return f"{self.place} of {self.length} in the queue for {self.base}; it waits for {self.waits_for}"


class WalkSummary(Record):
    key: str
    workflow: str
    status: WalkStatus
    node: str
    branch: str
    visits: int
    repo: str
    title: str
    run: str | None  # of the visit under way
    started_at: datetime
    ended_at: datetime | None
    queue: QueuePlace | None = None


class VisitReport(Record):
    kind: Literal["visit"] = "visit"
    at: datetime
    attempt: int
    node: str
    run: str
    spend: SpendReport
    ended_at: datetime | None = None
    reason: str | None = None
    report: NodeReport | None = None
    verdicts: list[GateReport] = Field(default_factory=list)
    error: str | None = None
    excerpt: str = ""
    sandbox: SandboxReport | None = None  # of all its attempts, once it has ended


class Note(Record):
    """Whatever else happened on a walk."""

    kind: NoteKind
    at: datetime
    attempt: int
    node: str
    by: str | None = None
    text: str = ""
    heard: bool | None = None  # of words that are kept for an agent: whether one has had them


class Question(Record):
    need: Literal["approval", "limit", "budget", "stuck", "push", "closing", "step"]  # the last: a visit's step asks
    text: str
    report: NodeReport | None  # the one at stake
    on_approve: str
    on_reject: str


class CheckReport(Record):
    name: str
    state: Literal["pending", "passed", "failed"]
    url: str | None = None


class PullReport(Record):
    """As farm last saw it."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    commit: str
    checks: list[CheckReport]
    approved_by: list[str]  # that commit


class RetryReport(Record):
    attempt: int  # how often it has failed
    last_error: str
    next_retry_at: datetime


class CommentReport(Record):
    author: str
    text: str


class LocalTicket(Record):
    """A ticket or a mailbox, as the built-in tracker has it now."""

    key: str
    title: str
    status: str
    labels: list[str]
    assignees: list[str]
    comments: list[CommentReport]
    mailboxes: list["LocalTicket"]


class Untaken(Record):
    why: str
    soon: bool  # a workflow will take it with nobody's help


class TicketReport(Record):
    """It has the keys of `WalkSummary`. Those that need a walk are null while `untaken` says why there is none."""

    key: str
    workflow: str | None = None
    status: WalkStatus | None = None
    node: str | None = None
    branch: str | None = None
    visits: int = 0
    repo: str
    title: str
    run: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    queue: QueuePlace | None = None
    body: str
    url: str | None
    tracker: str
    attempt: int = 0
    untaken: Untaken | None = None
    stopping: bool = False  # a cancel or a move waits for the visit's run to end
    waiting_for: WaitingFor | None = None
    blocked_by: Literal["status", "branch"] | None = None  # what a person has changed
    question: Question | None = None
    delivery: Delivery | None = None  # where its work is
    commit: str | None = None  # of its branch, as farm last saw it
    orders: int = 0  # starts, moves and cancels so far
    pull_request: PullReport | None = None
    retry: RetryReport | None = None
    unsent_writes: int = 0  # to the tracker and the branch
    spend: SpendReport | None = None
    history: list[Annotated[VisitReport | Note, Field(discriminator="kind")]] = Field(default_factory=list)
    local: LocalTicket | None = None


def refused_visit(ticket: TicketReport) -> VisitReport | None:
    """The last of this attempt that went wrong and is offered a line, if its node has not succeeded since."""
    mended = set()
    for visit in reversed(ticket.history) if ticket.status != "succeeded" else ():
        if isinstance(visit, VisitReport) and visit.attempt == ticket.attempt and visit.node not in mended:
            if visit.reason == "success" and not (visit.report and visit.report.status == "failure"):
                mended.add(visit.node)
            elif visit.sandbox and visit.sandbox.would_allow:
                return visit
    return None


class UntakenTicket(Record):
    key: str
    repo: str
    title: str
    why: str


class FeedLine(Record):
    id: int
    at: datetime
    level: str
    kind: str
    summary: str
    repo: str | None
    ticket: str | None
    workflow: str | None
    node: str | None
    run: str | None


class FeedPage(Record):
    events: list[FeedLine]
    position: int  # what to ask `after`, for the next
    gap: bool  # events that followed `after` were dropped before they were read


class WorkflowReport(Record):
    name: str
    repos: tuple[str, ...]
    added_by: str
    added_at: datetime
    live_walks: int
    poll_errors: dict[str, str]  # by repository


class Applied(Record):
    repo: str
    key: str
    outcome: ApplyOutcome
    detail: str


class AddedWorkflow(WorkflowReport):
    replaced: bool
    warnings: tuple[str, ...]
    applied: list[Applied] | None = None  # to its tickets under way, if that was asked for


class Recovered(Record):
    repo: str
    key: str | None = None  # none if the repository's tickets could not be listed
    workflow: str | None = None
    outcome: Literal["recovered", "recoverable", "skipped", "failed"]
    detail: str
