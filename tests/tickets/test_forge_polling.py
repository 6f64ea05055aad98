"""What the polls of pull requests cost, counted on the stand-in for GitHub, and what `workflow add` says of a forge."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from farm.adapters.forges.github.api import login_at
from farm.core.errors import BadInput
from farm.core.model.pull_request import Proposal, PullStatus
from farm.tickets import catalog
from farm.tickets.format.load import load_workflow
from farm.tickets.rules.pull_state import Awaited, PullState
from farm.tickets.sync import pull_request_poller
from farm.tickets.sync.connections import ConnectedRepo
from farm.tickets.sync.inbox import _commits_in
from farm.tickets.sync.pull_request_poller import PullRequestPoller
from farm.tickets.sync.pull_requests import PullRequests
from tests.support.github import TOKEN, WRITER, GitHub

HOUR_MS = 3_600_000
WORKFLOW = """
name: ship
repos: [shop]
cli: claude
budget: $1/run
taskConfig: {filters: {labels: [farm]}}
nodes:
  start: {onSuccess: [{target: implement}]}
  implement: {type: agent, description: Do it., onSuccess: [{target: pr}], onFailure: [{target: implement}]}
  pr: {type: pullRequest, onSuccess: [{target: end}], onFailure: [{target: implement}], TERMS}
  end: {}
"""


@pytest.fixture
def github(monkeypatch):
    with GitHub() as server:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", server.url)
        row = {"name": "shop", "url": server.git_url, "tracker": "github", "settings": {}, "cli": None, "base": None}
        server.repo = ConnectedRepo(None, row)
        server.trackers = SimpleNamespace(of=lambda _: server.repo)
        yield server
        server.repo.close()
    login_at.cache_clear()


class Polls:
    """Of pull requests that have waited for a review for two hours."""

    def __init__(self, github, monkeypatch, count):
        self.github, self.now, self.looked, self.walks = github, 2 * HOUR_MS, [], {}
        for id in map(str, range(count)):
            github.push(id, "a.txt")
            pull = github.repo.forge.open(Proposal(branch=id, base="main", title="Mend it", body=""))
            self.walks[id] = SimpleNamespace(
                id=id,
                is_watched=True,
                cannot_land=False,
                terms=SimpleNamespace(repo="shop", branch=id),
                pull=PullState(PullStatus(pull=pull), is_seen=True),
                pull_wait=Awaited("review", "a person"),
                landing=SimpleNamespace(joined=None),
            )
        walks = SimpleNamespace(all=self.walks.values, get=self.walks.get, apply=lambda id, _: self.looked.append(id))
        self.poller = PullRequestPoller(walks, github.trackers, PullRequests(None, github.trackers, None), Mock())
        monkeypatch.setattr(pull_request_poller, "now_ms", lambda: self.now)

    def after(self, seconds):
        """Those that the next poll looks at, and how many requests it makes."""
        asked, self.looked[:] = len(self.github.requests), []
        self.now += seconds * 1000
        self.pause = self.poller.poll("shop")
        return sorted(self.looked), len(self.github.requests) - asked


def test_pull_requests_that_only_wait_cost_one_request_a_poll_and_a_change_is_seen_at_the_next(github, monkeypatch):
    polls = Polls(github, monkeypatch, 6)
    assert len(polls.after(0)[0]) == 6
    spent = github.spent

    assert ([polls.after(15) for _ in range(3)], github.spent) == ([([], 1)] * 3, spent)

    reviewed, checked = (polls.walks[id].pull.status.pull for id in "12")
    github.review(reviewed.number, WRITER, reviewed.head, True)
    assert polls.after(15)[0] == ["1"]
    polls.poller.hear("shop", _commits_in(bytearray(f'{{"check_run":{{"head_sha":"{checked.head}"}}}}'.encode())))
    polls.walks["3"].pull_wait, polls.walks["3"].pull.changed_at = Awaited("checks", "ci"), HOUR_MS // 2
    assert polls.after(1)[0] == ["1", "2", "3"]
    assert polls.after(15)[0] == ["1", "2"]  # in case the forge lags
    assert len(polls.after(600)[0]) == 6


def test_the_first_of_the_landing_queue_is_looked_at_every_few_seconds_and_no_other_with_it(github, monkeypatch):
    polls = Polls(github, monkeypatch, 3)
    polls.after(0)
    assert polls.pause.seconds == 15
    for at, id in enumerate("21"):
        polls.walks[id].landing.joined = SimpleNamespace(at=at, base="main")
    listings = github.count("'sort': 'updated'")

    assert [(polls.after(3)[0], polls.pause.seconds) for _ in range(5)] == [(["2"], 3)] * 5
    assert github.count("'sort': 'updated'") == listings + 1


def test_adding_a_workflow_holds_it_to_the_forges_rules(github, tmp_path):
    def add(terms):
        (file := tmp_path / "ship.yaml").write_text(WORKFLOW.replace("TERMS", terms))
        return catalog.check(load_workflow(file)[0], github.trackers, None)

    github.methods = ["squash", "rebase"]
    with pytest.raises(BadInput, match=r'does not allow "mergeMethod: merge" into main; write "squash" or "rebase"'):
        add("merge: true, mergeMethod: merge")
    (warning,) = add("merge: true")
    assert ("does not require branches to be up to date with main" in warning, "\n" in warning) == (True, False)
    github.protect("ci", strict=True)
    assert add("merge: true, mergeMethod: rebase") == []

    github.rule("update")
    with pytest.raises(BadInput, match="does not let farm's account merge into main"):
        add("merge: true")
    assert add("merge: false") == []
    github.denied = ["POST .*/pulls"]
    with pytest.raises(BadInput, match="permission to write pull requests"):
        add("merge: false")
