"""Runs single attempts as a worker's slot does, with no farm around them."""

import math
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

import pytest

from farm.core.model.attempt import Order, Outcome
from farm.core.model.flow import CommandStep, ModelStep
from farm.tasks.sandbox_support import SandboxSupport
from farm.worker.attempt import Attempt, AttemptChannel
from farm.worker.pipeline import run_attempt
from farm.worker.processes.guardian import Guardian
from farm.worker.variables import WorkerEnvironment
from farm.worker.workspace import Workspace
from tests.support.sandbox import bubblewrap
from tests.support.waiting import wait_for

HANDSHAKE = "echo relayflows-agent-cli-v1; cat > request.json; echo relayflows-agent-cli-v1-execute"

# Its `call` asks the model. It reports no tokens, and takes no notice of a refusal.
CALLING_WRAPPER = rf"""#!/bin/bash
[ "$1" = auth ] && exit
{HANDSHAKE}
address=${{ANTHROPIC_BASE_URL#http://}}; host=${{address%%/*}}
body='{{"model": "claude-haiku-4-5", "stream": true, "messages": [{{"role": "user", "content": "Go on."}}]}}'
ask() {{
    exec 3<>"/dev/tcp/${{host/://}}"
    printf 'POST /%s/v1/messages HTTP/1.1\r\nhost: %s\r\nconnection: close\r\n' "${{address#*/}}" "$host" >&3
    printf 'x-api-key: %s\r\ncontent-length: %s\r\n\r\n%s' "$ANTHROPIC_API_KEY" "${{#body}}" "$body" >&3
}}
call() {{ ask; read -rd '' <&3; }}
"""


def command(text, **keys):
    return CommandStep(id="step", command=text, **{"shell": "bash"} | keys)


def agent(cli, prompt="Do the work.", type="agent", **keys):
    return ModelStep(id="step", type=type, cli=str(cli), prompt=prompt, **{"shell": "bash"} | keys)


def llm(cli, prompt="Answer.", **keys):
    return agent(cli, prompt, "llm", **keys)


def order_for(step, **keys):
    return Order(**{"token": "token", "run": "run-1", "form": "farm", "number": 1, "step": step} | keys)


class Lease:
    loss, cleanup_deadline = None, math.inf


class InPlace:
    """Gives every attempt the slot's directory, with no guard."""

    def __init__(self, slot):
        self._slot, self.kept_files = slot, True

    def open(self, attempt):
        workspace = Workspace(attempt, self._slot.directory)
        workspace.kept_files = self.kept_files
        return nullcontext(workspace)


class Slot:
    def __init__(self, root):
        self.directory = root / "the checkout"
        self.programs = root / "programs"
        self.directory.mkdir()
        self.programs.mkdir()
        self.guardian = Guardian()
        self.worker_env = WorkerEnvironment(whole=False)
        self.lease = Lease()
        self.sandboxes = lambda: SandboxSupport(root / "scratch", root / "farm-home", known=bubblewrap()).sandboxes()
        (root / "scratch").mkdir()
        self.workspaces = InPlace(self)
        self.logged = []

    @property
    def log(self):
        return "".join(self.logged)

    def run(self, step, **keys):
        with self.guardian.launcher(math.inf) as launcher:
            return self.run_under(launcher, step, **keys)

    def run_under(self, launcher, step, channel=None, **keys):
        """Every outcome is held to the promise that it can be stored and read back."""
        self.logged.clear()
        channel = channel or AttemptChannel()
        channel.send_log = self.logged.append
        attempt = Attempt(order_for(step, **keys), self.lease, launcher, channel, self.worker_env, None, self.sandboxes)
        outcome = run_attempt(attempt, self.workspaces)
        assert Outcome.model_validate_json(outcome.model_dump_json()) == outcome
        self.log.encode()
        return outcome

    @contextmanager
    def running(self, step, deadline=math.inf, **keys):
        """Run on another thread, and yield the launcher and the future outcome."""
        with ThreadPoolExecutor(1) as thread, self.guardian.launcher(deadline) as launcher:
            try:
                yield launcher, thread.submit(self.run_under, launcher, step, **keys)
            finally:
                launcher.abort()

    def program(self, script, name="wrapper", interpreter="/bin/sh"):
        path = self.programs / name
        path.write_text(f"#!{interpreter}\n{textwrap.dedent(script)}\n")
        path.chmod(0o755)
        return path

    def wrapper(self, reply, then=""):
        """A wrapper that leaves its request in request.json, runs `then` and replies."""
        (self.programs / "reply").write_bytes(reply if isinstance(reply, bytes) else reply.encode())
        return self.program(f"{HANDSHAKE}\n{then}\ncat '{self.programs}/reply'")

    def pids(self, count=1, name="pids"):
        """Wait until the step has written this many lines of process ids."""
        path = self.directory / name
        wait_for(lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} process ids")
        return [int(pid) for pid in path.read_text().split()]

    def worker_command(self, step, seconds=3600):
        """A process that runs `step` here under a lease of `seconds`, and prints its outcome and peak memory."""
        order = self.programs / "order.json"
        order.write_text(order_for(step).model_dump_json())
        return [sys.executable, "-c", _WORKER, str(order), str(self.directory), str(seconds)]


_WORKER = """
import json, pathlib, sys, time
from farm.core.model.attempt import Order
from farm.worker.attempt import Attempt, AttemptChannel
from farm.worker.failures import Interrupted
from farm.worker.pipeline import run_attempt
from farm.worker.workspace import UserDirectory, Workspaces
from farm.worker.variables import WorkerEnvironment
from farm.worker.processes.guardian import Guardian

order, directory = Order.model_validate_json(pathlib.Path(sys.argv[1]).read_text()), pathlib.Path(sys.argv[2])
workspaces = Workspaces(directory, user_directory=UserDirectory(directory, order.run, directory.parent / "home"))
with Guardian().launcher(time.monotonic() + float(sys.argv[3])) as launcher:
    try:
        outcome = run_attempt(Attempt(order, None, launcher, AttemptChannel(), WorkerEnvironment(False)), workspaces)
        report = outcome.model_dump(mode="json")
    except Interrupted:
        report = {"reason": "interrupted"}
status = pathlib.Path("/proc/self/status")
peak = int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 if status.exists() else None
print(json.dumps(report | {"peak_bytes": peak, "modules": list(sys.modules)}))
"""


@pytest.fixture
def slot(tmp_path):
    slot = Slot(tmp_path)
    with closing(slot.guardian):
        yield slot


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the guardian adopt orphans")
