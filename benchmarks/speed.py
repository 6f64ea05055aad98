"""Three workloads on farm and on bare Celery, interleaved in one run. Every step is `sh -c true`."""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from celery import chain, chord

from benchmarks.rig import SLOTS, running, throw_away_farm
from farm import Client
from farm.home import cache_of
from farm.local.builds import ensure_builds
from farm.local.servers import Redis
from farm.settings import Settings

CHAIN, FAN_OUT, RUNS = "chain of 100", "fan-out of 500", "200 runs of 3, at once"
RUNS_IN_TURN = "200 runs of 3, submitted one by one"

Workloads = dict[str, Callable[[], object]]


def write_flow(path: Path, dependencies: list[list[int]]) -> Path:
    steps = (
        f"  - {{id: s{n}, command: 'true', dependsOn: [{', '.join(f's{m}' for m in before)}]}}\n"
        for n, before in enumerate(dependencies)
    )
    path.write_text("defaults: {checkout: none}\nsteps:\n" + "".join(steps))
    return path


def in_a_row(length: int) -> list[list[int]]:
    return [[], *([n] for n in range(length - 1))]


def on_farm(client: Client, directory: Path) -> Workloads:
    def run(path: Path, times: int = 1, threads: int = 1) -> None:
        with ThreadPoolExecutor(threads) as pool:
            for report in pool.map(client.wait, list(pool.map(client.submit, [path] * times))):
                if report.status != "succeeded":
                    raise SystemExit(f"run {report.id} did not succeed: {report.error}")

    three = write_flow(directory / "three.yaml", in_a_row(3))
    return {
        CHAIN: partial(run, write_flow(directory / "chain.yaml", in_a_row(100))),
        FAN_OUT: partial(run, write_flow(directory / "fan.yaml", [*[[]] * 500, list(range(500))])),
        # A submit returns only after its commit, so it takes threads to submit at once. Celery's does not wait.
        RUNS: partial(run, three, 200, threads=8),
        RUNS_IN_TURN: partial(run, three, 200),
    }


@contextmanager
def on_bare_celery(directory: Path) -> Iterator[Workloads]:
    redis = Redis(ensure_builds(cache_of(Settings())), directory / "bare-redis")
    redis.start()
    os.environ.update(BARE_REDIS_URL=redis.url.replace("unix:", "redis+socket:"), C_FORCE_ROOT="1")
    from benchmarks.bare_celery import step

    def chains(length: int, times: int) -> None:
        for result in [chain(*(step.si() for _ in range(length))).delay() for _ in range(times)]:
            result.get()

    options = ("--concurrency", str(SLOTS), "--without-mingle", "--without-gossip", "--loglevel", "ERROR")
    try:
        with running("celery", "--quiet", "-A", "benchmarks.bare_celery", "worker", *options):
            yield {
                CHAIN: partial(chains, 100, 1),
                FAN_OUT: lambda: chord([step.si() for _ in range(500)], step.si()).delay().get(),
                RUNS: partial(chains, 3, 200),
            }
    finally:
        redis.stop()


def measure(systems: dict[str, Workloads], rounds: int) -> dict[tuple[str, str], list[float]]:
    times: dict[tuple[str, str], list[float]] = {(system, name): [] for system in systems for name in systems[system]}
    shuffler = random.Random(0)
    for _ in range(rounds + 1):
        for system, name in shuffler.sample(list(times), len(times)):
            began = time.perf_counter()
            systems[system][name]()
            times[system, name].append(time.perf_counter() - began)
    return {key: seconds[1:] for key, seconds in times.items()}  # the first round only warms up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with throw_away_farm() as rig, Client() as client, on_bare_celery(rig.directory) as bare:
        times = measure({"farm": on_farm(client, rig.directory), "bare": bare}, rounds)
    print(f"\nSeconds from submit to result: median (least to most) of {rounds} rounds, on {os.cpu_count()} cores\n")
    print("| Workload | farm | bare Celery | ratio |\n|---|---|---|---|")
    for name in (CHAIN, FAN_OUT, RUNS, RUNS_IN_TURN):
        ours, theirs = times["farm", name], times["bare", RUNS if name == RUNS_IN_TURN else name]
        cells = (f"{statistics.median(it):.2f} ({min(it):.2f} to {max(it):.2f})" for it in (ours, theirs))
        print(f"| {name} | {' | '.join(cells)} | {statistics.median(ours) / statistics.median(theirs):.2f} |")


if __name__ == "__main__":
    main()
