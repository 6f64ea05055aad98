"""Servers that answer, but cannot carry a farm."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import farm
from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.writer import Writer
from farm.core.errors import FarmError
from farm.core.redis_client import connect
from farm.core.redis_fitness import NEEDED, objections_to_redis, require_access
from farm.server.server_checks import check_postgres, check_redis
from tests.support.cluster import reserve_port
from tests.support.tools import require
from tests.support.waiting import wait_for


def refusal(cluster, url=None):
    return cluster.command(
        "serve", "--port", 0, env={"FARM_DATABASE_URL": url or cluster.database_url}, status=2
    ).stderr


def remedies(url):
    database = open_database(url)
    found = [it.remedy for it in check_postgres(database) if it.status == "broken"]
    database.dispose()
    return found


@contextmanager
def pgbouncer(cluster, round_robin):
    """Gives the start of a URL, which ends in the name of a pool mode."""
    server, modes = conninfo_to_dict(cluster.database_url), ("session", "transaction", "statement")
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        target = f"host={server['host']} dbname={server['dbname']} user=farm"
        lines = ["[databases]", *(f"{mode} = {target} pool_mode={mode}" for mode in modes), "[pgbouncer]"]
        lines += ["listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =", "auth_type = any"]
        (settings := cluster.root / "pgbouncer.ini").write_text(
            "\n".join([*lines, f"server_round_robin = {round_robin}"])
        )
        command = ["pgbouncer", "--quiet", settings]
        if os.geteuid() == 0:  # it refuses root, and the test's folders are closed to others
            keeping = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
            command = ["setpriv", "--reuid=65534", *keeping, *command]
        with subprocess.Popen(command) as process:
            url = f"postgresql://farm@127.0.0.1:{port}/"
            try:
                wait_for(lambda: not remedies(f"{url}session"), "PgBouncer")
                yield url
            finally:
                process.kill()


def test_pgbouncer_is_refused_unless_it_pools_sessions(cluster):
    require("pgbouncer")
    with pgbouncer(cluster, round_robin=1) as url:
        with psycopg.connect(f"{url}transaction") as first, psycopg.connect(f"{url}transaction") as second:
            first.execute("SELECT 1"), second.execute("SELECT 1")  # so that it has two sessions to go round
        assert "pool_mode = session" in remedies(f"{url}transaction")[0]
    with pgbouncer(cluster, round_robin=0) as url:
        assert "pool_mode = session" in refusal(cluster, f"{url}transaction")
        assert "pool_mode = session" in remedies(f"{url}statement")[0]

        cluster.database_url = f"{url}session"
        cluster.start_coordinator()
        cluster.start_workers("w1")
        run = cluster.submit([cluster.held("only")])
        cluster.kill_coordinator()
        cluster.start_coordinator()  # so the pooler has let go of the lock
        cluster.release("only")
        assert cluster.wait(run).status == "succeeded"


def test_a_role_that_cannot_keep_farms_tables_is_refused_with_what_to_grant(cluster, new_database):
    empty = new_database()
    role = f"role_{conninfo_to_dict(empty)['dbname']}"
    as_role, on_others_tables = (it.replace("//farm@", f"//{role}@") for it in (empty, cluster.database_url))
    with psycopg.connect(empty, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN")
        said = refusal(cluster, as_role)
        assert "may not create tables" in said
        assert remedies(on_others_tables) == ["connect as the role that owns farm's tables"]
        assert "not a replica" in remedies(f"{empty}&options=-cdefault_transaction_read_only%3Don")[0]
        database = open_database(as_role)
        with pytest.raises(FarmError, match="permission denied for schema public; connect as"):
            Writer.try_to_lead(database, 60_000)

        owner.execute(said[said.index("GRANT") :])

    assert remedies(as_role) == []
    wait_for(lambda: Writer.try_to_lead(database, 60_000), "the lead").close()
    database.dispose()


def test_a_redis_that_withholds_anything_that_farm_uses_is_refused(cluster, server_programs, tmp_path):
    url, allow = cluster.redis_server.url, lambda rule: cluster.redis.execute_command("ACL SETUSER default", *rule)
    allow(["-info"])
    assert "does not let farm use INFO" in refusal(cluster)
    with pytest.raises(FarmError, match="INFO"):
        require_access(url)
    with connect(url) as redis:
        for rule, refused in (
            ("-@stream", "XADD, XDEL, XREAD"),
            ("-multi", "MULTI"),
            ("-exec", "EXEC"),
            ("-script", "SCRIPT"),
            ("resetchannels", "PUBLISH"),
            ("resetkeys ~farm:*", "BRPOP"),
        ):
            allow(["+@all", "~*", "&*", *rule.split()])
            (found,) = check_redis(redis)
            assert (found.status, refused in found.detail) == ("broken", True)
        allow(["+@all", "~*", "&*"])
        assert not cluster.redis.keys()  # none of those commands was carried out

    command = [server_programs / "redis-server", "--port", "0", "--unixsocket", "renamed.sock", "--save", ""]
    with subprocess.Popen([*command, "--rename-command", "INFO", ""], cwd=cluster.redis_server.directory) as server:
        try:
            wait_for((cluster.redis_server.directory / "renamed.sock").exists)
            with connect(url.replace("redis.sock", "renamed.sock")) as redis:
                assert [it.cause for it in objections_to_redis(redis)] == ["it does not let farm use INFO"]
        finally:
            server.kill()


def test_every_command_in_a_script_is_checked():
    """Some scripts run only in a recovery, which the run below does not meet."""
    sources = "".join(file.read_text() for file in Path(farm.__file__).parent.rglob("*.py"))
    called = set(re.findall(r"redis\.p?call\('(\w+)'", sources))

    assert called
    assert called - {command.split()[0] for command in NEEDED} == set()


def test_a_farm_runs_on_the_commands_that_are_checked(cluster):
    checked = {command.split()[0].lower() for command in NEEDED}
    rules = ["-@all", *(f"+{it}" for it in (*checked, "multi", "exec", "acl", "client"))]
    cluster.redis.execute_command("ACL SETUSER default", *rules)
    cluster.start_coordinator()
    cluster.start_workers("w1")

    run = cluster.finish([cluster.marking("a"), cluster.marking("b"), cluster.marking("c", dependsOn=["a", "b"])])

    assert (run.status, [it["object"] for it in cluster.redis.acl_log()]) == ("succeeded", [])
