"""Requests about one project on GitLab, and who may do what in it."""

import time
from collections.abc import Container, Iterator
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.gitlab.quick_actions import disarmed
from farm.adapters.forges.issues import User
from farm.adapters.forges.kind import Address
from farm.adapters.http.json_api import JsonApi, Reply
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core.model.record import Record

T = TypeVar("T")

DEVELOPER, _ADMINISTRATOR = 30, 60  # the first is the lowest role that may push
# For a minute after a change, a label, a note or a link does not move the time of change of an issue or a request.
UNSETTLED = timedelta(minutes=3)  # that, and two for clocks that differ

_PAGE_SIZE = 100
_MOST_PAGES = 1000
_BELIEVED_SECONDS = 60  # roles, and the project's settings
_USERS_KEPT = 1000
_TEXTS = ("title", "description", "body")


class Person(Record):
    id: int
    username: str

    @property
    def user(self) -> User:
        return User(id=self.id, login=self.username)


class _Profile(Person):
    bot: bool = False
    is_admin: bool = False


class Member(Person):
    access_level: int
    state: str = "active"
    membership_state: str = "active"


class _Position(Record):
    new_path: str | None = None
    new_line: int | None = None
    old_line: int | None = None


class Note(Record):
    """A comment or, if it is `system`, GitLab's own record of something that its author did."""

    id: int
    body: str | None = None
    author: Person
    created_at: datetime
    updated_at: datetime
    system: bool = False
    internal: bool | None = None
    confidential: bool | None = None  # the older name of that
    noteable_type: str = ""
    noteable_iid: int | None = None
    position: _Position | None = None

    @property
    def is_comment(self) -> bool:
        """Not an internal one, which an agent might repeat where everybody reads it."""
        return not (self.system or self.internal or self.confidential)

    @property
    def deed(self) -> str:
        return (self.body or "") if self.system else ""


class Project(Record):
    id: int
    visibility: str = "public"
    default_branch: str | None = None
    archived: bool = False
    issues_enabled: bool = False
    merge_requests_enabled: bool = False
    jobs_enabled: bool = True
    merge_method: str = "merge"
    squash_option: str = "default_off"
    only_allow_merge_if_pipeline_succeeds: bool | None = None
    merge_pipelines_enabled: bool | None = None
    merge_trains_enabled: bool | None = None

    @property
    def has_trains(self) -> bool:
        return bool(self.merge_pipelines_enabled and self.merge_trains_enabled)


_PROFILE, _MEMBER, _PROJECT = TypeAdapter(_Profile), TypeAdapter(Member), TypeAdapter(Project)
_NOTES = TypeAdapter(list[Note])


class GitLabApi(JsonApi):
    def __init__(self, address: Address) -> None:
        account = address.account
        name = f"the coordinator's {account.variable}, which needs the scope api"
        super().__init__(account.server, account.api, lambda: f"Bearer {account.token()}", name)
        self.address, self._path = address, f"/projects/{quote(address.project, safe='')}"
        self.is_bot = lru_cache(_USERS_KEPT)(self._read_is_bot)
        self._role = lru_cache(_USERS_KEPT)(self._read_role)
        self._project: tuple[int, Project] | None = None

    @cached_property
    def me(self) -> _Profile:
        return self.ask("GET", "/user").read(_PROFILE)

    def get(self, rest: str, *, expecting: Container[int] = ()) -> Reply:
        return self.ask("GET", self._path + rest, expecting=expecting)

    def send(self, method: str, rest: str, body: dict[str, Any], *, expecting: Container[int] = ()) -> Reply:
        """Every write goes through here, so that none can run a quick action."""
        body = {name: disarmed(value) if name in _TEXTS else value for name, value in body.items()}
        return self.ask(method, self._path + rest, body, expecting=expecting)

    def pages(self, rest: str, shape: TypeAdapter[list[T]], query: str = "") -> Iterator[list[T]]:
        """The total is not told of a long list. No link is followed, so the token stays on this server."""
        for page in range(1, _MOST_PAGES + 1):
            reply = self.get(f"{rest}?{query}{'&' * bool(query)}per_page={_PAGE_SIZE}&page={page}")
            yield reply.read(shape)
            if 'rel="next"' not in reply.headers.get("Link", "") and not reply.headers.get("X-Next-Page"):
                return
        raise TrackerError(f"{self.server} gave more than the limit of {_MOST_PAGES} pages")

    def listed(self, rest: str, shape: TypeAdapter[list[T]], query: str = "") -> list[T]:
        return [it for page in self.pages(rest, shape, query) for it in page]

    def notes(self, of: str, only: str = "all_notes") -> list[Note]:
        """The oldest first, so that one which arrives meanwhile moves none to another page."""
        return self.listed(f"{of}/notes", _NOTES, f"order_by=created_at&sort=asc&activity_filter={only}")

    def project(self, *, afresh: bool = False) -> Project:
        if afresh or not self._project or self._project[0] != _period():
            if (reply := self.get("", expecting=(404,))).status == 404:
                address = self.address
                raise TrackerError(
                    f"{self.server} has no project {address.project} that {address.variable} may see. "
                    f"If GitLab lies under a path, {address.account.name_of('URL')} must name that too"
                )
            self._project = _period(), reply.read(_PROJECT)
        return self._project[1]

    def require_writable(self, what: str) -> None:
        """`what` is `issues` or `merge_requests`."""
        project, name = self.project(afresh=True), self.address.project
        if project.archived or not getattr(project, f"{what}_enabled"):
            raise Refused(
                f"{name} is archived, or its {what.replace('_', ' ')} are turned off; change that in its settings"
            )
        self._role.cache_clear()
        if self.own_role() < DEVELOPER:
            raise Refused(f"{self.me.username} may not write to {name}; give that user the role Developer or higher")
        self.get(f"/{what}?per_page=1")
        # None has the number 0, and the token's scope is checked before that is found.
        self.send("PUT", f"/{what}/0", {"state_event": "reopen"}, expecting=(404,))

    def own_role(self) -> int:
        return _ADMINISTRATOR if self.me.is_admin else self._role(self.me.id, _period())

    def is_writer(self, id: int) -> bool:
        """A person, and no bot."""
        return self._role(id, _period()) >= DEVELOPER and not self.is_bot(id)

    def complaint_in(self, document: Any) -> str:
        match document.get("message") or document.get("error_description") or document["error"]:
            case dict(by_field):
                return "; ".join(f"{field} {', '.join(faults)}" for field, faults in by_field.items())
            case list(faults):
                return "; ".join(faults)
            case said:
                return str(said)

    def _read_role(self, id: int, _period: int) -> int:
        """Also one that comes from a group."""
        if (reply := self.get(f"/members/all/{id}", expecting=(404,))).status == 404:
            self.project(afresh=True)  # once farm has lost sight of the project, nobody seems a member
            return 0
        member = reply.read(_MEMBER)
        return member.access_level if member.state == member.membership_state == "active" else 0

    def _read_is_bot(self, id: int) -> bool:
        reply = self.ask("GET", f"/users/{id}", expecting=(404,))
        return reply.status == 404 or reply.read(_PROFILE).bot


def _period() -> int:
    return int(time.monotonic() // _BELIEVED_SECONDS)
