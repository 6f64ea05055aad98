"""What the routes for workflows and for recovery answer."""

from datetime import datetime
from typing import Literal

from farm.records import Record


class WorkflowReport(Record):
    name: str
    repos: tuple[str, ...]
    added_by: str
    added_at: datetime
    live_walks: int
    poll_errors: dict[str, str]  # by repository


class AddedWorkflow(WorkflowReport):
    replaced: bool
    warnings: tuple[str, ...]


class Recovered(Record):
    repo: str
    key: str | None = None  # none if the repository's tickets could not be listed
    workflow: str | None = None
    outcome: Literal["recovered", "recoverable", "skipped", "failed"]
    detail: str
