"""The routes by which a person acts on a live run."""

import asyncio
from typing import Annotated
from uuid import uuid4

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from farm import limits
from farm.coordinator.leadership import Coordinator
from farm.coordinator.requests import SteerRun
from farm.engine.decision import Answer, Cancel, Tell
from farm.flows.model import Name
from farm.records import Record
from farm.server.access import Operator
from farm.server.bodies import read_record, takes
from farm.server.reading import RunReader

_TOO_LONG = f"the text is over the limit of {limits.MESSAGE_CHARACTERS:,} characters"


class Words(Record):
    step: Name
    text: str = Field(default="", max_length=limits.MESSAGE_CHARACTERS)
    id: str = Field(min_length=1, max_length=64, default_factory=lambda: uuid4().hex)  # makes a repeat harmless


class Reply(Words):
    question: str | None = Field(default=None, max_length=64)  # its id; without one, whichever is open is answered


class Steering:
    def __init__(self, coordinator: Coordinator, reader: RunReader) -> None:
        self._coordinator, self._reader = coordinator, reader
        self.router = router = APIRouter(prefix="/api/runs/{run}")
        router.post("/cancel")(self.cancel)
        router.post("/tell")(self.tell)
        router.post("/approve")(self.approve)
        router.post("/reject")(self.reject)

    async def cancel(
        self,
        caller: Operator,
        run: str,
        id: Annotated[str, Query(max_length=64)] = "",
        after: Annotated[int | None, Query(ge=0)] = None,
    ) -> dict[str, str]:
        """A second cancel also ends the steps marked `always`.

        It is only a repeat if it has the same `id`, or if the run's `cancels` are already more than `after`.
        """
        return await self._steer(run, caller.name, Cancel(id or uuid4().hex, caller.name, after))

    @takes(Words)
    async def tell(self, caller: Operator, run: str, request: Request) -> dict[str, str]:
        words = await read_record(request, Words, limits.MIB, _TOO_LONG)
        if not words.text.strip():
            raise HTTPException(422, "the message is empty")
        return await self._steer(run, caller.name, Tell(words.step, words.id, caller.name, words.text))

    @takes(Reply)
    async def approve(self, caller: Operator, run: str, request: Request) -> dict[str, str]:
        return await self._answer(run, caller.name, request, approved=True)

    @takes(Reply)
    async def reject(self, caller: Operator, run: str, request: Request) -> dict[str, str]:
        return await self._answer(run, caller.name, request, approved=False)

    async def _answer(self, run: str, asker: str, request: Request, *, approved: bool) -> dict[str, str]:
        reply = await read_record(request, Reply, limits.MIB, _TOO_LONG)
        return await self._steer(run, asker, Answer(reply.step, reply.id, asker, reply.text, approved, reply.question))

    async def _steer(self, run: str, asker: str, event: Cancel | Tell | Answer) -> dict[str, str]:
        run_id = await run_in_threadpool(self._reader.find, run, asker)
        return {"id": await asyncio.wrap_future(self._coordinator.ask(SteerRun(run_id, event)))}
