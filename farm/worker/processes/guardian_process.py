"""The guardian's own process: starts one program at a time, and ends everything that the program started.

It is run as a script by `python -IS`, so it imports the standard library alone. Since it runs one program at a time
and adopts orphans, every descendant that it has belongs to that program.

The worker asks for a program on the `requests` socket, and is answered there once the whole tree is gone. Meanwhile
any of its threads may write to the `controls` pipe. The end of the socket means that the worker has died.
"""

import marshal
import math
import os
import select
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any

LINGER_SECONDS = 0.25  # for what a program leaves running to end by itself
GRACE_SECONDS = 1.0  # between SIGTERM and SIGKILL
PATIENCE_SECONDS = 10.0  # for SIGKILL to work; it never does on another user's process
RECHECK_SECONDS = 0.05

CONTROL = struct.Struct("=QBd")  # the request's serial number, one of the three below, and a new deadline
EXTEND, TERMINATE, KILL = range(3)

_LENGTH = struct.Struct("=Q")
_ADOPTS_ORPHANS = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)

Message = dict[str, Any]


def send(channel: socket.socket, message: Message, fds: list[int]) -> None:
    body = marshal.dumps(message)
    data = _LENGTH.pack(len(body)) + body
    sent = socket.send_fds(channel, [data], fds) if fds else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def receive(channel: socket.socket) -> tuple[Message, list[int]]:
    data, fds, _, _ = socket.recv_fds(channel, 65536, 7)
    while len(data) < _LENGTH.size or len(data) < _LENGTH.size + _LENGTH.unpack_from(data)[0]:
        if not (more := channel.recv(1 << 20)):
            raise ConnectionResetError
        data += more
    return marshal.loads(data[_LENGTH.size :]), fds


def _descendants() -> dict[int, int]:
    """The process group of each process below this one."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            _state, parent, group = stat.read().rpartition(b")")[2].split()[:3]
            children.setdefault(int(parent), []).append((int(name), int(group)))
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        for pid, group_id in children.pop(parents.pop(), ()):
            found[pid] = group_id
            parents.append(pid)
    return found


def _enter_cgroup(door: str) -> None:
    with open(door, "wb", buffering=0) as file:  # noqa: PTH123
        file.write(b"0")


def _spawn_apart(request: Message, fds: list[int], passed: list[int], heeded: tuple[int, ...]) -> int:
    """As another user, or in a cgroup of its own, neither of which `posix_spawn` can do."""
    import subprocess

    def prepare() -> None:
        for door in request.get("doors", ()):
            _enter_cgroup(door)
        if user:
            os.setgroups(user[2])
            os.setgid(user[1])
            os.setuid(user[0])
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)

    if user := request.get("user"):
        for fd in fds:
            os.fchown(fd, user[0], user[1])  # or the program could not open /dev/stdout
    try:
        child = subprocess.Popen(
            request["argv"],
            env=request["env"],
            cwd=request["cwd"],
            stdout=fds[0],
            stderr=fds[1],
            stdin=fds[2] if fds[2:] else None,
            pass_fds=passed,
            process_group=0,
            preexec_fn=prepare,
        )
    except subprocess.SubprocessError:
        raise ValueError("the system refused it the step's user or its cgroup") from None
    child.returncode = 0  # so that only the tree reaps it
    return child.pid


class _Tree:
    """A program and all that it starts."""

    def __init__(self, request: Message, fds: list[int]) -> None:
        self.code: int | None = None
        passed, fds = fds[: request["passed"]], fds[request["passed"] :]
        # A sandbox, or a starter of services, must outlast the SIGTERM that is meant for the step's program.
        heeded = () if passed else _IGNORED
        if passed:
            request["env"]["PASSED_FDS"] = " ".join(map(str, passed))
        for fd in passed:
            os.set_inheritable(fd, True)
        if "user" in request or "doors" in request:
            self._leader = _spawn_apart(request, fds, passed, heeded)
            return
        os.chdir(request["cwd"])
        try:
            self._leader = os.posix_spawn(
                request["argv"][0],
                request["argv"],
                request["env"],
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for fd, target in zip(fds, (1, 2, 0), strict=False)],
                setpgroup=0,
                setsigdef=heeded,
            )
        finally:
            os.chdir("/")

    def reap(self) -> bool:
        """Collect the dead, and say whether anything still lives."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._leader and self.code is None:
                    self.code = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return not _ADOPTS_ORPHANS and self.signal(0)
        return True

    def signal(self, number: int) -> bool:
        targets = {-self._leader}
        if _ADOPTS_ORPHANS:
            # By group, which a process cannot outrun by forking.
            targets = {pid if group == os.getpgrp() else -group for pid, group in _descendants().items()}
        reached = False
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)
                reached = True
        return reached


class _Supervisor:
    def __init__(self, requests: socket.socket, controls: int) -> None:
        self._requests = requests
        self._controls = controls
        self._child_died, wakeup = os.pipe()
        for fd in (requests.fileno(), controls):
            os.set_inheritable(fd, False)
        for fd in (controls, wakeup):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._events = select.poll()
        for fd in (requests.fileno(), controls, self._child_died):
            self._events.register(fd, select.POLLIN)
        self._serial = 0
        self._deadline = self._terminate_at = self._kill_at = math.inf

    def serve(self) -> None:
        files: list[str] = []
        try:
            while True:
                request, fds = receive(self._requests)
                files = request["files"]
                send(self._requests, self._run(request, fds), [])
        except ConnectionError:
            for path in reversed(files):  # a folder comes before its file
                with suppress(OSError):
                    (os.rmdir if os.path.isdir(path) else os.unlink)(path)  # noqa: PTH112

    def _run(self, request: Message, fds: list[int]) -> Message:
        self._serial, self._deadline = request["serial"], request["deadline"]
        self._terminate_at = self._kill_at = math.inf
        try:
            for fd in fds:
                os.set_inheritable(fd, False)
            now = self._read_controls()
            if now >= min(self._deadline, self._terminate_at, self._kill_at):
                return {"code": -signal.SIGKILL, "expired": now >= self._deadline}
            tree = _Tree(request, fds)
        except OSError as error:
            return {"errno": error.errno, "filename": error.filename}
        except ValueError as error:
            return {"refusal": str(error)}
        finally:
            for fd in fds:
                os.close(fd)
        try:
            report = self._supervise(tree, now + request["time_limit"])
        finally:
            survivors = self._kill(tree)
        return report | {"code": -signal.SIGKILL if tree.code is None else tree.code, "survivors": survivors}

    def _supervise(self, tree: _Tree, limit: float) -> Message:
        """Wait until the tree has ended, or it is time to kill it."""
        terminated = False
        while tree.reap():
            now = self._read_controls()
            if now >= min(self._deadline, limit, self._kill_at):
                return {"expired": now >= self._deadline, "timed_out": now >= limit and tree.code is None}
            if not terminated:
                if tree.code is not None:
                    self._terminate_at = min(self._terminate_at, now + LINGER_SECONDS)
                if now >= self._terminate_at:
                    tree.signal(signal.SIGTERM)
                    terminated, self._kill_at = True, now + GRACE_SECONDS
            # Orphans that were not adopted send no SIGCHLD.
            longest = 3600 if _ADOPTS_ORPHANS or tree.code is None else RECHECK_SECONDS
            wake_at = min(self._deadline, limit, self._kill_at if terminated else self._terminate_at, now + longest)
            for fd, _ in self._events.poll(max(0, wake_at - time.monotonic()) * 1000):
                if fd == self._requests.fileno():
                    raise ConnectionResetError
                if fd == self._child_died:
                    os.read(fd, 4096)
        return {}

    def _read_controls(self) -> float:
        """Take in what the worker has said, and return a time before which nothing said is left unread."""
        now = time.monotonic()
        with suppress(BlockingIOError):
            while data := os.read(self._controls, CONTROL.size * 256):
                for serial, control, deadline in CONTROL.iter_unpack(data):
                    if serial != self._serial:
                        continue
                    if control == EXTEND:
                        self._deadline = max(self._deadline, deadline)
                    elif control == TERMINATE:
                        self._terminate_at = now
                    else:
                        self._kill_at = now
        return now

    def _kill(self, tree: _Tree) -> bool:
        """Kill the tree, and say whether any of it survived."""
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        while tree.reap():
            if time.monotonic() > give_up_at:
                return True
            tree.signal(signal.SIGKILL)
            if select.select([self._child_died], [], [], RECHECK_SECONDS)[0]:
                os.read(self._child_died, 4096)
        return False


def main() -> None:
    # A signal meant for the worker must not leave its step unguarded: the guardian ends when the worker does.
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if _ADOPTS_ORPHANS:
        import ctypes

        if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
            sys.exit("farm: this kernel does not let the guardian adopt orphans")
    requests, controls, *doors = sys.argv[1:]  # into the slot's cgroup, which its programs inherit, and out again
    if doors:
        _enter_cgroup(doors[0])
    _Supervisor(socket.socket(fileno=int(requests)), int(controls)).serve()
    if doors:
        with suppress(OSError):
            _enter_cgroup(doors[1])
            os.rmdir(os.path.dirname(doors[0]))  # noqa: PTH106, PTH120


if __name__ == "__main__":
    main()
