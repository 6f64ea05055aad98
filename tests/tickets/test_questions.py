"""A person answers what they saw: a ticket's question, and the change that it is about."""

import html
import re

import pytest

from farm.core.errors import FarmError
from tests.support.browser import form_on, signed_in
from tests.support.checkouts import shell
from tests.support.intake import one_node
from tests.support.ticket_verbs import ShopWithCli, notes
from tests.support.waiting import wait_for

FIX = "echo mine > mine.txt; git add .; git commit -qm Mine"


@pytest.fixture
def shop(farm):
    with ShopWithCli(farm) as shop:
        yield shop


def asked(shop, key):
    return shop.wait(key, status=3)["waiting_for"]["question"]


def answer_form(client, shop, key):
    return form_on(client.get(f"/tickets/{shop.name}/{key}").text, "answer")[1]


def test_an_old_tab_neither_approves_unseen_work_nor_fails_the_ticket(farm, shop):
    shop.add(one_node(type="hitl"))
    shop.wait(key := shop.ticket(), status=3)
    old_tab = answer_form(client := signed_in(farm), shop, key)
    shop.type("ticket", "reject", key)
    shop.wait(key, status=3)

    for verb in ("approve", "reject"):
        reply = client.post(f"/tickets/{shop.name}/{key}/{verb}", data=old_tab)
        assert (reply.status_code, "the question has changed, so nothing was done" in reply.text) == (409, True)

    assert len(notes(shop.wait(key, status=3), "approved", "rejected")) == 1
    client.post(f"/tickets/{shop.name}/{key}/approve", data=answer_form(client, shop, key)).raise_for_status()
    shop.wait(key)


@pytest.mark.slow
def test_each_command_that_farm_offers_names_its_question_and_answers_no_other(shop):
    shop.add(one_node(type="hitl"))
    first = asked(shop, key := shop.ticket())
    assert f"farm ticket approve {key} --question {first} " in shop.type("ticket", "show", key).stdout
    assert f"farm ticket approve {key} --repo {shop.name} --question {first}\n" in shop.comments(key)[-1]
    shop.type("ticket", "reject", key, "--question", first)
    second = asked(shop, key)

    for wrong in (first, ""):
        assert "the question has changed" in shop.refusal("ticket", "approve", key, "--question", wrong)
    for typo in (second[:-1], ("1" if second[0] == "0" else "0") + second[1:]):
        assert f"no question has the id '{typo}'" in shop.refusal("ticket", "approve", key, "--question", typo)

    shop.type("ticket", "approve", key, "--question", second)
    shop.wait(key)
    assert "asks nothing now" in shop.refusal("ticket", "reject", key, "--question", second)


def test_a_push_just_before_the_answer_makes_it_another_question(farm):
    with ShopWithCli(farm, pollIntervalSeconds="3600") as shop:
        shop.add(one_node(type="hitl"))
        seen = [asked(shop, key := shop.ticket())]

        for push in (FIX, "git reset -q --hard HEAD~"):  # the second brings back the files of the first question
            shop.by_hand(key, push)
            with pytest.raises(FarmError, match="the question has changed"):
                shop.ask("POST", f"/tickets/{key}/approve", json={"question": seen[-1]})
            seen.append(asked(shop, key))

        assert len(set(seen)) == 3
        shop.by_hand(key, FIX)
        shop.type("ticket", "approve", key)  # which answers whatever is open
        assert shop.wait(key)["visits"] == 1


def test_a_push_is_noticed_though_nobody_looks_and_the_tracker_gets_the_new_question(shop):
    shop.add(one_node(type="hitl"))
    asked(shop, key := shop.ticket())

    shop.by_hand(key, FIX)

    comment = wait_for(lambda: shop.comments(key)[1:], "the question to be asked anew")[0]
    tip = shell(shop.directory / "origin", f"git rev-parse farm/{key}").strip()
    assert f"The branch has changed, and is at {tip[:8]}, which no check or agent has judged. work is done" in comment
    assert f"--question {asked(shop, key)}" in comment
    assert (shop.json("ticket", "show", key)["commit"], len(shop.comments(key))) == (tip, 2)


@pytest.mark.slow
def test_the_page_shows_what_git_diff_does_after_a_push_and_after_the_base_is_merged_in(farm, shop):
    client, origin = signed_in(farm), shop.directory / "origin"

    def link(text, label):
        return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{label}', text)[1])

    def compare():
        page = client.get(link(client.get(f"/tickets/{shop.name}/{key}").text, "Changes")).text
        assert (
            re.findall("<summary><code>(.*?)<", page)
            == shell(origin, f"git diff --name-only main...farm/{key}").split()
        )
        assert client.get(link(page, "Download")).text == shell(origin, f"git diff --binary main...farm/{key}")

    shop.add(one_node(type="hitl"))
    shop.wait(key := shop.ticket(), status=3)
    compare()
    shop.by_hand(key, FIX)
    compare()
    shell(origin, "echo theirs > base.txt; git add .; git commit -qm Theirs")
    compare()
    shop.by_hand(key, "git merge -q --no-edit main")
    shop.type("ticket", "reject", key)
    shop.wait(key, status=3)
    compare()
    shop.type("ticket", "approve", key)
    shop.wait(key)
    shop.by_hand(key, "git rm -q mine.txt; git commit -qm Later")
    compare()


@pytest.mark.slow
def test_a_steps_question_and_its_answer_reach_the_feed_the_tracker_and_the_next_agent(shop):
    steps = [{"id": "one", "approval": "Build it?"}, {"id": "two", "dependsOn": ["one"], "approval": "Deploy it?"}]
    nodes = one_node(flow=shop.cluster.write(steps).name, onSuccess=[{"target": "check"}])
    shop.add(nodes | {"check": one_node()["work"]}, stateLabels={"working": "busy", "waiting": "needs-you"})
    ticket = shop.wait(key := shop.ticket(), status=3)

    assert ["Build it?" in it for it in shop.feed("person.asked", key)] == [True]
    first = ticket["waiting_for"]["question"]
    assert first == shop.json("status", ticket["run"])["waiting_for"]["question"]
    assert all(it in shop.comments(key)[-1] for it in ("Build it?", f"--question {first}", "the step work/one fails"))
    assert "needs-you" in ticket["local"]["labels"]

    shop.type("ticket", "approve", key, "--question", first, "-m", "Mind the cache")
    assert shop.wait(key, status=3)["question"]["text"] == "Deploy it?"
    assert "the question has changed" in shop.refusal("ticket", "approve", key, "--question", first)
    shop.type("approve", ticket["run"], "work/two")

    ended = shop.wait(key)
    assert [it[0] for it in notes(ended, "asked", "approved", "told")] == ["asked", "approved"] * 2
    assert shop.feed("person.answered", key) == ["owner approved: Mind the cache", "owner approved"]
    assert any(it.startswith("owner approved the step **work/one**: Mind the cache") for it in shop.comments(key))
    assert "Mind the cache" in shop.prompts[0]


@pytest.mark.slow
def test_a_lost_attempt_that_waits_for_a_person_asks_in_the_tracker_too(cluster):
    cluster.start_coordinator()
    cluster.start_workers("first")
    with ShopWithCli(cluster) as shop:
        shop.add(one_node(recoveryMode="manual"))
        with shop.holding():
            key = shop.ticket()
            wait_for(lambda: shop.prompts, "the agent to start")
            cluster.workers["first"].kill()
            cluster.start_workers("second")
            question = asked(shop, key)

        assert (f"--question {question}" in shop.comments(key)[-1], len(shop.feed("person.asked", key))) == (True, 1)
        shop.type("ticket", "approve", key, "--question", question, "-m", "Go on")
        said = [(it["kind"], it["heard"]) for it in shop.wait(key)["history"] if it.get("text") == "Go on"]
        assert (said, "Go on" in shop.prompts[-1]) == ([("approved", True)], True)


def test_a_steps_question_that_times_out_is_withdrawn(shop):
    shop.add(one_node(flow=shop.cluster.write([{"id": "ask", "approval": "Well?", "timeout": "1s"}]).name))
    key = shop.ticket()

    withdrawn = wait_for(lambda: shop.feed("question.withdrawn", key), "the question to time out")

    assert withdrawn[0].endswith("the step work/ask no longer waits")


@pytest.mark.parametrize("host", ["takes it again", "still refuses"])
def test_a_push_makes_it_another_question_even_while_farms_own_waits_to_be_tried_again(farm, host):
    with ShopWithCli(farm, pollIntervalSeconds="3600") as shop:
        (hook := shop.directory / "origin/.git/hooks/pre-receive").write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        shop.add(one_node(type="hitl"))
        first = asked(shop, key := shop.ticket())
        backing_off = "UPDATE farm_outbox SET due_at = now() + '1 h' WHERE lane LIKE %s AND due_at > now() RETURNING 1"
        wait_for(lambda: shop.sql(backing_off, f"branch {shop.name}/%"), "the push to back off")
        shell(shop.directory / "origin", f"git branch farm/{key}")
        shop.by_hand(key, FIX)
        if host == "takes it again":
            hook.unlink()

        with pytest.raises(FarmError, match="the question has changed"):
            shop.ask("POST", f"/tickets/{key}/approve", json={"question": first})

        if host == "takes it again":
            shop.type("ticket", "approve", key, "--question", asked(shop, key))
            shop.wait(key)
        hook.unlink(missing_ok=True)
