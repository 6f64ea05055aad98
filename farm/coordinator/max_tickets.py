"""Each workflow's `maxTickets` as it is defined today, whichever coordinator added it."""

from sqlalchemy import Connection

from farm.journal import workflows
from farm.tickets.model import Workflow


class MaxTickets:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._parsed: dict[str, tuple[int, int | None]] = {}  # by name: when it was added, and its limit

    def allows(self, workflow: Workflow, walks: int) -> bool:
        """Whether there is room beside so many. `workflow` is a walk's copy, which counts once it has been removed."""
        name, limit = workflow.name, workflow.max_tickets
        if (added_at := workflows.added_at(self._connection, name)) is not None:
            if name not in self._parsed or self._parsed[name][0] != added_at:
                self._parsed[name] = added_at, (workflows.named(self._connection, name) or workflow).max_tickets
            limit = self._parsed[name][1]
        return limit is None or walks < limit
