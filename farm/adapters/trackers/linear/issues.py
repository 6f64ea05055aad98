"""Reading Linear's issues."""

import re
import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import takewhile

from farm.adapters.trackers.linear.api import PAGE, ApiModel, LinearApi, Missing, is_own, part_of_issue
from farm.adapters.trackers.linear.blockers import Blockers
from farm.adapters.trackers.linear.workspace import ENDED, USER, Ref, User, Workspace
from farm.adapters.trackers.settings import Trust
from farm.adapters.trackers.tracker import Refused, sanitized
from farm.core.model.ticket import Ticket
from farm.core.text import quoted

_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}")
_WHOLE_SECONDS = 600  # between two whole listings; those in between ask only for what has changed
_OVERLAP = timedelta(minutes=1)
_DELEGATIONS_KEPT = 10_000

_FIELDS = f"""{{ id identifier title description url createdAt updatedAt archivedAt labelIds state {{ name type }}
    team {{ id }} parent {{ identifier }} creator {USER} assignee {USER} delegate {{ id }} }}"""
_ONE = f"query($id: String!) {{ it: issue(id: $id) {_FIELDS} }}"
_MANY = f"""query($after: String, $filter: IssueFilter, $archived: Boolean) {{
    it: issues(first: 100, after: $after, filter: $filter, includeArchived: $archived) {{
        nodes {_FIELDS} {PAGE} }} }}"""
_SESSIONS = f"""query($after: String) {{ it: agentSessions(first: 100, after: $after) {{
    nodes {{ createdAt creator {USER} issue {{ id }} comment {{ user {{ id }} }} }} {PAGE} }} }}"""
_NOBODY = User(id="")  # as when an automation did it


class _State(ApiModel):
    name: str
    type: str


class _Parent(ApiModel):
    identifier: str


class Issue(ApiModel):
    id: str
    identifier: str
    title: str
    description: str | None = None
    url: str
    created_at: datetime
    updated_at: datetime
    archived_at: datetime | None = None
    label_ids: list[str]
    state: _State
    team: Ref
    parent: _Parent | None = None
    creator: User | None = None
    assignee: User | None = None
    delegate: Ref | None = None

    @property
    def ticket_key(self) -> str:
        """A mailbox's is its parent's. People's own sub-issues are tickets like any other."""
        return self.parent.identifier if self.parent and is_own(self.id) else self.identifier


class _Change(ApiModel):
    created_at: datetime
    actor: User | None = None
    to_delegate: Ref | None = None
    to_assignee: Ref | None = None


class _Words(ApiModel):
    user: Ref | None = None


class _Session(ApiModel):
    created_at: datetime
    issue: Ref | None = None
    comment: _Words | None = None
    creator: User | None = None


class Issues:
    def __init__(self, api: LinearApi, workspace: Workspace, trust: Trust) -> None:
        self._api, self._workspace, self._trust = api, workspace, trust
        self._listing = threading.Lock()
        self._blockers = Blockers(api)
        self._open: dict[str, Issue] = {}
        self._newest: datetime | None = None
        self._whole_at = 0.0
        self._delegator = lru_cache(_DELEGATIONS_KEPT)(self._find_delegator)
        self._first_delegators: dict[str, User] = {}

    def find(self, id: str) -> Issue | None:
        """By its id or its key, if it is one of the repository's teams'."""
        id = id.upper() if id.count("-") == 1 else id  # a key, and not a UUID
        try:
            issue = self._api.one(Issue, _ONE, id=id) if _KEY.fullmatch(id) else None
        except Missing:
            return None
        return issue if issue and issue.team.id in self._workspace.teams else None

    def require(self, key: str) -> Issue:
        if issue := self.find(key):
            return issue
        raise Refused(f"the repository's teams in Linear have no issue {quoted(key)}")

    def open_ones(self) -> list[Issue]:
        """A listing that fails leaves what is known as it was."""
        with self._listing:
            wanted: dict[str, object] = {"team": {"id": {"in": list(self._workspace.teams)}}}
            since = self._newest if time.monotonic() < self._whole_at else None
            wanted |= (
                {"updatedAt": {"gt": (since - _OVERLAP).isoformat()}} if since else {"state": {"type": {"nin": ENDED}}}
            )
            found = {it.id: it for it in self._api.each(Issue, _MANY, filter=wanted, archived=bool(since))}
            if not since:
                self._workspace.read_labels()
                self._blockers.forget()
                self._whole_at = time.monotonic() + _WHOLE_SECONDS
            known = self._open | found if since else found
            self._open = {id: it for id, it in known.items() if it.state.type not in ENDED and not it.archived_at}
            self._newest = max((it.updated_at for it in found.values()), default=since)
            return sorted(self._open.values(), key=lambda it: it.created_at)

    def free_among(self, issues: Iterable[Issue]) -> set[str]:
        """The ids of those that nothing blocks."""
        with self._listing:
            return self._blockers.free_among({it.id: it.updated_at for it in issues})

    def was_delegated_by(self, id: str, person: User) -> bool:
        """Where an automation delegates, Linear names the assignee as the session's creator."""
        if (issue := self.find(id)) is None:
            return False
        delegator = self._delegator(issue.id, issue.updated_at)
        return delegator.id == person.id if delegator else self._has_trusted_author(issue)

    def ticket(self, issue: Issue) -> Ticket:
        return Ticket(
            key=issue.identifier,
            title=sanitized(issue.title),
            body=sanitized(issue.description or ""),
            status=issue.state.name,
            labels=tuple(map(sanitized, self._workspace.label_names(issue.label_ids))),
            assignees=(issue.assignee.email,) if issue.assignee else (),
            url=issue.url,
            delegated=self._is_delegated(issue),
            closed=issue.state.type in ENDED or issue.archived_at is not None,
            edits_count=not self._trust.has_rules,
        )

    def _is_delegated(self, issue: Issue) -> bool:
        """Only an app can be a delegate, so for a person's API key it is being the assignee."""
        me = self._workspace.me
        holder = issue.delegate if me.app else issue.assignee
        if not holder or holder.id != me.id:
            return False
        if not self._trust.has_rules:
            return True
        delegator = self._delegator(issue.id, issue.updated_at) or self._first_delegator(issue)
        return delegator is not None and self._trust.lists(delegator.actor)

    def _find_delegator(self, id: str, _version: datetime) -> User | None:
        me = self._workspace.me
        query = part_of_issue("history", f"{{ createdAt actor {USER} toDelegate {{ id }} toAssignee {{ id }} }}")
        changes = self._api.each(_Change, query, id=id)
        handed = [it for it in changes if (it.to_delegate if me.app else it.to_assignee) == Ref(id=me.id)]
        return (max(handed, key=lambda it: it.created_at).actor or _NOBODY) if handed else None

    def _has_trusted_author(self, issue: Issue) -> bool:
        return issue.creator is not None and self._trust.lists(issue.creator.actor)

    def _first_delegator(self, issue: Issue) -> User | None:
        """An issue's history leaves out its first minutes, and then only its session names anybody.

        That may be the assignee, who has done nothing. So it counts only if the issue's author is trusted too.
        """
        if not self._has_trusted_author(issue):
            return None
        if not self._workspace.me.app:
            return issue.creator
        if issue.id not in self._first_delegators:
            later = takewhile(lambda it: it.created_at >= issue.created_at, self._api.each(_Session, _SESSIONS))
            sessions = [it for it in later if it.issue == Ref(id=issue.id) and not (it.comment and it.comment.user)]
            if not sessions and datetime.now(UTC) - issue.updated_at < _OVERLAP:
                return None  # perhaps not yet
            if len(self._first_delegators) >= _DELEGATIONS_KEPT:
                self._first_delegators.clear()
            self._first_delegators[issue.id] = (sessions[0].creator if sessions else None) or _NOBODY
        return self._first_delegators.get(issue.id)
