"""Requests about one repository on GitHub, and the login that they go with."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from farm.adapters.forges.issues import User
from farm.adapters.forges.kind import Address
from farm.adapters.http.json_api import LONGEST_WAIT_SECONDS, JsonApi, Reply, seconds_in
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core import limits
from farm.core.model.record import Record

_APP_ID, _PRIVATE_KEY = "APP_ID", "PRIVATE_KEY"  # the ends of their variables' names
_USED_SECONDS = 45 * 60  # so that a long fetch which begins with it can end with it

T = TypeVar("T")

PAGE_SIZE = 100

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_KEPT_BYTES = 16 * limits.MIB
_RIGHTS_SECONDS = 60  # for which it is believed
_RIGHTS_KEPT = 1000
_MOST_PAGES = 1000
_SECONDARY_WAIT_SECONDS = 60


class _Known(Record):
    id: int
    slug: str = ""


class _Granted(Record):
    token: str = Field(repr=False, pattern="^[!-~]+$")


_KNOWN, _GRANTED = TypeAdapter(_Known), TypeAdapter(_Granted)


class Login:
    """Farm's token for the repository: the coordinator's own, or one of a GitHub App, which lasts an hour."""

    def __init__(self, address: Address) -> None:
        self._address, self._account = address, address.account
        self._lock = threading.Lock()
        self._held, self._until = "", 0.0
        self._app = JsonApi(*api_of(address), lambda: f"Bearer {self._proof()}", self.name)

    @property
    def is_app(self) -> bool:
        return self._account.has(_APP_ID)

    @property
    def name(self) -> str:
        app = f"the App's permissions, and {self._account.name_of(_APP_ID)} and {self._account.name_of(_PRIVATE_KEY)}"
        return app if self.is_app else f"the coordinator's {self._account.variable}"

    @cached_property
    def bot(self) -> str:
        """The App's name as an author."""
        return f"{self._app.ask('GET', '/app').read(_KNOWN).slug}[bot]"

    def token(self) -> str:
        if not self.is_app:
            return self._account.token()
        with self._lock:
            if time.time() >= self._until:
                self._held, self._until = self._granted(), time.time() + _USED_SECONDS
            return self._held

    def forget(self) -> None:
        self._until = 0.0

    def _granted(self) -> str:
        project = self._address.project
        reply = self._app.ask("GET", f"/repos/{project}/installation", expecting=(404,))
        if reply.status == 404:
            raise TrackerError(f"the GitHub App is not installed for {project}; install it there")
        path, narrowed = f"/app/installations/{reply.read(_KNOWN).id}/access_tokens", project.partition("/")[2]
        reply = self._app.ask("POST", path, {"repositories": [narrowed]}, expecting=(422,))
        if reply.status == 422:  # which is no reason to give up a write
            raise TrackerError(f"the GitHub App gets no token for {project}: {self._app.message(reply)}")
        return reply.read(_GRANTED).token

    def _proof(self) -> str:
        import jwt

        key, now = self._account.secret(_PRIVATE_KEY), int(time.time())
        try:
            pem = key.replace("\\n", "\n") if key.startswith("-----") else Path(key).read_text(encoding="utf-8-sig")
            # A minute early, for clocks that differ. GitHub takes none that lasts over ten.
            return jwt.encode({"iat": now - 60, "exp": now + 480, "iss": self._account.secret(_APP_ID)}, pem, "RS256")
        except (OSError, ValueError, TypeError, AttributeError, jwt.PyJWTError):
            name = self._account.name_of(_PRIVATE_KEY)
            raise TrackerError(f"{name} is neither the App's private key as PEM, nor the path of its file") from None


login_at = cache(Login)  # the tracker, the forge and git share one


def api_of(address: Address) -> tuple[str, str]:
    """Its server and its path."""
    host = address.server.partition("://")[2].lower()
    is_hosted = host == "github.com" or host.endswith(".ghe.com")
    return (f"https://api.{host}", "") if is_hosted else (address.server, "/api/v3")


class Project(Record):
    private: bool
    archived: bool
    has_issues: bool
    default_branch: str
    permissions: dict[str, bool] | None = None  # an App is told none that it can go by
    allow_merge_commit: bool | None = None  # only a token that may write is told these
    allow_squash_merge: bool | None = None
    allow_rebase_merge: bool | None = None


class Graph(Record):
    """A part of an answer in GraphQL."""

    model_config = ConfigDict(alias_generator=to_camel)


G = TypeVar("G", bound=Graph)


class _Fault(Record):
    message: str
    type: str = ""


class _Result(Record):
    data: Any = None
    errors: tuple[_Fault, ...] = ()


class _Right(Record):
    permission: str
    role_name: str = ""


_PROJECT, _RIGHT, _USER = TypeAdapter(Project), TypeAdapter(_Right), TypeAdapter(User)
_RESULT = TypeAdapter(_Result)


class GitHubApi(JsonApi):
    """A GET names what it got last time, since a 304 costs no allowance."""

    def __init__(self, address: Address) -> None:
        self.address, self.login, (server, self._root) = address, login_at(address), api_of(address)
        super().__init__(server, "", lambda: f"Bearer {self.login.token()}", self.login.name)
        self._path = f"{self._root}/repos/{address.project}"
        self.names = dict(zip(("owner", "name"), address.project.split("/"), strict=True))  # as GraphQL takes them
        self._kept: OrderedDict[str, Reply] = OrderedDict()
        self._kept_bytes = 0
        self._keeping = threading.Lock()
        self._right = lru_cache(_RIGHTS_KEPT)(self._read_right)

    @cached_property
    def user(self) -> str:
        return self.login.bot if self.login.is_app else self.ask("GET", f"{self._root}/user").read(_USER).login

    def project(self) -> Project:
        reply = self.get("", expecting=(404,))
        if reply.status == 404:
            raise TrackerError(
                f"{self.server} shows farm no repository {self.address.project}. Check {self.login.name}"
            )
        return reply.read(_PROJECT)

    def require_writable(self) -> Project:
        project, name = self.project(), self.address.project
        if project.archived:
            raise TrackerError(f"{name} is archived")
        if not self.login.is_app and not (project.permissions or {}).get("push"):
            raise TrackerError(f"{self.user} may not write to {name}; add that user as a collaborator")
        return project

    def may(self, user: str, *, or_triage: bool = False) -> bool:
        """Whether the user may write to the repository."""
        right = self._right(user, int(time.monotonic() // _RIGHTS_SECONDS))
        return right.permission in ("admin", "write") or (or_triage and right.role_name == "triage")

    def try_writing(self, rest: str, invalid: Any, needs: str) -> None:
        """GitHub tells a token's rights only by judging them before it finds that a request is invalid."""
        self.send("POST", rest, invalid, expecting=(409, 422), needs=needs)

    def query(self, text: str, shape: type[G], **variables: Any) -> G:
        """In GraphQL, which has an allowance of its own. Raises `Refused` for a fault that would come again."""
        reply = self.ask("POST", f"{self._root.removesuffix('/v3')}/graphql", {"query": text, "variables": variables})
        for fault in (result := reply.read(_RESULT)).errors:
            said = self.shown(fault.message)
            if fault.type in ("RATE_LIMIT", "RATE_LIMITED"):
                raise self.error(replace(reply, status=429))
            if said.startswith("Something went wrong"):  # as it tells a timeout
                raise TrackerError(f"{self.server} answered: {said}")
            raise Refused(f"{said}. Check {self.login.name}" if fault.type == "FORBIDDEN" else said)
        try:
            return shape.model_validate(result.data)
        except ValidationError:
            raise TrackerError(f"{self.server} gave an answer that is not GitHub's; check its address") from None

    def send(
        self,
        method: str,
        rest: str,
        body: Any = None,
        *,
        expecting: tuple[int, ...] = (),
        needs: str = "",
        etag: str = "",
    ) -> Reply:
        """`needs` names the permission that a refusal would be for. A rate limit is never what the caller expects."""
        headers = _HEADERS | ({"If-None-Match": etag} if etag else {})
        reply = self.ask(method, self._path + rest, body, expecting=(403, *expecting), headers=headers)
        if reply.status == 403 and ((error := self.error(reply)).retry_after or 403 not in expecting):
            lack = needs and not error.retry_after
            raise TrackerError(f"{error}, which needs the permission to {needs}") if lack else error
        return reply

    def get(self, rest: str, *, expecting: tuple[int, ...] = (), needs: str = "", keep: bool = True) -> Reply:
        old = self._kept.get(rest)
        reply = self.send(
            "GET", rest, expecting=(304, *expecting), needs=needs, etag=old.headers["ETag"] if old else ""
        )
        reply = old if old and reply.status == 304 else reply
        if keep:
            self._keep(rest, reply)
        return reply

    def pages(
        self, rest: str, query: str = "", *, expecting: tuple[int, ...] = (), needs: str = "", keep: bool = True
    ) -> Iterator[Reply]:
        """Of a link to the next page only the query is used, so the token stays on this server."""
        query = f"{query}&per_page={PAGE_SIZE}".lstrip("&")
        for _ in range(_MOST_PAGES):
            yield (reply := self.get(f"{rest}?{query}", expecting=expecting, needs=needs, keep=keep))
            if not (onward := httpx.Response(200, headers={"Link": reply.headers.get("Link", "")}).links.get("next")):
                return
            query = urlsplit(onward["url"]).query
        raise TrackerError(f"{self.server} gave more than the limit of {_MOST_PAGES} pages")

    def listed(self, rest: str, shape: TypeAdapter[list[T]], query: str = "") -> list[T]:
        found: list[T] = []
        for reply in self.pages(rest, query):
            found += (page := reply.read(shape))
            if len(page) >= PAGE_SIZE and 'rel="next"' not in reply.headers.get("Link", ""):
                self._forget(reply)  # it would look the same once a page follows it
        return found

    def error(self, reply: Reply) -> TrackerError:
        if reply.status == 401:
            self.login.forget()
        seconds = seconds_in(reply, "Retry-After")
        if not seconds and reply.headers.get("X-RateLimit-Remaining") == "0":
            seconds = max(round(seconds_in(reply, "X-RateLimit-Reset") - time.time()), 1)
        said = self.message(reply).lower()
        if not seconds and (reply.status == 429 or "rate limit" in said or "too quickly" in said):
            seconds = _SECONDARY_WAIT_SECONDS
        if seconds and (reply.status in (403, 429) or "too quickly" in said):
            wait = timedelta(seconds=min(seconds, LONGEST_WAIT_SECONDS))
            return TrackerError(f"{self.server} says that farm is rate limited", wait)
        return super().error(reply)

    def complaint_in(self, document: Any) -> str:
        details = (it.get("message", "") if isinstance(it, dict) else it for it in document.get("errors", ()))
        return ": ".join(filter(None, (document["message"], *details)))

    def _read_right(self, user: str, _period: int) -> _Right:
        reply = self.get(f"/collaborators/{quote(user, safe='')}/permission", expecting=(404,))
        return reply.read(_RIGHT) if reply.status == 200 else _Right(permission="none")

    def _keep(self, rest: str, reply: Reply) -> None:
        with self._keeping:
            if old := self._kept.pop(rest, None):
                self._kept_bytes -= _size(old)
            if reply.status == 200 and "ETag" in reply.headers and "since=" not in rest:
                self._kept[rest] = reply
                self._kept_bytes += _size(reply)
            while self._kept_bytes > _KEPT_BYTES:
                self._kept_bytes -= _size(self._kept.popitem(last=False)[1])

    def _forget(self, reply: Reply) -> None:
        with self._keeping:
            for rest in [rest for rest, it in self._kept.items() if it is reply]:
                self._kept_bytes -= _size(self._kept.pop(rest))


def _size(reply: Reply) -> int:
    return len(reply.content) + 4 * limits.KIB  # with its headers
