"""Starts a worker in this process: one that serves the farm, or the one that `farm run` attaches."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from farm.errors import FarmError
from farm.roster import Worker
from farm.steps.environment import Inheritance
from farm.tasks.attempt import Workplace
from farm.tasks.worker import WorkerProcess


def serve_farm(
    home: Path,
    redis_url: str,
    *,
    name: str | None,
    slots: int,
    labels: Sequence[str],
    pass_env: Sequence[str],
    task_events: bool,
) -> int:
    with _own_directory(home / "workers", name) as directory:
        checkouts, scratch = directory / "checkouts", directory / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed worker of this name left
        scratch.mkdir(exist_ok=True)

        def checkout_of(run: str) -> Path:
            (checkouts / run).mkdir(parents=True, exist_ok=True)
            return checkouts / run

        identity = Worker(
            id=_lasting_id(directory),
            name=directory.name,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=slots,
            labels=tuple(sorted(set(labels))),
            checkouts=str(checkouts),
        )
        workplace = Workplace(checkout_of, scratch, Inheritance(whole=False, pass_env=tuple(pass_env)))
        return _serve(WorkerProcess(identity, workplace, redis_url, task_events=task_events))


def serve_one_run(run: str, directory: Path, redis_url: str, *, slots: int, task_events: bool) -> int:
    """Serves until standard input ends, which it does with the command that started this process."""
    identity = Worker(
        id=secrets.token_hex(8), name=f"run-{run}", host=socket.gethostname(), pid=os.getpid(), slots=slots, run=run
    )
    with tempfile.TemporaryDirectory(prefix="farm-", ignore_cleanup_errors=True) as scratch:
        workplace = Workplace(lambda _: directory, Path(scratch), Inheritance(whole=True))
        worker = WorkerProcess(identity, workplace, redis_url, task_events=task_events)

        def quit_with_parent() -> None:
            os.read(sys.stdin.fileno(), 1)
            worker.quit()

        threading.Thread(target=quit_with_parent, daemon=True).start()
        return _serve(worker)


def _serve(worker: WorkerProcess) -> int:
    signal.signal(signal.SIGTERM, lambda *_: worker.drain())
    signal.signal(signal.SIGINT, lambda *_: worker.drain())
    signal.signal(signal.SIGQUIT, lambda *_: worker.quit())
    return worker.serve()


@contextmanager
def _own_directory(parent: Path, name: str | None) -> Iterator[Path]:
    parent.mkdir(mode=0o700, exist_ok=True)
    host = socket.gethostname().partition(".")[0]
    for candidate in [name] if name else itertools.chain([host], (f"{host}-{n}" for n in itertools.count(2))):
        (parent / candidate).mkdir(exist_ok=True)
        try:
            held = FileLock(parent / candidate / "lock").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            yield parent / candidate
        return
    raise FarmError(f"a worker named {name} already runs from this FARM_HOME; choose another --name")


def _lasting_id(directory: Path) -> str:
    """Kept among the checkouts, so that a worker that comes back without them is a different worker."""
    path = directory / "checkouts" / ".worker-id"
    if not path.exists() or not path.stat().st_size:
        path.parent.mkdir(exist_ok=True)
        path.write_text(secrets.token_hex(8))
    return path.read_text()
