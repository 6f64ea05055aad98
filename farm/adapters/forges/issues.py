"""What the issues of forges share as tickets. All but GitLab's have one shape in JSON and in webhooks.

Anybody may open an issue, and may label it as they do. So of a stranger's issue, only what a trusted person has put on
it counts, and it is taken only while that person was the last to touch it.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from farm.adapters.forges.kind import Address
from farm.adapters.http.json_api import Reply
from farm.adapters.trackers.settings import Trust
from farm.adapters.trackers.tracker import (
    USUAL_STATUSES,
    Refused,
    Tracker,
    TrackerError,
    comment_id,
    find_ignoring_case,
    is_claimed,
    marker_of,
    milliseconds,
    sanitized,
)
from farm.core.model.record import Record
from farm.core.model.signals import Actor, Signal, WebhookDelivery
from farm.core.model.ticket import Ticket
from farm.core.text import quoted

_ON_AN_ISSUE = re.compile(r"/issues/(\d+)#issuecomment-\d+$")  # a pull request's has /pull/ or /pulls/
_READINGS = 5
_STATES = (USUAL_STATUSES.open, USUAL_STATUSES.done)  # an issue has no others, so any other status is a label
_STATUS_LABEL = "status:"
_SAME_CHANGE = timedelta(seconds=2)  # between an event and the issue's own time of change
_OR_EMPTY = BeforeValidator(lambda given: given or [])


class User(Record):
    id: int
    login: str
    type: str = "User"

    @property
    def actor(self) -> Actor:
        """With no e-mail address, which a profile may claim unproven."""
        return Actor(id=str(self.id), name=self.login)


class IssueComment(Record):
    id: int
    body: str | None = None
    user: User | None = None
    html_url: str
    created_at: datetime
    updated_at: datetime


class Label(Record):
    id: int = 0
    name: str


class Issue(Record):
    number: int
    title: str
    body: str | None = None
    state: str
    labels: Annotated[list[Label], _OR_EMPTY] = Field(default_factory=list)
    assignees: Annotated[list[User], _OR_EMPTY] = Field(default_factory=list)
    user: User | None = None
    html_url: str | None = None
    updated_at: datetime
    pull_request: object = None

    def was_last_changed(self, at: datetime) -> bool:
        """By an event of that time. An edit of the text makes no event, but moves the issue's time of change."""
        return at >= self.updated_at - _SAME_CHANGE


class _Changed(Record):
    number: int
    updated_at: datetime


ISSUES, COMMENTS, _ISSUE = TypeAdapter(list[Issue]), TypeAdapter(list[IssueComment]), TypeAdapter(Issue)

IsTrusted = Callable[[User | None], bool]


@dataclass(frozen=True)
class Listing:
    issues: list[Issue]
    is_one_page: bool
    is_whole: bool = True


class IssueTracker(Tracker):
    statuses = USUAL_STATUSES

    def __init__(self, repo: str, address: Address, trust: Trust) -> None:
        self._repo, self._address, self._trust = repo, address, trust

    def candidates(self, wanted: Callable[[Ticket], bool] = lambda _: True) -> list[Ticket]:
        is_trusted, found = self._trusted_authors(), []
        for issue in (it for it in self._open_issues() if it.pull_request is None):
            if is_claimed((as_listed := self._ticket(issue)).labels) or wanted(as_listed):  # the others cost no request
                it = self._trusted_ticket(issue, is_trusted)
                if is_claimed(it.labels) or (it.vouched_for and wanted(it) and not self._is_blocked(issue)):
                    found.append(it)
        return found

    def ticket(self, key: str) -> Ticket:
        return self._trusted_ticket(self._issue(key), self._trusted_authors())

    def set_description(self, key: str, description: str) -> None:
        self._ask("PATCH", key, "", {"body": sanitized(description)})

    def set_status(self, key: str, status: str) -> None:
        """Cut short, it leaves the old status, the new one or `open`, and none that a person seems to have set."""
        issue, closes, add = (
            self._issue(key),
            find_ignoring_case(status, _STATES) == USUAL_STATUSES.done,
            _labels_for(status),
        )
        if closes and issue.state != USUAL_STATUSES.done:
            self._close_issue(key)
        self._remove_labels(
            key, [it for it in issue.labels if _is_status(it.name) and not find_ignoring_case(it.name, add)]
        )
        if not closes and issue.state == USUAL_STATUSES.done:
            self._reopen_issue(key)
        if add:
            self.label(key, add, ())

    def label(self, key: str, add: Collection[str], remove: Collection[str]) -> None:
        issue, add = self._issue(key), list(map(sanitized, add))
        counted = self._trusted_ticket(issue, self._trusted_authors()).labels if add else ()
        # One that a stranger has put on is put on anew, or it would never count.
        missing = [name for name in add if not find_ignoring_case(name, counted)]
        self._remove_labels(key, [it for it in issue.labels if find_ignoring_case(it.name, [*remove, *missing])])
        if missing:
            self._add_labels(key, missing)

    def comment(self, key: str, text: str) -> None:
        self._ask("POST", key, "/comments", {"body": sanitized(text)})

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        issue, is_ours = delivery.payload.get("issue"), project_in(delivery) == self._address.project.casefold()
        return is_ours and isinstance(issue, dict) and not issue.get("pull_request")

    def signals_in(self, delivery: WebhookDelivery) -> list[Signal]:
        """A comment is left to the poll that this brings on: the body may be of another server's `owner/name`."""
        try:
            it = _Changed.model_validate(delivery.payload.get("issue"))
        except ValidationError:
            return []
        key, at = f"{self._repo}-{it.number}", milliseconds(it.updated_at)
        return [Signal(kind="change", id=delivery.id, key=key, at=at, trusted=True)]

    def signals_since(self, at: int) -> list[Signal]:
        """Not the comments of bots, nor those that end in a marker: farm's own, whoever shares its account."""
        is_trusted = self._trusted_commenters()
        return [
            Signal(
                kind="comment",
                id=comment_id(it.id, text),
                key=f"{self._repo}-{found[1]}",
                at=milliseconds(it.updated_at),
                actor=it.user.actor,
                trusted=is_trusted(it.user),
                text=text,
            )
            for it in self._comments_since(f"{datetime.fromtimestamp(at // 1000, UTC):%FT%TZ}")
            if (found := _ON_AN_ISSUE.search(it.html_url)) and (text := sanitized(it.body or ""))
            if it.user and it.user.id > 0 and it.user.type != "Bot" and not marker_of(text)
        ]

    @abstractmethod
    def _ask(self, method: str, key: str, rest: str, body: Any = None) -> Reply:
        """About one issue. Raises `_no_ticket`."""

    @abstractmethod
    def _list_open_issues(self) -> Listing: ...

    @abstractmethod
    def _comments_since(self, since: str) -> Iterable[IssueComment]: ...

    @abstractmethod
    def _is_blocked(self, issue: Issue) -> bool: ...

    @abstractmethod
    def _close_issue(self, key: str) -> None: ...

    def _reopen_issue(self, key: str) -> None:
        self._ask("PATCH", key, "", {"state": USUAL_STATUSES.open})

    @abstractmethod
    def _add_labels(self, key: str, names: list[str]) -> None: ...

    @abstractmethod
    def _remove_labels(self, key: str, labels: Collection[Label]) -> None: ...

    @abstractmethod
    def _trusted_authors(self) -> IsTrusted:
        """For one listing or one reading."""

    @abstractmethod
    def _trusted_commenters(self) -> Callable[[User], bool]:
        """It asks nobody until it is used."""

    @abstractmethod
    def _trusted_part(self, issue: Issue, by_trusted: bool, is_trusted: IsTrusted) -> tuple[Issue, bool]:
        """Without what strangers have put on it, and whether a trusted person was the last to touch it.

        A stranger who has edited it becomes its author.
        """

    def _trusted_ticket(self, issue: Issue, is_trusted: IsTrusted) -> Ticket:
        by_trusted = is_trusted(issue.user)
        part, vouched_for = self._trusted_part(issue, by_trusted, is_trusted)
        if by_trusted and part.user == issue.user:
            return self._ticket(part)
        return self._ticket(part, edits_count=False, vouched_for=vouched_for, changed_at=milliseconds(issue.updated_at))

    def _ticket(self, issue: Issue, **facts: Any) -> Ticket:
        labels = tuple(sanitized(label.name) for label in issue.labels)
        return Ticket(
            key=f"{self._repo}-{issue.number}",
            title=sanitized(issue.title),
            body=sanitized(issue.body or ""),
            status=_status_of(issue.state, labels),
            labels=labels,
            assignees=tuple(user.login for user in issue.assignees),
            url=issue.html_url,
            **facts,
        )

    def _open_issues(self) -> list[Issue]:
        """Pages go by position, so an issue that closes meanwhile hides another. Two readings must therefore agree."""
        before = None
        for _ in range(_READINGS):
            listing = self._list_open_issues()
            numbers = [it.number for it in listing.issues]
            if listing.is_whole and (listing.is_one_page or numbers == before):
                return listing.issues
            before = numbers
        raise TrackerError(f"the open issues of {self._address.project} kept changing while they were listed")

    def _issue(self, key: str) -> Issue:
        if (issue := self._ask("GET", key, "").read(_ISSUE)).pull_request is not None:
            raise Refused(f"{key} is a pull request, and not an issue")
        return issue

    def _path_of(self, key: str) -> str:
        if not (found := re.fullmatch(rf"{re.escape(self._repo)}-([1-9][0-9]{{0,17}})", key)):
            raise Refused(f"{self._no_ticket(key)}; its keys are like {self._repo}-1")
        return f"/issues/{found[1]}"

    def _no_ticket(self, key: str) -> Refused:
        return Refused(f"the repository {self._repo} has no ticket {quoted(key)}")


def project_in(delivery: WebhookDelivery) -> str:
    """As `owner/name`, in lower case."""
    match delivery.payload:
        case {"repository": {"full_name": str(name)}}:
            return name.casefold()
    return ""


def _is_status(label: str) -> bool:
    """Not one of GitLab's scoped labels, such as `status::ready`, which are a team's own."""
    return label.lower().startswith(_STATUS_LABEL) and not label.lower().startswith(f"{_STATUS_LABEL}:")


def _labels_for(status: str) -> list[str]:
    return [] if find_ignoring_case(status, _STATES) else [_STATUS_LABEL + sanitized(status)]


def _status_of(state: str, labels: Collection[str]) -> str:
    """Several make a status that nobody expects, so that a person's label beside farm's is noticed."""
    named = {name[len(_STATUS_LABEL) :].strip() for name in labels if _is_status(name)}
    status = (
        ", ".join(sorted(name for name in named if name and not find_ignoring_case(name, _STATES)))
        or USUAL_STATUSES.open
    )
    return USUAL_STATUSES.done if state == USUAL_STATUSES.done else status


def objections_to(statuses: Collection[str]) -> list[str]:
    return [f"{quoted(status)} cannot be a status; name one" for status in statuses if not status.strip()]
