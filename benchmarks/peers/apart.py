"""DBOS and Temporal poll while idle, which would slow whatever else is timed. So each lives for one trial only."""

import json
import subprocess
import sys
from dataclasses import asdict

from benchmarks.workloads import System, Workload, warm


def apart(module: str) -> System:
    def seconds_for(workload: Workload) -> float:
        command = [sys.executable, "-m", module, json.dumps(asdict(workload))]
        return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])

    return seconds_for


def asked_for() -> Workload:
    """In the trial's own process."""
    return Workload(**json.loads(sys.argv[1]))


def answer(system: System) -> None:
    print(warm(system, asked_for()))
