"""Whole walks on a real farm: through failures, past agents that claim too much, and many at once."""

import re
import subprocess
import threading
from pathlib import Path

import pytest

from farm.core.errors import FarmError
from tests.support.agent_clis import clean_environment
from tests.support.gitea import gitea
from tests.support.intake import one_node
from tests.support.model_server import ModelServer, Run, Say
from tests.support.reports import labelled
from tests.support.ticket_verbs import ShopWithCli
from tests.support.waiting import wait_for

SHIP = """
name: ship
repos: [shop]
cli: claude
taskConfig: {filters: {labels: [farm]}}
nodes:
  start: {onSuccess: [{target: implement}]}
  implement:
    type: agent
    description: You are the implementer.
    protect: [test.sh]
    verification: {type: subprocess_gate, command: sh test.sh}
    onSuccess: [{target: review}]
    onFailure: [{target: implement}]
  review:
    type: hitl
    description: You are the reviewer.
    onSuccess: [{target: end}]
    onFailure: [{target: implement}]
  end: {}
"""


def visits(story):
    return [(it["node"], it["reason"]) for it in story["history"] if it["kind"] == "visit"]


def test_an_issue_goes_through_rework_and_approval_to_a_branch_though_a_worker_and_the_coordinator_die(
    cluster, monkeypatch
):
    first_try, begun, killed = threading.Event(), threading.Event(), threading.Event()

    def script(request):
        results = request.tool_results
        if "You are the reviewer" in request.prompt:
            if not results:
                return Run("cat notes.md || true")
            if "The sum is mended" in results[0]:
                return Say(labelled("success", "end"))
            return Say(labelled("failure", "implement", required_actions="Explain it in notes.md."))
        if results and not killed.is_set():
            begun.set()
            killed.wait(120)
        if results:
            return Say(labelled("success", "review"))
        if not first_try.is_set():
            first_try.set()
            return Run("touch lost-work")
        if "Explain it in notes.md." in request.prompt:
            return Run("echo 'The sum is mended.' > notes.md")
        return Run("echo 'echo 5' > sum.sh && git commit -qam 'Mend the sum'")

    project = gitea().new_repository({"sum.sh": "echo 6\n", "test.sh": '[ "$(sh sum.sh)" = 5 ]\n'})
    with ModelServer(script) as model:
        env = clean_environment(cluster.root / "agent-home", model)
        gitea().admit(monkeypatch)
        cluster.start_coordinator()
        cluster.start_workers("first", base_env=env)
        cluster.command("repo", "add", "shop", project.url, "--tracker", "gitea", "--set", "pollIntervalSeconds=0.3")
        cluster.command("workflow", "add", cluster.write(SHIP))
        number = project.new_issue("2 + 3 is not 6", "Mend `sum.sh`. $(touch pwned)", labels=["farm"])
        key = f"shop-{number}"

        wait_for(begun.is_set, "the agent to begin")
        cluster.workers["first"].kill()
        cluster.workers["first"].wait()
        killed.set()
        cluster.start_workers("second", base_env=env)
        assert cluster.json("ticket", "wait", key, status=3)["question"]["report"]["status"] == "failure"
        project.commit({"by-hand.txt": "A person's.\n"}, branch=f"farm/{key}")
        cluster.command("ticket", "approve", key)
        cluster.kill_coordinator()
        cluster.start_coordinator()
        assert cluster.json("ticket", "wait", key, status=3)["question"]["report"]["status"] == "success"
        assert project.issue(number)["state"] == "open"
        cluster.command("ticket", "approve", key)
        story = cluster.json("ticket", "wait", key)

    assert visits(story) == [("implement", "success"), ("review", "success")] * 2
    assert (project.issue(number)["state"], project.branches()) == ("closed", [f"farm/{key}", "main"])
    files = {it["name"] for it in project.ask("GET", f"/contents?ref=farm/{key}")}
    assert files == {"sum.sh", "test.sh", "notes.md", "by-hand.txt"}
    assert (project.read("sum.sh", f"farm/{key}"), project.read("sum.sh")) == ("echo 5\n", "echo 6\n")
    markers = [re.search(r"<!-- (.*) -->\Z", comment)[1] for comment in project.comments(number)]
    work = ["summary", "question"]
    anew = "question"  # after the person's push
    assert [it.rpartition(":")[2] for it in markers] == [*work, anew, "summary", *work, "summary"]
    assert len(set(markers)) == len(markers)
    assert gitea().token not in cluster.log_of("coordinator") + cluster.log_of("second")


@pytest.fixture
def shop(farm):
    with ShopWithCli(farm) as shop:
        yield shop


def test_an_agent_that_reports_success_while_its_gate_fails_does_not_advance(shop):
    gate = {"type": "subprocess_gate", "command": "echo the sum is wrong; false"}
    shop.add(one_node(verification=gate, onFailure=[{"target": "work", "limit": 1}]))

    story = shop.wait(shop.ticket(), status=3)

    assert (visits(story), story["question"]["need"]) == ([("work", "verification_failed")] * 2, "limit")
    assert story["local"]["status"] == "in_progress"
    assert "the sum is wrong" in shop.prompts[1]


@pytest.mark.slow
def test_two_agents_that_send_a_ticket_back_and_forth_stop_at_the_limit_and_ask(shop):
    nodes = one_node(onSuccess=[{"target": "check"}])
    nodes["check"] = one_node(onFailure=[{"target": "work", "limit": 2}])["work"]
    shop.replies("work", "success", "check")
    shop.replies("check", "failure", "work")
    shop.add(nodes)

    story = shop.wait(key := shop.ticket(), status=3)

    assert ([node for node, _ in visits(story)], story["question"]["need"]) == (["work", "check"] * 3, "limit")
    shop.type("ticket", "reject", key)
    assert shop.wait(key, status=1)["visits"] == 6


@pytest.mark.slow
@pytest.mark.timeout(720)  # a minute of both cores, which it shares with three other tests
def test_two_hundred_tickets_at_once_on_three_workers_all_end_each_with_one_walk(cluster):
    cluster.lease_seconds = 30  # so that no busy moment costs a lease, and each visit has one attempt
    cluster.start_coordinator()
    cluster.start_workers("w1", "w2", "w3")
    with ShopWithCli(cluster) as shop:
        keys = [shop.new() for _ in range(200)]

        shop.add()

        def all_ended():
            walks = shop.walks()
            return len(walks) == 200 and all(it["ended_at"] for it in walks.values()) and walks

        walks = wait_for(all_ended, "every walk to end", timeout=700)
        assert {(it["status"], it["visits"]) for it in walks.values()} == {("succeeded", 1)}
        assert shop.sql("SELECT count(*) FROM farm_walk_journal WHERE kind = 'walk.started'") == [{"count": 200}]
        assert (sorted(walks), len(shop.prompts)) == (sorted(keys), 200)
        assert shop.tracker.candidates() == []
        assert (
            len(
                {
                    it.checkout.worker
                    for it in map(cluster.remote.status, (run.id for run in cluster.remote.runs(200, None)))
                }
            )
            == 3
        )


def test_a_repeated_answer_to_a_flows_question_does_not_approve_the_nodes_report(shop):
    flow = shop.cluster.write([{"id": "ask", "approval": "Go on?"}])
    shop.add(one_node(type="hitl", flow=flow.name))
    key = shop.ticket()
    assert shop.wait(key, status=3)["question"]["need"] == "step"

    for _ in range(2):
        shop.ask("POST", f"/tickets/{key}/approve", json={"id": "the same"})
        assert shop.wait(key, status=3)["question"]["need"] == "approval"


@pytest.mark.parametrize("fault", ["depth", "dollars"])
def test_a_workflow_that_the_journal_or_the_rules_could_not_hold_is_refused(shop, fault):
    workflow = shop.definition(one_node(verification={"type": "json_schema", "schema": {"type": "object"}}))
    if fault == "dollars":
        workflow["budget"] = {"dollars": "1e1000000"}
    for _ in range(150 if fault == "depth" else 0):
        gate = workflow["nodes"]["work"]["step"]["gates"][0]
        gate["json_schema"] = {"items": gate["json_schema"]}

    with pytest.raises(FarmError, match=r"nested deeper|digits"):
        shop.ask("POST", "/workflows", json=workflow)


@pytest.mark.slow
def test_while_the_git_host_is_down_every_walk_goes_on_from_its_own_commit(shop):
    nodes = one_node(onSuccess=[{"target": "check"}]) | {"check": one_node()["work"]}
    shop.replies("work", "success", "check")
    shop.replies("check", "success", "end")
    shop.add(nodes)
    with shop.holding():
        keys = [shop.at_work(shop.new())["key"] for _ in range(5)]
        Path(shop.url).rename(shop.directory / "away")

    for key in keys:
        wait_for(lambda key=key: len(shop.entries(key, "chore.troubled")) == 2, "both pushes to fail")
        shop.reaches(key, status="running", node="end", visits=2)
        assert all(it.get("snapshot") for it in shop.entries(key, "chore.troubled"))
    (shop.directory / "away").rename(shop.url)


@pytest.mark.slow
def test_a_ticket_that_a_person_sets_aside_starts_no_further_visit_and_its_base_does_not_follow_their_checkout(shop):
    subprocess.run(["git", "-C", shop.url, "checkout", "-q", "--orphan", "elsewhere"], check=True)
    shop.replies("work", "success", "deploy")
    shop.replies("deploy", "success", "end")
    shop.add(one_node(onSuccess=[{"target": "deploy"}]) | {"deploy": one_node()["work"]})
    with shop.holding():
        key = shop.at_work(shop.new())["key"]
        shop.type("ticket", "edit", key, "--status", "deferred")

    assert shop.reaches(key, status="blocked")["visits"] == 1

    shop.type("ticket", "edit", key, "--status", "in_progress")
    assert shop.ended(key)["visits"] == 2
