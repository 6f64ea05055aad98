"""`farm flow`, `farm event` and webhooks, on a farm that runs."""

import json
import re
import secrets
import select
import shutil
import socket
from contextlib import ExitStack, suppress
from urllib.parse import quote, quote_plus

import pytest

from farm.client.http import ApiRefused
from farm.core import limits
from farm.git.store import Store
from tests.support.cluster import TOKEN
from tests.support.flow_files import write_project, write_script
from tests.support.manual import follow
from tests.support.projects import Project
from tests.support.selection import shared_file
from tests.support.tokens import ask
from tests.support.tools import require
from tests.support.triggers import (
    QUICK,
    add_flow,
    deliver,
    event_of,
    listed,
    on,
    post,
    runs_of,
    send,
    signature,
)
from tests.support.waiting import wait_for

EVERY_SECOND = {"id": "t", "cron": "* * * * * *"}


@pytest.fixture(autouse=True)
def no_flow_is_left(farm):
    yield
    for flow in farm.remote.connection.request("GET", "/flows").json():
        farm.remote.connection.request("DELETE", f"/flows/{quote(flow['name'], safe='')}")


@pytest.fixture
def name():
    return f"flow-{secrets.token_hex(4)}"


def finished(farm, run):
    def has_started():
        with suppress(ApiRefused):
            return farm.remote.status(run)

    return farm.wait(wait_for(has_started, "the run to start").id)


def test_an_added_flow_runs_on_an_event_once_until_it_is_removed(farm, name):
    says = {"SAID": "${{ params.greeting }} ${{ event.payload.id }}"}
    flow = {
        "name": name,
        "params": {"greeting": {}},
        "triggers": [on("greet"), {"id": "rare", "cron": "0 0 29 2 *", "timezone": "Asia/Tokyo"}],
        "steps": [{"id": "say", "command": 'printf %s "$SAID"', "env": says}],
    }
    added = farm.command("flow", "add", farm.write(flow), "-p", "greeting=hello", env={"TZ": "UTC"})
    assert re.search(r"rare: 0 0 29 2 \* \(Asia/Tokyo\); next at \d+-02-28 15:00:00 UTC, ", added.stdout)
    assert f"{farm.url}/webhooks/flows/{name}\n" in added.stdout
    assert re.fullmatch("warning: the flow has no repository.*\n", added.stderr)
    secret = added.stdout.split()[-1]
    hostile = "$(touch ran) ${{ 1 + 1 }} {{event.type}}"
    payload = farm.write(json.dumps({"id": hostile}), "payload.json")

    run = farm.command("event", "greet", "--payload", f"@{payload}").stdout.strip()

    report = farm.wait(run)
    assert (report.steps[0].output["stdout_tail"], report.started_by) == (f"hello {hostile}", f"trigger:{name}/t")
    with payload.open() as stdin:
        (again,) = farm.json("event", "greet", "--payload", "-", stdin=stdin)
    assert again.items() >= {"matched": True, "deduped": True, "subscription_id": "t", "run": run}.items()
    table = farm.command("flow", "list").stdout
    assert re.search(rf"^{name} +t +event greet +{run} +ok$", table, re.MULTILINE)
    assert secret not in str([table, listed(farm, name), farm.remote.journal(run), farm.log_of("coordinator")])
    assert "has no payload.id" in farm.command("event", "greet", status=2).stderr
    assert farm.command("flow", "remove", name).stdout == f"Removed {name}.\n"
    assert "has been added" in farm.command("event", "greet", "--flow", name, "--key", "k", status=2).stderr
    assert runs_of(farm, name) == [run]


def test_each_flow_replies_for_itself(farm):
    add_flow(farm, "a", on("e"))
    add_flow(farm, "b", on("e", pattern={"id": 2}))
    add_flow(farm, "c", on("e", dedupeKeyTemplate="{{payload.absent}}"))
    replies = farm.json("event", "e", "--payload", '{"id": 1}', status=1)
    seen = [(it["flow"], it["matched"], bool(it["run"]), bool(it["error"])) for it in replies]
    assert seen == [("a", True, True, False), ("b", False, False, False), ("c", True, False, True)]


def test_a_relayflows_file_runs_from_an_event_and_its_agent_gets_the_wake_context(farm):
    wrapper = farm.directory / "wrapper"
    handshake = "echo relayflows-agent-cli-v1; read -r request; echo relayflows-agent-cli-v1-execute"
    write_script(wrapper, f'{handshake}; printf %s "$request"')
    write_project(farm.directory, executors=["agent-worker"], cli=str(wrapper))
    flow = shared_file("corpus/relayflows/testdata__event-triggered-flow.yaml")
    added = farm.command("flow", "add", shutil.copy(flow, farm.directory))
    assert '"log-event" runs an agent with no budget' in added.stderr

    reply = send(farm, "event-triggered-flow", "test.ping", {"message": "hello"})

    assert farm.wait(reply["run"]).steps[0].output["wakeContext"] == {
        "epoch_summary": {"open_steps": ["log-event"]},
        "triggering_event": {"type": "test.ping", "payload": {"message": "hello"}},
    }


@pytest.mark.parametrize(
    ("forge", "header", "prefix", "wrap"),
    [
        ("GitHub", "X-Hub-Signature-256", "sha256=", str),
        ("GitHub", "X-Hub-Signature-256", "sha256=", lambda text: f"payload={quote_plus(text)}"),
        ("Gitea", "X-Gitea-Signature", "", str),
    ],
    ids=["github", "github's form", "gitea"],
)
def test_a_forges_delivery_starts_one_run_however_often_it_comes(farm, name, forge, header, prefix, wrap):
    webhook = add_flow(farm, f"{name} é/x", {"id": "t", "eventType": "push"})["webhook"]

    def delivered(id, type="push", ref="a+b é"):
        body = wrap(f'{{"ref": "{ref}"}}').encode()
        signed = {header: prefix + signature(webhook["secret"], body)}
        return post(webhook["url"], body, signed | {f"X-{forge}-Event": type, f"X-{forge}-Delivery": id})

    first, again, other, ping = delivered("1"), delivered("1"), delivered("2", ref="b"), delivered("3", "ping")

    assert [it.status_code for it in (first, again, other, ping)] == [202, 200, 202, 200]
    assert (again.json()["run"], ping.json()["matched"]) == (first.json()["run"], False)
    assert finished(farm, other.json()["run"]).status == "succeeded"
    assert event_of(farm, first.json()["run"]) == {"type": "push", "payload": {"ref": "a+b é"}}


def test_the_manuals_curl_command_starts_a_run(farm, name):
    require("curl", "openssl")
    webhook = add_flow(farm, name, on("deploy"))["webhook"]
    follow("triggers.md", "From a script", farm.directory, URL=webhook["url"], SECRET=webhook["secret"], no_proxy="*")
    assert event_of(farm, wait_for(lambda: runs_of(farm, name), "the run")[0])["payload"] == {"id": 42}


def test_bodies_that_have_not_ended_share_a_limit_and_give_it_back(farm, name):
    webhook = add_flow(farm, name, on("e"))["webhook"]
    head = f"POST /webhooks/flows/x HTTP/1.1\r\nHost: x\r\nContent-Length: {limits.EVENT_BYTES + 1}\r\n\r\n"
    with ExitStack() as stack:
        senders = []
        for _ in range(limits.ARRIVING_EVENT_BYTES // limits.EVENT_BYTES + 1):
            senders.append(stack.enter_context(socket.create_connection(("127.0.0.1", farm.port))))
            senders[-1].sendall(head.encode() + b" " * limits.EVENT_BYTES)
        assert select.select(senders, [], [], 60)[0][0].recv(12) == b"HTTP/1.1 503"
    wait_for(lambda: deliver(webhook, {"type": "other", "payload": "x" * (limits.EVENT_BYTES - 40)}).is_success)


def test_a_webhook_reads_nothing_unsigned_and_does_not_say_which_flows_exist(farm, name):
    webhook = add_flow(farm, name, on("e"))["webhook"]
    refusals = [
        post(webhook["url"], b"{not json", {}),
        post(webhook["url"], b"{}", {"X-Farm-Signature": b"\xff", "Authorization": f"Bearer {TOKEN}"}),
        deliver(webhook | {"secret": "wrong"}, b"{not json"),
        *(deliver({"url": webhook["url"] + tail, "secret": ""}, b"{}") for tail in ("-absent", "%00")),
    ]
    assert {(it.status_code, it.text) for it in refusals} == {(401, refusals[0].text)}
    assert post(webhook["url"], b" " * (limits.EVENT_BYTES + 1), {}).status_code == 413
    assert [deliver(webhook, body).status_code for body in (b"{not json", {"type": "e"})] == [422, 422]
    assert runs_of(farm, name) == []


def test_a_secret_outlasts_an_edit_and_ends_when_it_is_rotated(farm, name):
    old = add_flow(farm, name, on("e"))["webhook"]
    assert add_flow(farm, name, on("edited")).items() >= {"replaced": True, "webhook": old}.items()
    new = farm.json("flow", "webhook", name, "--rotate")
    assert [deliver(it, {"type": "other"}).status_code for it in (old, new)] == [401, 200]


def test_the_largest_deepest_and_oddest_payload_reaches_the_journal(farm, name):
    webhook = add_flow(farm, name, on("e"))["webhook"]
    deep = json.loads("[" * 62 + "]" * 62)
    payload = {"id": "a\0\ud800", "deep": deep, "huge": 10**300, "long": "x" * (limits.EVENT_BYTES - 600)}
    run = deliver(webhook, {"type": "e", "payload": payload}).json()["run"]
    assert finished(farm, run).status == "succeeded"
    assert event_of(farm, run)["payload"] == payload | {"id": "a\ufffd\ufffd"}


def test_an_event_that_gives_no_concurrency_key_is_refused_and_not_acknowledged(farm, name):
    add_flow(farm, name, on("e"), concurrency={"key": "${{ event.payload.branch }}"})
    assert "concurrency key" in send(farm, name, "e", {"id": 1})["error"]
    assert farm.wait(send(farm, name, "e", {"id": 1, "branch": "main"})["run"]).status == "succeeded"


@pytest.mark.slow
def test_a_time_that_can_start_no_run_is_given_up_and_shown(farm, name):
    fails_nowadays = "${{ event.payload.slot < 1500000000 ? 'early' : event.payload.branch }}"
    add_flow(farm, name, EVERY_SECOND, concurrency={"key": fails_nowadays})
    assert "concurrency key" in wait_for(lambda: listed(farm, name)["triggers"][0]["error"], "the failure")


@pytest.mark.parametrize(
    ("flow", "keys", "complaint"),
    [
        ({"triggers": [{"id": "t", "cron": "0 0 31 2 *"}]}, {}, "bad day-of-month"),
        ({"triggers": [{"id": "t", "cron": "@daily", "timezone": "Mars"}]}, {}, "not a time zone"),
        ({"triggers": [{"id": "t", "event_type": "a\0"}]}, {}, "printable"),
        ({"triggers": [{"id": "t", "event_type": "e", "dedupe_key_template": "{{ id }}"}]}, {}, "knows only"),
        ({"triggers": [{"id": "t"}, {"id": "t"}]}, {}, "unique"),
        (
            {"triggers": [{"id": "t", "cron": "@daily"}], "concurrency": {"key": "${{ event.payload.id }}"}},
            {},
            "could start no run",
        ),
        ({"name": ".."}, {}, "webhook's URL"),
        ({"params": {"p": {}}}, {}, "needs a value for p"),
        ({}, {"repo": "absent"}, "no repository is named"),
    ],
)
def test_a_flow_that_could_not_run_is_not_added(farm, flow, keys, complaint):
    flow = {"name": "f", "steps": [QUICK[0] | {"type": "deterministic"}]} | flow
    reply = ask(farm, TOKEN, "POST", "/flows", json={"flow": flow} | keys)
    assert (reply.is_client_error, complaint in reply.text) == (True, True)
    assert ask(farm, TOKEN, "GET", "/flows").json() == []


@pytest.mark.slow
def test_a_time_is_skipped_while_the_last_run_is_live_unless_concurrency_queues_it(farm, name):
    steps = [{"id": "ask", "approval": "Go on?"}]
    add_flow(farm, name, EVERY_SECOND, steps=steps)
    add_flow(farm, f"{name}-queued", EVERY_SECOND, steps=steps, concurrency={"limit": 1})

    wait_for(lambda: runs_of(farm, f"{name}-queued")[2:] and listed(farm, name)["triggers"][0]["skipped_at"], "times")

    (first,) = runs_of(farm, name)
    farm.remote.cancel(first)
    wait_for(lambda: runs_of(farm, name)[1:], "the next time to fire")
    for flow in (name, f"{name}-queued"):
        farm.remote.connection.request("DELETE", f"/flows/{flow}")
        for run in runs_of(farm, flow):
            farm.remote.cancel(run)


def test_a_git_host_that_hangs_holds_up_neither_the_webhook_nor_another_flow(farm, name):
    origin = Project(farm)
    farm.remote.connection.request("PUT", f"/repositories/{name}", json={"url": str(origin.directory)})
    webhook = add_flow(farm, name, on("e"), repo=name)["webhook"]
    add_flow(farm, "other", on("e"))
    origin.shell("git commit -qm new --allow-empty")

    with Store(farm.root / "home").locked(f"last-{name}"):  # as a fetch that hangs would hold it
        held = deliver(webhook, {"type": "e", "payload": {"id": 1}}).json()
        assert farm.wait(send(farm, "other", "e", {"id": 1})["run"]).status == "succeeded"
        assert (held["queued"], runs_of(farm, name)) == (True, [])

    assert finished(farm, held["run"]).status == "succeeded"
    farm.remote.connection.request("DELETE", f"/repositories/{name}")
    assert send(farm, name, "e", {"id": 2})["queued"]
    assert "`farm repo add`" in listed(farm, name)["waiting_for"]


@pytest.mark.slow
def test_a_flood_waits_in_postgres_while_the_limit_of_runs_is_live(farm, name):
    add_flow(farm, name, on("e"), steps=[{"id": "ask", "approval": "Go on?"}])
    runs = [send(farm, name, "e", {"id": id}, wait=0)["run"] for id in range(limits.TRIGGERED_RUNS + 2)]

    wait_for(lambda: (it := listed(farm, name))["waiting_for"] and it["waiting_events"] == 2, "the limit")
    assert runs_of(farm, name) == runs[:-2]
    farm.remote.cancel(runs[0])
    wait_for(lambda: listed(farm, name)["waiting_events"] == 1, "one more to start")

    assert farm.remote.connection.request("DELETE", f"/flows/{name}").json()["waiting_events"] == 1
    assert runs_of(farm, name) == runs[:-1]
    for run in runs[:-1]:
        farm.remote.cancel(run)
