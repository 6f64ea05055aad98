"""A throw-away local farm, for measuring."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import SLOTS
from farm.home import cache_of
from farm.local import control
from farm.local.builds import ensure_builds
from farm.local.layout import Layout
from farm.local.shutdown import stop_farm
from farm.remote import Remote
from farm.settings import Settings


@dataclass(frozen=True)
class Rig:
    directory: Path
    layout: Layout
    worker_pids: list[int]


def server_programs() -> Path:
    return ensure_builds(cache_of(Settings()))


@contextmanager
def running(*command: str, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([sys.executable, "-m", *command], env=os.environ | (env or {})) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def throw_away_farm(workers: int = 1, slots: int = SLOTS) -> Iterator[Rig]:
    """Default settings: fsync, leases, logs and task events are on. `farm.Client()` reaches it."""
    for name in [name for name in os.environ if name.startswith("FARM_") and name != "FARM_CACHE"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="farm-bench-") as directory:
        layout = Layout(Path(directory, "home"))
        os.environ["FARM_HOME"] = str(layout.home)
        try:
            farm = control.ensure_running(Settings())
            # With these set, a submit starts no worker of the local farm's own.
            os.environ.update(FARM_URL=farm.url, FARM_TOKEN=farm.token, FARM_REDIS_URL=farm.redis_url)
            with control.holding(Settings()), ExitStack() as stack:
                started = [stack.enter_context(running("farm", "worker", f"--slots={slots}")) for _ in range(workers)]
                remote = Remote(Settings())
                while sum(it.state == "serving" for it in remote.workers()) < workers:
                    if any(worker.poll() is not None for worker in started):
                        raise SystemExit("a worker did not start")
                    time.sleep(0.1)
                yield Rig(Path(directory), layout, [it.pid for it in started])
                if len(remote.workers()) != workers:
                    raise SystemExit("another worker joined, so the figures are not those of the stated slots")
        finally:
            stop_farm(layout)
