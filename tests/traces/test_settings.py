"""OpenTelemetry's variables."""

import io
import subprocess
import sys

import pytest
import requests

from farm.core.errors import FarmError
from farm.core.tracing import wants_traces
from farm.traces.exporter import Exporter, NotSent, refuse_unusable
from farm.traces.spans import Span
from tests.support.cluster import reserve_port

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
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10", "milliseconds"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s", "milliseconds"),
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
        "OTEL_EXPORTER_OTLP_TIMEOUT": "500",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
    }
    for name, value in (ON | variables).items():
        monkeypatch.setenv(name, value)
    one, other = ([n for n in range(400) if it.samples(str(n))] for it in (Exporter(), Exporter()))

    assert one == other
    assert 70 < len(one) < 130


@pytest.fixture
def export(monkeypatch, tmp_path):
    """Of one span. It gives the request as it would go on the wire, with its options."""

    def export(status=200, **variables):
        sent = []

        def answer(_, request, **options):
            sent.append((request, options))
            response = requests.Response()
            response.status_code, response.raw = status, io.BytesIO()
            return response

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", answer)
        (netrc := tmp_path / "netrc").write_text("default login me password for-other-hosts")
        for name, value in (ON | {"NETRC": netrc} | variables).items():
            monkeypatch.setenv(name, str(value))
        Exporter().send([Span("run", "run", None, "run", 0, 1, {})])
        return sent[0]

    return export


def test_the_timeout_is_in_milliseconds(export):
    assert export()[1]["timeout"] == pytest.approx(10, rel=0.3)
    assert export(OTEL_EXPORTER_OTLP_TIMEOUT=30000)[1]["timeout"] == pytest.approx(30, rel=0.3)


def test_the_login_is_never_that_of_netrc(export):
    assert "Authorization" not in export()[0].headers
    assert export(OTEL_EXPORTER_OTLP_HEADERS="Authorization=mine")[0].headers["Authorization"] == "mine"


def test_the_receivers_own_certificate_outranks_the_hosts_bundle(export):
    assert export(REQUESTS_CA_BUNDLE="bundle")[1]["verify"] == "bundle"
    assert export(OTEL_EXPORTER_OTLP_CERTIFICATE=__file__)[1]["verify"] == __file__


def test_spans_that_were_redirected_still_wait(export):
    with pytest.raises(NotSent, match="answers 308") as failure:
        export(status=308)
    assert not failure.value.permanent


def test_a_receiver_that_is_down_is_told_of_in_the_systems_words(monkeypatch):
    with reserve_port() as unserved:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{unserved.getsockname()[1]}/a-key")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "500")  # too short for another try
        monkeypatch.setenv("no_proxy", "*")
        with pytest.raises(NotSent, match=r"^the receiver cannot be reached \(Connection refused\)$"):
            Exporter().send([Span("run", "run", None, "run", 0, 1, {})])


@pytest.mark.slow
def test_a_farm_without_traces_imports_nothing_for_them():
    code = """import sys, farm.core.startup
farm.core.startup.begin()
import farm.server.serve, farm.tasks.worker
farm.core.startup.finish()
print(*sys.modules)"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert [it for it in modules if it.startswith(("farm.traces", "opentelemetry.sdk", "opentelemetry.exp"))] == []
