"""The worker's side of a guardian: the process that runs a slot's programs and holds the lease's deadline."""

import math
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from farm.core.directories import remove_tree
from farm.worker.failures import Failure, Interrupted, LaunchFailure, PastBound
from farm.worker.processes import guardian_process
from farm.worker.processes.bounds import BoundsWatch, WorkersBounds
from farm.worker.processes.cgroups import Cgroup, Cgroups, kills_for_memory, refused_forks
from farm.worker.processes.guardian_process import CONTROL, EXTEND, KILL, TERMINATE, Message
from farm.worker.processes.launcher import Exit, Launcher, Program
from farm.worker.processes.pipes import Listener, Pipes
from farm.worker.step_user import StepUser

# A guardian that has not reported this long after its tree should have ended is frozen.
_OVERDUE_SECONDS = guardian_process.GRACE_SECONDS + guardian_process.PATIENCE_SECONDS + 10


class _Process:
    """A running guardian."""

    def __init__(self, cgroups: Cgroups | None) -> None:
        self.cgroup = cgroups.make() if cgroups else None
        doors = [self.cgroup.door("pids"), cgroups.home.door("pids")] if cgroups and self.cgroup else []
        self.requests, their_requests = socket.socketpair()
        self.requests.setblocking(True)
        their_requests.setblocking(True)
        their_controls, self.controls = os.pipe()
        os.set_blocking(self.controls, False)
        fds = (their_requests.fileno(), their_controls)
        try:
            self.child = subprocess.Popen(
                [sys.executable, "-IS", "-Xutf8", guardian_process.__file__, *map(str, fds), *doors],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                pass_fds=fds,
                start_new_session=True,
            )
        except OSError:
            self.requests.close()
            os.close(self.controls)
            if self.cgroup:
                self.cgroup.remove()
            raise
        finally:
            their_requests.close()
            os.close(their_controls)
        self.kills, self.refused_forks = kills_for_memory(self.cgroup), refused_forks(self.cgroup)

    def close(self) -> None:
        """Hang up, at which the guardian kills what it runs and exits."""
        self.requests.close()
        os.close(self.controls)
        try:
            self.child.wait(_OVERDUE_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill_session()
            self.child.wait()
        self.kills.close()
        self.refused_forks.close()
        if self.cgroup:
            self.cgroup.remove()

    def kill_session(self) -> None:
        """Do a dead or frozen guardian's work, as far as its processes can still be told from others."""
        import psutil

        for _ in range(100):
            found = set()
            for process in psutil.process_iter():
                with suppress(psutil.Error, OSError):
                    if os.getsid(process.pid) == self.child.pid and process.status() != psutil.STATUS_ZOMBIE:
                        found |= {process, *process.children(recursive=True)}
            if not found:
                return
            for process in found:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(guardian_process.RECHECK_SECONDS)


class Guardian:
    """One for each slot. Its process starts when first needed, and again if it has died or been retired."""

    def __init__(self, user: StepUser | None = None, bounds: WorkersBounds | None = None) -> None:
        self.user, self.bounds = user, bounds or WorkersBounds()
        self._process: _Process | None = None
        self._launcher: PlainLauncher | None = None
        self._in_use = threading.Lock()
        self._serial = 0
        self._used_at = 0.0

    @contextmanager
    def launcher(self, deadline: float) -> Iterator["PlainLauncher"]:
        """Cover one attempt, whose processes die at `deadline` on the monotonic clock."""
        self._launcher = launcher = PlainLauncher(self, deadline)
        try:
            yield launcher
        finally:
            self._launcher, self._used_at = None, time.monotonic()
            launcher.remove_files()

    def retire_if_idle_for(self, seconds: float) -> None:
        """From any thread. It never waits for a program."""
        if self._process and time.monotonic() - self._used_at >= seconds and self._in_use.acquire(blocking=False):
            try:
                if self._launcher is None:
                    self._retire()
            finally:
                self._in_use.release()

    def close(self) -> None:
        if launcher := self._launcher:
            launcher.abort()
        with self._in_use:
            self._retire()

    @contextmanager
    def _borrow(self) -> Iterator[tuple[_Process, int]]:
        with self._in_use:
            if self._process and self._process.child.poll() is not None:
                self._retire()
            self._process = self._process or _Process(self.bounds.cgroups)
            self._serial += 1
            try:
                yield self._process, self._serial
            except Interrupted:
                raise
            except BaseException:
                self._retire()  # which ends the tree, whatever state the exchange was left in
                raise

    def _retire(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


class PlainLauncher:
    """A `Launcher` that runs programs on the host, under a guardian. Any thread may `extend` or `abort`, at no wait."""

    def __init__(self, guardian: Guardian, deadline: float) -> None:
        self._guardian = guardian
        self._deadline = deadline
        self._aborted_at = math.inf
        self._running: tuple[_Process, int] | None = None
        self._lock = threading.RLock()  # re-entrant, so that a signal handler may abort
        self._files: list[str] = []
        self.files: dict[str, bool] = {}

    def extend(self, deadline: float) -> None:
        with self._lock:
            if time.monotonic() < self._deadline < deadline:
                self._deadline = deadline
                self._tell(EXTEND)

    def abort(self, gently: bool = False) -> None:
        with self._lock:
            self._aborted_at = min(self._aborted_at, time.monotonic())
            self._tell(TERMINATE if gently else KILL)

    def check(self) -> None:
        with self._lock:
            if time.monotonic() >= min(self._deadline, self._aborted_at):
                raise Interrupted

    def cleanup_window(self, deadline: float) -> AbstractContextManager[Launcher]:
        return self._guardian.launcher(deadline)

    def write_file(
        self, data: bytes, suffix: str = "", *, trusted: bool = False, alone: bool = False, writable: bool = False
    ) -> str:
        if folder := tempfile.mkdtemp(prefix="farm-") if alone else None:
            self._files.append(folder)
            Path(folder).chmod(0o711)
        fd, path = tempfile.mkstemp(suffix, "farm-", folder)
        self._files.append(path)
        if not trusted:
            self.files[path] = writable
        try:
            while data:  # every step writes one, and a file object would double the system calls
                data = data[os.write(fd, data) :]
            if (user := self._guardian.user) and not trusted:
                os.fchown(fd, user.uid, user.gid)
        finally:
            os.close(fd)
        return path

    def remove_files(self) -> None:
        self.files.clear()
        while self._files:
            try:
                (path := Path(self._files.pop())).unlink()
            except OSError:  # the step may have put anything in its place
                remove_tree(path)

    def run(self, program: Program, listener: Listener) -> Exit:
        if program.services:
            return program.services.run(program, listener, self.run, None)
        self.check()
        guardian, cgroups, cgroup = self._guardian, self._guardian.bounds.cgroups, None
        with ExitStack() as stack, guardian._borrow() as (process, serial):
            forks = process.refused_forks
            if cgroups and program.bounds.memory:
                cgroup = cgroups.make(program.bounds.memory)
                stack.callback(cgroup.remove)
                forks = stack.enter_context(closing(refused_forks(cgroup)))
            watch = BoundsWatch(program.bounds, cgroup, process.child.pid, guardian.user, guardian.bounds)
            kills, refusals = process.kills.read(), forks.read()
            try:
                report = self._converse(process, serial, program, listener, watch, cgroup)
            finally:
                with self._lock:
                    self._running = None
            watch.end()
            if cgroups and forks.read() > refusals:
                most = f"{cgroups.processes:,} processes and threads"
                report["shortage"] = f"it was refused more than {most}, which FARM_STEP_PROCESSES sets"
            elif process.kills.read() > kills or (cgroup and cgroup.has_lost_a_process):
                report["shortage"] = "the kernel killed a process for lack of memory while it ran"
            if report.get("survivors"):
                self._guardian._retire()  # or the next program would be blamed for them
        if report.pop("expired", False):
            self.abort()  # an extension that came too late for the guardian must not count here
        self.check()
        if watch.breach:
            raise PastBound(watch.breach)
        if "code" not in report:
            cause = report.get("refusal") or f"{report['filename']}: {os.strerror(report['errno'])}"
            raise LaunchFailure(f"could not be started: {cause}")
        return Exit(**report)

    def _converse(
        self,
        process: _Process,
        serial: int,
        program: Program,
        listener: Listener,
        watch: BoundsWatch,
        cgroup: Cgroup | None,
    ) -> Message:
        pipes = Pipes(listener, process.requests.fileno())
        try:
            pipes.open()
            with self._lock:
                self._running = (process, serial)
                self.check()
                request = {"serial": serial, "deadline": self._deadline, "time_limit": program.time_limit}
            launch: Message = {"argv": list(program.argv), "env": dict(program.env), "cwd": str(program.cwd)}
            if (user := self._guardian.user) and not program.trusted:
                launch["user"] = (user.uid, user.gid, user.groups)
            launch |= {"files": self._files, "passed": len(program.passed_fds)}
            if cgroup:
                launch["doors"] = list({cgroup.door(it) for it in cgroup.folders})
                launch["files"] = [*self._files, *map(str, cgroup.folders.values())]
            with _surviving(process):
                guardian_process.send(process.requests, request | launch, [*program.passed_fds, *pipes.far_ends])
            pipes.close_far_ends()
            stopped = self._pump(process, pipes, listener, watch, time.monotonic() + program.time_limit)
            with _surviving(process):
                report, _ = guardian_process.receive(process.requests)
            pipes.drain()
            return report | {"stopped": stopped}
        finally:
            pipes.close()

    def _pump(self, process: _Process, pipes: Pipes, listener: Listener, watch: BoundsWatch, limit: float) -> bool:
        """Serve the pipes until the guardian reports, and say whether the listener had the program stopped."""
        stopped_at = math.inf
        while True:
            listener.attend()
            if time.monotonic() >= watch.look_at:
                watch.look()
                if watch.breach:
                    limit = time.monotonic()
                    with self._lock:
                        self._tell(KILL)
            now = time.monotonic()
            if stopped_at > now >= listener.stop_at:
                stopped_at = now
                with self._lock:
                    self._tell(TERMINATE if listener.stops_gently else KILL)
            wake_at = min(listener.attend_at, watch.look_at, listener.stop_at if stopped_at > now else math.inf)
            if pipes.exchange(min(_OVERDUE_SECONDS, max(0, wake_at - now))):
                return stopped_at <= now
            if now > min(limit, stopped_at, self._deadline, self._aborted_at) + _OVERDUE_SECONDS:
                process.kill_session()

    def _tell(self, control: int) -> None:
        if self._running:
            process, serial = self._running
            with suppress(OSError):  # the guardian is dead or frozen, which the pump finds out
                os.write(process.controls, CONTROL.pack(serial, control, self._deadline))


@contextmanager
def _surviving(process: _Process) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        process.kill_session()
        raise Failure("the guardian of the step's processes died, so they were ended") from None
