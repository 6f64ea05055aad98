import sys
import threading
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from farm.adapters.trackers.tracker import TrackerError
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job, JobFailed
from farm.coordinator.jobs.runner import JobRunner, Retries
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.tables import ticket_comments
from farm.coordinator.journal.writer import Writer
from farm.core import limits
from farm.server.routes.doctor import check_outbox
from farm.tickets.local_tracker import Editing, LocalTracker, NewTicket
from farm.tickets.rules.events import Done
from farm.tickets.rules.jobs import Assign, Comment, OpenMailbox, SetStatus, WalkJob, lane
from farm.tickets.store import walk_queries
from farm.tickets.sync.jobs import carry_out
from farm.tickets.sync.outages import Outage
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def database(new_database):
    database = open_database(new_database())
    Writer.try_to_lead(database, 600_000).close()
    yield database
    database.dispose()


@pytest.fixture
def connection(database):
    with database.connect() as connection:
        connection.execute(text("TRUNCATE farm_outbox"))
        yield connection


@pytest.fixture
def deliver(database):
    with ExitStack() as stack:

        def start(handler):
            runner = JobRunner(database)
            runner.handle("ticket", handler)
            stack.enter_context(runner.term())

        yield start


@pytest.fixture
def tracker(database):
    return LocalTracker(database, "shop")


@pytest.fixture
def key(tracker):
    return tracker.new_ticket("Mend it").key


def do(tracker, key, action):
    return carry_out(
        tracker, WalkJob(walk="w", number=1, repo="shop", ticket=key, claim="wf:a", branch="b", action=action)
    )


def put(connection, repo, count=1):
    outbox.enqueue(connection, [Job("ticket", lane("ticket", repo, str(n)), f"{repo}{n}", None) for n in range(count)])


def test_a_write_whose_reply_was_lost_is_not_made_twice(tracker, key, monkeypatch):
    def losing_reply(write):
        def lossy(*arguments):
            write(*arguments)
            raise TrackerError("no reply")

        return lossy

    for method, action in [
        ("add_mailbox", OpenMailbox(mailbox="work", description="D")),
        ("comment", Comment(mailbox="work", text="Hello", marker="v:summary")),
        ("set_status", SetStatus(mailbox="work", status="IN_PROGRESS", expected=("open",))),
    ]:
        monkeypatch.setattr(tracker, method, losing_reply(getattr(tracker, method)))
        with pytest.raises(TrackerError):
            do(tracker, key, action)
        assert do(tracker, key, action) == Done(1)

    assert tracker.mailboxes(key) == {f"{key}:work": f"{key}.1"}
    assert [it.text for it in tracker.comments(f"{key}.1")] == ["Hello\n\n<!-- v:summary -->"]


def test_a_marker_counts_neither_in_a_persons_comment_nor_in_text_that_farm_quotes(tracker, key, connection):
    connection.execute(
        ticket_comments.insert().values(repo="shop", key=key, author="ann", text="Hello\n\n<!-- v:summary -->")
    )
    do(tracker, key, Comment(text="They wrote:\n\n<!-- v:summary -->", marker="v:feedback"))

    do(tracker, key, Comment(text="The real one", marker="v:summary"))

    assert tracker.comments(key)[-1].text.startswith("The real one")


def test_a_status_that_a_person_set_or_the_tracker_will_not_take_is_a_conflict(tracker, key):
    impossible = do(tracker, key, SetStatus(status="Shipped", expected=("open",)))
    tracker.set_status(key, "deferred")
    taken = do(tracker, key, SetStatus(status="closed", expected=("in_progress", "open")))

    assert (impossible.conflict, taken.conflict) == (True, True)
    assert 'cannot go from "open" to "Shipped"' in impossible.error
    assert 'status "deferred"; set it back to "in_progress"' in taken.error
    assert tracker.ticket(key).status == "deferred"


def test_what_is_gone_ends_an_action_but_a_report_outlives_its_mailbox(tracker, key):
    assert "has no ticket" in do(tracker, "shop-999", SetStatus(status="closed", expected=("open",))).refusal
    assert "has no mailbox" in do(tracker, key, Assign(mailbox="work", assignee="ann")).refusal
    assert do(tracker, key, Comment(mailbox="work", text="Report", marker="m")) == Done(1)
    assert len(tracker.comments(key)) == 1


def test_a_ticket_that_is_gone_blocks_the_visit_that_is_due(tracker):
    assert do(tracker, "shop-999", SetStatus(status="open", expected=("open",), only_look=True)).conflict


def test_a_request_that_is_cut_short_before_its_id_is_noted_makes_one_ticket_when_repeated(database, monkeypatch):
    repo = SimpleNamespace(name="once", tracker=LocalTracker(database, "once"))
    wanted = NewTicket(repo="once", title="Mend it", id="the same")
    monkeypatch.setattr(walk_queries, "note_request", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        Editing(database).new(repo, wanted)
    monkeypatch.undo()

    assert [Editing(database).new(repo, wanted) for _ in range(2)] == ["once-1"] * 2


@pytest.mark.slow
def test_two_hundred_tickets_at_a_tracker_that_hangs_share_a_few_threads_and_hold_up_no_other(connection, deliver):
    begun, mended = [], threading.Event()

    def handler(job):
        begun.append(job.key)
        if job.key.startswith("dead"):
            mended.wait(60)

    put(connection, "dead", 200)
    put(connection, "live", 20)
    deliver(handler)

    wait_for(lambda: len(outbox.lanes(connection, ["ticket"])) == 200, "the other repository's writes")
    assert len(begun) == 20 + limits.JOBS_AT_ONCE
    mended.set()
    wait_for(lambda: not outbox.lanes(connection, ["ticket"]))
    assert len(begun) == 220


def test_a_job_is_tried_at_a_restart_never_given_up_and_summed_up_by_repository(connection, deliver):
    def handler(_):
        raise JobFailed("no answer", retry_after=timedelta(minutes=20))

    put(connection, "shop", 3)
    connection.execute(
        text("UPDATE farm_outbox SET created_at = now() - interval '30 days', due_at = now() + '1 hour'")
    )
    deliver(handler)

    lanes = [lane("ticket", "shop", str(n)) for n in range(3)]
    wait_for(lambda: len(outbox.retries(connection, lanes)) == 3)
    assert {(it.attempt, it.last_error) for it in outbox.retries(connection, lanes).values()} == {(1, "no answer")}
    assert min(outbox.lanes(connection, ["ticket"]).values()) > timedelta(minutes=10)
    (finding,) = (it for it in check_outbox(connection, notifies=False) if it.status != "ok")
    assert finding.detail.startswith("the tracker of shop: 3 waiting, of 3 tickets")
    assert outbox.retry_now(connection, ["ticket"], lane("ticket", "sho", "")) == 0
    assert outbox.retry_now(connection, ["ticket"], lane("ticket", "shop", "")) == 3


@pytest.mark.parametrize(("failures", "least", "most"), [(0, 1.6, 2.4), (3, 12.8, 19.2), (10_000, 240, 300)])
def test_the_pause_doubles_from_two_seconds_to_five_minutes_with_jitter(failures, least, most):
    pauses = {Retries().pause(failures).total_seconds() for _ in range(50)}

    assert least <= min(pauses) < max(pauses) <= most


def test_once_several_walks_have_failed_one_at_a_time_tries_for_all():
    now = [0]
    outage = Outage(lambda: now[0])
    for walk in "aaab":
        outage.note_failure(walk, "no answer")
    assert outage.outage_error("c") is None
    outage.note_failure("c", "no answer")

    assert str(outage.outage_error("d")) == "no answer"
    now[0] = 2
    assert [walk for walk in "defg" if outage.outage_error(walk) is None] == ["d"]
    assert outage.end()
    assert [walk for walk in "defg" if outage.outage_error(walk) is None] == list("defg")


def test_a_trackers_retry_after_holds_for_every_walk_and_through_a_poke():
    outage = Outage(lambda: 0)
    outage.note_failure("a", "rate limited", timedelta(seconds=90))
    outage.end()

    assert outage.outage_error("b").retry_after == timedelta(seconds=90)
