"""Which adapters a coordinator has, and what one repository that it cannot connect means for the others."""

import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from farm.adapters.trackers.tracker import TrackerError
from farm.coordinator.journal import repositories
from farm.coordinator.journal.database import migrate, open_database
from farm.server.routes.repositories import Repositories
from farm.tickets.repositories import Wanted, row_for
from farm.tickets.sync.connections import Trackers
from farm.tickets.sync.inbox import WebhookIntake
from farm.tickets.sync.poll_log import PollLog
from farm.tickets.sync.pull_request_poller import PullRequestPoller

PROGRAM = "from farm.core import startup; startup.begin(); import sys, farm.server.api_process; print(*sys.modules)"


def test_a_coordinator_starts_without_the_adapter_of_any_tracker_or_forge():
    loaded = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()

    names = {"beads", "gitea", "github", "jira", "linear"}
    of_one = [it for it in loaded if it.startswith("farm.adapters.") and names.intersection(it.split("."))]
    # Linear's kind is for the routes of its OAuth app.
    assert sorted(of_one) == ["farm.adapters.trackers.linear", "farm.adapters.trackers.linear.kind"]


def test_a_repository_whose_server_is_no_longer_named_is_listed_and_keeps_no_other_from_hearing(
    new_database, monkeypatch
):
    database = open_database(new_database())
    monkeypatch.setenv("FARM_JIRA_URL", "https://jira.example.com")
    monkeypatch.setenv("FARM_LINEAR_WEBHOOK_SECRET", "a-secret")
    wanted = {
        "api": Wanted(url="/srv/api.git", tracker="jira", settings={"project": "SHOP", "component": "api"}),
        "web": Wanted(url="git@github.com:team/web.git", tracker="linear", settings={"teams": "ENG,OPS"}),
    }
    with database.connect() as connection:
        migrate(connection)
        for name, it in wanted.items():
            repositories.add_unless_taken(connection, row_for(name, it, None))
    monkeypatch.delenv("FARM_JIRA_URL")

    trackers = Trackers(database)
    services = Mock(database=database)
    assert [it.repo.name for it in WebhookIntake(database, trackers).targets("linear")] == ["web"]
    with pytest.raises(TrackerError, match=r"api relied on .* or say where jira is"):
        trackers.of("api")
    watched = SimpleNamespace(is_watched=True, terms=SimpleNamespace(repo="api"), pull_wait=None, pull=None)
    log = PollLog(services, "polls")
    PullRequestPoller(SimpleNamespace(all=lambda: [watched]), trackers, None, log).poll("api")
    assert "its pull requests: api relied on" in log.failures()["api"]
    listed = Repositories(None, database).listed(None)
    assert [(it.project, it.forge) for it in listed] == [("SHOP/api", None), ("ENG,OPS", "github")]
    database.dispose()
