"""What all processes share about traces: whether they are wanted, and their ids, which follow from names alone."""

from collections.abc import Mapping
from hashlib import sha256


def wants_traces(environ: Mapping[str, str]) -> bool:
    """By OpenTelemetry's variables, of which an empty one counts as unset."""
    exporter = environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if exporter == "none" or environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return exporter == "otlp" or otlp_variable(environ, "ENDPOINT") is not None


def otlp_variable(environ: Mapping[str, str], setting: str) -> str | None:
    """The name of the one that decides this setting, if any is set."""
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
    return next((name for name in names if environ.get(name)), None)


def trace_id(run: str) -> int:
    return int.from_bytes(sha256(f"trace\0{run}".encode()).digest()[:16])


def span_id(run: str, key: str) -> int:
    """An attempt's key is its token."""
    return int.from_bytes(sha256(f"span\0{run}\0{key}".encode()).digest()[:8])


def traceparent(run: str, token: str) -> str:
    """In the form of W3C Trace Context."""
    return f"00-{trace_id(run):032x}-{span_id(run, token):016x}-01"
