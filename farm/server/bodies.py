"""Reads a request's body into memory, up to a limit, and has the bodies that runs and tickets share."""

from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4

from fastapi import Depends, HTTPException, Request
from pydantic import Field, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from farm.core import limits
from farm.core.model.record import Record

_Record = TypeVar("_Record", bound=Record)
_Reader = TypeVar("_Reader", bound=Callable[..., Any])

FLOW_TOO_LARGE = f"the flow is over the limit of {limits.REQUEST_BYTES:,} bytes as JSON"
_TOO_MANY_VALUES = (
    f"the request holds too many values; the limit is {limits.FLOW_VALUES:,} keys and values for a flow or a workflow, "
    f"and {limits.PARAMS_BYTES // limits.MIB} MiB for parameters"
)
_FLOW_COMMAS = limits.FLOW_VALUES + 25 * limits.STEPS  # with the keys that the loader fills in


class Words(Record):
    text: str = Field(default="", max_length=limits.MESSAGE_CHARACTERS)
    id: str = Field(min_length=1, max_length=64, default_factory=lambda: uuid4().hex)  # makes a repeat harmless

    def message(self) -> str:
        if not self.text.strip():
            raise HTTPException(422, "the message is empty")
        return self.text


class Reply(Words):
    question: str | None = Field(default=None, max_length=64)  # its id; without one, whichever is open is answered


def takes(body: type[Record] | str) -> Callable[[_Reader], _Reader]:
    """For /openapi.json: what a route, or one of its dependencies, reads by itself: a record or a media type."""

    def mark(reader: _Reader) -> _Reader:
        vars(reader)["body"] = body
        return reader

    return mark


async def read_body(request: Request, limit: int, refusal: str) -> bytearray:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, refusal)
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut short") from None
    return body


async def read_record(request: Request, kind: type[_Record], limit: int, refusal: str) -> _Record:
    body = await read_body(request, limit, refusal)
    if _holds_more(body, b",[{", limits.REQUEST_VALUES):
        raise HTTPException(413, _TOO_MANY_VALUES)
    try:
        record = kind.model_validate_json(body)
    except ValidationError as error:
        # There may be millions, and making an object of each would take far longer than finding them did.
        listed = error.json(include_url=False, include_context=False, include_input=False)
        first = (it for it in from_json(listed[: limits.MIB], allow_partial=True)[:10] if "msg" in it)
        causes = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in first)
        raise HTTPException(422, "; ".join(causes) or "a key is far too long") from None
    if _holds_more(body, b",", _FLOW_COMMAS):
        definition = record.model_dump_json(exclude={"params"}, exclude_defaults=True).encode()
        if _holds_more(definition, b",", _FLOW_COMMAS):
            raise HTTPException(413, _TOO_MANY_VALUES)
    return record


def _holds_more(document: bytes | bytearray, marks: bytes, limit: int) -> bool:
    """Of these marks, outside its texts. Parsing it would take many times its size in memory."""
    if len(document) <= limit:
        return False
    unescaped = bytes(document).replace(b"\\\\", b"").replace(b'\\"', b"")
    left = unescaped.translate(None, bytes(set(range(256)) - {*marks, *b'"'})).replace(b'""', b"")
    # Between any two texts that are left, there is a mark at least.
    return sum(map(len, left.split(b'"', 2 * limit + 2)[::2])) > limit


def json_body(kind: type[Record], limit: int = limits.MIB, refusal: str = "") -> Any:
    """`read_record` as a route's parameter. It follows the caller's, so that a role is checked first."""

    @takes(kind)
    async def read(request: Request) -> Record:
        return await read_record(request, kind, limit, refusal or f"the request is over the limit of {limit:,} bytes")

    return Depends(read)
