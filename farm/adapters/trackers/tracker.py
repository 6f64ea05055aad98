"""The one interface of the trackers. Its methods block, keep a time limit, and may be called from several threads."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from farm.core.errors import FarmError
from farm.core.model.signals import SessionUpdate, Signal, WebhookDelivery
from farm.core.model.ticket import CLAIM, Statuses, Ticket
from farm.core.text import either, quoted

# For trackers that define none. They are Beads' own, and the built-in tracker has them too.
USUAL_STATUSES = Statuses(open="open", working="in_progress", done="closed")
BEADS_STATUSES = ("open", "in_progress", "blocked", "deferred", "hooked", "closed")


class TrackerError(FarmError):
    """Worth trying again. Its text is stored and shown, so it holds no secret."""

    def __init__(self, cause: str, retry_after: timedelta = timedelta()) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Refused(TrackerError):
    """The tracker understood, and would say the same again: an unknown assignee, say, or a ticket that is gone."""


class NoTransition(TrackerError):
    """The ticket cannot be given that status from the one that it has."""


@dataclass(frozen=True)
class Comment:
    author: str
    text: str


@dataclass(frozen=True)
class Needs:
    """What a workflow will ask of its tracker. A move is from one status to another."""

    labels: tuple[str, ...] = ()
    types: tuple[str, ...] = ()  # of its tickets, if not all
    moves: tuple[tuple[str, str], ...] = ()
    mailbox_moves: tuple[tuple[str, str], ...] = ()  # none without mailboxes
    assigns: bool = False
    links: bool = False


class Tracker(ABC):
    """Of one repository. A `key` is a ticket's or a mailbox's."""

    statuses: Statuses
    has_mailboxes = False  # children of a ticket, to which its nodes write
    has_sessions = False  # and so delegation, and `narrate`

    @abstractmethod
    def check_access(self) -> None:
        """Tries each access that farm will need, and changes nothing."""

    @abstractmethod
    def objections(self, statuses: Collection[str], assignees: Collection[str]) -> list[str]:
        """To those that a workflow names, each with its remedy."""

    def prepare(self, needs: Needs) -> list[str]:
        """Raises `Refused` for what would stall tickets, and returns warnings, each with its remedy.

        It changes nothing, but for making labels where only that shows whether it may.
        """
        return []

    @abstractmethod
    def candidates(self, wanted: Callable[[Ticket], bool] = lambda _: True) -> list[Ticket]:
        """The open tickets that nothing blocks, and the claimed open ones; no mailboxes. All of them, or an error.

        An unclaimed one that is not `wanted` is left out, which may save a request about its blockers.
        """

    @abstractmethod
    def ticket(self, key: str) -> Ticket:
        """As it is now, however the listing lags."""

    def mailboxes(self, key: str) -> dict[str, str]:
        """The keys of the ticket's children, open or not, by title."""
        return {}

    def add_mailbox(self, key: str, title: str, description: str, label: str) -> str:
        raise Refused("the tracker's tickets have no children, so comments go on the ticket itself")

    def has_first_status(self, key: str) -> bool:
        """Whether a mailbox still has the one that it was made with, where that need not be `statuses.open`."""
        return False

    @abstractmethod
    def set_description(self, key: str, description: str) -> None: ...

    @abstractmethod
    def set_status(self, key: str, status: str) -> None: ...

    @abstractmethod
    def assign(self, key: str, assignee: str) -> None: ...

    @abstractmethod
    def label(self, key: str, add: Collection[str], remove: Collection[str]) -> None:
        """Makes a label that is missing. One that is already so is no error."""

    @abstractmethod
    def comments(self, key: str) -> list[Comment]:
        """All of them, the oldest first."""

    @abstractmethod
    def comment(self, key: str, text: str) -> None: ...

    @abstractmethod
    def current_user(self) -> str:
        """As it would stand among a ticket's `assignees`."""

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        """Whether a webhook is worth storing for `signals_in`. It asks nobody."""
        return False

    def signals_in(self, delivery: WebhookDelivery) -> list[Signal]:
        """None unless it is about this repository's tickets, which may take a request to find out."""
        return []

    def signals_since(self, at: int) -> list[Signal]:
        """All but `change`, the oldest first, for what webhooks miss. Its cost does not grow with the tickets."""
        return []

    def update_session(self, key: str, id: str, update: SessionUpdate, page: str | None = None) -> None:
        """A repeat with the same `id` adds nothing. `page` is the address of the ticket's story in farm."""
        raise Refused("the tracker has no agent sessions")

    def keep_session_alive(self, session: str, id: str, text: str) -> None:  # noqa: B027
        """By a passing note, which the next one replaces. A repeat with the same `id` adds nothing."""

    def link(self, key: str, url: str, title: str) -> None:  # noqa: B027
        """Attaches a pull request, where the tracker has a place for one. A repeat adds nothing."""

    def agent_env(self) -> dict[str, str]:
        return {}

    def close(self) -> None:  # noqa: B027
        pass


def sanitized(text: str) -> str:
    """Neither Postgres nor a command line takes NUL, so every tracker is given, and gives, U+FFFD for it."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def comment_id(id: str | int, text: str) -> str:
    return f"{id} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def marker_of(text: str) -> str | None:
    """Only on the last line: in farm's own comments, that is the one place where no other's text can stand."""
    found = re.fullmatch(r"<!-- (.+) -->", text.rstrip().rpartition("\n")[2])
    return found[1] if found else None


def find_ignoring_case(status: str, known: Collection[str]) -> str | None:
    """As the tracker spells it."""
    return next((name for name in known if name.casefold() == status.casefold()), None)


def unknown_status(status: str, known: Collection[str]) -> str:
    return f"the tracker has no status {quoted(status)}; use {either(known)}"


def is_claimed(labels: Collection[str]) -> bool:
    return any(label.startswith(CLAIM) for label in labels)
