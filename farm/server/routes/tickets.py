"""The routes under /api/tickets."""

import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import Field

from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core import limits
from farm.core.errors import FarmError, NotFound, Refusal
from farm.core.model.flow import Name
from farm.core.model.run_report import RunReport
from farm.core.model.ticket_report import TicketReport, UntakenTicket, WalkStatus, WalkSummary
from farm.core.text import printable
from farm.git.source import checked_name
from farm.server.access import Operator, Viewer
from farm.server.bodies import Reply, Words, json_body
from farm.server.services import ApiServices
from farm.server.ticket_reader import TicketReader, TicketRef
from farm.tickets.local_tracker import Changes, Editing, NewTicket
from farm.tickets.open_walks import WalkClient
from farm.tickets.rules import events
from farm.tickets.rules.state import Walk
from farm.tickets.service import TicketService
from farm.tickets.store import walk_queries
from farm.tickets.sync.branch_poller import PATIENCE_SECONDS, BranchPoller
from farm.tickets.sync.branches import Change

_REENTRY_SECONDS = 5
_TICKET_BYTES = 24 * limits.TICKET_TEXT_CHARACTERS + limits.MIB  # a title and a body, however JSON escapes them


class _Order(Words):
    after: int | None = Field(default=None, ge=0)  # the ticket's `orders`, as its sender saw them


class _Move(_Order):
    node: Name


def _name(name: str) -> Any:
    async def read(value: Annotated[str | None, Query(alias=name)] = None) -> str | None:
        return None if value is None else printable(value)  # Postgres takes no NUL

    return Depends(read)


WordsBody = Annotated[Words, json_body(Words)]
ReplyBody = Annotated[Reply, json_body(Reply)]
OrderBody = Annotated[_Order, json_body(_Order)]
Repo = Annotated[str | None, _name("repo")]
Workflow = Annotated[str | None, _name("workflow")]
Limit = Annotated[int, Query(ge=1, le=limits.TICKETS_LISTED)]


class _AskingTrackers(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explaining(request: Request) -> Response:
            try:
                return await handle(request)
            except TrackerError as error:
                raise HTTPException(422 if isinstance(error, Refused) else 503, str(error)) from None

        return explaining


class Tickets:
    def __init__(self, services: ApiServices, report_of: Callable[[str], RunReport]) -> None:
        self._services, self._tickets, self._link = services, services.tickets, services.link
        self._reader = TicketReader(services, report_of)
        self._editing = Editing(services.database)
        self.router = router = APIRouter(prefix="/api", route_class=_AskingTrackers)
        router.get("/tickets")(self.listed)
        router.post("/tickets")(self.new)
        router.get("/untaken")(self.untaken)
        router.get("/tickets/{key}")(self.show)
        for verb in (self.edit, self.approve, self.reject, self.tell, self.cancel, self.restart, self.move):
            router.post(f"/tickets/{{key}}/{verb.__name__}")(verb)

    def listed(
        self,
        _: Viewer,
        repo: Repo,
        workflow: Workflow,
        status: WalkStatus | None = None,
        limit: Limit = limits.TICKETS_LISTED,
    ) -> list[WalkSummary]:
        with self._services.database.connect() as connection:
            rows = walk_queries.listed(connection, repo, workflow, status, limit)
            places = walk_queries.places(connection)
        if not rows:
            self._reader.require_known(repo, workflow)
        return [WalkSummary.model_validate({**row, "queue": places.get(row["id"])}) for row in rows]

    def untaken(self, _: Viewer, repo: Repo, limit: Annotated[int, Query(ge=1, le=100)] = 10) -> list[UntakenTicket]:
        return self._reader.untaken(repo, limit)

    def show(self, _: Viewer, key: str, repo: Repo, workflow: Workflow) -> TicketReport:
        return self._reader.report(self._find_and_catch_up(key, repo, workflow))

    def show_stored(self, key: str, repo: str | None, workflow: str | None) -> TicketReport:
        """For pages that refresh: as `show`, without a request to the git host."""
        return self._reader.report(self._reader.find(key, repo, workflow))

    def change(self, key: str, repo: str, workflow: str | None, files_of: Callable[[str], str | None]) -> Change:
        """`files_of` gives a run's latest snapshot."""
        walk = self._reader.walk(self._find_and_catch_up(key, repo, workflow))
        snapshot = (walk.run and files_of(walk.run)) or walk.snapshot
        try:
            return self._tickets.branches.change(walk, snapshot, PATIENCE_SECONDS)
        except FarmError as error:
            raise NotFound(str(error)) from None

    def new(self, _: Operator, wanted: Annotated[NewTicket, json_body(NewTicket, _TICKET_BYTES)]) -> TicketReport:
        repo = self._tickets.trackers.of(checked_name(wanted.repo))
        return self._after_a_write(repo.name, self._editing.new(repo, wanted))

    def edit(
        self, _: Operator, key: str, repo: Repo, changes: Annotated[Changes, json_body(Changes, _TICKET_BYTES)]
    ) -> TicketReport:
        """For a mailbox, the answer is its ticket."""
        found = self._reader.find_any(key, repo)
        self._editing.edit(self._tickets.trackers.of(found.repo), found.key, changes, is_mailbox=bool(found.parent))
        return self._after_a_write(found.repo, found.parent or found.key)

    def approve(self, caller: Operator, key: str, repo: Repo, workflow: Workflow, reply: ReplyBody) -> TicketReport:
        return self._answer(self._reader.find(key, repo, workflow), caller.name, reply, approved=True)

    def reject(self, caller: Operator, key: str, repo: Repo, workflow: Workflow, reply: ReplyBody) -> TicketReport:
        return self._answer(self._reader.find(key, repo, workflow), caller.name, reply, approved=False)

    def tell(self, caller: Operator, key: str, repo: Repo, workflow: Workflow, words: WordsBody) -> TicketReport:
        return self._apply(key, repo, workflow, events.Tell(words.id, caller.name, words.message()))

    def cancel(self, caller: Operator, key: str, repo: Repo, workflow: Workflow, order: OrderBody) -> TicketReport:
        return self._apply(key, repo, workflow, events.Stop(order.id, caller.name, order.text, after=order.after))

    def restart(self, caller: Operator, key: str, repo: Repo, workflow: Workflow, order: OrderBody) -> TicketReport:
        found = self._reader.find(key, repo, workflow)
        walk = self._reader.walk(found)
        if order.id not in walk.requests:
            if walk.ending == "succeeded":
                raise Refusal(
                    f"ticket {found.key} has succeeded; to have more done, `farm ticket move {found.key} NODE`"
                )
            if walk.stop and walk.stop.then is None:
                raise Refusal(f"ticket {found.key} is being canceled; restart it once its visit has stopped")
            if walk.ending:
                self._begin_again(walk, None, caller.name, order)
        return self._reader.report(found)

    def move(
        self, caller: Operator, key: str, repo: Repo, workflow: Workflow, move: Annotated[_Move, json_body(_Move)]
    ) -> TicketReport:
        found = self._reader.find(key, repo, workflow)
        walk = self._reader.walk(found)
        if not walk.ending:
            self._link.call(
                WalkClient.apply, walk.id, events.Stop(move.id, caller.name, move.text, move.node, move.after)
            )
            walk = self._reader.walk(found)  # it may have ended meanwhile, and not have heard
        if move.id not in walk.requests:
            self._begin_again(walk, move.node, caller.name, move)
        return self._reader.report(found)

    def _find_and_catch_up(self, key: str, repo: str | None, workflow: str | None) -> TicketRef:
        found = self._reader.find(key, repo, workflow)
        if found.walk:
            self._link.call(BranchPoller.catch_up, found.walk)
        return found

    def _answer(self, found: TicketRef, by: str, reply: Reply, *, approved: bool) -> TicketReport:
        answer = events.Answer(reply.id, by, reply.text, approved, reply.question)
        self._link.call(BranchPoller.answer, self._reader.walk(found).id, answer)
        return self._reader.report(found)

    def _apply(self, key: str, repo: str | None, workflow: str | None, event: events.Event) -> TicketReport:
        found = self._reader.find(key, repo, workflow)
        self._link.call(WalkClient.apply, self._reader.walk(found).id, event)
        return self._reader.report(found)

    def _begin_again(self, walk: Walk, node: str | None, by: str, order: _Order) -> None:
        repo = walk.terms.repo
        ticket = self._tickets.trackers.of(repo).tracker.ticket(walk.ticket.key)
        terms = self._tickets.terms_for(repo, walk.terms.workflow.name, ticket)
        self._link.call(WalkClient.apply, walk.id, events.Start(terms, ticket, node, by, order.id, after=order.after))

    def _after_a_write(self, repo: str, key: str) -> TicketReport:
        self._link.call(TicketService.poll_now, repo)
        # So that a `wait` which follows does not find the walk where the new status has just taken it from.
        until = time.monotonic() + _REENTRY_SECONDS
        while self._reader.is_about_to_reenter(repo, key) and time.monotonic() < until:
            time.sleep(0.1)
        return self._reader.report(self._reader.with_last_walk(repo, key))
