"""HTTP to the coordinator, for clients and workers. Every request may safely be made twice."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import httpx

from farm.client.address import Address, find_coordinator
from farm.client.local import control
from farm.client.takeover import TakeoverWatch
from farm.core import protocol, startup
from farm.core.errors import FarmError
from farm.core.settings import Settings

SLOW = httpx.Timeout(120, connect=5, read=900)  # the coordinator is silent while git works on a large pack
FOREVER = httpx.Timeout(None, connect=5)

KeepGoing = Callable[[], bool]
OnOutage = Callable[[str], None]  # is given a line for people, once in each outage

_Seen = TypeVar("_Seen")

_PATIENCE_SECONDS = 10  # long enough for a coordinator to restart
_TAKEOVER_SECONDS = 120
_RETRY_SECONDS = 0.1
_WATCHER_RETRY_SECONDS = 0.5


class Unreachable(FarmError):
    """Worth trying again."""


class NotNow(Unreachable):
    """The coordinator, or a proxy, did answer."""


class _Silent(Unreachable):
    """Its host is frozen or cut off, so Postgres will take a lease to give up on it."""


class ApiRefused(FarmError):
    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause)
        self.status = status


def within(seconds: float) -> KeepGoing:
    until = time.monotonic() + seconds
    return lambda: time.monotonic() < until


class Connection:
    """Paths are under /api. Of several coordinators, it stays with one until that fails or another leads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._target: tuple[str, TakeoverWatch]
        self._http: httpx.Client
        self._connect(find_coordinator(settings))
        startup.finish()  # a command that has a connection may follow a run for days

    @property
    def is_local(self) -> bool:
        return self._address.local

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Tries for some seconds, and starts the local farm again if it has stopped."""
        return self.insist(partial(self.request_once, method, path, **options))

    def request_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self._exchange(method, path, httpx.Response.read, options)

    def download(self, method: str, path: str, into: IO[bytes], **options: Any) -> None:
        """One try. `into` is left at its start."""

        def save(response: httpx.Response) -> None:
            into.seek(0)
            into.truncate()
            into.writelines(response.iter_bytes())
            into.seek(0)

        self._exchange(method, path, save, {"timeout": SLOW, **options})

    def insist(self, ask: Callable[[], _Seen]) -> _Seen:
        """With one coordinator silent and another standing by, it waits for the takeover."""
        outages: set[type[Unreachable]] = set()
        briefly, for_takeover = within(_PATIENCE_SECONDS), within(_TAKEOVER_SECONDS)

        def look() -> _Seen:
            try:
                return ask()
            except Unreachable as outage:
                outages.add(type(outage))
                raise

        def keep_going() -> bool:
            return briefly() or (outages >= {_Silent, NotNow} and for_takeover())

        return next(self.poll(look, keep_going, start_farm=True))

    def poll(
        self,
        look: Callable[[], _Seen],
        keep_going: KeepGoing,
        on_outage: OnOutage | None = None,
        first: _Seen | None = None,
        *,
        start_farm: bool = False,
    ) -> Iterator[_Seen]:
        """Yields `first`, and then what `look` sees, again and again. It waits out each outage, so `look` should not.

        It ends only if `keep_going` says no during an outage, which it raises if it has yielded nothing.
        """
        has_yielded, cut_off = first is not None, False
        if first is not None:
            yield first
        while True:
            try:
                seen = look()
            except Unreachable as outage:
                if on_outage and not cut_off:
                    on_outage(f"{outage}; still waiting")
                cut_off = True
                if not keep_going():
                    if has_yielded:
                        return
                    raise
                time.sleep(_RETRY_SECONDS if start_farm else _WATCHER_RETRY_SECONDS)
                if self.is_local and (start_farm or control.is_running(self._settings)):
                    self._reconnect()  # its coordinator may come back at another address
            else:
                has_yielded, cut_off = True, False
                yield seen

    def _exchange(
        self, method: str, path: str, read: Callable[[httpx.Response], object], options: dict[str, Any]
    ) -> httpx.Response:
        """One try, which begins again at the new leader if there is a takeover meanwhile."""
        while True:
            url, watch = self._target
            with watch.over(url) as watched:
                try:
                    traced = {"trace": watched.trace}
                    with self._http.stream(method, f"{url}/api{path}", extensions=traced, **options) as response:
                        if not response.is_success:
                            raise _complaint(url, response)
                        if response.headers.get("content-type", "").startswith("text/html"):
                            raise FarmError(
                                f"{url} answered with a web page, so it is not a coordinator; check FARM_URL"
                            )
                        read(response)
                    return response
                except httpx.LocalProtocolError:
                    raise FarmError("FARM_TOKEN has characters that no token has; copy it again") from None
                except (httpx.TransportError, Unreachable) as error:
                    if watch is self._target[1]:
                        urls = self._address.urls
                        self._target = watched.successor or urls[(urls.index(url) + 1) % len(urls)], watch
                    if not watched.successor:
                        raise self._outage(url, error) from None

    def _outage(self, url: str, error: Exception) -> Unreachable:
        if isinstance(error, Unreachable):
            return error
        if self.is_local and not control.is_running(self._settings):
            return Unreachable("the local farm has been stopped, and `farm up` starts it again")
        kind = _Silent if isinstance(error, httpx.ConnectTimeout) else Unreachable
        return kind(f"cannot reach the coordinator at {url}: {str(error) or 'no answer'}")

    def _connect(self, address: Address) -> None:
        places = [urlsplit(url) for url in address.urls]
        make_client = partial(
            httpx.Client,
            trust_env=any(it.hostname not in ("127.0.0.1", "localhost", "::1") for it in places),  # for proxies
            verify=any(it.scheme == "https" for it in places),  # loading certificates would slow a short command
        )
        self._address, self._target = address, (address.urls[0], TakeoverWatch(address.urls, make_client))
        self._http = make_client(
            headers={
                b"Authorization": b"Bearer " + os.fsencode(address.token),
                protocol.HEADER.encode(): b"%d" % protocol.PROTOCOL,
            },
            timeout=httpx.Timeout(120, connect=5),
        )

    def _reconnect(self) -> None:
        if (address := find_coordinator(self._settings)) != self._address:
            self._connect(address)


def _complaint(url: str, response: httpx.Response) -> FarmError:
    response.read()
    if response.headers.get("content-type") == "application/json":
        cause = str(response.json().get("detail"))
    else:
        cause = f"{url} answered {response.status_code} {response.reason_phrase}"
    passing = response.is_server_error or response.status_code in (408, 429)
    return NotNow(cause) if passing else ApiRefused(cause, response.status_code)
