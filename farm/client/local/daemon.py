"""The supervisor's process, and its answers to commands.

It is run as `daemon LOCK_FD SOCKET_FD`, with what it is to run as JSON on stdin.
"""

import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from farm.client.local.control import LocalFarm
from farm.client.local.layout import Layout, loopback_url
from farm.client.local.programs import FarmConfig, Program
from farm.client.local.supervisor import Monitor, Supervisor, http_get
from farm.core.errors import FarmError

_PATIENCE_SECONDS = 150


class Stopping(Exception):
    """The command gets no answer, and so starts the next supervisor."""


class ControlServer(threading.Thread):
    """Answers commands: one line of JSON each way, sent once what the command needs is there."""

    def __init__(self, supervisor: Supervisor, listener: socket.socket) -> None:
        super().__init__(daemon=True)
        self._supervisor = supervisor
        self._listener = listener
        self._ever_ready = False

    def run(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # out of descriptors, until other commands have their answers
                time.sleep(0.1)
            else:
                threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        with suppress(Stopping, ConnectionError), connection, connection.makefile("rb") as requests:
            if not (line := requests.readline()):
                return
            try:
                reply = asdict(ControlHandler(self._supervisor).provide(json.loads(line)))
                self._ever_ready = True
            except (FarmError, OSError) as error:
                reply = {"error": f"the local farm could not start: {error}"}
            connection.sendall(json.dumps(reply).encode() + b"\n")
            if not self._ever_ready:  # Nobody relies on it, and the next command may bring a better environment.
                self._supervisor.stop("it could not start")


class ControlHandler:
    """One command's wait."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._programs = supervisor.programs
        self._began = time.monotonic()

    def provide(self, request: dict[str, Any]) -> LocalFarm:
        supervisor, programs, need = self._supervisor, self._programs, request["need"]
        self._note_need()
        if need == "worker":
            supervisor.worker_wanted = True
            supervisor.wake()
        elif need == "everything":
            count = request["workers"]
            supervisor.keep_workers(max(supervisor.worker_count, 1) if count is None else count)
            supervisor.wake()

        self._await(lambda: [server for server in programs.servers if not server.running])
        url = programs.coordinator_url if need == "servers" else self._await_leader()
        if need == "everything":
            self._await(lambda: self._workers_not_serving(url))
            self._await(lambda: [] if self._flower_answers() else [programs.flower])
        return LocalFarm(
            url=url,
            token=supervisor.config.token,
            redis_url=programs.broker.url,
            database_url=programs.database.url,
            flower_url=loopback_url(programs.flower_port) if programs.flower.running else None,
            workers=supervisor.worker_count,
            lease_seconds=supervisor.config.lease_seconds,
        )

    def _await_leader(self) -> str:
        supervisor = self._supervisor
        while (url := supervisor.leader(self._timeout)) is None:
            foreground = supervisor.layout.foreground_coordinators()
            if not foreground:
                supervisor.coordinator_wanted = True
            elif self._waited > _PATIENCE_SECONDS:
                raise FarmError(f"`farm serve` at {foreground[0]} is not ready. See what it printed, or end it.")
            self._pause([self._programs.coordinator, *self._programs.servers])
        self._note_need()
        return url

    def _workers_not_serving(self, url: str) -> list[Program]:
        listed = self._supervisor.read_api(url, "/api/workers", self._timeout) or []
        serving = {worker["name"] for worker in listed if worker["state"] in ("serving", "sick")}
        workers = self._programs.workers(self._supervisor.worker_count)
        return [worker for worker in workers if not (worker.running and worker.name in serving)]

    def _flower_answers(self) -> bool:
        pid, port = self._programs.flower.process.pid, self._programs.flower_port
        # Its port was free a moment ago, but the user must not be sent to type the token into another program.
        with suppress(psutil.Error):
            if pid and any(item.laddr and item.laddr.port == port for item in psutil.Process(pid).net_connections()):
                return http_get(loopback_url(port), "/", self._timeout)[0] is not None
        return False

    def _await(self, unready: Callable[[], list[Program]]) -> None:
        while programs := unready():
            self._pause(programs)
        self._note_need()

    def _pause(self, awaited: list[Program]) -> None:
        self._note_need()
        for program in awaited:
            # A program that was already running when the command came is owed a fresh start first.
            if program.failure and program.failure.launched_at >= self._began:
                raise FarmError(program.failure.message)
            program.hurry()
        if self._waited > _PATIENCE_SECONDS:
            late = awaited[0]
            raise FarmError(f"{late.name} is not ready after {_PATIENCE_SECONDS} s. {late.last_words}")
        self._supervisor.wake()
        time.sleep(0.03)

    def _note_need(self) -> None:
        if not self._supervisor.note_need():
            raise Stopping

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._began

    @property
    def _timeout(self) -> float:
        """Short at first, to notice a death; longer later, to suit a slow machine."""
        return 1 + self._waited / 4


def main() -> None:
    lock, listener = map(int, sys.argv[1:])
    given = json.load(sys.stdin)
    if os.fork():  # so that it is no child of a command or of a program that uses the client
        os._exit(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

    home, bin, cache = (Path(given.pop(name)) for name in ("home", "bin", "cache"))
    config = FarmConfig(layout=Layout(home), bin=bin, cache=cache, **given)
    supervisor = Supervisor(config, lock)
    # Catching a signal also undoes a shell's `nohup` or `&`, which children would inherit.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, lambda *_: supervisor.stop("asked to"))
    ControlServer(supervisor, socket.socket(fileno=listener)).start()
    Monitor(supervisor).start()
    supervisor.run()


if __name__ == "__main__":
    main()
