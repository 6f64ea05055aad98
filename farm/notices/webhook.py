"""Posts notices to FARM_NOTIFY_URL. The URL is a secret, and a reply may quote it, so errors are in our own words."""

import asyncio
import logging
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx

from farm import limits
from farm.journal.outbox import Parcel, Undelivered

_ERROR_CODE = re.compile(rb"[a-z]+(_[a-z]+){1,6}")  # as Slack's: `channel_is_archived`
_PASSING = (408, 425, 429)


class Webhook:
    def __init__(self, url: str, seconds: float = limits.NOTICE_SECONDS) -> None:
        self._url, self._seconds = url, seconds
        logging.getLogger("httpx").setLevel(logging.WARNING)  # below that, it logs each request's URL

    def __call__(self, parcel: Parcel) -> None:
        try:
            # httpx's own limits are for each read, which a receiver that drips its reply would never reach.
            asyncio.run(asyncio.wait_for(self._post(parcel), self._seconds))
        except TimeoutError:
            raise Undelivered(f"no answer in {self._seconds:g} s") from None
        except httpx.ConnectError as error:
            raise Undelivered(f"cannot connect: {error}") from None
        except httpx.HTTPError as error:
            raise Undelivered(f"the exchange broke off ({type(error).__name__})") from None

    async def _post(self, parcel: Parcel) -> None:
        url = httpx.URL(self._url)
        client = httpx.AsyncClient(timeout=None, trust_env=url.host not in ("127.0.0.1", "localhost", "::1"))
        headers = {"Idempotency-Key": parcel.key, "Accept-Encoding": "identity"}
        async with client, client.stream("POST", url, json=parcel.payload, headers=headers) as reply:
            if reply.is_success:
                return
            said = (await anext(reply.aiter_raw(128), b"")).strip()
        cause = f"it answered {reply.status_code} {httpx.codes.get_reason_phrase(reply.status_code)}".rstrip()
        if _ERROR_CODE.fullmatch(said) and said.decode() not in self._url:
            cause += f" ({said.decode()})"
        if reply.is_redirect:
            cause += ", and redirects are not followed"
        passing = reply.is_server_error or reply.status_code in _PASSING
        raise Undelivered(cause, for_good=not passing, retry_after=_delay(reply.headers.get("retry-after", "")))


def _delay(retry_after: str) -> timedelta:
    """A number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        return timedelta(seconds=float(retry_after))
    with suppress(ValueError, OverflowError, TypeError):
        return parsedate_to_datetime(retry_after) - datetime.now(UTC)
    return timedelta()
