"""OpenTelemetry's variables."""

import subprocess
import sys

import pytest

from farm.core.errors import FarmError
from farm.core.tracing import wants_traces
from farm.traces.exporter import Exporter, refuse_unusable

ON = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"OTEL_SERVICE_NAME": "shop", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://127.0.0.1:1"}, False),
        (ON | {"OTEL_SDK_DISABLED": "TRUE"}, False),
        (ON | {"OTEL_TRACES_EXPORTER": "none"}, False),
        (ON | {"OTEL_SDK_DISABLED": "false"}, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1"}, True),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
    ],
)
def test_what_turns_traces_on(variables, wanted):
    assert wants_traces(variables) is wanted


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "TRACES_PROTOCOL=http/protobuf"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json", "TRACES_PROTOCOL=http/protobuf"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "unset it"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", "http://HOST:4318"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:port", "http://HOST:4318"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://me:dummy@collector", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization: dummy", "NAME=VALUE"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=dummy%0A1", "NAME=VALUE"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0", "seconds above 0"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd", "gzip"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "-----BEGIN dummy", "path of a PEM file"),
    ],
)
def test_what_cannot_work_is_refused_with_the_remedy_and_no_secret(name, value, remedy):
    with pytest.raises(FarmError, match=f"^{name} .*{remedy}") as refusal:
        refuse_unusable(ON | {name: value})
    assert "dummy" not in str(refusal.value)


def test_the_sampler_decides_for_each_whole_run_and_always_alike(monkeypatch):
    variables = {
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.25",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.5",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
    }
    for name, value in (ON | variables).items():
        monkeypatch.setenv(name, value)
    one, other = ([n for n in range(400) if it.samples(str(n))] for it in (Exporter(), Exporter()))

    assert one == other
    assert 70 < len(one) < 130


@pytest.mark.slow
def test_a_farm_without_traces_imports_nothing_for_them():
    code = """import sys, farm.core.startup
farm.core.startup.begin()
import farm.server.serve, farm.tasks.worker
farm.core.startup.finish()
print(*sys.modules)"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert [it for it in modules if it.startswith(("farm.traces", "opentelemetry.sdk", "opentelemetry.exp"))] == []
