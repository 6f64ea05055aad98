"""`farm serve`: the coordinator on a thread, and its API on the main one."""

import signal
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from pydantic.warnings import UnsupportedFieldAttributeWarning

from farm.coordinator.election import Coordinator
from farm.coordinator.pull_request_step import add_pull_request_jobs
from farm.coordinator.services import Services
from farm.coordinator.triggers.jobs import add_trigger_jobs
from farm.core import startup
from farm.server.app import make_http_app
from farm.server.pauses import RefuseAfterPause
from farm.tickets.service import TicketService


def serve(
    services: Services, listener: socket.socket, token: str, retention_days: float, public_url: str | None
) -> None:
    add_trigger_jobs(services)
    tickets = TicketService(services, public_url)
    add_pull_request_jobs(services, tickets.trackers)
    coordinator = Coordinator(services, [tickets.open_walks])
    config = uvicorn.Config(
        RefuseAfterPause(make_http_app(services, tickets, token, retention_days, public_url), services.lease_ms / 1000),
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
    with ThreadPoolExecutor(1, thread_name_prefix="coordinator") as thread:
        coordinating = thread.submit(coordinator.run)
        coordinating.add_done_callback(exit_soon)
        try:
            server.run([listener])
        finally:
            coordinator.stop()
        coordinating.result()
