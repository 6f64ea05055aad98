"""The loop that keeps a local farm's programs running. Other threads say what is wanted; only this one acts."""

import json
import logging
import os
import signal
import threading
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from farm.client.local import sockets
from farm.client.local.layout import replace_text, trim_log
from farm.client.local.processes import RecordedProcess
from farm.client.local.programs import FarmConfig, Programs, stop_programs
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.protocol import WITHOUT_REDIS

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.5

_ROUND_SECONDS = 5.0
_FIRST_ROUND_SECONDS = 0.5  # Runs that were live at the last stop are waiting for a worker.
_PROBE_SECONDS = 10
_SILENCE_SECONDS = 120


class Supervisor:
    def __init__(self, config: FarmConfig, lock: int) -> None:
        self.config = config
        self.layout = config.layout
        self.programs = Programs(config)
        self.kept_workers = self.layout.count_of_kept_workers()  # None until `up` has asked for a number
        self.coordinator_wanted = False
        self.worker_wanted = False
        self.stopping: str | None = None
        self._lock = lock
        self._wake = threading.Event()
        self._need_lock = threading.Lock()
        self._last_needed = time.monotonic()

    @property
    def worker_count(self) -> int:
        return int(self.worker_wanted) if self.kept_workers is None else self.kept_workers

    def keep_workers(self, count: int) -> None:
        replace_text(self.layout.kept_workers, json.dumps({"workers": count}))
        self.kept_workers = count

    def leader(self, timeout: float) -> str | None:
        """The address of the coordinator that leads. A standby does not call itself ready."""
        own = [self.programs.coordinator_url] if self.programs.coordinator.running else []
        urls = own + self.layout.foreground_coordinators()
        for url in urls:
            status, body = http_get(url, "/readyz", timeout)
            if status == HTTPStatus.OK or WITHOUT_REDIS.encode() in body:
                return url
        return None

    def read_api(self, url: str, path: str, timeout: float = _PROBE_SECONDS) -> Any:
        """The document, or None if there is none to be had now."""
        status, body = http_get(url, path, timeout, {"Authorization": f"Bearer {self.config.token}"})
        return json.loads(body) if status == HTTPStatus.OK else None

    def wake(self) -> None:
        self._wake.set()

    def stop(self, reason: str) -> None:
        self.stopping = reason  # A signal handler calls this, so it takes no lock.

    def note_need(self, ago: float = 0) -> bool:
        """Put off the idle stop. False if it is too late."""
        with self._need_lock:
            self._last_needed = max(self._last_needed, time.monotonic() - ago)
            return self.stopping is None

    def is_unneeded_for(self, seconds: float) -> bool:
        return time.monotonic() - self._last_needed >= seconds

    def stop_if_unneeded_for(self, seconds: float) -> None:
        with self._need_lock:
            if self.is_unneeded_for(seconds):
                self.stop("there is no work")

    def run(self) -> None:
        myself = RecordedProcess(self.layout.record("supervisor"))
        myself.adopt(os.getpid())
        stop_programs(self.layout)  # those of a supervisor that was killed
        self.programs.reserve_port()
        try:
            while self.stopping is None and self._has_home():
                self._wake.clear()
                self._reconcile()
                self._wake.wait(_TICK_SECONDS)
        finally:
            self.stopping = self.stopping or "it cannot go on"
            if self._has_home():
                self.layout.remove_socket()
                logger.info("stopping: %s", self.stopping)
                stop_programs(self.layout)
            else:
                self._abandon()
            for child in self._children():
                child.wait(5)  # leaves no zombie

    def _reconcile(self) -> None:
        programs = self.programs
        for server in programs.servers:
            server.keep_running()
        if not all(server.running for server in programs.servers):
            return
        count = self.worker_count
        if self.coordinator_wanted:
            programs.coordinator.keep_running()
        for worker in programs.workers(count):
            worker.keep_running()
        for worker in programs.workers_past(count):
            worker.retire()
        if self.kept_workers is not None:
            programs.flower.keep_running()

    def _has_home(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(self.layout.lock.stat(), os.fstat(self._lock))
        return False

    def _abandon(self) -> None:
        """The home was deleted, and its path may be a new farm's by now: end at once, and write nothing there."""
        for child in self._children():
            # Postgres's immediate shutdown also ends its children and frees its shared memory.
            child.send(signal.SIGQUIT if child is self.programs.database.process else signal.SIGKILL)
        if not self.layout.root.exists():
            for folder in (self.layout.root, self.programs.database.socket_folder, self.programs.broker.socket_folder):
                sockets.unlink(folder)

    def _children(self) -> list[RecordedProcess]:
        return [program.process for program in self.programs.all() if program.process.is_child]


class Monitor(threading.Thread):
    """The slow rounds: is there work, does it need a worker, and do logs and sockets need care?"""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(daemon=True)
        self._supervisor = supervisor
        self._round = _FIRST_ROUND_SECONDS

    def run(self) -> None:
        while True:
            time.sleep(min(self._round, self._supervisor.config.idle_seconds / 4))
            if self._supervisor.stopping:
                return
            try:
                self._follow_work()
                self._tidy()
            except (FarmError, OSError) as error:
                logger.warning("%s", error)

    def _follow_work(self) -> None:
        supervisor = self._supervisor
        period = supervisor.config.idle_seconds
        url = supervisor.leader(_PROBE_SECONDS)
        activity = supervisor.read_api(url, "/api/activity") if url else None
        if activity:
            self._round = _ROUND_SECONDS
            supervisor.note_need(ago=0 if activity["live_runs"] else activity["idle_seconds"])
            if url and activity["submitted_runs"] and not supervisor.worker_wanted:
                # These runs are from before a restart, or came by FARM_URL. A worker of the user's own will do.
                workers = supervisor.read_api(url, "/api/workers")
                supervisor.worker_wanted |= workers is not None and all(worker["run"] for worker in workers)
        elif supervisor.coordinator_wanted:
            period += _SILENCE_SECONDS  # It may have work, and be restarting.
        if supervisor.layout.keepalives():
            supervisor.note_need()
        if not supervisor.is_unneeded_for(period):
            return
        if url and activity and (activity["busy_walks"] or self._has_triggers(url) or self._has_workflows(url)):
            supervisor.note_need()
        supervisor.stop_if_unneeded_for(period)

    def _has_triggers(self, url: str) -> bool:
        """In doubt it has, since a schedule that stops does so in silence."""
        flows = self._supervisor.read_api(url, "/api/flows")
        return flows is None or any(flow["triggers"] or flow["waiting_events"] for flow in flows)

    def _has_workflows(self, url: str) -> bool:
        workflows = self._supervisor.read_api(url, "/api/workflows")
        return workflows is None or bool(workflows)

    def _tidy(self) -> None:
        layout, programs = self._supervisor.layout, self._supervisor.programs
        for log in layout.logs.glob("*.log"):
            trim_log(log, limits.LOCAL_LOG_BYTES)
        # Systems clear old files out of /tmp, where the links are.
        for server in (programs.database, programs.broker):
            if server.pid is not None and not self._supervisor.stopping:
                sockets.link(server.socket_folder)


def http_get(url: str, path: str, timeout: float, headers: dict[str, str] | None = None) -> tuple[int | None, bytes]:
    """No status if nothing answers."""
    with suppress(OSError, HTTPException), closing(HTTPConnection(urlsplit(url).netloc, timeout=timeout)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    return None, b""
