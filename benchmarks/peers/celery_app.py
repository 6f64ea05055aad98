"""The yardstick: Celery as it comes (prefork, no task events), with no journal, leases or logs."""

import os

from celery import Celery

from benchmarks.workloads import run_step

app = Celery("bare", broker=os.environ["BARE_REDIS_URL"], backend=os.environ["BARE_REDIS_URL"])
step = app.task(name="step")(run_step)
