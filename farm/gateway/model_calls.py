"""Serves a sandbox's model calls: each goes to its provider with the real key, and its answer comes straight back."""

import asyncio
import json
import time
import zlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from importlib import import_module

import h11

from farm.core import limits
from farm.gateway.model_providers import HttpStream, Provider
from farm.gateway.model_requests import (
    Refused,
    body_to_send,
    carries,
    check_size,
    endpoint_of,
)
from farm.gateway.model_usage import UsageReader, at_most
from farm.gateway.worker_proxy import UnusableProxy
from farm.worker.agents.prices import Call
from farm.worker.agents.spending import Spending
from farm.worker.attempt import Attempt
from farm.worker.failures import Interrupted
from farm.worker.sandbox.network import NetworkAccess

_CHECK_SECONDS = 0.1  # between looks at the lease, while a provider is silent
_NOTES = 20  # different ones in a program's log
_NOT_PASSED_ON = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"trailer", b"upgrade", b"content-length"),
    *(b"content-encoding", b"set-cookie", b"alt-svc", b"proxy-authenticate"),
}
_COMPRESSED = (b"gzip", b"deflate")

# Not the loop's own, which a sandbox can fill with names to look up.
_threads = ThreadPoolExecutor(16, "model-calls")


class _Caller(HttpStream):
    """One connection from the sandbox."""

    async def body(self) -> bytes:
        if self.http.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        parts, size = [], 0
        async for part in self.parts():
            check_size(size := size + len(part))
            parts.append(part)
        return b"".join(parts)

    async def send(self, *events: h11.Event) -> None:
        self.write(*events)
        await self.writer.drain()

    async def refuse(self, method: bytes, status: int, why: str) -> None:
        """In a shape that the clients of every API can read."""
        kind = "api_error" if status >= 500 else "invalid_request_error"
        data = json.dumps({"type": "error", "error": {"type": kind, "message": f"farm: {why}"}}).encode()
        headers = [("content-type", "application/json"), ("content-length", str(len(data)))]
        body = [] if method == b"HEAD" else [h11.Data(data)]
        await self.send(h11.Response(status_code=status, headers=headers), *body, h11.EndOfMessage())
        # To hang up on a caller that is still sending would keep it from reading this.
        while self.http.their_state is h11.SEND_BODY:
            await self.next_event()


@dataclass
class _Exchange:
    """One request and its answer."""

    caller: _Caller
    provider: Provider
    request: h11.Request
    body: bytes
    answer: UsageReader
    sent_at: float | None = None  # none while the provider has nothing to bill


class ModelCalls:
    """The handler of one program's connections to `MODEL_PORT`."""

    def __init__(self, attempt: Attempt, access: NetworkAccess) -> None:
        self._attempt, self._access = attempt, access
        self._providers = {it.name: _threads.submit(Provider, it, attempt.worker_env.offered) for it in access.routes}
        self._turns = asyncio.Semaphore(limits.MODEL_CALLS_AT_ONCE)
        self._noted: set[str] = set()
        self._spending = attempt.results.spending or Spending(attempt)
        self._admitting, self._one_has_ended = asyncio.Lock(), asyncio.Event()
        if access.routes:
            _threads.submit(import_module, "farm.worker.agents.price_table")  # while the CLI starts

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = _Caller(reader, writer, h11.Connection(h11.SERVER))
        with suppress(h11.ProtocolError, OSError, Interrupted, zlib.error):
            while isinstance(request := await caller.next_event(), h11.Request):
                try:
                    await self._serve(caller, request)
                except Refused as refusal:
                    await caller.refuse(request.method, refusal.status, str(refusal))
                caller.http.start_next_cycle()  # which raises unless both sides are done, and mean to go on

    async def _serve(self, caller: _Caller, request: h11.Request) -> None:
        self._attempt.launcher.check()
        headers = list(request.headers)
        if not carries(self._access.token, headers):
            raise Refused(401, "a model call needs the key that this step was given, and no other will do")
        if b"upgrade" in (named := dict(headers)) and named[b"upgrade"].lower() == b"websocket":
            raise Refused(426, "a model call must be plain HTTP")  # at which Codex falls back at once
        try:
            endpoint = endpoint_of(request.method.decode(), request.target.decode())
            provider = await self._provider(endpoint.route)
            check_size(int(named.get(b"content-length", 0)))
            async with self._turns:
                encoding, any_host = named.get(b"content-encoding", b""), "*" in self._access.hosts
                body = body_to_send(endpoint, await caller.body(), encoding, any_host=any_host)
                try:
                    outgoing = provider.request(endpoint, headers, len(body.data))
                except (h11.LocalProtocolError, ValueError):
                    raise Refused(
                        400, f"the key or a header of {endpoint.route} cannot be sent; write it on one line"
                    ) from None
                exchange = _Exchange(caller, provider, outgoing, body.data, UsageReader(endpoint.kind, body))
                call = Call(provider.route, body.model, at_most(body)) if endpoint.is_billed else None
                await self._until_cut_off(caller, asyncio.ensure_future(self._make(call, exchange)))
        except Refused as refusal:
            self._note(f"[farm] A model call {'failed' if refusal.status >= 500 else 'was refused'}: {refusal}")
            raise

    async def _provider(self, name: str) -> Provider:
        if not (made := self._providers.get(name)):
            raise Refused(404, f"this step has no provider named {name[:100]}")
        try:
            return made.result() if made.done() else await asyncio.shield(asyncio.wrap_future(made))
        except UnusableProxy as error:
            raise Refused(400, str(error)) from None
        except ValueError:  # its text may hold a password
            raise Refused(400, f"the base URL of {name} is no URL; write it as https://HOST/PATH") from None

    async def _until_cut_off(self, caller: _Caller, call: asyncio.Future[None]) -> None:
        """Ends the call if its caller hangs up or the lease is lost, so that the provider stops too."""
        more = asyncio.ensure_future(caller.reader.read(1))
        try:
            while not (call.done() or more.done()):
                await asyncio.wait((call, more), timeout=_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                self._attempt.launcher.check()
        finally:
            call.cancel()
            more.cancel()
            await asyncio.gather(call, more, return_exceptions=True)
        if call.cancelled():
            raise ConnectionAbortedError
        if not more.cancelled():
            caller.http.receive_data(more.result())
        call.result()

    async def _make(self, call: Call | None, exchange: _Exchange) -> None:
        async with self._counting(call, exchange) if call else nullcontext():
            await self._relay(exchange)
        await exchange.caller.send(h11.EndOfMessage())

    @asynccontextmanager
    async def _counting(self, call: Call, exchange: _Exchange) -> AsyncIterator[None]:
        if self._attempt.order.allowance:
            async with self._admitting:
                await self._admit()
        self._spending.running.append(call)
        with self._attempt.timing("model", call.model or "") as timed:
            try:
                yield
            finally:
                timed.failed = exchange.sent_at is None
                if exchange.sent_at and (used := exchange.answer.result(time.monotonic() - exchange.sent_at)):
                    self._spending.add(replace(call, usage=used[0], estimated=used[1]))
                    timed.tokens_in, timed.tokens_out = used[0].tokens_in, used[0].tokens_out
                self._spending.running.remove(call)
                self._one_has_ended.set()
                shared = _threads.submit(self._spending.share)
        await asyncio.shield(asyncio.wrap_future(shared))  # so an answer that is whole has been reported
        if self._spending.is_spent:
            self._attempt.channel.on_news()

    async def _admit(self) -> None:
        """Near a limit, calls go one at a time. While the shared counters cannot be read, none goes."""

        def look(running: list[Call]) -> tuple[bool, bool]:
            is_known = spending.share() or not self._attempt.order.shared_budgets
            return is_known, spending.has_room_beside(running)

        spending = self._spending
        while True:
            self._one_has_ended.clear()
            running = self._spending.running.copy()
            is_known, has_room = await asyncio.wrap_future(_threads.submit(look, running))
            if is_known and has_room:
                return
            if not is_known:
                await asyncio.sleep(_CHECK_SECONDS)
            elif running and not spending.is_spent:
                await self._one_has_ended.wait()
            else:
                spending.refuse()
                raise Refused(400, "the budget is spent")  # a status for which no CLI waits or tries again

    async def _relay(self, exchange: _Exchange) -> None:
        provider = exchange.provider
        with ExitStack() as stack:
            try:
                stack.callback(provider.release, stream := await provider.connect())
                self._attempt.launcher.check()  # since that may have taken long
                stream.write(exchange.request, h11.Data(exchange.body), h11.EndOfMessage())
                exchange.sent_at = time.monotonic()
                response = await stream.response()
            except (OSError, h11.ProtocolError) as error:
                exchange.sent_at = None
                cause = "it gave no answer" if isinstance(error, h11.ProtocolError) else str(error) or "it timed out"
                raise Refused(502, f"connection failed to {provider.host}: {cause}") from None
            if response.status_code >= 300:
                exchange.sent_at = None
            await self._pass_back(exchange, response, stream)

    async def _pass_back(self, exchange: _Exchange, response: h11.Response, stream: HttpStream) -> None:
        caller, provider, status = exchange.caller, exchange.provider, response.status_code
        encoding = dict(response.headers).get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", *_COMPRESSED):
            raise Refused(502, f"{provider.host} compressed its answer in a way that farm cannot read")
        keys = provider.keys(in_error=True)
        headers = [(name, keys.mask(value)) for name, value in response.headers if name not in _NOT_PASSED_ON]
        await caller.send(h11.Response(status_code=status, reason=keys.mask(response.reason), headers=headers))
        keys, held = provider.keys(in_error=status >= 300), b""
        async for data in stream.parts(compressed=encoding in _COMPRESSED):
            exchange.answer.feed(data)
            self._attempt.launcher.check()
            data = held + data
            cut = keys.undecided_from(data)
            held = data[cut:]
            await caller.send(h11.Data(keys.mask(data[:cut])))
        await caller.send(h11.Data(keys.mask(held)))

    def _note(self, line: str) -> None:
        if line not in self._noted and len(self._noted) < _NOTES:
            self._noted.add(line)
            self._attempt.note(line)
