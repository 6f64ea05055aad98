"""The added workflows, each parsed once."""

import threading
from collections.abc import Callable

from sqlalchemy import Engine

from farm.journal import workflows
from farm.tickets.model import Workflow


class Added:
    def __init__(self, database: Engine, on_change: Callable[[], None]) -> None:
        self._database, self._on_change = database, on_change
        self._versions: dict[str, int] = {}
        self._reading = threading.Lock()
        self.last_read: dict[str, Workflow] = {}  # replaced whole, never changed

    def read(self) -> dict[str, Workflow]:
        """By name, whichever coordinator added them."""
        with self._reading, self._database.connect() as connection:
            versions = {row["name"]: row["added_at"] for row in workflows.listed(connection)}
            if versions != self._versions:
                kept = {name: it for name, it in self.last_read.items() if versions.get(name) == self._versions[name]}
                found = {name: kept.get(name) or workflows.named(connection, name) for name in versions}
                self._versions, self.last_read = versions, {name: it for name, it in found.items() if it}
                self._on_change()
            return self.last_read
