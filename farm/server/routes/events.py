"""The ways in for events: POST /api/events with a token, and the signed webhooks of flows and trackers."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response
from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect

from farm.adapters.forges.kind import FORGES
from farm.adapters.http.webhooks import BadDelivery, StaleDelivery, WebhookFormat
from farm.adapters.trackers.kind import TRACKERS
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.runner import JobRunner
from farm.coordinator.journal import flows
from farm.coordinator.journal.encryption import KeyMissing
from farm.coordinator.triggers import catalog, events, intake
from farm.coordinator.triggers.events import Event, read_json, unwrapped
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.model.trigger import Reply
from farm.server.access import Operator
from farm.server.bodies import takes
from farm.server.routes.flows import possible_name, unknown_flow
from farm.server.services import ApiServices
from farm.tickets.sync.inbox import InboxFull, WebhookIntake

_LATER = {"Retry-After": "10"}


class Events:
    def __init__(self, services: ApiServices) -> None:
        self._services, self._database = services, services.database
        self._intake = WebhookIntake(services.database, services.tickets.trackers)
        # Their own, so a flood takes neither the routes' threads nor the pool.
        self._threads, self._tracker_threads = CapacityLimiter(4), CapacityLimiter(4)
        self._arriving_bytes = 0
        self.router = router = APIRouter()
        router.post("/api/events")(self.send)
        router.post(events.PATH + "{name:path}")(self.webhook)
        router.post("/webhooks/{tracker}")(self.deliver)

    @takes("application/json")
    async def send(
        self,
        _: Operator,
        request: Request,
        flow: str | None = None,
        delivery: str | None = None,
        wait: Annotated[float, Query(ge=0, le=60)] = 0,
    ) -> list[Reply]:
        """Answers once the runs have started or are hindered, or after `wait` seconds."""
        until, pause = time.monotonic() + wait, 0.01
        async with self._body(request) as body:
            replies = await to_thread.run_sync(self._offer, body, flow, delivery, limiter=self._threads)
        imminent = any(reply.queued for reply in replies)
        while imminent and time.monotonic() < until:
            await asyncio.sleep(pause := min(2 * pause, 0.5))
            replies, imminent = await to_thread.run_sync(self._look_again, replies, limiter=self._threads)
        return replies

    async def webhook(self, name: str, request: Request, response: Response) -> Reply:
        try:
            async with self._body(request) as body:
                reply = await to_thread.run_sync(self._of_flow, name, body, request.headers, limiter=self._threads)
        except SQLAlchemyError:
            # The caller may be a stranger, so it is not told the database's address.
            raise HTTPException(503, "the event could not be stored; send it again", _LATER) from None
        except KeyMissing:
            raise HTTPException(503, "the signature cannot be checked; `farm doctor` says why", _LATER) from None
        if reply.error:
            response.status_code = 409 if reply.deduped else 429 if reply.error == intake.FULL else 422
        elif reply.matched and not reply.deduped:
            response.status_code = 202
        return reply

    async def deliver(self, tracker: str, request: Request) -> dict[str, bool]:
        kinds = (TRACKERS.get(tracker), FORGES.get(tracker))
        if not (form := next((it.webhooks for it in kinds if it and it.webhooks), None)):
            raise HTTPException(404, "no tracker of that name sends webhooks")
        try:
            async with self._body(request) as body:
                store = partial(self._of_tracker, tracker, form, body, request.headers)
                await to_thread.run_sync(store, limiter=self._tracker_threads)
        except SQLAlchemyError:
            # The caller may be a stranger, so it is not told the database's address.
            raise HTTPException(503, "the webhook could not be stored; send it again", _LATER) from None
        except InboxFull as error:
            raise HTTPException(429, str(error), _LATER) from None
        except BadDelivery as error:
            raise HTTPException(401 if isinstance(error, StaleDelivery) else 400, str(error)) from None
        return {"ok": True}

    @asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytearray]:
        """Since anybody can send one, all share a limit, and each has a deadline."""
        body = bytearray()
        try:
            try:
                async with asyncio.timeout(limits.EVENT_ARRIVAL_SECONDS):
                    async for chunk in request.stream():
                        if len(body) + len(chunk) > limits.EVENT_BYTES:
                            raise HTTPException(413, events.TOO_LARGE)
                        if self._arriving_bytes + len(chunk) > limits.ARRIVING_EVENT_BYTES:
                            raise HTTPException(503, "too many events are arriving; send this one again", _LATER)
                        body += chunk
                        self._arriving_bytes += len(chunk)
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, f"the event did not arrive within {limits.EVENT_ARRIVAL_SECONDS} s") from None
            yield body
        finally:
            self._arriving_bytes -= len(body)

    def _offer(self, body: bytearray, flow: str | None, delivery: str | None) -> list[Reply]:
        event = Event.of(read_json(body), delivery)
        with self._database.connect() as connection:
            names = [row.name for row in flows.listed(connection, None if flow is None else possible_name(flow))]
            listening = flows.listening_for(connection, event.type)
        if flow is not None and not names:
            raise unknown_flow(flow)
        return [self._take(name, event) if name in listening else Reply(flow=name) for name in names]

    def _of_flow(self, name: str, body: bytearray, headers: Headers) -> Reply:
        with self._database.connect() as connection:
            secret = flows.secret_of(connection, name) if catalog.can_name_a_flow(name) else None
        if not events.is_signed(body, headers, secret):
            raise HTTPException(401, "the signature is missing or wrong, or there is no such flow")
        signed = events.Body.of(body, headers)
        return self._woken(intake.take_webhook(self._database, self._services.evaluator, name, signed, now_ms()))

    def _of_tracker(self, tracker: str, form: WebhookFormat, body: bytearray, headers: Headers) -> None:
        """A delivery is answered only once it is stored."""
        targets = list(self._intake.targets(tracker))
        # The usual secret answers before any repository uses it, since a sender tries a webhook as it is made.
        variable = f"FARM_{tracker.upper()}_WEBHOOK_SECRET"
        if not (secrets := {os.environ.get(variable, "").strip(), *(it.secret for it in targets)} - {""}):
            raise HTTPException(404, f"the coordinator has no {variable}")
        if not (signers := {secret for secret in secrets if form.is_signed(body, headers, secret)}):
            raise HTTPException(401, "the signature is missing or wrong")
        if not isinstance(payload := read_json(unwrapped(body), "the webhook"), dict):
            raise BadDelivery("the webhook is not a JSON object")
        self._intake.store((it for it in targets if it.secret in signers), form.read(payload, headers, now_ms()), body)
        self._services.link.tell(JobRunner.wake)

    def _take(self, name: str, event: Event) -> Reply:
        return self._woken(intake.take(self._database, self._services.evaluator, name, event, now_ms()))

    def _woken(self, reply: Reply) -> Reply:
        if reply.queued:
            self._services.link.tell(JobRunner.wake)
        return reply

    def _look_again(self, replies: list[Reply]) -> tuple[list[Reply], bool]:
        """Also says whether a run is about to start."""
        with self._database.connect() as connection:
            waiting = outbox.waiting_among(connection, [reply.run for reply in replies if reply.run])
            replies = [reply.model_copy(update={"queued": reply.run in waiting}) for reply in replies]
            return replies, any(reply.queued and not catalog.why_waiting(connection, reply.flow) for reply in replies)
