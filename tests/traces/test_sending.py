"""Real runs, and what a receiver gets of them."""

import pytest
from sqlalchemy import text

from farm.coordinator.journal.database import open_database
from farm.traces.exporter import Exporter
from farm.traces.sender import TraceSender
from tests.support.attempts import CALLING_WRAPPER
from tests.support.environments import make_project
from tests.support.model_server import TOKENS_IN, ModelServer, Say
from tests.support.otel_tui import LOGIN, otel_tui
from tests.support.otlp import OtlpReceiver
from tests.support.sandbox import SANDBOX_ON
from tests.support.waiting import wait_for

PRIVATE = "words-that-stay-in-the-farm"


@pytest.fixture
def receiver(monkeypatch):
    with OtlpReceiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20dummy-login")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield receiver


def outline(spans, parent=""):
    """Without the waits, of which the shortest have no span."""
    children = sorted((it for it in spans if it.parent == parent), key=lambda it: (it.start, it.end))
    shown = (it for it in children if "farm.wait" not in it.attributes)
    return [(it.name + "!" * it.failed, *outline(spans, it.id)) for it in shown]


def finding(cluster):
    return next(it for it in cluster.remote.examine(30).findings if it.check == "traces")


def in_database(cluster, statement):
    database = open_database(cluster.database_url)
    with database.connect() as connection:
        found = connection.scalar(text(statement))
    database.dispose()
    return found


@pytest.mark.slow
def test_a_real_receiver_gets_one_whole_trace_of_a_run_that_loses_its_worker_and_its_coordinator(cluster, monkeypatch):
    def start_coordinator(login):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{login}")
        cluster.start_coordinator()

    with otel_tui(cluster.root / "otel-tui") as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        start_coordinator(LOGIN)
        cluster.start_workers("w1", "w2")
        gate = {"type": "subprocess_gate", "command": "true"}
        work = cluster.held("work", "echo $TRACEPARENT", dependsOn=["first"], verification=gate)
        first = cluster.marking("first", "exit 3", allowFailure=True, maxIterations=1)
        run = cluster.submit({"name": "shop", "steps": [first, work]})
        cluster.started("work")
        victim = cluster.taken(run, "work").worker
        sent = "SELECT sent > (SELECT max(seq) FROM farm_journal) FROM farm_traces"
        wait_for(lambda: in_database(cluster, sent), "spans of a run that goes on")

        cluster.kill_coordinator()
        cluster.workers[victim].kill()
        start_coordinator("a-wrong-login")
        cluster.started("work", times=2)
        wait_for(lambda: "answers 401" in finding(cluster).detail, "the doctor to tell of the refusal")
        cluster.kill_coordinator()
        start_coordinator(LOGIN)
        cluster.release("work")
        report, rows = cluster.wait(run), receiver.open_the_only_trace("run shop")
        details = [receiver.details, *(receiver.details_of_next_span() for _ in rows[1:])]

    assert [it for it in rows if "wait for" not in it] == [
        "run shop",
        " step first!",
        "  attempt!",
        " step work",
        "  attempt!",
        "  attempt",
        "   gate subprocess_gate",
    ]
    assert len({it["span id"] for it in details}) == len(rows)
    _, lost, last = (it for it in details if it["name"] == "attempt")
    assert [lost[f"farm.{it}"] for it in ("worker", "reason", "attempt")] == [victim, "lease_expired", "1"]
    assert report.steps[1].output["stdout_tail"].endswith(f"-{last['span id']}-01\n")
    assert finding(cluster).status == "ok"
    wait_for(lambda: not in_database(cluster, "SELECT count(*) FROM farm_traces"), "the trace's mark to go")


def test_no_text_of_a_run_is_on_the_wire_and_the_login_is_nowhere_else(cluster, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop-farm")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=shop")
    cluster.start_coordinator()
    cluster.start_workers("w1", arguments=["--pass-env", "OTEL_EXPORTER_OTLP_HEADERS"])
    gate = {"type": "subprocess_gate", "command": f"echo {PRIVATE}; exit 3"}
    script = f"echo $TRACEPARENT ${{OTEL_EXPORTER_OTLP_HEADERS:-none}} {PRIVATE}"
    report = cluster.finish([cluster.marking("work", script, verification=gate, maxIterations=1)])
    spans = receiver.whole_trace(report.id)

    assert outline(spans)[0][1] == ("step work!", ("attempt!", ("gate subprocess_gate!",)))
    (attempt,) = (it for it in spans if it.name == "attempt")
    assert f"00-{attempt.trace}-{attempt.id}-01 none {PRIVATE}" in cluster.command("logs", report.id).stdout
    assert (attempt.resource["service.name"], attempt.resource["team"]) == ("shop-farm", "shop")
    assert {(path, it["Authorization"]) for path, it in receiver.requests} == {("/v1/traces", "Bearer dummy-login")}
    assert PRIVATE.encode() not in b"".join(receiver.bodies)
    assert "dummy-login" not in cluster.log_of("coordinator")


@pytest.mark.slow
def test_a_receiver_that_hangs_holds_up_no_run_and_spans_that_it_will_never_take_hold_up_no_others(cluster, receiver):
    receiver.status = 400
    receiver.is_awake.clear()
    cluster.start_coordinator()
    cluster.start_workers("w1", slots=4)
    cluster.finish([cluster.marking("refused")])
    wait_for(lambda: receiver.requests, "a request")
    receiver.status = 200

    small = cluster.finish([cluster.marking("only")]).id
    large = cluster.finish([{"id": f"s{n}", "checkout": "none", "command": "true"} for n in range(200)]).id
    assert not receiver.spans
    assert in_database(cluster, "SELECT count(*) FROM farm_outbox") == 0
    receiver.is_awake.set()

    spans = receiver.whole_trace(large)
    assert len({it.id for it in spans}) == len(spans)
    assert sum(it.name == "attempt" for it in spans) == 200
    assert receiver.whole_trace(small)[-1].resource["service.name"] == "farm"
    assert "spans are dropped: the receiver answers 400" in cluster.log_of("coordinator")


def test_traces_are_given_up_a_day_after_their_runs_have_ended(new_database, receiver):
    database = open_database(new_database(migrated=True))
    runs = """INSERT INTO farm_runs (id, flow, started_by, started_at, status, reason, ended_at) VALUES
        ('old', '', '', 'epoch', 'succeeded', 'success', now() - interval '25 hours'),
        ('recent', '', '', 'epoch', 'succeeded', 'success', now() - interval '23 hours'),
        ('live', '', '', 'epoch', 'waiting', NULL, NULL)"""
    with database.connect() as connection:
        connection.execute(text(runs))
        connection.execute(text("INSERT INTO farm_traces (run_id) SELECT id FROM farm_runs"))
        TraceSender(database, Exporter()).give_up_on_old()
        assert set(connection.scalars(text("SELECT run_id FROM farm_traces"))) == {"recent", "live"}
    database.dispose()


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_sandboxed_agent_has_its_span_and_its_calls_and_runs_still_share_their_setup(cluster, receiver):
    work = 'call; call; echo "$(cat lib/told) $TRACEPARENT"'
    make_project(cluster.directory, wrapper=CALLING_WRAPPER + work)
    (wrapper := cluster.directory / "wrapper").chmod(0o755)
    setup = {"command": "mkdir lib; echo ${TRACEPARENT:-none} > lib/told", "inputs": ["requirements.txt"]}
    flow = {"setup": setup, "steps": [{"id": "work", "cli": str(wrapper), "instruction": PRIVATE}]}
    with ModelServer(lambda _: Say(PRIVATE)) as model:
        model_at = {"ANTHROPIC_API_KEY": "a-dummy-key", "ANTHROPIC_BASE_URL": model.url}
        cluster.start_coordinator()
        cluster.start_workers("w1", env=SANDBOX_ON | model_at, arguments=[f"--pass-env={it}" for it in model_at])
        reports = {state: cluster.wait(cluster.submit_tree(flow)) for state in ("built", "reused")}

    for state, report in reports.items():
        spans, call = receiver.whole_trace(report.id), ("chat claude-haiku-4-5",)
        assert outline(spans)[0][1] == ("step work", ("attempt", ("setup",), call, call))
        (attempt,) = (it for it in spans if it.name == "attempt")
        assert f"none 00-{attempt.trace}-{attempt.id}-01" in str(report.steps[0].output)
        assert (attempt.attributes["farm.setup"], attempt.attributes["farm.tokens_in"]) == (state, 2 * TOKENS_IN)
        assert sum(it.attributes.get("gen_ai.usage.input_tokens", 0) for it in spans) == 2 * TOKENS_IN
    assert not any(it.encode() in b"".join(receiver.bodies) for it in (PRIVATE, "a-dummy-key"))
