"""The token check. It wraps the whole app, so no route can forget it, and it comes before any other check."""

import hmac
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException, Request
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

OWNER = "owner"  # the name under which the farm's token starts runs

_OPEN_PATHS = frozenset({"/healthz", "/readyz"})


Role = Literal["viewer", "operator", "worker", "owner"]


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role


def _only(*roles: Role) -> Any:
    async def caller_of(request: Request) -> Caller:
        caller: Caller = request.scope["farm.caller"]
        if caller.role not in (*roles, "owner"):
            raise HTTPException(403, f"a {caller.role} token may not do this")
        return caller

    return Depends(caller_of)


# Every route takes one of these as a parameter. The owner may do everything.
Viewer = Annotated[Caller, _only("viewer", "operator")]
Operator = Annotated[Caller, _only("operator")]
Worker = Annotated[Caller, _only("worker")]
Anyone = Annotated[Caller, _only("viewer", "operator", "worker")]
Owner = Annotated[Caller, _only()]


class RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _OPEN_PATHS or self._accepts(Headers(scope=scope)):
            scope["farm.caller"] = Caller(OWNER, "owner")
            await self._app(scope, receive, send)
            return
        refusal = {"detail": "the token is missing or wrong; set FARM_TOKEN to the coordinator's"}
        await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _accepts(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token)
