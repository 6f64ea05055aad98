"""A run as users see it, in `--json`, over the API and from `farm.Client`. Keys may be added, and never changed."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import JsonValue, field_serializer

from farm.core.model.flow import Priority
from farm.core.model.record import Record

RunStatus = Literal["running", "waiting", "succeeded", "failed", "canceled"]
StepStatus = RunStatus | Literal["pending", "skipped"]


class WaitingFor(Record):
    kind: str
    detail: str
    since: datetime
    until: datetime | None = None
    question: str | None = None  # its id, where a person is to answer


class SpendReport(Record):
    tokens_in: int
    tokens_out: int
    dollars: Decimal
    unmetered: bool
    estimated: bool = False

    @field_serializer("dollars", when_used="json")
    def _without_exponent(self, dollars: Decimal) -> str:
        return f"{dollars:f}"


class AgentReport(Record):
    cli: str
    version: str | None
    model: str | None
    conversation: str | None
    host: str
    directory: str
    farm_home: str | None = None


class SandboxReport(Record):
    """An agent may have chosen any of these hosts and paths."""

    reached: list[str]
    refused: list[str]
    unreadable: list[str]
    unwritable: list[str]
    went_without: bool  # an agent, or a command on its files, ran in no sandbox
    would_allow: list[str]  # the lines of YAML that would give the step what it has been refused so far


class SetupReport(Record):
    state: Literal["running", "built", "reused", "failed", "interrupted"]
    duration_ms: int  # until `running_since`, if it has that
    running_since: datetime | None = None


class AttemptReport(Record):
    number: int
    worker: str
    reason: str | None
    error: str | None
    started_at: datetime
    ended_at: datetime | None
    log_bytes: int
    agent: AgentReport | None = None
    sandbox: SandboxReport | None = None  # none if it needed none
    setup: SetupReport | None = None  # none if there is none, or its checkout was set up already


class GateReport(Record):
    gate: str
    passed: bool
    detail: str
    tree: str | None = None  # git's id of the files that it judged; none where farm takes no snapshot
    merged: bool = False  # they came of a merge, after the step's own attempt


class MessageReport(Record):
    by: str
    text: str
    at: datetime
    delivered: bool


class DecisionReport(Record):
    by: str
    approved: bool
    text: str
    at: datetime


class StepReport(Record):
    id: str
    status: StepStatus
    reason: str | None
    waiting_for: WaitingFor | None
    output: JsonValue
    attempts: list[AttemptReport]
    error: str | None
    excerpt: str
    gates: list[GateReport]
    spend: SpendReport
    messages: list[MessageReport]
    decisions: list[DecisionReport]
    parent: str | None  # the `forEach` or `flow` step that it is a part of
    reused_from: str | None  # the run that did its work, if this one is a retry
    allow_failure: bool  # by its own key, or that of a step that it is a part of
    always: bool
    judgeable: bool = False  # it has failed with finished work, which `retry --gates` would judge again
    resumed_from: str | None = None  # the run whose work or files it went on from, in such a retry
    changed_by_hand: bool = False  # those files hold a person's changes
    note: str | None = None  # for people: a pull request's URL, why there is none, or whose gates are at work


class CheckoutReport(Record):
    worker: str | None  # None for the user's own directory, under `farm run`
    host: str
    directory: str
    base: str | None = None  # under `farm run` in a repository: what `git diff` takes to show all since it began


class ConcurrencyReport(Record):
    key: str
    limit: int
    holders: list[str]  # the runs that hold its slots; none are named once this run has ended


class RunSummary(Record):
    id: str
    flow: str
    status: RunStatus
    reason: str | None
    started_by: str  # the name of a token
    started_at: datetime
    ended_at: datetime | None


class RunReport(RunSummary):
    waiting_for: WaitingFor | None
    error: str | None
    failed_step: str | None
    checkout: CheckoutReport | None
    params: dict[str, JsonValue]
    concurrency: ConcurrencyReport | None
    retry_of: str | None
    cancels: int  # the first spares the steps marked `always`, and the second does not
    steps: list[StepReport]
    spend: SpendReport
    entries: int  # how many journal entries this reflects
    ticket: str | None = None  # its key, if the run is a visit
    priority: Priority = "normal"


class WorkerReport(Record):
    name: str
    host: str
    pid: int
    state: str
    slots: int
    busy: int
    labels: list[str]
    clis: list[str]
    run: str | None  # the one run that it serves, if `farm run` attached it
    sandbox: Literal["ready", "off", "unavailable"] | None = None  # none until a run has needed one
    sandbox_problem: str | None = None
    no_cgroups: str | None = None  # why it has none
    sickness: str | None = None  # why its state is `sick`
    stays_for: str | None = None  # the folders that keep it from leaving, though it is idle
    environments: int = 0  # for how many projects it holds what `setup` built


def is_attached(run: RunReport) -> bool:
    """Whether `farm run` started it, in the user's own directory and with a worker of its own."""
    return run.checkout is not None and run.checkout.worker is None


def is_offered_a_line(run: RunReport) -> bool:
    """Whether a step that failed was refused something that an edit of the flow would allow."""
    attempts = (it for step in run.steps if step.status == "failed" for it in step.attempts)
    return any(it.sandbox and it.sandbox.would_allow for it in attempts)


def spared_steps(run: RunReport) -> list[str]:
    """The steps marked `always` that keep a run going after its first cancel."""
    if run.cancels != 1 or run.ended_at:
        return []
    return [it.id for it in run.steps if it.always and it.status in ("pending", "running", "waiting")]
