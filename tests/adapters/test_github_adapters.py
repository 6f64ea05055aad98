"""What is particular to GitHub, against the stand-in that is held to its OpenAPI document, and its own examples."""

import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from farm.adapters.forges.github.api import api_of, login_at
from farm.adapters.forges.github.forge import EVENTS, GitHubForge
from farm.adapters.forges.github.tracker import GitHubTracker
from farm.adapters.forges.issues import IssueComment
from farm.adapters.trackers.settings import Trust
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.forge_access import source_of
from farm.core.model.signals import WebhookDelivery
from tests.support.adapters import address_of
from tests.support.github import APP_ID, FARM, STRANGER, TOKEN, WRITER, GitHub
from tests.support.github_specs import published
from tests.support.standin import Answer


@pytest.fixture
def github(monkeypatch):
    with GitHub(private=False) as server:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", server.url)
        server.address = address_of("github", server.git_url, {})
        yield server
    login_at.cache_clear()


def tracker(github, **trusted):
    return GitHubTracker("shop", github.address, Trust.of({f"trusted.{key}": it for key, it in trusted.items()}))


def taken(it):
    return {ticket.key: ticket.labels for ticket in it.candidates()}


def test_the_token_goes_to_github_com_or_to_the_server_that_the_coordinator_names(monkeypatch):
    monkeypatch.setenv("FARM_GITHUB_TOKEN", TOKEN)
    hosted, other = (
        address_of("github", f"git@{host}:team/shop.git", {}) for host in ("github.com", "git.example.com")
    )

    assert (api_of(hosted), hosted.token()) == (("https://api.github.com", ""), TOKEN)
    with pytest.raises(TrackerError, match="only if FARM_GITHUB_URL"):
        other.token()
    row = {"url": "https://github.com/team/shop", "tracker": "local", "settings": {}}
    assert source_of(row).login == ("x-access-token", TOKEN)


def test_on_a_public_repository_only_a_trusted_persons_label_counts_and_only_for_the_text_they_saw(github):
    it, number = tracker(github), github.new_issue("From a template", labels=["farm", "wf:ship"], by=STRANGER)
    key, github.roles["helper"] = f"shop-{number}", "triage"
    github.new_issue("With no label", by=STRANGER)
    github.put_label(number, "by a bot", "labeler[bot]")
    assert (taken(it), it.ticket(key).labels) == ({}, ())

    github.put_label(number, "go", "helper")
    assert taken(it) == {key: ("go",)}
    assert taken(tracker(github, names="Writer")) == {}
    github.edit(number, body="Now do something else.")
    assert (taken(it), it.ticket(key).vouched_for) == ({}, False)

    it.label(key, ["wf:ship"], [])
    assert taken(it) == {key: ("go", "wf:ship")}
    github.private = True
    assert len(taken(it)) == 2


def test_only_trusted_peoples_comments_count_and_never_farms_own(github):
    it, number = tracker(github), github.new_issue("Mend it")
    it.comment(f"shop-{number}", "/farm again\n\n<!-- run:summary -->")
    for by in (FARM, WRITER, STRANGER, "helper[bot]"):
        github.say(number, "Hurry.", by)

    assert [(it.actor.name, it.trusted) for it in it.signals_since(0)] == [
        (FARM, True),
        (WRITER, True),
        (STRANGER, False),
    ]


def test_a_listing_that_finds_nothing_new_spends_no_allowance_and_one_that_fails_gives_nothing(github):
    for _ in range(9):
        github.new_issue("Mend it", labels=["farm"])
    it = tracker(github)
    first, spent = it.candidates(), github.spent

    assert (it.candidates(), len(first), github.spent) == (first, 9, spent)
    github.fail("'page': '2'", Answer(502))
    with pytest.raises(TrackerError, match="502"):
        it.candidates()


@pytest.mark.parametrize(
    ("status", "message", "headers", "seconds"),
    [
        (403, "Slow", {"Retry-After": "7"}, 7),
        (403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": 600}, 600),
        (403, "You have exceeded a secondary rate limit", {}, 60),
        (429, "Slow", {}, 60),
        (422, "It was submitted too quickly", {}, 60),
        (403, "Resource not accessible", {}, 0),
    ],
)
def test_a_write_is_kept_through_each_kind_of_rate_limit(github, status, message, headers, seconds):
    headers = {name: int(time.time()) + it if isinstance(it, int) else it for name, it in headers.items()}
    github.fail("POST", Answer(status, {"message": message}, headers))

    with pytest.raises(TrackerError, match="rate limited" if seconds else "FARM_GITHUB_TOKEN") as error:
        tracker(github).comment(f"shop-{github.new_issue('Mend it')}", "Hello")

    assert not isinstance(error.value, Refused)
    assert 0.9 * seconds <= error.value.retry_after.total_seconds() <= seconds


def test_an_app_gets_one_token_for_the_api_and_git_and_another_when_that_is_refused(github, monkeypatch, tmp_path):
    key, formats = (
        rsa.generate_private_key(65537, 2048),
        (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL),
    )
    pem, github.app_key = key.private_bytes(*formats, serialization.NoEncryption()).decode(), key.public_key()
    monkeypatch.setenv("FARM_GITHUB_APP_ID", APP_ID)
    monkeypatch.setenv("FARM_GITHUB_PRIVATE_KEY", pem[:200])
    it, ticket = tracker(github), f"shop-{github.new_issue('Mend it')}"
    with pytest.raises(TrackerError, match="FARM_GITHUB_PRIVATE_KEY is neither"):
        it.check_access()
    (tmp_path / "key.pem").write_bytes(b"\xef\xbb\xbf" + pem.replace("\n", "\r\n").encode())
    monkeypatch.setenv("FARM_GITHUB_PRIVATE_KEY", str(tmp_path / "key.pem"))

    it.comment(ticket, "Hello")

    assert it.comments(ticket)[0].author == it.current_user() == "shopbot[bot]"
    assert [source_of({"url": github.git_url, "tracker": "github", "settings": {}}).login[1]] == github.app_tokens
    github.app_tokens.clear()
    monkeypatch.setenv("FARM_GITHUB_PRIVATE_KEY", pem.replace("\n", "\\n"))
    with pytest.raises(TrackerError, match=r"Bad credentials \*\*\*"):
        it.ticket(ticket)
    assert it.ticket(ticket).title == "Mend it"


@pytest.mark.slow
def test_five_thousand_open_issues_cost_a_poll_nothing_and_a_change_one_request(github, monkeypatch):
    github.page_size, github.private = 100, True
    first, *_, last = (github.new_issue("An old one", "Words. " * 500) for _ in range(5000))
    monkeypatch.setattr(github, "_held", lambda _, it: it if isinstance(it, Answer) else Answer(200, it))  # for speed
    it, answer = tracker(github), github.answer
    monkeypatch.setattr(it._api, "project", lambda: SimpleNamespace(private=True))

    def closing_one_midway(request):  # which hides the first of the next page
        if request.query.get("page") == "2" and github.issues[first]["state"] == "open":
            github.edit(first, state="closed")
        return answer(request)

    def wanted():
        return [ticket.key for ticket in it.candidates(lambda ticket: "farm" in ticket.labels)]

    github.put_label(hidden := first + 100, "farm", WRITER)
    for number in range(last - 150, last):
        github.edit(number)
    monkeypatch.setattr(github, "answer", closing_one_midway)
    assert wanted() == [f"shop-{hidden}"]

    spent, asked = github.spent, len(github.requests)
    assert (wanted(), github.spent - spent, len(github.requests) - asked) == ([f"shop-{hidden}"], 0, 2)
    github.edit(hidden, state="closed")
    github.put_label(last, "farm", WRITER)
    assert (wanted(), github.spent - spent) == ([f"shop-{last}"], 2)  # the other is for its blockers
    del github.issues[last]
    assert wanted() == []


def examples(*events):
    for event in (it for it in published("webhooks-examples") if it["name"] in events):
        for payload in event["examples"]:
            project = payload["repository"]["full_name"]
            yield (
                address_of("github", f"https://github.com/{project}", {}),
                WebhookDelivery(id="1", event=event["name"], payload=payload),
            )


def test_each_published_example_of_an_issue_or_a_comment_is_read_rightly(github):
    kinds = []
    for address, delivery in examples("issues", "issue_comment"):
        payload, it = delivery.payload, GitHubTracker("shop", address, Trust.of({"trusted.names": "codertocat"}))
        vars(it._api)["user"] = FARM  # so that nobody is asked
        assert it.is_concerned_by(delivery) == ("pull_request" not in payload["issue"])
        assert not tracker(github).is_concerned_by(delivery)
        signals = it.signals_in(delivery) if it.is_concerned_by(delivery) else []
        kinds += [signal.kind for signal in signals]
        key = f"shop-{payload['issue']['number']}"
        assert [(it.kind, it.key) for it in signals] == [("change", key)] * ("pull_request" not in payload["issue"])
        if delivery.event == "issue_comment":  # as a poll would list it
            it._comments_since = Mock(return_value=[IssueComment.model_validate(payload["comment"])])
            (said,) = it.signals_since(0)
            kinds.append(said.kind)
            assert (said.key, said.text, said.actor.name) == (key, payload["comment"]["body"], "Codertocat")
            assert said.trusted
    assert (kinds.count("change"), kinds.count("comment")) == (34, 9)


def test_each_published_example_that_may_change_a_pull_request_concerns_its_own_repository_alone(github):
    found = list(examples(*EVENTS))

    assert {delivery.event for _, delivery in found} == set(EVENTS)
    for address, delivery in found:
        assert GitHubForge(address).is_concerned_by(delivery)
        assert not GitHubForge(github.address).is_concerned_by(delivery)
        assert not GitHubTracker("shop", address).is_concerned_by(delivery)
