"""The process that serves the API and the pages, so that no request takes the interpreter from the leader's loop."""

import asyncio
import os
import signal
import socket
import warnings
from typing import NoReturn

import uvicorn
from pydantic.warnings import UnsupportedFieldAttributeWarning

from farm.coordinator.services import Config
from farm.core import memory, startup
from farm.server.app import make_http_app
from farm.server.link import Link
from farm.server.pauses import RefuseAfterPause
from farm.server.retention import Policy
from farm.server.services import ApiServices

_GIVE_BACK_SECONDS = 10


async def serve_api(
    config: Config, listener: socket.socket, line: socket.socket, token: str, policy: Policy, public_url: str | None
) -> None:
    """Until SIGTERM or SIGINT."""
    link = Link(config.lease_seconds)
    services = ApiServices(config, link)
    link.offer(link, services.runs)
    options = uvicorn.Config(
        RefuseAfterPause(make_http_app(services, token, policy, public_url), config.lease_seconds),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,  # those who wait for a run ask again
    )
    server = uvicorn.Server(options)
    # FastAPI hides this warning about its own doing, but not for models that are built at their first use.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    for stop_signal in (signal.SIGTERM, signal.SIGINT):  # Uvicorn raises it again once it has stopped
        signal.signal(stop_signal, server.handle_exit)
    startup.finish()
    tasks = [asyncio.create_task(_live_with(link, line)), asyncio.create_task(_give_back_memory())]
    await server.serve([listener])
    services.evaluator.close()
    for task in tasks:
        task.cancel()


async def _live_with(link: Link, line: socket.socket) -> NoReturn:
    await link.serve(line)
    os._exit(1)  # the coordinator was killed, and whatever starts it again needs the port


async def _give_back_memory() -> NoReturn:
    while True:
        await asyncio.sleep(_GIVE_BACK_SECONDS)
        memory.give_back()
