import logging
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import partial

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job, JobFailed
from farm.coordinator.jobs.runner import JobRunner
from farm.coordinator.journal import queries
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.writer import Writer
from farm.coordinator.notices import RETRIES, NoticeSender
from farm.core.model.flow import CommandStep, Flow
from farm.core.model.run_journal import RunStarted
from farm.engine.transitions import replay
from farm.server.routes.doctor import check_outbox
from tests.support.cluster import reserve_port
from tests.support.receiver import DRIP, SECRET, Receiver
from tests.support.waiting import wait_for


class Box:
    def __init__(self, database, writer, stack):
        self.database, self.writer, self._stack = database, writer, stack

    def put(self, *keys, lane="notices", kind="notice"):
        outbox.enqueue(self.writer.connection, [Job(kind, lane, key, {"n": key}) for key in keys])

    def deliver(self, **handlers):
        runner = JobRunner(self.database)
        for kind, handler in handlers.items():
            runner.handle(kind, handler, RETRIES)
        self._stack.enter_context(runner.term())

    def sql(self, statement):
        return self.writer.connection.execute(text(statement))

    def keys(self, condition="true"):
        return list(self.sql(f"SELECT key FROM farm_outbox WHERE {condition} ORDER BY position").scalars())

    def emptied(self):
        wait_for(lambda: not self.keys("settled_at IS NULL"), "the outbox to empty")

    def findings(self, notifies=True):
        return [(it.status, it.detail) for it in check_outbox(self.writer.connection, notifies=notifies)]


@pytest.fixture
def box(new_database):
    database = open_database(new_database(migrated=True))
    with ExitStack() as stack:
        stack.callback(database.dispose)
        writer = Writer.try_to_lead(database, 600_000)
        stack.callback(writer.close)
        yield Box(database, writer, stack)


def test_a_job_is_committed_with_its_entries_or_not_at_all(box):
    start = RunStarted(at=1, flow=Flow(name="f", steps=(CommandStep(id="a", command="true"),)), started_by="me")
    run = replay("a" * 12, [start])

    def commit(key):
        enqueue = partial(outbox.enqueue, jobs=[Job("notice", "notices", key, None)])
        box.writer.commit([enqueue, lambda connection: queries.RUNS.append(connection, [(run, 0, start)], [run])])

    commit("kept")
    with pytest.raises(DBAPIError):
        commit("lost")

    with box.database.connect() as other:
        assert list(other.scalars(text("SELECT key FROM farm_outbox"))) == ["kept"]


def test_a_lane_keeps_its_order_through_failures_and_a_key_is_sent_once(box):
    with Receiver((500, {}, ""), (200, {}, ""), (429, {"Retry-After": "2"}, "")) as receiver:
        box.put("a", "b", "a", "c")
        box.deliver(notice=NoticeSender(receiver.url))
        box.emptied()
        box.put("b", "d")
        box.emptied()

    posts = receiver.posts
    assert [(it.key, it.body["n"]) for it in posts] == [(key, key) for key in "aabbcd"]
    assert posts[1].at - posts[0].at >= 1
    assert posts[3].at - posts[2].at >= 2
    assert [status for status, _ in box.findings()] == ["ok"]


@pytest.mark.slow
def test_a_receiver_that_hangs_or_is_down_delays_only_its_own_lane(box):
    with Receiver(DRIP) as slow, Receiver() as quick, reserve_port() as closed:
        box.put("s1", "s2", lane="slow", kind="slow")
        box.put("d1", "d2", lane="down", kind="down")
        down = NoticeSender(f"http://127.0.0.1:{closed.getsockname()[1]}/{SECRET}")
        box.deliver(slow=NoticeSender(slow.url, seconds=600), down=down, notice=NoticeSender(quick.url))
        slow.awaits(1)
        wait_for(lambda: box.keys("error IS NOT NULL") == ["d1"])

        box.put("q1", "q2")

        wait_for(lambda: box.keys("settled_at IS NOT NULL") == ["q1", "q2"])
        assert [it.key for it in slow.posts] == ["s1"]
        box.sql("UPDATE farm_outbox SET created_at = now() - interval '1 hour'")
        (down_status, down_detail), (slow_status, slow_detail) = box.findings()
        assert (down_status, slow_status) == ("warning", "warning")
        assert down_detail.startswith("down: 2 waiting")
        assert "cannot connect" in down_detail
        assert slow_detail.startswith("slow: 2 waiting, for up to 3,6")


def test_a_refusal_or_a_day_of_failures_gives_a_job_up_and_the_doctor_says_so_until_the_next_delivery(box):
    with Receiver((503, {}, ""), (410, {}, "channel_is_archived")) as receiver:
        box.put("old")
        box.sql("UPDATE farm_outbox SET created_at = now() - interval '25 hours'")
        box.put("refused")
        box.deliver(notice=NoticeSender(receiver.url))
        box.emptied()
        assert box.findings() == [("broken", "notices: 2 given up; it answered 410 Gone (channel_is_archived)")]

        box.put("fine")
        box.emptied()

    assert [it.key for it in receiver.posts] == ["old", "refused", "fine"]
    assert [status for status, _ in box.findings()] == ["ok"]


def test_pruning_spares_what_is_recent_and_what_can_still_be_sent(box):
    box.put("settled", "waiting", "recent")
    box.put("orphan", kind="gone", lane="gone")
    box.sql("UPDATE farm_outbox SET created_at = now() - interval '8 days', due_at = now() + interval '1 hour'")
    box.sql("UPDATE farm_outbox SET settled_at = created_at WHERE key = 'settled'")
    box.sql("UPDATE farm_outbox SET settled_at = now() WHERE key = 'recent'")

    box.deliver(notice=print)

    wait_for(lambda: box.keys() == ["waiting", "recent"], "the pruning")
    assert box.findings(notifies=False)[0][0] == "warning"


def test_a_handler_that_breaks_is_tried_again_and_its_words_are_not_kept(box):
    def broken(_):
        raise ValueError(SECRET)

    box.put("a")
    box.deliver(notice=broken)

    wait_for(lambda: box.keys("failures > 0 AND settled_at IS NULL"))
    assert box.sql("SELECT error FROM farm_outbox").scalar() == "it could not be sent (ValueError)"


@pytest.mark.parametrize(
    ("reply", "cause", "permanent"),
    [
        ((307, {"Location": "/elsewhere"}, ""), "307 Temporary Redirect, and redirects are not followed", True),
        ((404, {}, f"Cannot POST /services/{SECRET}"), "404 Not Found", True),
        ((403, {}, "secret_in_the_path"), "403 Forbidden", True),
        ((408, {"Retry-After": "1e999"}, ""), "408 Request Timeout", False),
        ((502, {"Retry-After": "soon"}, "x" * 1_000_000), "502 Bad Gateway", False),
    ],
    ids=["redirect", "quotes the path", "quotes a part", "endless wait", "long reply"],
)
def test_a_reply_is_judged_by_its_status_and_never_gives_the_url_away(reply, cause, permanent, caplog):
    caplog.set_level(logging.DEBUG)
    with Receiver(reply) as receiver, pytest.raises(JobFailed) as failure:
        NoticeSender(receiver.url)(Job("notice", "notices", "k", {}))

    assert (str(failure.value), failure.value.permanent) == (f"it answered {cause}", permanent)
    assert len(receiver.posts) == 1
    assert SECRET not in caplog.text


def test_a_dripping_reply_meets_the_time_limit_and_retry_after_may_be_a_date():
    later = format_datetime(datetime.now(UTC) + timedelta(minutes=30), usegmt=True)
    job = Job("notice", "notices", "k", {})
    with Receiver((503, {"Retry-After": later}, ""), DRIP) as receiver:
        with pytest.raises(JobFailed) as failure:
            NoticeSender(receiver.url)(job)
        with pytest.raises(JobFailed, match=r"no answer in 0\.5 s"):
            NoticeSender(receiver.url, seconds=0.5)(job)

    assert timedelta(minutes=20) < failure.value.retry_after <= timedelta(minutes=30)
