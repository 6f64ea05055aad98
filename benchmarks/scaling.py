"""Forty runs of one step of 1 s, each with a checkout, on one one-slot worker and on four."""

import os
import time
from pathlib import Path

from benchmarks.rig import throw_away_farm
from farm import Client

RUNS = 40


def seconds_on(workers: int) -> float:
    with throw_away_farm(workers=workers, slots=1) as rig, Client() as client:
        os.chdir(rig.directory)  # outside any repository
        flow = Path("flow.yaml")
        flow.write_text("steps: [{id: work, command: sleep 1; echo $FARM_RUN_ID > result}]")
        began = time.perf_counter()
        for id in [client.submit(flow) for _ in range(RUNS)]:
            if (report := client.wait(id)).status != "succeeded":
                raise SystemExit(f"run {id} did not succeed: {report.error}")
        took = time.perf_counter() - began
        os.chdir(rig.directory.parent)
    return took


def main() -> None:
    one, four = seconds_on(1), seconds_on(4)
    print(f"\nSeconds for {RUNS} runs of 1 s, on {os.cpu_count()} cores\n")
    print("| one worker | four workers | sooner by |\n|---|---|---|")
    print(f"| {one:.1f} | {four:.1f} | {one / four:.2f} |")


if __name__ == "__main__":
    main()
