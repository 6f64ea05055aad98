"""`farm serve`: the coordinator on a thread, and its API on the main one."""

import os
import signal
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from pydantic.warnings import UnsupportedFieldAttributeWarning

from farm.coordinator.election import Coordinator
from farm.coordinator.jobs.runner import Pause
from farm.coordinator.pull_request_step import add_pull_request_jobs
from farm.coordinator.services import Services
from farm.coordinator.triggers.jobs import add_trigger_jobs
from farm.core import memory, startup
from farm.core.tracing import wants_traces
from farm.server.alerts import add_alert_job
from farm.server.app import make_http_app
from farm.server.pauses import RefuseAfterPause
from farm.server.retention import Policy, Retention
from farm.tickets.service import TicketService


def serve(services: Services, listener: socket.socket, token: str, policy: Policy, public_url: str | None) -> None:
    memory.share_heaps()
    services.jobs.repeat("memory", _give_back_memory)
    add_trigger_jobs(services)
    add_alert_job(services)
    tickets = TicketService(services, public_url)
    add_pull_request_jobs(services, tickets.trackers)
    retention = Retention(services, tickets.walks, policy)
    coordinator = Coordinator(services, [tickets.open_walks])
    config = uvicorn.Config(
        RefuseAfterPause(make_http_app(services, tickets, token, retention, public_url), services.lease_ms / 1000),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,  # those who wait for a run ask again
    )
    server = uvicorn.Server(config)
    # FastAPI hides this warning about its own doing, but not for models that are built at their first use.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)

    def exit_soon(*_: object) -> None:
        server.should_exit = True

    # Uvicorn raises the signal again once it has stopped, and the coordinator must stop before the process does.
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, exit_soon)
    startup.finish()
    if wants_traces(os.environ):
        from farm.traces.sender import add_traces

        add_traces(services)
    with ThreadPoolExecutor(1, thread_name_prefix="coordinator") as thread:
        coordinating = thread.submit(coordinator.run)
        coordinating.add_done_callback(exit_soon)
        try:
            server.run([listener])
        finally:
            coordinator.stop()
        coordinating.result()


def _give_back_memory() -> Pause:
    memory.give_back()
    return Pause(10)
