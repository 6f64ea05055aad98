"""What a walk is told."""

from dataclasses import dataclass

from farm.core.model.landing import Candidate
from farm.core.model.pull_request import PullRequest, PullStatus
from farm.core.model.ticket import Terms, Ticket
from farm.tickets.rules.entries import Branch, CheckEnded, Landing, StepAnswered, StepAsked, StepWithdrawn, VisitEnded


@dataclass(frozen=True)
class Start:
    """The first attempt or, for a walk that has ended, another. A live walk only goes to its node."""

    terms: Terms
    ticket: Ticket
    node: str | None = None  # by default where `start` leads, for this ticket's status
    by: str | None = None
    id: str = ""
    messages: "tuple[Tell, ...]" = ()  # for the first agent
    after: int | None = None  # as in `Stop`
    queued: bool = False  # its workflow has no room under `maxTickets`


@dataclass(frozen=True)
class Admit:
    """There is room for a walk that is queued."""


@dataclass(frozen=True)
class Apply:
    """A changed workflow, for a live walk. A repeat does nothing."""

    terms: Terms
    by: str


@dataclass(frozen=True)
class Seen:
    """The ticket as the tracker has it, read after the walk had `size` entries and no write under way.

    A walk that waits for a person goes on if they have given the ticket a status at which `start` lets one in.
    """

    ticket: Ticket
    size: int


@dataclass(frozen=True)
class Pushed:
    """The branch is not where farm left it, by a look that began when the walk had `size` entries."""

    size: int


@dataclass(frozen=True)
class PullPolled:
    status: PullStatus
    began: int  # of the watch, as it was before the look


@dataclass(frozen=True)
class PullPollFailed:
    """A round of looks at the forge has brought no status of its pull request."""


@dataclass(frozen=True)
class Done:
    number: int
    snapshot: str | None = None
    taken_in: int = 0
    refusal: str | None = None
    pull: PullRequest | None = None
    branch: Branch | None = None
    candidate: Candidate | None = None
    landing: Landing | None = None


@dataclass(frozen=True)
class Turn:
    """In the landing queue."""

    onto: Candidate | None = None  # that of the change ahead; the first has none
    touched: bool = False  # an agent may have written in the changes ahead


@dataclass(frozen=True)
class Failed:
    number: int
    error: str
    conflict: bool = False
    snapshot: str | None = None
    refused: bool = False


@dataclass(frozen=True)
class Answer:
    """If it is the visit's run that asks, the answer is passed on to that."""

    id: str
    by: str
    text: str
    approved: bool
    question: str | None = None  # its id; without one, whichever is open is answered


@dataclass(frozen=True)
class Tell:
    """For the running agent or, if there is none, the next."""

    id: str
    by: str
    text: str


@dataclass(frozen=True)
class Stop:
    id: str
    by: str
    text: str = ""
    then: str | None = None  # `ticket move`
    after: int | None = None  # how many of the walk's orders its sender knew of


@dataclass(frozen=True)
class PassedOn:
    id: str


UNHEARD = ", unheard"  # ends the id of a message that a visit never read, when it is queued for the next
RECOVERY = "recovery"  # the id of the start of a walk whose journal was lost

StepNews = StepAsked | StepAnswered | StepWithdrawn
Request = Start | Apply | Answer | Tell | Stop
Observation = Seen | Pushed | PullPolled | PullPollFailed
Event = Request | Admit | Turn | PassedOn | Observation | Done | Failed | StepNews | VisitEnded | CheckEnded
