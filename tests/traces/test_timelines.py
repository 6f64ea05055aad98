"""What a worker adds to a traced run."""

import json

from farm.core import limits
from farm.core.model.flow import OutputContains, SubprocessGate
from farm.core.tracing import traceparent
from farm.worker.processes.output import Secrets
from farm.worker.variables import WorkerEnvironment
from tests.support.attempts import command
from tests.support.attempts import slot as slot
from tests.support.model_gateway import Provider, gateway_to


def test_gates_are_timed_and_steps_told_their_span_only_in_a_traced_run(slot, monkeypatch):
    for name in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        monkeypatch.setenv(name, "key=dummy")
    monkeypatch.delenv("TRACEPARENT", raising=False)
    slot.worker_env = WorkerEnvironment(whole=True)
    gates = [SubprocessGate(command="true"), OutputContains(value="absent")]
    step = command("env | grep -e ^TRACEPARENT -e '^OTEL.*HEADERS' || true", gates=gates)

    plain, traced = slot.run(step), slot.run(step, traced=True)
    own = slot.run(step.model_copy(update={"env": {"TRACEPARENT": "mine"}}), traced=True)

    assert (plain.timeline, plain.output["stdout_tail"]) == (None, "")
    assert traced.output["stdout_tail"] == f"TRACEPARENT={traceparent('run-1', 'token')}\n"
    assert own.output["stdout_tail"] == "TRACEPARENT=mine\n"
    first, second = traced.timeline.parts
    assert [(it.name, it.failed) for it in (first, second)] == [("subprocess_gate", False), ("output_contains", True)]
    assert first.start_ms <= first.end_ms <= second.start_ms <= second.end_ms <= traced.timeline.duration_ms


def test_model_calls_are_timed_up_to_a_bound_and_with_no_text_of_the_agents(monkeypatch):
    def answer(call):
        reply = {"type": "message", "usage": {"input_tokens": 11, "output_tokens": 3}}
        call.begin(429 if b"busy" in call.body else 200, {"content-type": "application/json"})
        call.write(json.dumps(reply).encode())

    monkeypatch.setattr(limits, "TIMED_PARTS", 4)
    with Provider(answer) as provider, gateway_to(provider.url, traced=True) as gateway:
        gateway.attempt.secrets.add(Secrets(["dummy-secret"]))
        for model in ("claude-haiku-4-5", "busy", "a whole prompt", "my-dummy-secret", "one-too-many"):
            gateway.client.post("/v1/messages", json={"model": model, "messages": []})
        timeline = gateway.attempt.results.stopwatch.timeline()

    assert [(it.name, it.failed, it.tokens_in, it.tokens_out) for it in timeline.parts] == [
        ("claude-haiku-4-5", False, 11, 3),
        ("busy", True, None, None),
        ("", False, 11, 3),
        ("", False, 11, 3),
    ]
    assert timeline.left_out == 1
