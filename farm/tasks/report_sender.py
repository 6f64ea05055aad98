"""Sends each attempt's log, progress and outcome to the coordinator, until they are acknowledged."""

import os
import tempfile
import threading
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import IO, NoReturn

from redis import Redis, RedisError

from farm.core import limits
from farm.core.model.attempt import Allowance, Order, Progress
from farm.core.model.messages import AttemptMessage, Finished, HandedBack, Logged, LogPart, News, Progressed, Started
from farm.tasks.accounts import Accounts
from farm.tasks.transport import send_report
from farm.worker.attempt import AttemptChannel

_TAIL_BYTES = limits.MIB
_PART_BYTES = 256 * limits.KIB
_GATHER_SECONDS = 0.1
_RETRY_SECONDS = 0.1
_FIRST_RESEND_SECONDS = 1.0
_LAST_RESEND_SECONDS = 300.0
_NEVER = float("inf")


class Spool:
    """Past the limit it keeps the log's beginning and end, since failures show at one or the other.

    A full disk is such a limit too, and what is kept from there on stays in memory.
    """

    def __init__(self, directory: Path) -> None:
        self.size = self._spooled = 0
        self._directory = directory
        self._file: IO[bytes] | None = None
        self._unspooled = bytearray()  # follows what is in the file
        self._tail: deque[bytes] = deque()
        self._tail_size = 0
        self._left_out = 0
        self._error: str | None = None

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        if not self._tail and not self._unspooled and self.size + len(data) <= limits.LOG_BYTES - _TAIL_BYTES:
            self._append(data)
            return
        if not self._tail:
            why = self._error or "This log is near its size limit"
            self._append(f"\n[farm] {why}. Its end follows when the step ends.\n".encode())
        self._tail.append(data)
        self._tail_size += len(data)
        while self._tail_size > _TAIL_BYTES and len(self._tail) > 1:
            dropped = len(self._tail.popleft())
            self._tail_size -= dropped
            self._left_out += dropped

    def finish(self) -> None:
        if self._left_out:
            self._append(f"[farm] {self._left_out:,} bytes are left out here.\n".encode())
        while self._tail:
            self._append(self._tail.popleft())

    def read(self, offset: int, count: int) -> bytes:
        end = min(offset + count, self.size)
        spooled = self._spooled
        data = (
            os.pread(self._file.fileno(), min(end, spooled) - offset, offset)
            if self._file and offset < spooled
            else b""
        )
        return data + self._unspooled[max(offset - spooled, 0) : max(end - spooled, 0)]

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _append(self, data: bytes) -> None:
        size = self.size + len(data)
        try:
            while data and not self._error:
                self._file = self._file or tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
                written = os.pwrite(self._file.fileno(), data, self._spooled)
                self._spooled, data = self._spooled + written, data[written:]
        except OSError as error:
            self._error = f"The worker cannot keep this log in {self._directory}: {error.strerror}"
        self._unspooled += data
        self.size = size


class PendingReports:
    """What one attempt has to say. Only one part of its log is under way at a time, so Redis holds little of it."""

    def __init__(self, started: Started, spool: Spool, sender: "ReportSender") -> None:
        self.started, self.spool = started, spool
        self.channel = AttemptChannel(
            partial(sender.note_progress, self), partial(sender.log, self), partial(sender.share_spend, self)
        )
        self.accounts: Accounts | None = None
        self.sharing = threading.Lock()
        self.progress: Progressed | None = None  # never acknowledged, since the next and the final report repeat it
        self.progress_sent = True
        self.received = 0
        self.final: Finished | HandedBack | None = None
        self.sent = False  # the final report has reached Redis
        self.due = _NEVER
        self.resend_in = _FIRST_RESEND_SECONDS

    def next_report(self) -> AttemptMessage | None:
        data = self.spool.read(self.received, _PART_BYTES)
        part = LogPart(offset=self.received, data=data) if data else None
        if self.final and self.spool.size - self.received <= _PART_BYTES:
            return self.final.model_copy(update={"log": part}) if part else self.final
        started = self.started
        return Logged(run=started.run, token=started.token, worker=started.worker, log=part) if part else None


class ReportSender:
    def __init__(self, redis: Redis, spool_directory: Path) -> None:
        self._redis, self._spool_directory = redis, spool_directory
        self._pending: dict[str, PendingReports] = {}
        self._changed = threading.Condition()
        self._wakes_at = _NEVER

    def open(self, started: Started) -> PendingReports:
        with self._changed:
            pending = self._pending[started.token] = PendingReports(started, Spool(self._spool_directory), self)
        return pending

    def log(self, pending: PendingReports, text: str) -> None:
        pending.spool.write(text)
        with self._changed:
            if pending.due == _NEVER:
                self._schedule(pending, _GATHER_SECONDS)

    def note_progress(self, pending: PendingReports, progress: Progress) -> None:
        with self._changed:
            started, serial = pending.started, pending.progress.serial + 1 if pending.progress else 1
            pending.progress = Progressed(
                run=started.run, token=started.token, worker=started.worker, serial=serial, progress=progress
            )
            pending.progress_sent = False
            self._schedule(pending, 0)

    def join_accounts(self, pending: PendingReports, order: Order) -> None:
        if order.shared_budgets:
            pending.accounts = Accounts(self._redis, order.token, order.shared_budgets)

    def share_spend(self, pending: PendingReports) -> list[Allowance] | None:
        """Sends the progress at once. Gives what is left of each shared budget, or None if Redis is away."""
        with pending.sharing:
            with self._changed:
                progress, is_new, pending.progress_sent = pending.progress, not pending.progress_sent, True
            try:
                # The report first, so that the coordinator knows of any spend for which another attempt is stopped.
                if progress and is_new:
                    send_report(self._redis, progress)
                spend = progress.progress.spend if progress else None
                return pending.accounts.exchange(spend) if pending.accounts else []
            except RedisError:
                self._retry(pending)
                return None

    def conclude(self, pending: PendingReports, final: Finished | HandedBack) -> None:
        pending.spool.finish()
        with self._changed:
            pending.final, pending.resend_in = final, _FIRST_RESEND_SECONDS
        self._send(pending)

    def on_log_received(self, token: str, size: int) -> None:
        with self._changed:
            if (pending := self._pending.get(token)) and size > pending.received and not pending.sent:
                pending.received, pending.resend_in = size, _FIRST_RESEND_SECONDS
                behind = pending.final or pending.spool.size - size >= _PART_BYTES
                self._schedule(pending, 0 if behind else _GATHER_SECONDS)

    def on_news(self, token: str, news: News) -> None:
        if pending := self._pending.get(token):
            pending.channel.bring(news.messages, out_of_budget=news.out_of_budget)

    def on_acknowledged(self, token: str) -> None:
        with self._changed:
            if (pending := self._pending.get(token)) and pending.final:
                del self._pending[token]
                pending.spool.close()

    def resend(self, token: str) -> None:
        with self._changed:
            if pending := self._pending.get(token):
                pending.progress_sent = False
                self._schedule(pending, 0)

    def all_acknowledged(self) -> bool:
        return not self._pending

    def all_sent(self) -> bool:
        with self._changed:
            return all(pending.sent for pending in self._pending.values())

    def run(self) -> NoReturn:
        while True:
            for pending in self._await_due():
                self._send(pending)

    def _await_due(self) -> list[PendingReports]:
        with self._changed:
            while True:
                now = time.monotonic()
                self._wakes_at = min((pending.due for pending in self._pending.values()), default=_NEVER)
                if self._wakes_at <= now:
                    return [pending for pending in self._pending.values() if pending.due <= now]
                self._changed.wait(None if self._wakes_at == _NEVER else self._wakes_at - now)

    def _send(self, pending: PendingReports) -> None:
        with self._changed:
            report = pending.next_report()
            self._schedule(pending, pending.resend_in if report else _NEVER)
            if report:
                pending.resend_in = min(2 * pending.resend_in, _LAST_RESEND_SECONDS)
        if not pending.progress_sent and self.share_spend(pending) is None:
            return
        try:
            if report:
                send_report(self._redis, report)
            pending.sent |= isinstance(report, Finished | HandedBack)
        except RedisError:
            self._retry(pending)

    def _retry(self, pending: PendingReports) -> None:
        with self._changed:
            pending.resend_in, pending.progress_sent = _FIRST_RESEND_SECONDS, False
            self._schedule(pending, _RETRY_SECONDS)

    def _schedule(self, pending: PendingReports, seconds: float) -> None:
        pending.due = time.monotonic() + seconds
        if pending.due < self._wakes_at:
            self._changed.notify()
