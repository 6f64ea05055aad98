"""The processes' own logs: plain lines, or one JSON object a line that names the run, step and attempt."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

LogFormat = Literal["text", "json"]
Facts = dict[str, str | int | None]

# Each run's and attempt's start and end, which would drown what a person reads in plain lines.
activity = logging.getLogger("farm.activity")

_CURRENT: ContextVar[Facts | None] = ContextVar("facts", default=None)


def start_logging(format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_AsJson() if format == "json" else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(without_an_outages_traceback)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(format == "json")
    logging.getLogger("farm").setLevel(logging.INFO)
    activity.setLevel(logging.INFO if format == "json" else logging.WARNING)


def without_an_outages_traceback(record: logging.LogRecord) -> bool:
    """Celery logs one wherever the loss of Redis happens to strike it, though that is nobody's bug. The line stays."""
    if record.exc_info and record.name.startswith(("celery.", "kombu.")):
        import redis

        error = record.exc_info[1]
        while error and not isinstance(error, redis.ConnectionError | redis.TimeoutError):
            error = error.__cause__
        if error:
            record.exc_info = record.exc_text = None
    return True


@contextmanager
def log_context(facts: Facts) -> Iterator[None]:
    """For all that this thread logs meanwhile. One line can have its own, as `extra={"facts": ...}`."""
    token = _CURRENT.set(facts)
    try:
        yield
    finally:
        _CURRENT.reset(token)


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        facts: Facts = getattr(record, "facts", None) or _CURRENT.get() or {}
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **facts,
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({key: value for key, value in line.items() if value is not None})
