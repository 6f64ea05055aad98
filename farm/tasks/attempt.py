"""The attempt task: claim a lease, run the step under it, and say what came of it."""

import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import LifoQueue
from random import getrandbits

from celery.exceptions import Ignore
from redis import RedisError

from farm.attempts import Order, Outcome
from farm.checkouts.folders import make_passage
from farm.checkouts.shelf import Shelf
from farm.leases import Claimant
from farm.logbook import about
from farm.messages import Finished, HandedBack, Holder, Started
from farm.steps.attempt import Interrupted, run_attempt
from farm.steps.environment import Inheritance, masked
from farm.steps.failures import Failure
from farm.steps.guardian import Guardian, Watch
from farm.steps.liaison import Liaison
from farm.steps.oversight import Oversight, duties_for
from farm.steps.user import hand_over
from farm.tasks.courier import Courier
from farm.tasks.directories import Encore, UsersDirectory, oversight_of_empty
from farm.tasks.heartbeat import Heartbeat
from farm.tasks.lease import Lease
from farm.trees import can_enter, remove_tree

logger = logging.getLogger(__name__)

GUARDIAN_IDLE_SECONDS = 30


@dataclass(frozen=True)
class Workplace:
    """Where, and with what environment, a worker's steps run."""

    files: UsersDirectory | Shelf | None  # the directory of `farm run`, or checkouts, or none without a coordinator
    scratch: Path  # with no link in it
    inheritance: Inheritance

    @contextmanager
    def place_for(self, order: Order, watch: Watch, encore: Encore) -> Iterator[tuple[Path, Oversight]]:
        """For an order that names no files."""
        if order.step.checkout != "none" and isinstance(self.files, UsersDirectory):
            yield self.files.path, self.files.oversight(order, watch, encore)
            return
        with self._passing_folder() as empty:
            hand_over(empty, self.inheritance.user)
            if duties_for(order.step):
                with self._passing_folder() as records:
                    yield empty, oversight_of_empty(order, empty, records, self.inheritance.user, watch, encore)
            else:
                yield empty, Oversight()

    @contextmanager
    def _passing_folder(self) -> Iterator[Path]:
        folder = self.scratch / f"{getrandbits(64):x}"
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            if not can_enter(self.scratch):  # the step removed or closed its `..`
                make_passage(self.scratch)
            remove_tree(folder)


class Slots:
    def __init__(
        self,
        count: int,
        holder: Holder,
        workplace: Workplace,
        claimant: Claimant,
        heartbeat: Heartbeat,
        courier: Courier,
    ) -> None:
        self.count = count
        self._holder, self._workplace = holder, workplace
        self._claimant, self._heartbeat, self._courier = claimant, heartbeat, courier
        # Last in, first out: a quiet worker keeps using one guardian and never starts the others.
        self._free: LifoQueue[Guardian] = LifoQueue()
        self._guardians = [Guardian(workplace.inheritance.user) for _ in range(count)]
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
            delivery = self._courier.open(lease.started)
            with guardian.watch(lease.deadline) as watch, about(lease.facts):
                lease.guard(watch)
                self._heartbeat.keep(lease)
                result = self._execute(order, lease, watch, partial(self._courier.log, delivery), delivery.liaison)
            last_word = self._last_word(lease, result)
            self._courier.conclude(delivery, last_word)
        finally:
            self._free.put(guardian)
        return last_word.outcome.reason if isinstance(last_word, Finished) else last_word.cause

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
        self, order_json: bytes, lease: Lease, watch: Watch, log: Callable[[str], None], liaison: Liaison
    ) -> Outcome | Interrupted:
        shelf, inheritance = self._workplace.files, self._workplace.inheritance
        secrets: tuple[str, ...] = ()
        try:
            order = Order.model_validate_json(order_json)
            secrets = order.secrets
            lease.facts |= {"step": order.step.id, "attempt": order.number}
            if order.files:
                if not isinstance(shelf, Shelf):
                    cause = f"worker {self._holder.name} cannot fetch the run's files; give it FARM_URL and FARM_TOKEN"
                    return Outcome(reason="worker_error", error=cause)
                from farm.tasks.files import AttemptWithFiles  # not at the top, so that `farm run` starts sooner

                return AttemptWithFiles(order, order.files, shelf, lease, watch, inheritance, log, liaison).run()
            place = self._workplace.place_for(order, watch, lambda: watch.encore(lease.tidying_deadline))
            with place as (directory, oversight):
                return run_attempt(
                    order,
                    watch=watch,
                    directory=directory,
                    inheritance=inheritance,
                    log=log,
                    liaison=liaison,
                    oversight=oversight,
                    kept_files=order.step.checkout != "none",
                )
        except Failure as failure:
            cause = masked(str(failure), inheritance, secrets)
            return Outcome(reason=failure.reason, error=cause, retryable=failure.retryable)
        except Interrupted as interruption:
            return interruption
        except Exception as error:
            logger.error(
                "an attempt met an error of the worker's\n%s", masked(traceback.format_exc(), inheritance, secrets)
            )
            cause = masked(repr(error), inheritance, secrets)[:500]
            return Outcome(reason="worker_error", error=f"worker {self._holder.name} could not run the step: {cause}")

    def _last_word(self, lease: Lease, result: Outcome | Interrupted) -> Finished | HandedBack:
        run, token = lease.started.run, lease.token
        if isinstance(result, Outcome) and lease.conclude():
            return Finished(run=run, token=token, worker=self._holder, outcome=result)
        lease.lose("renewal_expired")  # unless a cause is known: the guardian can see the deadline pass first
        assert lease.loss
        snapshot = result.snapshot if isinstance(result, Interrupted) or lease.loss == "run_terminal" else None
        return HandedBack(
            run=run, token=token, worker=self._holder, cause=lease.loss, spend=result.spend, snapshot=snapshot
        )
