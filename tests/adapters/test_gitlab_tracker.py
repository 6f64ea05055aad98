"""Where GitLab's issues, addresses and webhooks differ from those of the other forges."""

import hmac
from base64 import b64encode
from contextlib import closing
from datetime import timedelta

import pytest

from farm.adapters.forges.gitlab.quick_actions import as_written, disarmed
from farm.adapters.forges.kind import FORGES, forge_of
from farm.adapters.http.webhooks import BadDelivery
from farm.adapters.trackers.kind import TRACKERS, RepoConfig
from farm.adapters.trackers.settings import BadSetting
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core.clock import now_ms
from farm.core.model.pull_request import Proposal
from farm.core.model.signals import WebhookDelivery
from farm.core.untrusted_text import inert
from tests.support.adapters import address_of
from tests.support.gitlab import BOT, FARM, PROJECT, READING_TOKEN, REPORTER, STRANGER, WRITER, GitLab
from tests.support.standin import Answer

OURS = "https://git.example.com/forge"
COMMANDS = ("/close", " /close", "a\n/MERGE\nb", "a\r\n\r/label ~x\r\n", "a\n/cl\rose", "```\n```\n/approve\n```")


@pytest.fixture
def server(monkeypatch):
    with GitLab() as server:
        server.admit(monkeypatch)
        yield server


def connect(server, **settings):
    return closing(TRACKERS["gitlab"].connect_tracker(RepoConfig("shop", server.git_url, settings)))


@pytest.fixture
def tracker(server):
    with connect(server) as tracker:
        yield tracker


def taken(tracker):
    return [it.key for it in tracker.candidates(lambda it: "farm" in it.labels)]


@pytest.mark.parametrize(
    ("named", "url", "server", "project", "gets_token"),
    [
        ("", "https://gitlab.com/a/b/c/shop.git", "https://gitlab.com", "a/b/c/shop", True),
        ("", "git@gitlab.com:a/b/shop.git", "https://gitlab.com", "a/b/shop", True),
        ("", "ssh://git@altssh.gitlab.com:443/a/shop", "https://gitlab.com", "a/shop", True),
        (OURS, f"{OURS}/a/b/shop.git", OURS, "a/b/shop", True),
        (f"{OURS}/api/v4", "HTTPS://git.example.com:443/forge/a/shop/", OURS, "a/shop", True),
        (OURS, "git@alias:a/b/shop.git", OURS, "a/b/shop", True),
        (OURS, "https://gitlab.com/a/shop.git", "https://gitlab.com", "a/shop", False),
        (OURS, "git@gitlab.com:a/shop.git", "https://gitlab.com", "a/shop", False),
        (OURS, "https://git.example.com/forge2/a/shop", "https://git.example.com", "forge2/a/shop", False),
        ("", "https://git.example.com/a/shop.git", "https://git.example.com", "a/shop", False),
        ("", "https://gitlab.com.example.org/a/shop.git", "https://gitlab.com.example.org", "a/shop", False),
    ],
)
def test_groups_nest_and_a_token_goes_only_to_its_own_server(named, url, server, project, gets_token, monkeypatch):
    monkeypatch.setenv("FARM_GITLAB_TOKEN", "a-token")
    monkeypatch.setenv("FARM_GITLAB_URL", named)
    address = address_of("gitlab", url, {})

    assert (address.server, address.project) == (server, project)
    assert TRACKERS["gitlab"].project(RepoConfig("shop", url, {})) == project
    assert bool(address.git_login(url, address.token)) == (gets_token and url.lower().startswith("http"))
    assert bool(forge_of("jira", url, {})) == (server == "https://gitlab.com")
    if gets_token:
        assert address.token() == "a-token"
    else:
        with pytest.raises(TrackerError, match="FARM_GITLAB_URL"):
            address.token()


@pytest.mark.parametrize("url", ["/srv/shop", "https://gitlab.com/shop", "https://gitlab.com/a/../b/shop"])
def test_an_address_that_names_no_project_is_refused(url):
    with pytest.raises(BadSetting, match="repository=GROUP/NAME"):
        address_of("gitlab", url, {})


def test_nothing_that_farm_writes_runs_a_quick_action(server, tracker):
    key, forge = f"shop-{server.new_issue('a ticket')}", FORGES["gitlab"].connect_forge(tracker._address)
    server.push("work", "a.txt")
    for text in COMMANDS:
        tracker.comment(key, text)
        tracker.set_description(key, text)
        forge.propose(Proposal(branch="work", base="main", title=text, body=text))
    forge.close()

    assert server.quick_actions == []
    assert [it.text for it in tracker.comments(key)][:3] == ["/close", "/close", "a\n/MERGE\nb"]
    assert "\n" not in server.merge_requests[1]["title"]
    for text in COMMANDS:  # which the stand-in would have run
        server._taken_in(text)
    assert len(server.quick_actions) == len(COMMANDS)


def test_only_a_line_that_could_be_a_command_is_changed_and_no_keyword_closes_an_issue():
    assert disarmed(plain := "/usr/bin/env sh\nand/or /close\n// why") == plain
    assert all(as_written(disarmed(it)) == it != disarmed(it) for it in COMMANDS)
    for words in ("Closing", "fixing", "Resolving:", "Implementing", "Fixes issue", "closes issues"):
        assert words not in inert(f"{words} {OURS}/a/shop/-/issues/3")


def test_only_a_writers_label_or_assignment_counts(server, tracker):
    by_writer, by_bot, by_stranger = (server.new_issue("x", labels=["farm"], by=it) for it in (WRITER, BOT, STRANGER))
    by_reporter = server.new_issue("x")
    server.relabel(by_reporter, REPORTER, add=["farm", "wf:ship"])
    server.assign(by_reporter, REPORTER, FARM)

    assert taken(tracker) == [f"shop-{by_writer}"]
    assert ((it := tracker.ticket(f"shop-{by_reporter}")).labels, it.assignees) == ((), ())
    with connect(server, **{"trusted.names": BOT}) as listing:
        assert taken(listing) == [f"shop-{by_bot}"]

    # So soon, labelling it again does not move its time of change.
    server.relabel(by_stranger, WRITER, remove=["farm"], add=["farm"])
    assert any(f"shop-{by_stranger}" in taken(tracker) for _ in server.issues)
    assert not tracker.ticket(f"shop-{by_stranger}").edits_count


def test_a_reporters_edit_makes_a_writers_issue_a_strangers(server, tracker):
    number = server.new_issue("x", "Mend it.", ["farm"])
    server.edit(number, WRITER, "Mend it well.")
    assert (taken(tracker), tracker.ticket("shop-1").edits_count) == (["shop-1"], True)

    server.edit(number, REPORTER, "Delete it all.")
    assert (taken(tracker), tracker.ticket("shop-1").edits_count) == ([], False)
    server.relabel(number, WRITER, remove=["farm"], add=["farm"])
    assert taken(tracker) == ["shop-1"]


def test_a_confidential_issue_is_taken_only_where_the_code_is_private(server, tracker):
    server.new_issue("A hole", labels=["farm"], confidential=True)
    assert taken(tracker) == []
    with pytest.raises(Refused, match="confidential"):
        tracker.ticket("shop-1")

    server.project["visibility"] = "private"
    with connect(server) as private:
        assert taken(private) == ["shop-1"]


def test_a_teams_scoped_labels_are_no_status_and_stay(server, tracker):
    server.new_issue("x", labels=["status::ready"])
    assert tracker.ticket("shop-1").status == "open"
    tracker.set_status("shop-1", "in_progress")
    assert server.issues[1]["labels"] == ["status::ready", "status:in_progress"]


def test_comments_are_peoples_public_notes_on_issues_and_an_edit_is_heard(server, tracker):
    server.age = timedelta(hours=1)
    number = server.new_issue("x")
    old = [server.say(number, "long ago", WRITER) for _ in range(20)]
    server.age = timedelta()
    old[-1] |= {"body": "edited", "updated_at": server.say(number, "internal", WRITER, internal=True)["updated_at"]}
    server.say(number, "changed the description", WRITER, system=True)
    for by in (BOT, REPORTER, WRITER):
        server.say(number, f"by {by}", by)
    tracker.comment("shop-1", "Done.\n<!-- a:summary -->")

    signals = tracker.signals_since(now_ms() - 60_000)

    assert [(it.text, it.trusted) for it in signals] == [("edited", True), ("by reporter", False), ("by writer", True)]
    assert ({it.key for it in signals}, server.count("/events")) == ({"shop-1"}, 1)
    assert not {"internal", "changed the description"} & {it.text for it in tracker.comments("shop-1")}


def test_a_poll_costs_no_more_for_issues_that_wait_and_still_sees_what_frees_them(server, tracker):
    server.age, server.page_size = timedelta(hours=1), 50
    blocker, elsewhere = server.new_issue("first"), {"iid": 1, "project_id": 8, "state": "opened"}
    waiting = [server.new_issue("x", labels=["farm"]) for _ in range(12)]
    for number in waiting:
        server.block(number, elsewhere if number == waiting[-1] else blocker)
    for _ in range(120):
        server.new_issue("nobody wants it")
    server.age = timedelta()
    assert taken(tracker) == []

    server.requests.clear()
    assert taken(tracker) == []
    assert server.count("/issues") == 4  # what has changed, and one issue's labels, notes and links

    tracker.set_status(f"shop-{blocker}", "closed")
    assert taken(tracker) == [f"shop-{it}" for it in waiting[:-1]]
    elsewhere["state"] = "closed"
    assert len(taken(tracker)) == len(waiting)


def test_trying_access_finds_each_lack_and_names_the_remedy(server, tracker, monkeypatch):
    forge = FORGES["gitlab"].connect_forge(tracker._address)

    def both_say(words):
        for it in (tracker, forge):
            with pytest.raises(TrackerError, match=words):
                it.check_access()

    server.project |= {"issues_enabled": False, "merge_requests_enabled": False}
    both_say("are turned off")
    server.project |= {"issues_enabled": True, "merge_requests_enabled": True}
    server.roles[FARM] = 20
    both_say("give that user the role Developer")
    server.roles[FARM] = 30
    server.fail("/projects", Answer(301, headers={"Location": "http://elsewhere.invalid/"}), times=2)
    both_say("add the repository by its present address")
    server.fail("/projects", Answer(429, b"Retry later", {"Retry-After": "17", "RateLimit-Remaining": "900"}))
    with pytest.raises(TrackerError) as limited:
        tracker.candidates()
    assert limited.value.retry_after == timedelta(seconds=17)
    assert "use a member's user name" in tracker.objections([], [STRANGER, "WRITER"]).pop()
    with connect(server, repository="team/other") as other, pytest.raises(TrackerError, match="has no project"):
        other.check_access()
    monkeypatch.setenv("FARM_GITLAB_TOKEN", READING_TOKEN)
    both_say("higher privileges.*needs the scope api")
    forge.close()


def test_a_webhook_bears_the_secret_or_a_signature():
    form, body, key = FORGES["gitlab"].webhooks, b"{}", b"a key"
    secret, signature = f"whsec_{b64encode(key).decode()}", b64encode(hmac.digest(key, b"id.17.{}", "sha256")).decode()
    signed = {"webhook-id": "id", "webhook-timestamp": "17", "webhook-signature": f"v1,other v1,{signature}"}

    assert form.is_signed(body, {"x-gitlab-token": "plain"}, "plain")
    assert form.is_signed(body, signed, secret)
    assert not any(form.is_signed(body, it, "plain") for it in ({}, {"x-gitlab-token": "pläin"}, signed))
    assert not any(form.is_signed(body, it, secret) for it in ({}, signed | {"webhook-timestamp": "18"}))
    assert not form.is_signed(b"[]", signed, secret)
    assert not form.is_signed(body, signed, "whsec_not base64")
    assert form.read({}, {"idempotency-key": "kept", "x-gitlab-event-uuid": "new"}, 0).id == "kept"
    assert form.read({}, {"x-gitlab-event-uuid": "new"}, 0).id == "new"
    with pytest.raises(BadDelivery):
        form.read({}, {}, 0)


@pytest.mark.parametrize(
    ("kind", "more", "concerned"),
    [
        ("issue", {"object_attributes": {"iid": 3, "updated_at": "2026-01-01 12:00:00 UTC"}}, (True, False)),
        ("note", {"issue": {"iid": 3}}, (True, False)),
        ("note", {"merge_request": {"iid": 3}}, (False, True)),
        ("issue", {"object_attributes": None}, (False, False)),
        *((kind, {"object_attributes": {"iid": 3}}, (False, True)) for kind in ("merge_request", "pipeline", "push")),
        ("push", {"project": {"path_with_namespace": "web/shop"}}, (False, False)),
    ],
)
def test_a_webhook_concerns_the_tracker_or_the_forge_of_its_own_project(kind, more, concerned):
    url, payload = f"https://gitlab.com/{PROJECT}", {"object_kind": kind, "project": {"path_with_namespace": PROJECT}}
    delivery = WebhookDelivery(id="1", event="", payload=payload | more)
    tracker = TRACKERS["gitlab"].connect_tracker(RepoConfig("shop", url, {}))
    forge = FORGES["gitlab"].connect_forge(address_of("gitlab", url, {}))

    assert (tracker.is_concerned_by(delivery), forge.is_concerned_by(delivery)) == concerned
    assert [(it.kind, it.key) for it in tracker.signals_in(delivery)] == [("change", "shop-3")] * concerned[0]
