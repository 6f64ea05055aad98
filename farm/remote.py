"""The coordinator's API from the client's side, for the commands and for `farm.Client`."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import httpx

from farm.addresses import Address, find_coordinator
from farm.errors import FarmError
from farm.local import control
from farm.report import RunReport, RunSummary, WorkerReport
from farm.settings import Settings

if TYPE_CHECKING:
    from farm.submission import Submission

_PATIENCE_SECONDS = 10  # long enough for a coordinator to restart
_RETRY_SECONDS = 0.1
_LONG_POLL_SECONDS = 30


class Unreachable(FarmError):
    pass


class Remote:
    """Every request may safely be made twice, so each is retried."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connect(find_coordinator(settings))

    @property
    def local(self) -> bool:
        return self._address.local

    def close(self) -> None:
        self._http.close()

    def submit(self, submission: "Submission") -> str:
        body = submission.model_dump_json(exclude_none=True)
        run_id: str = self._request("POST", "/runs", content=body).json()["id"]
        if self._address.local and not submission.attachment:
            control.ensure_worker(self._settings)
        return run_id

    def status(self, run: str) -> RunReport:
        return RunReport.model_validate_json(self._request("GET", _path_of(run)).content)

    def changes(self, run_id: str, *, since: int, wait: float) -> RunReport:
        """Raises `Unreachable` at once, and starts no farm: a watcher must not undo `farm down`."""
        response = self._request_once("GET", _path_of(run_id), params={"since": since, "wait": wait})
        return RunReport.model_validate_json(response.content)

    def wait(
        self, run: str, timeout: float | None = None, on_outage: Callable[[Unreachable], None] = lambda _: None
    ) -> RunReport:
        """The report once the run has ended, or as it stands after `timeout`. It outlasts any outage."""
        until = time.monotonic() + (float("inf") if timeout is None else timeout)
        first = self._request("GET", f"{_path_of(run)}?wait={_span(until, 1)}")
        report = RunReport.model_validate_json(first.content)
        while report.ended_at is None and time.monotonic() < until:
            try:
                report = self.changes(report.id, since=0, wait=_span(until, _LONG_POLL_SECONDS))
            except Unreachable as outage:
                on_outage(outage)
                self.pause()
        return report

    def pause(self) -> None:
        """Between tries during an outage. The local farm's coordinator may come back at another address."""
        time.sleep(5 * _RETRY_SECONDS)
        if self._address.local and control.is_running(self._settings):
            self._reconnect()

    def cancel(self, run: str) -> str:
        run_id: str = self._request("POST", f"{_path_of(run)}/cancel").json()["id"]
        return run_id

    def runs(self, limit: int, status: str | None) -> list[RunSummary]:
        params = {"limit": limit} | ({"status": status} if status else {})
        return [RunSummary.model_validate(run) for run in self._request("GET", "/runs", params=params).json()]

    def workers(self) -> list[WorkerReport]:
        return [WorkerReport.model_validate(worker) for worker in self._request("GET", "/workers").json()]

    def journal(self, run: str) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = self._request("GET", f"{_path_of(run)}/journal").json()
        return entries

    def log(self, run_id: str, step: str, attempt: int, offset: int) -> bytes:
        params = {"step": step, "attempt": attempt, "offset": offset}
        return self._request_once("GET", f"{_path_of(run_id)}/log", params=params).content

    def _connect(self, address: Address) -> None:
        self._address = address
        parts = urlsplit(address.url)
        self._http = httpx.Client(
            headers={b"Authorization": b"Bearer " + os.fsencode(address.token), b"Content-Type": b"application/json"},
            timeout=httpx.Timeout(4 * _LONG_POLL_SECONDS, connect=5),
            trust_env=parts.hostname not in ("127.0.0.1", "localhost", "::1"),  # no proxy leads to this host
            verify=parts.scheme == "https",  # loading certificates would double the time of a short command
        )

    def _reconnect(self) -> None:
        if (address := find_coordinator(self._settings)) != self._address:
            self._connect(address)

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        until = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._request_once(method, path, **options)
            except Unreachable:
                if time.monotonic() > until:
                    raise
            time.sleep(_RETRY_SECONDS)
            if self._address.local:
                self._reconnect()

    def _request_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, f"{self._address.url}/api{path}", **options)
        except httpx.LocalProtocolError:
            raise FarmError("FARM_TOKEN has characters that no token has; copy it again") from None
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach the coordinator at {self._address.url}: {error or 'no answer'}") from None
        if response.is_success:
            return response
        if response.headers.get("content-type") == "application/json":
            cause = str(response.json().get("detail"))
        else:
            cause = f"{self._address.url} answered {response.status_code} {response.reason_phrase}"
        raise Unreachable(cause) if response.is_server_error else FarmError(cause)


def _path_of(run: str) -> str:
    if not run.strip().isalnum() or not run.isascii():
        raise FarmError(f"{run!r} is not a run's id, the start of one, or `last`; `farm runs` lists them")
    return f"/runs/{quote(run.strip())}"


def _span(until: float, most: float) -> float:
    return round(min(max(until - time.monotonic(), 0), most), 3)
