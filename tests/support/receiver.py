"""A server for notices, which answers by script and keeps what it was sent."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import wait_for

SECRET = "T0B0secret_in_the_path"
DRIP = "drip"  # a reply that never ends


@dataclass
class Post:
    path: str
    key: str
    body: dict
    at: float

    @property
    def event(self):
        return self.body["metadata"]["event_type"]

    @property
    def facts(self):
        return self.body["metadata"]["event_payload"]


class Receiver:
    """Each reply is DRIP or (status, headers, body). Past the last it answers as Slack does."""

    def __init__(self, *replies):
        self.replies, self.posts = list(replies), []
        self._closed = threading.Event()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                reply = receiver.replies.pop(0) if receiver.replies else (200, {}, "ok")
                receiver.posts.append(Post(self.path, self.headers["Idempotency-Key"], body, time.monotonic()))
                with suppress(OSError):
                    receiver._answer(self, reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/services/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def awaits(self, count):
        wait_for(lambda: len(self.posts) >= count, f"{count} posts")
        return self.posts

    def _answer(self, handler, reply):
        if reply == DRIP:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self._closed.wait(0.05):
                handler.wfile.write(b"z")
            return
        status, headers, text = reply
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(text.encode())
