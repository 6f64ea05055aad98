"""A server on loopback that keeps the notes of sandboxed steps, which cannot see the ledger. agent.sh speaks to it."""

import re
import threading
from contextlib import suppress
from functools import partial
from socket import socket
from socketserver import ThreadingTCPServer

from drill.ledger import Ledger

# The time is the step's own, since its words pass through its worker, and wait there while that is frozen.
_BEGINNING = re.compile(r"begin (\w+) (\w+) (\d+) (\w+) (\d+)\n")
_MARK = re.compile(r"(end|gate) (\w+(?:\.\w+){4})\n")
_LINE_BYTES = 1024


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


class Witness:
    def __init__(self, ledger: Ledger) -> None:
        self._server = _Server(("127.0.0.1", 0), partial(_hear, ledger))  # type: ignore[arg-type]
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _hear(ledger: Ledger, step: socket, *_: object) -> None:
    """Answers only once the note is made, so a step does nothing unseen."""
    with suppress(OSError), step.makefile("rb") as lines:
        line = lines.readline(_LINE_BYTES).decode(errors="replace")
        if said := _BEGINNING.fullmatch(line):
            run, id, number, worker, at = said.groups()
            step.sendall(f"{ledger.begin(run, id, number, worker, int(at))}\n".encode())
        elif said := _MARK.fullmatch(line):
            ledger.mark(said[2], said[1])
            step.sendall(b"noted\n")
