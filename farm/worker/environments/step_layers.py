"""What one attempt's work and its gates each see of the environment, and of the ignored files of commands."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from farm.core.directories import files_among, remove_tree
from farm.core.errors import FarmError
from farm.worker import file_trees
from farm.worker.attempt import Attempt
from farm.worker.checkouts.transfer import SnapshotSync
from farm.worker.environments.checkout_environment import CheckoutEnvironment
from farm.worker.environments.ignored_files import ignoring_themselves
from farm.worker.environments.reader_writes import ReaderWrites
from farm.worker.failures import Failure, Interrupted
from farm.worker.guards.interface import guard_options
from farm.worker.layers import Layers
from farm.worker.step_user import acting_as


class StepLayers:
    def __init__(self, attempt: Attempt, sync: SnapshotSync, environment: CheckoutEnvironment) -> None:
        self._attempt, self._sync, self._environment = attempt, sync, environment
        self._step, self._checkout, self._top = attempt.order.step, sync.checkout, sync.checkout.real_path
        self._has_agent, self._reads = self._step.drops_ignored_files, sync.files.checkout == "read"
        self._ignored, self._reader_writes = environment.ignored, ReaderWrites(environment.ignored, sync)
        self._scratch, self._is_saved = ExitStack(), False
        self._shown_to_the_agent: list[Path] = []
        self.has_set_files_aside = False

    @property
    def carries_on(self) -> bool:
        """Whether an agent that writes goes on with what it installed itself. Its gates then look at the inputs."""
        return self._has_agent and not (self._reads or self._attempt.order.reset) and self._agents_own.exists()

    def rest(self) -> None:
        """Undoes what an earlier step's layers left in the directory, unless this agent is to carry on with it."""
        if not (self._ignored.are_aside and self.carries_on and self._ignored.are_of(self._agents_own)):
            self._ignored.put_back()

    def for_work(self) -> Layers:
        environment, ignored, cached = self._environment, self._ignored, self._environment.cached
        if not self._has_agent:
            return self._over(cached) if cached else environment.layers
        own = self._agents_own
        if self._attempt.order.reset:
            remove_tree(own)
        if self._reads and environment.can_layer:
            self._shown_to_the_agent = [*cached, self._top]
            return self._over(cached, own=ignored.make(own))
        if self._reads:
            self._copy_for_readers()
            return environment.layers
        if not ignored.are_aside:
            ignored.set_aside(environment.record.entries)
        self._shown_to_the_agent = below = [*cached, ignored.of_setup, ignored.of_commands]
        self.has_set_files_aside = any(any(it.iterdir()) for it in below)
        if not (environment.can_layer or own.exists()):
            ignored.copy_in(below)
        ignored.hand_to(own)
        return self._over(below) if environment.can_layer else environment.layers

    def for_gates(self, saved: str | None, of_work: Layers) -> Layers:
        """Once the step's files are `saved`."""
        environment, ignored = self._environment, self._ignored
        if not (self._has_agent and environment.program_gates):
            return of_work
        if self._reads:
            self._reader_writes.take_back()
            return self._over(environment.cached) if environment.can_layer else of_work
        ignored.take_out()
        if self._sync.changed_files():  # a sparse checkout lacks some of what it delivers
            self._sync.of(saved).restore(self._attempt.worker_env.for_every_step)
        if self.has_set_files_aside:
            self._mark_as_new(self._sync.differing(self._sync.files.origin, saved))
        below, home, entries = self._shown_to_the_agent, of_work.rebuilt_home, []
        if rebuilt := environment.rebuilt_for(saved):
            below, home, entries = [rebuilt.files, ignored.of_commands], rebuilt.home, rebuilt.record.entries
        if not environment.can_layer:
            ignored.copy_in(below)
        return replace(self._over(below, entries) if environment.can_layer else environment.layers, rebuilt_home=home)

    def undelivered(self, printed: str) -> str:
        from farm.worker.environments.undelivered import account_of

        if not self._shown_to_the_agent:
            return ""
        return account_of(self._agents_own, self._shown_to_the_agent, self._attempt.results.left_elsewhere, printed)

    def before_saving(self) -> None:
        """Git cannot store the mark of a deleted file, which one leaves that `setup` made too."""
        if self._environment.cached and (setups := set(self._environment.record.entries)):
            both = (it for it in self._sync.listed() if file_trees.lies_in(it, setups))
            self._ignored.remove(it for it in both if file_trees.is_whiteout(file_trees.status_in(self._top, it)))

    def note_saved(self, snapshot: str | None) -> None:
        """What a command does to the inputs, it is for that command to install."""
        self._is_saved = True
        if not self._has_agent:
            self._environment.note_snapshot(snapshot)
        elif setups := self._sync.setups_files.added:
            from farm.worker.environments.undelivered import account_among_setups

            if account := account_among_setups(self._top, setups, self._shown_to_the_agent, self._sync.listed()):
                self._attempt.note(account)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Spans the work and the gates. What is not put back here, the next attempt puts back."""
        try:
            with self._scratch:
                yield
        finally:
            with suppress(FarmError, OSError, Failure, Interrupted):
                self._reader_writes.take_back()
                if self._has_agent and self._is_saved and self._sync.files.checkout == "shared":
                    self._ignored.put_back()
        if self._has_agent:
            remove_tree(self._agents_own)

    def _mark_as_new(self, paths: list[str]) -> None:
        """Or a tool that goes by files' times could take what was built before the agent's change for its result."""
        with acting_as(self._checkout.user):
            for path, _ in files_among(self._top, paths, skip_closed=True):
                os.utime(self._top / path, follow_symlinks=False)

    def _copy_for_readers(self) -> None:
        """A reader that is at work in a sandbox could swap a folder for a link, and have the host's files copied."""
        with self._checkout.setting_aside:
            if not self._ignored.are_aside:
                with self._checkout.shared.between_programs(self._attempt.launcher.check):
                    self._ignored.set_aside(self._environment.record.entries, leaving_them=True)

    def _over(self, below: list[Path], more_entries: Sequence[str] = (), own: Path | None = None) -> Layers:
        """Readers share the directory, so each writes in a folder of its `own`, or else in a new one."""
        entries = [*self._environment.record.entries, *self._commands_entries(below), *more_entries]
        folders = {it for layer in below for it in ignoring_themselves(layer, entries)}
        if self._step.cwd and not (cwd := os.path.normpath(self._step.cwd)).startswith(("/", "..")):
            folders.add(cwd)
        with self._checkout.shared.lock:
            self._ignored.copy_in(below, self._protected_among(entries))
            self._ignored.lend(below, folders)
        layers = replace(self._environment.layers, below=tuple(it for it in below if any(it.iterdir())))
        if not self._reads:
            return layers
        above, writes = own or self._scratch.enter_context(self._ignored.scratch()), self._reader_writes
        after = (
            partial(writes.pass_on_breaches, above) if self._has_agent else partial(writes.pass_on_all, above, below)
        )
        return replace(layers, above=above, after_program=after)

    def _protected_among(self, entries: list[str]) -> list[str]:
        """The guard looks only at the directory, so it has to find these there."""
        if not (protect := guard_options(self._step).protect):
            return []
        from farm.worker.guards.rules import Rule

        rule = Rule(protect)
        return [it for it in entries if rule.forbids(it, link=True) and not os.path.lexists(self._top / it)]

    def _commands_entries(self, below: list[Path]) -> list[str]:
        folder = self._ignored.of_commands
        has_some = folder in below and any(folder.iterdir())
        return file_trees.entries_beyond(folder, self._sync.listed()) if has_some else []

    @cached_property
    def _agents_own(self) -> Path:
        return self._ignored.of_agent(self._attempt.order.run, self._step.id, is_a_copy=not self._environment.can_layer)
