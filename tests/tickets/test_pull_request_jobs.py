"""Opening, looking at and merging a ticket's pull request, on a real Gitea behind a relay that can fail."""

from types import SimpleNamespace

import httpx
import pytest

from farm.adapters.trackers.tracker import TrackerError
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.writer import Writer
from farm.core.errors import FarmError
from farm.core.model.pull_request import PullTerms
from farm.git.merge import merge_commits
from farm.git.store import Store
from farm.tickets.repositories import Wanted, row_for, try_access
from farm.tickets.rules.jobs import MergePull, OpenPull, WalkJob
from farm.tickets.sync.connections import ConnectedRepo
from farm.tickets.sync.landings import Landings
from farm.tickets.sync.pull_requests import PullRequests
from tests.support.gitea import USER, WRITER, gitea
from tests.support.http_relay import HttpRelay
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("gitea")

BRANCH = "farm/shop-1"
OPEN = OpenPull(title="WIP: closes #1", body="Text")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Its tickets are in the built-in tracker."""
    project = gitea().new_repository({"README.md": "A shop.\n"}, private=False)
    project.let_write(WRITER)
    with HttpRelay(gitea().url) as relay:
        gitea().admit(monkeypatch, relay)
        settings = {"forge": "gitea", "forge.serverUrl": relay.url, "forge.repository": f"{USER}/{project.name}"}
        row = {"name": "shop", "url": project.url, "tracker": "local", "settings": settings, "cli": None, "base": None}
        repo = ConnectedRepo(None, row)
        store, trackers = Store(tmp_path), SimpleNamespace(of=lambda _: repo)
        pulls = PullRequests(store, trackers, Landings(store, None, trackers))
        about = {"walk": "walk", "number": 1, "repo": "shop", "ticket": "shop-1", "claim": "wf:a", "branch": BRANCH}
        yield SimpleNamespace(
            project=project,
            relay=relay,
            git=store.git,
            do=lambda action: pulls.carry_out(WalkJob(action=action, **about), action),
            look=lambda known: pulls.look(repo, "walk", BRANCH, known, ()),
        )
        repo.close()


def test_adding_a_repository_names_the_forges_settings_and_a_git_url_that_is_not_the_forges(
    new_database, tmp_path, monkeypatch
):
    private, other = (gitea().new_repository({"README.md": "A shop.\n"}, private=it) for it in (True, False))
    gitea().admit(monkeypatch)
    store, database = Store(tmp_path), open_database(new_database())
    Writer.try_to_lead(database, 600_000).close()

    def add(url, **settings):
        return try_access(store, database, row_for("shop", Wanted(url=url, settings=settings), None), must_push=False)

    with pytest.raises(FarmError, match="--set forge=KIND"):
        add(private.url)
    with pytest.raises(FarmError, match=r"--set forge\.repository="):
        add("/srv/shop.git", forge="gitea")
    with pytest.raises(FarmError, match=r"forge\.repository is that of its pull requests"):
        add(private.url, forge="gitea", repository="team/shop")
    assert add(private.url, forge="gitea") == []
    (warning,) = add(private.url, forge="gitea", **{"forge.repository": f"{USER}/{other.name}"})
    assert f"need them in {USER}/{other.name}" in warning
    database.dispose()


def test_one_is_opened_only_for_changes_once_and_not_over_a_persons_closing(shop):
    assert "has no changes" in shop.do(OPEN).refusal
    shop.project.ask("POST", "/branches", new_branch_name=BRANCH)
    assert "has no changes" in shop.do(OPEN).refusal
    commit = shop.project.commit({"a.txt": "One.\n"}, BRANCH)
    shop.relay.lose_reply_to = "/pulls"
    with pytest.raises(TrackerError):
        shop.do(OPEN)

    pull = shop.do(OPEN).pull

    assert [it["title"] for it in shop.project.ask("GET", "/pulls?state=all")] == ["closes - #1"]
    assert (pull.head, pull.draft) == (commit, False)
    shop.project.ask("PATCH", f"/pulls/{pull.number}", state="closed")
    assert shop.do(OPEN.model_copy(update={"number": pull.number})).pull.state == "closed"
    assert shop.do(OPEN).pull.number != pull.number


def test_a_forge_that_lags_shows_nothing_and_a_merge_looks_again_and_is_made_once(shop):
    project, old = shop.project, shop.project.commit({"a.txt": "One.\n"}, new_branch=BRANCH)
    first = shop.do(OPEN).pull
    project.report(old, "ci", "failure")
    shop.relay.stale = f"/pulls/{first.number}"
    assert [it.state for it in shop.look(first).checks] == ["failed"]
    new = project.commit({"b.txt": "Two.\n"}, BRANCH)
    assert shop.look(shop.do(OPEN).pull) is None
    shop.relay.stale = None
    wait_for(lambda: (it := shop.look(first)) and it.pull.head == new, "the forge to see the push")

    merge = MergePull(number=first.number, commit=new, terms=PullTerms(merge=True))
    project.report(new, "ci", "success")
    assert "has moved on" in shop.do(merge.model_copy(update={"commit": old})).refusal
    assert "a person to approve" in shop.do(merge).refusal
    approval = project.review(first.number, WRITER, new, True)
    assert "a person to approve" in shop.do(merge).refusal
    merge = merge.model_copy(update={"approvals": (str(approval),)})
    wait_for(lambda: project.ask("GET", f"/pulls/{first.number}")["mergeable"], "the forge to compare")
    assert shop.do(merge).landing == "base_moved"  # no tree has been tested
    merge = merge.model_copy(update={"tree": merge_commits(shop.git, new, new)[0]})
    shop.relay.lose_reply_to = "/merge"
    with pytest.raises(TrackerError):
        shop.do(merge)

    assert shop.do(merge).pull.state == "merged"
    assert shop.do(OPEN.model_copy(update={"number": first.number})).pull.state == "merged"
    assert sum(request.endswith("/merge") for request in shop.relay.requests) == 1


def test_one_that_is_read_in_the_middle_of_its_merge_is_not_taken_for_closed(shop, monkeypatch):
    shop.project.commit({"a.txt": "One.\n"}, new_branch=BRANCH)
    pull = shop.do(OPEN).pull
    path, request, merged = f"/pulls/{pull.number}", shop.relay.client.request, [False, True]

    def merging(method, url, **options):
        reply = request(method, url, **options)
        if url.endswith(path):
            return httpx.Response(200, json=reply.json() | {"state": "closed", "merged": merged.pop(0)})
        return reply

    monkeypatch.setattr(shop.relay.client, "request", merging)

    assert shop.look(pull).pull.state == "merged"


def test_an_objection_stands_when_its_author_is_asked_for_another_review(shop):
    commit = shop.project.commit({"a.txt": "One.\n"}, new_branch=BRANCH)
    pull = shop.do(OPEN).pull
    shop.project.review(pull.number, WRITER, commit, False, "Not yet.")

    shop.project.ask("POST", f"/pulls/{pull.number}/requested_reviewers", reviewers=[WRITER])

    assert [(it.by, it.approves) for it in shop.look(pull).reviews] == [(WRITER, False)]


def test_a_failed_job_of_giteas_own_actions_comes_with_its_log(shop):
    steps = "name: ci\non: push\njobs: {unit: {runs-on: any, steps: [{run: make test}]}}\n"
    shop.project.commit({".gitea/workflows/ci.yaml": steps}, new_branch=BRANCH)
    pull = shop.do(OPEN).pull
    shop.project.fail_a_job("make test", "2 + 3 is not 6")
    wait_for(lambda: [it for it in shop.look(pull).checks if it.state != "pending"], "the job's status")

    (check,) = shop.look(pull).checks

    assert (check.state, check.output.splitlines()[1:]) == ("failed", ["make test", "2 + 3 is not 6"])
    assert (check.url.startswith("http://"), sum(it.endswith("/logs") for it in shop.relay.requests)) == (True, 1)
