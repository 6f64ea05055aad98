"""Memory and disk over 400,000 steps, with a short retention and two workers that have a home each.

A *round* is the three workloads, with each step printing a line, and some runs with files. Rounds keep a steady pace,
since what a retention holds depends on how fast it comes. A sample follows each.
"""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import psycopg

from benchmarks.on_farm import on_farm
from benchmarks.processes import everything_in
from benchmarks.rig import Rig, throw_away_farm
from benchmarks.tables import print_table
from benchmarks.workloads import SLOTS, WORKLOADS
from farm import Client
from farm.core.redis_client import connect

STEPS, STEPS_A_SECOND, WORKERS = 400_000, 100, 2
RUNS_WITH_FILES, FAILING = 10, 3  # of each round
MARKS = 40  # rows on stderr
RETENTIONS = 60  # so many pass in a soak, and the first four fill the farm
ENVIRONMENT_GB = 0.002  # eight of them
WAL_FILE_MB = 17

WITH_FILES = """
steps:
  - {id: write, command: 'head -c 16384 /dev/urandom > written; echo wrote'}
  - {id: apart, command: 'head -c 16384 /dev/urandom > apart', checkout: own, dependsOn: [write]}
  - {id: read, command: 'cksum written apart', checkout: read, dependsOn: [apart]}
  - {id: last, command: 'head -c 16384 /dev/urandom > last; exit %d', dependsOn: [read]}
"""
STEPS_WITH_FILES = 4 * RUNS_WITH_FILES
WITH_SETUP = "setup: {command: 'mkdir -p env; head -c 250000 /dev/urandom > env/built', inputs: [lock]}"
ROUND = sum(it.all_steps for it in WORKLOADS) + STEPS_WITH_FILES


@dataclass(frozen=True)
class Gauge:
    """It is flat if it rises by no more than a `share` of itself, or than its `jitter`."""

    name: str
    share: float
    jitter: float

    def allows(self, middle: float) -> float:
        return max(self.share * middle, self.jitter)


def own_memory(name: str) -> Gauge:
    return Gauge(f"memory of {name}, MB", 0.02, 1)


def megabytes(name: str, jitter: float = 0.5) -> Gauge:
    return Gauge(f"{name}, MB", 0.1, jitter)


def count(name: str) -> Gauge:
    return Gauge(name, 0.1, 20)


def peaks_of_thirds(values: Sequence[float]) -> list[float]:
    """Each leaves out its highest tenth, which may have caught a passing copy. The teeth of a saw are all alike."""
    thirds = (sorted(values[len(values) * n // 3 : len(values) * (n + 1) // 3]) for n in range(3))
    return [it[-1 - len(it) // 10] for it in thirds]


def verdict(gauge: Gauge, values: Sequence[float]) -> str:
    _, middle, last = peaks_of_thirds(values)
    allowed = gauge.allows(middle)
    return f"{last - middle:+,.1f} ({'at most' if last - middle <= allowed else 'MISSES'} {allowed:,.1f})"


class Meter:
    """It keeps to the processes that it first saw, so one that is started anew ends the soak, and hides no leak."""

    def __init__(self, rig: Rig) -> None:
        self._rig, local = rig, everything_in(rig.layout)
        self._postgres, self._coordinator = local["Postgres"][0], local["coordinator"][0]
        self._workers = {f"worker {n}": psutil.Process(pid) for n, pid in enumerate(rig.worker_pids, 1)}
        self._others = {"the supervisor": local["supervisor"][0], "Redis": local["Redis"][0]}
        self._redis = connect(os.environ["FARM_REDIS_URL"])

    def sample(self) -> dict[Gauge, float]:
        found: dict[Gauge, float] = {}
        for gauge, value in (*self._processes(), *self._disks()):
            found[gauge] = found.get(gauge, 0) + value
        return found

    def _processes(self) -> Iterator[tuple[Gauge, float]]:
        lasting = {"the coordinator": self._coordinator, **self._workers, **self._others}
        for name, process in lasting.items():
            if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
                raise SystemExit(f"{name} has ended")
            yield own_memory(name), process.memory_info().rss / 1e6
            yield count("open files and threads"), process.num_fds() + process.num_threads()
        for child in self._coordinator.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if name := _what_is(child, self._coordinator):
                    yield own_memory(f"the coordinator's {name}"), child.memory_info().rss / 1e6
                    yield count("open files and threads"), child.num_fds() + child.num_threads()
        # These come and go, and what they share counts once.
        families = {f"{name}'s guardians": it.children() for name, it in self._workers.items()}
        for name, family in {**families, "Postgres": [self._postgres, *self._postgres.children()]}.items():
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    yield megabytes(f"memory of {name}"), process.memory_full_info().pss / 1e6
        yield count("keys in Redis"), len(list(self._redis.scan_iter(count=1000)))

    def _disks(self) -> Iterator[tuple[Gauge, float]]:
        layout = self._rig.layout
        with psycopg.connect(self._rig.database_url) as connection:
            ((size,),) = connection.execute("SELECT pg_database_size(current_database())")
        yield megabytes("the journal's database"), size / 1e6
        places = {
            "Postgres's folder": layout.postgres,
            "the steps' logs": layout.home / "logs",
            "the snapshot store": layout.home / "snapshots.git",
            "the rest of the coordinator's home": layout.home,
            **{f"{name}'s home": it for name, it in zip(self._workers, self._rig.worker_homes, strict=True)},
            "TMPDIR": Path(os.environ["TMPDIR"]),
        }
        for name, place in places.items():
            sizes = list(_sizes_in(place, but=set(map(str, places.values()))))
            yield megabytes(name, WAL_FILE_MB) if place == layout.postgres else megabytes(name), sum(sizes) / 1e6
            yield count(f"{name}, files"), len(sizes)


def _what_is(child: psutil.Process, coordinator: psutil.Process) -> str | None:
    """None for a program that only passes, such as git."""
    words = child.cmdline()
    if not words or child.exe() != coordinator.exe():
        return None
    if words == coordinator.cmdline():
        return "fork"
    return "`" + next((Path(it).name for it in words[1:] if not it.startswith("-")), "python")[:40] + "`"


def _sizes_in(folder: Path | str, but: set[str]) -> Iterator[int]:
    """Files come and go meanwhile."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in (it for it in entries if it.path not in but):
            with suppress(FileNotFoundError):
                yield entry.stat(follow_symlinks=False).st_blocks * 512
            if entry.is_dir(follow_symlinks=False):
                yield from _sizes_in(entry.path, but)


def make_repository(folder: Path) -> Path:
    folder.mkdir()
    for number in range(20):
        (folder / f"source-{number}").write_text(os.urandom(1000).hex())
    (folder / "lock").touch()
    (folder / ".gitignore").write_text("env\n")
    for command in ("init -q", "add .", "-c user.name=soak -c user.email=soak@localhost commit -qm Begin"):
        subprocess.run(["git", "-c", "commit.gpgsign=false", *command.split()], cwd=folder, check=True)
    return folder


def run_with_files(client: Client, directory: Path) -> None:
    """In the repository. One of the runs builds an environment, which no later one can use."""
    Path("lock").write_text(os.urandom(16).hex())
    flows = {"setup": WITH_SETUP + WITH_FILES % 0, "failing": WITH_FILES % 1, "plain": WITH_FILES % 0}
    for name, text in flows.items():
        (directory / f"{name}.yaml").write_text(text)

    def run(name: str) -> None:
        report = client.wait(client.submit(directory / f"{name}.yaml"), timeout=600)
        expected = ["succeeded"] * 3 + ["failed" if name == "failing" else "succeeded"]
        if [it.status for it in report.steps] != expected:
            raise SystemExit(f"run {report.id} is {report.status}: {report.error or report.waiting_for}")

    with ThreadPoolExecutor(SLOTS // 2) as pool:
        list(pool.map(run, ["setup", *["failing"] * FAILING, *["plain"] * (RUNS_WITH_FILES - FAILING - 1)]))


def soak(rig: Rig, rounds: int, pace: float) -> Iterator[tuple[float, dict[Gauge, float]]]:
    """Each round's seconds, and the sample after it. One that is late is not made up for."""
    with chdir(make_repository(rig.directory / "repository")), Client() as client:
        plain, meter = on_farm(client, rig.directory, command="echo $FARM_STEP_ID"), Meter(rig)
        for _ in range(rounds):
            began = time.monotonic()
            for workload in WORKLOADS:
                plain(workload)
            run_with_files(client, rig.directory)
            sample = meter.sample()
            time.sleep(max(began + ROUND / pace - time.monotonic(), 0))
            yield time.monotonic() - began, sample


def print_peaks(samples: Sequence[tuple[float, dict[Gauge, float]]], retention: float) -> None:
    rounds, gauges = len(samples), {gauge: None for _, sample in samples for gauge in sample}
    thirds = ([seconds for seconds, _ in samples[rounds * n // 3 : rounds * (n + 1) // 3]] for n in range(3))
    series = {gauge: [it.get(gauge, 0) for _, it in samples] for gauge in gauges}
    print_table(
        f"Peaks over {rounds * ROUND:,} steps, {rounds * STEPS_WITH_FILES:,} of them with files, "
        f"with a retention of {retention:.0f} s",
        ["", "first third", "middle third", "last third", "the rise from the middle to the last"],
        [
            ["steps a second", *(f"{ROUND * len(it) / sum(it):.0f}" for it in thirds), ""],
            *([it.name, *(f"{n:,.1f}" for n in peaks_of_thirds(its)), verdict(it, its)] for it, its in series.items()),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--pace", type=float, default=STEPS_A_SECOND, help="the most steps a second")
    arguments = parser.parse_args()
    if not arguments.pace > 0:
        parser.error("--pace must be above 0")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the farm stops too
    rounds = max(math.ceil(arguments.steps / ROUND), 3)
    retention = max(rounds * ROUND / arguments.pace / RETENTIONS, 10)
    settings = {"FARM_RETENTION_DAYS": str(retention / 86_400), "FARM_ENVIRONMENT_GB": str(ENVIRONMENT_GB)}
    samples: list[tuple[float, dict[Gauge, float]]] = []
    gauges: list[Gauge] = []
    with (
        tempfile.TemporaryDirectory(prefix="farm-soak-") as tmpdir,
        throw_away_farm(WORKERS, SLOTS // WORKERS, settings=settings | {"TMPDIR": tmpdir}, apart=True) as rig,
    ):
        try:
            for number, (seconds, sample) in enumerate(soak(rig, rounds, arguments.pace), 1):
                samples.append((seconds, sample))
                if new := [it for it in sample if it not in gauges]:
                    gauges += new
                    print("steps", "seconds", *(it.name for it in gauges), sep=" | ", file=sys.stderr)
                if number % math.ceil(rounds / MARKS) == 0:
                    row = (f"{sample.get(it, 0):.1f}".removesuffix(".0") for it in gauges)
                    print(number * ROUND, round(sum(it for it, _ in samples)), *row, sep=" | ", file=sys.stderr)
        finally:
            if len(samples) >= 3:
                print_peaks(samples, retention)


if __name__ == "__main__":
    main()
