"""`workflow add --apply` on a real farm, whose coordinator is killed before a visit has ended under the old terms."""

import pytest

from tests.support.browser import signed_in
from tests.support.intake import one_node, two_nodes
from tests.support.ticket_verbs import ShopWithCli, notes
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_a_changed_workflow_reaches_each_live_ticket_once_through_a_kill_and_a_repeat(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    with ShopWithCli(cluster) as shop:
        shop.replies("work", "success", "check")
        shop.add(two_nodes(type="hitl"))
        shop.wait(gone := shop.ticket(), status=3)
        shop.replies("work", "success", "end")
        shop.add(one_node(type="hitl"))
        question = shop.wait(asking := shop.ticket(), status=3)["waiting_for"]["question"]
        gate = {"type": "subprocess_gate", "command": f'echo "$RELAY_FLOW_TICKET" >> {shop.directory}/gated'}
        changed = shop.write(one_node(type="hitl", verification=gate))

        with shop.holding():
            running = shop.ticket()
            wait_for(lambda: len(shop.prompts) == 4, "the third ticket's agent to start")
            assert f"{changed} --apply`" in shop.type("workflow", "add", changed).stderr
            first = shop.json("workflow", "add", changed, "--apply", status=1)["applied"]
            cluster.kill_coordinator()
            cluster.start_coordinator()
            again = shop.type("workflow", "add", changed, "--apply", status=1).stdout

        assert [(it["key"], it["outcome"]) for it in first] == [
            (gone, "left"),
            (asking, "applied"),
            (running, "pending"),
        ]
        assert [line.split()[2] for line in again.splitlines()[2:]] == ["left", "unchanged", "pending"]
        assert f"farm ticket move {gone} NODE" in again
        shop.type("ticket", "approve", asking, "--question", question)
        ended = shop.wait(asking)
        shop.wait(running, status=3)
        shop.type("ticket", "approve", running)

        assert (ended["visits"], shop.wait(running)["visits"]) == (1, 1)
        assert (shop.directory / "gated").read_text().split() == [asking, running]
        assert notes(ended, "updated") == [("updated", "owner", "The new one now holds.")]
        assert len(shop.feed("ticket.updated", running)) == 2
        assert "owner changed the workflow" in shop.type("ticket", "show", asking).stdout
        assert "The workflow was changed" in signed_in(cluster).get(f"/tickets/{shop.name}/{asking}").text
