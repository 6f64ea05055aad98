"""Whether this worker can make sandboxes, and with what. A flow with no agent imports and pays for none of it."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from farm.core.home import cache_of
from farm.core.settings import read_settings
from farm.worker.failures import Failure
from farm.worker.step_user import StepUser

if TYPE_CHECKING:
    from farm.worker.sandbox.bubblewrap import Bubblewrap
    from farm.worker.sandbox.launcher import Sandboxes

logger = logging.getLogger(__name__)

LOOK_AGAIN_SECONDS = 30  # so that a host which has been mended needs no restart

_WAY_OUT = "To go without, start the worker with --no-sandbox, or the local farm with FARM_SANDBOX=off"

# A worker looks for bubblewrap once a run needs it. It may `check` at its start, which downloads nothing.
# That of `farm run` is told whether its one run is `sandboxed` or `plain`.
SandboxMode = Literal["off", "check", "on demand", "sandboxed", "plain"]


class Readiness(NamedTuple):
    """As the worker announces it."""

    state: Literal["ready", "off", "unavailable"] | None = None
    problem: str | None = None


class SandboxSupport:
    def __init__(
        self, scratch: Path, farm_home: Path, user: StepUser | None = None, known: "Bubblewrap | None" = None
    ) -> None:
        self.readiness = Readiness("ready" if known else None)
        self._scratch, self._farm_home, self._user = scratch, farm_home, user
        self._bubblewrap, self._cache = known, cache_of(read_settings())
        self._looking = threading.Lock()
        self._next_look = -math.inf

    @property
    def is_looking(self) -> bool:
        """For the first time. One that has failed looks again and again."""
        return self._looking.locked() and self.readiness.state is None

    def look_soon(self, then: Callable[[], None], *, install: bool = True) -> None:
        """On another thread, unless the answer is known or being sought."""

        def look() -> None:
            self._look(install=install)
            then()

        if self._is_due and not self._looking.locked():
            threading.Thread(target=look, name="sandbox-finder", daemon=True).start()

    def sandboxes(self) -> "Sandboxes":
        """Raises `Failure` where none can be made."""
        self._look(install=True)
        if not (bubblewrap := self._bubblewrap):
            raise Failure(f"no sandbox can be made: {self.readiness.problem}", retryable=False)
        from farm.gateway.server import GatewayServer
        from farm.worker.sandbox.launcher import Sandboxes

        return Sandboxes(bubblewrap, GatewayServer(), self._scratch, self._farm_home, self._cache, self._user)

    @property
    def _is_due(self) -> bool:
        is_there = self._bubblewrap and os.access(self._bubblewrap.path, os.X_OK)  # a cache may have been cleared
        return not is_there and time.monotonic() >= self._next_look

    def _look(self, *, install: bool) -> None:
        from farm.client.sandbox.finder import NotInstalled, find_bubblewrap

        with self._looking:
            if not self._is_due:
                return
            try:
                found = find_bubblewrap(self._cache, self._user, install=install)
            except NotInstalled:
                return
            except Exception as error:  # whatever it is, the runs that wait must be told
                now = Readiness("unavailable", f"{error}. {_WAY_OUT}")
                if now != self.readiness:
                    logger.warning("this worker takes no agents, since it can make no sandbox: %s", now.problem)
                self._bubblewrap, self.readiness, self._next_look = None, now, time.monotonic() + LOOK_AGAIN_SECONDS
            else:
                if install or found.has_overlay:  # or else a download may yet bring a better one
                    logger.info("sandboxes are made by %s", found.path)
                    self._bubblewrap, self.readiness = found, Readiness("ready")
