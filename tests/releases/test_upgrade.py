"""A farm of 0.1.0, from the repository's history, is upgraded while it works."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.attempts import HANDSHAKE
from tests.support.checkouts import REPOSITORY, shell
from tests.support.cluster import Cluster, answers
from tests.support.flow_files import write_script
from tests.support.turns import Turns
from tests.support.waiting import wait_for

FIRST_RELEASE = "b8366fda8cf03f8e47e66592444e8791c69beb5b"
TWO_LINES = {"id": "check", "command": "false\necho checked", "checkout": "none"}

pytestmark = pytest.mark.slow


@pytest.fixture
def old(tmp_path):
    """The variables under which `python -m farm` is that release."""
    packed = subprocess.run(
        ["git", "archive", FIRST_RELEASE, "farm"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if packed.returncode:
        pytest.skip("this test needs the repository's history")
    (place := tmp_path / "old").mkdir()
    subprocess.run(["tar", "-x"], input=packed.stdout, cwd=place, check=True)
    return {"PYTHONPATH": str(place)}


def test_old_runs_keep_their_shell_added_flows_get_the_new_one_and_old_workers_get_no_changed_step(
    new_database, redis_server, tmp_path, old
):
    with Cluster(tmp_path, new_database(), redis_server, lease_seconds=30) as cluster:

        def as_old(*arguments):
            return cluster.json(*arguments, env=old, stdin=subprocess.DEVNULL)  # with `stdin`, it is not forked

        serving = old | {"FARM_DATABASE_URL": cluster.database_url}
        cluster.coordinator = cluster.start_logged("old", "serve", "--port", cluster.port, env=serving)
        wait_for(lambda: (reply := answers(f"{cluster.url}/readyz")) and reply.is_success, "0.1.0 to lead")
        asks_first = cluster.write([{"id": "ask", "approval": "Go?"}, TWO_LINES | {"dependsOn": ["ask"]}])
        first, second = (as_old("submit", asks_first)["id"] for _ in range(2))
        as_old("flow", "add", cluster.write({"triggers": [{"id": "on", "eventType": "go"}], "steps": [TWO_LINES]}))
        shell(tmp_path / "shop", REPOSITORY)
        as_old("repo", "add", "shop", tmp_path / "shop")
        routes = {"onSuccess": [{"target": "end"}], "onFailure": [{"target": "check", "limit": 1}]}
        check = {"flow": cluster.write([TWO_LINES]).name, **routes}
        nodes = {"start": {"onSuccess": [{"target": "check"}]}, "check": check, "end": {}}
        as_old("workflow", "add", cluster.write({"name": "checked", "repos": ["shop"], "nodes": nodes}))
        cluster.kill_coordinator()
        cluster.start_coordinator()
        cluster.start_workers("behind", env=old)

        submitted, (event,) = cluster.submit([TWO_LINES]), cluster.json("event", "go")
        upstream = {"version": "0.1.0", "steps": [TWO_LINES | {"type": "deterministic"}]}
        cli = str(write_script(tmp_path / "agent", f'[ "$1" = auth ] && exit\n{HANDSHAKE}\necho done'))
        agent = {"id": "fix", "instruction": "Fix it.", "cli": cli}
        before, after = ({"id": id, "type": "deterministic", "command": "true"} for id in ("before", "after"))
        in_turn = [before, agent | {"type": "agent", "dependsOn": ["before"]}, after | {"dependsOn": ["fix"]}]
        sandboxed = [
            cluster.submit([agent]),
            cluster.submit({"version": "0.1.0", "steps": [before | {"sandbox": True}]}),
            cluster.submit({"version": "0.1.0", "steps": in_turn}),
        ]
        cluster.remote.say("approve", first, "ask", "")

        assert [it.status for it in (cluster.wait(first), cluster.finish(upstream))] == ["succeeded", "succeeded"]
        for run in (submitted, event["run"]):
            assert "upgrade farm on behind" in cluster.remote.status(run).waiting_for.detail
        for run in sandboxed:
            wait_for(lambda run=run: "upgrade farm on behind" in str(cluster.remote.status(run).waiting_for), run)
        findings = cluster.command("doctor", status=1).stdout
        assert re.search("behind on .* is of an earlier release.* sandbox.*\\s+.*upgrade farm there", findings), (
            findings
        )

        cluster.start_workers("upgraded")
        reports = list(map(cluster.wait, sandboxed))
        assert {it.status for it in reports} == {"succeeded"}
        assert [[attempt.worker for step in it.steps for attempt in step.attempts] for it in reports] == [
            ["upgraded"],
            ["upgraded"],
            ["behind", "upgraded", "upgraded"],
        ]
        for report in map(cluster.wait, (submitted, event["run"])):
            assert (report.error, report.steps[0].attempts[0].worker) == (
                "exited with code 1 at line 1, `false`",
                "upgraded",
            )
        key = cluster.json("ticket", "new", "Check it", "--repo", "shop")["key"]
        history = cluster.json("ticket", "wait", key, status=3)["history"]
        assert "at line 1, `false`" in next(it["error"] for it in history if it["kind"] == "visit")
        cluster.workers["behind"].terminate()
        cluster.workers["behind"].wait()
        cluster.remote.say("approve", second, "ask", "")
        assert cluster.wait(second).status == "succeeded"


def test_old_workers_share_their_slots_though_an_old_coordinator_queued_a_big_run(
    new_database, redis_server, tmp_path, old
):
    with Cluster(tmp_path, new_database(), redis_server, lease_seconds=30) as cluster:
        serving, turns = old | {"FARM_DATABASE_URL": cluster.database_url}, Turns(cluster)
        cluster.coordinator = cluster.start_logged("old", "serve", "--port", cluster.port, env=serving)
        wait_for(lambda: (reply := answers(f"{cluster.url}/readyz")) and reply.is_success, "0.1.0 to lead")
        cluster.start_logged("behind", "worker", "--slots", 4, env=old | {"FARM_HOME": str(tmp_path / "behind")})

        def flow(name):
            steps = [turns.step(name) | {"id": f"s{n}", "type": "deterministic"} for n in range(40)]
            return {"version": "0.1.0", "steps": steps}

        cluster.json("submit", cluster.write(flow("big")), env=old, stdin=subprocess.DEVNULL)
        turns.await_starts(4)
        cluster.kill_coordinator()
        cluster.start_coordinator()
        turns.submit(flow("late"))

        assert turns.after_ending("big", "big", "big", "late") == ["late", "late", "big", "late"]
