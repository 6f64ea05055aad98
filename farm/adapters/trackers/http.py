"""Requests to a tracker's JSON API, with a token that goes nowhere else."""

import json
import logging
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from farm import limits
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.flows.problems import printable, shortened

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 3600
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


class JsonApi:
    def __init__(self, server: str, path: str, authorization: str, variable: str) -> None:
        self._server, self._variable = server, variable
        self._token = authorization.rpartition(" ")[2]
        logging.getLogger("httpx").setLevel(logging.WARNING)  # below that, every poll would be logged
        self._client = httpx.Client(
            base_url=server + path,
            headers={"Authorization": authorization, "Accept": "application/json"},
            timeout=limits.TRACKER_SECONDS,
            follow_redirects=False,
        )

    def ask(self, method: str, path: str, body: Any = None, *, expecting: tuple[int, ...] = ()) -> Reply:
        """Sent once: only the caller knows whether a write may be repeated. It handles what it is `expecting`."""
        try:
            reply = self._exchange(method, path, body)
        except httpx.TimeoutException:
            raise TrackerError(f"{self._server} did not answer within {limits.TRACKER_SECONDS} s") from None
        except httpx.HTTPError as error:
            raise TrackerError(f"cannot reach {self._server}: {self._shown(str(error))}") from None
        if httpx.codes.is_success(reply.status) or reply.status in expecting:
            return reply
        raise self.error(reply)

    def message(self, reply: Reply) -> str:
        try:
            return self._shown(str(json.loads(reply.content)["message"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            return httpx.codes.get_reason_phrase(reply.status)

    def error(self, reply: Reply) -> TrackerError:
        said = f"{self._server} answered {reply.status}: {self.message(reply)}"
        wait = reply.headers.get("Retry-After", "")[:9]
        retry_after = timedelta(seconds=min(int(wait), _LONGEST_WAIT_SECONDS) if wait.isdecimal() else 0)
        if reply.status in _WRONG_REQUEST:
            return Refused(said)
        if httpx.codes.is_redirect(reply.status):
            return TrackerError(f"{said}. A token follows no redirect, so add the repository by its present address")
        if reply.status in (401, 403):  # a person can mend these, so the write is kept
            return TrackerError(f"{said}. Check the coordinator's {self._variable}", retry_after)
        return TrackerError(f"{said}. It is rate limited" if reply.status == 429 else said, retry_after)

    def close(self) -> None:
        self._client.close()

    def _exchange(self, method: str, path: str, body: Any) -> Reply:
        deadline, content = time.monotonic() + limits.TRACKER_SECONDS, bytearray()
        with self._client.stream(method, path, json=body) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if time.monotonic() > deadline:  # the client's own limit is for each piece
                    raise httpx.ReadTimeout("")
                if len(content) > limits.TRACKER_REPLY_BYTES:
                    limit = limits.TRACKER_REPLY_BYTES // limits.MIB
                    raise TrackerError(f"{self._server} gave an answer over the limit of {limit} MiB")
        return Reply(self._server, response.status_code, response.headers, bytes(content))

    def _shown(self, text: str) -> str:
        return printable(shortened(text.replace(self._token, "***"), _MESSAGE_CHARACTERS))
