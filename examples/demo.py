"""Runs audit.yaml on a throw-away farm of two workers, and kills one of them in mid-step."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import farm

EXAMPLES = Path(__file__).resolve().parent
FARM = (sys.executable, "-P", "-m", "farm")


def start_worker(name: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*FARM, "worker", "--name", name, "--slots", "2", "--pass-env", "SOURCE", "--pass-env", "PAUSE"],
        env=os.environ | {"SOURCE": str(EXAMPLES.parent), "PAUSE": "4"},
        stderr=subprocess.DEVNULL,
    )


def worker_of(client: farm.Client, run: str, step_id: str) -> str:
    while (report := client.status(run)).status == "running":
        if attempts := next(step.attempts for step in report.steps if step.id == step_id):
            return attempts[0].worker
        time.sleep(0.1)
    raise SystemExit(f"The run ended early: {report.error}")


def demonstrate(workers: dict[str, subprocess.Popen[bytes]]) -> bool:
    with farm.Client() as client:
        print("Submitting examples/audit.yaml, which audits this project's own source.", flush=True)
        run = client.submit(EXAMPLES / "audit.yaml")
        victim = worker_of(client, run, "checksum")
        print(f"Killing worker {victim} with SIGKILL, in the middle of the step `checksum`.\n", flush=True)
        workers[victim].kill()
        subprocess.run([*FARM, "wait", run, "--timeout", "2m"])
        report = client.status(run)
    print("\nWhat the journal says:")
    for step in report.steps:
        for attempt in step.attempts:
            print(f"  {step.id}: attempt {attempt.number} on {attempt.worker}: {attempt.reason}")
    if report.status == "succeeded":
        print("\nThe audit:", report.steps[-1].output["stdout_tail"], sep="\n", end="")
    return report.status == "succeeded"


def main() -> None:
    for name in ("FARM_URL", "FARM_TOKEN", "FARM_REDIS_URL", "FARM_DATABASE_URL"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="farm-demo-") as home:
        os.environ.update(FARM_HOME=home, FARM_LEASE_SECONDS="3")
        workers = {}
        try:
            print("Starting Postgres, Redis, a coordinator and two workers, with leases of 3 s.", flush=True)
            if subprocess.run([*FARM, "up", "--workers", "0"], stdout=subprocess.DEVNULL).returncode:
                sys.exit(1)
            workers = {name: start_worker(name) for name in ("north", "south")}
            succeeded = demonstrate(workers)
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
            subprocess.run([*FARM, "down"], stdout=subprocess.DEVNULL)
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
