"""`farm.Client`: farm from Python."""

import logging
import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from farm.client.api import Api
from farm.core.model.run_report import RunReport
from farm.core.settings import read_settings

logger = logging.getLogger(__name__)


class Client:
    """Reads the same FARM_* settings as the `farm` command. Whatever is refused raises `farm.FarmError`."""

    def __init__(self) -> None:
        self._api = Api(read_settings())
        self._connection = self._api.connection  # now, so that it is this call that refuses bad settings
        self._last_warnings: deque[str] = deque(maxlen=8)

    def submit(
        self,
        path: str | os.PathLike[str],
        params: Mapping[str, object] | None = None,
        key: str | None = None,
        *,
        repo: str | None = None,
        ref: str | None = None,
        fresh: bool = False,
        priority: str | None = None,
    ) -> str:
        """Hands the flow file to the farm's workers and returns the run's id. The same key gives the same run.

        `params` are Python values of the declared types.
        The run starts from the git working tree that holds the current directory, or from `repo` at `ref`.
        With `fresh`, `setup` runs even on a worker that holds its result.
        `priority` is "low", "normal" or "high", in place of the flow's.
        """
        from farm.client.sandbox.checks import require_for_submit
        from farm.client.submit import read_submission, with_files

        submission, _ = read_submission(Path(path), params or {}, key=key, fresh=fresh, priority=priority)
        require_for_submit(submission.flow, self._api, self._warn)
        submission = with_files(submission, self._api, repo, ref, warn=self._warn, tell=logger.info)
        return self._api.submit(submission)

    def status(self, id: str) -> RunReport:
        """`id` may also be a unique prefix, or "last"."""
        return self._api.status(id)

    def wait(self, id: str, timeout: float | None = None) -> RunReport:
        """Returns once the run has ended or waits for a person or, still "running", after `timeout` seconds."""
        return self._api.wait(id, timeout)

    def close(self) -> None:
        self._connection.close()

    def _warn(self, text: str) -> None:
        """Once, though a loop submits many runs."""
        if text not in self._last_warnings:
            self._last_warnings.append(text)
            logger.warning("%s", text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
