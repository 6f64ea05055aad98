"""The processes of a throw-away farm, and what they use."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from benchmarks.rig import Rig
from farm.client.local.layout import Layout
from farm.client.local.processes import RecordedProcess

_NAMES = {"local-1": "worker", "flower": "Flower"}


def parts_of(rig: Rig) -> dict[str, list[psutil.Process]]:
    workers, local = [psutil.Process(pid) for pid in rig.worker_pids], everything_in(rig.layout)
    return {
        "worker": workers,
        "guardians and steps": [child for worker in workers for child in worker.children()],
        **{name: local[name] for name in ("coordinator", "API", "Redis", "Postgres")},
    }


def everything_in(layout: Layout) -> dict[str, list[psutil.Process]]:
    """The local farm's own parts, each with its children."""
    records = {_NAMES.get(record.name, record.name): record for record in sorted(layout.records.iterdir())}
    records |= {"Redis": layout.redis / "process", "Postgres": layout.postgres / "process"}
    found = {name: psutil.Process(RecordedProcess(record).pid) for name, record in records.items()}
    # The supervisor's children are the other parts.
    parts = {name: [it] if name == "supervisor" else [it, *it.children()] for name, it in found.items()}
    api = min(parts["coordinator"][1:], key=psutil.Process.create_time)
    parts["coordinator"].remove(api)
    return parts | {"API": [api]}


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def resident_mb(processes: Iterable[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / 1e6


def busy_and_stolen() -> tuple[float, float]:
    """Seconds that all cores have worked, and that a virtual machine's host has kept them waiting."""
    times = psutil.cpu_times()
    return times.user + times.system, getattr(times, "steal", 0)
