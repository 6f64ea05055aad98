"""`farm serve`: the coordinator in this process, and its API in a child. Neither outlives the other."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.process import BaseProcess

import uvloop

from farm.coordinator.election import LEAST_PATIENCE_MS, Coordinator
from farm.coordinator.jobs.runner import Pause
from farm.coordinator.pull_request_step import add_pull_request_jobs
from farm.coordinator.services import Config, Services
from farm.coordinator.triggers.jobs import add_trigger_jobs
from farm.core import memory, startup
from farm.core.errors import FarmError, NotLeading
from farm.core.logs import start_logging
from farm.core.settings import read_settings
from farm.core.tracing import wants_traces
from farm.server.alerts import add_alert_job
from farm.server.link import Link
from farm.server.retention import Policy, Retention
from farm.server.run_report import EndReports
from farm.server.run_watch import RunWatch
from farm.tickets.service import TicketService

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_STOP_SECONDS = 3
_PING_SECONDS = 2
_STARTING_SECONDS = 120
_PR_SET_PDEATHSIG = 1
_FORKS = sys.platform == "linux"  # which shares what has been imported; macOS's own libraries do not survive it
_SAFE_PATH = ("PYTHONSAFEPATH", "for farm's API")  # or a new interpreter would import a `pickle.py` of the user's


def serve(services: Services, listener: socket.socket, token: str, policy: Policy, public_url: str | None) -> None:
    """Call it before any thread has started."""
    memory.share_heaps()
    services.database.dispose()  # the child must share no connection
    services.redis.connection_pool.disconnect()
    ours, theirs = socket.socketpair()
    start = multiprocessing.get_context("fork") if _FORKS else multiprocessing.get_context("spawn")
    api = start.Process(target=_serve_api, args=(ours, services.config, listener, theirs, token, policy, public_url))
    os.environ.setdefault(*_SAFE_PATH)
    with listener, theirs:
        api.start()
    _restore_environment()
    try:
        with ours:
            was_told_to_stop = uvloop.run(_coordinate(services, api, ours, policy, public_url))
    finally:
        api.join(_STOP_SECONDS)
        status = api.exitcode
        api.kill()
    if status and -status not in _STOP_SIGNALS and not was_told_to_stop:
        raise FarmError(f"the API's process ended with status {status}, so the coordinator stops; start it again")


def _serve_api(
    other_end: socket.socket,
    config: Config,
    listener: socket.socket,
    line: socket.socket,
    token: str,
    policy: Policy,
    public_url: str | None,
) -> None:
    other_end.close()
    _restore_environment()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":  # frozen or hung, it would not see the link end, and would keep the port
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    from farm.server.api_process import serve_api

    start_logging(read_settings().log_format)
    uvloop.run(serve_api(config, listener, line, token, policy, public_url))


def _restore_environment() -> None:
    """Git's filters and hooks may be Python scripts that import what lies beside them."""
    if _SAFE_PATH in os.environ.items():
        del os.environ[_SAFE_PATH[0]]


async def _coordinate(
    services: Services, api: BaseProcess, line: socket.socket, policy: Policy, public_url: str | None
) -> bool:
    """Until the API's process has gone. Says whether that was on purpose."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(_: object = None) -> None:
        stopping.set()
        api.terminate()
        loop.call_later(_STOP_SECONDS, api.kill)

    for stop_signal in _STOP_SIGNALS:
        loop.add_signal_handler(stop_signal, stop)
    link = Link(services.config.lease_seconds)
    coordinator = _assemble(services, link, policy, public_url)
    coordinating = asyncio.create_task(asyncio.to_thread(coordinator.run))
    coordinating.add_done_callback(stop)
    watching = asyncio.create_task(_end_if_silent(api, link, max(services.lease_ms, LEAST_PATIENCE_MS) / 1000))
    try:
        await link.serve(line)
    finally:
        was_told_to_stop = stopping.is_set()
        watching.cancel()
        coordinator.stop()
    await coordinating
    return was_told_to_stop


def _assemble(services: Services, link: Link, policy: Policy, public_url: str | None) -> Coordinator:
    services.on_statuses = lambda running: link.tell(RunWatch.note, running)
    services.on_term_end = lambda: link.tell(RunWatch.clear)
    services.jobs.repeat("memory", _give_back_memory)
    add_trigger_jobs(services)
    add_alert_job(services)
    tickets = TicketService(services, public_url)
    add_pull_request_jobs(services, tickets.trackers)
    retention = Retention(services, tickets.walks, policy)
    link.offer(services, services.leader, services.jobs, services.counters, retention, retention.collector)
    link.offer(tickets, tickets.walks, tickets.branch_poller, EndReports(services.just_ended, services.logs))
    coordinator = Coordinator(services, [tickets.open_walks])
    startup.finish()
    if wants_traces(os.environ):
        from farm.traces.sender import add_traces

        add_traces(services)
    return coordinator


async def _end_if_silent(api: BaseProcess, link: Link, seconds: float) -> None:
    """A leader whose API hangs would keep the lead, and serve nobody. Only this process's waking seconds count."""
    silent_for = seconds - _STARTING_SECONDS

    async def ping() -> None:
        nonlocal silent_for
        with suppress(NotLeading):  # a refusal is a sign of life too
            await link.ask(Link.ping)
        silent_for = 0

    pinging = asyncio.create_task(ping())
    while silent_for < seconds:
        await asyncio.sleep(_PING_SECONDS)
        silent_for += _PING_SECONDS
        if pinging.done():
            pinging = asyncio.create_task(ping())
    logger.error("the API's process does not answer, and is ended")
    api.kill()


def _give_back_memory() -> Pause:
    memory.give_back()
    return Pause(10)
