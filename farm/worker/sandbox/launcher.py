"""The launcher that gives each program a sandbox of its own, which is made anew from what the flow grants."""

import os
import secrets
import socket
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from farm.adapters.agents.access import CliAccess, GatewayAddress
from farm.adapters.agents.kind import user_home
from farm.core.directories import temporary_folder
from farm.core.home import conversations_in
from farm.core.installation import own_folders
from farm.core.model.flow import Sandbox
from farm.worker.failures import LaunchFailure
from farm.worker.hard_links import separate_hard_links
from farm.worker.layers import Layers
from farm.worker.processes.launcher import Exit, Launcher, Program
from farm.worker.processes.output import Capture
from farm.worker.processes.pipes import Listener
from farm.worker.sandbox import homes
from farm.worker.sandbox.bubblewrap import Bubblewrap
from farm.worker.sandbox.cli_files import cli_files
from farm.worker.sandbox.git.access import Unseen, git_in_sandbox
from farm.worker.sandbox.host.files import HostFiles
from farm.worker.sandbox.key_commands import FetchedKey
from farm.worker.sandbox.network import MODEL_PORT, Gateway, NetworkAccess, through_the_proxy
from farm.worker.sandbox.overlays import can_layer_in, placed
from farm.worker.sandbox.refusals import note_refusals
from farm.worker.sandbox.setup_hosts import SetupHosts
from farm.worker.sandbox.shared import shared_directory
from farm.worker.sandbox.view import FileView
from farm.worker.step_user import StepUser, acting_as, give_to_user, make_traversable

if TYPE_CHECKING:
    from farm.worker.attempt import Attempt

_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_OWN_FOLDERS = own_folders()


@dataclass(frozen=True)
class Sandboxes:
    """What a worker makes them with."""

    bubblewrap: Bubblewrap
    gateway: Gateway
    scratch: Path
    farm_home: Path
    farm_cache: Path  # with the programs that it has installed, bubblewrap among them
    user: StepUser | None = None

    @property
    def has_overlay_on_disk(self) -> bool:
        return self.bubblewrap.has_overlay and can_layer_in(self.scratch, self.bubblewrap, self.user)

    @property
    def hidden(self) -> tuple[Path, ...]:
        """Whatever a flow grants."""
        return self.farm_home, self.scratch, self.farm_cache


@dataclass(frozen=True)
class BubblewrapLauncher:
    """A `Launcher` but for `run`, which starts bubblewrap through the plain one."""

    attempt: "Attempt"  # whose own launcher is the plain one
    sandboxes: Sandboxes

    def check(self) -> None:
        self.attempt.launcher.check()

    @property
    def files(self) -> Mapping[str, bool]:
        return self.attempt.launcher.files

    def write_file(
        self, data: bytes, suffix: str = "", *, trusted: bool = False, alone: bool = False, writable: bool = False
    ) -> str:
        return self.attempt.launcher.write_file(data, suffix, trusted=trusted, alone=alone, writable=writable)

    def remove_files(self) -> None:
        self.attempt.launcher.remove_files()

    def cleanup_window(self, deadline: float) -> AbstractContextManager[Launcher]:
        return self.attempt.launcher.cleanup_window(deadline)


@dataclass(frozen=True)
class SandboxLauncher(BubblewrapLauncher):
    """Only farm's own programs, which are `trusted`, run outside."""

    grants: Sandbox
    top: Path  # of the workspace
    may_write: bool = True  # there
    layers: Layers = field(default_factory=Layers)
    on_any_host: Callable[[str], None] | None = None  # as in `NetworkAccess`
    cli: CliAccess | None = None
    token: str = ""
    conversations: Path | None = None
    fetched_keys: tuple[FetchedKey, ...] = ()

    def for_cli(self, *, resumable: bool) -> "SandboxLauncher":
        token = f"farm-{secrets.token_hex(24)}"
        return replace(self, token=token, conversations=self._conversations() if resumable else None)

    @property
    def gateway_address(self) -> GatewayAddress:
        return GatewayAddress(f"http://127.0.0.1:{MODEL_PORT}", self.token)

    def run(self, program: Program, listener: Listener) -> Exit:
        attempt, bubblewrap, user = self.attempt, self.sandboxes.bubblewrap, self.attempt.worker_env.user
        if program.trusted:
            return attempt.launcher.run(program, listener)
        program, network = replace(program, env=through_the_proxy(dict(program.env))), self._network()
        with ExitStack() as stack:
            if self.may_write:
                stack.enter_context(shared_directory(self.top).claimed(self.check, attempt.note))
            folder = stack.enter_context(temporary_folder(inside=self.sandboxes.scratch))
            give_to_user(folder, user)
            for key in self.fetched_keys:
                stack.enter_context(key.renewed())
            stack.enter_context(acting_as(user))  # so that the worker reads nothing for a step that the step cannot
            if self.may_write:
                separate_hard_links(self.top, attempt.order.run, user.uid if user else os.geteuid(), self.check)
            view = self._view(folder, program)
            unseen = Unseen(self.sandboxes.hidden, (self._users_home, *_TEMPORARY))
            stack.enter_context(git_in_sandbox(view, user, attempt.note, unseen, may_write=self.may_write))
            if self.cli:
                stack.enter_context(cli_files(view, self.cli, self.conversations, attempt))
            stack.callback(self.layers.after_program)  # while git's files are still watched
            homes.copy_saved(view, self.check)
            mounts, program = view.arguments(), replace(program, env={**program.env, **view.variables})
            if services := program.services:
                services.env = through_the_proxy(services.env) | view.variables
            bounds = replace(program.bounds, folders=(*program.bounds.folders, folder))
            program = replace(placed(program, self.layers, self.top), bounds=bounds)
            ours, theirs = map(stack.enter_context, socket.socketpair())
            with acting_as(None), self.sandboxes.gateway.serving(attempt, network, ours):
                ending = bubblewrap.run(attempt.launcher, program, listener, mounts, network.ports, theirs)
            homes.save(view, program.env)
            if self.cli and self.may_write and attempt.order.files and attempt.order.step.command_gates:
                attempt.results.left_elsewhere += homes.left_in(view, _TEMPORARY)
            if isinstance(listener, Capture):
                printed = (
                    f"{listener.stdout.tail()}\n{listener.stderr.tail()}\n{services.printed() if services else ''}"
                )
                note_refusals(attempt, printed, view, self._users_home, self.sandboxes.hidden)
            return ending

    def _network(self) -> NetworkAccess:
        cli, files, hosts = self.cli or CliAccess({}), self.attempt.order.files, list(self.grants.network)
        if self.grants.setup_hosts and files and files.setup and files.repository:
            hosts += SetupHosts(self.sandboxes.farm_home, files.repository).read()
        return NetworkAccess((*hosts, *cli.hosts), cli.routes, self.token, self.on_any_host)

    def _view(self, folder: Path, program: Program) -> FileView:
        view = FileView(folder, self.top, has_overlay=self.sandboxes.bubblewrap.has_overlay, layers=self.layers)
        home, farms_own = user_home(program.env), self.sandboxes.hidden
        host = HostFiles(view, program.env, self._users_home, farms_own, self.attempt.worker_env.user)
        host.show_system()
        for path in _TEMPORARY:
            view.make_private(path)
        self._refuse_whole(self.top, "the step's directory", "run farm in a folder of the project's own")
        self._refuse_another_users_directory()
        view.show(self.top, "write" if self.may_write else "read")
        granted = []
        for key, paths in (("write", self.grants.write), ("read", self.grants.read)):
            for path in (self._granted(key, it) for it in paths):
                view.show(path, "write" if key == "write" else "read")
                granted.append(path)
        self._protect_farm(view, granted)
        if not view.may_be_planted(home):  # a step's `env` may put it in the checkout
            view.make_home(home)
        for hidden in (*farms_own, self._users_home):
            view.hide(hidden)
        others = (path for it in (self.cli, program.services) if it for path in it.programs)
        host.show_the_rest([Path(program.argv[0]), *others], granted)
        if self.attempt.order.files and self.attempt.order.files.setup:
            homes.take_over_virtual_environments(view, program.env, granted)
        for name, writable in self.files.items():
            view.show(Path(name), "write" if writable else "read")
        self.sandboxes.bubblewrap.prepare(view)
        return view

    def _protect_farm(self, view: FileView, granted: list[Path]) -> None:
        """It may be installed in the project's own environment, and imports more of itself as it goes."""
        for place in filter(view.may_be_planted, (it.resolve() for it in self.sandboxes.hidden)):
            if place.exists():
                view.hold_in_place(place)  # or the next program would find it under another name
        for place in _OWN_FOLDERS:
            if self.may_write and view.may_be_planted(place) and place not in granted:
                view.hold_in_place(place)
                view.show(place)
                self.attempt.note(f"[farm] The sandbox can only read {place}, since farm itself is installed there.")

    @property
    def _users_home(self) -> Path:
        return user_home(self.attempt.worker_env.offered)

    def _granted(self, key: str, written: str) -> Path:
        path = self._users_home / written[2:] if f"{written}/".startswith("~/") else Path(written)
        if not path.exists():
            cause = f"`sandbox.{key}` names {written}, which this worker's host does not have"
            raise LaunchFailure(f"could not be started: {cause}", retryable=False)
        self._refuse_whole(path, f"`sandbox.{key}`", "name the folders in it that the step needs")
        return path

    def _refuse_another_users_directory(self) -> None:
        """Root has no privilege in a sandbox, so it would be denied at every turn."""
        if self.may_write and self.sandboxes.bubblewrap.as_root and (owner := self.top.stat().st_uid) != 0:
            cause = f"{self.top} belongs to user {owner}, and in a sandbox root can change only its own files"
            remedy = "run farm as that user, or use `farm submit`"
            raise LaunchFailure(f"could not be started: {cause}; {remedy}", retryable=False)

    def _refuse_whole(self, path: Path, what: str, remedy: str) -> None:
        real = Path(os.path.realpath(path))
        for own in (self._users_home, *_TEMPORARY):
            if Path(os.path.realpath(own)).is_relative_to(real):
                cause = f"{what} holds all of {own}, and a sandbox has one of its own"
                raise LaunchFailure(f"could not be started: {cause}; {remedy}", retryable=False)

    def _conversations(self) -> Path:
        order = self.attempt.order
        folder = conversations_in(self.sandboxes.farm_home, order.run, order.step.id)
        if not folder.exists():
            for above in (folder.parents[1], folder.parent):
                make_traversable(above)
            folder.mkdir(mode=0o700, exist_ok=True)
            give_to_user(folder, self.attempt.worker_env.user)
        return folder
