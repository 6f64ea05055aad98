"""Runs a flow's `setup`: on the host or for the cache where no agent has touched the files, and otherwise as a step."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from farm.core.model.attempt import SetupUse
from farm.core.model.flow import Sandbox
from farm.core.text import some_of
from farm.worker import file_trees
from farm.worker.attempt import Attempt, AttemptContext
from farm.worker.checkouts.pool import CheckoutPool
from farm.worker.checkouts.transfer import SnapshotSync
from farm.worker.commands import run_setup
from farm.worker.environments.cache import Built, Description, this_boot
from farm.worker.environments.ignored_files import IgnoredFiles
from farm.worker.environments.inputs import inputs_in
from farm.worker.environments.left_secrets import refuse_secrets
from farm.worker.environments.toolchain import toolchain
from farm.worker.failures import Failure
from farm.worker.layers import Layers
from farm.worker.sandbox.setup_hosts import SetupHosts
from farm.worker.step_user import make_traversable
from farm.worker.variables import Variables

if TYPE_CHECKING:
    from farm.worker.sandbox.launcher import Sandboxes

_NAMED = 3


def sandboxes_of(attempt: Attempt) -> "Sandboxes | None":
    """A step that must have one fails when it asks for it itself."""
    try:
        return attempt.sandboxes() if attempt.sandboxes else None
    except Failure:
        return None


@contextmanager
def reported(attempt: Attempt) -> Iterator[None]:
    """Spans all that it takes to come by an environment. Whoever runs `setup` within it sets the state to `built`."""
    results, began = attempt.results, time.monotonic()
    before = results.setup or SetupUse(state="reused")
    results.setup = SetupUse(state="running", duration_ms=before.duration_ms)
    attempt.report_progress()
    runs, state = results.setup_runs, "failed"
    try:
        with attempt.timing("setup"):
            yield
        state = "built" if results.setup_runs > runs else before.state
    finally:
        took = round((time.monotonic() - began) * 1000)
        results.setup = before.model_copy(update={"state": state, "duration_ms": before.duration_ms + took})
    attempt.report_progress()


def set_up_on_the_host(attempt: Attempt, directory: Path) -> None:
    context, files = AttemptContext.for_setup(attempt, directory), attempt.order.files
    if not (files and files.repository and (sandboxes := sandboxes_of(attempt))):
        run_setup(context, {})
        return
    used: set[str] = set()
    try:
        with sandboxes.gateway.recording(attempt, used.add) as variables:
            run_setup(context, variables)
    finally:  # one that failed may have filled a cache all the same
        if used:
            SetupHosts(sandboxes.farm_home, files.repository).add(sorted(used))


def set_up_as_the_step(attempt: Attempt, directory: Path, layers: Layers) -> None:
    """In a sandbox even for a step that has none, since that need not mean to run anything of the agent's."""
    context = AttemptContext.for_setup(attempt, directory)
    # Or an agent could get round its step's limit with a script in a manifest.
    context = replace(context, layers=layers, memory_limit=context.memory_limit or attempt.order.step.memory_limit)
    run_setup(context.confined(attempt.order.step.sandbox or Sandbox(), distrusted=True), {})


def shared_environment(attempt: Attempt, sync: SnapshotSync, pool: CheckoutPool, sandboxes: "Sandboxes") -> Built:
    """For the snapshot of `sync`, whose checkout then holds it. Only one run at a time builds the same."""
    order, files, cache = attempt.order, sync.files, pool.environments
    assert files.setup
    variables = _variables(attempt).for_commands
    facts = (files.setup, files.setup_shell, files.setup_inputs, inputs_in(sync, files.snapshot))
    surroundings = (sorted(variables.items()), toolchain(files.setup, variables), attempt.worker_env.user)
    key = hashlib.sha256(ascii((facts, surroundings, pool.fixed_path)).encode()).hexdigest()
    holder, built_by = sync.checkout.held_environment, order.run if files.fresh_setup else None
    if not (built := cache.hold(key, holder, built_by)):
        with cache.turn_to_build(key, attempt.launcher.check):
            built = cache.hold(key, holder, built_by) or _build(attempt, sync, pool, sandboxes, key)
    if built.about.run != order.run:
        attempt.note(f"[farm] setup is not run, since this worker has its result from run {built.about.run}.")
    built.families.add(files.setup_family)
    if files.repository and built.about.hosts:
        SetupHosts(sandboxes.farm_home, files.repository).add(built.about.hosts)
    return built


def _variables(attempt: Attempt) -> Variables:
    """Nothing of one run's or one step's, since others use the result."""
    return Variables(attempt.worker_env, {}, (), attempt.order.secrets, withheld=())


def _build(attempt: Attempt, sync: SnapshotSync, pool: CheckoutPool, sandboxes: "Sandboxes", key: str) -> Built:
    """In a checkout of its own, which a worker removes when it starts, so that nothing half built is ever found."""
    from farm.worker.sandbox.launcher import SandboxLauncher

    holder, used = sync.checkout.held_environment, set[str]()
    with pool.scratch_copy() as scratch:
        scratch.make()
        sync, top = replace(sync, checkout=scratch), scratch.real_path
        sync.restore(attempt.worker_env.for_every_step)
        given = sync.listed()
        ignored = IgnoredFiles(scratch, lambda: given, attempt.launcher.check)
        make_traversable(draft := scratch.ignored_files / "built")
        made, home = ignored.make(draft / "files"), ignored.make(draft / "home")
        layers = Layers(seen_at=pool.fixed_path, saves_home_in=home, has_overlay=sandboxes.has_overlay_on_disk)
        grants = attempt.order.step.sandbox or Sandbox()
        launcher = SandboxLauncher(attempt, sandboxes, grants, top, layers=layers, on_any_host=used.add)
        environment = _variables(attempt)
        attempt.secrets.add(environment.secrets)
        run_setup(replace(AttemptContext.for_setup(attempt, top), launcher=launcher, variables=environment), {})
        ignored.move_out(made, entries := ignored.present())
        if changed := sync.changed_files():
            undone = (
                f"setup changed {some_of(changed, _NAMED)}, which is undone: runs share only the files that it adds"
            )
            attempt.note(f"[farm] {undone}.")
        refuse_secrets(attempt, attempt.order.secrets, (made, [""]), home=home)
        about = Description(
            key=key,
            family=sync.files.setup_family,
            run=attempt.order.run,
            built_at=time.time(),
            boot=this_boot(),
            size=file_trees.size_of(draft),
            entries=tuple(filter(str.isprintable, entries)),
            hosts=tuple(sorted(used)),
        )
        return pool.environments.publish(draft, about, holder)
