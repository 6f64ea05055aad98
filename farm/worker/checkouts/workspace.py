"""A run's checkout as an attempt's workspace: its files come from a snapshot, and what comes of them goes into one."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from farm.core import limits
from farm.core.directories import is_folder
from farm.core.errors import FarmError
from farm.core.model.attempt import Merge
from farm.core.model.flow import ExitCode, ModelStep
from farm.core.text import some_of
from farm.git import snapshot as snapshots
from farm.git import unfinished
from farm.git.command import GitError
from farm.git.merge import Conflict
from farm.worker.attempt import Attempt
from farm.worker.checkouts.checkout import Checkout, Match
from farm.worker.checkouts.pool import CheckoutPool
from farm.worker.checkouts.transfer import SnapshotSync
from farm.worker.checkouts.written_secrets import WrittenSecrets
from farm.worker.environments.checkout_environment import CheckoutEnvironment
from farm.worker.environments.setup import reported
from farm.worker.environments.step_layers import StepLayers
from farm.worker.failures import Failure, Interrupted
from farm.worker.guards.interface import Guard, guard_options
from farm.worker.layers import Layers
from farm.worker.processes.launcher import launch_under
from farm.worker.processes.output import last_bytes
from farm.worker.secret_search import all_known
from farm.worker.workspace import Workspace

logger = logging.getLogger(__name__)

_NAMED_CONFLICTS = 10
_CANCELED_SAVE_SECONDS = 3


@contextmanager
def open_checkout(attempt: Attempt, pool: CheckoutPool) -> Iterator[Workspace]:
    order, files = attempt.order, attempt.order.files
    assert files
    held = pool.copy_for(order.run, order.step.id) if files.checkout == "own" else pool.of_run(files.place or order.run)
    with held as checkout:
        sync = _sync_for(attempt, pool, checkout)
        environment = CheckoutEnvironment(attempt, pool, sync)

        def can_join() -> bool:
            return files.checkout == "read" and environment.suits_the_step

        with checkout.entered(files.snapshot, attempt.launcher, can_join=can_join) as first:
            yield CheckoutWorkspace(attempt, pool, sync, environment, prepared=not first)


def merge_copy(attempt: Attempt, merge: Merge, pool: CheckoutPool) -> str | None:
    try:
        with pool.scratch_copy() as scratch, _failing_as(attempt, "cannot merge the step's files"):
            scratch.make()
            return _sync_for(attempt, pool, scratch).merge(merge, attempt.order.step.id)
    except Conflict as conflict:
        listed = some_of(conflict.names, _NAMED_CONFLICTS)
        excerpt = last_bytes(attempt.masked("\n".join(conflict.names)).encode(), limits.DIAGNOSTIC_BYTES)
        cause = f"its changes conflict with another step's in {attempt.masked(listed)}"
        raise Failure(cause, "verification_failed", excerpt=excerpt) from None


class CheckoutWorkspace(Workspace):
    """`checkout.match` is none while the directory changes, so one that an attempt leaves half done is made anew."""

    def __init__(
        self,
        attempt: Attempt,
        pool: CheckoutPool,
        sync: SnapshotSync,
        environment: CheckoutEnvironment,
        *,
        prepared: bool,
    ) -> None:
        """It is `prepared` if other readers of the same snapshot are in it."""
        order, checkout = attempt.order, sync.checkout
        super().__init__(attempt, checkout.real_path)
        self.kept_files = not order.previous or order.previous.saved
        self._order, self._pool, self._checkout, self._prepared = order, pool, checkout, prepared
        self._sync, self._environment = sync, environment
        self._layers = StepLayers(attempt, self._sync, environment)
        self._files, self._shared = self._sync.files, checkout.shared
        self._recovery = order.step.recovery if isinstance(order.step, ModelStep) else None
        self._keeps_partial_work = self._recovery in ("inspect", "manual")
        self._saved = self._began_saving = self._has_leaked = False

    def restore_files(self) -> None:
        if self._prepared:
            return
        checkout, wanted = self._checkout, self._files.snapshot
        with _failing_as(self._attempt, "cannot restore the run's files"):
            if self._files.place:
                checkout.assign_to_run(self._order.run)
            match, checkout.match = self._may_stay(), None
            checkout.remove_git_locks()
            self._shared.recover(checkout.user, self._attempt.note)
            if not self.kept_files and (lost := self._order.previous) and lost.token == checkout.last_writer()[1]:
                self.kept_files = self._prepared = True
                self._attempt.note("[farm] The files are as the lost attempt left them.")
                self._layers.rest()
                checkout.match = Match(wanted, doubtful=True)
                return
            self._pool.spare_unsaved(checkout, self._order.run)
            if match is None:
                checkout.remove()  # a writer may have been cut short here, among ignored files too
            if checkout.make():  # it has been set aside, or somebody has removed it
                match = None
            checkout.forget_unsettled()
            if not (match and match.snapshot == wanted and self._still_holds(match)):
                self._restore()
            self._layers.rest()

    def provide_environment(self) -> None:
        if self._prepared:
            return
        attempt, checkout, files = self._attempt, self._checkout, self._files
        with _failing_as(attempt, "cannot provide the environment", or_as_it_says=True):
            if files.setup and not (checkout.is_set_up() and self._environment.suits_the_step):
                with reported(attempt), self._environment.sparing_the_commands_files():
                    self._set_up()
                    self._environment.settle_with_the_snapshot()
                checkout.note_setup()
            if files.setup and not self._layers.carries_on:
                self._environment.follow_the_inputs()
        if files.place:
            checkout.assign_to_run(self._order.run)  # again, since it may have been made anew
        checkout.match = Match(files.snapshot, doubtful=True)

    def layers_for_work(self) -> Layers:
        with _failing_as(self._attempt, "cannot provide the environment"):
            return self._layers.for_work()

    def layers_for_gates(self, of_work: Layers) -> Layers:
        with _failing_as(self._attempt, "cannot provide the gates' environment", or_as_it_says=True):
            return self._layers.for_gates(self._attempt.results.snapshot, of_work)

    def undelivered(self, printed: str) -> str:
        return self._layers.undelivered(printed)

    @contextmanager
    def guarded(self) -> Iterator[Guard]:
        checkout, order = self._checkout, self._order
        if self._files.checkout == "read":
            checkout.let_readers_in()
            with self._layers.in_use():
                yield self._guard()
            return
        before, checkout.match = checkout.match, None
        to_be_carried_on = False
        try:
            checkout.note_writer(order.step.id, order.token)
            checkout.note_unsaved(self._keeps_partial_work and not (order.previous and order.previous.work))
            guard = self._guard()
            try:
                with self._layers.in_use():
                    yield guard
            except Failure as failure:
                self._note_end(guard, before)
                to_be_carried_on = failure.reason == "rate_limited"
                raise
            except Interrupted as interruption:
                interruption.snapshot = self._partial_snapshot(guard)
                to_be_carried_on = self._keeps_partial_work
                raise
            self._note_end(guard, before)
        finally:
            if self._files.checkout == "own" and not to_be_carried_on:
                checkout.remove()

    def save_snapshot(self, failure: Failure | None) -> None:
        results = self._attempt.results
        if self._files.checkout == "read":
            with _failing_as(self._attempt, "cannot read the run's snapshot"):
                results.tree = self._sync.tree_of(self._files.snapshot)
            return
        self._attempt.launcher.check()
        secrets = WrittenSecrets([] if self._checkout.is_a_persons else all_known(self._attempt))
        self._began_saving = True
        try:
            with _failing_as(self._attempt, "cannot save the step's files"), self._attempt.shown_as_saving():
                self._checkout.reopen_parent()
                self._layers.before_saving()
                results.snapshot = self._sync.save(secrets)
                results.tree = self._sync.tree_of(results.snapshot)
        except Failure:
            self._attempt.note_full_disk(self.directory.parent)
            self._set_aside()
            raise
        self._saved = True
        self._layers.note_saved(self._attempt.results.snapshot)
        if leak := self._noted(secrets.failure(failure)):
            raise leak
        if not failure and isinstance(self._order.step, ModelStep):
            self._require_finished(results.snapshot)

    def _require_finished(self, saved: str | None) -> None:
        """A command may begin a merge for a later step to finish. An agent that leaves one of its own is not done."""
        origin = self._files.origin
        with _failing_as(self._attempt, "cannot read the step's snapshot"), self._sync.reading(saved, origin) as git:
            if not (left := snapshots.read(git, saved).unfinished) or snapshots.read(git, origin).unfinished:
                return
            cause = self._attempt.masked(unfinished.described(git, left))
        self._attempt.note(f"[farm] The step is not done: {cause}.")
        raise Failure(cause, "verification_failed")

    def _noted(self, leak: Failure | None) -> Failure | None:
        if leak:
            self._has_leaked = True
            self._attempt.note(f"[farm] {leak}. {leak.excerpt}")
        return leak

    def _may_stay(self) -> Match | None:
        """What the directory can be taken for, by what this step's earlier attempts did there. None has it remade."""
        order, checkout, wanted = self._order, self._checkout, self._files.snapshot
        step, token = checkout.last_writer()
        if self._recovery == "reset" and step == order.step.id:
            from farm.worker.guards.state import state_of

            if state_of(checkout).has("origin", step):
                return Match(wanted, doubtful=True)  # its guard sees to the ignored files
            return None if order.reset else checkout.match
        if order.previous and order.previous.token == token and (self._keeps_partial_work or order.previous.saved):
            return Match(wanted, doubtful=True)
        return checkout.match

    def _still_holds(self, match: Match) -> bool:
        with suppress(GitError, OSError):
            return not match.doubtful or self._sync.current_id() == self._environment.id_with_unsaved(match.snapshot)
        return False

    def _restore(self) -> None:
        attempt, checkout = self._attempt, self._checkout
        if self._environment.id_with_unsaved(self._files.snapshot) != self._files.snapshot:
            checkout.forget_setup()
        fresh, installed = checkout.is_empty(), self._environment.installed()
        try:
            self._sync.restore(attempt.worker_env.for_every_step)
            if self._environment.installed() != installed:  # a step has stopped ignoring them
                checkout.forget_setup()
        except (GitError, OSError) as error:
            if fresh and not self._pool.cache.is_damaged(self._files.snapshot, launch_under(attempt.launcher)):
                raise
            cause = attempt.masked(error)
            attempt.note(f"[farm] Making the checkout anew, since it cannot be restored in place: {cause}")
            checkout.remove()
            checkout.make()
            self._sync.restore(attempt.worker_env.for_every_step)

    def _set_up(self) -> None:
        """On the host or for the cache, `setup` would run whatever an agent had put in a manifest.

        With no sandbox it gets the untouched files too, since `git-crypt unlock`, say, refuses an agent's changes.
        """
        attempt, checkout, files, environment = self._attempt, self._checkout, self._files, self._environment
        is_confined = self._order.touched and files.repository and (attempt.sandboxes or files.untouched)
        start = self._sync.of(files.untouched) if is_confined else self._sync
        if environment.share(start):
            return
        if not (is_confined or environment.record.at_fixed_path):
            environment.set_up_on_the_host(start)
            return
        with _failing_as(attempt, "cannot restore the files from before any agent, for setup"):
            checkout.remove()
            checkout.make()
            start.restore(attempt.worker_env.for_every_step)
        environment.set_up_on_the_host(start)
        if start.files.snapshot != files.snapshot:
            with _failing_as(attempt, "cannot restore the run's files"):
                self._sync.restore(attempt.worker_env.for_every_step, sparing_kept_files=not files.past_setup)

    def _guard(self) -> Guard:
        if not guard_options(self._order.step):
            return Guard()
        from farm.worker.guards.changes import Snapshots
        from farm.worker.guards.directory import GuardedDir
        from farm.worker.guards.file_guard import FileGuard
        from farm.worker.guards.state import state_of

        attempt, state = self._attempt, state_of(self._checkout)
        directory = GuardedDir(self.directory, self.directory, state.store, attempt.launcher)
        return FileGuard(attempt, directory, state, snapshots=Snapshots(self._sync, attempt.results))

    def _note_end(self, guard: Guard, before: Match | None) -> None:
        """Of a writer that has an outcome."""
        checkout, results = self._checkout, self._attempt.results
        checkout.note_unsaved(False)
        if self._saved:
            step = self._order.step
            may_differ = self._layers.has_set_files_aside or any(not isinstance(gate, ExitCode) for gate in step.gates)
            checkout.match = Match(results.snapshot, doubtful=may_differ or self._has_leaked)
            return
        results.snapshot = self._files.snapshot
        if guard.is_clean:
            checkout.match = before  # doubtful, so it is looked at before it is used

    def _partial_snapshot(self, guard: Guard) -> str | None:
        """Of an interrupted writer's files, if its run has ended or its next attempt is to go on from them."""
        attempt, loss = self._attempt, self._attempt.lease.loss
        if not (loss == "run_terminal" or (loss == "worker_stopped" and self._keeps_partial_work)):
            return None
        snapshot = attempt.results.snapshot
        if not self._saved and guard.is_clean:
            try:
                self._checkout.remove_git_locks()
                secrets = WrittenSecrets(all_known(attempt))
                until = attempt.lease.cleanup_deadline
                if self._began_saving and loss == "run_terminal":  # it may be the saving that was to be stopped
                    until = min(until, time.monotonic() + _CANCELED_SAVE_SECONDS)
                with attempt.launcher.cleanup_window(until) as launcher, attempt.shown_as_saving():
                    snapshot = replace(self._sync, launcher=launcher).save(secrets)
                self._noted(secrets.failure())
            except (Interrupted, Failure, FarmError, OSError):
                if loss == "run_terminal":  # otherwise the next attempt may find them where they are
                    self._set_aside()
        if snapshot:
            self._checkout.note_unsaved(False)
        return snapshot

    def _set_aside(self) -> None:
        if is_folder(self._checkout.directory):
            place = self._pool.set_aside(self._checkout, f"{self._order.run}-{self._order.token}")
            self._attempt.note(f"[farm] The step's files could not be saved. They are on its worker, in {place}")
            logger.warning("the files of attempt %s could not be saved, and are left in %s", self._order.token, place)
            if notice := self._pool.unsaved.give_notice_to_bulk(place):
                self._attempt.note(f"[farm] Since the disk is short, {notice}.")


def _sync_for(attempt: Attempt, pool: CheckoutPool, checkout: Checkout) -> SnapshotSync:
    assert attempt.order.files
    assert attempt.store
    return SnapshotSync(attempt.order.files, checkout, pool.cache, attempt.store, attempt.launcher)


@contextmanager
def _failing_as(attempt: Attempt, what: str, *, or_as_it_says: bool = False) -> Iterator[None]:
    try:
        yield
    except (FarmError, OSError, Failure) as error:
        attempt.launcher.check()
        if or_as_it_says and isinstance(error, Failure):
            raise
        raise Failure(f"{what}: {attempt.masked(error)}") from None
