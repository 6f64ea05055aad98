"""The attempt task: claim a lease, run the step under it, and say what came of it."""

import logging
import time
import traceback
from collections.abc import Callable
from functools import partial
from queue import LifoQueue
from typing import TYPE_CHECKING, NamedTuple

from celery.exceptions import Ignore
from redis import RedisError

from farm.core.logs import log_context
from farm.core.model.attempt import Order, Outcome, Spend
from farm.core.model.messages import Finished, HandedBack, Started, WorkerIdentity
from farm.leases import Claimant
from farm.tasks.heartbeat import Heartbeat, Lease
from farm.tasks.report_sender import PendingReports, ReportSender
from farm.worker.attempt import Attempt, AttemptChannel, SnapshotStore
from farm.worker.failures import Interrupted
from farm.worker.health import Health
from farm.worker.pipeline import run_attempt
from farm.worker.processes.bounds import WorkersBounds
from farm.worker.processes.guardian import Guardian
from farm.worker.processes.launcher import Launcher
from farm.worker.variables import WorkerEnvironment, masked
from farm.worker.workspace import Workspaces

if TYPE_CHECKING:
    from farm.worker.sandbox.launcher import Sandboxes

logger = logging.getLogger(__name__)

GUARDIAN_IDLE_SECONDS = 30


class _TooSick(NamedTuple):
    sickness: str
    has_begun: bool = False
    spend: Spend | None = None


class AttemptRunner:
    def __init__(
        self,
        count: int,
        holder: WorkerIdentity,
        workspaces: Workspaces,
        worker_env: WorkerEnvironment,
        claimant: Claimant,
        heartbeat: Heartbeat,
        report_sender: ReportSender,
        store_for: Callable[[Lease, AttemptChannel], SnapshotStore] | None = None,
        sandboxes: "Callable[[], Sandboxes] | None" = None,
        health: Health | None = None,
        bounds: WorkersBounds | None = None,
    ) -> None:
        """A worker that knows no coordinator has no `store_for`, and one that goes without has no `sandboxes`.

        That of a `farm run` has no `health`, since no other could take its attempts.
        """
        self.count, self._sandboxes, self._health = count, sandboxes, health
        self._holder, self._workspaces, self._worker_env, self._store_for = holder, workspaces, worker_env, store_for
        self._claimant, self._heartbeat, self._report_sender = claimant, heartbeat, report_sender
        self.last_used_at = 0.0  # on the monotonic clock
        # Last in, first out: a quiet worker keeps using one guardian and never starts the others.
        self._free: LifoQueue[Guardian] = LifoQueue()
        self._guardians = [Guardian(worker_env.user, bounds) for _ in range(count)]
        for guardian in self._guardians:
            self._free.put(guardian)

    def close(self) -> None:
        """Ends whatever still runs."""
        for guardian in self._guardians:
            guardian.close()

    def retire_idle_guardians(self) -> None:
        """Gives back the memory that a burst of work took."""
        for guardian in self._guardians:
            guardian.retire_if_idle_for(GUARDIAN_IDLE_SECONDS)

    @property
    def busy(self) -> int:
        return self.count - self._free.qsize()

    def attempt(self, run: str, token: str) -> str:
        """Returns a word for Flower. Only a message without a grant raises, which keeps it out of its chord's count."""
        guardian = self._free.get()
        try:
            lease, order = self._claim(Started(run=run, token=token, worker=self._holder))
            reports = self._report_sender.open(lease.started)
            with guardian.launcher(lease.deadline) as launcher, log_context(lease.facts):
                lease.bind(launcher)
                self._heartbeat.keep(lease)
                result = self._execute(order, lease, launcher, reports)
            final = self._final_report(lease, result)
            self._report_sender.conclude(reports, final)
        finally:
            self.last_used_at = time.monotonic()
            self._free.put(guardian)
        return final.outcome.reason if isinstance(final, Finished) else final.cause

    def _claim(self, started: Started) -> tuple[Lease, bytes]:
        asked_at = time.monotonic()
        try:
            claim = self._claimant.claim(started.token, started.model_dump_json())
        except RedisError as error:
            logger.warning("could not claim attempt %s, which will be sent again: %s", started.token, error)
            raise Ignore from None
        if claim is None:
            raise Ignore
        return Lease(started, claim.lease_ms, asked_at), claim.order

    def _execute(
        self, order_json: bytes, lease: Lease, launcher: Launcher, reports: PendingReports
    ) -> Outcome | Interrupted | _TooSick:
        name, env, channel = self._holder.name, self._worker_env, reports.channel
        mask: Callable[[str], str] = partial(masked, worker_env=env, secrets=())
        if self._health and (sickness := self._health.sickness):
            return _TooSick(sickness)
        try:
            order = Order.model_validate_json(order_json)
            lease.facts |= {"step": order.step.id, "attempt": order.number}
            self._report_sender.join_accounts(reports, order)
            store = self._store_for(lease, channel) if order.files and self._store_for else None
            if order.files and not store:
                cause = f"worker {name} cannot fetch the run's files; give it FARM_URL and FARM_TOKEN"
                return Outcome(reason="worker_error", error=cause)
            attempt = Attempt(order, lease, launcher, channel, env, store, self._sandboxes)
            mask = attempt.masked  # a plugin's error may quote its key
            outcome = run_attempt(attempt, self._workspaces)
            return self._excuse_for(outcome, attempt) or outcome
        except Interrupted as interruption:
            return interruption
        except Exception as error:
            logger.error("an attempt met an error of the worker's\n%s", mask(traceback.format_exc()))
            cause = mask(repr(error))[:500]
            return Outcome(reason="worker_error", error=f"worker {name} could not run the step: {cause}")

    def _excuse_for(self, outcome: Outcome, attempt: Attempt) -> _TooSick | None:
        """A step that has run may be what made this worker sick, so it is given to one more at most."""
        if not self._health or outcome.reason != "worker_error":
            return None
        # Such a lack may pass in a moment, as when the checkouts of runs that have just ended go.
        lack = self._health.lack_behind(outcome.error or "") if attempt.order.number == 1 else None
        if not (sickness := self._health.examine() or lack):
            return None
        has_begun = attempt.results.has_begun
        if has_begun and (outcome.exit_code or attempt.order.number > 1):
            return None
        return _TooSick(sickness, has_begun, outcome.spend)

    def _final_report(self, lease: Lease, result: Outcome | Interrupted | _TooSick) -> Finished | HandedBack:
        run, token = lease.started.run, lease.token
        if isinstance(result, _TooSick):
            assert self._health
            self._health.await_withdrawal()
            lease.lose("worker_sick")
            cause = lease.loss or "worker_sick"
            return HandedBack(run=run, token=token, worker=self._holder, cause=cause, **result._asdict())
        if isinstance(result, Outcome) and lease.accept_outcome():
            return Finished(run=run, token=token, worker=self._holder, outcome=result)
        lease.lose("renewal_expired")  # unless a cause is known: the guardian can see the deadline pass first
        assert lease.loss
        snapshot = result.snapshot if isinstance(result, Interrupted) or lease.loss == "run_terminal" else None
        return HandedBack(
            run=run, token=token, worker=self._holder, cause=lease.loss, spend=result.spend, snapshot=snapshot
        )
