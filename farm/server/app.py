"""The coordinator's HTTP app: the API's routes, the pages, and the status of each error."""

from functools import cache
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from redis import RedisError
from sqlalchemy.exc import DBAPIError

from farm.coordinator.journal.database import cause_of
from farm.coordinator.leader import Leader
from farm.core import protocol
from farm.core.errors import BadInput, NotFound, NotLeading, Refusal
from farm.git.command import GitError
from farm.server.access import RequireToken, Viewer
from farm.server.openapi import describe
from farm.server.pages import render
from farm.server.pages.files import FilePages
from farm.server.pages.forms import Actions
from farm.server.pages.middleware import PageMiddleware
from farm.server.pages.overview import Overview
from farm.server.pages.run import RunPage
from farm.server.pages.sign_in import Sessions, SignInPages
from farm.server.pages.tickets import TicketPages
from farm.server.retention import Policy
from farm.server.routes.changes import Changes
from farm.server.routes.doctor import Doctor
from farm.server.routes.events import Events
from farm.server.routes.feed import Feed
from farm.server.routes.flows import Flows
from farm.server.routes.gc import GarbageCollection
from farm.server.routes.linear_oauth import Connecting
from farm.server.routes.monitoring import Activity, Metrics
from farm.server.routes.repositories import Repositories
from farm.server.routes.runs import RunRoutes
from farm.server.routes.snapshots import Snapshots
from farm.server.routes.tickets import Tickets
from farm.server.routes.tokens import Tokens
from farm.server.routes.workflows import Workflows
from farm.server.run_reader import RunReader
from farm.server.services import ApiServices
from farm.tickets.service import TicketService

_STATUS_OF = {
    NotFound: 404,
    Refusal: 409,
    BadInput: 422,
    GitError: 422,
    NotLeading: 503,
    RedisError: 503,
    DBAPIError: 503,
}


def make_http_app(services: ApiServices, token: str, policy: Policy, public_url: str | None = None) -> FastAPI:
    app = FastAPI(title="farm", openapi_url=None)
    database, store, reader = services.database, services.store, RunReader(services)
    activity, changes, tokens = Activity(services), Changes(store, services.branch_records, reader), Tokens(services)
    repositories, tickets = Repositories(store, database), Tickets(services, reader.report_of)
    for routes in (
        RunRoutes(services, reader),  # first, since routes are tried in order and these are the busy ones
        Snapshots(store, database, reader),
        activity,
        changes,
        repositories,
        Flows(services, repositories, public_url),
        Events(services),
        Connecting(database, public_url, lambda repo: services.link.call(TicketService.poll_now, repo)),
        tickets,
        Feed(database),
        Workflows(services),
        tokens,
        GarbageCollection(services.link, policy),
        Doctor(services),
        Metrics(services),
    ):
        app.include_router(routes.router)
    sessions = Sessions(database, token)
    for router in (render.router, SignInPages(sessions, token, tokens, public_url).router):
        app.include_router(router, include_in_schema=False)
    for pages in (
        Overview(services, reader, tickets),
        RunPage(services, reader),
        FilePages(services.logs, reader, changes, tickets),
        TicketPages(database, tickets),
        Actions(app),
    ):
        app.include_router(pages.router, include_in_schema=False, dependencies=[Depends(activity.note_page_view)])
    app.add_middleware(RequireToken, token=token, holder_of=tokens.holder_of)
    app.add_middleware(PageMiddleware, sessions=sessions, public_url=public_url)  # outermost: cookies come first
    for kind in _STATUS_OF:
        app.add_exception_handler(kind, _explain)

    description = cache(lambda: describe(app))

    @app.get("/openapi.json")
    def openapi(_: Viewer) -> dict[str, Any]:
        return description()

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        await services.link.ask(Leader.lead)  # both processes must be
        return {"status": "alive"}

    @app.get("/readyz")
    async def leading() -> JSONResponse:
        if not (lead := await services.link.ask(Leader.lead)):
            return JSONResponse({"status": "standing by"}, 503)  # open to all, so it does not say why
        status, code = ("leading", 200) if lead.has_redis else (protocol.WITHOUT_REDIS, 503)
        return JSONResponse({"status": status}, code, {protocol.LEADING_HEADER: f"{lead.seconds:.3f}"})

    return app


async def _explain(_: Request, error: Exception) -> JSONResponse:
    detail = str(error)
    if isinstance(error, DBAPIError):
        detail = f"the coordinator cannot read Postgres: {cause_of(error)}"
    elif isinstance(error, RedisError):
        detail = f"the coordinator cannot reach Redis: {error}"
    status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
    return JSONResponse({"detail": detail}, status)
