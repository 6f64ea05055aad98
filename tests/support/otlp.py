"""A receiver of traces for what the real one in `otel_tui` cannot do: hang, refuse on cue, and show what came."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import wait_for


@dataclass
class Received:
    trace: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    failed: bool
    attributes: dict
    resource: dict


class OtlpReceiver(ThreadingHTTPServer):
    """It keeps spans only while its `status` is 200, and answers only while `is_awake` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Export)
        self.url, self.status, self.is_awake = f"http://127.0.0.1:{self.server_port}", 200, threading.Event()
        self.requests, self.bodies, self.spans = [], [], []
        self.is_awake.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_awake.set()
        self.shutdown()
        self.server_close()

    def of(self, run):
        return [it for it in self.spans if it.attributes["farm.run"] == run]

    def whole_trace(self, run):
        """The root comes last."""
        wait_for(lambda: any(not it.parent for it in self.of(run)), f"the root span of run {run}")
        return self.of(run)


class _Export(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        status = server.status
        server.requests.append((self.path, self.headers))
        server.is_awake.wait()
        if status == 200:
            server.bodies.append(body)
            server.spans += list(_decoded(body))
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


def _decoded(body):
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        for it in (span for scope in group.scope_spans for span in scope.spans):
            ids = (it.trace_id.hex(), it.span_id.hex(), it.parent_span_id.hex())
            times, failed = (
                (it.start_time_unix_nano, it.end_time_unix_nano),
                it.status.code == it.status.STATUS_CODE_ERROR,
            )
            yield Received(*ids, it.name, *times, failed, _values(it.attributes), _values(group.resource.attributes))


def _values(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}
