"""Runs that compete for slots, and workers that come and go with the work."""

import pytest

from tests.support.cluster import reasons
from tests.support.metrics import samples
from tests.support.turns import Turns
from tests.support.waiting import wait_for


def test_a_run_of_any_size_gets_its_share_beside_a_big_one_within_two_turns(cluster):
    cluster.lease_seconds, turns = 30, Turns(cluster)
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=4, arguments=["--label", "gpu"])
    cluster.submit(turns.flow("big", 3000))
    turns.await_starts(4)

    turns.submit([turns.step("one", checkout="shared")])  # in the worker's own queue
    assert turns.after_ending("big", "one") == ["one", "big"]

    some = turns.submit(turns.flow("some", 25, labels=["gpu"]))  # in the queue of its needs
    assert turns.after_ending("big", "big", "big", "some") == ["some", "some", "big", "some"]
    count = len(turns.starts)
    cluster.remote.cancel(some)
    turns.await_starts(count + 2)

    run = turns.submit(turns.flow("huge", 3000))
    assert turns.after_ending("big", "big", "big", "huge") == ["huge", "huge", "big", "huge"]

    cluster.kill_coordinator()
    cluster.start_coordinator()
    turns.submit(turns.flow("urgent", 25) | {"priority": "high"})
    assert turns.after_ending("big", "huge", "big") == ["urgent"] * 3
    assert not cluster.entries(run, "attempt.lost")


def test_a_priority_comes_from_the_flow_or_the_submit_and_lasts_through_retries_and_triggers(farm):
    failing = {"priority": "low", "steps": [{"id": "no", "command": "false", "checkout": "none"}]}
    path = farm.write(failing)
    plain, raised = farm.submit(failing), farm.json("submit", path, "--priority", "high")["id"]
    assert [farm.wait(it).priority for it in (plain, raised)] == ["low", "high"]
    assert "priority: high" in farm.command("status", raised).stdout

    edited = farm.write(failing | {"priority": "normal"})
    assert [farm.json("retry", it, edited)["priority"] for it in (plain, raised)] == ["normal", "high"]

    farm.command("flow", "add", farm.write(failing | {"name": "lowly", "triggers": [{"id": "on", "eventType": "low"}]}))
    (event,) = farm.json("event", "low")
    assert farm.wait(event["run"]).priority == "low"
    farm.command("flow", "remove", "lowly")

    assert "choose low, normal or high" in farm.command("submit", path, "--priority", "urgent", status=2).stderr
    assert "low" in farm.command("check", farm.write(failing | {"priority": 1}), status=2).stderr


@pytest.mark.slow
def test_a_worker_is_started_for_the_backlog_and_leaves_once_it_is_idle_and_has_no_only_copy(cluster):
    cluster.lease_seconds = 300  # nothing here may wait for one
    cluster.start_coordinator()
    run = cluster.submit([cluster.held("only", checkout="shared", labels=["gpu"])])
    agent = cluster.submit([{"id": "fix", "cli": "codex", "instruction": "Fix it.", "labels": ["far"]}])
    backlog = {key[1:]: steps for key, steps in samples(cluster).items() if key[0] == "farm_backlog_by_need"}
    assert backlog == {("", "", "false"): 0, ("", "gpu", "false"): 1, ("codex", "far", "true"): 1}
    cluster.remote.cancel(agent)

    cluster.start_workers("w1", arguments=["--label", "gpu", "--exit-when-idle", "1s"])
    cluster.started("only")
    cluster.outlast(2 / cluster.lease_seconds)
    (kept := cluster.root / "w1/workers/w1/unsaved/work").mkdir(parents=True)
    cluster.release("only")
    wait_for(lambda: f"only copy of the work in {kept}" in cluster.log_of("w1"), "the worker to say why it stays")
    wait_for(lambda: f"only copy of the work in {kept}" in cluster.command("workers").stdout, "`workers` to say so")
    assert cluster.finish([cluster.marking("meanwhile")]).status == "succeeded"

    kept.rmdir()
    wait_for(lambda: "and leaves" in cluster.log_of("w1"), "the worker to leave")
    racing = cluster.submit([cluster.marking("racing", checkout="shared")])
    assert cluster.workers["w1"].wait() == 0
    cluster.start_workers("w2")
    assert [reasons(cluster.wait(it).steps[0]) for it in (run, racing)] == [["success"]] * 2
    assert samples(cluster)["farm_backlog_by_need", "", "gpu", "false"] == 0
    assert "give at least 1s" in cluster.command("worker", "--exit-when-idle", "0", status=2).stderr
    assert "--exit-when-idle 'soon' is not" in cluster.command("worker", "--exit-when-idle", "soon", status=2).stderr
