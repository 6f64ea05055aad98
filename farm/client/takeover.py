"""Breaks off the requests that wait at a coordinator once another has taken the lead.

A frozen coordinator hangs up on nobody, and no time limit can tell it from one that is storing a large pack. So while a
request lasts, a thread asks who leads.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import httpx

from farm.core import protocol

_LOOK_SECONDS = 0.5
_LONE_LOOK_SECONDS = 2  # most lone addresses are no proxy's, and asking is then in vain
_ANSWER_SECONDS = 2


@dataclass(eq=False)
class Watched:
    """One try at a request."""

    url: str
    began: float
    sockets: WeakSet[socket.socket]  # all to that address, since nothing tells which of them it reuses
    successor: str | None = None  # the leader's address, once it has been broken off

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.sockets.add(info["return_value"].get_extra_info("socket"))


class TakeoverWatch:
    def __init__(self, urls: Sequence[str], make_client: Callable[..., httpx.Client]) -> None:
        self._make_client = make_client
        self._sockets = {url: WeakSet[socket.socket]() for url in urls}
        self._requests: set[Watched] = set()
        self._lock = threading.Lock()
        self._is_watching = False
        self._followed = "", 0.0  # the last successor, and since when it leads

    @contextmanager
    def over(self, url: str) -> Iterator[Watched]:
        request = Watched(url, time.monotonic(), self._sockets[url])
        with self._lock:
            self._requests.add(request)
            if not self._is_watching:
                threading.Thread(target=self._watch, name="takeover", daemon=True).start()
                self._is_watching = True
        try:
            yield request
        finally:
            with self._lock:
                self._requests.remove(request)

    def _watch(self) -> None:
        client = None
        while True:
            time.sleep(_LOOK_SECONDS if len(self._sockets) > 1 else _LONE_LOOK_SECONDS)
            with self._lock:
                if not self._requests:
                    self._is_watching = False
                    break
                slow = [it for it in self._requests if time.monotonic() - it.began >= _LOOK_SECONDS]
            for url in {it.url for it in slow}:
                # A new connection for each question, since a proxy keeps an old one with the old leader.
                client = client or self._make_client(timeout=_ANSWER_SECONDS, headers={"Connection": "close"})
                if successor := self._successor(client, url, min(it.began for it in slow)):
                    self._break_off(url, successor)
        if client:
            client.close()

    def _successor(self, client: httpx.Client, url: str, began: float) -> str | None:
        if len(self._sockets) == 1:  # it may be a proxy's
            since = _leads_since(client, url)
            return url if since is not None and since > began else None
        for other in (it for it in self._sockets if it != url):
            since, (followed, known) = _leads_since(client, other), self._followed
            # Two addresses may be one leader's, and a request must not go back and forth between them.
            if since is not None and (followed != url or since > known + _ANSWER_SECONDS):
                self._followed = other, since
                return other
        return None

    def _break_off(self, url: str, successor: str) -> None:
        with self._lock:
            for request in self._requests:
                if request.url == url:
                    request.successor = successor
            with suppress(RuntimeError):  # one was added meanwhile, and the next look gets them all
                for connection in list(self._sockets[url]):
                    with suppress(OSError):
                        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS, which is in use


def _leads_since(client: httpx.Client, url: str) -> float | None:
    """At the earliest, so that a slow answer does not make an old leader seem new."""
    asked = time.monotonic()
    with suppress(httpx.HTTPError, KeyError, ValueError):
        return asked - float(client.get(f"{url}/readyz").headers[protocol.LEADING_HEADER])
    return None
