"""Workers that are killed, frozen and stopped while real steps run."""

import signal
import time

import psutil
import pytest

from farm.core.model.roster import Needs
from farm.tasks.chords import Call
from tests.support.cluster import is_alive, reasons
from tests.support.messages import publish
from tests.support.waiting import wait_for

LEAVE_CHILDREN = "sleep 300 & setsid sleep 300 & "


@pytest.fixture
def pair(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", "w2")
    return cluster


def with_children(step):
    return step | {"command": LEAVE_CHILDREN + step["command"]}


def tree_of(pid):
    sleepers = wait_for(lambda: len(found := psutil.Process(pid).children()) >= 2 and found, "the step's children")
    return [pid, *(child.pid for child in sleepers)]


def test_a_killed_workers_step_dies_with_it_and_starts_on_the_other_within_a_lease_and_two_seconds(pair):
    run = pair.submit(
        [
            pair.marking("before"),
            with_children(pair.held("middle", "echo $FARM_ATTEMPT", dependsOn=["before"])),
            pair.marking("after", dependsOn=["middle"]),
        ]
    )
    tree, victim = tree_of(pair.started("middle")), pair.taken(run, "middle").worker

    killed_at = time.time()
    pair.workers[victim].kill()

    wait_for(lambda: not any(map(is_alive, tree)), "the step's processes to die")
    second = pair.taken(run, "middle", 2)
    assert second.worker != victim
    assert second.started_at.timestamp() - killed_at <= pair.lease_seconds + 2
    pair.release("middle")
    report = pair.wait(run)
    assert report.status == "succeeded"
    assert reasons(report.steps[1]) == ["lease_expired", "success"]
    assert report.steps[1].output["stdout_tail"] == "2\n"
    assert [len(pair.marks(id)) for id in ("before", "middle", "after")] == [1, 2, 1]


def test_a_frozen_workers_step_dies_meanwhile_nothing_it_sends_counts_and_it_keeps_serving(pair):
    run = pair.submit([with_children(pair.held("only", "echo $FARM_ATTEMPT"))])
    tree, victim = tree_of(pair.started("only")), pair.taken(run, "only").worker

    with pair.frozen(pair.workers[victim]):
        pair.started("only", times=2)
        assert not any(map(is_alive, tree)), "the step ran on beside its second attempt"
        pair.release("only")
        before = pair.wait(run)

    refused = wait_for(lambda: pair.entries(run, "report.refused"), "the late hand-back")
    assert [(entry["worker"], entry["said"]) for entry in refused] == [(victim, "renewal_expired")]
    assert pair.remote.status(run).steps == before.steps
    assert before.steps[0].output["stdout_tail"] == "2\n"
    assert pair.log_of(victim).count("lease lost (renewal_expired)") == 1

    other = pair.workers["w2" if victim == "w1" else "w1"]
    other.terminate()
    assert other.wait() == 0
    assert pair.finish([pair.marking("next")]).steps[0].attempts[0].worker == victim


@pytest.mark.slow
def test_losing_the_worker_that_holds_the_checkout_moves_the_run(pair):
    run = pair.submit(
        [
            {"id": "write", "command": "echo data > file"},
            pair.held("use", "cat file", checkout="shared", dependsOn=["write"]),
        ]
    )
    victim = pair.taken(run, "use").worker
    pair.workers[victim].kill()
    assert pair.taken(run, "use", 2).worker != victim
    pair.release("use")

    write, use = pair.wait(run).steps
    assert (reasons(write), use.output["stdout_tail"]) == (["success"], "data\n")


@pytest.mark.slow
def test_a_worker_that_restarts_in_time_goes_on_with_its_checkout(cluster):
    cluster.lease_seconds = 60
    cluster.start_coordinator()
    cluster.start_workers("w1")
    run = cluster.submit(
        [
            {"id": "write", "command": "echo data > file"},
            cluster.held("use", "cat file", checkout="shared", dependsOn=["write"]),
        ]
    )
    pid = cluster.started("use")

    cluster.workers["w1"].send_signal(signal.SIGQUIT)
    assert cluster.workers["w1"].wait() == 0
    assert not is_alive(pid)
    waiting = wait_for(lambda: (it := cluster.remote.status(run).waiting_for) and it.kind == "worker" and it)
    assert "no worker is serving" in waiting.detail
    cluster.release("use")
    cluster.start_workers("w1")

    use = cluster.wait(run).steps[1]
    assert (reasons(use), use.output["stdout_tail"]) == (["crashed", "success"], "data\n")


def test_sigterm_lets_the_running_step_finish_and_takes_no_other(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    run = cluster.submit([cluster.held("first"), cluster.marking("second", dependsOn=["first"])])
    cluster.started("first")

    cluster.workers["w1"].terminate()
    wait_for(lambda: cluster.remote.workers()[0].state == "draining")
    cluster.release("first")

    assert cluster.workers["w1"].wait() == 0
    assert [step.status for step in cluster.remote.status(run).steps] == ["succeeded", "pending"]
    cluster.start_workers("w2")
    assert [step.attempts[0].worker for step in cluster.wait(run).steps] == ["w1", "w2"]


@pytest.mark.slow
def test_a_message_that_comes_as_a_worker_leaves_stays_for_another(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    queue = Needs().queue
    publish(cluster, Call("flow", "run", "step", "first", queue))
    wait_for(lambda: not cluster.redis.llen(queue), "the worker to begin a new wait for a message")

    cluster.workers["w1"].terminate()
    wait_for(lambda: "is stopped" in cluster.log_of("w1"), "the worker to take its leave")
    publish(cluster, Call("flow", "run", "step", "late", queue))

    assert cluster.workers["w1"].wait() == 0
    assert cluster.redis.llen(queue) == 1


@pytest.mark.slow
def test_cancel_ends_the_run_only_once_a_dead_workers_lease_has_lapsed(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    run = cluster.submit([cluster.held("only")])
    pid = cluster.started("only")
    cluster.taken(run, "only")

    with cluster.frozen(cluster.workers["w1"]):
        cluster.remote.cancel(run)
        report = cluster.wait(run)
        assert not is_alive(pid)

    assert (report.status, report.steps[0].status) == ("canceled", "canceled")
    assert len(cluster.marks("only")) == 1


@pytest.mark.slow
def test_steps_get_no_input_from_a_worker_whose_own_is_open_and_silent(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", stdin=-1)

    assert cluster.finish([{"id": "cat", "command": "cat"}]).status == "succeeded"
