"""The routes that move snapshots in and out of the store."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import IO, Annotated

from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field, ValidationError
from sqlalchemy import Engine
from starlette.requests import ClientDisconnect

from farm.coordinator.journal import queries
from farm.core import limits
from farm.core.disk import room_in, speaks_of_no_room
from farm.core.errors import NotFound, Refusal
from farm.core.ids import RUN_ID
from farm.core.model.flow import Snapshot
from farm.core.model.record import Record
from farm.core.model.snapshot_report import TOO_LARGE
from farm.git.command import GitError
from farm.git.store import START, NotWhole, Store
from farm.server.access import Anyone, Caller, Operator, Worker
from farm.server.bodies import read_body
from farm.server.decrypted_files import require_readable
from farm.server.run_reader import RunReader

RunId = Annotated[str, Path(pattern=f"^{RUN_ID}$")]
SnapshotId = Annotated[str, Path(pattern="^[0-9a-f]{40}$")]

_CHUNK_BYTES = 256 * limits.KIB
_QUESTION_BYTES = 128 * limits.OBJECTS_ASKED


class _Question(Record):
    haves: list[Snapshot] = Field(default_factory=list, max_length=limits.OBJECTS_ASKED)
    shallow: list[Snapshot] = Field(default_factory=list, max_length=limits.OBJECTS_ASKED)  # where those are cut


class Snapshots:
    def __init__(self, store: Store, database: Engine, reader: RunReader) -> None:
        self._store, self._database, self._reader = store, database, reader
        self.router = router = APIRouter(prefix="/api")
        router.post("/snapshots/known")(self.known)
        router.post("/snapshots/{snapshot}/pack")(self.fetch)
        router.put("/runs/{run}/start/{snapshot}", status_code=204)(self.upload)
        router.put("/runs/{run}/attempts/{token}/snapshots/{snapshot}", status_code=204)(self.push)

    async def known(self, _: Operator, request: Request) -> list[str]:
        return await run_in_threadpool(self._store.known_uncut, (await _question(request)).haves)

    async def fetch(self, caller: Anyone, snapshot: SnapshotId, request: Request) -> Response:
        return await run_in_threadpool(self._pack, caller, snapshot, await _question(request))

    async def upload(self, _: Operator, run: RunId, snapshot: SnapshotId, request: Request) -> None:
        async with self._received(request) as pack:
            await run_in_threadpool(self._store_start, run, snapshot, pack)

    async def push(self, caller: Worker, run: RunId, token: str, snapshot: SnapshotId, request: Request) -> None:
        async with self._received(request) as pack:
            await run_in_threadpool(self._store_attempt, caller.name, run, token, snapshot, pack)

    def _pack(self, caller: Caller, snapshot: str, question: _Question) -> Response:
        if not self._store.known([snapshot]):
            raise NotFound(f"the farm lacks snapshot {snapshot}")
        require_readable(self._store, caller, snapshot)
        with self._lack_of_room_as_an_outage(), answer_file(self._store) as pack:
            self._store.pack(snapshot, question.haves, pack, question.shallow)
            return streamed(pack)

    def _store_start(self, run: str, snapshot: str, pack: IO[bytes]) -> None:
        require_new_run(self._database, run)
        self._store.receive(run, START, snapshot, pack)

    def _store_attempt(self, asker: str, run: str, token: str, snapshot: str, pack: IO[bytes]) -> None:
        """A token that goes stale after the check leaves a ref that the journal never names, and so no harm."""
        with self._reader.current(run, asker) as state:
            if token not in state.open:
                raise Refusal(f"this attempt is no longer current in run {run}, so its files are not taken")
            step = state.steps[state.open[token].step]
            bases = {it for it in (state.snapshot, step.before, step.after) if it}
        self._store.receive(run, token, snapshot, pack, bases)

    @asynccontextmanager
    async def _received(self, request: Request) -> AsyncIterator[IO[bytes]]:
        if int(request.headers.get("content-length", 0)) > limits.PACK_BYTES:
            raise HTTPException(413, TOO_LARGE)
        try:
            with self._lack_of_room_as_an_outage(), self._store.spool() as pack:
                async for chunk in request.stream():
                    if pack.tell() + len(chunk) > limits.PACK_BYTES:
                        raise HTTPException(413, TOO_LARGE)
                    pack.write(chunk)
                yield pack
        except ClientDisconnect:
            raise HTTPException(400, "the pack was cut short") from None

    @contextmanager
    def _lack_of_room_as_an_outage(self) -> Iterator[None]:
        """A worker waits that out, where a refusal would fail its step. Git does not always name a full disk."""
        cannot = "the coordinator cannot write to its snapshot store"
        try:
            yield
        except OSError as error:
            raise HTTPException(507, f"{cannot}: {error.strerror}") from None
        except (GitError, NotWhole) as error:
            if speaks_of_no_room(str(error)) or room_in(self._store.path).is_full:
                raise HTTPException(507, f"{cannot}: its disk is full") from None
            raise


def require_new_run(database: Engine, run: str) -> None:
    with database.connect() as connection:
        if queries.same_submission(connection, run, None):
            raise Refusal(f"run {run} has started already, and the files that it began with cannot change")


@contextmanager
def answer_file(store: Store) -> Iterator[IO[bytes]]:
    """Written whole before the answer begins, so that a failure is an error and never a short body."""
    file = store.spool()
    try:
        yield file
    except BaseException:
        file.close()
        raise


def streamed(file: IO[bytes]) -> Response:
    """Closes the file once it is sent."""

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size), "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks(), headers=headers, media_type="application/octet-stream")


async def _question(request: Request) -> _Question:
    body = await read_body(request, _QUESTION_BYTES, f"a request names at most {limits.OBJECTS_ASKED:,} objects")
    try:
        return _Question.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, f"`haves` is a list of git's object ids: {error.errors()[0]['msg']}") from None
