"""Workers far from Redis, runs that compete for them, and releases that do not match."""

import socket
import struct
import threading
from contextlib import suppress

import pytest

from farm.client.api import Api
from farm.core import protocol
from farm.core.model.roster import Worker
from farm.core.settings import Settings
from farm.tasks.presence import Presence
from farm.tasks.transport import await_notice
from tests.support.cluster import TOKEN, answers, reasons, reserve_port
from tests.support.waiting import wait_for


class Relay:
    """TCP on loopback in front of the test's Redis. It can reset its connections, or those that wait for work."""

    def __init__(self, redis_url):
        self._path = redis_url.removeprefix("unix://")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.refusing = None  # bytes that make it reset the connection that sends them
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        while self._sockets:
            self._cut(self._sockets.pop())

    def close(self):
        self._cut(self._listener)
        self.reset()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(self._path)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and not (self.refusing and self.refusing in data):
                sink.sendall(data)
        self._cut(source)
        self._cut(sink)

    @staticmethod
    def _cut(connection):
        with suppress(OSError), connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(cluster):
    relay = Relay(cluster.redis_server.url)
    cluster.start_coordinator()
    cluster.start_workers("far", env={"FARM_REDIS_URL": relay.url})
    yield relay
    relay.close()


@pytest.mark.slow
def test_a_worker_whose_connections_are_reset_ten_times_takes_every_run(cluster, relay):
    for number in range(10):
        relay.reset()
        assert cluster.finish([cluster.marking(f"s{number}")]).status == "succeeded"
    assert cluster.workers["far"].poll() is None


@pytest.mark.slow
def test_a_worker_that_can_announce_itself_but_not_consume_is_not_listed_as_serving(cluster, relay):
    def state():
        return cluster.remote.workers()[0].state

    relay.refusing = b"BRPOP"
    wait_for(lambda: state() == "connecting", "the worker to notice")
    run = cluster.submit([cluster.marking("only")])
    seen = set()
    for _ in range(20):
        seen.add(state())
        cluster.outlast(0.05)
    assert "serving" not in seen

    relay.refusing = None
    assert cluster.wait(run).status == "succeeded"


def test_a_run_submitted_with_no_worker_survives_an_empty_redis_and_runs_once(cluster):
    cluster.start_coordinator()
    run = cluster.submit([cluster.marking("only", checkout="shared")])

    cluster.restart_redis()
    cluster.start_workers("w1")

    assert (reasons(cluster.wait(run).steps[0]), len(cluster.marks("only"))) == (["success"], 1)


def test_runs_spread_over_the_workers_and_over_those_that_join_late(cluster):
    cluster.lease_seconds = 30
    cluster.start_coordinator()
    cluster.start_workers("early", slots=1)
    runs = [cluster.submit([cluster.held("only", checkout="shared")]) for _ in range(9)]
    cluster.started("only")

    cluster.start_workers("late", slots=1)
    cluster.started("only", times=2)
    wait_for(lambda: [cluster.remote.status(run).checkout.worker for run in runs].count("late") >= 3, "a fair share")
    cluster.release("only")

    assert [reasons(cluster.wait(run).steps[0]) for run in runs] == [["success"]] * 9


def test_a_client_that_knows_both_coordinators_follows_the_lead(cluster):
    cluster.start_coordinator()
    with reserve_port() as reservation:
        standby = f"http://127.0.0.1:{reservation.getsockname()[1]}"
        cluster.launch_coordinator("standby", reservation.getsockname()[1])
        wait_for(lambda: answers(f"{standby}/healthz"), "the standby")
    both = f"{cluster.url}, {standby}"
    cluster.start_workers("w1", env={"FARM_URL": both})
    cluster.remote = Api(Settings(url=f"{standby},{cluster.url}", token=TOKEN))
    write = cluster.held("write", "echo data > file", checkout="shared")
    run = cluster.submit([write, {"id": "read", "dependsOn": ["write"], "command": "cat file"}])
    cluster.started("write")

    cluster.kill_coordinator()
    cluster.release("write")

    report = cluster.wait(run)
    assert (reasons(report.steps[0]), report.steps[1].output["stdout_tail"]) == (["success"], "data\n")
    assert cluster.finish([cluster.marking("after")]).status == "succeeded"


@pytest.mark.parametrize(
    ("theirs", "remedy"),
    [(protocol.PROTOCOL + 1, "upgrade the coordinator first"), (protocol.OLDEST_SERVED - 1, "too old")],
)
def test_a_worker_of_a_release_that_cannot_be_served_is_told_so_and_given_nothing(cluster, theirs, remedy):
    cluster.start_coordinator()
    run = cluster.submit([cluster.marking("only")])

    stranger = Worker(id="stranger", name="stranger", host="here", pid=1, slots=1, protocol=theirs)
    Presence(cluster.redis).announce(stranger, changed=True)

    def refusal():
        notice = await_notice(cluster.redis, "stranger", 1)
        return notice and notice.refusal

    assert remedy in wait_for(refusal, "the refusal")
    assert cluster.entries(run, "attempt.issued") == []
