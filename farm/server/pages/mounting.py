"""Adds the pages to the app."""

from fastapi import Depends, FastAPI

from farm.coordinator.leadership import Coordinator
from farm.server.api import Api
from farm.server.changes import Changes
from farm.server.pages import assets
from farm.server.pages.actions import Actions
from farm.server.pages.door import Door
from farm.server.pages.files import FilePages
from farm.server.pages.overview import Overview
from farm.server.pages.run import RunPage
from farm.server.pages.sessions import Sessions
from farm.server.pages.signing_in import SigningIn
from farm.server.pages.tickets import TicketPages
from farm.server.pages.workers import WorkersPage
from farm.server.reading import RunReader
from farm.server.tickets import Tickets
from farm.server.tokens import Tokens


def add_pages(
    app: FastAPI,
    coordinator: Coordinator,
    reader: RunReader,
    api: Api,
    changes: Changes,
    tickets: Tickets,
    tokens: Tokens,
    token: str,
    public_url: str | None,
) -> None:
    """After the token check has been added, since the door must be outside it."""
    sessions = Sessions(coordinator.database, token)
    for router in (assets.router, SigningIn(sessions, token, tokens, public_url).router):
        app.include_router(router, include_in_schema=False)
    for router in (
        Overview(coordinator, reader, api, tickets).router,
        RunPage(coordinator, reader, api).router,
        FilePages(coordinator.logs, reader, changes, tickets).router,
        TicketPages(coordinator.database, tickets).router,
        WorkersPage(coordinator, api).router,
        Actions(app).router,
    ):
        app.include_router(router, include_in_schema=False, dependencies=[Depends(coordinator.note_reader)])
    app.add_middleware(Door, sessions=sessions, public_url=public_url)
