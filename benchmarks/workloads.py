"""The three workloads, and how systems take turns at them. Every step is `sh -c true`."""

import random
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

SLOTS = 8
SUBMITTERS = 8  # where a submit returns only after its commit, it takes threads to submit at once


@dataclass(frozen=True)
class Workload:
    shape: Literal["chain", "fan-out"]  # a fan-out's steps are followed by one more, which joins them
    steps: int
    runs: int = 1  # all submitted at once

    def __str__(self) -> str:
        return f"{self.runs:,} runs of {self.steps}" if self.runs > 1 else f"{self.shape} of {self.steps:,}"

    @property
    def waves(self) -> list[int]:
        """How many of a run's steps go at once, and how many after those, and so on."""
        return [1] * self.steps if self.shape == "chain" else [self.steps, 1]

    @property
    def all_steps(self) -> int:
        return self.runs * sum(self.waves)

    def times(self, factor: int) -> "Workload":
        if self.runs > 1:
            return replace(self, runs=self.runs * factor)
        return replace(self, steps=self.steps * factor)


WORKLOADS = CHAIN, FAN_OUT, MANY_RUNS = Workload("chain", 100), Workload("fan-out", 500), Workload("chain", 3, runs=200)

System = Callable[[Workload], float]  # runs it, and returns the seconds from submit to result
_Name = TypeVar("_Name")


def run_step() -> int:
    return subprocess.run(["/bin/bash", "--norc", "-Eeo", "pipefail", "-c", "true"], check=True).returncode


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def warm(system: System, workload: Workload, factor: int = 1) -> float:
    """The seconds for `factor` times the workload, straight after an untimed run of it."""
    system(workload)
    return system(workload.times(factor))


def interleaved(trials: Mapping[_Name, Callable[[], float]], rounds: int) -> dict[_Name, list[float]]:
    """Each round tries all of them once, in a new order, so that the machine's drift falls on all alike."""
    times: dict[_Name, list[float]] = {name: [] for name in trials}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(trials), len(trials)):
            times[name].append(trials[name]())
    return times


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
