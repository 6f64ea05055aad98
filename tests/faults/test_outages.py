"""The coordinator, Redis and Postgres going away under real workers."""

import psutil
import psycopg
import pytest

from farm.core.model.roster import Needs
from tests.support.cluster import answers, is_alive, reasons, reserve_port
from tests.support.waiting import wait_for

IDS = ("a", "b", "c")


@pytest.fixture
def busy(cluster, request):
    """Three steps are running, after one that has finished and before one more."""
    cluster.lease_seconds = getattr(request, "param", 4)
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=3)
    cluster.run = cluster.submit(
        [
            cluster.marking("first"),
            *(cluster.held(id, f"echo end of {id}", dependsOn=["first"]) for id in IDS),
            cluster.marking("last", dependsOn=IDS),
        ]
    )
    for id in IDS:
        cluster.started(id)
    return cluster


def assert_nothing_was_cut_or_repeated(cluster):
    cluster.release(*IDS)
    report = cluster.wait(cluster.run)
    assert report.status == "succeeded"
    assert [reasons(step) for step in report.steps] == [["success"]] * 5
    assert [len(cluster.marks(step.id)) for step in report.steps] == [1] * 5
    assert [cluster.remote.log(cluster.run, id, 1, 0) for id in IDS] == [f"end of {id}\n".encode() for id in IDS]
    wait_for(lambda: not cluster.redis.keys("farm:lease:*"), "the leases to be released")


def handed_back(cluster, run):
    """For each lost attempt, but one that was withdrawn since its worker was still connecting."""
    return [it["handed_back"] for it in cluster.entries(run, "attempt.lost") if it["cause"] != "no worker took it"]


def test_running_steps_carry_on_while_the_coordinator_is_dead_for_longer_than_a_lease(busy):
    busy.kill_coordinator()
    busy.release("a")
    busy.outlast(1.5)
    busy.start_coordinator()

    assert_nothing_was_cut_or_repeated(busy)


def test_emptying_redis_cuts_no_running_step(busy):
    busy.redis.flushall()
    busy.outlast(1.5)

    assert_nothing_was_cut_or_repeated(busy)


@pytest.mark.slow
@pytest.mark.parametrize("busy", [12], indirect=True)
def test_a_redis_that_is_back_within_half_a_lease_cuts_no_running_step(busy):
    # The worst moment: a renewal is about due, so only two thirds of the lease are left.
    lease = wait_for(lambda: busy.redis.keys("farm:lease:*"))[0]
    wait_for(lambda: busy.redis.pttl(lease) < busy.lease_seconds * 750)

    busy.restart_redis(while_down=lambda: busy.outlast(0.5))
    busy.outlast(1.1)

    assert_nothing_was_cut_or_repeated(busy)
    assert "EMERGENCY DUMP" not in busy.log_of("w1")


@pytest.mark.slow
def test_redis_restarting_while_the_coordinator_is_dead_loses_no_step_outcome_or_log(busy):
    busy.kill_coordinator()
    busy.release("a")
    wait_for(lambda: any(b"finished" in fields[b"report"] for _, fields in busy.redis.xrange("farm:reports")))
    busy.restart_redis()
    busy.outlast(1.2)
    busy.start_coordinator()

    assert_nothing_was_cut_or_repeated(busy)


@pytest.mark.slow
def test_losing_the_started_reports_starts_no_step_a_second_time(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=3)
    run = cluster.submit([*(cluster.held("blocker") | {"id": f"before-{id}"} for id in IDS), *map(cluster.held, IDS)])
    cluster.started("blocker", times=3)
    wait_for(lambda: cluster.redis.llen(Needs().queue) == len(IDS), "the messages")
    cluster.kill_coordinator()
    cluster.release("blocker")
    for id in IDS:
        cluster.started(id)

    cluster.redis.flushall()
    cluster.start_coordinator()
    cluster.outlast(1.5)
    cluster.release(*IDS)

    assert [reasons(step) for step in cluster.wait(run).steps] == [["success"]] * 6
    assert [len(cluster.marks(id)) for id in IDS] == [1] * 3


def test_a_redis_restored_from_an_old_dump_repeats_no_finished_step(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=1)
    run = cluster.submit([cluster.held("blocker"), *map(cluster.marking, IDS)])
    cluster.started("blocker")
    wait_for(lambda: cluster.redis.llen(Needs().queue) == len(IDS), "the messages")
    cluster.redis.save()
    cluster.release("blocker")
    assert cluster.wait(run).status == "succeeded"

    with cluster.frozen(cluster.workers["w1"]):
        cluster.restart_redis()
        assert len(cluster.redis.keys("farm:grant:*")) == len(IDS), "the used grants should have come back"
    wait_for(lambda: not cluster.redis.llen(Needs().queue), "the old messages to be consumed")

    assert cluster.finish([cluster.marking("later")]).status == "succeeded"
    assert [len(cluster.marks(id)) for id in IDS] == [1] * 3


@pytest.mark.slow
def test_queued_work_that_redis_forgets_is_sent_again_and_runs_once(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=1)
    cluster.submit([cluster.held("blocker")])
    cluster.started("blocker")
    run = cluster.submit([cluster.marking(id) for id in IDS])
    wait_for(lambda: len(cluster.redis.keys("farm:grant:*")) == len(IDS), "the grants")

    cluster.redis.flushall()
    cluster.release("blocker")

    assert [reasons(step) for step in cluster.wait(run).steps] == [["success"]] * 3
    assert [len(cluster.marks(id)) for id in IDS] == [1] * 3


@pytest.mark.slow
def test_a_long_redis_outage_ends_the_steps_but_is_nobodys_death_and_keeps_the_checkout(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    run = cluster.submit(
        [{"id": "write", "command": "echo data > file"}, cluster.held("use", "cat file", checkout="shared")]
    )
    pid = cluster.started("use")
    submitted = []

    def meanwhile():
        wait_for(lambda: not is_alive(pid), "the step to end with its lease")
        submitted.append(cluster.submit([cluster.marking("new")]))
        assert "cannot reach Redis" in cluster.remote.status(submitted[0]).waiting_for.detail

    cluster.restart_redis(while_down=meanwhile)
    cluster.release("use")

    assert cluster.wait(run).steps[1].output["stdout_tail"] == "data\n"
    assert handed_back(cluster, run) == [True]
    assert cluster.wait(submitted[0]).status == "succeeded"


@pytest.mark.slow
def test_a_pause_of_the_whole_machine_is_nobodys_death(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    cluster.outlast(1.1)
    run = cluster.submit([cluster.held("only")])
    pid = cluster.started("only")
    cluster.taken(run, "only")

    with cluster.frozen(cluster.workers["w1"]):
        with cluster.frozen(cluster.coordinator), cluster.frozen(psutil.Process(cluster.redis_server.pid)):
            wait_for(lambda: not is_alive(pid), "the step to end with its lease")
            cluster.outlast(0.5)
        cluster.outlast(0.3)  # the coordinator looks before the worker wakes
    cluster.release("only")

    assert cluster.wait(run).status == "succeeded"
    assert handed_back(cluster, run) == [True]


def test_a_redis_that_reports_have_filled_is_emptied_again(cluster):
    for _ in range(12):
        cluster.redis.xadd("farm:reports", {"report": " " * 2_000_000})
    cluster.redis.config_set("maxmemory", 12_000_000)

    cluster.start_coordinator()
    cluster.start_workers("w1")

    assert cluster.finish([cluster.marking("only")]).status == "succeeded"


def test_the_only_coordinator_leads_even_if_postgress_clock_was_set_back(cluster):
    cluster.redis.set("farm:term", 4 * 10**15)
    cluster.start_coordinator()
    cluster.start_workers("w1")

    assert cluster.finish([cluster.marking("only")]).status == "succeeded"


@pytest.mark.slow
def test_a_lost_workers_queue_is_removed(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=1)
    cluster.submit([cluster.held("reader", checkout="read") | {"id": f"r{n}"} for n in range(3)])
    wait_for(lambda: cluster.redis.keys("farm.worker.*"), "messages to wait")

    cluster.workers["w1"].kill()

    wait_for(lambda: not cluster.redis.keys("*farm.worker.*"), "the queue to go")


@pytest.mark.slow
def test_farm_wait_gives_up_in_time_during_an_outage(busy):
    waiting = busy.start("wait", busy.run, "--timeout", "5s")
    assert "5 steps" in waiting.stdout.readline()

    busy.kill_coordinator()

    assert "has not ended yet" in waiting.communicate()[1]
    assert waiting.returncode == 124


def test_a_cancel_that_redis_forgets_still_stops_the_step(cluster):
    cluster.lease_seconds = 60
    cluster.start_coordinator()
    cluster.start_workers("w1")
    run = cluster.submit([cluster.held("only")])
    pid = cluster.started("only")

    with cluster.frozen(cluster.workers["w1"]):
        cluster.remote.cancel(run)
        wait_for(lambda: cluster.redis.keys("farm:revoked:*"), "the revocation")
        cluster.redis.flushall()

    assert reasons(cluster.wait(run).steps[0]) == ["canceled"]
    assert not is_alive(pid)


def test_losing_postgres_costs_only_time(busy, shared_postgres):
    name = psycopg.conninfo.conninfo_to_dict(busy.database_url)["dbname"]
    with psycopg.connect(shared_postgres.url, autocommit=True) as postgres:
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        busy.release("a")
        wait_for(lambda: answers(f"{busy.url}/readyz").status_code == 503, "the coordinator to stand by")
        busy.outlast(1.2)
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    assert_nothing_was_cut_or_repeated(busy)


def test_a_second_coordinator_stands_by_and_takes_over(busy):
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        busy.launch_coordinator("standby", port)
        wait_for(lambda: "standing by: another coordinator leads" in busy.log_of("standby"))
        assert wait_for(lambda: answers(f"http://127.0.0.1:{port}/readyz")).status_code == 503

        busy.kill_coordinator()
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/readyz").is_success, "the standby to lead")
        busy.release(*IDS)
        busy.started("last")
        busy.launch_coordinator("coordinator", busy.port)
        wait_for(lambda: answers(f"{busy.url}/healthz"))

        assert_nothing_was_cut_or_repeated(busy)


@pytest.mark.slow
def test_farm_wait_outlasts_the_coordinator(busy):
    waiting = busy.start("wait", busy.run)
    assert "5 steps" in waiting.stdout.readline()

    busy.kill_coordinator()
    assert "still waiting" in waiting.stderr.readline()
    busy.release(*IDS)
    busy.start_coordinator()

    assert "a | end of a" in waiting.stdout.read()
    assert waiting.wait() == 0
