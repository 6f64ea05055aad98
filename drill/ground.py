"""The farm that is drilled: its own Postgres and Redis, two coordinators and three workers, all in one directory."""

import secrets
import signal
import socket
import subprocess
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

from drill.disks import Disk, Shortage
from drill.failover import RedisPair
from drill.ledger import Ledger
from drill.members import FARM, Member, environment
from drill.relay import Relay
from drill.waiting import until, within
from drill.witness import Witness
from farm.client.api import Api
from farm.client.local import sockets
from farm.client.local.builds import ensure_builds
from farm.client.local.servers import Postgres
from farm.core.errors import FarmError
from farm.core.home import cache_of
from farm.core.model.flow import Flow
from farm.core.model.submission import Submission
from farm.core.settings import Settings, read_settings

LEASE_SECONDS = 3
WORKERS = ("w1", "w2", "w3")
COORDINATORS = "coordinators"  # the name of the disk that they share

_SLOTS = 6
_WORKERS_MEGABYTES = 256


class Ground:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.ledger = Ledger(directory / "ledger")
        self.cache = cache_of(read_settings())
        (directory / "empty").mkdir()
        self.environment = environment(directory / "empty", self.cache)
        programs = ensure_builds(self.cache)
        self.postgres, self.redis = Postgres(programs, directory / "postgres"), RedisPair(programs, directory / "redis")
        self.coordinators: dict[str, Member] = {}  # by address
        self.workers: dict[str, Member] = {}
        self.relays: dict[str, Relay] = {}
        self.disks: dict[str, Disk] = {}
        self.keeps_files = True  # those of the disks, once they are unmounted
        self.runs: list[str] = []  # those that the farm said it had taken
        self._token = secrets.token_hex(24)
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep_members_running)
        self._stack = ExitStack()
        self._http = self._stack.enter_context(httpx.Client(trust_env=False, verify=False, timeout=5))
        self.witness = Witness(self.ledger)
        self._stack.callback(self.witness.close)
        self._ports = [self._reserve_port() for _ in range(2)]
        self._url = ",".join(f"http://127.0.0.1:{port}" for port in self._ports)
        self.remote = Api(Settings(url=self._url, token=self._token))

    @property
    def members(self) -> list[Member]:
        return [*self.workers.values(), *self.coordinators.values()]

    def mount_disks(self, runs: int) -> None:
        """Before `start`. Raises `NoDisk`."""
        sizes = {COORDINATORS: 128 + runs // 10} | dict.fromkeys(WORKERS, _WORKERS_MEGABYTES)
        self._stack.callback(self._unmount_disks)
        for name, megabytes in sizes.items():
            self.disks[name] = Disk(self.directory / name, megabytes)

    def start(self) -> None:
        for server in (self.postgres, self.redis):
            self._stack.callback(server.stop)
            server.start()
        self._start_coordinators()
        self._start_workers()
        self._keeper.start()

    def close(self) -> None:
        with self._stack:  # or an error here would leave servers and mounts behind
            self.stop_members()
            for process in self.step_processes() + self.orphans():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.remote.close()

    def stop_members(self) -> None:
        self._closing.set()
        if self._keeper.is_alive():
            self._keeper.join()
        for worker in self.workers.values():
            worker.stop(signal.SIGQUIT)
        for coordinator in self.coordinators.values():
            coordinator.stop(signal.SIGTERM)

    def submit(self, flow: Flow) -> str:
        submission = Submission(flow=flow)
        self.ledger.open(submission.id)
        run = until("a coordinator to take a run", lambda: self.remote.submit(submission))
        self.runs.append(run)
        return run

    def leader(self) -> Member:
        def leading() -> Member | None:
            return next((it for url, it in self.coordinators.items() if self._answers(f"{url}/readyz")), None)

        return until("a coordinator to lead", leading)

    def another_leads(self, leader: Member) -> bool:
        return any(self._answers(f"{url}/readyz") for url, it in self.coordinators.items() if it is not leader)

    def await_worker(self, worker: Member) -> None:
        def serving() -> bool:
            return any(it.pid == worker.pid and it.state == "serving" for it in self.remote.workers())

        until(f"{worker.name} to serve", serving)

    def shortages(self) -> list[Shortage]:
        return [shortage for disk in self.disks.values() for shortage in disk.shortages]

    def logs(self) -> list[Path]:
        """The members' and the attempts'."""
        return [*(it.log for it in self.members), *(self._home_of(COORDINATORS) / "logs").glob("*/*.log")]

    def step_processes(self, among: Iterable[psutil.Process] | None = None) -> list[psutil.Process]:
        """Every process of a step names this drill's ledger among its arguments."""
        ledger = str(self.ledger.directory)
        return [it for it in (psutil.process_iter() if among is None else among) if ledger in _command_of(it)]

    def orphans(self) -> list[psutil.Process]:
        """What is still alive of the processes that a member had when it was killed or stopped."""
        return [process for member in self.members for process in member.offspring if _is_alive(process)]

    def leftovers(self, patience: float = 10 * LEASE_SECONDS) -> list[str]:
        """Stops the farm. Steps' processes must be gone before that, and all others after it."""
        within(patience, lambda: not self.step_processes())
        left = _describe(self.step_processes())
        self.stop_members()
        within(patience, lambda: not self.orphans())
        return sorted(left | _describe(self.orphans()))

    def _unmount_disks(self) -> None:
        for disk in self.disks.values():
            disk.unmount(keep_files=self.keeps_files)

    def _home_of(self, disk: str) -> Path:
        return self.directory / disk / "home"

    def _start_coordinators(self) -> None:
        settings = {
            "FARM_HOME": str(self._home_of(COORDINATORS)),
            "FARM_DATABASE_URL": self.postgres.url,
            "FARM_REDIS_URL": self.redis.url,
            "FARM_TOKEN": self._token,
            "FARM_LEASE_SECONDS": str(LEASE_SECONDS),
        }
        for number, (url, port) in enumerate(zip(self._url.split(","), self._ports, strict=True), 1):
            self.coordinators[url] = self._member(f"c{number}", ["serve", "--port", str(port)], settings)
        self.leader()

    def _start_workers(self) -> None:
        token = self._make_worker_token()
        sockets.link(self.directory)
        self._stack.callback(sockets.unlink, self.directory)
        for name in WORKERS:
            relay = Relay(sockets.short_name(self.directory) / f"{name}.sock", str(self.redis.path))
            self._stack.callback(relay.close)
            settings = {
                "FARM_HOME": str(self._home_of(name)),
                "FARM_URL": self._url,
                "FARM_TOKEN": token,
                "FARM_REDIS_URL": relay.url,
                "DRILL_WORKER": name,
            }
            arguments = ["worker", "--name", name, "--slots", str(_SLOTS), "--pass-env", "DRILL_WORKER"]
            self.relays[name], self.workers[name] = relay, self._member(name, arguments, settings)
        for worker in self.workers.values():
            self.await_worker(worker)

    def _make_worker_token(self) -> str:
        settings = {"FARM_HOME": str(self.directory / "client"), "FARM_URL": self._url, "FARM_TOKEN": self._token}
        command = [*FARM, "token", "create", "workers", "--role", "worker"]
        made = subprocess.run(command, env=self.environment | settings, capture_output=True, text=True)
        if made.returncode:
            raise FarmError(f"cannot make the workers' token: {made.stderr.strip()}")
        return made.stdout.strip()

    def _member(self, name: str, arguments: list[str], settings: dict[str, str]) -> Member:
        scratch = self.directory / "tmp"  # a killed process cannot clear up after itself
        scratch.mkdir(exist_ok=True)
        env = self.environment | settings | {"TMPDIR": str(scratch)}
        return Member(name, arguments, env, self.directory / f"{name}.log")

    def _keep_members_running(self) -> None:
        # A coordinator refuses to start while one of its servers is down, as it may be here.
        while not self._closing.wait(0.5):
            for member in self.members:
                member.restart_if_exited()

    def _reserve_port(self) -> int:
        """Bound but not listening, so that nothing else is given the port while its coordinator is dead."""
        reservation = self._stack.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port: int = reservation.getsockname()[1]
        if not psutil.LINUX:  # elsewhere the coordinator could not bind beside it
            reservation.close()
        return port

    def _answers(self, url: str) -> bool:
        with suppress(httpx.TransportError):
            return self._http.get(url).is_success
        return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _command_of(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def _describe(processes: list[psutil.Process]) -> set[str]:
    return {f"{process.pid}: {_command_of(process)}" for process in processes}
