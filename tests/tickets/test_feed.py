"""The operator's feed: what it says of a walk, and that a follower misses none of it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from farm.coordinator.journal.database import open_database
from farm.core import limits
from farm.core.model.ticket import NodeReport, Summary
from farm.server.routes.feed import Feed
from farm.tickets.rules import events
from farm.tickets.rules.feed import FeedEvent, feed_event
from farm.tickets.rules.jobs import BRANCH_JOB, TRACKER_JOB
from farm.tickets.rules.state import Walk
from farm.tickets.store import feed
from tests.support.waiting import wait_for
from tests.support.walking import Walker, terms, work


def feed_of(walker):
    replayed = ((Walk.replay("walk", walker.journal[: at + 1]), it) for at, it in enumerate(walker.journal))
    return [event for walk, entry in replayed if (event := feed_event(walk, entry))]


def event(summary, kind="ticket.started", **fields):
    return FeedEvent(at=0, kind=kind, summary=summary, **fields)


@pytest.fixture
def database(new_database):
    engine = open_database(new_database(migrated=True))
    yield engine
    engine.dispose()


def add(database, *added):
    with database.connect() as connection:
        feed.add(connection, added)


def summaries(page):
    return [it.summary for it in page.events]


def test_a_walk_gives_a_line_for_each_turn_and_none_for_its_chores():
    walker = Walker(terms(work("code", ["review"], ["code"]) | work("review", ["end"], ["code"], type="hitl")))
    walker.end("verification_failed", error="make test exited 2")
    walker.end(
        "success", report=NodeReport(status="success", next_step="review", summary=Summary(completed="a\n" * 10**5))
    )
    walker.report("success", "end")
    walker.answer(approved=True)

    lines = feed_of(walker)
    assert [(it.kind, it.node) for it in lines] == [
        ("ticket.started", "start"),
        *[("visit.started", "code"), ("visit.ended", "code")] * 2,
        *[(kind, "review") for kind in ("visit.started", "visit.ended", "person.asked", "person.answered")],
        ("ticket.ended", "end"),
    ]
    assert (lines[2].level, lines[2].summary) == ("warn", "code did not pass its checks: make test exited 2")
    assert lines[4].summary.startswith("code reports success; next is review: a a a")
    assert len(lines[4].summary) < 400
    assert [it.run for it in lines if it.kind == "visit.ended"] == [visit.run for visit in walker.walk.visits]


def test_trouble_with_writes_and_what_people_do_are_told():
    walker = Walker(terms(work("code", ["end"], ["code"])), deliver=False)
    walker.tell(events.Failed(walker.first(BRANCH_JOB), "no route to host"))
    walker.tell(events.Done(walker.first(TRACKER_JOB), refusal="no such label"))
    walker.tell(events.Failed(walker.first(TRACKER_JOB), "it is closed", conflict=True))
    walker.tell(events.Done(walker.first(BRANCH_JOB), "1" * 40, taken_in=2))
    walker.tell(events.Tell("a", "ann", "Mind the tests"))
    walker.tell(events.Stop("b", "ann", then="code"))
    walker.tell(events.Stop("c", "ann", "Not now"))

    assert [(it.level, it.summary) for it in feed_of(walker)[1:]] == [
        ("warn", "a request to the git host failed, and is tried again: no route to host"),
        ("warn", "a write was given up: no such label"),
        ("error", "blocked: it is closed"),
        ("info", "took in 2 commits of people's on farm/shop-1"),
        ("info", "ann left a message for the next agent: Mind the tests"),
        ("info", "ann moved it to code"),
        ("info", "ann cancels it: Not now"),
        ("warn", "a write was given up: work on it was stopped"),
        ("warn", "canceled at code. No agent has heard 1 message from ann."),
    ]


def test_filters_and_pages_work_whatever_an_event_holds(database):
    add(database, event("a\0\x1b", ticket="S-1"), event("b", "visit.started", ticket="S-2"))
    add(database, event("c", "visit.ended", ticket="S-1"))
    page = Feed(database).page

    assert summaries(page(None, ticket="s-1")) == ["a\\x00\\x1b", "c"]
    assert summaries(page(None, kind="Visit")) == summaries(page(None, limit=2)) == ["b", "c"]
    assert summaries(page(None, kind="visit.ended")) == ["c"]
    assert summaries(page(None, repo="\0")) == []
    assert summaries(page(None, after=page(None, after=0, limit=2).position)) == ["c"]
    assert summaries(page(None, after=page(None, limit=0).position)) == []


def test_only_the_newest_are_kept_and_a_reader_who_fell_behind_is_told(database):
    add(database, *(event(str(number)) for number in range(limits.FEED_EVENTS + 2)))
    page = Feed(database).page

    assert summaries(page(None, after=0, limit=1)) == ["2"]
    assert [page(None, after=position).gap for position in (1, 2)] == [True, False]


def test_a_reader_does_not_pass_over_an_event_that_commits_late(database):
    page = Feed(database).page
    held_up = text(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    )
    with ThreadPoolExecutor() as pool, database.connect() as watcher, database.connect() as slow:
        slow.execution_options(isolation_level="READ COMMITTED")
        feed.add(slow, [event("slow")])
        quick = pool.submit(add, database, event("quick"))
        wait_for(lambda: quick.done() or watcher.scalar(held_up), "the second writer to finish or to wait")
        first = page(None, after=0)
        slow.commit()
        quick.result()

    assert summaries(first) + summaries(page(None, after=first.position)) == ["slow", "quick"]


@pytest.mark.slow
def test_a_follower_outlasts_a_restart_and_prints_each_event_once(cluster):
    cluster.start_coordinator()
    database = open_database(cluster.database_url)
    add(database, event("too old"), event("before"))
    follower = cluster.start("feed", "-f", "--limit", "1", "--json")
    lines = [follower.stdout.readline()]

    cluster.kill_coordinator()
    assert "still waiting" in follower.stderr.readline()
    add(database, event("during"), event("also during"))
    cluster.start_coordinator()
    add(database, event("after"))
    database.dispose()

    lines += [follower.stdout.readline() for _ in range(3)]
    assert [json.loads(line)["summary"] for line in lines] == ["before", "during", "also during", "after"]
