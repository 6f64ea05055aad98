"""Messages that come twice, late or never."""

import base64
import json
from decimal import Decimal

import pytest

from farm.core.model.attempt import Spend
from farm.core.model.messages import LogPart
from farm.core.model.roster import Needs
from farm.tasks.app import JOIN_TASK, JOINS_QUEUE, make_app
from farm.tasks.chords import Call
from tests.support.cluster import reasons
from tests.support.fake_worker import FakeWorker
from tests.support.messages import publish
from tests.support.waiting import wait_for

QUEUE = Needs().queue


def free(id, **keys):
    return {"id": id, "command": "true", "checkout": "none", **keys}


@pytest.fixture
def fake_worker(cluster):
    cluster.start_coordinator()
    with FakeWorker(cluster) as fake_worker:
        yield fake_worker


@pytest.mark.slow
def test_a_message_delivered_three_times_runs_its_step_once(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", "w2")
    run = cluster.submit([cluster.held("only")])
    cluster.started("only")
    token = cluster.entries(run, "attempt.issued")[0]["token"]
    copy = Call("flow", run, "only", token, QUEUE)

    publish(cluster, copy)
    cluster.outlast(2.2)
    cluster.release("only")
    cluster.wait(run)
    publish(cluster, copy)
    wait_for(lambda: not cluster.redis.llen(QUEUE), "the copy to be consumed")
    cluster.finish([cluster.marking("later")])

    assert len(cluster.marks("only")) == 1
    assert reasons(cluster.step(run, "only")) == ["success"]


@pytest.mark.parametrize("late_reason", ["success", "verification_failed"])
def test_a_stale_outcome_is_refused_and_noted_and_only_its_spend_counts(cluster, fake_worker, late_reason):
    run = cluster.submit([free("only")])
    stale = fake_worker.take(renew=False)
    current = fake_worker.take()
    assert (stale.number, current.number) == (1, 2)

    spend = Spend(tokens_in=5, dollars=Decimal("0.25"))
    for _ in range(2):
        fake_worker.finish(stale, late_reason, output="stale", spend=spend, log=LogPart(offset=0, data=b"stale"))
    assert cluster.step(run, "only").status == "running"
    fake_worker.finish(current, output="current")
    fake_worker.finish(stale, late_reason, output="stale", spend=spend)

    report = cluster.wait(run)
    assert (report.steps[0].output, reasons(report.steps[0])) == ("current", ["lease_expired", "success"])
    assert [attempt.log_bytes for attempt in report.steps[0].attempts] == [0, 0]
    assert [entry["said"] for entry in cluster.entries(run, "report.refused")] == [late_reason]
    assert (report.spend.tokens_in, report.spend.dollars) == (5, Decimal("0.25"))


def test_an_outcome_whose_acknowledgement_was_lost_is_acknowledged_again_and_counted_once(cluster, fake_worker):
    run = cluster.submit([free("only")])
    order = fake_worker.take()
    fake_worker.finish(order, spend=Spend(tokens_out=3))
    size = cluster.wait(run).entries

    fake_worker.finish(order, spend=Spend(tokens_out=3))

    report = cluster.remote.status(run)
    assert (report.entries, report.spend.tokens_out) == (size, 3)
    wait_for(lambda: not cluster.redis.xlen("farm:reports"), "the stream to be emptied")


@pytest.mark.slow
def test_a_lease_that_a_stale_heartbeat_recreates_is_revoked_again(cluster, fake_worker):
    cluster.submit([free("only")])
    stale = fake_worker.take()
    started = fake_worker.renewing.pop(stale.token)
    fake_worker.take()
    cluster.redis.delete(f"farm:revoked:{stale.token}")

    assert fake_worker.claimant.renew([(stale.token, 3000, started)]) == ["recreated"]
    wait_for(lambda: fake_worker.claimant.renew([(stale.token, 3000, started)]) == ["lease_conflict"], "the revocation")


@pytest.mark.slow
def test_attempts_that_merely_wait_in_a_queue_are_neither_reissued_nor_sent_again(cluster, fake_worker):
    run = cluster.submit([free(f"s{n}") for n in range(20)])
    wait_for(lambda: cluster.redis.llen(QUEUE) == 20)

    cluster.outlast(2.5)

    assert cluster.redis.llen(QUEUE) == 20
    assert len(cluster.entries(run, "attempt.issued")) == 20


def test_a_lost_message_is_repeated_with_the_same_token_long_before_a_lease_is_over(cluster):
    cluster.lease_seconds = 300
    cluster.start_coordinator()
    run = cluster.submit([free("only")])
    with FakeWorker(cluster) as fake_worker:
        fake_worker.next_message()

        fake_worker.finish(fake_worker.take())

    assert cluster.wait(run).status == "succeeded"
    assert len(cluster.entries(run, "attempt.issued")) == 1


@pytest.mark.slow
def test_a_lost_message_is_repeated_behind_a_backlog_once_a_later_one_was_claimed(cluster, fake_worker):
    cluster.submit([free(f"s{n}") for n in range(5)])
    wait_for(lambda: cluster.redis.llen(QUEUE) == 5)
    lost = json.loads(fake_worker.next_message())["headers"]["id"]
    fake_worker.take()

    wait_for(lambda: cluster.redis.llen(QUEUE) == 4, "the repeat")

    assert json.loads(cluster.redis.lindex(QUEUE, 0))["headers"]["id"] == lost


@pytest.mark.slow
def test_a_step_that_five_workers_die_under_fails_as_crashed(cluster, fake_worker):
    run = cluster.submit([free("poison")])
    for _ in range(5):
        cluster.redis.delete(f"farm:lease:{fake_worker.take(renew=False).token}")

    step = cluster.wait(run).steps[0]
    assert (step.reason, step.error) == ("crashed", "5 workers died while running this step")
    assert reasons(step) == ["lease_expired"] * 5


def test_a_report_that_cannot_be_read_or_names_nothing_is_dropped(cluster, fake_worker):
    nobody = {"kind": "started", "token": "t", "worker": {"id": "x", "name": "x"}}
    for text in (b"\xff{", json.dumps(nobody | {"run": "unknown"}), json.dumps(nobody | {"run": "a\0b"})):
        cluster.redis.xadd("farm:reports", {"report": text})
    run = cluster.submit([free("only")])

    fake_worker.finish(fake_worker.take())

    assert cluster.wait(run).status == "succeeded"
    wait_for(lambda: not cluster.redis.xlen("farm:reports"), "the stream to be emptied")


FAN = [free("a"), free("b"), free("c"), free("join", dependsOn=["a", "b", "c"])]


def embedded_body(message):
    return json.loads(base64.b64decode(json.loads(message)["body"]))[2]["chord"]


def test_parallel_steps_go_out_as_one_chord_and_a_lone_step_as_a_plain_task(cluster, fake_worker):
    run = cluster.submit([*FAN, free("unrelated")])
    messages = [fake_worker.next_message() for _ in range(4)]

    joins = {entry["step"]: entry["join"] for entry in cluster.entries(run, "attempt.issued")}
    assert joins == {"a": joins["a"], "b": joins["a"], "c": joins["a"], "unrelated": None}
    groups = [json.loads(message)["headers"]["group"] for message in messages]
    assert groups == [groups[0]] * 3 + [None]
    body = embedded_body(messages[0])
    assert (body["task"], body["kwargs"]) == (JOIN_TASK, {"run": run, "join": joins["a"]})
    assert embedded_body(messages[3]) is None


@pytest.mark.parametrize("body", ["early", "repeated", "missing"])
def test_a_chords_body_changes_no_outcome(cluster, fake_worker, body):
    run = cluster.submit(FAN)
    members = [fake_worker.take() for _ in range(3)]
    join = cluster.entries(run, "attempt.issued")[0]["join"]

    def send_body():
        make_app(cluster.redis_server.url).send_task(JOIN_TASK, kwargs={"run": run, "join": join}, queue=JOINS_QUEUE)
        wait_for(lambda: not cluster.redis.llen(JOINS_QUEUE), "the coordinator to take the body")

    fake_worker.finish(members[0])
    if body == "early":
        send_body()
    fake_worker.finish(members[1])
    assert len(cluster.entries(run, "attempt.issued")) == 3
    fake_worker.finish(members[2])
    if body == "repeated":
        send_body()
        send_body()
    fake_worker.finish(fake_worker.take())

    assert [reasons(step) for step in cluster.wait(run).steps] == [["success"]] * 4
    assert len(cluster.entries(run, "attempt.issued")) == 4


def test_a_worker_sends_the_body_of_a_chord_once_all_its_members_have_run(cluster):
    cluster.start_coordinator()
    run = cluster.submit(FAN)
    with FakeWorker(cluster):  # so that the chord goes out, though nobody takes it
        wait_for(lambda: cluster.redis.llen(QUEUE) == 3, "the chord")
    join = cluster.entries(run, "attempt.issued")[0]["join"]
    cluster.kill_coordinator()  # or it would consume the body

    cluster.start_logged("w1", "worker", "--name", "w1")

    body = json.loads(wait_for(lambda: cluster.redis.rpop(JOINS_QUEUE), "the body"))
    arguments, names, _ = json.loads(base64.b64decode(body["body"]))
    assert (body["headers"]["task"], arguments, names) == (JOIN_TASK, [], {"run": run, "join": join})
