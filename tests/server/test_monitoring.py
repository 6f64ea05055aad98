"""Metrics, alert rules, JSON logs and the API's description."""

import inspect
import json
import re
import subprocess
from pathlib import Path
from unittest.mock import MagicMock

import psycopg
import pytest
from fastapi import Request
from fastapi.routing import iter_route_contexts
from jsonschema import Draft202012Validator

from farm.server.app import make_http_app
from tests.support.cluster import TOKEN
from tests.support.metrics import get, samples
from tests.support.tools import require
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/alerts.yaml"
ODD = 'say "hi"\\'


def promtool(*arguments, **options):
    require("promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_and_json_logs_tell_of_a_backlog_a_lost_lease_and_spend(cluster):
    as_json, go = {"FARM_LOG_FORMAT": "JSON"}, cluster.root / "go"
    settings = {"FARM_DATABASE_URL": cluster.database_url, "FARM_LEASE_SECONDS": "2", **as_json}
    cluster.start_logged("coordinator", "serve", "--port", cluster.port, env=settings)
    wait_for(lambda: "leading" in cluster.log_of("coordinator"), "the coordinator to lead")
    cluster.start_workers("w1", slots=1, env=as_json)
    holding = {"command": f"echo private; until [ -e {go} ]; do sleep 0.05; done", "checkout": "none"}
    run = cluster.submit([{"id": ODD, **holding}])
    cluster.taken(run, ODD)
    queued = cluster.submit([{"id": id, **holding} for id in "ab"])
    unserved = cluster.submit([{"id": "c", "labels": ["gpu", "big"], **holding}])

    now = wait_for(lambda: (it := samples(cluster))["farm_busy_slots", ""] and it, "the worker to say that it is busy")
    assert [now["farm_backlog_steps", labels] for labels in ("", "big,gpu")] == [2, 1]
    assert [now["farm_unserved_steps", labels] for labels in ("", "big,gpu")] == [0, 1]
    assert now["farm_backlog_by_need", "", "big,gpu", "false"] == 1
    assert (now["farm_leading",], now["farm_runs", "running"], now["farm_slots", ""]) == (1, 3, 1)

    for other in (queued, unserved):
        cluster.remote.cancel(other)
    with cluster.frozen(cluster.workers["w1"]):
        wait_for(lambda: samples(cluster)["farm_leases_lost_total", "lease_expired"], "the lease to be lost")
    go.touch()
    with psycopg.connect(cluster.database_url) as connection:
        connection.execute("INSERT INTO farm_spend VALUES (now(), 'a', '', '', 30, 4, 1.5, 0)")
        connection.execute("INSERT INTO farm_spend VALUES (now(), 'b', 'a flow', '', 30, 4, 1.5, 0)")
        late = "'key', 'unknown', 'lane', '{}', now() - interval '1 hour'"
        connection.execute(f"INSERT INTO farm_outbox (key, kind, lane, payload, created_at) VALUES ({late})")
    now = wait_for(lambda: (it := samples(cluster))["farm_runs_ended_total", "succeeded"] and it, "the run to end")

    assert now["farm_dispatch_delay_seconds_count",] >= 2
    assert (now["farm_attempts_total", "success"], now["farm_backlog_steps", "big,gpu"]) == (1, 0)
    assert (now["farm_spend_dollars_total",], now["farm_spend_tokens_total", "in"]) == (1.5, 30)
    assert (now["farm_outbox_lag_seconds", "unknown"] >= 3600, now["farm_outbox_lag_seconds", "ticket"]) == (True, 0)
    promtool("check", "metrics", input=get(cluster, "/metrics").text)
    names = {key[0] for key in now}
    assert set(re.findall(r"farm_\w+", ALERTS.read_text())) <= names
    documented = set(re.findall(r"`(farm_\w+)", (ROOT / "docs/monitoring.md").read_text()))
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in names} == documented

    logs = {name: [json.loads(line) for line in cluster.log_of(name).splitlines()] for name in ("coordinator", "w1")}
    told = [(it["message"], it.get("step"), it.get("attempt")) for it in logs["coordinator"] if it.get("run") == run]
    assert told[:3] == [("run.started", None, None), ("attempt.started", ODD, 1), ("attempt.lost", ODD, 1)]
    assert (told[-2][:2], told[-1][0]) == (("attempt.finished", ODD), "run.ended")
    lost = next(it for it in logs["w1"] if it["message"].startswith("lease lost"))
    assert (lost["level"], lost["run"], lost["step"], lost["attempt"]) == ("warning", run, ODD, 1)
    assert "private" not in str(logs)


def test_each_alert_fires_for_its_fault_and_none_on_a_healthy_farm(tmp_path):
    leader = 'farm_leading{job="farm"}'
    backlog, unserved = 'farm_backlog_steps{labels="gpu"}', 'farm_unserved_steps{labels="gpu"}'
    healthy = {leader: "1+0x90", "farm_redis_up": "1+0x90", backlog: "3 0+0x90", unserved: "0+0x90"}
    healthy |= {"farm_leases_lost_total": "0+0x85 1+0x5", "farm_outbox_lag_seconds": "5+0x90"}
    healthy |= {"farm_spend_dollars_total": "900+0.5x90"}
    faults = {
        None: {},
        "FarmHasNoLeader": {leader: "1 0+0x90"},
        "FarmCannotReachRedis": {"farm_redis_up": "0+0x90"},
        "FarmStepsHaveNoWorker": {backlog: "3+0x90", unserved: "3+0x90"},
        "FarmBacklogStays": {backlog: "3+0x90"},
        "FarmLosesLeases": {"farm_leases_lost_total": "0+1x90"},
        "FarmOutboxLags": {"farm_outbox_lag_seconds": "0+60x90"},
        "FarmSpendsFast": {"farm_spend_dollars_total": "900+1x90"},
    }
    assert set(re.findall(r"alert: (\w+)", ALERTS.read_text())) == faults.keys() - {None}
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in (healthy | series).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "90m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, series in faults.items()
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))

    promtool("test", "rules", tmp_path / "tests.yaml")


def test_the_manuals_expression_for_autoscaling_adds_busy_slots_and_backlog(tmp_path):
    expression = re.search(r"```promql\n(.+)\n", (ROOT / "docs/monitoring.md").read_text())[1]
    busy, backlog = 'farm_busy_slots{labels="gpu,linux"}', 'farm_backlog_by_need{labels="gpu", clis="claude"}'
    others = {'farm_backlog_by_need{labels=""}': "9", 'farm_backlog_by_need{labels="gpu", clis="codex"}': "9"}
    tests = [
        {
            "input_series": [{"series": name, "values": value} for name, value in series.items()],
            "promql_expr_test": [{"expr": expression, "exp_samples": [{"labels": "{}", "value": slots}]}],
        }
        for series, slots in [({busy: "2", backlog: "3", **others}, 5), ({backlog: "3"}, 3)]
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"tests": tests}))

    promtool("test", "rules", tmp_path / "tests.yaml")


@pytest.mark.filterwarnings("ignore::pydantic.warnings.UnsupportedFieldAttributeWarning")
def test_the_description_has_only_the_promised_routes_with_their_bodies_and_fits_a_real_answer(farm, tmp_path):
    document = get(farm, "/openapi.json").json()

    for route in iter_route_contexts(make_http_app(MagicMock(), TOKEN, MagicMock()).routes):
        method = min(route.methods)
        if operation := document["paths"].get(route.path_format, {}).get(method.lower()):
            reads = Request in (it.annotation for it in inspect.signature(route.endpoint).parameters.values())
            if reads and method in ("POST", "PUT") and "/webhooks" not in route.path_format:
                assert "requestBody" in operation, route.path_format
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert references <= document["components"]["schemas"].keys()
    assert document["paths"]["/healthz"]["get"]["security"] == []
    assert "post" not in document["paths"]["/api/runs"]
    assert not re.search("/snapshots|/tokens|/journal", " ".join(document["paths"]))
    assert [it["name"] for it in document["paths"]["/api/runs/{run}"]["get"]["parameters"]] == ["run", "wait"]

    def check(part, value):
        schema = part["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(value)

    run = farm.submit([{"id": "a", "command": "true", "checkout": "none"}])
    check(document["paths"]["/api/runs/{run}"]["get"]["responses"]["200"], get(farm, f"/api/runs/{run}?wait=60").json())
    check(document["paths"]["/api/tickets/{key}/move"]["post"]["requestBody"], {"node": "end"})
    with pytest.raises(Exception, match="'step' is a required property"):
        check(document["paths"]["/api/runs/{run}/tell"]["post"]["requestBody"], {"text": "Hello"})
