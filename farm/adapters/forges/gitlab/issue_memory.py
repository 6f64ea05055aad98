"""What polls have learnt of a project's issues, so that those which only wait cost no requests."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from pydantic import TypeAdapter

from farm.adapters.forges.gitlab.api import UNSETTLED, GitLabApi, Note, Person
from farm.adapters.forges.issues import Issue, Label
from farm.core.model.record import Record

_WHOLE_LISTING_SECONDS = 600  # only that shows an issue that was deleted, or a label that was renamed
_FEW = 100  # which cost one request either way


class GitLabIssue(Issue):
    confidential: bool = False


class LabelEvent(Record):
    user: Person | None = None
    label: Label | None = None  # none once it is deleted
    action: str
    created_at: datetime


class _Link(Record):
    iid: int
    project_id: int
    state: str
    link_type: str = ""


_LABEL_EVENTS, _LINKS = TypeAdapter(list[LabelEvent]), TypeAdapter(list[_Link])


class History:
    """Of an issue as it was seen once. Each part is asked for when it is first needed."""

    def __init__(self, api: GitLabApi, issue: Issue) -> None:
        self._api, self._path, self.issue = api, f"/issues/{issue.number}", issue
        self.read_at = datetime.now(UTC)
        self.may_be_outdated = self.read_at < issue.updated_at + UNSETTLED  # even while the issue looks the same
        self.labellings, self.deeds = cache(self._read_labellings), cache(self._read_deeds)
        self._blockers = cache(self._read_blockers)

    def is_blocked(self, open_here: Collection[int]) -> bool:
        here, is_open_elsewhere = self._blockers()
        self.may_be_outdated |= is_open_elsewhere
        return is_open_elsewhere or any(it in open_here for it in here)

    def _read_labellings(self) -> list[LabelEvent]:
        """The oldest first."""
        events = self._api.listed(f"{self._path}/resource_label_events", _LABEL_EVENTS) if self.issue.labels else []
        return sorted((it for it in events if it.action == "add"), key=lambda it: it.created_at)

    def _read_deeds(self) -> list[Note]:
        return [it for it in self._api.notes(self._path, "only_activity") if it.system]

    def _read_blockers(self) -> tuple[list[int], bool]:
        """Those in this project, and whether an open one is in another."""
        links = [it for it in self._api.get(f"{self._path}/links").read(_LINKS) if it.link_type == "is_blocked_by"]
        own = self._api.project().id if links else None
        is_open_elsewhere = any(it.project_id != own and it.state == "opened" for it in links)
        return [it.iid for it in links if it.project_id == own], is_open_elsewhere


@dataclass(frozen=True)
class _Reading:
    issues: dict[int, Issue]
    began: datetime
    whole_at: float


class IssueMemory:
    """For one listing at a time."""

    def __init__(self, api: GitLabApi) -> None:
        self._api = api
        self._reading: _Reading | None = None
        self._histories: dict[int, History] = {}

    @property
    def open_numbers(self) -> Collection[int]:
        return self._reading.issues if self._reading else ()

    def open_issues(
        self, list_all: Callable[[], list[Issue]], list_changed: Callable[[datetime], list[Issue]]
    ) -> list[Issue]:
        old, began, now = self._reading, datetime.now(UTC), time.monotonic()
        if old and len(old.issues) > _FEW and now - old.whole_at < _WHOLE_LISTING_SECONDS:
            found, whole_at = [*old.issues.values(), *list_changed(old.began - UNSETTLED)], old.whole_at
        else:
            found, whole_at = list_all(), now
        issues = {number: it for number, it in sorted({it.number: it for it in found}.items()) if it.state == "open"}
        self._reading = _Reading(issues, began, whole_at)
        kept = {number: it for number, it in self._histories.items() if it.issue == issues.get(number)}
        # One is read again at each poll, in turn.
        if due := min((it for it in kept.values() if it.may_be_outdated), key=lambda it: it.read_at, default=None):
            del kept[due.issue.number]
        self._histories = kept
        return list(issues.values())

    def history_of(self, issue: Issue) -> History:
        """Only the listing's own is remembered, so an issue that was read afresh has a fresh one."""
        if not self._reading or self._reading.issues.get(issue.number) is not issue:
            return History(self._api, issue)
        return self._histories.setdefault(issue.number, History(self._api, issue))
