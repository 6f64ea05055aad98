"""Whether time grows with the work alone: ten times each workload, and a farm that stores 100,000 runs."""

import os
from contextlib import ExitStack
from functools import partial
from statistics import median
from unittest.mock import patch

from benchmarks.on_farm import on_farm, write_flow
from benchmarks.rig import throw_away_farm
from benchmarks.stored import store_copies
from benchmarks.tables import at_most, print_table
from benchmarks.workloads import MANY_RUNS, WORKLOADS, System, interleaved, warm
from farm import Client

ROUNDS, STORED = 5, 100_000
TENFOLD_TARGET, STORED_TARGET = 12, 1.2


def farm_with(stack: ExitStack, stored: int) -> System:
    stack.enter_context(patch.dict(os.environ))  # each farm is named by the environment
    rig, client = stack.enter_context(throw_away_farm()), stack.enter_context(Client())
    if stored:
        store_copies(rig.database_url, [client.wait(client.submit(write_flow(MANY_RUNS, rig.directory))).id], stored)
    return on_farm(client, rig.directory)


def main() -> None:
    with ExitStack() as stack:
        new, other, full = farm_with(stack, 0), farm_with(stack, 0), farm_with(stack, STORED)
        ways = {"new": partial(warm, new), "tenfold": partial(warm, other, factor=10), "full": partial(warm, full)}
        times = interleaved({(way, it): partial(ways[way], it) for way in ways for it in WORKLOADS}, ROUNDS)
    seconds = {way: [median(times[way, it]) for it in WORKLOADS] for way in ways}

    def ratios(way: str, target: float) -> list[str]:
        return [at_most(it / base, target) for it, base in zip(seconds[way], seconds["new"], strict=True)]

    print_table(
        f"Seconds: the median of {ROUNDS} rounds",
        ["", *map(str, WORKLOADS)],
        [
            ["on a new farm", *(f"{it:.2f}" for it in seconds["new"])],
            ["ten times the work", *(f"{it:.2f}" for it in seconds["tenfold"])],
            ["ratio", *ratios("tenfold", TENFOLD_TARGET)],
            [f"with {STORED:,} runs stored", *(f"{it:.2f}" for it in seconds["full"])],
            ["ratio", *ratios("full", STORED_TARGET)],
        ],
    )


if __name__ == "__main__":
    main()
