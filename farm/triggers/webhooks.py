"""A webhook's request: whether it is signed, and the event that it carries."""

import secrets
from collections.abc import Iterator, Mapping
from urllib.parse import unquote_to_bytes

from farm.adapters.trackers.hooks import is_signature_of
from farm.triggers.events import Event, read_json

PATH = "/webhooks/flows/"

_FORGES = ("github", "gitea")  # Forgejo sends both sets of headers
_SIGNATURES = ("x-farm-signature", "x-hub-signature-256", "x-gitea-signature")
_FORM = b"payload="  # GitHub's default content type wraps the JSON in a form


def new_secret() -> str:
    return secrets.token_hex(32)


def is_signed(body: bytes | bytearray, headers: Mapping[str, str], secret: str | None) -> bool:
    """With no secret it does the same work, so that an unknown flow looks like a bad signature."""
    return is_signature_of(body, secret or new_secret(), (headers.get(name, "") for name in _SIGNATURES))


def event_in(body: bytes | bytearray, headers: Mapping[str, str]) -> Event:
    """A forge names the type in a header, and sends the payload. Anybody else sends the whole event."""
    if (type := next(_from_forge(headers, "event"), None)) is None:
        return Event.of(read_json(body))
    return Event(type, read_json(unwrapped(body)), delivery=next(_from_forge(headers, "delivery"), None))


def unwrapped(body: bytes | bytearray) -> bytes | bytearray:
    return unquote_to_bytes(bytes(body[len(_FORM) :]).replace(b"+", b" ")) if body.startswith(_FORM) else body


def _from_forge(headers: Mapping[str, str], what: str) -> Iterator[str]:
    return filter(None, (headers.get(f"x-{forge}-{what}") for forge in _FORGES))
