import os
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from farm.core.expiry import give_notice
from farm.engine.usage import WHOLE_FARM
from farm.git.store import Store
from farm.server.retention import Policy
from farm.tasks.app import make_app
from tests.support.receiver import Receiver
from tests.support.ticket_verbs import ShopWithCli, notes
from tests.support.waiting import wait_for

NOW, DAY = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=1)


def sql(cluster, statement):
    with psycopg.connect(cluster.database_url) as connection:
        result = connection.execute(statement)
        return result.fetchall() if result.description else None


def runs_of(cluster):
    return {id for (id,) in sql(cluster, "SELECT id FROM farm_runs")}


def test_a_notice_comes_a_week_ahead_and_after_an_upgrade_a_whole_retention_ahead():
    usual, first = (Policy(30, 90).announcement(NOW, is_upgrade=it) for it in (False, True))
    assert (usual.due_at, *vars(usual.cutoffs).values()) == (NOW + 7 * DAY, NOW - 16 * DAY, NOW - 76 * DAY)
    assert first.due_at == NOW + 30 * DAY
    assert Policy(0, 0).unasked.announcement(NOW, is_upgrade=True).due_at == NOW + 7 * DAY
    assert Policy(0, 0).unasked.announcement(NOW, is_upgrade=False).due_at == NOW + DAY


@pytest.mark.slow
def test_old_runs_go_by_themselves_failed_ones_later_and_none_before_its_notice_is_due(cluster, monkeypatch):
    def restart():
        cluster.kill_coordinator()
        cluster.start_coordinator()

    def retention():
        return next(it for it in cluster.remote.examine(20).findings if it.check == "retention")

    cluster.start_coordinator()
    cluster.start_workers("w1")
    good, bad = (cluster.finish([{"id": "a", "command": f"echo x | tee x; {it}"}]).id for it in ("true", "false"))
    sql(cluster, "UPDATE farm_runs SET ended_at = ended_at - interval '40 days'")
    sql(cluster, "DELETE FROM farm_retention")  # as the migration leaves a farm of 0.1.0
    sql(cluster, "INSERT INTO farm_retention VALUES (now() + interval '99 years', now(), now())")  # of a long setting
    with Receiver() as receiver:
        monkeypatch.setenv("FARM_NOTIFY_URL", receiver.url)
        restart()
        (post,) = receiver.awaits(1)
    assert (post.event, "1 run will be removed from" in post.body["text"]) == ("removal_due", True)
    assert wait_for(lambda: sql(cluster, "SELECT due_at > now() + interval '29 days' FROM farm_retention")) == [(True,)]
    assert (retention().status, runs_of(cluster)) == ("warning", {good, bad})
    sql(cluster, f"UPDATE farm_runs SET key = 'k' WHERE id = '{bad}'")  # so that no run is added
    flow = cluster.write([{"id": "a", "command": ":", "checkout": "none"}])
    for command in (["runs"], ["status", good], ["submit", "--key=k", flow]):
        assert "1 run will be removed from" in cluster.command(*command).stderr

    now = round(datetime.now(UTC).timestamp() * 1000)
    for name, days in (("old", 401), ("new", 1)):
        at = now - days * 86_400_000
        for flow in ("spender", WHOLE_FARM):
            row = f"current_date - {days}, '{name}{flow}', '{flow}', '{name}'"
            sql(cluster, f"INSERT INTO farm_spend VALUES ({row}, 0, 0, 0, 0)")
        sql(cluster, f"INSERT INTO farm_early_words VALUES ('repo', '{name}', '1', 'ann', 'hello', {at})")
        for key, stopped in ((name, False), (f"{name} stop", True)):
            sql(cluster, f"INSERT INTO farm_agent_sessions VALUES ('repo', '{key}', 'session', {stopped}, {at})")
    sql(cluster, "UPDATE farm_retention SET due_at = now()")
    restart()
    wait_for(lambda: len(sql(cluster, "SELECT * FROM farm_retention")) == 2, "the next notice")
    home = cluster.root / "home"
    assert runs_of(cluster) == {it.name for it in (home / "logs").iterdir()} == Store(home).run_ids().keys() == {bad}
    assert (retention().status, cluster.command("runs").stderr) == ("ok", "")

    # The worker asks the farm, which has only one of these two.
    for run in (good, bad):
        (folder := cluster.root / f"w2/conversations/{run}").mkdir(parents=True, mode=0o700)
        os.utime(folder, (0, 0))
    give_notice(folder, 7)
    cluster.start_workers("w2")
    names = {good, bad, f"{good}.expires"}
    wait_for(lambda: {it.name for it in folder.parent.iterdir()} == names, "a notice for the removed run alone")
    spent = set(sql(cluster, "SELECT flow, step FROM farm_spend WHERE step IN ('old', 'new')"))
    assert spent == {("spender", "new"), (WHOLE_FARM, "new"), (WHOLE_FARM, "old")}
    assert sql(cluster, "SELECT key FROM farm_early_words") == [("new",)]
    assert set(sql(cluster, "SELECT key FROM farm_agent_sessions")) == {("new",), ("new stop",), ("old stop",)}

    sql(cluster, "UPDATE farm_retention SET due_at = due_at - interval '8 days'")
    monkeypatch.setenv("FARM_RETENTION_DAYS", "0.00001")
    restart()
    cluster.finish([{"id": "a", "command": "echo y > y"}])
    wait_for(lambda: not runs_of(cluster) and not Store(home).run_ids(), "a short retention to take all")


@pytest.mark.slow
def test_a_walks_history_goes_but_its_ticket_is_not_taken_for_new_and_can_be_restarted_or_moved(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1")
    with ShopWithCli(cluster) as shop:
        shop.add()
        branch = shop.wait(done := shop.ticket())["branch"]
        with shop.holding():
            canceled = shop.ticket()
            wait_for(lambda: len(shop.prompts) == 2, "the agent to start")
            shop.type("ticket", "cancel", canceled)
            shop.wait(canceled, status=1)
        wait_for(lambda: not sql(cluster, "SELECT 1 FROM farm_walks WHERE chores > 0"), "the last writes")

        assert len(cluster.json("gc", "--older-than", "0")["walks"]) == 2

        assert (shop.json("tickets"), runs_of(cluster), Store(cluster.root / "home").run_ids()) == ([], set(), {})
        assert sql(cluster, "SELECT count(*) FROM farm_walk_journal") == [(4,)]
        shown = shop.json("ticket", "show", done)
        assert (shown["status"], shown["branch"]) == ("succeeded", branch)
        assert "has been removed" in notes(shown, "ended")[0][2]
        with pytest.raises(psycopg.Error, match="append-only"):
            sql(cluster, "DELETE FROM farm_walk_journal")
        shop.wait(later := shop.ticket())  # so the polls have seen the others again
        assert [it["key"] for it in shop.json("tickets")] == [later]

        assert "Began attempt 2" in shop.type("ticket", "restart", canceled).stdout
        shop.type("ticket", "move", done, "work")
        assert [shop.wait(it)["attempt"] for it in (canceled, done)] == [2, 2]
        assert {it["key"] for it in shop.json("tickets")} == {done, canceled, later}


@pytest.mark.slow
def test_the_worker_of_a_farm_run_leaves_nothing_among_celerys_keys_and_the_others_still_hear_broadcasts(cluster):
    def bindings():
        return b" ".join(it for key in cluster.redis.keys("_kombu.binding[.]*") for it in cluster.redis.smembers(key))

    cluster.start_coordinator()
    cluster.start_workers("w1")
    run = cluster.json("run", cluster.write([{"id": "a", "command": "true"}]))["id"]

    wait_for(lambda: run.encode() not in bindings(), "its bindings to go")
    with make_app(cluster.redis_server.url) as app:
        assert len(app.control.ping(timeout=60, limit=1)) == 1
