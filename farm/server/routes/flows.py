"""The routes that add, list and remove flows with triggers, and that show their webhooks."""

from typing import Annotated
from urllib.parse import quote

from anyio import CapacityLimiter
from fastapi import APIRouter, Request
from sqlalchemy import Connection

from farm.coordinator.forge_access import require_forge
from farm.coordinator.journal import flows
from farm.coordinator.triggers import catalog, events, schedules
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.errors import NotFound
from farm.core.model.trigger import AddedFlow, FlowReport, NewFlow, Webhook
from farm.core.text import quoted
from farm.server.access import Operator, Viewer
from farm.server.bodies import FLOW_TOO_LARGE, json_body
from farm.server.routes import on_threads
from farm.server.routes.repositories import Repositories
from farm.server.services import ApiServices

FlowBody = Annotated[NewFlow, json_body(NewFlow, limits.REQUEST_BYTES, FLOW_TOO_LARGE)]


class Flows:
    def __init__(self, services: ApiServices, repositories: Repositories, public_url: str | None) -> None:
        self._database, self._evaluator = services.database, services.evaluator
        self._repositories, self._public_url = repositories, public_url
        self.router = router = APIRouter(prefix="/api")
        router.get("/flows")(self.listed)
        router.post("/flows")(on_threads(CapacityLimiter(8), self.add))
        router.delete("/flows/{name:path}")(self.remove)
        router.post("/webhooks/{name:path}")(self.webhook)

    def listed(self, _: Viewer) -> list[FlowReport]:
        with self._database.connect() as connection:
            return catalog.describe(connection)

    def add(self, caller: Operator, request: Request, wanted: FlowBody) -> AddedFlow:
        catalog.check(wanted)
        with self._database.connect() as connection:
            require_forge(connection, wanted.flow, wanted.repo, "add the flow with --repo NAME")
        schedules.try_schedules(wanted, self._evaluator)
        if wanted.repo is not None:
            self._repositories.try_fetching(wanted.repo, wanted.ref)
        name = wanted.flow.name
        with flows.changing(self._database, name) as connection:
            replaced = bool(flows.listed(connection, name))
            catalog.put(connection, wanted, caller.name, now_ms())
            (report,) = catalog.describe(connection, name)
            takes_events = any(trigger.event_type for trigger in report.triggers)
            webhook = self._webhook_of(connection, name, request) if takes_events else None
        return AddedFlow(**dict(report), replaced=replaced, webhook=webhook)

    def remove(self, _: Operator, name: str) -> FlowReport:
        with flows.changing(self._database, possible_name(name)) as connection:
            if not (found := catalog.describe(connection, name)):
                raise unknown_flow(name)
            catalog.remove(connection, name)
        return found[0]

    def webhook(self, _: Operator, name: str, request: Request, rotate: bool = False) -> Webhook:
        with flows.changing(self._database, possible_name(name)) as connection:
            if rotate:
                flows.set_secret(connection, name, events.new_secret())
            return self._webhook_of(connection, name, request)

    def _webhook_of(self, connection: Connection, name: str, request: Request) -> Webhook:
        if (secret := flows.secret_of(connection, name)) is None:
            raise unknown_flow(name)
        base = (self._public_url or str(request.base_url)).rstrip("/")
        return Webhook(url=base + events.PATH + quote(name, safe=""), secret=secret)


def possible_name(name: str) -> str:
    if not catalog.can_name_a_flow(name):
        raise unknown_flow(name)
    return name


def unknown_flow(name: str) -> NotFound:
    return NotFound(f"no flow named {quoted(name)} has been added; `farm flow list` lists those that have")
