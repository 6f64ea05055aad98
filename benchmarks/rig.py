"""A throw-away local farm, for measuring."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import SLOTS
from farm.client.api import Api
from farm.client.local import control
from farm.client.local.builds import ensure_builds
from farm.client.local.layout import Layout
from farm.client.local.programs import stop_farm
from farm.core.home import cache_of
from farm.core.settings import Settings


@dataclass(frozen=True)
class Rig:
    directory: Path
    layout: Layout
    database_url: str
    worker_pids: list[int]
    worker_homes: list[Path]


def server_programs() -> Path:
    return ensure_builds(cache_of(Settings()))


@contextmanager
def running(*command: str, log: Path, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
    env = os.environ | variables
    with (
        log.open("ab") as output,
        subprocess.Popen([sys.executable, "-m", *command], stdout=output, stderr=output, env=env) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def throw_away_home() -> Iterator[Layout]:
    """Default settings: fsync, leases, logs and task events are on."""
    for name in [name for name in os.environ if name.startswith("FARM_") and name != "FARM_CACHE"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="farm-bench-") as directory:
        layout = Layout(Path(directory, "home"))
        os.environ["FARM_HOME"] = str(layout.home)
        try:
            yield layout
        finally:
            stop_farm(layout)


@contextmanager
def throw_away_farm(
    workers: int = 1,
    slots: int = SLOTS,
    arguments: Sequence[str] = (),
    settings: Mapping[str, str] | None = None,
    apart: bool = False,
) -> Iterator[Rig]:
    """`farm.Client()` reaches it. Workers that are `apart` have a home each, as on hosts of their own."""
    with throw_away_home() as layout, ExitStack() as stack:
        os.environ.update(settings or {})
        farm, directory = control.ensure_running(Settings()), layout.home.parent
        # With these set, a submit starts no worker of the local farm's own.
        os.environ.update(FARM_URL=farm.url, FARM_TOKEN=farm.token, FARM_REDIS_URL=farm.redis_url)
        stack.enter_context(control.keep_alive(Settings()))
        log = directory / "workers.log"
        homes = [directory / f"worker-{n}" if apart else layout.home for n in range(workers)]
        started = [
            stack.enter_context(running("farm", "worker", f"--slots={slots}", *arguments, log=log, FARM_HOME=str(home)))
            for home in homes
        ]
        remote = Api(Settings())
        while sum(it.state == "serving" for it in remote.workers()) < workers:
            if any(worker.poll() is not None for worker in started):
                raise SystemExit(f"a worker did not start: {log.read_text()}")
            time.sleep(0.1)
        yield Rig(directory, layout, farm.database_url, [it.pid for it in started], homes)
        if any(layout.records.glob("local-*")):
            raise SystemExit("the local farm added a worker, so the figures are not those of the stated slots")
