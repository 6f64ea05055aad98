"""Tickets on a real Gitea, while the tracker fails and while the database is lost."""

import subprocess

import psycopg
import pytest

from tests.support.gitea import USER, gitea
from tests.support.http_relay import HttpRelay
from tests.support.intake import STRAIGHT, Shop
from tests.support.waiting import wait_for


@pytest.fixture
def relay():
    with HttpRelay(gitea().url) as relay:
        yield relay


@pytest.fixture
def project():
    return gitea().new_repository()


@pytest.fixture
def shop(cluster, relay, project, monkeypatch):
    gitea().admit(monkeypatch, relay)
    cluster.start_coordinator()
    with Shop(cluster, tracker="gitea", serverUrl=relay.url, repository=f"{USER}/{project.name}") as shop:
        yield shop


def new_issue(shop, project, *labels):
    return f"{shop.name}-{project.new_issue('Mend it', labels=labels or ['farm'])}"


def waiting_rows(shop):
    return shop.sql(
        "SELECT key, payload FROM farm_outbox WHERE settled_at IS NULL AND kind = 'ticket' ORDER BY position"
    )


def test_a_tracker_that_is_down_delays_its_own_writes_and_nothing_else(cluster, relay, project, shop):
    cluster.start_workers("w1")
    shop.add()
    shop.at_work(key := new_issue(shop, project))

    relay.down = True
    shop.release()

    assert shop.reaches(key, status="succeeded")["chores"]
    assert subprocess.check_output(["git", "-C", shop.url, "show", f"farm/{key}:work.txt"]) == b"done\n"
    with Shop(cluster) as other:
        other.add(STRAIGHT)
        other.ended(other.new())
    wait_for(lambda: shop.feed("poll.failed") and shop.sql("SELECT 1 FROM farm_outbox WHERE failures > 1"))
    assert shop.name in shop.ask("GET", "/workflows")[0]["poll_errors"]
    assert [it for it in shop.ask("GET", "/doctor")["findings"] if f"the tracker of {shop.name}: " in it["detail"]]
    assert (project.issue(1)["state"], project.comments(1)) == ("open", [])

    shop.sql("UPDATE farm_outbox SET due_at = now() + '1 hour' WHERE failures > 0")
    relay.lose_reply_to, relay.down = "/comments", False

    shop.ended(key)
    assert relay.lose_reply_to is None
    assert (project.issue(1)["state"], len(project.comments(1))) == ("closed", 1)
    assert [len(shop.feed(kind)) for kind in ("poll.failed", "poll.recovered")] == [1, 1]


def test_a_listing_that_is_late_starts_no_second_walk_and_no_ticket_that_has_been_closed(relay, project, shop):
    closed, walked = new_issue(shop, project), new_issue(shop, project)
    relay.stale = "/issues?"
    shop.add(STRAIGHT, filters={"labels": ["none"]})
    wait_for(lambda: relay.kept)
    project.ask("PATCH", "/issues/1", state="closed")
    shop.add(STRAIGHT)
    shop.ended(walked)
    relay.requests.clear()
    wait_for(lambda: sum("/issues?" in it for it in relay.requests) >= 3, "more polls")
    assert closed not in shop.walks()
    assert len(shop.entries(walked, "walk.started")) == 1


def test_the_tables_come_back_from_the_journal_and_the_tickets_from_their_branches(
    cluster, relay, project, shop, shared_postgres
):
    cluster.start_workers("w1")
    shop.add()
    shop.at_work(key := new_issue(shop, project))
    relay.down = True
    shop.release(key)
    shop.reaches(key, status="succeeded")
    cluster.kill_coordinator()
    index, waiting = shop.walks(), waiting_rows(shop)
    shop.sql("TRUNCATE farm_walks, farm_outbox")

    cluster.start_coordinator()

    assert (shop.walks(), waiting_rows(shop)) == (index, waiting)
    assert len(waiting) >= 2

    cluster.kill_coordinator()
    name = shop.sql("SELECT current_database() AS name")[0]["name"]
    with psycopg.connect(shared_postgres.url, autocommit=True) as postgres:
        postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")
        postgres.execute(f"CREATE DATABASE {name}")
    relay.down = False
    canceled = new_issue(shop, project, f"wf:{shop.name}")
    project.ask(
        "POST", "/issues/2/comments", body=f"Run canceled\n\n<!-- {shop.name}/{shop.name}/{canceled}:cancellation -->"
    )
    cluster.start_coordinator()
    shop.register()
    shop.add()
    assert "`farm ticket recover`" in wait_for(lambda: shop.feed("ticket.skipped", key))[0]

    planned = cluster.json("ticket", "recover", "--dry-run")
    assert [(it["key"], it["outcome"]) for it in planned] == [(key, "recoverable"), (canceled, "skipped")]
    assert not shop.walks()
    assert f"recovered  on farm/{key}" in cluster.command("ticket", "recover").stdout

    shop.ended(key)
    assert subprocess.check_output(["git", "-C", shop.url, "show", f"farm/{key}:work.txt"]) == b"done\ndone\n"
    assert project.issue(1)["state"] == "closed"
    assert [it["outcome"] for it in shop.ask("POST", "/recovery")] == ["skipped"]
    assert list(shop.walks()) == [key]
