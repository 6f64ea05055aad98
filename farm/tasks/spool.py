"""An attempt's log, kept on the worker's disk until the coordinator has it."""

import logging
import os
import tempfile
from collections import deque
from pathlib import Path
from typing import IO

from farm import limits

logger = logging.getLogger(__name__)

_TAIL_BYTES = limits.MIB


class Spool:
    """Past the limit it keeps the log's beginning and end, since failures show at one or the other."""

    def __init__(self, directory: Path) -> None:
        self.size = 0
        self._directory = directory
        self._file: IO[bytes] | None = None
        self._tail: deque[bytes] = deque()
        self._tail_size = 0
        self._left_out = 0

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        if not self._tail and self.size + len(data) <= limits.LOG_BYTES - _TAIL_BYTES:
            self._append(data)
            return
        if not self._tail:
            self._append(b"\n[farm] This log is near its size limit. Its end follows when the step ends.\n")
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
        return os.pread(self._file.fileno(), min(count, self.size - offset), offset) if self._file else b""

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _append(self, data: bytes) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
            self.size += os.pwrite(self._file.fileno(), data, self.size)
        except OSError as error:
            # A full disk costs the log, not the step.
            logger.debug("cannot spool a log: %s", error)
