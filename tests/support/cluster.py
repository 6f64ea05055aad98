"""A farm made of real processes, each of which a test can stop, freeze or kill."""

import itertools
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import chdir, contextmanager, suppress

import httpx
import psutil
import redis

from farm.client.api import Api
from farm.client.submit import read_submission, with_files
from farm.core.settings import Settings
from tests.support.forked import Forked, can_fork, run_forked
from tests.support.sandbox import off_where_impossible
from tests.support.waiting import wait_for

TOKEN = "a-token-for-tests"


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def reserve_port():
    """Bound but not listening: nothing else is given the port, and a server of ours can still take it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False)
    return None


class Cluster:
    def __init__(self, root, database_url, redis_server, lease_seconds, forking=False):
        self.root, self.database_url, self.redis_server = root, database_url, redis_server
        self.lease_seconds, self.forking = lease_seconds, forking
        self.directory = root / "project"
        self.directory.mkdir()
        self.redis = redis.Redis.from_url(redis_server.url)
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.remote = Api(Settings(url=self.url, token=TOKEN))
        self.coordinator = None
        self.workers = {}
        self._processes = []
        self._serials = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._kill_from(0)
        self.remote.close()
        self.redis.close()
        self._reservation.close()
        for log in self.root.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-4000:]}")

    @contextmanager
    def working_in(self, directory):
        self.directory, lasting = directory, len(self._processes)
        try:
            yield
        finally:
            self._kill_from(lasting)

    def _kill_from(self, first):
        while len(self._processes) > first:
            with self._processes.pop() as process:
                process.kill()

    # Processes

    @property
    def settings(self):
        return {"FARM_URL": self.url, "FARM_TOKEN": TOKEN, "FARM_REDIS_URL": self.redis_server.url}

    def _environment(self, env=None, base_env=os.environ):
        return off_where_impossible({**base_env, "FARM_HOME": str(self.root / "home"), **self.settings, **(env or {})})

    def start(self, *arguments, env=None, base_env=os.environ, **options):
        environment = self._environment(env, base_env)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "farm", *map(str, arguments)],
            **{"cwd": self.directory, "env": environment, "encoding": "utf-8", **pipes, **options},
        )
        self._processes.append(process)
        return process

    def start_logged(self, name, *arguments, **options):
        path = self.root / f"{name}.log"
        # What a step's user can read of the worker in /proc is set when a program starts, so that one is not forked.
        ordinary = options.keys() <= {"env", "base_env"} and "--step-user" not in arguments
        if self.forking and ordinary and arguments[0] in ("serve", "worker"):
            self._processes.append(Forked([*map(str, arguments)], self.directory, self._environment(**options), path))
            return self._processes[-1]
        with path.open("ab") as log:
            return self.start(*arguments, stdout=log, stderr=log, **options)

    def log_of(self, name):
        return (self.root / f"{name}.log").read_text()

    def start_coordinator(self):
        self.coordinator = self.launch_coordinator("coordinator", self.port)
        wait_for(lambda: (reply := answers(f"{self.url}/readyz")) and reply.is_success, "the coordinator to lead")

    def launch_coordinator(self, name, port):
        settings = {"FARM_DATABASE_URL": self.database_url, "FARM_LEASE_SECONDS": str(self.lease_seconds)}
        return self.start_logged(name, "serve", "--port", port, env=settings)

    @property
    def api_process(self):
        return min(psutil.Process(self.coordinator.pid).children(), key=psutil.Process.create_time, default=None)

    def kill_coordinator(self):
        api = self.api_process
        self.coordinator.kill()
        self.coordinator.wait()
        if api:  # 0.1.0 has none
            wait_for(lambda: not is_alive(api.pid), "the API to end with its coordinator")

    def start_workers(self, *names, slots=2, arguments=(), env=None, **options):
        for name in names:
            own = {"FARM_HOME": str(self.root / name), **(env or {})}
            self.workers[name] = self.start_logged(
                name, "worker", "--name", name, "--slots", slots, *arguments, env=own, **options
            )
        pids = {self.workers[name].pid for name in names}
        wait_for(lambda: pids <= {it.pid for it in self.remote.workers() if it.state == "serving"}, "workers to serve")

    @contextmanager
    def frozen(self, process):
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def restart_redis(self, while_down=lambda: None):
        pid = self.redis_server.pid
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not is_alive(pid), "Redis to die")
        while_down()
        self.redis_server.start()

    # Commands

    def command(self, *arguments, status=0, **options):
        environment = self._environment(options.get("env"), options.get("base_env", os.environ))
        if options.keys() <= {"env", "base_env", "cwd"} and can_fork(environment):
            process = run_forked([*map(str, arguments)], options.get("cwd", self.directory), environment)
            stdout, stderr = process.stdout, process.stderr
        else:
            process = self.start(*arguments, **options)
            stdout, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options).stdout)

    # Runs

    def write(self, flow, name=None):
        """A flow as YAML text, as a list of steps, or whole."""
        path = self.directory / (name or f"flow-{next(self._serials)}.yaml")
        if isinstance(flow, list):
            flow = {"steps": flow}
        path.write_text(textwrap.dedent(flow) if isinstance(flow, str) else json.dumps(flow), encoding="utf-8")
        return path

    def submit(self, flow):
        return self.remote.submit(read_submission(self.write(flow), ())[0])

    def submit_tree(self, flow):
        """As `farm submit` does: with the working tree of the cluster's directory."""
        submission = read_submission(self.write(flow), ())[0]
        with chdir(self.directory):
            return self.remote.submit(with_files(submission, self.remote, None, None, warn=print, tell=print))

    def wait(self, run):
        report = self.remote.wait(run, timeout=120)
        assert report.ended_at, report
        return report

    def finish(self, flow):
        return self.wait(self.submit(flow))

    def step(self, run, id):
        return next(step for step in self.remote.status(run).steps if step.id == id)

    def taken(self, run, id, number=1):
        """Waits until a worker has taken that attempt, and returns the attempt."""
        return wait_for(lambda: self.step(run, id).attempts[number - 1 :], f"attempt {number} at {id}")[0]

    def entries(self, run, kind):
        return [entry for entry in self.remote.journal(run) if entry["kind"] == kind]

    # Steps that write down what really happened

    def marking(self, id, then="true", **keys):
        """A free-moving step that notes its shell's pid each time it starts."""
        marks = shlex.quote(str(self.directory / f"{id}.marks"))
        return {"id": id, "checkout": "none", "command": f"echo $$ >> {marks}; {then}", **keys}

    def held(self, id, then="true", **keys):
        """A marking step that goes on only once it is released."""
        release = shlex.quote(str(self.directory / f"{id}.release"))
        return self.marking(id, f"until [ -e {release} ]; do sleep 0.05; done; {then}", **keys)

    def release(self, *ids):
        for id in ids:
            (self.directory / f"{id}.release").touch()

    def marks(self, id):
        path = self.directory / f"{id}.marks"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def started(self, id, times=1):
        """Waits until the step's shell has started so often, and returns the last one's pid."""
        return wait_for(lambda: self.marks(id)[times - 1 :], f"{id} to start {times} times")[0]

    def outlast(self, leases):
        """For claims that nothing happens: there is no condition to wait for but time itself."""
        time.sleep(leases * self.lease_seconds)


def reasons(step):
    return [attempt.reason for attempt in step.attempts]
