"""The routes under /api/tokens, and the look-up of whose a token is."""

import time
from importlib.metadata import version

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter
from sqlalchemy import RowMapping

from farm.coordinator.journal import tokens
from farm.coordinator.leader import Leader
from farm.core import protocol
from farm.core.errors import NotFound, Refusal
from farm.core.model.farm_report import Identity
from farm.core.tokens import NewToken, TokenReport, checked_name, could_be_granted, digest_of
from farm.server.access import Anyone, Caller, Owner
from farm.server.services import ApiServices

_TRUSTED_SECONDS = 1  # so long may another coordinator go on accepting a revoked token


class Tokens:
    def __init__(self, services: ApiServices) -> None:
        self._services, self._database = services, services.database
        self._trusted: dict[str, tuple[float, Caller]] = {}
        self._threads = CapacityLimiter(4)  # its own, so a Postgres that hangs does not use up the routes' threads
        self._version = version("stepfarm")
        self.router = router = APIRouter(prefix="/api")
        router.get("/whoami")(self.whoami)
        router.get("/tokens")(self.listed)
        router.post("/tokens")(self.create)
        router.delete("/tokens/{name}")(self.revoke)

    async def holder_of(self, token: str) -> Caller | None:
        if not could_be_granted(token):
            return None
        digest, asked_at, trusted = digest_of(token), time.monotonic(), self._trusted
        if (known := trusted.get(digest)) and asked_at < known[0]:
            return known[1]
        row = await to_thread.run_sync(self._look_up, digest, limiter=self._threads)
        if row is None or row["revoked_at"]:
            return None
        caller = Caller(row["name"], row["role"])
        trusted[digest] = (asked_at + _TRUSTED_SECONDS, caller)
        return caller

    async def whoami(self, caller: Anyone) -> dict[str, object]:
        identity = Identity(
            name=caller.name,
            role=caller.role,
            version=self._version,
            protocol=protocol.PROTOCOL,
            leading=bool(await self._services.link.ask(Leader.lead)),
        )
        return dict(identity)  # /openapi.json promises a plain object, and not the record's keys

    def listed(self, _: Owner) -> list[TokenReport]:
        with self._database.connect() as connection:
            return [_report(row) for row in tokens.listed(connection)]

    def create(self, _: Owner, wanted: NewToken) -> TokenReport:
        name = checked_name(wanted.name)
        with self._database.connect() as connection:
            tokens.add_unless_taken(connection, name, wanted.role, wanted.digest)
            row = tokens.with_digest(connection, wanted.digest)
        if row is None or (row["name"], row["role"], row["revoked_at"]) != (name, wanted.role, None):
            raise Refusal(
                f"a token is or was named {name!r}; choose another name, since runs keep that of who started them"
            )
        return _report(row)

    def revoke(self, _: Owner, name: str) -> TokenReport:
        with self._database.connect() as connection:
            row = tokens.revoke(connection, checked_name(name))
        if row is None:
            raise NotFound(f"no token is named {name!r}; `farm token list` lists them")
        self._trusted = {}  # a new one, so that a look-up from before the revocation is noted in the old
        return _report(row)

    def _look_up(self, digest: str) -> RowMapping | None:
        with self._database.connect() as connection:
            return tokens.with_digest(connection, digest)


def _report(row: RowMapping) -> TokenReport:
    return TokenReport(**{name: row[name] for name in TokenReport.model_fields})
