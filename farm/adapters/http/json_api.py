"""Requests to the JSON API of a tracker or a forge, with a token that goes nowhere else."""

import json
import logging
import time
from collections import deque
from collections.abc import Callable, Container, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from farm.adapters.http.service import Account
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core import limits
from farm.core.fence import require_lead
from farm.core.text import printable, shortened

T = TypeVar("T")

LONGEST_WAIT_SECONDS = 3600
_TOKENS_MASKED = 4  # the latest, where they expire
_MESSAGE_CHARACTERS = 300
_WRONG_REQUEST = (400, 413, 422)


@dataclass(frozen=True)
class Reply:
    server: str
    status: int
    headers: httpx.Headers
    content: bytes

    def read(self, shape: TypeAdapter[T]) -> T:
        try:
            return shape.validate_json(self.content)
        except ValidationError:
            raise TrackerError(f"{self.server} gave an answer that is not the tracker's; check its address") from None


def seconds_in(reply: Reply, header: str) -> int:
    value = reply.headers.get(header, "")
    return int(value) if value.isdecimal() and len(value) < 16 else 0


class JsonApi:
    def __init__(self, server: str, path: str, authorization: Callable[[], str] | None, login_name: str) -> None:
        """`authorization` is asked at each request, so a missing token fails that, and not the making of a tracker."""
        self.server, self._base, self._login_name = server, server + path, login_name
        self._authorization = authorization
        self._tokens: deque[str] = deque(maxlen=_TOKENS_MASKED)

    @classmethod
    def of(cls, account: Account, scheme: str = "Bearer") -> "JsonApi":
        """With the account's token in the header `Authorization`."""
        name = f"the coordinator's {account.variable}"
        return cls(account.server, account.api, lambda: f"{scheme} {account.token()}", name)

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
        """Sent once: only the caller knows whether a write may be repeated. It handles what it is `expecting`."""
        sent = {"Accept": "application/json", **(headers or {})}
        if self._authorization and "Authorization" not in sent:
            sent["Authorization"] = self._authorization()
        if (token := sent.get("Authorization", "").rpartition(" ")[2]) and token not in self._tokens:
            self._tokens.append(token)
        options: dict[str, Any] = {"json": body, "data": form, "headers": sent}
        if method != "GET":
            options["extensions"] = {"trace": _fence_in}
        try:
            reply = self._exchange(self._client.build_request(method, self._base + path, **options))
        except httpx.TimeoutException:
            raise TrackerError(f"{self.server} did not answer within {limits.TRACKER_SECONDS} s") from None
        except httpx.HTTPError as error:
            raise TrackerError(f"cannot reach {self.server}: {self.shown(str(error))}") from None
        if httpx.codes.is_success(reply.status) or reply.status in expecting:
            return reply
        raise self.error(reply)

    def message(self, reply: Reply) -> str:
        try:
            return self.shown(self.complaint_in(json.loads(reply.content)))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return httpx.codes.get_reason_phrase(reply.status)

    def complaint_in(self, document: Any) -> str:
        return str(document["message"])

    def error(self, reply: Reply) -> TrackerError:
        said = f"{self.server} answered {reply.status}: {self.message(reply)}"
        retry_after = timedelta(seconds=min(seconds_in(reply, "Retry-After"), LONGEST_WAIT_SECONDS))
        if reply.status in _WRONG_REQUEST:
            return Refused(said)
        if httpx.codes.is_redirect(reply.status):
            return TrackerError(f"{said}. A token follows no redirect, so add the repository by its present address")
        if reply.status in (401, 403):  # a person can mend these, so the write is kept
            return TrackerError(f"{said}. Check {self._login_name}", retry_after)
        return TrackerError(f"{said}. It is rate limited" if reply.status == 429 else said, retry_after)

    def shown(self, text: str) -> str:
        for token in list(self._tokens):
            text = text.replace(token, "***")
        return printable(shortened(text, _MESSAGE_CHARACTERS))

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> httpx.Client:
        logging.getLogger("httpx").setLevel(logging.WARNING)  # below that, every poll would be logged
        return httpx.Client(timeout=limits.TRACKER_SECONDS, follow_redirects=False)

    def _exchange(self, request: httpx.Request) -> Reply:
        deadline, content = time.monotonic() + limits.TRACKER_SECONDS, bytearray()
        with closing(self._client.send(request, stream=True)) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if time.monotonic() > deadline:  # the client's own limit is for each piece
                    raise httpx.ReadTimeout("")
                if len(content) > limits.TRACKER_REPLY_BYTES:
                    limit = limits.TRACKER_REPLY_BYTES // limits.MIB
                    raise TrackerError(f"{self.server} gave an answer over the limit of {limit} MiB")
        return Reply(self.server, response.status_code, response.headers, bytes(content))


def _fence_in(event: str, _: object) -> None:
    """Once it is connected, since a coordinator can freeze while it waits for that."""
    if event.endswith("send_request_headers.started"):
        require_lead()
