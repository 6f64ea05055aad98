"""The issues of a project on GitLab, put into the shape that GitHub's and Gitea's have."""

import re
import threading
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.gitlab.api import GitLabApi, Member, Note, Person
from farm.adapters.forges.gitlab.issue_memory import GitLabIssue, History, IssueMemory
from farm.adapters.forges.gitlab.quick_actions import as_written
from farm.adapters.forges.gitlab.webhooks import kind_of
from farm.adapters.forges.issues import (
    Issue,
    IssueComment,
    IssueTracker,
    IsTrusted,
    Label,
    Listing,
    User,
    objections_to,
)
from farm.adapters.forges.kind import Address
from farm.adapters.http.json_api import Reply
from farm.adapters.trackers.settings import NO_RULES, Trust
from farm.adapters.trackers.tracker import USUAL_STATUSES, Comment, Refused, is_claimed
from farm.core.clock import now_ms
from farm.core.model.record import Record
from farm.core.model.signals import Signal, WebhookDelivery
from farm.core.model.ticket import Ticket
from farm.core.text import quoted

_COMMA = "\N{SINGLE LOW-9 QUOTATION MARK}"  # stands for one in a label, which GitLab would split there
_BY_AGE = "order_by=created_at&sort=asc"
_EDIT = re.compile(r"(?:<\w+>)?changed (?:the description|title)")
_ASSIGNMENT = re.compile(r"assigned to (.*?)(?: unassigned .*)?")


class _Issue(Record):
    iid: int
    title: str
    description: str | None = None
    state: str
    labels: tuple[str, ...] = ()
    assignees: tuple[Person, ...] = ()
    author: Person | None = None
    web_url: str
    updated_at: datetime
    confidential: bool = False


class _Event(Record):
    created_at: datetime
    note: Note | None = None


_ISSUE, _ISSUES = TypeAdapter(_Issue), TypeAdapter(list[_Issue])
_EVENTS, _MEMBERS = TypeAdapter(list[_Event]), TypeAdapter(list[Member])


class GitLabTracker(IssueTracker):
    def __init__(self, repo: str, address: Address, trust: Trust = NO_RULES) -> None:
        super().__init__(repo, address, trust)
        self._api = GitLabApi(address)
        self._memory, self._listing = IssueMemory(self._api), threading.Lock()

    def check_access(self) -> None:
        self._api.require_writable("issues")
        self._api.get("/events?action=commented&per_page=1")

    def objections(self, statuses: Collection[str], assignees: Collection[str]) -> list[str]:
        return objections_to(statuses) + [self._unassignable(name) for name in assignees if not self._member(name)]

    def candidates(self, wanted: Callable[[Ticket], bool] = lambda _: True) -> list[Ticket]:
        with self._listing:
            return super().candidates(wanted)

    def ticket(self, key: str) -> Ticket:
        ticket = self._trusted_ticket(issue := self._issue(key), self._trusted_authors())
        if not is_claimed(ticket.labels) and self._would_be_disclosed(issue):
            raise Refused(f"{key} is confidential, and its branch and merge request would not be")
        return ticket

    def set_description(self, key: str, description: str) -> None:
        self._ask("PUT", key, "", {"description": description})

    def assign(self, key: str, assignee: str) -> None:
        if not (member := self._member(assignee)):  # GitLab itself would pass over a stranger
            raise Refused(self._unassignable(assignee))
        self._ask("PUT", key, "", {"assignee_ids": [member.id]})

    def comments(self, key: str) -> list[Comment]:
        notes = self._api.notes(f"/issues/{self._issue(key).number}", "only_comments")
        return [Comment(it.author.username, as_written(it.body)) for it in notes if it.is_comment]

    def comment(self, key: str, text: str) -> None:
        self._ask("POST", key, "/notes", {"body": text})

    def current_user(self) -> str:
        return self._api.me.username

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        return bool(self.signals_in(delivery))

    def signals_in(self, delivery: WebhookDelivery) -> list[Signal]:
        kind = kind_of(delivery, self._address.project)
        field = {"issue": "object_attributes", "work_item": "object_attributes", "note": "issue"}.get(kind)
        match field and delivery.payload.get(field):
            case {"iid": int(number)}:
                return [Signal(kind="change", id=delivery.id, key=f"{self._repo}-{number}", at=now_ms(), trusted=True)]
        return []

    def close(self) -> None:
        self._api.close()

    def _trusted_authors(self) -> IsTrusted:
        return self._is_trusted

    def _trusted_commenters(self) -> Callable[[User], bool]:
        return self._is_trusted

    def _is_trusted(self, user: User | None) -> bool:
        if not user or user.id == self._api.me.id:
            return bool(user)
        return self._trust.lists(user.actor) if self._trust.has_rules else self._api.is_writer(user.id)

    def _trusted_part(self, issue: Issue, by_trusted: bool, is_trusted: IsTrusted) -> tuple[Issue, bool]:
        """A Reporter, who may not write to the repository, may yet label, assign and edit anybody's issue."""
        history = self._memory.history_of(issue)
        edits = [it for it in history.deeds() if _EDIT.match(it.deed) and not is_trusted(it.author.user)]
        givers = _givers(history)

        def counts(what: str) -> bool:  # with no record, as after an import, it is as good as the issue's author
            return is_trusted(givers[what][0]) if what in givers else by_trusted

        labels = [it for it in issue.labels if counts(f"~{it.name}")]
        assignees = [it for it in issue.assignees if counts(f"@{it.login}")]
        counted = [*(f"~{it.name}" for it in labels), *(f"@{it.login}" for it in assignees)]
        times = (givers[it][1] for it in counted if it in givers)
        vouched_for = any(issue.was_last_changed(at) and all(it.created_at < at for it in edits) for at in times)
        author = edits[-1].author.user if edits else issue.user
        return issue.model_copy(update={"labels": labels, "assignees": assignees, "user": author}), vouched_for

    def _open_issues(self) -> list[Issue]:
        return self._memory.open_issues(super()._open_issues, self._changed_issues)

    def _list_open_issues(self) -> Listing:
        pages = list(self._api.pages("/issues", _ISSUES, f"state=opened&{_BY_AGE}"))
        return Listing([_shaped(it) for page in pages for it in page], is_one_page=len(pages) == 1)

    def _changed_issues(self, since: datetime) -> list[Issue]:
        return list(map(_shaped, self._api.listed("/issues", _ISSUES, f"updated_after={since:%FT%TZ}&{_BY_AGE}")))

    def _comments_since(self, since: str) -> Iterator[IssueComment]:
        """Only the project's events list the notes of all issues. They show each as it is now, but tell of no edit."""
        start = datetime.fromisoformat(since)
        notes: dict[int, Note] = {}
        for page in self._api.pages("/events", _EVENTS, "action=commented&sort=desc"):
            notes |= {it.note.id: it.note for it in page if it.note and it.note.updated_at >= start}
            if any(it.created_at < start for it in page):
                break
        for note in sorted(notes.values(), key=lambda it: it.updated_at):
            if note.is_comment and note.noteable_type == "Issue" and not self._api.is_bot(note.author.id):
                yield IssueComment(
                    id=note.id,
                    body=note.body,
                    user=note.author.user,
                    html_url=f"/issues/{note.noteable_iid}#issuecomment-{note.id}",
                    created_at=note.created_at,
                    updated_at=note.updated_at,
                )

    def _is_blocked(self, issue: Issue) -> bool:
        return self._would_be_disclosed(issue) or self._memory.history_of(issue).is_blocked(self._memory.open_numbers)

    def _would_be_disclosed(self, issue: Issue) -> bool:
        return isinstance(issue, GitLabIssue) and issue.confidential and self._api.project().visibility != "private"

    def _close_issue(self, key: str) -> None:
        self._ask("PUT", key, "", {"state_event": "close"})

    def _reopen_issue(self, key: str) -> None:
        self._ask("PUT", key, "", {"state_event": "reopen"})

    def _add_labels(self, key: str, names: list[str]) -> None:
        self._ask("PUT", key, "", {"add_labels": [it.replace(",", _COMMA) for it in names]})

    def _remove_labels(self, key: str, labels: Collection[Label]) -> None:
        if labels:
            self._ask("PUT", key, "", {"remove_labels": [it.name.replace(",", _COMMA) for it in labels]})

    def _member(self, name: str) -> Person | None:
        if name.casefold() == self.current_user().casefold():
            return self._api.me
        members = self._api.listed("/members/all", _MEMBERS, f"query={quote(name, safe='')}")
        return next((it for it in members if it.username.casefold() == name.casefold()), None)

    def _unassignable(self, name: str) -> str:
        return f"no issue of {self._address.project} can be assigned to {quoted(name)}; use a member's user name"

    def _issue(self, key: str) -> Issue:
        return _shaped(self._ask("GET", key, "").read(_ISSUE))

    def _ask(self, method: str, key: str, rest: str, body: Any = None) -> Reply:
        path, api = self._path_of(key) + rest, self._api
        reply = api.get(path, expecting=(404,)) if method == "GET" else api.send(method, path, body, expecting=(404,))
        if reply.status == 404:
            api.project(afresh=True)  # rights that were taken away look the same, and may be given back
            raise self._no_ticket(key)
        return reply


def _shaped(issue: _Issue) -> Issue:
    return GitLabIssue(
        number=issue.iid,
        title=issue.title,
        body=as_written(issue.description),
        state=USUAL_STATUSES.done if issue.state == "closed" else USUAL_STATUSES.open,
        labels=[Label(name=it.replace(_COMMA, ",")) for it in issue.labels],
        assignees=[it.user for it in issue.assignees],
        user=issue.author.user if issue.author else None,
        html_url=issue.web_url,
        updated_at=issue.updated_at,
        confidential=issue.confidential,
    )


def _givers(history: History) -> dict[str, tuple[User | None, datetime]]:
    """Who last put on each `~label` and `@assignee`, and when."""
    givers = {
        f"~{it.label.name.replace(_COMMA, ',')}": (it.user.user if it.user else None, it.created_at)
        for it in history.labellings()
        if it.label
    }
    for note in history.deeds():
        if found := _ASSIGNMENT.fullmatch(note.deed):
            givers |= dict.fromkeys(re.findall(r"@[\w.-]+", found[1]), (note.author.user, note.created_at))
    return givers
