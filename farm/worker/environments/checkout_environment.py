"""How one attempt's checkout comes by its environment, and when it needs another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from farm.core.directories import is_folder, remove_tree
from farm.core.model.flow import Review, SubprocessGate
from farm.core.text import some_of
from farm.worker import file_trees
from farm.worker.attempt import Attempt
from farm.worker.checkouts.pool import CheckoutPool
from farm.worker.checkouts.transfer import SnapshotSync
from farm.worker.environments import setup
from farm.worker.environments.cache import Built
from farm.worker.environments.footprint import footprint
from farm.worker.environments.ignored_files import IgnoredFiles
from farm.worker.environments.inputs import changed_inputs
from farm.worker.environments.left_secrets import refuse_secrets
from farm.worker.environments.setup_record import SetupRecord
from farm.worker.failures import Failure
from farm.worker.layers import Layers

if TYPE_CHECKING:
    from farm.worker.sandbox.launcher import Sandboxes

_NAMED_INPUTS = 3


class Rebuilt(NamedTuple):
    """What `setup` left when it ran again, on an agent's files."""

    record: SetupRecord
    files: Path
    home: Path


class CheckoutEnvironment:
    def __init__(self, attempt: Attempt, pool: CheckoutPool, sync: SnapshotSync) -> None:
        self._attempt, self._pool, self._sync, self._checkout = attempt, pool, sync, sync.checkout
        self._step, self._files, self._top = attempt.order.step, sync.files, sync.checkout.real_path
        self.ignored = IgnoredFiles(self._checkout, sync.listed, attempt.launcher.check)
        root = self._checkout.ignored_files
        self._record_file, self._home, self._rebuilt = root / "setup.json", root / "home", root / "rebuilt"
        self.program_gates = [it for it in self._step.gates if isinstance(it, SubprocessGate | Review)]
        self._wants_sandboxes = all(it.sandbox for it in (self._step, *self.program_gates))

    # What there is

    @property
    def record(self) -> SetupRecord:
        return SetupRecord.read(self._record_file) or SetupRecord(self._files.snapshot)

    @property
    def suits_the_step(self) -> bool:
        """One that was built at the fixed path is of no use to a program that cannot be put there."""
        if not (record := self.record).at_fixed_path:
            return True
        return bool(self._can_share and self._built and (self._has_overlay or not record.in_cache))

    @property
    def can_layer(self) -> bool:
        """Whether all the step's programs can be given an overlay."""
        return self._wants_sandboxes and self._has_overlay

    @property
    def cached(self) -> list[Path]:
        """The layer with `setup`'s files, unless those are in the directory."""
        return [built.files] if self._files.setup_inputs and self.record.in_cache and (built := self._built) else []

    @property
    def layers(self) -> Layers:
        """With nothing beneath the directory."""
        if not self._files.setup:
            return Layers()
        built = self._built if self.record.at_fixed_path else None
        return Layers(
            seen_at=self._pool.fixed_path if built else None,
            built_home=built.home if built else None,
            rebuilt_home=self._home if any(self._home.glob("*")) else None,
            has_overlay=self._has_overlay if built or self._files.repository else False,
        )

    def installed(self) -> list[str]:
        """Those of `setup`'s entries that are in the directory."""
        record = self.record
        return [] if record.in_cache else [it for it in record.entries if file_trees.status_in(self._top, it)]

    def id_with_unsaved(self, snapshot: str | None) -> str | None:
        """Of the directory when it stands for that snapshot."""
        return unsaved[1] if (unsaved := self.record.unsaved)[:1] == [snapshot] else snapshot

    # The first one

    def share(self, untouched: SnapshotSync) -> bool:
        """Takes it from the cache, and says whether that could be."""
        if not (self._can_share and self._sandboxes):
            return False
        built = setup.shared_environment(self._attempt, untouched, self._pool, self._sandboxes)
        self.ignored.remove(self.ignored.among(self.record.entries))
        if not self._has_overlay:
            self.ignored.copy_in([built.files])
        self._sync.leave_out(footprint(built.files, entries := list(built.about.entries)))
        self._note(SetupRecord(untouched.files.snapshot, entries, at_fixed_path=True, in_cache=self._has_overlay))
        return True

    def set_up_on_the_host(self, sync: SnapshotSync) -> None:
        self._checkout.held_environment.unlink(missing_ok=True)
        setup.set_up_on_the_host(self._attempt, self._top)
        sync.leave_out(footprint(self._top, self.ignored.present()))
        sync.leave_out_changes(self._attempt.worker_env.for_every_step)
        entries = self.ignored.present()
        if self._files.repository and self._attempt.sandboxes:
            refuse_secrets(
                self._attempt,
                self._attempt.order.secrets,
                (self._top, [*entries, *map(os.fsdecode, sync.setups_files.changed)]),
            )
        self._note(SetupRecord(sync.files.snapshot, entries))

    def settle_with_the_snapshot(self) -> None:
        """Whatever else `setup` wrote follows the run, unless steps have worked on that already."""
        attempt, wanted = self._attempt, self._files.snapshot
        if (current_id := self._sync.current_id()) == wanted:
            return
        if self._files.past_setup:
            attempt.note("[farm] setup wrote over files or refs of the run. They are put back as the steps left them.")
            self._sync.restore(attempt.worker_env.for_every_step)
            return
        self._note(replace(self.record, unsaved=[wanted, current_id]))
        if wanted is None:
            attempt.note("[farm] The run has no repository, so the files that setup wrote count among its changes.")

    @contextmanager
    def sparing_the_commands_files(self) -> Iterator[None]:
        """Spans the setting up of a checkout, which may have been set up before."""
        if not self._record_file.exists():
            yield
            return
        with self._pool.scratch_copy() as scratch:
            scratch.make()
            self.ignored.put_back()
            setups = set(self.record.entries)
            theirs = [it for it in self.ignored.present() if not file_trees.lies_in(it, setups)]
            self.ignored.move_out(scratch.directory, theirs)
            yield
            self.ignored.move_in(scratch.directory)

    # Later ones

    def follow_the_inputs(self) -> None:
        """Runs `setup` again if an earlier step's agent has changed them."""
        record, wanted = self.record, self._files.snapshot
        if not (cause := self._attempt.order.touched and self._why_stale(wanted)):
            self.note_snapshot(wanted)
            return
        may_mend_them = self._step.drops_ignored_files and self._files.checkout != "read"
        self.ignored.set_aside(record.entries)
        try:
            rebuilt = self._rebuild(self._sync, cause)
        except Failure as failure:
            if not may_mend_them:
                raise
            self._attempt.note(f"[farm] {failure}. The agent starts with what was installed before.")
            return
        finally:
            self.ignored.put_back()
        self.ignored.remove(self.ignored.among(record.entries))
        self.ignored.move_in(rebuilt.files)
        remove_tree(self._home)
        rebuilt.home.rename(self._home)
        self._note(replace(rebuilt.record, provisional=may_mend_them and wanted != self._files.origin))
        remove_tree(self._rebuilt)

    def rebuilt_for(self, saved: str | None) -> Rebuilt | None:
        """For the gates of the agent whose files those are, unless the checkout's own will do."""
        if not (self._files.setup and (cause := self._why_stale(saved))):
            return None
        try:
            return self._rebuild(self._sync.of(saved), cause)
        except Failure as failure:
            raise Failure(f"on the step's files, {failure}", "verification_failed", excerpt=failure.excerpt) from None

    def note_snapshot(self, snapshot: str | None) -> None:
        """The environment counts as right for that one."""
        if self._files.setup and (record := self.record).snapshot != snapshot:
            self._note(replace(record, snapshot=snapshot))

    def _why_stale(self, snapshot: str | None) -> str | None:
        if (record := self.record).provisional and record.snapshot != snapshot:
            return "it last ran on unfinished work"
        changed = changed_inputs(self._sync, record.snapshot, snapshot)
        return f"{some_of(changed, _NAMED_INPUTS)} changed" if changed else None

    def _rebuild(self, sync: SnapshotSync, cause: str) -> Rebuilt:
        """From nothing, or a package that is no longer declared would stay. The directory has the snapshot alone."""
        attempt, snapshot = self._attempt, sync.files.snapshot
        file, made, home = (self._rebuilt / name for name in ("setup.json", "files", "home"))
        if (done := SetupRecord.read(file)) and done.snapshot == snapshot and is_folder(home):
            return Rebuilt(done, made, home)
        attempt.note(f"[farm] setup runs again, since {cause}.")
        remove_tree(self._rebuilt)
        self.ignored.make(made)
        layers = replace(self.layers, rebuilt_home=None, saves_home_in=self.ignored.make(home))
        try:
            with setup.reported(attempt):
                setup.set_up_as_the_step(attempt, self._top, layers)
        finally:
            attempt.launcher.check()
            self.ignored.move_out(made, entries := self.ignored.present())
            if sync.current_id() != snapshot:
                sync.restore(attempt.worker_env.for_every_step)
        sync.leave_out(footprint(made, entries))
        if attempt.sandboxes:
            refuse_secrets(attempt, self._step.secrets, (made, [""]), home=home)
        (record := SetupRecord(snapshot, entries, self.record.at_fixed_path)).write(file)
        return Rebuilt(record, made, home)

    def _note(self, record: SetupRecord) -> None:
        self.ignored.make(self._home)
        record.write(self._record_file)

    @property
    def _built(self) -> Built | None:
        return self._pool.environments.held_by(self._checkout.held_environment)

    @property
    def _can_share(self) -> bool:
        return bool(self._files.setup_inputs and self._wants_sandboxes and self._sandboxes)

    @property
    def _has_overlay(self) -> bool:
        return bool(self._sandboxes and self._sandboxes.has_overlay_on_disk)

    @cached_property
    def _sandboxes(self) -> "Sandboxes | None":
        return setup.sandboxes_of(self._attempt)
