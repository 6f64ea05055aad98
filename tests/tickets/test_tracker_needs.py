"""What `repo add` and `workflow add` find out about Linear and Jira, and what keeps a session of Linear's alive."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from farm.adapters.trackers.tracker import Needs
from farm.coordinator.journal import repositories
from farm.coordinator.journal.database import migrate, open_database
from farm.core.errors import BadInput
from farm.core.model.ticket import Statuses
from farm.tickets import catalog
from farm.tickets.needs import needs_of
from farm.tickets.rules.jobs import SetStatus
from farm.tickets.store import seen_signals
from farm.tickets.sync.connections import Trackers
from farm.tickets.sync.session_keeper import SessionKeeper
from tests.support import linear as of_linear
from tests.support.adapters import tracker_of
from tests.support.jira import EMAIL, TOKEN, Jira
from tests.support.linear import API_KEY, Linear
from tests.support.standin import Answer
from tests.support.walking import TICKET, Walker, terms, work

BUILD = work("build", ["end"], ["build"], description="Build it.")


@pytest.fixture(scope="module")
def database(new_database):
    engine = open_database(new_database())
    with engine.connect() as connection:
        migrate(connection)
        for name, settings in {"linear": {"teams": "ENG"}, "jira": {"project": "SHOP"}}.items():
            row = {"name": name, "url": f"/{name}", "tracker": name, "settings": settings, "scope": name}
            repositories.add_unless_taken(connection, row)
    yield engine
    engine.dispose()


@pytest.fixture
def linear(monkeypatch):
    with Linear() as server:
        server.logins[API_KEY] = server.app
        for name, value in {"TOKEN": API_KEY, "URL": server.url, "WEBHOOK_SECRET": "secret"}.items():
            monkeypatch.setenv(f"FARM_LINEAR_{name}", value)
        yield server


@pytest.fixture
def jira(monkeypatch):
    with Jira() as server:
        for name, value in {"TOKEN": TOKEN, "EMAIL": EMAIL, "URL": server.url}.items():
            monkeypatch.setenv(f"FARM_JIRA_{name}", value)
        yield server


def added(database, repo, **keys):
    """The tracker's warnings."""
    workflow = terms(BUILD, **keys).workflow.model_copy(update={"repos": (repo,)})
    trackers = Trackers(database)
    with closing(trackers.of(repo)):
        return "\n".join(it for it in catalog.check(workflow, trackers, branches=None) if it.startswith("repository"))


def test_the_moves_that_a_workflow_needs_are_those_that_its_walks_make():
    review = {"task_config": {"transitionTo": {"parentStatus": "review"}}, "fallback_status": "help"}
    walker = Walker(it := terms(work("build", ["check"], ["build"]) | work("check", ["end"], ["build"], **review)))
    for status, node in (("success", "check"), ("failure", "build"), ("success", "check"), ("success", "end")):
        walker.report(status, node)
    made = [it for it in walker.delivered if isinstance(it, SetStatus) and not it.only_look]

    needs = needs_of(it.workflow, {}, it.statuses, has_mailboxes=True)

    assert set(needs.moves) == {(it.expected[0], it.status) for it in made if not it.mailbox} | {
        ("review", "help"),
        ("help", "review"),
    }
    assert set(needs.mailbox_moves) == {(it.expected[0], it.status) for it in made if it.mailbox}


def test_adding_a_workflow_makes_its_labels_in_linear_or_says_what_is_in_the_way(database, linear):
    linear.may_make_workspace_labels = False
    with pytest.raises(BadInput, match=r'the label "wf:ship" or "busy"; make that in the settings of the team ENG'):
        added(database, "linear", state_labels={"working": "busy"})
    linear.may_make_workspace_labels = linear.teams["ENG"]["autoCloseParentIssues"] = True
    with pytest.raises(BadInput, match=r"closes an issue with its last sub-issue.*mailboxes: false"):
        added(database, "linear")
    assert linear.labels == []
    assert added(database, "linear", mailboxes=False) == ""
    assert ([it["name"] for it in linear.labels], linear.issues) == (["wf:ship"], [])

    linear.teams["ENG"]["autoCloseParentIssues"], linear.most_issues = False, 250
    assert "free plan" in added(database, "linear")
    linear.may_write = False
    with pytest.raises(BadInput, match="may not write"):
        added(database, "linear")


def test_an_app_without_the_webhook_is_told_that_it_gets_no_sessions(database, linear, monkeypatch):
    linear.app["supportsAgentSessions"] = False
    monkeypatch.delenv("FARM_LINEAR_WEBHOOK_SECRET")
    linear.delegate(linear.new_issue("Mend it"))
    it = tracker_of("linear", {"teams": "ENG"})

    assert it.signals_since(0) == []
    for said in (added(database, "linear"), " ".join(it.prepare(Needs()))):
        assert ("with agent session events" in said, "no FARM_LINEAR_WEBHOOK_SECRET" in said) == (True, True)
    linear.logins[API_KEY] = linear.owner
    assert added(database, "linear") == ""


def test_a_long_visits_session_does_not_go_stale_and_a_question_is_left_standing(database, linear, monkeypatch):
    linear.delegate(key := linear.new_issue("Mend it"))
    trackers, began, minutes = Trackers(database), datetime.now(UTC), 0
    with database.connect() as connection:
        seen_signals.note_session(connection, "linear", trackers.of("linear").tracker.signals_since(0)[0])
    on_linear = terms(work("build", ["end"], ["build"], "hitl")).model_copy(
        update={"repo": "linear", "has_sessions": True}
    )
    walker = Walker(on_linear, TICKET.model_copy(update={"key": key}))
    walks = SimpleNamespace(all=lambda: [walker.walk], get=lambda _: walker.walk)
    keeper = SessionKeeper(database, walks, trackers, lambda: 60_000 * minutes)
    monkeypatch.setattr(of_linear, "now", lambda: (began + timedelta(minutes=minutes)).isoformat())
    linear.fail("agentActivityCreate", Answer(503))

    for minutes in range(70):
        keeper.keep()
        assert not linear.is_stale(key, began + timedelta(minutes=minutes))
    walker.report("success", "end")
    minutes = 200
    keeper.keep()

    assert linear.said_in_session(key) == [("thought", "Still working on build.")] * 3
    assert (linear.count("agentActivityCreate"), all(it["ephemeral"] for it in linear.activities)) == (4, True)


def test_adding_a_workflow_tries_jiras_rights_screens_and_transitions_and_changes_nothing(database, jira):
    key = jira.new_issue("Mend it")
    jira.move(jira.new_issue("Under way"), "In Progress")
    jira.new_issue("A part", issuetype={"name": "Subtask", "subtask": True}, parent={"key": key})
    before = repr(jira.issues)
    assert added(database, "jira") == ""

    jira.unreachable, jira.asking = {"In Progress"}, {"Done"}
    assert [it.split(": ", 1)[1].split(";")[0] for it in added(database, "jira").splitlines()] == [
        'Jira offers no transition of SHOP-1 from "To Do" to "In Progress", where a ticket would be blocked',
        'to move SHOP-2 from "In Progress" to "Done" takes Resolution, where a ticket would be blocked',
        'Jira offers no transition of SHOP-3 from "To Do" to "In Progress", where a mailbox would keep its status',
    ]
    jira.unreachable, jira.asking = set(), set()

    def refused(words, **keys):
        with pytest.raises(BadInput, match=words):
            added(database, "jira", **keys)

    jira.statuses = {"1": ["To Do", "In Progress", "Done"], "5": ["To Do", "In Progress", "In Review", "Done"]}
    refused(r'type "Task", .* no status "In Review"', task_config={"transitionTo": {"parentStatus": "In Review"}})
    jira.screen["estimate"] = True
    refused(r"a Subtask requires Estimate; .*mailboxes: false")
    jira.screen = {"summary": True, "description": False}
    refused("lacks labels")
    jira.lacking = {"CREATE_ISSUES", "ASSIGN_ISSUES"}
    refused("lacks CREATE_ISSUES")
    refused("lacks ASSIGN_ISSUES", mailboxes=False, task_config={"assignee": EMAIL})
    assert "cannot label SHOP-1" in added(database, "jira", mailboxes=False)
    assert repr(jira.issues) == before


def test_jiras_tickets_and_sub_tasks_each_end_in_a_status_of_their_own_workflow(jira):
    jira.statuses = {"1": ["To Do", "In Review", "Resolved"], "5": ["Idea", "In Progress", "Done"]}
    statuses = tracker_of("jira", {"project": "SHOP"}).statuses
    walker = Walker(terms(BUILD).model_copy(update={"statuses": statuses}))

    walker.report("success", "end")

    assert statuses == Statuses(
        open="To Do", started="In Review", working="In Progress", done="Resolved", mailbox_done="Done"
    )
    assert walker.walk.statuses == {None: "Resolved", "build": "Done"}
