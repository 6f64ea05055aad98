"""The operator's feed: a line for each thing worth knowing about tickets."""

from typing import Literal

from farm.records import Record
from farm.walks.entries import Entry
from farm.walks.state import Walk


class FeedEvent(Record):
    at: int
    level: Literal["info", "warn", "error"] = "info"
    kind: str
    summary: str
    repo: str | None = None
    ticket: str | None = None
    workflow: str | None = None
    node: str | None = None


def feed_event(walk: Walk, entry: Entry) -> FeedEvent | None:
    """`walk` is as the entry left it."""
    return None
