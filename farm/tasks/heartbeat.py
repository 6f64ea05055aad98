"""Renews a worker's leases, from their claim until the coordinator has acknowledged their outcome."""

import threading
import time
from collections.abc import Callable
from typing import NoReturn

from redis import RedisError

from farm.leases import Claimant
from farm.messages import HandBackCause
from farm.tasks.lease import Lease

_EARLY_SECONDS = 0.1  # leases that are nearly due share a call


class Heartbeat:
    def __init__(self, claimant: Claimant, on_recreated: Callable[[str], None]) -> None:
        self._claimant, self._on_recreated = claimant, on_recreated
        self._leases: dict[str, Lease] = {}
        self._changed = threading.Condition()
        self._wakes_at = float("inf")
        self._refusing: HandBackCause | None = None

    def keep(self, lease: Lease) -> None:
        with self._changed:
            self._leases[lease.token] = lease
            if self._refusing:
                lease.lose(self._refusing)
            if lease.renew_at < self._wakes_at:
                self._changed.notify()

    def drop(self, token: str) -> None:
        with self._changed:
            self._leases.pop(token, None)

    def renew_now(self) -> None:
        with self._changed:
            for lease in self._leases.values():
                lease.renew_again_in(0)
            self._changed.notify()

    def give_up_all(self, cause: HandBackCause) -> None:
        """Those to come, too."""
        with self._changed:
            self._refusing = cause
            for lease in self._leases.values():
                lease.lose(cause)

    def run(self) -> NoReturn:
        while True:
            self._renew([lease for lease in self._await_due() if lease.check("renewal_expired")])

    def _await_due(self) -> list[Lease]:
        with self._changed:
            while True:
                kept = [lease for lease in self._leases.values() if lease.loss is None]
                now = time.monotonic()
                self._wakes_at = min((lease.renew_at for lease in kept), default=float("inf"))
                if self._wakes_at <= now:
                    return [lease for lease in kept if lease.renew_at <= now + _EARLY_SECONDS]
                self._changed.wait(self._wakes_at - now if kept else None)

    def _renew(self, leases: list[Lease]) -> None:
        asked_at = time.monotonic()
        try:
            answers = self._claimant.renew((it.token, it.lease_ms, it.started.model_dump_json()) for it in leases)
        except RedisError:
            for lease in leases:
                lease.renew_again_in()
            return
        for lease, answer in zip(leases, answers, strict=True):
            if answer == "held" or answer == "recreated":
                lease.renewed(asked_at)
            else:
                lease.lose(answer)
                lease.renew_again_in(lease.lease_ms / 3000)  # a concluded one waits on for its acknowledgement
            if answer == "recreated":
                self._on_recreated(lease.token)
