"""GitLab's webhooks, which bear either the secret itself or a signature."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Mapping

from pydantic import JsonValue

from farm.adapters.http.webhooks import WebhookFormat
from farm.core.model.signals import WebhookDelivery

_SIGNING = "whsec_"  # begins a signing token


class GitLabWebhooks(WebhookFormat):
    def is_signed(self, body: bytes | bytearray, headers: Mapping[str, str], secret: str) -> bool:
        if not secret.startswith(_SIGNING):
            return hmac.compare_digest(headers.get(self.signature, "").encode(), secret.encode())
        try:
            key = b64decode(secret.removeprefix(_SIGNING), validate=True)
        except ValueError:
            return False
        signed = f"{headers.get('webhook-id', '')}.{headers.get('webhook-timestamp', '')}.".encode() + body
        expected, given = b"v1," + b64encode(hmac.digest(key, signed, "sha256")), headers.get("webhook-signature", "")
        return bool(key) and any(hmac.compare_digest(it.encode(), expected) for it in given.split())

    def read(self, payload: dict[str, JsonValue], headers: Mapping[str, str], now: int) -> WebhookDelivery:
        """Before 17.4 there is only an id that changes when a delivery is sent again."""
        id = headers.get(self.delivery) or headers.get("webhook-id") or headers.get("x-gitlab-event-uuid", "")
        return super().read(payload, {self.delivery: id, self.event: headers.get(self.event, "")}, now)


def kind_of(delivery: WebhookDelivery, project: str) -> str:
    """Such as `issue` or `pipeline`. It is empty for another project's."""
    match delivery.payload:
        case {"object_kind": str(kind), "project": {"path_with_namespace": str(name)}}:
            return kind if name.casefold() == project.casefold() else ""
    return ""
