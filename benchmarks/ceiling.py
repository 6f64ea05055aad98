"""The most that one coordinator carries. This program plays the workers, over the real protocol, and runs nothing."""

import json
import time
from pathlib import Path
from statistics import median

from redis import Redis

from benchmarks.on_farm import write_flow
from benchmarks.processes import cpu_seconds, parts_of
from benchmarks.rig import Rig, throw_away_farm
from benchmarks.tables import print_table
from benchmarks.workloads import Workload
from farm import Client
from farm.core.model.attempt import Outcome
from farm.core.model.messages import Finished, Started, WorkerIdentity
from farm.core.model.roster import Needs, Worker
from farm.core.redis_client import connect
from farm.core.settings import Settings
from farm.leases import Claimant
from farm.tasks.presence import ANNOUNCE_SECONDS, Presence
from farm.tasks.transport import send_report

ROUNDS = 3
WORKLOADS = {
    "4 fan-outs of 5,000": Workload("fan-out", 5000, runs=4),
    "1,000 chains of 20": Workload("chain", 20, runs=1000),
}
PLAYED = Worker(id="played", name="played", host="nowhere", pid=0, slots=1000)
SUCCESS = Outcome(reason="success", exit_code=0, output={"exit_code": 0, "stdout_tail": "", "stderr_tail": ""})


def finish_steps(redis: Redis, count: int) -> None:
    claimant, presence, holder = Claimant(redis), Presence(redis), WorkerIdentity(id=PLAYED.id, name=PLAYED.name)
    announce_at = 0.0
    while count:
        if time.monotonic() > announce_at:
            presence.announce(PLAYED, changed=not announce_at)
            announce_at = time.monotonic() + ANNOUNCE_SECONDS
        _, messages = redis.blmpop(ANNOUNCE_SECONDS, 1, Needs().queue, direction="RIGHT", count=100) or (None, [])
        with redis.pipeline(transaction=False) as reports:
            for token in (json.loads(message)["headers"]["id"] for message in messages):
                names = {"run": token.partition("-")[0], "token": token, "worker": holder}
                if claimant.claim(token, Started(**names).model_dump_json()):
                    send_report(reports, Finished(**names, outcome=SUCCESS))
                    count -= 1
            reports.execute()


def measure(rig: Rig, client: Client, flow: Path, workload: Workload) -> tuple[float, float]:
    """Steps a second, and the percentage of a core that the coordinator used. Submitting comes before the timing."""
    redis = connect(Settings().redis_url or "")
    # It takes nothing yet, but the local farm starts no worker of its own while this one is listed.
    Presence(redis).announce(PLAYED.model_copy(update={"state": "connecting"}), changed=True)
    runs, coordinator = [client.submit(flow) for _ in range(workload.runs)], parts_of(rig)["coordinator"]
    began, used = time.perf_counter(), cpu_seconds(coordinator)
    with redis:
        finish_steps(redis, workload.all_steps)
    client.wait(runs[-1])
    seconds, used = time.perf_counter() - began, cpu_seconds(coordinator) - used
    if any(client.wait(run).status != "succeeded" for run in runs):
        raise SystemExit("a run did not succeed")
    return workload.all_steps / seconds, 100 * used / seconds


def main() -> None:
    rows = []
    with throw_away_farm(workers=0) as rig, Client() as client:
        for name, workload in WORKLOADS.items():
            flow = write_flow(workload, rig.directory)
            rates, shares = zip(*(measure(rig, client, flow, workload) for _ in range(ROUNDS)), strict=True)
            rows.append([name, f"{median(rates):,.0f}", f"{median(shares):.0f}%"])
    print_table(
        f"One coordinator at its limit: the median of {ROUNDS} rounds", ["", "steps a second", "of a core"], rows
    )


if __name__ == "__main__":
    main()
