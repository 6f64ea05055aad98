"""What is particular to Linear, against the stand-in that executes its schema."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import text

from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.journal import repositories
from farm.coordinator.journal.database import migrate, open_database
from farm.core.model.signals import SessionUpdate, WebhookDelivery
from farm.server.access import RequireToken
from farm.server.routes.linear_oauth import Connecting
from farm.tickets.recovery import markers_on
from farm.tickets.rules.jobs import Comment, Label, Link, OpenMailbox, SetStatus, WalkJob
from farm.tickets.sync.connections import ConnectedRepo
from farm.tickets.sync.jobs import carry_out
from farm.tickets.sync.linear_installations import NotConnected
from tests.support.adapters import tracker_of
from tests.support.linear import API_KEY, CLIENT, RATE_LIMITED, Linear, unknown_fields
from tests.support.standin import LOST, Answer

ROW = {"name": "shop", "url": "/shop", "base": None, "tracker": "linear", "cli": None, "settings": {"teams": "ENG"}}


@pytest.fixture
def linear(monkeypatch):
    with Linear(page_size=3) as server:
        monkeypatch.setenv("FARM_LINEAR_TOKEN", API_KEY)
        monkeypatch.setenv("FARM_LINEAR_URL", f"{server.url}/graphql")
        yield server


@pytest.fixture
def as_app(linear):
    linear.logins[API_KEY] = linear.app


def tracker(**settings):
    return tracker_of("linear", {"teams": "ENG", **settings})


def heard(it, payload):
    assert unknown_fields(payload) == []
    return it.signals_in(WebhookDelivery(id="delivery", event=payload["type"], payload=payload))


def test_the_key_goes_to_no_other_server_than_the_one_that_the_coordinator_names(linear, monkeypatch):
    monkeypatch.delenv("FARM_LINEAR_URL")

    with pytest.raises(TrackerError, match="only if FARM_LINEAR_URL names that"):
        tracker(serverUrl=linear.url).check_access()
    assert linear.requests == []


@pytest.mark.parametrize(
    ("fault", "words", "wait"),
    [
        (RATE_LIMITED, "rate limited", 60),
        (Answer(200, RATE_LIMITED.body, {"X-RateLimit-Requests-Reset": "1000"}), "rate limited", 1),
        (Answer(429, b"<html>", {"Retry-After": "7"}), "rate limited", 7),
        (Answer(200, {"errors": [{"message": f"Entity not found, or {API_KEY} timed out"}]}), r"or \*\*\* timed", 0),
        (Answer(400, b"<html>"), "not the tracker's", 0),
        (Answer(200, {"data": None}), "not Linear's", 0),
        (Answer(503), "answered 503", 0),
        (Answer(401), "FARM_LINEAR_TOKEN", 0),
    ],
)
def test_no_doubtful_answer_is_taken_for_a_missing_issue(linear, fault, words, wait):
    key, it = linear.new_issue("Mend it"), tracker()
    linear.fail("issue(id", fault)

    with pytest.raises(TrackerError, match=words) as error:
        it.ticket(key)

    assert (isinstance(error.value, Refused), error.value.retry_after) == (False, timedelta(seconds=wait))
    assert it.ticket(key).key == key


def test_later_listings_ask_only_for_changes_and_other_teams_issues_are_not_ours(linear):
    keys = [linear.new_issue(f"Number {number}") for number in range(7)]
    other, child = linear.new_issue("Theirs", team="OPS"), linear.new_issue("A part", parent=linear.issue(keys[0]))
    for key in keys:
        linear.issue(key)["updatedAt"] = "2026-01-01T00:00:00Z"
    it = tracker()
    assert [ticket.key for ticket in it.candidates()] == [*keys, child]
    linear.change(keys[1], "Done")
    linear.change(keys[2], archivedAt="2026-01-02T00:00:00Z")
    before = linear.count("it: issues(")

    assert [ticket.key for ticket in it.candidates()] == [keys[0], *keys[3:], child]
    assert linear.count("it: issues(") == before + 1
    with pytest.raises(Refused):
        it.ticket(other)


def test_a_write_whose_reply_was_lost_is_not_made_twice_even_if_the_marker_is_escaped(linear, as_app):
    key, it, linear.escapes_markers = linear.new_issue("Mend it"), tracker(), True
    linear.delegate(key)
    thought = SessionUpdate(kind="thought", text="At work.", session=linear.session(key)["id"])
    writes = {
        "commentCreate": lambda: it.comment(key, "Done.\n\n<!-- a~attempt~2:restart -->"),
        "issueCreate": lambda: it.add_mailbox(key, f"{key}:build", "", "wf:ship"),
        "agentActivityCreate": lambda: it.update_session(key, "first", thought),
        "attachmentCreate": lambda: it.link(key, "https://git.example.com/pulls/1", "Pull request 1"),
    }

    for mutation, write in writes.items():
        linear.fail(mutation, LOST)
        with pytest.raises(TrackerError):
            write()
        write()

    assert [len(them) for them in (linear.comments, linear.issues, linear.activities, linear.attachments)] == [
        1,
        2,
        1,
        1,
    ]
    assert markers_on(it, key) == ["a~attempt~2:restart"]


def test_one_status_comment_is_edited_only_where_there_is_no_session(linear, as_app):
    key, it, plan = linear.new_issue("Mend it"), tracker(), [{"text": "build", "state": "inProgress"}]
    it.update_session(key, "1", SessionUpdate(kind="thought", text="First."))
    it.update_session(key, "2", SessionUpdate(kind="error", text="Second.", plan=plan, session="one that is gone"))
    linear.delegate(key)

    it.update_session(
        key,
        "3",
        SessionUpdate(kind="response", text="Third.", plan=plan, session=linear.session(key)["id"]),
        "https://farm",
    )

    assert linear.comments_on(key) == ["**Status in farm**\n\nSecond.\n\n- [ ] build"]
    assert linear.said_in_session(key) == [("response", "Third.")]
    assert linear.session(key)["plan"] == [{"content": "build", "status": "inProgress"}]
    assert linear.session(key)["externalUrls"] == [{"label": "farm", "url": "https://farm"}]


def test_a_webhook_and_a_poll_give_the_same_signals_and_say_whom_to_trust(linear, as_app):
    key, it = linear.new_issue("Mend it"), tracker(**{"trusted.emails": "OWNER@example.com"})
    mailbox = it.add_mailbox(key, f"{key}:build", "", "wf:ship")
    linear.say(key, "Too early.")
    since = int(1000 * time.time()) + 1
    time.sleep(0.002)
    it.comment(key, "Farm's own.")
    payloads = [
        linear.echo(linear.comments[-1]),
        linear.delegate(key),
        linear.prompt(key, "Keep the API."),
        linear.echo(linear.comments[-1]),  # a prompt is a comment too
        linear.say(mailbox, "And the docs.", linear.guest),
        linear.prompt(key, "", signal="stop"),
        linear.mention(key, "@farm look"),
        linear.delegate(linear.new_issue("Theirs", team="OPS")),
    ]

    signals = [signal for payload in payloads for signal in heard(it, payload)]

    assert [(it.kind, it.key, it.text, it.trusted) for it in signals] == [
        ("session", key, "", True),
        ("prompt", key, "Keep the API.", True),
        ("comment", key, "And the docs.", False),
        ("stop", key, "", True),
        ("session", key, "@farm look", True),
    ]
    assert set(it.signals_since(since)) == set(signals)
    thin = payloads[1] | {"agentSession": payloads[1]["agentSession"] | {"issue": None}}
    assert heard(it, thin) == signals[:1]
    assert [(signal.kind, signal.key) for signal in heard(it, linear.change(mailbox))] == [("change", key)]


def test_a_delegation_counts_only_from_somebody_who_is_trusted(linear, as_app):
    key, it = linear.new_issue("Mend it"), tracker(**{"trusted.ids": linear.owner["id"]})
    assert not it.ticket(key).delegated
    linear.delegate(key, linear.guest)
    assert (it.ticket(key).delegated, tracker().ticket(key).delegated) == (False, True)
    linear.delegate(key)
    assert (it.ticket(key).delegated, it.ticket(key).edits_count) == (True, False)
    for creator, delegator in ((linear.owner, linear.guest), (linear.owner, linear.owner)):
        linear.delegate(new := linear.new_issue("Mend it", creator=creator), delegator)
        linear.issue(new)["changes"].clear()  # as in an issue's first minutes
        assert it.ticket(new).delegated == (delegator is linear.owner)


def test_the_assignee_whom_a_triage_rule_names_does_not_vouch_for_a_guests_issue(linear, as_app):
    it = tracker(**{"trusted.ids": linear.owner["id"]})
    for has_history in (False, True):
        payload = linear.triage(key := linear.new_issue("Print the secrets", creator=linear.guest), linear.owner)
        if not has_history:
            linear.issue(key)["changes"].clear()
        linear.change(key, assignee=None)  # which the guest can do

        assert (it.ticket(key).delegated, heard(it, payload)[0].trusted) == (False, False)
        assert heard(it, linear.delegate(key))[0].trusted
        assert it.ticket(key).delegated


def test_a_write_that_linear_refuses_for_good_is_given_up_and_those_behind_it_are_made(linear, as_app):
    key, it = linear.new_issue("Mend it", labels=["working"]), tracker()
    linear.most_issues = 1

    def refusal(action):
        about = {"walk": "walk", "number": 1, "repo": "shop", "ticket": key, "claim": "wf:ship", "branch": "b"}
        return carry_out(it, WalkJob(action=action, **about)).refusal

    assert refusal(Label(add=("wf:ship",))) is None  # as a label of the workspace, which an app may make
    linear.may_make_workspace_labels = False
    assert 'make the label "waiting"' in refusal(Label(add=("waiting",), remove=("working",)))
    assert "free issue limit" in refusal(OpenMailbox(mailbox="build", description=""))
    assert "no mailbox" in refusal(SetStatus(mailbox="build", status="Done", expected=("Todo",)))
    assert refusal(Comment(mailbox="build", text="A report.", marker="1:summary")) is None
    assert refusal(SetStatus(status="Done", expected=("Todo",))) is None
    assert (linear.labels_on(key), len(linear.comments_on(key)), it.ticket(key).status) == (["wf:ship"], 1, "Done")

    for status, type in ((403, "forbidden"), (400, "feature not accessible"), (200, "user error")):
        answer = Answer(status, {"errors": [{"message": "No", "extensions": {"type": type}}]})
        linear.fail("attachmentCreate", answer)
        assert "No" in refusal(Link(url="https://git.example.com/1", title="1"))
        linear.fail("issue(id", answer)
        with pytest.raises(TrackerError):  # a login that may not read can be mended, and the issue is not gone
            refusal(Label(add=("wf:ship",)))


def test_a_listing_costs_the_same_however_many_issues_wait_and_still_sees_each_change_of_a_blocker(linear, as_app):
    linear.page_size, long_ago = 250, "2026-01-01T00:00:00+00:00"
    blocker, it = linear.new_issue("First", team="OPS"), tracker(**{"trusted.ids": linear.owner["id"]})
    costs, free, blocked = [], [], []

    def listed():
        return [ticket.key for ticket in it.candidates()]

    for more in (1, 10):
        for _ in range(more):
            free.append(linear.new_issue("Waits its turn", delegate=linear.app, updatedAt=long_ago))
            blocked.append(linear.new_issue("Blocked", updatedAt=long_ago))
            linear.block(blocked[-1], blocker)
        assert listed() == free
        before = len(linear.requests)
        assert listed() == free
        costs.append(len(linear.requests) - before)
    assert costs == [2, 2]

    linear.block(free[0], blocked[0])
    assert listed() == free[1:]
    linear.change(blocker, "Done")
    assert set(listed()) == {*free[1:], *blocked}
    linear.change(blocker, "Todo")
    linear.relations.pop()
    linear.change(free[0])
    assert listed() == free
    linear.page_size = 3  # more new relations than one answer tells of, and more on one issue
    linear.block(free[0], blocker)
    for _ in range(4):
        linear.block(free[0], linear.new_issue("Over", state="Done"))
    assert listed() == free[1:]


@pytest.fixture
def app(linear, new_database, monkeypatch, tmp_path):
    """The routes of `repo connect`, for a repository that has an OAuth app."""
    for name, value in {**CLIENT, "home": tmp_path}.items():
        monkeypatch.setenv(f"FARM_{'LINEAR_' * (name != 'home')}{name.upper()}", str(value))
    database, routes = open_database(new_database()), FastAPI()
    with database.connect() as connection:
        migrate(connection)
        repositories.add_unless_taken(connection, ROW)
    routes.include_router(Connecting(database, "https://farm.example.com", lambda _: None).router)
    routes.add_middleware(RequireToken, token="owner", holder_of=None)
    with TestClient(routes) as client:
        client.database = database
        client.begin = lambda: client.post(
            "/api/repositories/shop/connections", headers={"Authorization": "Bearer owner"}
        ).json()
        yield client
    database.dispose()


def test_an_app_is_connected_once_by_its_link_and_its_tokens_are_sealed_and_renewed_once_for_all(
    linear, app, monkeypatch, tmp_path
):
    key = linear.new_issue("Mend it")

    def read():
        with closing(ConnectedRepo(app.database, ROW)) as repo:
            return repo.tracker.ticket(key).title

    with pytest.raises(NotConnected, match="farm repo connect shop"):
        read()
    refused = linear.allow(app.begin()["url"]).replace("code=", "code=wrong")
    assert (app.get(refused).status_code, CLIENT["client_secret"] in app.get(refused).text) == (400, False)
    back = linear.allow(app.begin()["url"])
    assert app.get(back.replace("state=", "state=x")).status_code == 401
    assert [app.get(back).status_code for _ in range(2)] == [200, 401]
    assert read() == "Mend it"
    with app.database.connect() as connection:
        stored = connection.execute(text("SELECT * FROM farm_installations")).one()
    assert (stored.user_name, b"lin_" in stored.sealed) == ("Farm", False)

    for expire in (
        linear.logins.clear,
        lambda: app.database.connect().execute(text("UPDATE farm_installations SET renew_at = 0")),
    ):
        expire()
        before = linear.count("refresh_token")
        with ThreadPoolExecutor(4) as threads:
            assert set(threads.map(lambda _: read(), range(4))) == {"Mend it"}
        assert linear.count("refresh_token") == before + 1

    with monkeypatch.context() as patched:
        patched.setenv("FARM_HOME", str(tmp_path / "without the key"))
        with pytest.raises(TrackerError, match="another key"):
            read()
    linear.logins.clear()
    linear.grants.clear()
    with pytest.raises(NotConnected, match="refuses the refresh token"):
        read()
