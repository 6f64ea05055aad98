"""A relay in front of a test's own HTTP server, which can be down, lose a reply, or keep giving an old one."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_PASSED_ON = ("authorization", "content-type", "x-total-count")


class HttpRelay(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.client = httpx.Client(base_url=target, trust_env=False, timeout=120)
        self.down = False
        self.lose_reply_to = None  # the next POST whose path ends so is carried out, and not answered
        self.stale = None  # replies to a GET whose path holds this are the same from then on
        self.kept = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.client.close()

    def handle_error(self, request, client_address):
        pass  # a coordinator that was killed has hung up


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        server.requests.append(f"{self.command} {self.path}")
        if server.down:
            return
        is_stale = self.command == "GET" and server.stale and server.stale in self.path
        headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
        reply = (is_stale and server.kept.get(self.path)) or server.client.request(
            self.command, self.path, content=body, headers=headers
        )
        if is_stale:
            server.kept[self.path] = reply
        if self.command == "POST" and server.lose_reply_to and self.path.endswith(server.lose_reply_to):
            server.lose_reply_to = None
            return
        self.send_response(reply.status_code)
        for name in filter(reply.headers.__contains__, _PASSED_ON):
            self.send_header(name, reply.headers[name])
        self.send_header("content-length", len(reply.content))
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass
