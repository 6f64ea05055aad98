"""What is known of one step, and of one attempt at it."""

from dataclasses import dataclass, field
from typing import Literal

from farm.attempts import Agent, Allowance, Outcome, Previous
from farm.engine import entries
from farm.engine.usage import NOTHING, Used
from farm.flows.model import Checkout, ModelStep, Recovery, Step
from farm.roster import Needs, backlog_of

Phase = Literal["blocked", "claiming", "ready", "issued", "sleeping", "asking", "succeeded", "failed", "canceled"]

_TO_MERGE = Needs(store=True)


@dataclass(slots=True)
class AttemptState:
    token: str
    step: int
    queue: str
    join: int | None
    issued_at: int
    backlog: bool = False
    allowance: Allowance | None = None
    told: int = 0  # the step's messages when it was issued
    worker_id: str | None = None
    worker: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    reason: str | None = None
    error: str | None = None
    heard_out: bool = False  # its worker's last word is in the journal, so any more is a repeat
    serial: int = 0  # of its last report of progress
    used: Used = NOTHING
    agent: Agent | None = None
    heard: int = 0  # how many of the step's messages have reached its agent

    @property
    def lane(self) -> str:
        """The Celery queue that its message is in."""
        return backlog_of(self.queue) if self.backlog else self.queue


@dataclass(slots=True)
class StepState:
    index: int
    definition: Step
    own_needs: Needs
    checkout: Checkout  # an `own` step's becomes "shared" for its merge, and stays so after a conflict
    unmet: int
    since: int
    dependents: tuple[int, ...] = ()
    phase: Phase = "blocked"
    taken: list[AttemptState] = field(default_factory=list)
    current: AttemptState | None = None
    outcome: Outcome | None = None  # of the last attempt that had one
    output_bytes: int = 0
    used: Used = NOTHING
    iterations: int = 0
    deaths: int = 0
    refusals: int = 0  # rate limits in a row
    retry_at: int = 0
    reason: str | None = None
    error: str | None = None
    changed: int = 0  # the run's `size` when this step last changed

    # What the next attempt is told.
    feedback: str | None = None
    previous: Previous | None = None
    reset: bool = False
    messages: tuple[entries.MessageLeft, ...] = ()

    question: entries.PersonAsked | None = None
    answers: tuple[entries.PersonAnswered, ...] = ()

    merging: bool = False  # it has succeeded in its private copy, which is yet to be merged back
    unmerged: bool = False  # `after` is a copy whose merge failed, and stands until another attempt leaves files
    lost_merges: int = 0
    before: str | None = None  # the snapshot that its first attempt started from
    after: str | None = None  # the last that it left, whether it succeeded, failed or was canceled

    @property
    def id(self) -> str:
        return self.definition.id

    @property
    def needs(self) -> Needs:
        return _TO_MERGE if self.merging else self.own_needs

    @property
    def takes_turn(self) -> bool:
        return self.checkout in ("shared", "read")

    @property
    def recovery(self) -> Recovery | None:
        return self.definition.recovery if isinstance(self.definition, ModelStep) and not self.merging else None

    @property
    def surfaces(self) -> tuple[str, ...]:
        return self.definition.surfaces if isinstance(self.definition, ModelStep) else ()
