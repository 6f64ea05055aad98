"""`farm serve`, `worker` and `flower`: each is one of the farm's processes, in the foreground."""

import logging
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import DEFAULT_SLOTS, NoSandbox, Slots, seconds_of
from farm.core import startup
from farm.core.errors import FarmError
from farm.core.logs import start_logging

if TYPE_CHECKING:
    from farm.core.settings import Settings

_API_PORT = 8765
_FLOWER_PORT = 5555

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on; 0.0.0.0 for all.")]


def serve(
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="P", help=f"By default {_API_PORT}, or any free one for the local farm."
        ),
    ] = None,
    fd: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the coordinator and its API, on the servers of FARM_DATABASE_URL and FARM_REDIS_URL or the local farm's."""
    from farm.client.address import url_file
    from farm.client.local import control
    from farm.coordinator.services import Config, Services
    from farm.core.home import home_of, token_of
    from farm.core.settings import read_settings
    from farm.server.retention import Policy
    from farm.server.serve import serve

    settings = read_settings()
    database_url, redis_url = settings.database_url, settings.redis_url
    if bool(database_url) != bool(redis_url):
        raise FarmError("set both FARM_DATABASE_URL and FARM_REDIS_URL for your own servers, or neither for local ones")
    if settings.has_granted_token:
        raise FarmError("FARM_TOKEN is from `farm token create`, and here it would become the owner's; unset it")
    start_logging(settings.log_format)
    with ExitStack() as stack:
        if fd is None:
            listener = _listen(host, (_API_PORT if database_url else 0) if port is None else port)
        else:
            listener = socket.socket(fileno=fd)
        url = _url_of(listener)
        token = token_of(settings)
        if not database_url or not redis_url:
            stack.enter_context(control.keep_alive(settings, url))
            farm = control.ensure_running(settings, coordinator=False)
            database_url, redis_url, token = farm.database_url, farm.redis_url, farm.token
        notify_url = str(settings.notify_url) if settings.notify_url else None
        services = Services(Config(database_url, redis_url, home_of(settings), settings.lease_seconds, notify_url))
        if settings.database_url and fd is None:
            url_file(settings).write_text(url)
        token_is = "FARM_TOKEN" if settings.token else f"in {home_of(settings) / 'token'}"
        logging.getLogger("farm").info("the API is at %s, and its token is %s", url, token_is)
        policy = Policy(settings.retention_days, settings.days_for_failed_work)
        serve(services, listener, token, policy, str(settings.public_url or "") or None)


def worker(
    name: Annotated[str | None, typer.Option(metavar="W", help="By default the host's name.")] = None,
    slots: Slots = DEFAULT_SLOTS,
    label: Annotated[
        list[str] | None, typer.Option(metavar="L", help="Offer this label to steps that ask for it. May be repeated.")
    ] = None,
    pass_env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Let steps see this variable. May be repeated.")
    ] = None,
    step_user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run steps as this user, apart from the worker. Needs root.")
    ] = None,
    no_sandbox: NoSandbox = False,
    exit_when_idle: Annotated[
        str | None, typer.Option(metavar="T", help="Exit with 0 after so long with nothing to do (90, 90s, 10m).")
    ] = None,
    sandbox_on_demand: Annotated[bool, typer.Option(hidden=True)] = False,  # for the local farm's
) -> None:
    """Run a worker. SIGTERM or Ctrl-C drains it, and a second one hands its attempts back at once."""
    from farm.core.home import home_of
    from farm.core.settings import read_settings
    from farm.tasks.snapshot_client import SnapshotClient
    from farm.tasks.worker import serve_farm
    from farm.worker.step_user import StepUser

    if name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise FarmError(f"--name {name!r}: a worker's name is up to 64 letters, digits, dots, dashes and underscores")
    if unprintable := [it for it in label or () if not it.strip() or not it.isprintable()]:
        raise FarmError(f"--label {unprintable[0]!r}: a label is printable text")
    if (idle_seconds := seconds_of(exit_when_idle, "--exit-when-idle")) < 1:
        raise FarmError(f"--exit-when-idle {exit_when_idle!r} leaves no time to take a step; give at least 1s")
    user = None if step_user is None else StepUser.named(step_user)
    settings = read_settings()
    start_logging(settings.log_format)
    with _redis_of(settings) as redis_url:
        code = serve_farm(
            home_of(settings),
            redis_url,
            SnapshotClient.find(settings),
            user=user,
            name=name,
            slots=slots,
            labels=label or (),
            pass_env=pass_env or (),
            sandbox="off" if no_sandbox or not settings.sandbox else "on demand" if sandbox_on_demand else "check",
            task_events=settings.task_events,
            exit_when_idle=idle_seconds,
        )
    raise typer.Exit(code)


def flower(
    host: Host = "127.0.0.1", port: Annotated[int, typer.Option(min=1, max=65535, metavar="P")] = _FLOWER_PORT
) -> None:
    """Run Flower. Sign in as `farm`, with the farm's token as the password."""
    from farm.client.address import find_coordinator
    from farm.core.home import token_of
    from farm.core.settings import read_settings
    from farm.tasks.flower import USER, serve_flower

    settings = read_settings()
    start_logging(settings.log_format)
    with _redis_of(settings) as redis_url:
        password_is = "FARM_TOKEN" if settings.token else "the file `token` in FARM_HOME"
        logging.getLogger("farm").info(
            "Flower is at http://%s:%d; sign in as %s with %s", host, port, USER, password_is
        )
        password = token_of(settings) if settings.redis_url else find_coordinator(settings).token
        startup.finish()
        serve_flower(redis_url, password, host, port)


@contextmanager
def _redis_of(settings: "Settings") -> Iterator[str]:
    from farm.client.address import find_redis
    from farm.client.local import control

    with ExitStack() as stack:
        if not settings.redis_url and not settings.url and not settings.database_url:
            stack.enter_context(control.keep_alive(settings))
        yield find_redis(settings)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FarmError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port") from None


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
