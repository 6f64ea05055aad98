"""Resident memory over 100,000 steps: the three workloads over and over, with each step printing a line."""

from itertools import cycle

from benchmarks.on_farm import on_farm
from benchmarks.processes import parts_of, resident_mb
from benchmarks.rig import throw_away_farm
from benchmarks.tables import at_most, print_table
from benchmarks.workloads import WORKLOADS
from farm import Client

MARKS = (0, 10_000, 25_000, 50_000, 75_000, 100_000)
LEVEL = 1.05
WATCHED = ("coordinator", "worker", "Redis")


def main() -> None:
    samples, done, workloads = [], 0, cycle(WORKLOADS)
    with throw_away_farm() as rig, Client() as client:
        farm = on_farm(client, rig.directory, command="echo $FARM_STEP_ID")
        for mark in MARKS:
            while done < mark:
                farm(workload := next(workloads))
                done += workload.all_steps
            samples.append({name: resident_mb(processes) for name, processes in parts_of(rig).items()})
    middle = samples[MARKS.index(MARKS[-1] // 2)]
    print_table(
        "Resident MB after so many steps",
        ["", *(f"{mark:,}" for mark in MARKS), "the end over the middle"],
        (
            [name, *(f"{it[name]:.1f}" for it in samples), at_most(samples[-1][name] / middle[name], LEVEL)]
            for name in WATCHED
        ),
    )


if __name__ == "__main__":
    main()
