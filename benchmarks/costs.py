"""Where the processor's time goes in each workload."""

from collections import Counter

import psutil

from benchmarks.on_farm import on_farm
from benchmarks.processes import cpu_seconds, parts_of
from benchmarks.rig import Rig, throw_away_farm
from benchmarks.tables import print_table
from benchmarks.workloads import WORKLOADS, System, Workload
from farm import Client

ROUNDS = 5


def used_so_far(rig: Rig) -> Counter[str]:
    parts = {name: cpu_seconds(processes) for name, processes in parts_of(rig).items()}
    return Counter({"client": sum(psutil.Process().cpu_times()[:2]), **parts})


def ms_for_each_step(rig: Rig, farm: System, workload: Workload) -> dict[str, float]:
    farm(workload)  # warms up
    before = used_so_far(rig)
    for _ in range(ROUNDS):
        farm(workload)
    return {name: 1000 * (used - before[name]) / ROUNDS / workload.all_steps for name, used in used_so_far(rig).items()}


def main() -> None:
    with throw_away_farm() as rig, Client() as client:
        costs = [ms_for_each_step(rig, on_farm(client, rig.directory), workload) for workload in WORKLOADS]
    print_table(
        f"Milliseconds of processor time for each step: the mean of {ROUNDS} rounds",
        ["", *map(str, WORKLOADS)],
        [
            *([name, *(f"{it[name]:.2f}" for it in costs)] for name in costs[0]),
            ["all", *(f"{sum(it.values()):.2f}" for it in costs)],
        ],
    )


if __name__ == "__main__":
    main()
