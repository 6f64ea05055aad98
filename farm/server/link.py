"""The line between the two processes of `farm serve`. Each calls methods of the other's objects, named by their class.

Both ends are one program, on a socket that nobody else has, so arguments and results travel as pickles.
"""

import asyncio
import io
import logging
import pickle
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, overload

from redis import RedisError
from sqlalchemy.exc import SQLAlchemyError

from farm.core.errors import FarmError, NotLeading
from farm.server.pauses import JUST_WOKEN

logger = logging.getLogger(__name__)

_LENGTH = struct.Struct("=Q")
_STOPPING = "this coordinator is stopping"

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Call(NamedTuple):
    number: int | None  # if it wants a reply
    method: str
    arguments: tuple[object, ...]
    options: dict[str, object]
    may_block: bool
    sent_at: float


class _Reply(NamedTuple):
    number: int
    result: object
    error: BaseException | None


class Link:
    """It belongs to the event loop that makes it. Calls that cannot block are carried out in the order of sending."""

    def __init__(self, pause_seconds: float) -> None:
        """A call that has waited for longer is refused, as its client has gone to another coordinator by then."""
        self._pause_seconds = pause_seconds
        self._objects: dict[str, object] = {}
        self._loop = asyncio.get_running_loop()
        self._writer: asyncio.StreamWriter | None = None
        self._numbers = count()
        self._unanswered: dict[int, Future[Any] | asyncio.Future[Any]] = {}
        self._unsent: deque[bytes] = deque()
        self._will_send = self._has_ended = False

    def offer(self, *objects: object) -> None:
        self._objects |= {type(it).__name__: it for it in objects}

    def ping(self) -> None:
        """For the other process to ask."""

    async def serve(self, line: socket.socket) -> None:
        """Until the other process has gone."""
        reader, self._writer = await asyncio.open_connection(sock=line)
        self._send_all()
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    [length] = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                    message = pickle.loads(await reader.readexactly(length))
                    (self._carry_out if isinstance(message, _Call) else self._hear)(message)
        finally:
            self._has_ended = True
            self._writer.close()
            for number in list(self._unanswered):
                self._hear(_Reply(number, None, NotLeading(_STOPPING)))

    def tell(
        self,
        method: Callable[Concatenate[Any, _Arguments], object],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> None:
        """From any thread, and with no wait. The method must not block."""
        self._post(_Call(None, method.__qualname__, arguments, options, False, time.monotonic()))

    @overload
    async def ask(
        self,
        method: Callable[Concatenate[Any, _Arguments], Future[_Result]],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result: ...

    @overload
    async def ask(
        self,
        method: Callable[Concatenate[Any, _Arguments], _Result],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result: ...

    async def ask(self, method: Callable[..., Any], *arguments: object, **options: object) -> Any:
        """On the event loop. The method must not block, but it may return a future."""
        number = self._expect(answer := self._loop.create_future())
        self._post(_Call(number, method.__qualname__, arguments, options, False, time.monotonic()))
        return await answer

    def call(
        self,
        method: Callable[Concatenate[Any, _Arguments], _Result],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result:
        """From any other thread. The method gets a thread too."""
        number = self._expect(answer := Future[_Result]())
        self._post(_Call(number, method.__qualname__, arguments, options, True, time.monotonic()))
        return answer.result()

    def _expect(self, answer: Future[Any] | asyncio.Future[Any]) -> int:
        self._unanswered[number := next(self._numbers)] = answer
        if self._has_ended:
            raise NotLeading(_STOPPING)
        return number

    def _carry_out(self, call: _Call) -> None:
        reply = partial(self._reply_to, call, partial(self._invoke, call))
        if not call.may_block:
            reply()
            return
        try:  # a pool's threads are waited for at exit, so a long `farm gc` would hold up a stop
            threading.Thread(target=reply, name="link", daemon=True).start()
        except RuntimeError as error:  # the system allows no further thread
            self._fail(call, error)

    def _invoke(self, call: _Call) -> object:
        if call.number is not None and time.monotonic() - call.sent_at > self._pause_seconds:
            raise NotLeading(JUST_WOKEN)
        owner, name = call.method.split(".")
        result = getattr(self._objects[owner], name)(*call.arguments, **call.options)
        return iter(list(result)) if isinstance(result, Iterator) else result

    def _reply_to(self, call: _Call, get_result: Callable[[], object]) -> None:
        try:
            if isinstance(result := get_result(), Future):
                result.add_done_callback(lambda done: self._reply_to(call, done.result))
            elif call.number is not None:
                self._post(_Reply(call.number, result, None))
        except Exception as error:
            self._fail(call, error)

    def _fail(self, call: _Call, error: Exception) -> None:
        if call.number is not None and isinstance(error, FarmError | RedisError | SQLAlchemyError):
            with suppress(Exception):  # one that cannot be pickled must not leave its caller waiting
                self._post(_Reply(call.number, None, error))
                return
        logger.error("%s met an error of its own", call.method, exc_info=error)
        if call.number is not None:
            self._post(_Reply(call.number, None, RuntimeError(f"{call.method} failed in the other process")))

    def _hear(self, reply: _Reply) -> None:
        if (answer := self._unanswered.pop(reply.number)).cancelled():
            return
        if reply.error:
            answer.set_exception(reply.error)
        else:
            answer.set_result(reply.result)

    def _post(self, message: _Call | _Reply) -> None:
        _Pickler(buffer := io.BytesIO()).dump(message)
        self._unsent.append(_LENGTH.pack(buffer.tell()) + buffer.getvalue())
        if not self._will_send:  # so a commit's many answers wake the loop once
            self._will_send = True
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._send_all)

    def _send_all(self) -> None:
        self._will_send = False
        if self._writer and not self._writer.is_closing():
            self._writer.write(b"".join([self._unsent.popleft() for _ in range(len(self._unsent))]))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Pickle would call an error's class with its text, which is not what each of them takes."""
        return (_error, (type(value), value.args), vars(value)) if isinstance(value, FarmError) else NotImplemented


def _error(kind: type[FarmError], arguments: tuple[object, ...]) -> FarmError:
    return kind.__new__(kind, *arguments)
