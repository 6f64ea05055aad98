"""What 0.1.0 stored of credentials and of webhooks, put into its own farm and then opened."""

import subprocess

import psycopg
import pytest

from farm.errors import FarmError
from farm.journal.database import open_database
from farm.journal.writer import Writer
from tests.releases.promises import HERE
from tests.support.git_host import GitHost
from tests.support.intake import new_origin


@pytest.fixture
def old(cluster, server_programs):
    """A connection to the database of 0.1.0, before any coordinator has seen it."""
    load = ["--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={HERE / '0.1.0/database.sql'}"]
    subprocess.run([server_programs / "psql", *load, cluster.database_url], check=True, stdout=subprocess.DEVNULL)
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        yield connection


def test_logins_and_secrets_still_work_and_are_left_in_no_dump_and_in_no_file_of_a_table(
    cluster, old, server_programs, tmp_path
):
    with GitHost(new_origin(tmp_path / "origin"), "me:the:password@/") as host:
        urls = {
            "password": host.url.replace("//", "//me:the:password@%2F@") + "/shop.git",
            "token": "HTTPS://the-token@git.example.com/a@b.git",
            "ssh": "ssh://git@git.example.com/shop.git",
        }
        for name, url in urls.items():
            old.execute("INSERT INTO farm_repositories (name, url) VALUES (%s, %s)", [name, url])
        secrets = dict(old.execute("SELECT name, secret FROM farm_flows"))

        cluster.start_coordinator()

        assert cluster.command("submit", cluster.write([{"id": "a", "command": "true"}]), "--repo", "password").stdout
    assert {it["name"]: it["url"] for it in cluster.json("repo", "list") if it["name"] in urls} == {
        "password": f"{host.url}/shop.git",
        "token": "HTTPS://git.example.com/a@b.git",
        "ssh": urls["ssh"],
    }
    assert {name: cluster.json("flow", "webhook", name)["secret"] for name in secrets} == secrets
    stored = subprocess.check_output([server_programs / "pg_dump", cluster.database_url])
    old.execute("CHECKPOINT")
    for table in ("farm_repositories", "farm_flows"):
        (file,) = old.execute("SELECT pg_read_binary_file(pg_relation_filepath(%s))", [table]).fetchone()
        assert file
        stored += file
    assert [it for it in ("the:password", "the-token", *secrets.values()) if it.encode() in stored] == []


def test_a_key_that_cannot_be_used_leaves_the_database_as_it_was(cluster, old, monkeypatch, tmp_path):
    monkeypatch.setenv("FARM_HOME", str(tmp_path))
    (tmp_path / "encryption-key").touch()
    before, database = old.execute("SELECT * FROM farm_flows").fetchall(), open_database(cluster.database_url)

    with pytest.raises(FarmError, match="encryption-key is empty"):
        Writer.try_to_lead(database, 1000)

    database.dispose()
    assert old.execute("SELECT * FROM farm_flows").fetchall() == before
