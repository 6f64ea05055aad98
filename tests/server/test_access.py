import re
from types import SimpleNamespace
from unittest.mock import MagicMock

import httpx
import psycopg
import pytest
from fastapi.routing import iter_route_contexts

from farm.core import protocol
from farm.core.tokens import new_token
from farm.server.app import make_http_app
from tests.support.browser import visitor
from tests.support.cluster import TOKEN, answers, reserve_port
from tests.support.tokens import ask, grant
from tests.support.waiting import wait_for

LOOK = {"viewer", "operator"}
ACT = {"operator"}
OWNER_ALONE = set()
OPEN = {
    "GET /healthz",
    "GET /readyz",
    "POST /webhooks/flows/{name}",
    "POST /webhooks/{tracker}",
    "GET /oauth/linear/callback",
}
SIGNING_IN = {"GET /login", "POST /login", "GET /static/farm.css", "GET /static/icon.svg"}
# Who may, besides the owner.
ROUTES = {
    "GET /api/whoami": {"viewer", "operator", "worker"},
    "GET /api/runs": LOOK,
    "GET /api/runs/{run}": LOOK,
    "GET /api/runs/{run}/journal": LOOK,
    "GET /api/runs/{run}/log": LOOK,
    "GET /api/workers": LOOK,
    "GET /api/activity": LOOK,
    "GET /metrics": LOOK,
    "GET /openapi.json": LOOK,
    "POST /api/runs": ACT,
    "POST /api/runs/{run}/cancel": ACT,
    "POST /api/runs/{run}/retry": ACT,
    "POST /api/runs/{run}/tell": ACT,
    "POST /api/runs/{run}/approve": ACT,
    "POST /api/runs/{run}/reject": ACT,
    "POST /api/snapshots/known": ACT,
    "PUT /api/runs/{run}/start/{snapshot}": ACT,
    "POST /api/snapshots/{snapshot}/pack": {"viewer", "operator", "worker"},
    "PUT /api/runs/{run}/attempts/{token}/snapshots/{snapshot}": {"worker"},
    "GET /api/runs/{run}/snapshots": LOOK,
    "GET /api/snapshots/{snapshot}/diff": LOOK,
    "GET /api/snapshots/{snapshot}/archive": LOOK,
    "GET /api/repositories": LOOK,
    "PUT /api/repositories/{name}": ACT,
    "DELETE /api/repositories/{name}": ACT,
    "POST /api/repositories/{name}/snapshots": ACT,
    "POST /api/repositories/{name}/connections": ACT,
    "GET /api/connections/{id}": ACT,
    "GET /api/flows": LOOK,
    "POST /api/flows": ACT,
    "DELETE /api/flows/{name}": ACT,
    "POST /api/webhooks/{name}": ACT,
    "POST /api/events": ACT,
    "GET /api/feed": LOOK,
    "GET /api/tickets": LOOK,
    "POST /api/tickets": ACT,
    "GET /api/untaken": LOOK,
    "GET /api/tickets/{key}": LOOK,
    "POST /api/tickets/{key}/edit": ACT,
    "POST /api/tickets/{key}/approve": ACT,
    "POST /api/tickets/{key}/reject": ACT,
    "POST /api/tickets/{key}/tell": ACT,
    "POST /api/tickets/{key}/cancel": ACT,
    "POST /api/tickets/{key}/restart": ACT,
    "POST /api/tickets/{key}/move": ACT,
    "GET /api/workflows": LOOK,
    "POST /api/workflows": ACT,
    "DELETE /api/workflows/{name}": ACT,
    "POST /api/recovery": ACT,
    "GET /api/doctor": LOOK,
    "POST /api/gc": OWNER_ALONE,
    "GET /api/tokens": OWNER_ALONE,
    "POST /api/tokens": OWNER_ALONE,
    "DELETE /api/tokens/{name}": OWNER_ALONE,
    "GET /": LOOK,
    "GET /runs": LOOK,
    "GET /runs/{run}": LOOK,
    "GET /runs/{run}/log": LOOK,
    "GET /runs/{run}/output": LOOK,
    "GET /runs/{run}/diff": LOOK,
    "GET /runs/{run}/patch": LOOK,
    "GET /tickets": LOOK,
    "GET /tickets/{repo}/{key}": LOOK,
    "GET /tickets/{repo}/{key}/diff": LOOK,
    "GET /tickets/{repo}/{key}/patch": LOOK,
    "GET /workers": LOOK,
    "GET /static/farm.js": LOOK,
    "POST /logout": LOOK,
    "POST /runs/{run}/{verb}": ACT,
    "POST /tickets/{repo}/{key}/{verb}": ACT,
}
FLOW = [{"id": "a", "command": "true", "checkout": "none"}]


def calls():
    for route in ROUTES:
        method, path = route.split()
        yield route, method, ("/.." + re.sub(r"{.+?}", "nothing", path)).removeprefix("/../api")


def test_the_table_of_roles_has_every_route_of_the_app(tmp_path):
    app = make_http_app(MagicMock(), TOKEN, MagicMock())
    routes = iter_route_contexts(app.routes)
    found = {f"{method} {route.path_format}" for route in routes for method in route.methods}
    assert found == ROUTES.keys() | OPEN | SIGNING_IN


def test_no_route_of_the_app_is_open_to_a_browser_that_should_not_be(farm, tmp_path):
    client = visitor(farm, cookies={"farm_session": TOKEN})

    for route in iter_route_contexts(make_http_app(MagicMock(), TOKEN, MagicMock()).routes):
        for method in (it for it in route.methods if f"{it} {route.path_format}" not in OPEN | SIGNING_IN):
            reply = client.request(method, re.sub(r"{.+?}", "nothing", route.path_format))
            assert reply.status_code == 401, (method, route.path_format)


def test_each_role_gets_past_the_routes_of_the_table_and_no_other(farm):
    tokens = {role: grant(farm, role) for role in ("viewer", "operator", "worker")} | {"owner": TOKEN}

    for route, method, path in calls():
        query = "?dry_run=true" if path == "/gc" else ""
        statuses = {role: ask(farm, token, method, path + query).status_code for role, token in tokens.items()}
        assert {role for role, status in statuses.items() if status != 403} == ROUTES[route] | {"owner"}, route
        assert all(status != 401 and status < 500 for status in statuses.values()), route


@pytest.mark.parametrize(
    "authorization",
    [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", f"Bearer {new_token()}"],
    ids=["none", "empty", "wrong", "basic", "longer", "never granted"],
)
def test_every_route_answers_401_before_any_other_check(farm, authorization):
    headers = {protocol.HEADER: "999"} | ({"Authorization": authorization} if authorization else {})
    strays = [("", "DELETE", "/runs"), ("", "GET", "/unknown"), ("", "GET", "/runs/")]

    with httpx.Client(base_url=f"{farm.url}/api", headers=headers, trust_env=False) as client:
        for _, method, path in [*calls(), *strays]:
            assert client.request(method, f"{path}?limit=bad", content=b"{").status_code == 401, (method, path)


def test_a_token_is_printed_once_stored_hashed_and_dead_once_revoked(farm):
    token = farm.command("token", "create", "Night-Build", "--role", "Viewer").stdout.removesuffix("\n")
    me = ask(farm, token, "GET", "/whoami").json()
    assert (me["name"], me["role"], me["protocol"]) == ("night-build", "viewer", protocol.PROTOCOL)
    with psycopg.connect(farm.database_url) as connection:
        stored = str(connection.execute("SELECT * FROM farm_tokens").fetchall())
    assert "night-build" in stored
    assert token.removeprefix("farm_") not in stored + farm.log_of("coordinator")

    assert farm.json("token", "revoke", "night-build")["revoked_at"]

    assert ask(farm, token, "GET", "/whoami").status_code == 401
    assert re.search(r"night-build +viewer +[-\d]+ [:\d]+ +[-\d]+ [:\d]+", farm.command("token", "list").stdout)
    assert "is or was named" in farm.command("token", "create", "night-build", "--role", "worker", status=2).stderr


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"name": "Owner"}, "farm's own"),
        ({"name": "a/b"}, "cannot name"),
        ({"name": "a\0"}, "cannot name"),
        ({"role": "owner"}, "role"),
    ],
)
def test_no_token_can_be_made_that_passes_for_the_owner_or_cannot_be_named(farm, keys, complaint):
    reply = ask(farm, TOKEN, "POST", "/tokens", json={"name": "a", "role": "viewer", "digest": "0" * 64} | keys)
    assert reply.status_code == 422
    assert complaint in reply.text


def test_making_a_token_can_be_repeated_after_a_lost_answer(farm):
    wanted = {"name": "twice", "role": "viewer", "digest": "1" * 64}
    first, second = (ask(farm, TOKEN, "POST", "/tokens", json=wanted) for _ in range(2))
    assert (second.status_code, second.json()) == (200, first.json())


def test_runs_last_and_keys_belong_to_the_token_that_started_them(farm):
    ci, bot = grant(farm, "operator", "ci"), grant(farm, "operator", "bot")
    submit = ("submit", farm.write(FLOW), "--key", "release-7")
    run = farm.command(*submit, env={"FARM_TOKEN": ci}).stdout.strip()
    later = farm.submit(FLOW)

    assert ask(farm, ci, "GET", "/runs/last").json()["id"] == run
    assert ask(farm, bot, "GET", "/runs/last").status_code == 404
    assert farm.command(*submit, env={"FARM_TOKEN": ci}).stdout.strip() == run
    assert f"run {run}, which ci started" in farm.command(*submit, env={"FARM_TOKEN": bot}, status=2).stderr
    assert [(it.id, it.started_by) for it in farm.remote.runs(2, None)] == [(later, "owner"), (run, "ci")]
    assert farm.wait(run).started_by == "ci"
    assert re.search(rf"^{run} .* ci$", farm.command("runs").stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("theirs", "complaint"),
    [
        (protocol.PROTOCOL + 1, "upgrade the coordinator first"),
        (protocol.OLDEST_SERVED - 1, "too old"),
        ("x", "number"),
    ],
)
def test_a_client_of_a_release_that_is_not_served_is_told_what_to_upgrade(farm, theirs, complaint):
    reply = ask(farm, TOKEN, "GET", "/runs", headers={protocol.HEADER: str(theirs)})
    assert reply.status_code == 400
    assert complaint in reply.json()["detail"]


@pytest.mark.slow
def test_a_revocation_reaches_a_standby(cluster):
    cluster.start_coordinator()
    token = grant(cluster, "viewer", "guest")
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        standby = SimpleNamespace(url=f"http://127.0.0.1:{port}")
        cluster.launch_coordinator("standby", port)
        wait_for(lambda: answers(f"{standby.url}/healthz"), "the standby")
    assert ask(standby, token, "GET", "/runs").status_code == 200

    ask(cluster, TOKEN, "DELETE", "/tokens/guest").raise_for_status()

    wait_for(lambda: ask(standby, token, "GET", "/runs").status_code == 401, "the standby to refuse it")
