"""What the farm says about itself over the API. Keys may be added, and never changed."""

from datetime import datetime

from pydantic import Field

from farm.core.model.record import Record


class Identity(Record):
    """Whose a token is, and which coordinator was asked."""

    name: str
    role: str
    version: str
    protocol: int
    leading: bool


class Removal(Record):
    """What `farm gc` removed, or would."""

    dry_run: bool
    ended_before: datetime
    failed_before: datetime | None = None  # for what failed or was canceled
    runs: list[str]
    walks: list[str] = Field(default_factory=list)  # whose history goes
    leftovers: list[str]  # ids that have files but no run
