"""Attempts' logs: one file each, in the durable directory that all coordinators share."""

import logging
import os
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from farm.core.ids import RUN_ID
from farm.core.model.messages import LogPart
from farm.engine.state import AttemptState

logger = logging.getLogger(__name__)


class LogStore:
    """Runs and tokens come from the journal, never straight from a request or a report."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        directory.mkdir(mode=0o700, exist_ok=True)

    def write(self, run: str, token: str, part: LogPart) -> str | None:
        """Returns why not, if it cannot. A full disk costs the log, not the run."""
        path = self._path(run, token)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:  # noqa: PTH123 - no truncating
                file.seek(part.offset)
                file.write(part.data)
        except (OSError, ValueError) as error:
            logger.error("cannot store the log of attempt %s: %s", token, error)
            return f"the coordinator could not write to {self._directory}: {getattr(error, 'strerror', error)}"
        return None

    def append(self, run: str, attempt: AttemptState, heading: str, other: AttemptState) -> None:
        """Adds another attempt's log to that of one which has ended."""
        text = f"\n{heading}\n".encode() + self.read(run, other, 0, self.size(run, other))
        self.write(run, attempt.token, LogPart(offset=self._stored(run, attempt), data=text))

    def size(self, run: str, attempt: AttemptState) -> int:
        return self._stored(run, attempt) + len(_ending_of(attempt))

    def read(self, run: str, attempt: AttemptState, offset: int, count: int) -> bytes:
        data = b""
        with suppress(FileNotFoundError), self._path(run, attempt.token).open("rb") as file:
            file.seek(offset)
            data = file.read(count)
        if ending := _ending_of(attempt):
            data += ending[max(offset - self._stored(run, attempt), 0) :][: count - len(data)]
        return data

    def run_ids(self) -> dict[str, datetime]:
        """The runs that have logs, each with the time at which its last one began."""
        folders = (folder for folder in self._directory.iterdir() if re.fullmatch(RUN_ID, folder.name))
        return {folder.name: datetime.fromtimestamp(folder.stat().st_mtime, UTC) for folder in folders}

    def remove(self, run: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._directory / run)  # noqa: TID251 - it is flat, and `gc` tells of a failure

    def _stored(self, run: str, attempt: AttemptState) -> int:
        try:
            return self._path(run, attempt.token).stat().st_size
        except FileNotFoundError:
            return 0

    def _path(self, run: str, token: str) -> Path:
        return self._directory / f"{run}/{token}.log"


def _ending_of(attempt: AttemptState) -> bytes:
    """From the journal, since the disk had no room for it."""
    return f"\n[farm] The rest of this log is lost: {attempt.log_error}\n".encode() if attempt.log_error else b""
