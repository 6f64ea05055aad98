"""The workloads on DBOS, with every step through a queue, as it would be to reach another host."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dbos import DBOS

from benchmarks.peers.apart import answer
from benchmarks.rig import server_programs
from benchmarks.workloads import SLOTS, SUBMITTERS, Workload, run_step, timed
from farm.local.servers import Postgres

_POLL_SECONDS = float(os.environ.get("QP", 0.01))
_RP = float(os.environ.get("RP", 0.01))
_QUEUE = "steps"


@DBOS.workflow()
def step() -> int:
    return run_step()


def _in_parallel(count: int) -> None:
    for handle in [DBOS.enqueue_workflow(_QUEUE, step) for _ in range(count)]:
        handle.get_result(polling_interval_sec=_RP)


@DBOS.workflow()
def flow(shape: str, steps: int) -> None:
    for count in [1] * steps if shape == "chain" else [steps, 1]:
        _in_parallel(count)


def run(workload: Workload) -> None:
    with ThreadPoolExecutor(int(os.environ.get("SU", SUBMITTERS))) as pool:
        handles = list(
            pool.map(lambda _: DBOS.start_workflow(flow, workload.shape, workload.steps), range(workload.runs))
        )
    for handle in handles:
        handle.get_result(polling_interval_sec=_RP)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="farm-bench-") as directory:
        postgres = Postgres(server_programs(), Path(directory))
        postgres.start()
        try:
            DBOS(config={"name": "bench", "system_database_url": postgres.url, "log_level": "ERROR"})
            DBOS.launch()
            DBOS.register_queue(_QUEUE, worker_concurrency=SLOTS, polling_interval_sec=_POLL_SECONDS)
            answer(lambda workload: timed(lambda: run(workload)))
        finally:
            DBOS.destroy()
            postgres.stop()


if __name__ == "__main__":
    main()
