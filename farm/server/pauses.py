"""Turns away the changes that reached this process while it was frozen.

Their senders have had them made by another coordinator since, and may have changed the same thing again.
"""

import threading
import time

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

JUST_WOKEN = "this coordinator has just woken from a pause; try again"

_TICK_SECONDS = 0.5
_CATCHING_UP_SECONDS = 1


class RefuseAfterPause:
    def __init__(self, app: ASGIApp, pause_seconds: float) -> None:
        self._app, self._pause_seconds = app, pause_seconds
        self._ticked_at = self._refuse_until = time.monotonic()
        threading.Thread(target=self._tick, name="pauses", daemon=True).start()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method", "GET") != "GET" and scope["path"].startswith("/api/") and self._has_just_woken():
            await JSONResponse({"detail": JUST_WOKEN}, 503)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _has_just_woken(self) -> bool:
        if (now := time.monotonic()) - self._ticked_at > self._pause_seconds:
            self._refuse_until = now + _CATCHING_UP_SECONDS
        return now < self._refuse_until

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self._has_just_woken()
            self._ticked_at = time.monotonic()
