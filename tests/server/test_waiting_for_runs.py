"""Those who wait for a run must hear just what the journal holds."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.core.errors import FarmError
from farm.core.model.attempt import Spend
from tests.support.fake_worker import FakeWorker

ONLY = {"id": "only", "command": "true", "checkout": "none"}


@pytest.fixture
def fake_worker(cluster):
    cluster.start_coordinator()
    with FakeWorker(cluster) as fake_worker:
        yield fake_worker


def test_spend_that_comes_just_after_the_end_is_in_the_next_report(cluster, fake_worker):
    run = cluster.submit([ONLY])
    stale = fake_worker.take(renew=False)
    cluster.redis.delete(f"farm:lease:{stale.token}")
    fake_worker.finish(fake_worker.take())
    assert cluster.wait(run).spend.tokens_in == 0

    fake_worker.finish(stale, spend=Spend(tokens_in=5))

    assert cluster.remote.status(run).spend.tokens_in == 5


def test_a_run_that_is_removed_just_after_its_end_is_gone(cluster, fake_worker):
    run = cluster.submit([ONLY])
    fake_worker.finish(fake_worker.take())

    assert cluster.json("gc", "--older-than", "0s")["runs"] == [run]

    with pytest.raises(FarmError, match="no run's id begins with"):
        cluster.remote.status(run)


def test_a_wait_gives_every_step_whether_it_ends_at_its_timeout_or_at_a_question(cluster, fake_worker):
    run = cluster.submit([ONLY, {"id": "ask", "approval": "Go on?", "dependsOn": ["only"]}])
    with ThreadPoolExecutor(1) as thread:
        patient = thread.submit(cluster.remote.wait, run)
        hasty = cluster.remote.wait(run, timeout=0.05)
        fake_worker.finish(fake_worker.take())

        assert (hasty.status, [step.id for step in hasty.steps]) == ("running", ["only", "ask"])
        assert [step.status for step in patient.result().steps] == ["succeeded", "waiting"]
