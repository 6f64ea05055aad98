"""Faults at one exact point of the coordinator's work. It runs in this process, so that the test can hold it there."""

import itertools
import logging
import threading

import pytest
from redis.exceptions import OutOfMemoryError

from farm.client.submit import read_submission
from farm.coordinator import loop
from farm.coordinator.election import Coordinator
from farm.coordinator.journal import queries
from farm.coordinator.journal.writer import Writer
from farm.coordinator.new_run import first_entry
from farm.coordinator.reaper import Reaper
from farm.coordinator.services import Config, Services
from farm.core.model.run_journal import AttemptIssued, AttemptLost
from farm.leases import Grantor
from farm.tasks.chords import Queues
from farm.tasks.presence import Presence
from tests.support.fake_worker import FakeWorker
from tests.support.waiting import wait_for

ONE_STEP = [{"id": "only", "command": "true", "checkout": "none"}]


class InProcess:
    def __init__(self, cluster):
        self.cluster = cluster
        self.services = Services(
            Config(cluster.database_url, cluster.redis_server.url, cluster.root, cluster.lease_seconds)
        )
        self.is_running = {}
        self.services.on_statuses = self.is_running.update
        self.coordinator = Coordinator(self.services)

    def submit(self, flow):
        wait_for(lambda: self.services.leader.leads)
        submission, _ = read_submission(self.cluster.write(flow), ())
        start = first_entry(submission, "test", self.services.evaluator)
        return self.services.leader.submit(submission.id, start).result(timeout=60)

    def state(self, run):
        with self.services.database.connect() as connection:
            return queries.RUNS.load(connection, run)

    def entries(self, run, kind):
        with self.services.database.connect() as connection:
            return [entry for entry in queries.RUNS.entries_of(connection, run) if isinstance(entry, kind)]

    def ending(self, run):
        return wait_for(lambda: self.state(run).reason, "the run to end")


@pytest.fixture
def here(cluster):
    here = InProcess(cluster)
    thread = threading.Thread(target=here.coordinator.run)
    thread.start()
    yield here
    here.coordinator.stop()
    thread.join()
    here.services.database.dispose()


@pytest.fixture
def fake_worker(cluster):
    with FakeWorker(cluster) as fake_worker:
        yield fake_worker


@pytest.mark.slow
def test_a_step_that_completes_between_the_reapers_read_and_its_write_stays_completed(here, fake_worker, monkeypatch):
    run = here.submit(ONE_STEP)
    order = fake_worker.take()
    sweep, held = Reaper.sweep, []

    def complete_in_the_gap(reaper, tokens=None):
        findings = sweep(reaper, tokens)
        if findings.vanished:
            held.append(findings.vanished)
            fake_worker.report(order)
        return findings

    monkeypatch.setattr(Reaper, "sweep", complete_in_the_gap)
    del fake_worker.renewing[order.token]

    assert here.ending(run) == "success"
    assert len(held) == 1
    assert (len(here.entries(run, AttemptIssued)), here.entries(run, AttemptLost)) == (1, [])


@pytest.mark.slow
def test_the_reapers_finding_about_an_old_token_does_not_touch_the_fresh_attempt(here, fake_worker, monkeypatch):
    run = here.submit(ONE_STEP)
    old = fake_worker.take(renew=False)
    fresh = fake_worker.take()
    sweep, sweeps = Reaper.sweep, []

    def find_the_old_one_again(reaper, tokens=None):
        findings = sweep(reaper, tokens)
        findings.vanished += [(state, old.token) for state in here.coordinator._loop.runs.live.values()]
        sweeps.append(findings)
        return findings

    monkeypatch.setattr(Reaper, "sweep", find_the_old_one_again)
    wait_for(lambda: len(sweeps) > 2)
    fake_worker.finish(fresh)

    assert here.ending(run) == "success"
    assert [entry.token for entry in here.entries(run, AttemptLost)] == [old.token]


@pytest.mark.slow
@pytest.mark.parametrize(("owner", "read"), [(Reaper, "sweep"), (Presence, "workers")])
def test_redis_emptied_just_before_a_patrols_read_cuts_nothing(cluster, here, monkeypatch, owner, read):
    worker = cluster.start_logged("w1", "worker", "--name", "w1")
    run = here.submit([cluster.held("only", checkout="shared"), cluster.marking("next", checkout="shared")])
    cluster.started("only")
    wait_for(lambda: here.coordinator._loop.runs.roster.is_complete, "the first epoch to be trusted")
    original, calls = getattr(owner, read), itertools.count()

    def empty_redis_first(*arguments):
        if next(calls):
            return original(*arguments)
        with cluster.frozen(worker):
            cluster.redis.flushall()
            return original(*arguments)

    monkeypatch.setattr(owner, read, empty_redis_first)
    cluster.outlast(1.5)
    cluster.release("only")

    assert here.ending(run) == "success"
    assert here.entries(run, AttemptLost) == []


@pytest.mark.parametrize(
    ("owner", "action", "error", "tokens"),
    [
        (Grantor, "grant", RuntimeError, 2),  # at which the coordinator forgets everything
        (Queues, "publish", RuntimeError, 1),
        (Queues, "publish", OutOfMemoryError, 1),
    ],
)
def test_a_coordinator_that_fails_between_its_commit_and_publishing_loses_no_run(
    here, fake_worker, monkeypatch, owner, action, error, tokens
):
    def fail_once(*_):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(owner, action, fail_once)
    run = here.submit(ONE_STEP)

    order = fake_worker.take()
    fake_worker.finish(order)

    assert (here.ending(run), order.number) == ("success", 1)
    assert len(here.entries(run, AttemptIssued)) == tokens


def test_nobody_is_shown_the_end_of_a_run_before_the_commit(here, fake_worker, monkeypatch):
    run = here.submit(ONE_STEP)
    order, commit, shown = fake_worker.take(), Writer.commit, []

    def look_first(writer, writes):
        if run not in here.coordinator._loop.runs.live and not here.state(run).reason:
            shown.append(here.is_running[run])
        commit(writer, writes)

    monkeypatch.setattr(Writer, "commit", look_first)
    fake_worker.finish(order)

    wait_for(lambda: not here.is_running[run])
    assert shown == [True]


def test_the_body_of_a_real_chord_reaches_the_coordinator(cluster, here, caplog):
    caplog.set_level(logging.DEBUG, logger=loop.__name__)
    cluster.start_logged("w1", "worker")

    run = here.submit([cluster.marking("a"), cluster.marking("b"), cluster.marking("join", dependsOn=["a", "b"])])

    assert here.ending(run) == "success"
    join = here.entries(run, AttemptIssued)[0].join
    wait_for(lambda: f"the body of chord {join} of run {run} has arrived" in caplog.messages, "the body")


@pytest.mark.slow
def test_a_chords_body_recovers_a_member_that_has_nothing_without_waiting_for_the_reaper(
    cluster, here, fake_worker, monkeypatch
):
    run = here.submit([cluster.marking("a"), cluster.marking("b")])
    running, doomed = fake_worker.take(), fake_worker.take(renew=False)
    sweep = Reaper.sweep
    monkeypatch.setattr(Reaper, "sweep", lambda reaper, tokens: sweep(reaper, tokens or []))
    wait_for(lambda: not cluster.redis.exists(f"farm:lease:{doomed.token}"), "its lease to lapse")
    assert here.entries(run, AttemptLost) == []

    join = {"run": run, "join": here.entries(run, AttemptIssued)[0].join}
    here.coordinator._app.send_task("farm.join", kwargs=join, queue="farm.joins")

    assert fake_worker.take().step.id == doomed.step.id
    assert running.token in here.state(run).open
