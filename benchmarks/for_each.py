"""A `forEach` over 500 items and over 5,000, on three workers, while `farm wait` follows it."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.rig import throw_away_farm
from farm import Client

SIZES = (500, 5000)
WORKERS = 3
TARGET = 12

FLOW = """
params: {count: {type: integer}}
steps:
  - id: each
    forEach: lists.range(params.count)
    env: {ITEM: "${{ item }}"}
    command: echo "$ITEM"
    output: {type: integer}
    checkout: none
"""


def seconds_for(client: Client, flow: Path, count: int) -> float:
    began = time.perf_counter()
    id = client.submit(flow, {"count": count})
    watcher = subprocess.run([sys.executable, "-m", "farm", "wait", id], capture_output=True, text=True, check=False)
    took = time.perf_counter() - began
    if watcher.returncode:
        raise SystemExit(f"run {id} did not succeed: {watcher.stderr[-2000:]}")
    if client.status(id).steps[0].output != list(range(count)):
        raise SystemExit(f"the output of run {id} is not in the list's order")
    return took


def main() -> None:
    with throw_away_farm(workers=WORKERS) as rig, Client() as client:
        os.chdir(rig.directory)  # outside any repository
        flow = Path("flow.yaml")
        flow.write_text(FLOW)
        seconds_for(client, flow, 100)  # warms up, so that starting costs do not flatter the ratio
        few, many = (seconds_for(client, flow, count) for count in SIZES)
        os.chdir(rig.directory.parent)
    print(f"\nSeconds for a forEach on {WORKERS} workers, in order, on {os.cpu_count()} cores\n")
    print(f"| {SIZES[0]} items | {SIZES[1]:,} items | ratio | target |\n|---|---|---|---|")
    print(f"| {few:.1f} | {many:.1f} | {many / few:.1f} | at most {TARGET} |")


if __name__ == "__main__":
    main()
