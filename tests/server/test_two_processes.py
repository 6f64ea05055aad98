"""`farm serve` is the coordinator and a child for the API, with a link between them."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from unittest.mock import Mock

import httpx
import psycopg
import pytest
from sqlalchemy.exc import DBAPIError

from farm.coordinator.forge_access import NoSuchRepository
from farm.coordinator.journal.database import cause_of, open_database
from farm.core.errors import NotLeading, Refusal, Unfit
from farm.core.fence import Deposed
from farm.server import serve
from farm.server.link import Link
from tests.support.cluster import TOKEN, answers, is_alive
from tests.support.waiting import wait_for


def api_of(cluster):
    cluster.start_coordinator()
    return cluster.api_process


def status_of(cluster, method, path):
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "trust_env": False, "timeout": 30}
    return httpx.request(method, f"{cluster.url}/api/{path}", **options).status_code


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_api_ends_with_a_killed_coordinator(cluster, is_frozen):
    api = api_of(cluster)
    if is_frozen:
        api.suspend()
    cluster.kill_coordinator()
    assert answers(f"{cluster.url}/healthz") is None


def test_the_coordinator_ends_with_a_killed_api_and_says_why(cluster):
    api_of(cluster).kill()
    assert cluster.coordinator.wait(30) == 2
    assert "the API's process ended with status -9" in cluster.log_of("coordinator")
    assert "Traceback" not in cluster.log_of("coordinator")


def test_both_stop_well_whichever_is_told_to(cluster):
    for pick in (lambda api: api, lambda api: api.parent()):
        pick(api := api_of(cluster)).terminate()
        assert (cluster.coordinator.wait(30), is_alive(api.pid)) == (0, False)


@pytest.mark.slow
def test_a_frozen_api_holds_up_no_stop(cluster):
    (api := api_of(cluster)).suspend()
    cluster.coordinator.terminate()
    assert (cluster.coordinator.wait(30), is_alive(api.pid)) == (0, False)
    assert "does not answer" not in cluster.log_of("coordinator")


@pytest.mark.slow
def test_without_a_fork_it_serves_among_a_users_modules_and_stops_at_ctrl_c(cluster):
    (cluster.directory / "pickle.py").write_text("raise SystemExit('not the library')")
    (script := cluster.root / "as_on_macos.py").write_text(
        "if __name__ == '__main__': import farm.cli, farm.server.serve as it; it._FORKS = False; farm.cli.main()"
    )
    own = {"FARM_HOME": str(cluster.root / "home"), "FARM_DATABASE_URL": cluster.database_url}
    with subprocess.Popen(
        [sys.executable, script, "serve", "--port", str(cluster.port)],
        env=os.environ | cluster.settings | own,
        cwd=cluster.directory,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as serving:
        try:
            wait_for(lambda: serving.poll() is not None or answers(f"{cluster.url}/healthz"), "it to serve")
            assert serving.poll() is None, serving.stderr.read()
            os.killpg(serving.pid, signal.SIGINT)
            assert (b"Traceback" in serving.communicate(timeout=30)[1], serving.returncode) == (False, 0)
        finally:
            serving.kill()


def test_the_first_request_after_a_restart_of_postgres_is_served(cluster):
    cluster.start_coordinator()
    assert status_of(cluster, "GET", "runs") == 200
    with psycopg.connect(cluster.database_url, autocommit=True) as postgres:
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        postgres.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM {others}")
    assert status_of(cluster, "GET", "runs") == 200


def test_the_apis_own_writes_wait_for_no_frozen_coordinator(cluster):
    cluster.start_coordinator()
    with cluster.frozen(cluster.coordinator):
        assert status_of(cluster, "DELETE", "workflows/unknown") == 404


class Other:
    def __init__(self):
        self.heard, self.future = [], Future()

    def hear(self, word):
        self.heard.append(word)
        return iter(self.heard)

    def fail(self, error):
        raise error

    def later(self):
        return self.future

    def is_on_a_daemon(self):
        return threading.current_thread().daemon


def linked(test, pause_seconds=60):
    async def run():
        near, far, other = Link(60), Link(pause_seconds), Other()
        far.offer(far, other)
        serving = [asyncio.create_task(it.serve(end)) for it, end in zip((near, far), socket.socketpair(), strict=True)]
        await test(near, other, serving[1].cancel)

    asyncio.run(asyncio.wait_for(run(), 60))


def test_calls_keep_their_order_and_errors_their_kind_and_words(caplog):
    async def test(link, other, _):
        link.tell(Other.hear, "first")
        assert list(await asyncio.to_thread(link.call, Other.hear, "second")) == ["first", "second"]
        for error in (Deposed(), Unfit("a cause", "a remedy"), NoSuchRepository("shop")):
            with pytest.raises(type(error)) as raised:
                await link.ask(Other.fail, error)
            assert (str(raised.value), vars(raised.value)) == (str(error), vars(error))
        with pytest.raises(RuntimeError, match=r"Other\.fail failed"):
            await link.ask(Other.fail, KeyError("odd"))
        answer = asyncio.create_task(link.ask(Other.later))
        await link.ask(Link.ping)
        other.future.set_result("committed")
        assert await answer == "committed"

    linked(test)
    assert "KeyError: 'odd'" in caplog.text


def test_a_call_that_has_waited_through_a_pause_is_not_carried_out():
    async def test(link, other, _):
        answer = asyncio.create_task(link.ask(Other.hear, "stale"))
        await asyncio.sleep(0)
        time.sleep(0.02)  # the pause
        with pytest.raises(NotLeading, match="just woken"):
            await answer
        assert other.heard == []

    linked(test, pause_seconds=0.01)


def test_nobody_waits_for_a_process_that_has_gone():
    async def test(link, _, end_the_other):
        waiting = asyncio.create_task(asyncio.to_thread(link.call, Other.later))
        await link.ask(Link.ping)
        end_the_other()
        for answer in (waiting, link.ask(Link.ping)):
            with pytest.raises(NotLeading, match="is stopping"):
                await answer

    linked(test)


def test_an_api_that_hangs_is_ended_so_that_a_standby_can_lead(monkeypatch):
    async def test():
        answered, api = iter([True] * 5), Mock()
        link = Mock(ask=lambda _: asyncio.sleep(0) if next(answered, False) else asyncio.Event().wait())
        await serve._end_if_silent(api, link, 0.01)
        assert (api.kill.call_count, list(answered)) == (1, [])

    monkeypatch.setattr(serve, "_PING_SECONDS", 0.001)
    asyncio.run(test())


def test_a_call_under_way_holds_up_no_stop():
    async def test(link, *_):
        assert await asyncio.to_thread(link.call, Other.is_on_a_daemon)

    linked(test)


def test_an_error_that_cannot_travel_still_ends_the_wait():
    async def test(link, other, _):
        class Unnamed(Refusal): ...

        other.future.set_exception(Unnamed("of a plugin"))
        with pytest.raises(RuntimeError, match=r"Other\.later failed"):
            await asyncio.wait_for(link.ask(Other.later), 5)

    linked(test)


def test_an_outage_of_postgres_keeps_its_kind_and_cause(tmp_path):
    with pytest.raises(DBAPIError) as outage:
        open_database(f"postgresql:///farm?host={tmp_path}").connect()

    async def test(link, *_):
        with pytest.raises(DBAPIError) as raised:
            await link.ask(Other.fail, outage.value)
        assert cause_of(raised.value) == cause_of(outage.value)

    linked(test)
