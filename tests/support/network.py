"""A gateway with no sandbox before it, and a stand-in for the internet behind it, where every address is the test's."""

import math
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address

import pytest

from farm.gateway import connections, proxy
from farm.gateway.server import GatewayServer
from farm.worker.attempt import Attempt, AttemptChannel
from farm.worker.processes.guardian import Guardian
from farm.worker.sandbox.network import PROXY_PORT, NetworkAccess
from farm.worker.variables import WorkerEnvironment
from tests.support.attempts import Lease, command, order_for

PUBLIC, OWN = "93.184.216.34", "93.184.216.35"


class Site(BaseHTTPRequestHandler):
    """Answers with the request as it came, or with the status in its `X-Status`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = f"{self.requestline}\n{self.headers}".encode() + self.rfile.read(
            int(self.headers["Content-Length"] or 0)
        )
        self.send_response(int(self.headers["X-Status"] or 200))
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_TRACE = do_GET

    def log_message(self, *_):
        pass


def count_to_the_end(connection, *_):
    """It speaks first, and again only once the other side has finished."""
    connection.sendall(b"hello ")
    connection.sendall(b"%d" % sum(map(len, iter(lambda: connection.recv(1 << 20), b""))))


def rest_of(connection):
    """Up to its end, which is a reset if the other side closed before it had read everything."""
    rest = bytearray()
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 20):
            rest += part
    return bytes(rest)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def handle_error(self, *_):
        pass


class Network:
    def __init__(self, stack, launcher, monkeypatch):
        self._stack, self.logged = stack, []
        self.names, self.ports = {}, {}  # the addresses of each name, and the test's server for each port
        self.looked_up, self.dialled = [], []
        self.variables = {}  # the worker's
        channel, worker_env = AttemptChannel(send_log=self.logged.append), WorkerEnvironment(whole=False)
        vars(worker_env)["offered"] = self.variables
        self.attempt = Attempt(order_for(command("true")), Lease(), launcher, channel, worker_env)
        monkeypatch.setattr(connections, "look_up", self._look_up)
        monkeypatch.setattr(connections, "own_addresses", lambda: {ip_address(OWN)})
        monkeypatch.setattr(proxy, "dial", self._dial)

    def _look_up(self, name):
        self.looked_up.append(name)
        if not (found := self.names.get(name, [PUBLIC])):
            raise socket.gaierror
        return list(map(ip_address, found))

    async def _dial(self, addresses, port, sockets):
        self.dialled += [f"{it}:{port}" for it in addresses]
        if port not in self.ports:
            raise ConnectionRefusedError(111, "")
        return (await connections.dial([ip_address("127.0.0.1")], self.ports[port], sockets))[0], addresses[0]

    def serve(self, handler, *ports, tls=None):
        """As those ports of every host, and as its own of this one, which it returns."""
        server = self._stack.enter_context(_Server(("127.0.0.1", 0), handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(server.shutdown)
        own = server.server_address[1]
        self.ports |= dict.fromkeys((own, *ports), own)
        return own

    @contextmanager
    def program(self, *hosts, routes=()):
        """Hands over listeners as a sandbox does, and yields a way to connect to each."""
        access = NetworkAccess(hosts, routes)
        ours, theirs = socket.socketpair()
        with ours, theirs, GatewayServer().serving(self.attempt, access, ours):
            with ExitStack() as stack:
                listeners = {it: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for it in access.ports}
                addresses = {port: it.getsockname() for port, it in listeners.items()}
                socket.send_fds(theirs, [b"."], [it.fileno() for it in listeners.values()])
            yield lambda port=PROXY_PORT: self._stack.enter_context(socket.create_connection(addresses[port], 30))

    @property
    def use(self):
        return self.attempt.results.sandbox


@pytest.fixture
def network(monkeypatch):
    with ExitStack() as stack, Guardian().launcher(math.inf) as launcher:
        yield Network(stack, launcher, monkeypatch)
