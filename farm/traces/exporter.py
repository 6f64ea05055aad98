"""Sends spans through OpenTelemetry's SDK and its exporter for OTLP over HTTP, which read their own variables."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import requests
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags, set_span_in_context
from opentelemetry.util.re import parse_env_headers

from farm.core.errors import FarmError
from farm.core.tracing import otlp_variable, span_id, trace_id
from farm.traces.spans import Span

_NS_PER_MS = 1_000_000
_LARGEST_INTEGER = 2**63 - 1
_NEVER_TAKEN = (400, 413)  # these are about the spans, and other refusals about the receiver or the settings
_TIMEOUT_MS, _LEAST_TIMEOUT_MS = 10_000, 100  # one below that was meant as seconds
_OR_NONE = "or set OTEL_TRACES_EXPORTER=none to send no traces"


class NotSent(Exception):
    """Its text holds no address and no header."""

    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


class Exporter:
    def __init__(self) -> None:
        """Raises `FarmError` for a variable that cannot work."""
        # These quote headers and addresses, and speak at every try.
        for name in ("opentelemetry.util.re", "opentelemetry.exporter"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        refuse_unusable(os.environ)
        self._ids, self._session = _GivenIds(), _Session()
        named = OTELResourceDetector().detect().attributes.get(SERVICE_NAME)
        try:
            resource = Resource.create({SERVICE_NAME: named or "farm"})
            self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
            provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
            self._exporter = OTLPSpanExporter(session=self._session, timeout=_timeout_ms(os.environ) / 1000)
        except ValueError as error:
            raise FarmError(f"an OTEL_ variable cannot be used: {error}; correct it, {_OR_NONE}") from None
        self._tracer = provider.get_tracer("farm", version("stepfarm"))

    def samples(self, run: str) -> bool:
        return self._sampler.should_sample(Context(), trace_id(run), "run").decision is Decision.RECORD_AND_SAMPLE

    def send(self, spans: Sequence[Span]) -> None:
        """Raises `NotSent`. For one thread at a time."""
        self._session.forget()
        made, result = [self._made(it) for it in spans], SpanExportResult.FAILURE
        with suppress(Exception):  # some versions let a failed request's error through
            result = self._exporter.export(made)
        if self._session.failure:
            raise self._session.failure
        if result is not SpanExportResult.SUCCESS:
            raise NotSent("the exporter could not encode them", permanent=True)

    def _made(self, span: Span) -> ReadableSpan:
        self._ids.trace, self._ids.span = trace_id(span.run), span_id(span.run, span.key)
        context = Context()
        if span.parent:
            parent = SpanContext(self._ids.trace, span_id(span.run, span.parent), False, TraceFlags(TraceFlags.SAMPLED))
            context = set_span_in_context(NonRecordingSpan(parent), context)
        attributes = {
            name: min(value, _LARGEST_INTEGER) if isinstance(value, int) else value
            for name, value in {"farm.run": span.run, "error.type": span.error, **span.attributes}.items()
            if value is not None
        }
        made = self._tracer.start_span(span.name, context, attributes=attributes, start_time=span.start * _NS_PER_MS)
        if span.error:
            made.set_status(StatusCode.ERROR, span.error)
        made.end(max(span.start, span.end) * _NS_PER_MS)  # a new leader's clock may be behind
        assert isinstance(made, ReadableSpan)
        return made


def refuse_unusable(environ: Mapping[str, str]) -> None:
    """The SDK would go on without a word, or with one that quotes a secret."""
    if (exporter := environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()) not in ("", "otlp"):
        raise FarmError(f"OTEL_TRACES_EXPORTER is {exporter!r}, and farm has only otlp; unset it, {_OR_NONE}")
    if (name := otlp_variable(environ, "PROTOCOL")) and environ[name].strip().lower() != "http/protobuf":
        raise FarmError(
            f"{name} is {environ[name]!r}, and farm sends traces only as http/protobuf; set "
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf and give the receiver's HTTP port, usually 4318, "
            f"{_OR_NONE}"
        )
    if (name := otlp_variable(environ, "ENDPOINT")) and (objection := _objection_to(environ[name])):
        raise FarmError(f"{name} {objection}")
    if name := otlp_variable(environ, "HEADERS"):
        headers = [parse_env_headers(it, liberal=True) for it in environ[name].split(",") if it.strip()]
        if not all(it and all(value.isprintable() and value.isascii() for value in it.values()) for it in headers):
            raise FarmError(f"{name} cannot be read; write it as NAME=VALUE,NAME=VALUE, with %2C for a value's comma")
    _timeout_ms(environ)
    if (name := otlp_variable(environ, "COMPRESSION")) and environ[name].lower() not in ("gzip", "deflate", "none"):
        raise FarmError(f"{name} is {environ[name]!r}; give gzip, deflate or none")
    for setting in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"):
        if (name := otlp_variable(environ, setting)) and not os.access(environ[name], os.R_OK):
            raise FarmError(f"{name} names no file that this user can read; give the path of a PEM file")


def _timeout_ms(environ: Mapping[str, str]) -> int:
    """As the specification has it. Python's exporter would take the same number for seconds."""
    if not (name := otlp_variable(environ, "TIMEOUT")):
        return _TIMEOUT_MS
    if not re.fullmatch("[0-9]{1,9}", environ[name]) or int(environ[name]) < _LEAST_TIMEOUT_MS:
        raise FarmError(
            f"{name} is {environ[name]!r}; give {_LEAST_TIMEOUT_MS} milliseconds or more, "
            f"as in OTEL_EXPORTER_OTLP_TRACES_TIMEOUT={_TIMEOUT_MS}"
        )
    return int(environ[name])


def _objection_to(endpoint: str) -> str | None:
    try:
        url = urlsplit(endpoint)
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        return "is no URL of HTTP; write it as http://HOST:4318 or https://HOST"
    if url.username or url.password:
        return "holds a login, which steps could read; give that in OTEL_EXPORTER_OTLP_HEADERS"
    return None


class _GivenIds(IdGenerator):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


def _why_unreachable(error: BaseException) -> str:
    """In the system's words. The library's own may quote the URL or a header, either of which may hold a login."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


class _Session(requests.Session):
    """It notes why a request failed, since the exporter tells only that it did, and takes a redirect for a delivery."""

    failure: NotSent | None = None

    def forget(self) -> None:
        self.failure = None

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        # Or a login in ~/.netrc would replace the headers', and REQUESTS_CA_BUNDLE the receiver's certificate.
        options = {"auth": lambda it: it, "verify": self.verify} | options
        try:
            response = super().request(*arguments, **options)
        except Exception as error:
            self.failure = NotSent(f"the receiver cannot be reached ({_why_unreachable(error)})")
            raise
        status = response.status_code
        refusal = NotSent(f"the receiver answers {status}", permanent=status in _NEVER_TAKEN)
        self.failure = refusal if status >= 300 else None
        return response
