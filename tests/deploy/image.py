"""`make image`: builds deploy/Dockerfile with podman, and runs compose.yaml on it. See docs/deploying.md.

It needs no image registry, since it makes stand-ins for the images that those files name. It has a store of images and
a network namespace of its own, and keeps its containers beneath its own cgroup.
"""

import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from farm.worker.processes.cgroups import own_cgroup
from tests.support import tools
from tests.support.agent_clis import KEYS, PACKAGES
from tests.support.compose import ROOT, SECRETS
from tests.support.model_server import ModelServer, Run, Say, in_turn
from tests.support.waiting import wait_for

WORK = ROOT / ".tools" / "image"
PROJECT = WORK / "project"
RUNTIME = Path("/run/farm-image")  # short, since it holds sockets
BASE = "docker.io/library/python:3.11-slim-bookworm"
MODEL_HOST = "10.213.0.1"
CLAUDE = "@anthropic-ai/claude-code"

SETTINGS = {
    "CONTAINERS_CONF": f"""
[containers]
cgroups = "no-conmon"
default_ulimits = []
[network]
network_backend = "netavark"
network_config_dir = "{RUNTIME}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
exit_command_delay = 0
tmp_dir = "{RUNTIME}/tmp"
""",
    "CONTAINERS_STORAGE_CONF": f"""
[storage]
driver = "overlay"
graphroot = "{WORK}/store"
runroot = "{RUNTIME}/store"
""",
}
SERVERS = f"""
FROM {BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-15 redis-server
COPY start-postgres /usr/local/bin/
ENV PATH=/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/bin:/bin
USER postgres
CMD ["sh", "/usr/local/bin/start-postgres"]
"""
START_POSTGRES = """set -e
export PGDATA=/var/lib/postgresql/data
if [ ! -d $PGDATA ]; then
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb -U "$POSTGRES_USER" --pwfile /tmp/password -A scram-sha-256 -E UTF8 --no-sync
    echo "host all all all scram-sha-256" >> $PGDATA/pg_hba.conf
    echo "create database $POSTGRES_DB" | postgres --single postgres
fi
exec postgres -c 'listen_addresses=*'
"""
OVERRIDE = """
services:
  postgres: {{cgroup_parent: {cgroup}}}
  redis: {{cgroup_parent: {cgroup}}}
  coordinator: {{cgroup_parent: {cgroup}}}
  flower: {{cgroup_parent: {cgroup}}}
  worker:
    cgroup_parent: {cgroup}
    security_opt: !override [unmask=ALL]
    volumes: ["{work}/claude:/usr/local/bin/claude:ro"]
"""
FLOW = """
steps:
  - id: agent
    cli: claude
    instruction: Write down what you see.
    memoryLimit: 2G
    verification: {type: subprocess_gate, command: 'grep -x farm-step seen && grep -x confined seen'}
  - id: hog
    dependsOn: [agent]
    memoryLimit: 64M
    allowFailure: true
    command: python3 -c 'import time; held = b"x" * 200 * 2**20; time.sleep(20)'
"""
IN_THE_SANDBOX = "id -un > seen; [ -e /run/farm/start ] && ! getent hosts redis && echo confined >> seen"


def run(*argv, **options):
    print("+", *argv, flush=True)
    return subprocess.run(list(map(str, argv)), check=True, text=True, **options).stdout


def build():
    if not (base := WORK / "base.tar").exists():
        packages = "--include=python3,python3-pip,python-is-python3,ca-certificates"
        run("mmdebstrap", "--variant=apt", "--format=tar", packages, "bookworm", WORK / "unfinished")
        (WORK / "unfinished").rename(base)
    if subprocess.call(["podman", "image", "exists", BASE]):
        run("podman", "import", base, "localhost/debian")
        (context := WORK / "context").mkdir(exist_ok=True)
        shutil.copy(ssl.get_default_verify_paths().cafile, context / "certificates")
        (context / "start-postgres").write_text(START_POSTGRES)
        python = "FROM localhost/debian\nCOPY certificates /etc/\nENV PIP_CERT=/etc/certificates\n"
        python += "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8\n"
        (context / "Dockerfile").write_text(python + "RUN rm /usr/lib/python3*/EXTERNALLY-MANAGED\n")
        build_image(context / "Dockerfile", context, BASE)
    (WORK / "context/Dockerfile").write_text(SERVERS)
    build_image(WORK / "context/Dockerfile", WORK / "context", *library("postgres:18", "redis:8"))
    build_image(ROOT / "deploy/Dockerfile", ROOT, *library("farm-coordinator", "farm-worker", "farm-flower"))
    if not (WORK / "claude").exists():
        run(
            "npm", "install", "--prefix", WORK / "npm", "--ignore-scripts", "--no-audit", f"{CLAUDE}@{PACKAGES[CLAUDE]}"
        )
        shutil.copy(min(WORK.glob(f"npm/node_modules/{CLAUDE}-*/claude"), key=lambda it: len(str(it))), WORK)


def library(*names):
    return [f"docker.io/library/{it}" for it in names]


def build_image(file, context, *names):
    options = ["--isolation=chroot", "--pull-never", "--layers", "--format=docker"]
    run("podman", "build", *options, *(f"--tag={it}" for it in names), "--file", file, context)


@contextmanager
def cgroup():
    """Its path. In version 1 the runtime makes that path under every controller, so all that is new is removed."""
    own, root = own_cgroup(), Path("/sys/fs/cgroup")
    below = own.folders["memory"].relative_to(root if own.version == 2 else root / "memory") / "farm-image"
    tops = [root] if own.version == 2 else list(root.iterdir())
    new = [top / it for top in tops for it in (below / "conmon", below, *below.parents) if not (top / it).exists()]
    try:
        yield f"/{below}"
    finally:
        for folder in new:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def engine():
    """podman, as Compose knows Docker. It leaves health checks to systemd, so they are asked for here."""

    def check_health():
        while not done.wait(2):
            for id in subprocess.check_output(["podman", "ps", "--quiet"], text=True).split():
                subprocess.run(["podman", "healthcheck", "run", id], capture_output=True)

    done, socket = threading.Event(), RUNTIME / "socket"
    os.environ["DOCKER_HOST"] = f"unix://{socket}"
    with subprocess.Popen(["podman", "system", "service", "--time=0", os.environ["DOCKER_HOST"]]) as service:
        try:
            wait_for(socket.exists, "podman's socket")
            threading.Thread(target=check_health, daemon=True).start()
            yield
        finally:
            done.set()
            service.terminate()


def compose(*arguments, **options):
    return run(tools.installed("docker-compose") / "docker-compose", *arguments, cwd=PROJECT, **options)


def new_token(name, role):
    create = ["farm", "token", "create", name, "--role", role]
    return compose("exec", "-T", "coordinator", *create, stdout=subprocess.PIPE).strip()


def write_variables(file, variables):
    (PROJECT / file).write_text("".join(f"{name}={value}\n" for name, value in variables.items()))


def try_a_farm(model):
    up = ["up", "--no-build", "--pull=never", "--wait", "--wait-timeout=180"]
    compose(*up, "coordinator")
    write_variables(".env", SECRETS | {"FARM_WORKER_TOKEN": new_token("workers", "worker")})
    compose(*up)
    env = {"PATH": os.environ["PATH"], "HOME": str(PROJECT), "FARM_URL": "http://127.0.0.1:8765"}
    env["FARM_TOKEN"] = new_token("me", "operator")

    def farm(*arguments):
        return run(sys.executable, "-m", "farm", *arguments, cwd=PROJECT / "work", env=env, stdout=subprocess.PIPE)

    (PROJECT / "work").mkdir()
    (PROJECT / "work/flow.yaml").write_text(FLOW)
    run("git", "init", "--quiet", PROJECT / "work")
    report = json.loads(farm("submit", "flow.yaml", "--wait", "--json"))
    print(farm("status", report["id"]), farm("workers"), sep="\n")
    assert [it["status"] for it in report["steps"]] == ["succeeded", "failed"], report
    assert "went past its `memoryLimit`" in json.dumps(report["steps"][1])
    assert len(model.requests) == 2


def serve():
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", MODEL_HOST, "dev", "lo")
    shutil.rmtree(PROJECT, ignore_errors=True)
    PROJECT.mkdir()
    shutil.copy(ROOT / "compose.yaml", PROJECT)
    write_variables(".env", SECRETS)
    with ModelServer(in_turn(Run(IN_THE_SANDBOX), Say("Done.")), MODEL_HOST) as model, cgroup() as parent, engine():
        (PROJECT / "compose.override.yaml").write_text(OVERRIDE.format(cgroup=parent, work=WORK))
        for_claude = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": KEYS["claude"]}
        write_variables("worker.env", for_claude | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
        try:
            try_a_farm(model)
        except BaseException:
            compose("logs", "--tail=30")
            raise
        finally:
            compose("down", "--volumes", "--timeout=20")
    print("The image and compose.yaml work.")


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    for name, text in SETTINGS.items():
        (WORK / name).write_text(text)
        os.environ[name] = str(WORK / name)
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        if os.geteuid() or not all(map(shutil.which, ("podman", "runc", "mmdebstrap", "npm", "ip"))):
            sys.exit("make image needs root, and podman, runc, mmdebstrap, npm and ip")
        tools.installed("docker-compose")
        try:
            build()
            run("unshare", "--net", "--mount", sys.executable, "-m", "tests.deploy.image", "serve")
        finally:
            shutil.rmtree(RUNTIME, ignore_errors=True)
