"""Requests to Linear's GraphQL API, whose errors come under any HTTP status, and the ids of what farm makes."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, Generic, Protocol, TypeVar
from uuid import UUID

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from farm.adapters.http.json_api import JsonApi, Reply, seconds_in
from farm.adapters.http.service import Account
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core.model.record import Record

PAGE = "pageInfo { hasNextPage endCursor }"

_LEAST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1, 60  # its allowance refills steadily, long before the reset

_CHECK_DIGITS = 8

# Of errors, each by its code and its type.
_WRONG_INPUT = {"input error", "invalid input"}
_FORBIDDEN = {"forbidden", "feature not accessible", "usage limit exceeded", "user error"}


class Missing(Refused):
    pass


class Exists(Refused):
    """Something has that client id already."""


class Forbidden(Refused):
    """A write that the login's rights or the workspace's plan do not allow."""


class ApiModel(Record):
    model_config = ConfigDict(alias_generator=to_camel)


S = TypeVar("S", bound=ApiModel)


class Login(Protocol):
    name: str  # what to check if it is refused

    def header(self) -> str: ...

    def renew(self, refused: str) -> bool:
        """Whether there is now another header to try."""


class ApiKey:
    def __init__(self, account: Account) -> None:
        self.header, self.name = account.token, f"the coordinator's {account.variable}"

    def renew(self, refused: str) -> bool:
        return False


class _Details(ApiModel):
    code: str = ""
    type: str = ""
    user_presentable_message: str = ""


class _Error(ApiModel):
    message: str = ""
    extensions: _Details = _Details()


class _Answer(ApiModel):
    data: dict[str, Any] | None = None
    errors: list[_Error] = Field(default_factory=list)


class _PageInfo(ApiModel):
    has_next_page: bool
    end_cursor: str | None = None


class Page(ApiModel, Generic[S]):
    nodes: list[S]
    page_info: _PageInfo


_ANSWER = TypeAdapter(_Answer)


class LinearApi:
    def __init__(self, server: str, login: Login) -> None:
        self._server, self._login = server, login
        self._http = JsonApi(server, "", login.header, login.name)

    def one(self, shape: type[S], query: str, **variables: Any) -> S:
        """The query's answer lies under the alias `it`, at any depth."""
        found = self._ask(query, variables)
        while isinstance(found, dict) and "it" not in found and len(found) == 1:
            (found,) = found.values()
        return self._read(shape, found.get("it") if isinstance(found, dict) else None)

    def whole(self, shape: type[S], query: str, **variables: Any) -> S:
        """Of a query that asks several things."""
        return self._read(shape, self._ask(query, variables))

    def each(self, shape: type[S], query: str, **variables: Any) -> Iterator[S]:
        """Of a query that takes `$after`."""
        cursors: list[str | None] = [None]
        while True:
            page: Page[S] = self.one(Page[shape], query, after=cursors[-1], **variables)  # type: ignore[valid-type]
            yield from page.nodes
            if not page.page_info.has_next_page:
                return
            if page.page_info.end_cursor in cursors:
                raise TrackerError(f"{self._server} gave the same page twice")
            cursors.append(page.page_info.end_cursor)

    def write(self, mutation: str, input: Mapping[str, Any], id: str | None = None) -> None:
        kind = f"{mutation[0].upper()}{mutation[1:]}Input"
        declared, passed = ("", "") if id is None else (", $id: String!", ", id: $id")
        query = f"mutation($input: {kind}!{declared}) {{ it: {mutation}(input: $input{passed}) {{ success }} }}"
        if not self.one(_Written, query, input=input, **({} if id is None else {"id": id})).success:
            raise TrackerError(f"{self._server} did not carry out {mutation}")

    def close(self) -> None:
        self._http.close()

    def _read(self, shape: type[S], found: Any) -> S:
        try:
            return shape.model_validate(found)
        except ValidationError:
            raise TrackerError(f"{self._server} gave an answer that is not Linear's; check its address") from None

    def _ask(self, query: str, variables: Mapping[str, Any], *, may_renew: bool = True) -> Any:
        header = self._login.header()
        body, headers = {"query": query, "variables": variables}, {"Authorization": header}
        reply = self._http.ask("POST", "/graphql", body, expecting=(400, 401, 403, 429), headers=headers)
        errors = _errors_in(reply)
        if reply.status == 429 or any(it.extensions.code == "RATELIMITED" for it in errors):
            raise TrackerError(f"{self._server} says that farm is rate limited", _wait_after(reply))
        if reply.status == 401 or any(it.extensions.code == "AUTHENTICATION_ERROR" for it in errors):
            if may_renew and self._login.renew(header):
                return self._ask(query, variables, may_renew=False)
            raise TrackerError(f"{self._server} does not accept farm's login. Check {self._login.name}")
        if errors:
            raise self._error(errors[0], is_write=query.startswith("mutation"))
        if reply.status == 403:  # not from Linear's API itself
            raise self._http.error(reply)
        return reply.read(_ANSWER).data

    def _error(self, error: _Error, *, is_write: bool) -> TrackerError:
        """A reading that is forbidden is not final, or a lost right would pass for a lost issue."""
        details, text = error.extensions, error.message.lower()
        said = self._http.shown(f"Linear answered: {error.message} {details.user_presentable_message}".strip())
        names = {details.code.lower().replace("_", " "), details.type}
        if names.isdisjoint(_WRONG_INPUT):
            return Forbidden(said.rstrip(".")) if is_write and names & _FORBIDDEN else TrackerError(said)
        kind = Missing if text.startswith("entity not found") else Exists if "conflict on insert" in text else Refused
        return kind(said)


class _Written(ApiModel):
    success: bool


def _errors_in(reply: Reply) -> list[_Error]:
    try:
        return _ANSWER.validate_json(reply.content).errors
    except ValidationError:
        return []


def _wait_after(reply: Reply) -> timedelta:
    if seconds := seconds_in(reply, "Retry-After"):
        return timedelta(seconds=seconds)
    resets = (seconds_in(reply, f"X-RateLimit-{it}-Reset") / 1000 for it in ("Requests", "Complexity"))
    soonest = min((reset - time.time() for reset in resets if reset), default=_LONGEST_WAIT_SECONDS)
    return timedelta(seconds=min(max(soonest, _LEAST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS))


def part_of_issue(connection: str, fields: str) -> str:
    page = f"{connection}(after: $after) {{ nodes {fields} {PAGE} }}"
    return f"query($id: String!, $after: String) {{ issue(id: $id) {{ it: {page} }} }}"


def own_id(*occasion: str) -> str:
    """Linear takes a client's id, and refuses a second thing that has it, so no repeat makes a copy.

    It ends in a checksum, by which farm knows its own comments and mailboxes, whatever has become of their text.
    """
    stem = str(UUID(bytes=hashlib.sha256(ascii(occasion).encode()).digest()[:16], version=4))[:-_CHECK_DIGITS]
    return stem + _checksum(stem)


def is_own(id: str) -> bool:
    return id[-_CHECK_DIGITS:] == _checksum(id[:-_CHECK_DIGITS])


def _checksum(stem: str) -> str:
    return hashlib.sha256(f"farm {stem}".encode(errors="replace")).hexdigest()[:_CHECK_DIGITS]
