"""Tickets as users see them, in `--json` and over the API. Keys may be added, and never changed."""

from datetime import datetime
from typing import Literal

from farm.records import Record
from farm.report import RunStatus

WalkStatus = RunStatus | Literal["blocked"]


class WalkSummary(Record):
    key: str
    workflow: str
    status: WalkStatus
    node: str
    branch: str
    visits: int
    repo: str
    title: str
    run: str | None  # of the visit under way
    started_at: datetime
    ended_at: datetime | None
