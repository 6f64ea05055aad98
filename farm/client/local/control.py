"""How commands find the local farm, and start it when it is not running.

Every command passes through here, so it imports little, and a running farm costs one exchange with its supervisor.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from farm.client.local import sockets
from farm.client.local.builds import ensure_builds
from farm.client.local.layout import Layout, end_of_log, try_lock
from farm.core import limits
from farm.core.disk import hold_reserve, room_in
from farm.core.errors import FarmError
from farm.core.home import cache_of, home_of, owners_token_of

if TYPE_CHECKING:
    from farm.core.settings import Settings

IDLE_SECONDS = 600.0
_PATIENCE_SECONDS = 180  # longer than the supervisor's own, since its answer names the cause
_STARTS = 3
_ROOM_TO_START = 2 * limits.MIB


@dataclass(frozen=True)
class LocalFarm:
    url: str
    token: str = field(repr=False)
    redis_url: str
    database_url: str
    flower_url: str | None
    workers: int
    lease_seconds: float


def ensure_running(settings: "Settings", *, coordinator: bool = True) -> LocalFarm:
    """Return once the API answers. With `coordinator=False` only Postgres and Redis are sure to, and not `url`."""
    return _ask(settings, {"need": "api" if coordinator else "servers"})


def find_running(settings: "Settings") -> LocalFarm | None:
    """As `ensure_running`, but None where that would start the farm or fail."""
    try:
        reply = _exchange(Layout(home_of(settings)), {"need": "api"})
    except OSError:
        return None
    return LocalFarm(**reply) if reply and "error" not in reply else None


def ensure_worker(settings: "Settings") -> None:
    """Have one worker started, unless `up` set their number. It does not wait for the worker."""
    _ask(settings, {"need": "worker"})


def explain_lack_of_workers(settings: "Settings") -> str | None:
    """None if `up` has asked for none, so that the user must start one."""
    layout = Layout(home_of(settings))
    starting = f"the local farm is starting a worker; if that lasts, see its log in {layout.logs}"
    return None if layout.count_of_kept_workers() == 0 else starting


def bring_up(settings: "Settings", workers: int | None) -> LocalFarm:
    """Return once the workers serve and Flower answers. With no number: those that run already, or one."""
    return _ask(settings, {"need": "everything", "workers": workers})


def is_running(settings: "Settings") -> bool:
    """False from the moment that it begins to stop. A farm that crashed counts: nobody meant it to stop."""
    return Layout(home_of(settings)).control_socket.exists()


def keep_alive(settings: "Settings", coordinator_url: str = "") -> AbstractContextManager[None]:
    """Keep the farm from its idle stop. To offer it a coordinator, enter this before `ensure_running`.

    The supervisor starts no coordinator while one is on offer, and gives commands whichever one leads.
    """
    return Layout(home_of(settings)).keep_alive(coordinator_url)


def _ask(settings: "Settings", request: dict[str, Any]) -> LocalFarm:
    layout = Layout(home_of(settings))
    try:
        reply = _reply_to(request, settings, layout)
    except TimeoutError:
        raise FarmError(
            f"the local farm's supervisor does not answer. Run `farm down` and try again. {_supervisor_log(layout)}"
        ) from None
    except OSError as error:
        raise FarmError(f"cannot start the local farm in {layout.home}: {error}") from None
    if "error" in reply:
        raise FarmError(reply["error"])
    farm = LocalFarm(**reply)
    if settings.token and settings.token != farm.token and not settings.has_granted_token:
        raise FarmError(
            "the local farm is running with another token than FARM_TOKEN. "
            "Unset FARM_TOKEN, or run `farm down` so that the farm starts again with it."
        )
    return farm


def _reply_to(request: dict[str, Any], settings: "Settings", layout: Layout) -> dict[str, Any]:
    if (reply := _exchange(layout, request)) is not None:
        return reply
    bin = ensure_builds(cache_of(settings))  # here, where the user sees its progress
    _make_room_to_start(layout)
    starts = 0
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (reply := _exchange(layout, request)) is None:
        layout.create()
        with layout.lock.open("ab") as lock:
            if try_lock(lock):
                if starts == _STARTS:
                    raise FarmError(f"the local farm's supervisor did not start. {_supervisor_log(layout)}")
                _start_supervisor(settings, layout, bin, lock)
                starts += 1
                continue
        # The lock's owner is about to listen, or is stopping the farm.
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
    return reply


def _make_room_to_start(layout: Layout) -> None:
    """Or `farm gc` could not free a full disk."""
    reserve = layout.root / "reserve"
    if room_in(layout.home).free < _ROOM_TO_START:
        reserve.unlink(missing_ok=True)
    if (room := room_in(layout.home)).free < _ROOM_TO_START:
        raise FarmError(f"cannot start the local farm: the disk of {layout.home} has {room}; free a little of it")
    layout.create()
    hold_reserve(reserve, 2 * _ROOM_TO_START)


def _exchange(layout: Layout, request: dict[str, Any]) -> dict[str, Any] | None:
    """None if there is no supervisor, or one that hangs up because it is stopping."""
    if not layout.control_socket.exists():
        return None
    sockets.link(layout.root)  # which also checks that the link is not another user's
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        try:
            connection.connect(layout.socket_address)
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as replies:
                line = replies.readline()
        except (FileNotFoundError, ConnectionError, BlockingIOError):
            return None
    return json.loads(line) if line else None


def _start_supervisor(settings: "Settings", layout: Layout, bin: Path, lock: IO[bytes]) -> None:
    """Hand it the lock and a socket that already listens, so that there is no moment for a second one to start."""
    config = {
        "home": str(layout.home),
        "bin": str(bin),
        "cache": str(cache_of(settings)),
        "token": owners_token_of(settings),
        "lease_seconds": settings.lease_seconds,
        "task_events": settings.task_events,
        "idle_seconds": IDLE_SECONDS,
    }
    if settings.sandbox:
        layout.no_sandbox.unlink(missing_ok=True)
    else:
        layout.no_sandbox.touch()
    sockets.link(layout.root)
    layout.control_socket.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, layout.log("supervisor").open("ab") as log:
        listener.bind(layout.socket_address)
        listener.listen(socket.SOMAXCONN)
        inherited = (lock.fileno(), listener.fileno())
        subprocess.run(  # It forks, and this child ends at once.
            [sys.executable, "-P", "-m", "farm.client.local.daemon", *map(str, inherited)],
            input=json.dumps(config).encode(),
            stdout=log,
            stderr=log,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name not in ("PWD", "OLDPWD")},
            pass_fds=inherited,
            start_new_session=True,
        )


def _supervisor_log(layout: Layout) -> str:
    return end_of_log(layout.log("supervisor"))
