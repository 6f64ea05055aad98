"""git's own HTTP backend on the loopback address, which can ask for a login or redirect, and notes each login."""

import os
import subprocess
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class GitHost(ThreadingHTTPServer):
    """Serves `repository` under every path that ends in `.git`."""

    def __init__(self, repository, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repository, self.url = repository, f"http://127.0.0.1:{self.server_port}"
        self.admits = lambda method, given: login in (None, given)
        self.moved = {}  # from a repository's path to its new URL
        self.logins = set()  # each with the repository's path

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, (name, git, rest) = self.server, self.path.partition(".git")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if login := b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode():
            host.logins.add((name + git, login))
        if not host.admits(self.command, login):
            return self._answer(401, ['WWW-Authenticate: Basic realm="git"'])
        if name + git in host.moved:
            return self._answer(301, [f"Location: {host.moved[name + git]}{rest}"])
        path, _, query = rest.partition("?")
        request = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(host.repository),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "anybody",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        head, _, content = subprocess.check_output(["git", "http-backend"], input=body, env=request).partition(
            b"\r\n\r\n"
        )
        return self._answer(200, head.decode().splitlines(), content)

    do_POST = do_GET

    def _answer(self, status, headers, content=b""):
        self.send_response(status)
        for header in [*headers, f"Content-Length: {len(content)}"]:
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
