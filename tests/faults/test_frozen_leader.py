"""A leader that stops without hanging up, and later wakes."""

import signal
import threading
from tempfile import TemporaryFile

import httpx
import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from farm.client.api import Api
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job
from farm.coordinator.journal.branch_records import PostgresBranchRecords
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.flows import changing
from farm.coordinator.journal.writer import Writer
from farm.coordinator.notices import NoticeSender
from farm.core import protocol
from farm.core.fence import Deposed, behind
from farm.core.settings import Settings
from farm.git.branch_record import BranchRecord
from farm.git.store import Store
from farm.tickets.local_tracker import LocalTracker
from tests.support import github
from tests.support.cluster import TOKEN, answers, reasons, reserve_port
from tests.support.intake import Shop
from tests.support.receiver import Receiver
from tests.support.standin import Answer, StandIn
from tests.support.tokens import ask
from tests.support.waiting import wait_for


@pytest.fixture
def standby(cluster):
    """Call it for the standby's address, once the coordinator leads."""
    with reserve_port() as reservation:

        def start():
            url = f"http://127.0.0.1:{reservation.getsockname()[1]}"
            cluster.launch_coordinator("standby", reservation.getsockname()[1])
            wait_for(lambda: answers(f"{url}/healthz"), "the standby")
            return url

        yield start


@pytest.mark.slow
@pytest.mark.timeout(100)  # before any request's own time limit
def test_workers_and_clients_leave_a_frozen_leader_and_it_drops_what_they_had_sent_it(cluster, standby):
    cluster.start_coordinator()
    both = {"FARM_URL": f"{cluster.url},{standby()}"}
    cluster.start_workers("w1", env=both)
    large = "head -c 8000000 /dev/urandom > large; echo saved"  # more than the sockets hold
    write = cluster.held("write", large, checkout="shared")
    run = cluster.submit([write, {"id": "read", "dependsOn": ["write"], "command": "wc -c < large"}])
    cluster.started("write")
    waiting, following = cluster.start("wait", run, env=both), cluster.start("logs", run, "-f", env=both)
    assert "2 steps" in waiting.stdout.readline()
    api = Api(Settings(url=both["FARM_URL"], token=TOKEN))
    kept, _ = cluster.remote.create_token("kept", "viewer")

    with cluster.frozen(cluster.coordinator), cluster.frozen(cluster.api_process):
        cluster.release("write")
        cluster.command("submit", cluster.write([cluster.marking("new")]), "--wait", env=both)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with pytest.raises(httpx.ReadTimeout):
            httpx.delete(f"{cluster.url}/api/tokens/kept", headers=headers, timeout=0.1, trust_env=False)

        assert (waiting.wait(), "saved" in following.stdout.read(), following.wait()) == (0, True, 0)
        steps = api.status(run).steps
        assert ([reasons(it) for it in steps], steps[1].output["stdout_tail"]) == ([["success"]] * 2, "8000000\n")

    wait_for(lambda: "another coordinator leads" in cluster.log_of("coordinator"), "the old leader to stand by")
    assert ask(cluster, kept, "GET", "/whoami").is_success
    assert (len(cluster.marks("new")), cluster.workers["w1"].poll()) == (1, None)
    assert "Traceback" not in cluster.log_of("coordinator")


class Slow(StandIn):
    """It answers a request once it has been asked so often who leads."""

    def __init__(self, led):
        super().__init__()
        self.led, self.tries, self.looks = led, 0, threading.Semaphore(0)

    def respond(self, request):
        if request.path == "/readyz":
            self.looks.release()
            return Answer(200, {}, {protocol.LEADING_HEADER: self.led}) if self.led is not None else Answer(503, {})
        self.tries += 1
        return self.answer(request)


def test_a_slow_leader_keeps_its_request_even_under_two_names_and_a_proxys_new_leader_gets_it_again(monkeypatch):
    monkeypatch.setattr("farm.client.takeover._LOOK_SECONDS", 0.05)
    monkeypatch.setattr("farm.client.takeover._LONE_LOOK_SECONDS", 0.05)

    def tries(leader, asked, *urls):
        def answer(_):
            while asked.looks.acquire(blocking=False):
                pass
            for _ in range(4):
                asked.looks.acquire(timeout=5)
            return Answer(200, b"whole")

        leader.tries, leader.answer = 0, answer
        with TemporaryFile() as file:
            Api(Settings(url=",".join(urls), token=TOKEN)).once.fetch_pack("0" * 40, [], file)
            assert file.read() == b"whole"
        return leader.tries

    with Slow(led=3600) as leader, Slow(led=None) as other:
        assert tries(leader, other, leader.url, other.url) == 1
        assert tries(leader, leader, leader.url) == 1
        assert tries(leader, leader, leader.url, leader.url.replace("127.0.0.1", "localhost")) == 2

        def frozen_behind_a_proxy(_):
            leader.led, leader.answer = 0, answered
            thaw.wait()

        def answered(_):
            leader.led = 3600
            return Answer(200, [])

        thaw, leader.answer = threading.Event(), frozen_behind_a_proxy
        assert Api(Settings(url=leader.url, token=TOKEN)).once.workers() == []
        thaw.set()


class Freezing(github.GitHub):
    """It freezes the leader once that has looked for its comment, and before it can post it."""

    victim = None
    frozen = False

    def answer(self, request):
        if self.victim and self.victim() and request.method == "GET" and request.path.endswith("/comments"):
            self.victim().send_signal(signal.SIGSTOP)
            self.victim, self.frozen = None, True
        return super().answer(request)


@pytest.mark.slow
def test_a_leader_that_wakes_in_mid_delivery_posts_no_second_comment(cluster, standby, monkeypatch):
    with Freezing() as host:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", github.TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", host.url)
        cluster.start_coordinator()
        cluster.start_workers("w1", env={"FARM_URL": f"{cluster.url},{standby()}"})
        with Shop(cluster, tracker="github", serverUrl=host.url, repository="team/shop") as shop:
            shop.add()
            shop.at_work(key := f"{shop.name}-{host.new_issue('Mend it', labels=['farm'])}")
            commenting = "SELECT 1 FROM farm_outbox WHERE settled_at IS NULL AND CAST(payload AS text) LIKE '%marker%'"
            host.victim = lambda: shop.sql(commenting) and cluster.coordinator
            shop.release()
            wait_for(lambda: host.frozen, "the leader to look for its comment")
            shop.ended(key)

            cluster.coordinator.send_signal(signal.SIGCONT)

            wait_for(lambda: "another coordinator leads" in cluster.log_of("coordinator"), "it to stand by")
            cluster.outlast(0.3)
            posts = [it.content for it in host.requests if it.method == "POST" and it.path.endswith("/comments")]
            assert posts
            assert len(set(posts)) == len(posts)


def test_a_deposed_leaders_jobs_write_nothing_and_hold_up_nobody(new_database, tmp_path):
    database, store = open_database(new_database(migrated=True)), Store(tmp_path)
    tracker, old = LocalTracker(database, "shop"), Writer.try_to_lead(database, 600_000)
    key, job = tracker.new_ticket("Mend it").key, Job("notice", "notices", "n", {})
    outbox.enqueue(old.connection, [job])
    old.connection.execute(text("BEGIN"))

    with behind(old.fence), database.connect() as held, store.branch_locked("branch"), Receiver() as receiver:
        tracker.comment(key, "while it leads")
        with behind(None), database.connect() as connection:  # as Postgres does after a lease of silence
            here = "(SELECT oid FROM pg_database WHERE datname = current_database())"
            its = f"objid = {int.from_bytes(b'farm')} AND database = {here}"
            connection.execute(text(f"SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {its}"))
            new = wait_for(lambda: Writer.try_to_lead(database, 600_000), "the lead")
        Store(tmp_path).break_locks()
        wait_for(lambda: old.fence.is_closed, "its pulse to fail")
        old.fence.is_closed = False  # frozen, it would know nothing of this

        for write in (lambda: outbox.finish(held, job.key, None), lambda: old.commit([])):
            with pytest.raises(DBAPIError):
                write()
        for write in (
            lambda: tracker.comment(key, "too late"),
            lambda: PostgresBranchRecords(database).save(BranchRecord("branch")),
            lambda: changing(database, "flow").__enter__(),
            lambda: NoticeSender(receiver.url)(job),
        ):
            with pytest.raises(Deposed):
                write()
        with behind(new.fence), Store(tmp_path).branch_locked("branch"):
            tracker.comment(key, "by the next")

    assert [it.text for it in tracker.comments(key)] == ["while it leads", "by the next"]
    assert (outbox.count_waiting(new.connection, job.lane), receiver.posts) == (1, [])
    old.close()
    new.close()
    database.dispose()
