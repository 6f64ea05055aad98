"""What workers and the coordinator tell each other through Redis. Any of it may come twice, late or never."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from farm.core.model.attempt import Message, Outcome, Progress, Spend
from farm.core.model.flow import Name, Snapshot
from farm.core.model.record import Record

LeaseLoss = Literal["already_expired", "renewal_expired", "completion_expired", "lease_conflict", "run_terminal"]
Revocation = Literal["lease_conflict", "run_terminal"]
HandBackCause = LeaseLoss | Literal["worker_stopped", "worker_sick"]


class LogPart(Record):
    """Bytes of an attempt's log. Writing them at their offset twice does no harm."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    offset: int = Field(ge=0)
    data: bytes


class WorkerIdentity(Record):
    """The worker that a report comes from."""

    id: str
    name: str


class _AttemptMessage(Record):
    run: Name
    token: str
    worker: WorkerIdentity


class Started(_AttemptMessage):
    kind: Literal["started"] = "started"


class Logged(_AttemptMessage):
    kind: Literal["logged"] = "logged"
    log: LogPart


class Progressed(_AttemptMessage):
    kind: Literal["progressed"] = "progressed"
    serial: int  # counts from 1, so that a late one is known as such
    progress: Progress


class Finished(_AttemptMessage):
    kind: Literal["finished"] = "finished"
    outcome: Outcome
    log: LogPart | None = None  # all that was not yet acknowledged, so a finished step's log is whole


class HandedBack(_AttemptMessage):
    kind: Literal["handed_back"] = "handed_back"
    cause: HandBackCause
    sickness: str | None = None  # the worker's, if that is the cause
    has_begun: bool = True  # false if nothing of the step has run
    snapshot: Snapshot | None = None  # the partial files of a writer that was stopped gently
    spend: Spend | None = None
    log: LogPart | None = None


class RosterChanged(Record):
    kind: Literal["roster_changed"] = "roster_changed"


AttemptMessage = Started | Logged | Progressed | Finished | HandedBack
WorkerMessage = Annotated[AttemptMessage | RosterChanged, Field(discriminator="kind")]


class News(Record):
    """For a running attempt's agent."""

    messages: tuple[Message, ...] = ()
    out_of_budget: bool = False  # for spend that is in no counter of the workers', and for workers of protocol 1


class CoordinatorMessage(Record):
    """From the coordinator to one worker."""

    acknowledged: list[str] = Field(default_factory=list)  # tokens whose outcome or hand-back needs no resending
    log_sizes: dict[str, int] = Field(default_factory=dict)  # by token: how much of its log has been dealt with
    news: dict[str, News] = Field(default_factory=dict)  # by token
    ended: list[str] = Field(default_factory=list)  # runs whose checkouts the worker may remove
    known: dict[str, bool] = Field(default_factory=dict)  # whether the farm has each run that the worker asks after
    refusal: str | None = None  # why the coordinator cannot work with this worker, which should exit
    look_again: bool = False  # a lease was revoked, or steps with new needs have come
