"""The workloads on Temporal's development server, which keeps its state in a SQLite file."""

import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers.apart import answer
from benchmarks.workloads import SLOTS, Workload, run_step
from tests.support.tools import installed

_QUEUE = "steps"
_LIMIT = timedelta(minutes=1)
_TUNING = {
    "system.enableActivityEagerExecution": "true",
    "system.enableEagerWorkflowStart": "true",
    "history.transferProcessorMaxPollRPS": 1000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}
_SQLITE = ("journal_mode=WAL", "synchronous=FULL")  # its fastest way that still syncs each commit


@activity.defn
def step() -> int:
    return run_step()


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, waves: list[int]) -> None:
        for size in waves:
            await asyncio.gather(*(workflow.execute_activity(step, start_to_close_timeout=_LIMIT) for _ in range(size)))


async def seconds_for(client: Client, workload: Workload) -> float:
    began = time.perf_counter()
    options = {"args": [workload.waves], "task_queue": _QUEUE, "request_eager_start": True}
    await asyncio.gather(*(client.execute_workflow(Flow.run, id=uuid4().hex, **options) for _ in range(workload.runs)))
    return time.perf_counter() - began


async def main() -> None:
    options = [f"--dynamic-config-value={name}={value}" for name, value in _TUNING.items()]
    with tempfile.TemporaryDirectory(prefix="farm-bench-") as directory, ThreadPoolExecutor(SLOTS) as slots:
        async with (
            await WorkflowEnvironment.start_local(
                dev_server_existing_path=str(installed("temporalio-cli") / "temporal"),
                dev_server_database_filename=f"{directory}/temporal.db",
                dev_server_log_level="never",
                dev_server_extra_args=[*options, *(f"--sqlite-pragma={it}" for it in _SQLITE)],
            ) as server,
            Worker(
                server.client,
                task_queue=_QUEUE,
                workflows=[Flow],
                activities=[step],
                activity_executor=slots,
                max_concurrent_activities=SLOTS,
                workflow_runner=UnsandboxedWorkflowRunner(),
            ),
        ):
            loop = asyncio.get_running_loop()

            def system(workload: Workload) -> float:
                return asyncio.run_coroutine_threadsafe(seconds_for(server.client, workload), loop).result()

            await asyncio.to_thread(answer, system)


if __name__ == "__main__":
    asyncio.run(main())
