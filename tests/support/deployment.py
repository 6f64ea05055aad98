"""compose.yaml's services, each on a host of its own, started with the commands and variables that it holds."""

import json
import os

from tests.support import compose
from tests.support.waiting import wait_for

WORKERS = ("worker-1", "worker-2", "worker-3")
HOSTS = ("postgres", "redis", "coordinator", "flower", "client", *WORKERS)
LEASE_SECONDS = 8

# What the postgres image does with its variables at the first start.
_POSTGRES_IMAGE = """
set -e
export PGDATA=/tmp/data
echo "$POSTGRES_PASSWORD" > /tmp/password
initdb --username "$POSTGRES_USER" --pwfile /tmp/password --auth scram-sha-256 --encoding UTF8 --locale C --no-sync
echo "host all all all scram-sha-256" >> $PGDATA/pg_hba.conf
echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
exec postgres -c 'listen_addresses=*' -c dynamic_shared_memory_type=mmap -c shared_memory_type=mmap
"""
_AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


class Deployment:
    def __init__(self, network, server_programs):
        self.hosts, self._server_programs = network.hosts, server_programs
        self.client = self.hosts["client"]
        self.services, self.processes = {}, {}

    def bring_up(self):
        """In the order of docs/deploying.md."""
        self.services = compose.services(FARM_LEASE_SECONDS=LEASE_SECONDS, FARM_WORKER_TOKEN="none")
        self._start("postgres", "redis")
        self._start("coordinator", "flower")
        made = self.execute("coordinator", "farm", "token", "create", "workers", "--role", "worker")
        self.services = compose.services(FARM_LEASE_SECONDS=LEASE_SECONDS, FARM_WORKER_TOKEN=made.stdout.strip())
        self._start(*WORKERS)

    @property
    def workers(self):
        return [self.hosts[name] for name in WORKERS if self.hosts[name].is_on]

    def execute(self, name, *command, **options):
        """Like `docker compose exec`."""
        return self.hosts[name].run(*command, env=self.variables(name), **options)

    def is_healthy(self, name):
        return self.execute(name, *self._service(name)["healthcheck"]["test"][1:], status=None).returncode == 0

    def farm(self, *arguments, directory="/tmp/project"):
        """A command of the owner's, on the client's host."""
        settings = {"FARM_URL": "http://coordinator:8765", "FARM_TOKEN": compose.SECRETS["FARM_OWNER_TOKEN"]}
        return self.client.run("env", f"--chdir={directory}", "farm", *arguments, env=settings).stdout

    def api(self, path):
        """For polling, since a command takes far longer to start."""
        header = f"Authorization: Bearer {compose.SECRETS['FARM_OWNER_TOKEN']}"
        return json.loads(self.client.run("curl", "-fsS", "-H", header, f"http://coordinator:8765/api{path}").stdout)

    def logs(self):
        return "".join(f"--- {name}\n{self.hosts[name].log.read_text()[-3000:]}\n" for name in self.processes)

    def _start(self, *names):
        for name in names:
            command = (
                (*_AS_NOBODY, "sh", "-c", _POSTGRES_IMAGE) if name == "postgres" else self._service(name)["command"]
            )
            self.processes[name] = self.hosts[name].start(*command, env=self.variables(name))
        for name in names:
            wait_for(lambda name=name: self._is_up(name), f"{name} to be healthy", timeout=120)

    def _is_up(self, name):
        assert self.processes[name].poll() is None, self.logs()
        return self.is_healthy(name)

    def _service(self, name):
        return self.services[name.partition("-")[0]]

    def variables(self, name):
        image = {"PATH": f"{self._server_programs}:{os.defpath}"} if name in ("postgres", "redis") else {}
        return image | self._service(name)["environment"]
