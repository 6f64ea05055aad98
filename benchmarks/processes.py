"""The processes of a throw-away farm, and what they use."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from benchmarks.rig import Rig
from farm.local.processes import RecordedProcess


def parts_of(rig: Rig) -> dict[str, list[psutil.Process]]:
    records = {
        "coordinator": rig.layout.record("coordinator"),
        "Redis": rig.layout.redis / "process",
        "Postgres": rig.layout.postgres / "process",
    }
    found = {name: psutil.Process(RecordedProcess(record).pid) for name, record in records.items()}
    workers = [psutil.Process(pid) for pid in rig.worker_pids]
    return {
        "worker": workers,
        "guardians and steps": [child for worker in workers for child in worker.children()],
        **{name: [process, *process.children()] for name, process in found.items()},
    }


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def resident_mb(processes: Iterable[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / 1e6
