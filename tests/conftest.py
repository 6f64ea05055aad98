import itertools
import os
import signal
from functools import cache
from unittest.mock import patch

import psycopg
import pytest
from typer.main import get_command

from farm.client.local.builds import ensure_builds
from farm.client.local.servers import Postgres, Redis
from farm.coordinator.journal.database import migrate, open_database
from farm.core import startup
from farm.core.home import cache_of
from farm.core.settings import Settings
from tests.support.cluster import Cluster
from tests.support.forked import start_preloading

pytest_plugins = ["tests.support.selection", "tests.support.sandbox"]

_databases = itertools.count(1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports all of farm, which the garbage collector need not search during every test."""
    startup.begin()
    try:
        return (yield)
    finally:
        startup.finish()


@pytest.fixture(scope="session", autouse=True)
def verbs_built_once():
    """`CliRunner` would build every verb's parser for each command, which costs more than most commands."""
    with patch("typer.testing._get_command", cache(get_command)):
        yield


@pytest.fixture
def git_config(tmp_path, monkeypatch):
    """The file that stands for this user's git configuration. At first there is none."""
    for name in ("EMAIL", *(f"GIT_{who}_{what}" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL"))):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path := tmp_path / "gitconfig"))
    return path


@pytest.fixture(scope="session", autouse=True)
def no_farm_of_the_users():
    """Nothing in the tests may reach a farm that the shell points at."""
    for name in [name for name in os.environ if name.upper().startswith(("FARM_", "OTEL_")) and name != "FARM_CACHE"]:
        del os.environ[name]
    os.environ["FARM_SANDBOX"] = "off"  # see support/sandbox.py


@pytest.fixture(scope="session")
def server_programs(no_farm_of_the_users):
    return ensure_builds(cache_of(Settings()))


@pytest.fixture(scope="session")
def shared_postgres(server_programs, tmp_path_factory):
    server = Postgres(server_programs, tmp_path_factory.mktemp("postgres"))
    server.stop_signal = signal.SIGQUIT  # without a checkpoint, which would write every test's database to disk
    server.start()
    with psycopg.connect(server.url, autocommit=True) as connection:
        # Or it would keep visiting every finished test's database. fsync stays on, or `farm doctor` would object.
        connection.execute("ALTER SYSTEM SET autovacuum = off")
        connection.execute("SELECT pg_reload_conf()")
    yield server
    server.stop()


@pytest.fixture(scope="session")
def new_database(shared_postgres):
    """Makes a database and returns its URL. A migrated one is a copy, which is cheaper than migrating again."""
    start_preloading()

    def create(name, template="template1"):
        with psycopg.connect(shared_postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return shared_postgres.url.replace("/postgres?", f"/{name}?")

    engine = open_database(create("migrated"))
    with engine.connect() as connection:
        migrate(connection)
    engine.dispose()
    return lambda migrated=False: create(f"test_{next(_databases)}", "migrated" if migrated else "template1")


@pytest.fixture
def redis_server(server_programs, tmp_path):
    server = Redis(server_programs, tmp_path / "redis")
    server.start()
    yield server
    server.stop()


@pytest.fixture
def cluster(new_database, redis_server, tmp_path):
    """Servers of its own and a short lease. The test starts the coordinator and the workers."""
    with Cluster(tmp_path, new_database(migrated=True), redis_server, lease_seconds=3, forking=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _lasting_cluster(new_database, server_programs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("farm")
    redis_server = Redis(server_programs, directory / "redis")
    redis_server.start()
    try:
        with Cluster(directory, new_database(), redis_server, lease_seconds=30, forking=True) as cluster:
            cluster.start_coordinator()
            cluster.start_workers("w1", "w2", slots=4)
            yield cluster
    finally:
        redis_server.stop()


@pytest.fixture
def farm(_lasting_cluster, tmp_path):
    """A running farm with two workers, for tests that break nothing."""
    with _lasting_cluster.working_in(tmp_path):
        yield _lasting_cluster
