"""What is particular to Jira, against the stand-in that is held to its OpenAPI document."""

import time
from datetime import timedelta

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.adapters.trackers.jira import api
from farm.adapters.trackers.jira.adf import from_adf, to_adf
from farm.adapters.trackers.tracker import NoTransition, Refused, TrackerError, marker_of
from farm.core.model.signals import WebhookDelivery
from farm.tickets.rules.events import Done
from farm.tickets.rules.jobs import Assign, Comment, Link, OpenMailbox, SetStatus, WalkJob
from farm.tickets.sync.jobs import carry_out
from tests.support.adapters import tracker_of
from tests.support.jira import CUSTOMER, EMAIL, FARM, HIDDEN, TOKEN, Jira, check_adf, plain
from tests.support.standin import LOST, Answer

MARKDOWN = """\
# The sum

It is **wrong**, *and* `slow`: see [the log](https://example.com/log).
A second line.

- one
  1. within
- ~~two~~

> Quoted

```
2 + 3
```"""
PIECES = [
    "\n",
    "\n\n",
    "- ",
    "3. ",
    "> ",
    "# ",
    "```",
    "`",
    "**",
    "*",
    "~~",
    "    ",
    "---",
    "[a](https://b)",
    "x",
    "<b>",
]


@pytest.fixture
def jira(monkeypatch):
    with Jira() as server:
        for name, value in {"TOKEN": TOKEN, "EMAIL": EMAIL, "URL": server.url}.items():
            monkeypatch.setenv(f"FARM_JIRA_{name}", value)
        yield server


def tracker(**settings):
    return tracker_of("jira", {"project": "SHOP", **settings})


def test_the_stand_in_notices_a_request_or_a_reply_that_the_document_forbids(jira):
    for body in ({"jql": 5}, {"jql": "x", "startAt": 0}):
        httpx.post(f"{jira.url}/rest/api/3/search/jql", json=body, trust_env=False)
    httpx.get(f"{jira.url}/rest/api/3/myself?unknown=1", trust_env=False)
    jira.say(key := jira.new_issue("Mend it"), plain("Hello"), {"accountId": 5})
    with pytest.raises(TrackerError):
        tracker().comments(key)

    assert len(jira.violations) == 4
    jira.violations.clear()


def test_markdown_comes_back_from_adf_as_it_went_in():
    assert from_adf(check_adf(to_adf(MARKDOWN))) == MARKDOWN


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from([1] * 30 + [400]))
def test_any_text_makes_a_valid_document_that_fits_and_keeps_its_marker(pieces, times):
    document = check_adf(to_adf("".join(pieces) * times + "\n\n<!-- a~b_*c*:summary -->"))

    assert marker_of(from_adf(document)) == "a~b_*c*:summary"


@pytest.mark.parametrize("text", ["*" * 700 + "deep" + "*" * 700, ">" * 25 + " deep", "- " * 12 + "deep"])
def test_markdown_that_is_nested_too_deeply_is_kept_as_it_is(text):
    assert text in from_adf(check_adf(to_adf(text)))


def test_all_that_people_put_in_a_ticket_reaches_the_agent():
    def node(type, *content, **attrs):
        return {
            "type": type,
            "content": [{"type": "text", "text": it} if isinstance(it, str) else it for it in content],
            "attrs": attrs,
        }

    inline = (
        node("mention", text="@Owner"),
        " by ",
        node("date", timestamp="1767225600000"),
        " ",
        node("emoji", shortName=":tada:"),
    )
    rows = [node("tableRow", *(node("tableCell", node("paragraph", it)) for it in row)) for row in ("ab", "12")]
    deep = node("paragraph", "bottom")
    for _ in range(500):
        deep = node("unknown", deep)
    document = node(
        "doc",
        node("paragraph", *inline, node("inlineCard", url="https://example.com")),
        node("table", *rows),
        node("taskList", node("taskItem", "done", state="DONE"), node("taskItem", "not yet", state="TODO")),
        node("panel", node("paragraph", "Careful")),
        node("expand", node("mediaSingle", node("media", alt="shot.png")), title="More"),
        node("fromTheFuture", node("paragraph", "New")),
        {"type": "heading", "attrs": None, "content": "odd"},
        deep,
    )

    assert from_adf(document).split("\n\n") == [
        "@Owner by 2026-01-01 :tada:https://example.com",
        "| a | b |\n| --- | --- |\n| 1 | 2 |",
        "- [x] done\n- [ ] not yet",
        "> Careful",
        "More",
        "[attachment: shot.png]",
        "New",
        "# ",
        "[nested too deeply]",
    ]


def test_a_component_is_checked_quoted_and_keeps_others_tickets_out(jira):
    ours, theirs = (jira.new_issue("Mend it", component=name) for name in ('web "shop"', "api"))
    it = tracker(component='web "shop"')
    it.check_access()

    assert [ticket.key for ticket in it.candidates()] == [ours]
    for wrong, words in (
        (lambda: it.ticket(theirs), "not of this repository's"),
        (tracker(component="web").check_access, 'no component "web"'),
        (tracker(project="OTHER").check_access, "no project OTHER"),
        (tracker(**{"statusDefaults.end": "Shipped"}).check_access, 'no status "Shipped"'),
    ):
        with pytest.raises(Refused, match=words):
            wrong()


def test_a_lost_login_a_rate_limit_and_a_clash_are_no_missing_ticket_and_no_empty_project(jira, monkeypatch):
    key, it = jira.new_issue("Mend it"), tracker()
    jira.fail("search", Answer(429, headers={"Retry-After": "9"}))
    with pytest.raises(TrackerError, match="rate limited") as error:
        it.candidates()
    assert error.value.retry_after == timedelta(seconds=9)
    jira.unreachable.add("Done")
    with pytest.raises(NoTransition, match="In Review"):
        it.set_status(key, "Done")
    jira.fail("POST", Answer(409))

    def passes(call, *arguments):
        with pytest.raises(TrackerError) as error:
            call(*arguments)
        return type(error.value) is TrackerError

    assert passes(it.set_status, key, "In Review")
    monkeypatch.setenv("FARM_JIRA_TOKEN", "revoked")
    assert (passes(it.candidates), passes(it.ticket, key)) == (True, True)


def test_a_mailbox_and_a_comment_whose_replies_were_lost_are_made_once_though_the_search_lags(jira):
    key, it = jira.new_issue("Mend it"), tracker()
    about = {"walk": "walk", "number": 1, "repo": "shop", "ticket": key, "claim": "wf:ship", "branch": "b"}
    long = Comment(mailbox="build", text="```\n" + "世界\n" * 19_000, marker="run:summary")
    for action in (OpenMailbox(mailbox="build", description=MARKDOWN), long):
        jira.fail("POST", LOST)
        with pytest.raises(TrackerError):
            carry_out(it, WalkJob(action=action, **about))
        assert carry_out(it, WalkJob(action=action, **about)).refusal is None
        it.link(key, "https://git.example.com/pulls/1", "Pull request 1")

    assert ([len(said) for said in jira.comments.values()], len(jira.links)) == ([0, 1], 1)


def write(it, key, action):
    return carry_out(it, WalkJob(action=action, walk="w", number=1, repo="shop", ticket=key, claim="wf:a", branch="b"))


def test_a_sub_tasks_first_status_blocks_nothing_but_one_that_a_person_has_set_does(jira):
    key, it, jira.first_status = jira.new_issue("Mend it"), tracker(), "Idea"
    begin = SetStatus(mailbox="build", status=it.statuses.working, expected=(it.statuses.open, it.statuses.done))
    write(it, key, OpenMailbox(mailbox="build", description=""))

    assert write(it, key, begin) == Done(1)
    assert it.ticket("SHOP-2").status == "In Progress"
    jira.move("SHOP-2", "Idea")
    assert write(it, key, begin).conflict


def test_a_write_that_jira_refuses_for_good_is_given_up_and_a_mailbox_holds_up_no_ticket(jira):
    key, it = jira.new_issue("Mend it"), tracker()
    write(it, key, OpenMailbox(mailbox="build", description=""))
    jira.lacking, jira.unreachable = {"CREATE_ISSUES", "ASSIGN_ISSUES", "LINK_ISSUES"}, {"Done"}

    for action in (OpenMailbox(mailbox="test", description=""), Assign(assignee=EMAIL), Link(url="u", title="1")):
        assert "permission" in write(it, key, action).refusal
    assert "offers only" in write(it, key, SetStatus(mailbox="build", status="Done", expected=("To Do",))).refusal
    assert write(it, key, SetStatus(status="Done", expected=("To Do",))).conflict
    jira.fail("", Answer(403), times=2)  # the login itself is shut out, which a person can mend
    with pytest.raises(TrackerError, match="FARM_JIRA_TOKEN"):
        write(it, key, Link(url="u", title="1"))


@pytest.mark.parametrize("named", ["url", "gateway"])
def test_a_scoped_token_is_used_at_the_gateway_and_links_lead_to_the_site(jira, monkeypatch, named):
    key, jira.scopes = jira.new_issue("Mend it"), {"read:jira-work", "write:jira-work"}
    monkeypatch.setenv("FARM_JIRA_URL", getattr(jira, named))
    monkeypatch.setattr(api, "gateway_of", {jira.url: f"{jira.url}/ex/jira"}.get)

    tracker().check_access()
    assert [it.url for it in tracker().candidates()] == [f"{jira.url}/browse/{key}"]
    jira.scopes.remove("write:jira-work")
    with pytest.raises(TrackerError, match=r"scope does not match.*write:jira-work"):
        tracker().check_access()


def test_only_the_token_of_a_site_of_atlassians_goes_to_its_gateway():
    assert api.gateway_of("https://Team.atlassian.net:443") == "https://api.atlassian.com/ex/jira"
    for other in ("https://jira.example.com", "http://a.atlassian.net", "https://a.atlassian.net.example.com"):
        assert api.gateway_of(other) is None


def test_a_hundred_tickets_that_wait_are_listed_in_one_request(jira):
    first, it, jira.page_size = jira.new_issue("First"), tracker(), 100
    jira.blockers = {jira.new_issue("Blocked"): [first] for _ in range(49)}
    claimed = [jira.new_issue("Waits", labels=["wf:ship"]) for _ in range(50)]

    assert ([ticket.key for ticket in it.candidates()], len(jira.requests)) == ([first, *claimed], 1)


def test_a_service_desks_customers_see_none_of_farms_comments(jira):
    key, it, jira.is_service_desk = jira.new_issue("Mend it"), tracker(), True

    write(it, key, Comment(text="Approve that?", marker="1:question"))

    assert (len(jira.comments[key]), jira.seen_by_customers(key)) == (1, [])


def test_somebody_who_hides_their_address_can_be_assigned_by_it(jira):
    key, it = jira.new_issue("Mend it"), tracker()

    it.assign(key, "reviewer@example.com")

    assert it.ticket(key).assignees == (HIDDEN["accountId"],)
    assert "nobody@example.com" in it.objections([], ["nobody@example.com", HIDDEN["accountId"]]).pop()


def test_a_webhook_and_a_poll_give_the_same_signals_and_a_customer_is_not_trusted(jira):
    key, it, since = jira.new_issue("Mend it"), tracker(), int(1000 * time.time()) - 1
    mailbox = it.add_mailbox(key, f"{key}:build", "", "wf:ship")
    jira.unindexed.clear()
    for number in range(8):
        it.comment(key, f"Farm's own.\n\n<!-- {number} -->")
    said = [
        (key, jira.say(key, plain("By farm's account."), FARM)),
        (mailbox, jira.say(mailbox, plain("Hurry!"), CUSTOMER)),
    ]
    payloads = [
        {"webhookEvent": "comment_created", "issue": {"key": at}, "comment": {"id": it["id"], "body": "*x*"}}
        for at, it in said
    ]

    signals = [
        signal for payload in payloads for signal in it.signals_in(WebhookDelivery(id="1", event="", payload=payload))
    ]

    assert [(it.key, it.text, it.trusted) for it in signals] == [
        (key, "By farm's account.", True),
        (key, "Hurry!", False),
    ]
    assert it.signals_since(since) == signals
    assert not it.is_concerned_by(WebhookDelivery(id="1", event="", payload={"issue": {"key": "OTHER-1"}}))
