"""Requests about one project on Jira Cloud, and the shapes of their answers."""

import json
import re
from base64 import b64encode
from collections.abc import Container, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import cached_property
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel

from farm.adapters.http.json_api import JsonApi, Reply
from farm.adapters.http.service import normal_url
from farm.adapters.trackers.jira.kind import Jira, Site
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core.model.record import Record
from farm.core.text import quoted

PAGE_SIZE = 100
_SCOPES = "read:jira-work, write:jira-work and read:jira-user"


class ApiModel(Record):
    model_config = ConfigDict(alias_generator=to_camel)


class User(ApiModel):
    account_id: str = ""
    account_type: str = "atlassian"
    display_name: str = ""
    email_address: str | None = None  # which its owner may hide


class _Category(ApiModel):
    key: str  # `new`, `indeterminate` or `done`


class Status(ApiModel):
    name: str
    status_category: _Category


class IssueType(ApiModel):
    id: str
    name: str
    subtask: bool
    statuses: list[Status]

    @property
    def status_names(self) -> list[str]:
        return [it.name for it in self.statuses]


class ScreenField(ApiModel):
    key: str = ""
    name: str
    required: bool
    has_default_value: bool = False

    @property
    def needs_a_value(self) -> bool:
        return self.required and not self.has_default_value


class Transition(ApiModel):
    id: str
    to: Status
    fields: dict[str, ScreenField] = Field(default_factory=dict)

    @property
    def asks_for(self) -> list[str]:
        return [it.name for it in self.fields.values() if it.needs_a_value]


class _Transitions(ApiModel):
    transitions: list[Transition]


class _Item(ApiModel):
    field_id: str | None = None


class _Change(ApiModel):
    items: list[_Item]


class _Changes(ApiModel):
    values: list[_Change]
    total: int


class _Tenant(ApiModel):
    cloud_id: str = Field(pattern=r"^[\w-]+$")


class _Server(ApiModel):
    base_url: str = Field(pattern="^https?://")


class _Named(ApiModel):
    name: str
    subtask: bool = False


class _Link(ApiModel):
    type: _Named
    inward_issue: "Issue | None" = None


class IssueComment(ApiModel):
    id: str
    author: User = User()
    update_author: User | None = None
    body: Any = None
    updated: datetime


class Comments(ApiModel):
    comments: list[IssueComment] = Field(default_factory=list)
    total: int = 0


class _Fields(ApiModel):
    summary: str = ""
    description: Any = None
    status: Status | None = None
    issuetype: _Named = _Named(name="")
    labels: tuple[str, ...] = ()
    components: tuple[_Named, ...] = ()
    assignee: User | None = None
    issuelinks: tuple[_Link, ...] = ()
    parent: "Issue | None" = None
    subtasks: "tuple[Issue, ...]" = ()
    comment: Comments | None = None


class Issue(ApiModel):
    key: str
    fields: _Fields


class _Found(ApiModel):
    issues: list[Issue]
    next_page_token: str | None = None


_FOUND, _ISSUE, _COMMENTS, _USER = TypeAdapter(_Found), TypeAdapter(Issue), TypeAdapter(Comments), TypeAdapter(User)
_TYPES, _TRANSITIONS, _CHANGES = TypeAdapter(list[IssueType]), TypeAdapter(_Transitions), TypeAdapter(_Changes)
_TENANT, _SERVER = TypeAdapter(_Tenant), TypeAdapter(_Server)
FIELDS = ("summary", "description", "status", "issuetype", "labels", "components", "assignee", "issuelinks", "parent")


class JiraApi(JsonApi):
    def __init__(self, site: Site) -> None:
        account, self.site = site.account, site
        names = f"the coordinator's {account.name_of('EMAIL')} and {account.variable}"
        super().__init__(account.server, Jira.api_path, self._basic, names)
        self._gateway = gateway_of(account.server)  # until it is known where the token is served

    def ask(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        expecting: Container[int] = (),
        headers: Mapping[str, str] | None = None,
        form: Mapping[str, str] | None = None,
    ) -> Reply:
        if gateway := self._gateway:
            self._base, self._gateway = self._server_of_token(gateway) + Jira.api_path, None
        return super().ask(method, path, body, expecting=expecting, headers=headers, form=form)

    def error(self, reply: Reply) -> TrackerError:
        error = super().error(reply)
        lacks_scope = reply.status == 401 and "scope" in self.message(reply)
        return TrackerError(f"{error}; the token needs the scopes {_SCOPES}") if lacks_scope else error

    @cached_property
    def me(self) -> User:
        return self.ask("GET", "/myself").read(_USER)

    @property
    def user(self) -> str:
        return self.me.email_address or self.me.account_id

    @cached_property
    def site_url(self) -> str:
        """For people, who cannot browse the gateway."""
        is_gateway = "/ex/jira/" in self.server
        return self.ask("GET", "/serverInfo").read(_SERVER).base_url.rstrip("/") if is_gateway else self.server

    def issue_types(self) -> list[IssueType]:
        return self.ask("GET", f"/project/{self.site.project}/statuses").read(_TYPES)

    def transitions(self, key: str) -> list[Transition]:
        return self.about(key, "GET", "/transitions?expand=transitions.fields").read(_TRANSITIONS).transitions

    def was_moved(self, key: str) -> bool:
        """Whether its status has ever been changed."""
        seen = 0
        while True:
            page = self.about(key, "GET", f"/changelog?startAt={seen}&maxResults={PAGE_SIZE}").read(_CHANGES)
            if any(it.field_id == "status" for change in page.values for it in change.items):
                return True
            if not page.values or (seen := seen + len(page.values)) >= page.total:
                return False

    def write(self, method: str, path: str, body: Any, *, expecting: tuple[int, ...] = ()) -> Reply:
        """What the account may not do is refused, unless it may do nothing at all: that may be mended."""
        reply = self.ask(method, path, body, expecting=(403, *expecting))
        if reply.status == 403:
            self.issue_types()
            raise Refused(f"Jira does not let {self.user} do that: {self.message(reply)}")
        return reply

    def search(self, condition: str, fields: tuple[str, ...]) -> Iterator[Issue]:
        """Within the project, the oldest first. It may lag behind writes."""
        jql = f"project = {jql_text(self.site.project)} AND {condition} ORDER BY created ASC"
        wanted: dict[str, object] = {"jql": jql, "fields": fields, "maxResults": PAGE_SIZE}
        tokens = set()
        while True:
            reply = self.ask("POST", "/search/jql", wanted, expecting=(400,))
            # A search with a wrong login finds nothing, and is no error to Jira.
            if reply.status == 400 or "FAILED" in reply.headers.get("X-Seraph-LoginReason", ""):
                self.ask("GET", "/myself")
                raise TrackerError(f"{self.server} refuses the search: {self.message(reply)}")
            yield from (page := reply.read(_FOUND)).issues
            if not page.next_page_token:
                return
            if page.next_page_token in tokens:
                raise TrackerError(f"{self.server} gave the same page twice")
            tokens.add(page.next_page_token)
            wanted["nextPageToken"] = page.next_page_token

    def issue(self, key: str) -> Issue:
        issue = self.about(key, "GET", f"?fields={','.join((*FIELDS, 'subtasks'))}").read(_ISSUE)
        component, fields = self.site.component.casefold(), issue.fields
        is_ours = (
            not component
            or fields.issuetype.subtask
            or any(it.name.casefold() == component for it in fields.components)
        )
        if not (is_ours and self.holds(issue.key)):
            raise Refused(f"{key} is not of this repository's project and component")
        return issue

    def comments(self, key: str) -> list[IssueComment]:
        found: list[IssueComment] = []
        while True:
            query = f"?orderBy=created&startAt={len(found)}&maxResults={PAGE_SIZE}"
            found += (page := self.about(key, "GET", f"/comment{query}").read(_COMMENTS)).comments
            if len(found) >= page.total:
                return found
            if not page.comments:
                raise TrackerError(f"{self.server} gave only some of the comments on {key}")

    def about(self, key: str, method: str, rest: str, body: Any = None, *, expecting: tuple[int, ...] = ()) -> Reply:
        path, send = f"/issue/{key.upper()}{rest}", self.ask if method == "GET" else self.write
        reply = send(method, path, body, expecting=(404, *expecting)) if self.holds(key) else None
        if reply and reply.status != 404:
            return reply
        if reply:
            self.issue_types()  # a lost login looks the same, and may be mended
        raise Refused(f"the project {self.site.project} has no ticket {quoted(key)}")

    def holds(self, key: str) -> bool:
        return bool(re.fullmatch(rf"{self.site.project}-[1-9][0-9]{{0,17}}", key, re.IGNORECASE))

    def complaint_in(self, document: Any) -> str:
        said = [
            *document.get("errorMessages", ()),
            *(f"{name}: {it}" for name, it in document.get("errors", {}).items()),
        ]
        return "; ".join(said) or super().complaint_in(document)

    def _server_of_token(self, gateway: str) -> str:
        """A token with scopes, as a service account has, is served only at Atlassian's gateway."""
        if self._serves(self.server):
            return self.server
        with closing(JsonApi(self.server, "", None, "the site's address")) as site:
            server = f"{gateway}/{site.ask('GET', '/_edge/tenant_info').read(_TENANT).cloud_id}"
        if self._serves(server):
            return server
        raise TrackerError(
            f"{self.server} does not accept farm's login. Check {self._login_name}; a token with scopes needs {_SCOPES}"
        )

    def _serves(self, server: str) -> bool:
        with closing(JsonApi(server, Jira.api_path, self._basic, self._login_name)) as api:
            return api.ask("GET", "/myself", expecting=(401,)).status != 401

    def _basic(self) -> str:
        login = f"{self.site.account.secret('EMAIL')}:{self.site.account.token()}"
        return f"Basic {b64encode(login.encode()).decode()}"


def gateway_of(server: str) -> str | None:
    """Only for a site of Atlassian's, since the token of any other server must not go there."""
    return "https://api.atlassian.com/ex/jira" if re.fullmatch(Jira.tenant_servers, normal_url(server)) else None


def jql_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
