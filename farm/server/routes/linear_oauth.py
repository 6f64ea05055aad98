"""`farm repo connect`: the routes by which a person installs farm in Linear as an OAuth app."""

import hashlib
import secrets
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse
from sqlalchemy import Engine, RowMapping
from sqlalchemy.exc import SQLAlchemyError

from farm.adapters.http.service import RESTART, Account
from farm.adapters.trackers.linear.kind import CALLBACK, CLIENT_ID, CLIENT_SECRET
from farm.adapters.trackers.settings import BadSetting
from farm.adapters.trackers.tracker import TrackerError
from farm.coordinator.forge_access import NoSuchRepository
from farm.coordinator.journal import repositories
from farm.coordinator.journal.encryption import derived
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.errors import FarmError
from farm.core.model.repository import Consent, ConsentLink
from farm.core.text import printable
from farm.git.source import checked_name
from farm.server.access import Operator
from farm.tickets.sync import linear_installations
from farm.tickets.sync.linear_installations import account_of, app_of

_PRIVATE = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
_LAPSED = "the link is used or has lapsed; type `farm repo connect` again"

Word = Annotated[str, Query(max_length=2048)]


class Connecting:
    def __init__(self, database: Engine, public_url: str | None, poll_now: Callable[[str], None]) -> None:
        self._database, self._public_url, self._poll_now = database, public_url, poll_now
        self.router = router = APIRouter()
        router.post("/api/repositories/{name}/connections")(self.begin)
        router.get("/api/connections/{id}")(self.outcome)
        router.get(CALLBACK, include_in_schema=False)(self.callback)

    def begin(self, _: Operator, name: str, request: Request) -> ConsentLink:
        from farm.adapters.trackers.linear.oauth import consent_url

        state, now = secrets.token_urlsafe(32), now_ms()
        redirect = (self._public_url or str(request.base_url)).rstrip("/") + CALLBACK
        try:
            account = self._app(checked_name(name))[1]
            account.secret(CLIENT_SECRET)
            url = consent_url(account, redirect, state, _verifier(state))
        except TrackerError as error:
            raise BadSetting(str(error)) from None
        with self._database.connect() as connection:
            linear_installations.await_consent(
                connection, _id(state), name, redirect, now, now + 1000 * limits.CONNECTING_SECONDS
            )
        return ConsentLink(id=_id(state), url=url, redirect=redirect)

    def outcome(self, _: Operator, id: str) -> Consent:
        with self._database.connect() as connection:
            row = linear_installations.consent(connection, printable(id), now_ms())
        return Consent.model_validate(dict(row)) if row else Consent(status="failed", detail=_LAPSED)

    def callback(self, state: Word = "", code: Word = "") -> PlainTextResponse:
        """Open to all, since the `state` that only an operator was given stands for a token."""
        try:
            with self._database.connect() as connection:
                consent = linear_installations.take_consent(connection, _id(state), now_ms())
        except SQLAlchemyError:
            return PlainTextResponse("Not connected: Postgres is out of reach; load this page again.", 503, _PRIVATE)
        if consent is None:
            return PlainTextResponse(f"Not connected: {_LAPSED}.", 401, _PRIVATE)
        try:
            status, detail = "connected", self._install(consent, state, code)
        except FarmError as error:
            status, detail = "failed", str(error)
        with self._database.connect() as connection:
            linear_installations.settle_consent(connection, consent["id"], status, detail)
        if status == "failed":
            return PlainTextResponse(f"Not connected: {detail}.", 400, _PRIVATE)
        self._poll_now(consent["repo"])
        return PlainTextResponse(f"farm is connected as {detail}. You can close this page.", 200, _PRIVATE)

    def _install(self, consent: RowMapping, state: str, code: str) -> str:
        """Returns the app's name in Linear."""
        from farm.adapters.trackers.linear.oauth import exchange
        from farm.tickets.sync.linear_login import install

        if not code:
            raise FarmError("the installation was not allowed in Linear")
        row, account = self._app(consent["repo"])
        tokens = exchange(account, code, consent["redirect"], _verifier(state))
        return install(self._database, row, account, tokens)

    def _app(self, name: str) -> tuple[RowMapping, Account]:
        with self._database.connect() as connection:
            row = repositories.named(connection, name)
        if row is None:
            raise NoSuchRepository(name)
        if (account := account_of(row)) is None:
            raise TrackerError(f"only Linear is connected so; {name} has the tracker {row['tracker']}, and is ready")
        if app_of(row) is None:
            names = " and ".join(map(account.name_of, (CLIENT_ID, CLIENT_SECRET)))
            raise TrackerError(f"an API key needs no connecting. For an OAuth app, set {names}, and {RESTART}")
        return row, account


def _id(state: str) -> str:
    return hashlib.sha256(state.encode(errors="replace")).hexdigest()


def _verifier(state: str) -> str:
    return derived(f"verifier {state}").hex()
