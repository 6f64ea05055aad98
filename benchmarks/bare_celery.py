"""The yardstick: Celery as it comes (prefork, no task events), with no journal, leases or logs."""

import os
import subprocess

from celery import Celery

app = Celery("bare", broker=os.environ["BARE_REDIS_URL"], backend=os.environ["BARE_REDIS_URL"])


@app.task
def step() -> int:
    return subprocess.run(["/bin/sh", "-c", "true"], check=True).returncode
