"""A worker's life: it starts for the farm or for one `farm run`, announces itself, serves, and drains or quits."""

import logging
import math
import os
import secrets
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from redis import RedisError

from farm.adapters.agents.kind import AGENTS
from farm.core import memory, startup
from farm.core.directories import temporary_folder
from farm.core.errors import FarmError
from farm.core.home import home_of
from farm.core.installation import stop_searching
from farm.core.model.messages import WorkerIdentity
from farm.core.model.roster import Needs, Worker, queue_of_attached_run, queue_of_worker
from farm.core.redis_client import StickyPool, connect
from farm.core.settings import read_settings
from farm.git.command import find_git
from farm.leases import Claimant
from farm.tasks.app import make_app
from farm.tasks.attempt import AttemptRunner
from farm.tasks.consumer import Consumer
from farm.tasks.heartbeat import Heartbeat
from farm.tasks.home_tidier import HomeTidier
from farm.tasks.idleness import Idleness
from farm.tasks.presence import ANNOUNCE_SECONDS, Presence
from farm.tasks.report_sender import ReportSender
from farm.tasks.sandbox_support import Readiness, SandboxMode, SandboxSupport
from farm.tasks.transport import await_notice
from farm.worker.checkouts.pool import CheckoutPool, lasting_id, own_directory
from farm.worker.health import Health
from farm.worker.processes.bounds import WorkersBounds
from farm.worker.processes.cgroups import Cgroups, NoCgroups, processes_to_spare
from farm.worker.step_user import StepUser
from farm.worker.variables import WorkerEnvironment
from farm.worker.workspace import UserDirectory, Workspaces

if TYPE_CHECKING:  # `farm run` has no snapshots, and starts sooner without an HTTP client
    from farm.tasks.snapshot_client import SnapshotClient

logger = logging.getLogger(__name__)

_QUIT_SECONDS = 3
_POLL_SECONDS = 0.1
_RETIRE_SECONDS = 3
_RUNS_ASKED_AFTER = 200  # at once


def serve_farm(
    home: Path,
    redis_url: str,
    snapshots: "SnapshotClient | None",
    *,
    user: StepUser | None,
    name: str | None,
    slots: int,
    labels: Sequence[str],
    pass_env: Sequence[str],
    sandbox: SandboxMode,
    task_events: bool,
    exit_when_idle: float,
) -> int:
    if snapshots:
        git = Path(find_git())
        if user:
            user.require_reach(git, "put a git that it may run first on the PATH")
        snapshots.greet()
    else:
        logger.warning("without FARM_URL and FARM_TOKEN, this worker takes only steps with `checkout: none`")
    with own_directory(home, name, user) as directory:
        pool = CheckoutPool(directory, user) if snapshots else None
        identity = Worker(
            id=lasting_id(directory),
            name=directory.name,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=slots,
            labels=tuple(sorted(set(labels))),
            checkouts=str(pool.directory) if pool else None,
        )
        worker_env = WorkerEnvironment(whole=False, pass_env=tuple(pass_env), user=user)
        workspaces = Workspaces((directory / "scratch").resolve(), pool)
        worker = WorkerProcess(identity, workspaces, worker_env, snapshots, redis_url, sandbox, task_events=task_events)
        return worker.serve(exit_when_idle)


def serve_one_run(run: str, redis_url: str, *, slots: int, sandbox: SandboxMode, task_events: bool) -> int:
    """Serves in this directory until stdin ends, which it does with the command that started this process."""
    identity = Worker(
        id=secrets.token_hex(8), name=f"run-{run}", host=socket.gethostname(), pid=os.getpid(), slots=slots, run=run
    )
    here = UserDirectory(Path.cwd().resolve(), run, home_of(read_settings()), command=os.getppid())
    with temporary_folder() as scratch, closing(here):
        workspaces = Workspaces(scratch.resolve(), user_directory=here)
        worker_env = WorkerEnvironment(whole=True, agents_directory=here.path if sandbox == "sandboxed" else None)
        worker = WorkerProcess(identity, workspaces, worker_env, None, redis_url, sandbox, task_events=task_events)
        if sandbox == "sandboxed":
            stop_searching(here.path)  # the steps' variables have been taken by now

        def quit_with_parent() -> None:
            os.read(sys.stdin.fileno(), 1)
            worker.quit()

        threading.Thread(target=quit_with_parent, daemon=True).start()
        return worker.serve()


class WorkerProcess:
    def __init__(
        self,
        identity: Worker,
        workspaces: Workspaces,
        worker_env: WorkerEnvironment,
        snapshots: "SnapshotClient | None",
        redis_url: str,
        sandbox: SandboxMode,
        *,
        task_events: bool,
    ) -> None:
        settings, cgroups, no_cgroups = read_settings(), None, None
        processes = processes_to_spare(settings.step_processes)
        try:
            cgroups = Cgroups.claim(processes)
        except NoCgroups as cause:
            no_cgroups = str(cause)
        bounds = WorkersBounds(cgroups, processes, settings.step_disk_gb and settings.step_disk_gb * 10**9)
        self._announced = identity.model_copy(update={"state": "connecting", "no_cgroups": no_cgroups})
        self._redis = connect(redis_url)
        self._redis.connection_pool = StickyPool(self._redis.connection_pool)  # type: ignore[assignment]
        self._presence = Presence(self._redis)
        self._report_sender = ReportSender(self._redis, workspaces.scratch)
        # A hung connection must be given up while there is still time to renew through another.
        self._heartbeat = Heartbeat(Claimant(connect(redis_url, timeout=1)), self._report_sender.resend)
        holder = WorkerIdentity(id=identity.id, name=identity.name)
        store_for = partial(snapshots.store_for, self._presence, self._give_up) if snapshots else None
        claimant = Claimant(self._redis)
        self._sandbox_mode = sandbox
        self._sandbox = SandboxSupport(workspaces.scratch, home_of(settings), worker_env.user)
        self._health = None if identity.run else Health(workspaces, worker_env.user, self._wake, bounds)
        self._tidier = HomeTidier(home_of(settings), settings)
        self._slots = AttemptRunner(
            identity.slots,
            holder,
            workspaces,
            worker_env,
            claimant,
            self._heartbeat,
            self._report_sender,
            store_for,
            self._sandbox.sandboxes if sandbox != "off" else None,
            self._health,
            bounds,
        )
        self._wanted: set[Needs] = set()
        self._variables = worker_env.offered
        run = identity.run
        self._queues = {queue_of_attached_run(run)} if run else {queue_of_worker(identity.id), Needs().queue}
        app = make_app(redis_url, task_events=task_events)
        self._consumer = Consumer(app, f"{identity.name}@{identity.host}", self._slots, self._queues, self._wake)
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe to use in a signal handler
        self._draining = False
        self._leaving = False  # of its own accord, which drains it too
        self._ready_at = 0.0  # when it last became able to take more
        self._quit_by: float | None = None
        self._broken = False
        self._refusal: str | None = None
        self._pool = workspaces.pool

    def drain(self) -> None:
        """Takes no more attempts, and exits once the running ones are acknowledged. Asked twice, it quits."""
        if self._draining:
            self.quit()
        self._draining = True
        self._wake()

    def quit(self) -> None:
        """Hands the running attempts back, and exits."""
        self._draining = True
        self._quit_by = self._quit_by or time.monotonic() + _QUIT_SECONDS
        self._wake()

    def serve(self, exit_when_idle: float = math.inf) -> int:
        """Returns the process's exit code."""
        signal.signal(signal.SIGTERM, lambda *_: self.drain())
        signal.signal(signal.SIGINT, lambda *_: self.drain())
        signal.signal(signal.SIGQUIT, lambda *_: self.quit())
        startup.finish()
        memory.share_heaps()
        loops = self._consumer.run, self._heartbeat.run, self._report_sender.run, self._listen, self._retire_guardians
        for loop in loops:
            self._start(loop)
        self._start(self._tidier.run)
        if self._pool:
            self._start(self._pool.tidy)
        if self._sandbox_mode == "check":
            self._sandbox.look_soon(self._wake, install=False)
        idleness = Idleness(exit_when_idle, self._pool.only_copies if self._pool else list)
        self._announce()
        while not self._finished(idleness):
            with suppress(Empty):
                self._wakeups.get(timeout=_POLL_SECONDS if self._takes_no_more else ANNOUNCE_SECONDS)
            self._leave_if_idle(idleness)
            self._announce(stays_for=idleness.stays_for)
        self._announce(stopped=True)
        # Nobody else consumes the queue of a `farm run`, and its user is waiting.
        self._consumer.stop(hastily=self._announced.run is not None)
        self._slots.close()
        if self._refusal:
            raise FarmError(self._refusal)
        return int(self._broken)

    def _give_up(self, cause: str) -> None:
        self._refusal = cause
        self.quit()

    def _wake(self) -> None:
        self._wakeups.put(None)

    def _start(self, loop: Callable[[], object]) -> None:
        def vital() -> None:
            try:
                loop()
            finally:
                # A worker that is missing a part must not look healthy. Whatever runs it starts another.
                self._broken |= self._announced.state != "stopped"
                self.quit()

        threading.Thread(target=vital, name=loop.__qualname__, daemon=True).start()

    @property
    def _takes_no_more(self) -> bool:
        return self._draining or self._leaving

    def _leave_if_idle(self, idleness: Idleness) -> None:
        """A worker that was started for some waiting steps must have had its chance to take them."""
        is_active = self._slots.busy or self._sandbox.is_looking or not self._report_sender.all_acknowledged()
        idleness.interrupt(time.monotonic() if is_active else max(self._slots.last_used_at, self._ready_at))
        if not self._takes_no_more and idleness.has_lasted():
            logger.info("worker %s has had nothing to do for a while, and leaves", self._announced.name)
            self._leaving = True

    def _finished(self, idleness: Idleness) -> bool:
        if self._quit_by:
            self._heartbeat.give_up_all("worker_stopped")
            return time.monotonic() > self._quit_by or (not self._slots.busy and self._report_sender.all_sent())
        is_idle = self._consumer.takes_nothing and not self._slots.busy
        is_done = self._announced.state == "draining" and is_idle and self._report_sender.all_acknowledged()
        return is_done and (self._draining or idleness.may_leave())  # an attempt may have come at the last moment

    def _announce(self, *, stopped: bool = False, stays_for: str | None = None) -> None:
        before = self._announced
        sickness = self._health.sickness if self._health else None
        state = "draining" if self._takes_no_more else "serving" if self._consumer.connected else "connecting"
        state = "sick" if sickness and state == "serving" else state
        sought = {*AGENTS.names(), *(cli for needs in self._wanted for cli in needs.clis)}
        clis = tuple(sorted(cli for cli in sought if shutil.which(cli)))
        secrets = tuple(sorted({name for needs in self._wanted for name in needs.secrets if self._variables.get(name)}))
        held = self._pool.some_held() if self._pool else ()
        news: dict[str, object] = {"state": "stopped" if stopped else state, "clis": clis, "secrets": secrets}
        news["environments"] = self._pool.environments.families() if self._pool else ()
        news["sandbox"], news["sandbox_problem"] = self._sandbox_readiness()
        asked = (*(self._pool.asks_after() if self._pool and sickness else ()), *self._tidier.asks_after)
        troubles = {"sickness": sickness, "expiring": self._tidier.expiring, "stays_for": stays_for}
        troubles["asks_after"] = asked[:_RUNS_ASKED_AFTER]
        self._announced = now = before.model_copy(update=news | {"busy": self._slots.busy, "held": held} | troubles)
        if now.state != before.state:
            level, why = (logging.WARNING, f": {sickness}") if now.state == "sick" else (logging.INFO, "")
            logger.log(level, "worker %s is %s%s", now.name, now.state, why)
        new_queues = set() if now.run else {needs.queue for needs in self._wanted if now.meets(needs)} - self._queues
        self._queues |= new_queues
        if new_queues or (before.state, now.state) == ("connecting", "serving"):
            self._ready_at = time.monotonic()
        self._consumer.consume_only(set() if self._takes_no_more or sickness else self._queues)
        with suppress(RedisError):
            wanted = set(self._presence.announce(now, changed=any(getattr(before, key) != news[key] for key in news)))
            if not wanted <= self._wanted:
                self._wake()
            self._wanted = wanted
        if self._health:
            self._health.note_withdrawn(bool(sickness) and self._consumer.consumes_nothing)

    def _sandbox_readiness(self) -> Readiness:
        if self._sandbox_mode == "off":
            return Readiness("off")
        could_take_one = not self._announced.run and any(
            self._announced.meets(replace(needs, sandbox=False)) for needs in self._wanted if needs.sandbox
        )
        if could_take_one or self._sandbox_mode == "sandboxed":
            self._sandbox.look_soon(self._wake)
        return self._sandbox.readiness

    def _retire_guardians(self) -> None:
        """On a thread of its own, since a frozen guardian takes long to end."""
        while True:
            time.sleep(_RETIRE_SECONDS)
            self._slots.retire_idle_guardians()
            if self._health:
                self._health.recover()

    def _listen(self) -> None:
        while True:
            try:
                notice = await_notice(self._redis, self._announced.id, seconds=2)
            except RedisError:
                time.sleep(_POLL_SECONDS)
                continue
            if notice is None:
                continue
            for token, size in notice.log_sizes.items():
                self._report_sender.on_log_received(token, size)
            for token, news in notice.news.items():
                self._report_sender.on_news(token, news)
            for token in notice.acknowledged:
                self._heartbeat.drop(token)
                self._report_sender.on_acknowledged(token)
            if notice.known:
                self._tidier.hear(notice.known)
            if self._pool:
                self._pool.release(notice.ended)
                self._pool.hear(notice.known)
            if notice.refusal:
                self._give_up(f"the coordinator refuses this worker: {notice.refusal}")
            if notice.look_again:
                self._heartbeat.renew_now()
                self._wake()
