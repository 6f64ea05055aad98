"""The workloads as flow files, run through `farm.Client`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.workloads import SUBMITTERS, System, Workload, timed
from farm import Client


def write_flow(workload: Workload, directory: Path, command: str = "true") -> Path:
    if workload.shape == "chain":
        dependencies = [[], *([n] for n in range(workload.steps - 1))]
    else:
        dependencies = [*[[]] * workload.steps, list(range(workload.steps))]
    steps = (
        f"  - {{id: s{n}, command: '{command}', dependsOn: [{', '.join(f's{m}' for m in before)}]}}\n"
        for n, before in enumerate(dependencies)
    )
    path = directory / f"{workload.shape}-{workload.steps}.yaml"
    path.write_text("defaults: {checkout: none}\nsteps:\n" + "".join(steps))
    return path


def on_farm(client: Client, directory: Path, command: str = "true", submitters: int = SUBMITTERS) -> System:
    def run(path: Path, times: int) -> None:
        with ThreadPoolExecutor(submitters) as pool:
            for report in pool.map(client.wait, list(pool.map(client.submit, [path] * times))):
                if report.status != "succeeded":
                    raise SystemExit(f"run {report.id} did not succeed: {report.error}")

    def seconds_for(workload: Workload) -> float:
        path = write_flow(workload, directory, command)
        return timed(lambda: run(path, workload.runs))

    return seconds_for
