"""The issues of a repository on GitHub."""

import re
from collections.abc import Callable, Collection
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.github.api import GitHubApi
from farm.adapters.forges.github.open_issues import OpenIssues
from farm.adapters.forges.issues import (
    COMMENTS,
    ISSUES,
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
from farm.adapters.trackers.tracker import USUAL_STATUSES, Comment, Refused, sanitized
from farm.core.model.record import Record
from farm.core.model.signals import WebhookDelivery
from farm.core.text import quoted

_GONE = (301, 404, 410)  # the first if it was moved to another repository
# Not `mentioned`, say, whose actor has done nothing.
_CHANGES = ("labeled", "unlabeled", "renamed", "reopened", "milestoned")


class _Event(Record):
    event: str
    actor: User | None = None
    label: Label | None = None
    created_at: datetime


_EVENTS = TypeAdapter(list[_Event])


class GitHubTracker(IssueTracker):
    def __init__(self, repo: str, address: Address, trust: Trust = NO_RULES) -> None:
        super().__init__(repo, address, trust)
        self._api = GitHubApi(address)
        self._open = OpenIssues(self._api)

    def check_access(self) -> None:
        if not self._api.require_writable().has_issues:
            raise Refused(f"the issues of {self._address.project} are turned off; change that in its settings")
        self._api.get("/issues?per_page=1", needs="read issues")
        self._api.try_writing("/issues", {"title": ""}, "write issues")
        self.current_user()

    def objections(self, statuses: Collection[str], assignees: Collection[str]) -> list[str]:
        return objections_to(statuses) + list(filter(None, map(self._unassignable, assignees)))

    def assign(self, key: str, assignee: str) -> None:
        if objection := self._unassignable(assignee):  # GitHub itself would pass over the name
            raise Refused(objection)
        self._ask("PATCH", key, "", {"assignees": [assignee]})

    def comments(self, key: str) -> list[Comment]:
        found = self._api.listed(f"/issues/{self._issue(key).number}/comments", COMMENTS)
        return [Comment(it.user.login if it.user else "", sanitized(it.body or "")) for it in found]

    def current_user(self) -> str:
        return self._api.user

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        return delivery.event in ("issues", "issue_comment") and super().is_concerned_by(delivery)

    def close(self) -> None:
        self._api.close()

    def _trusted_authors(self) -> IsTrusted:
        if not self._trust.has_rules and self._api.project().private:
            return _everybody
        return self._is_trusted

    def _trusted_commenters(self) -> Callable[[User], bool]:
        authors = cache(self._trusted_authors)
        return lambda user: authors()(user)

    def _is_trusted(self, user: User | None) -> bool:
        if not user or user.login == self._api.user:
            return bool(user)
        if self._trust.has_rules:
            return self._trust.lists(user.actor)
        return user.type != "Bot" and self._api.may(user.login, or_triage=True)

    def _trusted_part(self, issue: Issue, by_trusted: bool, is_trusted: IsTrusted) -> tuple[Issue, bool]:
        """A template labels an issue in its author's name."""
        if is_trusted is _everybody or not issue.labels:
            return issue, False
        events = sorted(self._api.listed(f"/issues/{issue.number}/events", _EVENTS), key=lambda it: it.created_at)
        givers = {it.label.name: it.actor for it in events if it.event == "labeled" and it.label}
        # One that has been renamed since has no event, and is as good as the issue's author.
        labels = [it for it in issue.labels if (is_trusted(givers[it.name]) if it.name in givers else by_trusted)]
        latest = (it for it in events if it.event in _CHANGES and issue.was_last_changed(it.created_at))
        vouched_for = by_trusted or (bool(labels) and any(is_trusted(it.actor) for it in latest))
        return issue.model_copy(update={"labels": labels}), vouched_for

    def _list_open_issues(self) -> Listing:
        return Listing(self._open.all(), is_one_page=True)  # as good as: it has made up for what pages hide

    def _comments_since(self, since: str) -> list[IssueComment]:
        return self._api.listed("/issues/comments", COMMENTS, f"since={since}&sort=updated&direction=asc")

    def _is_blocked(self, issue: Issue) -> bool:
        # An Enterprise Server may have no dependencies.
        pages = list(self._api.pages(f"/issues/{issue.number}/dependencies/blocked_by", expecting=_GONE))
        if pages[-1].status != 200:
            return self._open.is_gone(issue)
        return any(it.state == USUAL_STATUSES.open for page in pages for it in page.read(ISSUES))

    def _close_issue(self, key: str) -> None:
        self._ask("PATCH", key, "", {"state": USUAL_STATUSES.done, "state_reason": "completed"})

    def _add_labels(self, key: str, names: list[str]) -> None:
        self._ask("POST", key, "/labels", {"labels": names})

    def _remove_labels(self, key: str, labels: Collection[Label]) -> None:
        for label in labels:
            self._api.send("DELETE", f"{self._path_of(key)}/labels/{quote(label.name, safe='')}", expecting=(404,))

    def _unassignable(self, name: str) -> str | None:
        if (
            re.fullmatch(r"\w[\w-]*", name)
            and self._api.get(f"/assignees/{quote(name)}", expecting=(404,)).status != 404
        ):
            return None
        return f"no issue of {self._address.project} can be assigned to {quoted(name)}; use a collaborator's user name"

    def _ask(self, method: str, key: str, rest: str, body: Any = None) -> Reply:
        path, api = self._path_of(key) + rest, self._api
        reply = api.get(path, expecting=_GONE) if method == "GET" else api.send(method, path, body, expecting=_GONE)
        if reply.status in _GONE:
            api.project()  # rights that were taken away look the same, and may be given back
            raise self._no_ticket(key)
        return reply


def _everybody(user: User | None) -> bool:
    return True
