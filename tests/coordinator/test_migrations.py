"""What 0.1.0 stored of credentials, flows, webhooks and waiting events, put into its own farm and upgraded."""

import json
import subprocess
import time

import psycopg
import pytest

from farm.coordinator.journal.database import open_database
from farm.coordinator.journal.writer import Writer
from farm.coordinator.triggers.intake import digest_of
from farm.core.errors import FarmError
from farm.core.model.flow import Sandbox, Trigger
from farm.core.model.ticket import Workflow
from farm.core.model.trigger import Definition
from tests.releases.promises import HERE
from tests.support.git_host import GitHost
from tests.support.intake import new_origin
from tests.support.triggers import add_flow, deliver, from_forge
from tests.support.waiting import wait_for


@pytest.fixture
def old(cluster, new_database, server_programs):
    """A connection to the database of 0.1.0, before any coordinator has seen it."""
    cluster.database_url = new_database()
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


@pytest.mark.slow
def test_a_webhook_that_was_captured_before_the_upgrade_starts_nothing_after_it(cluster, old):
    add = "INSERT INTO farm_events (run_id, flow, trigger, digest, received_at, event) VALUES (%s, %s, 't', %s, %s, %s)"
    waiting, now = json.dumps({"type": "deploy", "payload": {}}), round(1000 * time.time())
    old.execute(add, ["waitingevent", "on-deploy", "", now, waiting])
    old.execute(add, ["removedrun00", "on-deploy", digest_of(Trigger(id="t"), "key", "old"), now, None])
    ((started,),) = old.execute("SELECT id FROM farm_runs WHERE flow = 'on-deploy'")

    cluster.start_coordinator()

    webhook = add_flow(cluster, "on-deploy", {"id": "t", "eventType": "deploy"})["webhook"]
    replies = [
        from_forge(webhook, {"id": 42}, "deploy", "new"),
        deliver(webhook, {"payload": {"id": 42}, "type": "deploy"}),
        deliver(webhook, {"type": "deploy"}),
        from_forge(webhook, {"id": 1}, "deploy", "old"),  # of which only the key is left
    ]
    assert [it.json()["run"] for it in replies] == [started, started, "waitingevent", "removedrun00"]
    assert all(it.json()["deduped"] for it in replies)


def test_events_that_waited_before_the_upgrade_start_their_runs_after_it_once_and_in_order(cluster, old):
    add = """INSERT INTO farm_events (run_id, flow, trigger, digest, received_at, event, failures, retry_at, error)
             VALUES (%s, 'on-deploy', 't', %s, %s, %s, %s, %s, %s)"""
    now, ids = round(1000 * time.time()), ["zzzzzzzzzzzz", "aaaaaaaaaaaa", "mmmmmmmmmmmm"]
    events = [{"type": "deploy", "payload": {"id": n, "text": "a\0b \\ é"}} for n in range(3)]
    old.execute("UPDATE farm_flows SET repository = NULL")
    for id, event in zip(ids, events, strict=True):
        failure = (3, now + 60_000, "cannot fetch") if id == ids[0] else (0, 0, None)
        old.execute(add, [id, digest_of(Trigger(id="t"), "key", id), now, json.dumps(event), *failure])

    cluster.start_coordinator()

    wait_for(lambda: not old.execute("SELECT 1 FROM farm_outbox WHERE kind = 'event'").fetchall(), "them to start")
    started = """SELECT id, entry FROM farm_runs JOIN farm_journal ON run_id = id
                 WHERE id = ANY(%s) AND seq = 0 ORDER BY position"""
    assert [(id, entry["event"]) for id, entry in old.execute(started, [ids])] == list(zip(ids, events, strict=True))
    assert len(old.execute("SELECT 1 FROM farm_events WHERE run_id = ANY(%s)", [ids]).fetchall()) == 3  # their keys


def test_added_flows_and_workflows_get_sandboxes_and_doctor_lists_their_steps_until_they_are_added_again(cluster, old):
    def command(id, script, **keys):
        return {"id": id, "type": "deterministic", "command": script, "gates": [], **keys}

    def definitions(table):
        return dict(old.execute(f"SELECT name, definition FROM {table}"))

    def listed():
        findings = cluster.remote.examine(60).findings
        return {it.detail.split()[1]: it.detail.partition(": ")[2] for it in findings if it.check == "flows"}

    secrets, gate = ["NPM", "SSH"], {"type": "subprocess_gate", "command": "test $NPM"}
    child = {"name": "child", "form": "farm", "secrets": secrets, "steps": [command("publish", "publish ${NPM}")]}
    child["budget"] = {"dollars": "1"}
    steps = [
        command("fetch", "fetch $SSH"),
        {"id": "fix", "type": "agent", "prompt": "Use $NPM", "cli": "claude", "gates": [gate]},
        {"id": "ask", "type": "llm", "prompt": "Why?", "cli": "/bin/wrap", "checkout": "read", "gates": []},
        {"id": "ship", "type": "flow", "flow": child, "depends_on": ["fix"]},
    ]
    nightly = json.dumps(
        {"flow": {"name": "nightly", "form": "farm", "secrets": secrets, "steps": steps}, "params": {}}
    )
    old.execute("INSERT INTO farm_flows VALUES ('nightly', %s, NULL, NULL, 'secret', 'owner', 1)", [nightly])

    cluster.start_coordinator()

    fetch, fix, ask, ship = Definition.model_validate_json(definitions("farm_flows")["nightly"]).flow.steps
    (publish,), mend = ship.flow.steps, Workflow.model_validate_json(definitions("farm_workflows")["mend"])
    assert {it.sandbox for it in (fetch, fix, *fix.gates, ask, publish, *mend.steps, *mend.steps[0].gates)} == {
        Sandbox()
    }
    assert (fix.secrets, publish.secrets, ask.wrapped) == ((), ("NPM",), True)
    assert ship.flow.budget.default_price == "cautious"
    assert listed() == {
        "nightly": "fix (without NPM and SSH), ask (without NPM and SSH), ship/publish (without SSH)",
        "mend": "implement, review, polish",
    }

    add_flow(cluster, "nightly", {"id": "t", "eventType": "deploy"})
    assert listed().keys() == {"mend"}
