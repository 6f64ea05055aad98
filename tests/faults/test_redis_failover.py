"""A replica is promoted, and the farm's connections are left with the old primary."""

import pytest

from drill.failover import RedisPair
from farm.core.redis_client import connect
from farm.core.redis_failover import IsReplica
from farm.tasks.presence import Presence
from tests.support.cluster import Cluster, answers, reasons
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_the_farm_follows_a_promoted_replica_and_says_so_until_it_can(server_programs, new_database, tmp_path):
    pair = RedisPair(server_programs, tmp_path / "redis")
    pair.start()
    try:
        with Cluster(tmp_path, new_database(migrated=True), pair, lease_seconds=4, forking=True) as cluster:
            cluster.start_coordinator()
            cluster.start_workers("w1")
            fan = [cluster.marking(id, dependsOn=["held"]) for id in "ab"]
            steps = [cluster.held("held"), *fan, cluster.marking("last", dependsOn=["a", "b"])]
            early = [{"id": id, "command": "true", "checkout": "none"} for id in "xy"]
            cluster.finish([*early, early[0] | {"id": "z", "dependsOn": ["x", "y"]}])  # so every pool has connections
            run = cluster.submit(steps)
            cluster.started("held")

            with pair.failing_over():
                wait_for(lambda: answers(f"{cluster.url}/readyz").status_code == 503, "the coordinator to notice")
                assert answers(f"{cluster.url}/readyz").json() == {"status": "waiting for Redis"}
                (found,) = [it for it in cluster.remote.examine(30).findings if it.check == "redis"]
                assert (found.status, "replica" in found.detail) == ("broken", True)
            cluster.release("held")

            assert [reasons(step)[-1] for step in cluster.wait(run).steps] == ["success"] * 4
            assert [len(cluster.marks(id)) for id in ("a", "b", "last")] == [1, 1, 1]
            assert answers(f"{cluster.url}/readyz").is_success
            assert "broken" not in {it.status for it in cluster.remote.examine(30).findings}
            assert cluster.workers["w1"].poll() is None
            assert "Traceback" not in cluster.log_of("coordinator")
    finally:
        pair.stop()


@pytest.mark.slow
def test_a_process_that_only_reads_the_roster_follows_too(server_programs, tmp_path):
    pair = RedisPair(server_programs, tmp_path / "redis")
    pair.start()
    try:
        presence = Presence(connect(pair.url))
        assert presence.workers(1000) == {}
        with pair.failing_over():
            pass
        with pytest.raises(IsReplica):
            presence.workers(1000)
        assert presence.workers(1000) == {}
    finally:
        pair.stop()
