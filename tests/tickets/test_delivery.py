"""A ticket has succeeded only when its work is on the host, and farm says only what has happened."""

import pytest

from tests.support.browser import signed_in
from tests.support.checkouts import shell
from tests.support.intake import one_node, two_nodes
from tests.support.receiver import Receiver
from tests.support.ticket_verbs import ShopWithCli, notes
from tests.support.waiting import wait_for

READS = {"permissions": {"accessPreset": "readonly"}}


@pytest.fixture
def shop(farm):
    with ShopWithCli(farm) as shop:
        yield shop


def hook(shop, script):
    (path := shop.directory / "origin/.git/hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def on_host(shop, key):
    return shell(shop.directory / "origin", f"git show farm/{key}:work.txt").split()


@pytest.mark.slow
def test_a_refused_push_stops_no_visit_reaches_the_next_agent_and_then_a_person(cluster, monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("FARM_NOTIFY_URL", receiver.url)
        cluster.start_coordinator()
        cluster.start_workers("w1")
        with ShopWithCli(cluster) as shop:
            hook(shop, "echo work.txt is too large >&2; exit 1")
            shop.replies("work", "success", "check")
            shop.add(two_nodes())

            ticket = shop.wait(key := shop.ticket(), status=3)

            assert (ticket["visits"], ticket["question"]["need"], ticket["delivery"]) == (2, "push", "pending")
            assert ticket["local"]["status"] == "in_progress"
            assert ["is too large" in it for it in shop.prompts] == [False, True]
            notice = receiver.awaits(1)[0].facts
            assert f"--question {ticket['waiting_for']['question']}" in notice["next"]
            for text in (notice["detail"], shop.feed("write.refused", key)[0]):
                assert "work.txt is too large" in text
            wait_for(lambda: any("work.txt is too large" in it for it in shop.comments(key)), "the comment")

            shop.type("ticket", "approve", key)
            assert shop.wait(key, status=3)["waiting_for"]["question"] != ticket["waiting_for"]["question"]
            hook(shop, "exit 0")
            shop.type("ticket", "approve", key)
            assert (shop.wait(key)["local"]["status"], on_host(shop, key)) == ("closed", ["work", "check"])
            title, *_, trailer = shell(shop.directory / "origin", f"git log -1 --format=%B farm/{key}").split("\n\n")[
                :-1
            ]
            assert (title, trailer) == (f"{key}: {ticket['title']}", f"Farm-Ticket: {key}")


@pytest.mark.slow
def test_a_branch_that_is_checked_out_on_the_host_holds_the_ticket_open_until_it_is_left(shop):
    shop.add()
    with shop.holding():
        shop.at_work(key := shop.ticket())
        shell(shop.directory / "origin", f"git switch -qc farm/{key}")

    assert "checked out" in shop.wait(key, status=3)["question"]["text"]

    shell(shop.directory / "origin", "git switch -q main")
    shop.ended(key)
    assert (on_host(shop, key), len(notes(shop.wait(key), "withdrawn"))) == (["work"], 1)


@pytest.mark.slow
def test_while_the_host_is_down_the_ticket_stays_open_and_asks_nobody(shop):
    shop.add()
    with shop.holding():
        shop.at_work(key := shop.ticket())
        (shop.directory / "origin").rename(shop.directory / "away")
    wait_for(lambda: shop.feed("write.failed", key), "the push to fail")

    ticket = shop.json("ticket", "wait", key, "--timeout", "0.1", status=124)

    assert (ticket["waiting_for"]["kind"], ticket["local"]["status"]) == ("git", "in_progress")
    (shop.directory / "away").rename(shop.directory / "origin")
    assert (shop.wait(key)["local"]["status"], on_host(shop, key)) == ("closed", ["work"])


@pytest.mark.parametrize(("deed", "delivery"), [("true", "pushed"), ("git merge -q farm/{key}", "merged")])
@pytest.mark.slow
def test_a_branch_that_a_person_has_deleted_comes_back_unless_it_is_merged(shop, deed, delivery):
    shop.add(one_node(type="hitl"))
    shop.wait(key := shop.ticket(), status=3)
    shell(shop.directory / "origin", f"{deed.format(key=key)}; git branch -qD farm/{key}")

    shop.type("ticket", "approve", key)

    ticket = shop.wait(key)
    assert bool(shell(shop.directory / "origin", f"git branch --list farm/{key}")) == (delivery == "pushed")
    assert ticket["delivery"] == delivery


@pytest.mark.parametrize(("verb", "code", "status"), [("approve", 0, "closed"), ("reject", 1, "in_progress")])
def test_with_no_change_farm_says_so_names_no_branch_and_asks_before_it_closes(farm, shop, verb, code, status):
    (shop.directory / "idle").touch()
    shop.add()

    ticket = shop.wait(key := shop.ticket(), status=3)

    assert (ticket["question"]["need"], ticket["local"]["status"]) == ("closing", "in_progress")
    assert "Nothing has changed" in ticket["question"]["text"]
    shop.type("ticket", verb, key)
    ticket = shop.wait(key, status=code)
    assert (ticket["local"]["status"], ticket["delivery"], ticket["branch"]) == (status, "unchanged", "")
    said = [shop.type(*it).stdout for it in (("ticket", "show", key), ("tickets",), ("feed", "--ticket", key))]
    page = signed_in(farm).get(f"/tickets/{shop.name}/{key}").text
    assert not [it for it in (*said, page, *shop.comments(key)) if f"farm/{key}" in it]


def test_a_workflow_that_only_reads_closes_its_ticket_and_names_no_branch(shop):
    (shop.directory / "idle").touch()
    shop.add(one_node(**READS))

    said = shop.type("ticket", "wait", key := shop.ticket(), "--timeout", "120")

    assert f"Ticket {key} has succeeded. Nothing has changed." in said.stderr
    assert f"farm/{key}" not in said.stdout + said.stderr


def test_a_failure_that_is_routed_to_the_end_closes_no_ticket_unasked(shop):
    shop.replies("work", "failure", "end")
    shop.add(one_node(onFailure=[{"target": "end"}]))

    ticket = shop.wait(shop.ticket(), status=3)

    assert ticket["question"]["text"] == "work did not succeed. Close the ticket all the same?"


@pytest.mark.slow
def test_the_story_says_which_messages_no_agent_heard(farm, shop):
    shop.add(one_node(type="hitl"))
    shop.wait(key := shop.ticket(), status=3)
    shop.type("ticket", "tell", key, "Heard")
    shop.type("ticket", "reject", key)
    shop.wait(key, status=3)
    reply = shop.type("ticket", "tell", key, "Too late").stdout
    shop.type("ticket", "approve", key)
    ticket = shop.wait(key)

    story = shop.type("ticket", "show", key).stdout

    assert "owner left a message (no agent heard it): Too late" in story
    assert all(it in story for it in ("owner told the agent: Heard", "No agent heard 1 message."))
    assert [it["heard"] for it in ticket["history"] if it["kind"] == "told"] == [True, False]
    assert signed_in(farm).get(f"/tickets/{shop.name}/{key}").text.count("no agent heard it") == 1
    for text in (shop.feed("ticket.ended", key)[0], shop.comments(key)[-1]):
        assert "No agent has heard 1 message from owner." in text
    assert "nobody will hear it" in reply


@pytest.mark.parametrize("canceled", [False, True])
@pytest.mark.slow
def test_a_message_for_the_running_agent_counts_as_heard_only_once_it_has_had_it(shop, canceled):
    shop.add()
    with shop.holding():
        key = shop.ticket()
        wait_for(lambda: shop.prompts, "the agent to start")
        assert shop.json("ticket", "tell", key, "Mind the tests")["history"][-1]["heard"] is False
        if canceled:
            shop.type("ticket", "cancel", key)
            shop.wait(key, status=1)

    heard = [it["heard"] for it in shop.wait(key, status=int(canceled))["history"] if it["kind"] == "told"]
    assert heard == ["Mind the tests" in shop.prompts[-1]] == [not canceled]


def test_recovery_leaves_a_ticket_that_ended_open_and_finds_a_branch_whose_title_has_changed(shop):
    nodes = one_node(type="hitl") | {"end": {"taskConfig": {"transitionTo": {"parentStatus": "hooked"}}}}
    shop.add(nodes, branchPrefix="work")
    done, live = shop.ticket(), shop.ticket()
    shop.wait(done, status=3)
    shop.type("ticket", "approve", done)
    shop.wait(done)
    branch = shop.wait(live, status=3)["branch"]
    shop.type("ticket", "edit", live, "--title", "Another title")
    wait_for(lambda: shop.feed("ticket.edited", live), "the edit to be seen")
    renaming = "UPDATE farm_walks SET repo = %s WHERE repo = %s"  # recovery knows of walks only by this index
    shop.sql(renaming, "lost", shop.name)

    found = {it["key"]: it for it in shop.json("ticket", "recover", "--dry-run")}

    shop.sql(renaming, shop.name, "lost")
    assert (found[done]["outcome"], found[live]["detail"]) == ("skipped", f"on {branch}")
