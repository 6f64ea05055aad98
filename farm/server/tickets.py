"""The routes under /api/tickets."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool

from farm import limits
from farm.adapters.trackers.tracker import Refused
from farm.checkouts.repositories import checked_name
from farm.coordinator.leadership import Coordinator
from farm.journal import ticket_queries
from farm.records import Record
from farm.server.access import Operator, Viewer
from farm.server.bodies import read_record
from farm.ticket_report import WalkStatus, WalkSummary
from farm.ticketing.local_tracker import LocalTracker
from farm.ticketing.trackers import Trackers
from farm.tickets.model import Ticket


class NewTicket(Record):
    repo: str
    title: str
    body: str = ""
    labels: tuple[str, ...] = ()
    status: str | None = None


class Tickets:
    def __init__(self, coordinator: Coordinator) -> None:
        self._database, self._trackers = coordinator.database, Trackers(coordinator.database)
        self.router = router = APIRouter(prefix="/api/tickets")
        router.get("")(self.listed)
        router.post("")(self.new)

    def listed(
        self,
        _: Viewer,
        repo: str | None = None,
        workflow: str | None = None,
        status: WalkStatus | None = None,
        limit: Annotated[int, Query(ge=1, le=limits.RUNS_LISTED)] = limits.RUNS_LISTED,
    ) -> list[WalkSummary]:
        with self._database.connect() as connection:
            rows = ticket_queries.listed(connection, repo, workflow, status, limit)
        return [WalkSummary.model_validate(dict(row)) for row in rows]

    async def new(self, _: Operator, request: Request) -> Ticket:
        wanted = await read_record(request, NewTicket, 16 * limits.MIB, "the ticket is too large")
        return await run_in_threadpool(self._new, wanted)

    def _new(self, wanted: NewTicket) -> Ticket:
        try:
            tracker = self._trackers.of(checked_name(wanted.repo)).tracker
            if not isinstance(tracker, LocalTracker):
                raise Refused("make the ticket in the repository's own tracker")
            return tracker.new_ticket(wanted.title, wanted.body, wanted.labels, wanted.status)
        except Refused as refusal:
            raise HTTPException(422, str(refusal)) from None
