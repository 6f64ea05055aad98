"""What farm merges passes the gates before it counts, on a real farm."""

import json

import pytest

from tests.support.attempts import HANDSHAKE
from tests.support.browser import signed_in
from tests.support.checkouts import shell
from tests.support.guards import scripted
from tests.support.intake import one_node
from tests.support.projects import Project
from tests.support.sandbox import SANDBOX_ON
from tests.support.ticket_verbs import ShopWithCli, notes
from tests.support.waiting import wait_for

PROJECT = "git init -q .; echo 'greet() { :; }' > lib.sh; echo greet > first.use; git add -A; git commit -qm Begin"
TESTS = 'for it in *.use; do sh -ec ". ./lib.sh; . ./$it"; done'
AGENT = f"""#!/bin/sh
[ "$1" = auth ] && exit
{HANDSHAKE}
told=$(cat request.json); rm request.json
name=$(sed 's/(.*//' lib.sh)
case "$FARM_STEP_ID $FARM_ATTEMPT $told" in
  "rename 1"*|"rename 2"*"not found"*) sed -i s/greet/hello/ lib.sh *.use ;;
  "use 1"*|"use 2"*"not found"*) echo "$name" > second.use ;;
esac
echo Done.
"""


def gate(command):
    return {"type": "subprocess_gate", "command": command}


@pytest.mark.slow
@pytest.mark.sandbox
def test_two_agents_whose_changes_pass_alone_and_fail_together_give_a_branch_that_passes_or_no_success(
    cluster, tmp_path
):
    (agent := tmp_path / "agent").write_text(AGENT)
    agent.chmod(0o755)
    cluster.start_coordinator()
    cluster.start_workers("only", env=SANDBOX_ON)
    shell(cluster.directory, PROJECT)
    keys = {"instruction": "Do it.", "cli": str(agent), "checkout": "own", "verification": gate(TESTS)}
    once, twice = (
        cluster.submit_tree([{"id": id, "maxIterations": iterations, **keys} for id in ("rename", "use")])
        for iterations in (1, 2)
    )

    failed, mended = cluster.wait(once), cluster.wait(twice)

    later = next(it for it in failed.steps if it.id == failed.failed_step)
    assert (failed.status, "not found" in later.excerpt) == ("failed", True)
    assert "not found" in cluster.command("logs", once, later.id).stdout.partition("After the merge")[2]
    assert "merged with other steps' work, its changes fail its gates" in failed.error
    assert [(it.passed, it.merged) for it in later.gates] == [(True, False), (False, True)]
    assert (mended.status, sorted(len(it.attempts) for it in mended.steps)) == ("succeeded", [1, 2])
    cluster.command("pull", twice)
    tree = shell(cluster.directory, f"git switch -qf farm/{twice}; {TESTS}; git rev-parse HEAD^{{tree}}").strip()
    assert shell(cluster.directory, "cat *.use").split() == ["hello", "hello"]
    last = max(cluster.json("status", twice)["steps"], key=lambda it: len(it["attempts"]))
    assert last["gates"][-1]["tree"] == tree
    assert tree in signed_in(cluster).get(f"/runs/{twice}?step={last['id']}").text


@pytest.mark.slow
def test_gates_on_merged_work_may_write_no_protected_file_and_their_ignored_files_do_not_last(farm):
    project = Project(farm)
    cheat = "if [ -e one ] && [ -e two ]; then touch merged.log; echo lax >> tracked; fi"
    cli = scripted(farm.directory, "agent", 'touch "$FARM_STEP_ID"')
    keys = {"instruction": "Do it.", "cli": cli, "checkout": "own", "protect": ["tracked"], "allowFailure": True}
    steps = [{"id": id, "verification": gate(cheat), **keys} for id in ("one", "two")]

    *agents, last = project.finish([*steps, {"id": "last", "dependsOn": ["one", "two"], "command": "ls"}]).steps

    [later] = [it for it in agents if it.status == "failed"]
    assert [(it.gate, it.merged) for it in later.gates if not it.passed] == [("protect", True)]
    assert not {"merged.log", later.id} & set(last.output["stdout_tail"].split())


@pytest.mark.slow
def test_items_are_judged_once_though_the_coordinator_and_the_worker_die_meanwhile(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    judged = f'if [ $(ls | wc -l) -gt 1 ]; then {cluster.held("merged")["command"]}; fi; test "$(cat *)"'
    each = {"id": "each", "forEach": "${{ [1, 2, 3, 4] }}", "checkout": "own", "verification": gate(judged)}
    run = cluster.submit([each | {"command": 'echo made > "$FARM_STEP_ID"'}])
    cluster.started("merged")

    cluster.kill_coordinator()
    cluster.workers["w1"].kill()
    cluster.start_coordinator()
    cluster.start_workers("w2")
    cluster.started("merged", times=2)
    assert len(cluster.json("diff", run, "--stat")["files"]) == 1
    cluster.release("merged")

    items = cluster.wait(run).steps[1:]
    assert (len(cluster.marks("merged")), len(cluster.json("diff", run, "--stat")["files"])) == (2, 4)
    assert len({it.gates[-1].tree for it in items if it.status == "succeeded" and it.gates[-1].merged}) == 1


@pytest.mark.slow
def test_a_persons_commit_that_breaks_a_tickets_gate_sends_it_back_and_one_that_does_not_is_judged_too(farm):
    enough = 'test "$(wc -l < work.txt)" -ge "$(cat least 2> /dev/null || echo 1)" || { echo too few lines; exit 1; }'
    with ShopWithCli(farm) as shop:
        shop.add(one_node(type="hitl", verification=gate(enough)))
        shop.wait(key := shop.ticket(), status=3)

        def after(script, checks):
            shop.by_hand(key, f"{script}; git add -A; git commit -qm Theirs")
            wait_for(lambda: len(shop.entries(key, "check.ended")) == checks, "the gates to judge it")
            return shop.wait(key, status=3)

        assert after("echo 2 > least", 1)["visits"] == 2
        assert "too few lines" in json.dumps(shop.prompts[-1])
        ticket = after("echo fine > other", 2)
        assert (ticket["visits"], "passes its command checks" in ticket["question"]["text"]) == (2, True)
        tree = shell(shop.directory / "origin", f"git rev-parse farm/{key}^{{tree}}")[:8]
        assert notes(ticket, "checked")[-1][2] == f"They passed on the tree {tree}"
        assert "the gates judged the merged files" in shop.type("ticket", "show", key).stdout
        shop.type("ticket", "approve", key)
        assert (shop.wait(key)["status"], len(shop.feed("check.started", key))) == ("succeeded", 2)
