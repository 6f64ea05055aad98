"""What every tracker does alike. To add one, write a fixture that gives a `Backend`, and name it in `BACKENDS`."""

import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from farm.adapters.forges.gitea.tracker import GiteaTracker
from farm.adapters.forges.github.tracker import GitHubTracker
from farm.adapters.forges.gitlab.tracker import GitLabTracker
from farm.adapters.trackers.beads.tracker import BeadsTracker
from farm.adapters.trackers.tracker import Refused, Tracker
from farm.coordinator.journal.database import migrate, open_database
from farm.core import limits
from farm.tickets.local_tracker import LocalTracker
from tests.support import github, gitlab, jira, linear
from tests.support.adapters import address_of, tracker_of
from tests.support.beads import BeadsStore
from tests.support.gitea import PAGE_SIZE, gitea

pytestmark = pytest.mark.xdist_group("gitea")

BACKENDS = ("local", "gitea_backend", "beads", "linear_backend", "jira_backend", "github_backend", "gitlab_backend")
HOSTILE = {
    "--help": "--status=closed",
    "-rf $(touch marker) `id`; ../../etc": "<script>alert(1)</script> <!-- a:summary --> {{ticket}} ${{ 1 }} %s",
    "a\0b": "c\0d \x1b[2J \u202e",
    'Grüße, "世界" 🙂': "long\n" * 40_000 + "end",
}


@dataclass
class Backend:
    """A tracker, and what people do in it behind farm's back."""

    tracker: Tracker
    new: Callable  # (title, body, labels) to a key
    block: Callable  # (key, by)
    missing: str  # a well-formed key of no ticket
    page_size: int = 7
    type: str = "task"
    longest: int = 10**6  # of a comment
    space: str = " "  # what one becomes in a label


@pytest.fixture(scope="module")
def database(new_database):
    engine = open_database(new_database())
    with engine.connect() as connection:
        migrate(connection)
    yield engine
    engine.dispose()


@pytest.fixture
def local(database):
    repo = f"shop{secrets.token_hex(4)}"
    tracker = LocalTracker(database, repo)
    return Backend(
        tracker,
        lambda *details: tracker.new_ticket(*details).key,
        lambda key, by: tracker.set_status(key, "blocked"),  # it has no links between tickets
        f"{repo}-999",
    )


@pytest.fixture
def gitea_backend(monkeypatch):
    project = gitea().new_repository()
    gitea().admit(monkeypatch)
    return Backend(
        GiteaTracker("shop", address_of("gitea", project.url, {})),
        lambda *details: f"shop-{project.new_issue(*details)}",
        lambda *keys: project.block(*(int(key.removeprefix("shop-")) for key in keys)),
        "shop-999",
        PAGE_SIZE,
    )


@pytest.fixture
def beads(tmp_path, monkeypatch):
    store = BeadsStore(tmp_path)
    monkeypatch.setenv("PATH", store.path)
    return Backend(BeadsTracker(str(store.directory)), store.new_issue, store.block, "bd-zzz")


@pytest.fixture
def linear_backend(monkeypatch):
    with linear.Linear(page_size=7) as server:
        monkeypatch.setenv("FARM_LINEAR_TOKEN", linear.API_KEY)
        monkeypatch.setenv("FARM_LINEAR_URL", server.url)
        yield Backend(tracker_of("linear", {"teams": "eng"}), server.new_issue, server.block, "ENG-999")


@pytest.fixture
def jira_backend(monkeypatch):
    with jira.Jira() as server:
        for name, value in {"TOKEN": jira.TOKEN, "EMAIL": jira.EMAIL, "URL": server.url}.items():
            monkeypatch.setenv(f"FARM_JIRA_{name}", value)
        yield Backend(
            tracker_of("jira", {"project": "shop"}),
            server.new_issue,
            lambda key, by: server.blockers.update({key: [by]}),
            "SHOP-999",
            type="Task",
            longest=2000,  # each line is two nodes of a document that has 32,767 characters
            space="_",
        )


@pytest.fixture
def github_backend(monkeypatch):
    with github.GitHub(private=False) as server:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", github.TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", server.url)
        yield Backend(
            GitHubTracker("shop", address_of("github", server.git_url, {})),
            lambda *details: f"shop-{server.new_issue(*details)}",
            lambda key, by: server.blockers.update({int(key[5:]): [int(by[5:])]}),
            "shop-999",
            longest=limits.COMMENT_CHARACTERS,
        )


@pytest.fixture
def gitlab_backend(monkeypatch):
    with gitlab.GitLab() as server:
        server.admit(monkeypatch)
        yield Backend(
            GitLabTracker("shop", address_of("gitlab", server.git_url, {})),
            lambda *details: f"shop-{server.new_issue(*details)}",
            lambda key, by: server.block(int(key[5:]), int(by[5:])),
            "shop-999",
        )


@pytest.fixture(params=BACKENDS)
def backend(request):
    backend = request.getfixturevalue(request.param)
    yield backend
    backend.tracker.close()


def keys(tracker, *wanted):
    return [ticket.key for ticket in tracker.candidates(*wanted)]


def test_a_ticket_is_listed_as_it_is_read_and_trying_access_changes_nothing(backend):
    key = backend.new("Fix the cart", "It is empty.", ["farm"])
    backend.tracker.check_access()

    ticket = backend.tracker.ticket(key)
    assert (ticket.key, ticket.title, ticket.body, ticket.labels) == (key, "Fix the cart", "It is empty.", ("farm",))
    assert (ticket.status, ticket.type, ticket.assignees) == (backend.tracker.statuses.open, backend.type, ())
    assert backend.tracker.candidates() == [ticket]
    assert backend.tracker.comments(key) == []


def test_more_tickets_and_comments_than_a_page_holds_are_all_read_oldest_first(backend):
    texts = [f"number {number}" for number in range(backend.page_size + 2)]
    made = [backend.new(text) for text in texts]
    for text in texts:
        backend.tracker.comment(made[0], text)

    assert keys(backend.tracker) == made
    assert [comment.text for comment in backend.tracker.comments(made[0])] == texts
    assert backend.tracker.comments(made[0])[0].author == backend.tracker.current_user()


def test_closed_blocked_and_unwanted_tickets_are_no_candidates_unless_open_and_claimed(backend):
    tracker = backend.tracker
    free, blocked, closed = backend.new("free"), backend.new("blocked"), backend.new("closed", "", ["wf:ship"])
    claimed, working = backend.new("claimed", "", ["wf:ship"]), backend.new("working", "", ["wf:ship"])
    backend.block(blocked, free)
    backend.block(claimed, free)
    tracker.set_status(closed, tracker.statuses.done)
    tracker.set_status(working, tracker.statuses.working)

    assert keys(tracker) == [free, claimed, working]
    assert keys(tracker, lambda ticket: ticket.title != "free" and not ticket.labels) == [claimed, working]


def test_each_status_follows_any_other_in_any_letter_case_and_twice_is_once(backend):
    tracker, names, key = backend.tracker, backend.tracker.statuses, backend.new("a ticket", "", ["farm"])

    for status in (names.working, names.working, "deferred", names.done, names.done, names.working, names.open):
        tracker.set_status(key, status.upper())
        assert tracker.ticket(key).status.casefold() == status.casefold()
    assert tracker.ticket(key).labels == ("farm",)
    assert tracker.objections([names.open, names.working, names.done], [tracker.current_user()]) == []


def test_labels_are_made_as_needed_and_leave_the_others_alone(backend):
    key, odd = backend.new("a ticket", "", ["theirs", "old"]), '--needs, "review"'

    for _ in range(2):
        backend.tracker.label(key, add=["wf:ship", odd], remove=["old", "never there"])
    backend.tracker.label(key, add=[], remove=[])

    assert sorted(backend.tracker.ticket(key).labels) == [odd.replace(" ", backend.space), "theirs", "wf:ship"]


def test_a_ticket_that_is_assigned_to_farm_shows_its_current_user(backend):
    key = backend.new("a ticket")
    backend.tracker.assign(key, backend.tracker.current_user())

    assert backend.tracker.ticket(key).assignees == (backend.tracker.current_user(),)


def test_a_mailbox_is_found_again_when_closed_inherits_no_label_and_is_no_candidate(backend):
    tracker, key = backend.tracker, backend.new("a ticket", "", ["farm"])
    if not tracker.has_mailboxes:
        assert tracker.mailboxes(key) == {}
        with pytest.raises(Refused):
            tracker.add_mailbox(key, "title", "", "wf:ship")
        return
    made = {title: tracker.add_mailbox(key, title, "-old\0", "wf:ship") for title in (f"{key}:build", "--all")}
    tracker.set_status(made["--all"], tracker.statuses.done)
    tracker.set_description(made["--all"], "new")
    tracker.comment(made["--all"], "for the mailbox")

    assert tracker.mailboxes(key) == made
    assert (tracker.ticket(made["--all"]).body, tracker.ticket(made["--all"]).labels) == ("new", ("wf:ship",))
    assert keys(tracker) == [key]
    assert (len(tracker.comments(made["--all"])), tracker.comments(key)) == (1, [])


def test_hostile_text_stays_text_but_for_nul(backend):
    for title, body in HOSTILE.items():
        body = body[-backend.longest :].strip()
        key, clean = backend.new(title, body), body.replace("\0", "\ufffd")
        ticket = backend.tracker.ticket(key)
        backend.tracker.comment(key, body)
        backend.tracker.set_description(key, body + ".")

        assert (ticket.title, ticket.body) == (title.replace("\0", "\ufffd"), clean)
        assert [comment.text for comment in backend.tracker.comments(key)] == [clean]
        assert backend.tracker.ticket(key).body == clean + "."
    assert [ticket.status for ticket in backend.tracker.candidates()] == [backend.tracker.statuses.open] * len(HOSTILE)


def test_a_key_of_no_ticket_is_refused_and_touches_no_other(backend):
    tracker, key = backend.tracker, backend.new("a ticket")
    before = tracker.ticket(key)

    for wrong in (backend.missing, "", "--all", f"{key}/comments", f"{key}\0"):
        for method, *arguments in (
            (tracker.ticket,),
            (tracker.comments,),
            (tracker.comment, "text"),
            (tracker.set_status, tracker.statuses.working),
            (tracker.label, ["new"], []),
        ):
            with pytest.raises(Refused):
                method(wrong, *arguments)
    assert (tracker.ticket(key), tracker.comments(key)) == (before, [])


def test_writes_from_several_threads_at_once_all_hold(backend):
    made = [backend.new("one"), backend.new("two")]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key, label: backend.tracker.label(key, [label, "both"], []), made * 2, "aabb"))

    assert [sorted(backend.tracker.ticket(key).labels) for key in made] == [["a", "b", "both"]] * 2
