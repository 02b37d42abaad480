"""Moves one answer from an engine to a client, and stops the engine if the client leaves."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokenwire._calls.engine import Engine
from tokenwire._calls.request import Request
from tokenwire._types.errors import DroppedConnectionError
from tokenwire.asgi._bill import Tally
from tokenwire.asgi._client_api import error_response
from tokenwire.asgi._failure import Failure, GatewayError, log
from tokenwire.asgi._ledger import Entry, Ledger
from tokenwire.asgi._stopped import StoppedChoices

_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)
_JSON_HEADERS = ((b"content-type", b"application/json"),)

# An engine that never waits would otherwise starve other requests and hide a disconnect.
_ITEMS_A_TURN = 64
# How long an engine that has given its whole answer may go on after the client has left.
_CLEANUP_SECONDS = 5.0
# How long a client gets to take the news that the server is stopping.
_FAREWELL_SECONDS = 1.0


class Answer(Protocol):
    """Turns an engine's items into the bytes of a response, without I/O."""

    request: Request
    # Whether the engine can stop.
    finished: bool
    # Set if there are several choices, and the engine can stop one of them.
    stopped: StoppedChoices | None
    # What the response carries beside the usual headers, if it has status 200.
    headers: Mapping[str, str]

    @property
    def may_be_complete(self) -> bool:
        """Whether the client may have all it wants, though the engine is read to its end."""

    def push(self, item: Any) -> bytes:
        """What to send now: nothing, unless the request is streamed."""

    def close(self) -> bytes:
        """The end of the stream, or the whole body."""

    def fail(self, failure: Failure) -> bytes:
        """The end of a stream that has begun."""

    def keep_alive(self) -> bytes:
        """What a silent stream sends: nothing, while its bytes may end inside a frame."""

    def tally(self) -> Tally:
        """What has been used so far."""


class Exchange:
    """Runs a request in three tasks: one pumps items, one sees a disconnect, one sends the end.

    No task is made for a chunk. The pump asks the engine for an item only once the server has
    taken the last, so a slow client slows its own stream and nothing queues up.
    """

    def __init__(
        self, answer: Answer, api: str, ledger: Ledger, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._entry = Entry(ledger, answer.request, answer.tally)
        self._api = api
        self._answer = answer
        self._scope = scope
        self._receive = receive
        self._send = send
        self._started = False
        self._is_ending = False
        self._quiet = False
        # Responses numbers its keep-alive events too, so two sends must never overtake each other.
        self._sending = False
        self._keep_alive_sent: asyncio.Event | None = None
        self._interruptible = True

    async def run(self, engine: Engine, keep_alive: float | None) -> None:
        try:
            await self._run(engine, keep_alive)
        except asyncio.CancelledError:
            await self._end_cancelled()
            raise
        finally:
            # An answer that reached its end has been billed by now.
            self._entry.bill(200 if self._started else 499, "client_left")
            await self._entry.close()

    async def _end_cancelled(self) -> None:
        """A server that is stopping cancels the requests that it will not wait for."""
        self._entry.bill(200 if self._started else 503, "cancelled")
        if not self._is_ending:
            failure = Failure(503, "The server is shutting down.", "server_error")
            with suppress(OSError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._end(b"", GatewayError(failure, "cancelled"))

    async def _run(self, engine: Engine, keep_alive: float | None) -> None:
        pump = asyncio.create_task(self._respond(engine))
        watch = asyncio.create_task(self._interrupt_on_disconnect(pump))
        try:
            # A keep-alive follows a whole silent tick, so no silence lasts longer than two.
            tick = keep_alive / 2 if keep_alive and self._answer.request.stream else None
            while not (await asyncio.wait([pump], timeout=tick))[0]:
                await self._keep_alive()
        finally:
            watch.cancel()
            if not pump.done():
                self._interrupt(pump)
                await asyncio.wait([pump])
        if not pump.cancelled():
            pump.result()
        elif not self._started:
            await answer_nobody(self._scope, self._receive, self._send)

    async def _interrupt_on_disconnect(self, pump: asyncio.Task[None]) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self._interruptible and self._answer.may_be_complete:
            # Clients leave once they have the finish. By then the engine has likely entered its
            # `finally` block, which looks like any other wait from here.
            await asyncio.sleep(_CLEANUP_SECONDS)
        self._interrupt(pump)

    def _interrupt(self, pump: asyncio.Task[None]) -> None:
        # At most once, and never during the engine's cleanup, which may need to await.
        if self._interruptible:
            self._interruptible = False
            pump.cancel()

    async def _keep_alive(self) -> None:
        is_due = self._quiet and self._started and self._interruptible and not self._sending
        if is_due and (frames := self._answer.keep_alive()):
            self._keep_alive_sent = sent = asyncio.Event()
            try:
                await self._write(frames)
            finally:
                self._keep_alive_sent = None
                sent.set()
        self._quiet = True

    async def _respond(self, engine: Engine) -> None:
        """Runs the engine and closes it, both in this task, as its context managers may need."""
        items: AsyncIterator[Any] | None = None
        ending: asyncio.Task[None] | None = None
        try:
            made: Any = engine.generate(self._answer.request)
            items = aiter(await made if inspect.isawaitable(made) else made)
            ending = asyncio.create_task(self._end(await self._pump(items)))
        except asyncio.CancelledError as error:
            if not self._interruptible:
                raise
            stray = RuntimeError("the engine's own work was cancelled")
            stray.__cause__ = error
            ending = asyncio.create_task(self._end(b"", stray))
        except Exception as error:
            ending = asyncio.create_task(self._end(b"", error))
        finally:
            # The end goes out meanwhile, so neither the client nor the cleanup waits for the other.
            self._interruptible = False
            try:
                await _close(getattr(items, "aclose", None))
            finally:
                if ending:
                    with suppress(OSError):
                        await ending

    async def _end(self, last: bytes, error: Exception | None = None) -> None:
        """The bill comes before the last bytes, so a client that has its answer has been billed."""
        answer, bill, self._is_ending = self._answer, self._entry.bill, True
        if self._keep_alive_sent:
            await self._keep_alive_sent.wait()
        if error is None:
            try:
                last += answer.close()
            except Exception as late:
                error = late
        if isinstance(error, DroppedConnectionError):
            # Returning in mid-response is how an ASGI app hangs up.
            bill(200, _reason(error))
            await self._start()
        elif error is not None and self._started:
            last += answer.fail(Failure.of(error))
            bill(200, _reason(error))
            await self._write(last, more=False)
        elif error is not None:
            response = error_response(self._api, Failure.of(error))
            bill(response.status_code, _reason(error))
            await self._reply(response)
        elif answer.request.stream:
            self._entry.first_event = self._entry.first_event or monotonic()
            bill(200, None)
            await self._start()
            await self._write(last, more=False)
        else:
            bill(200, None)
            await self._reply(Response(last, 200, answer.headers or None, "application/json"))

    async def _pump(self, items: AsyncIterator[Any]) -> bytes:
        """The frames that finish the answer are left unsent."""
        answer, send, stopped = self._answer, self._send, self._answer.stopped
        push, unstarted, turn = answer.push, answer.request.stream, _ITEMS_A_TURN
        entry = self._entry
        async for item in items:
            frames = push(item)
            if answer.finished:
                return frames
            try:
                if unstarted:
                    unstarted = False
                    await self._start()
                if frames:
                    self._sending = True
                    if entry.first_event is None:
                        entry.first_event = monotonic()
                    if self._keep_alive_sent:
                        await self._keep_alive_sent.wait()
                    await send({"type": "http.response.body", "body": frames, "more_body": True})
                    self._sending = self._quiet = False
            except OSError:
                # Some servers report a disconnect this way.
                self._interruptible = False
                raise asyncio.CancelledError from None
            if stopped and stopped.untold:
                await stopped.tell()
            if not (turn := turn - 1):
                turn = _ITEMS_A_TURN
                await asyncio.sleep(0)
        return b""

    async def _start(self) -> None:
        if not self._started:
            headers = list(_STREAM_HEADERS if self._answer.request.stream else _JSON_HEADERS)
            headers += [(name.encode(), it.encode()) for name, it in self._answer.headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            self._started = True

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _reply(self, response: Response) -> None:
        self._started = True
        await response(self._scope, self._receive, self._send)


def _reason(error: Exception) -> str:
    """An exception's own text may quote the prompt."""
    return error.reason if isinstance(error, GatewayError) else "engine_error"


async def answer_nobody(scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a client that has left, because middleware takes a missing response for a bug."""
    with suppress(OSError):
        await Response(status_code=499)(scope, receive, send)


async def _close(aclose: Callable[[], Awaitable[None]] | None) -> None:
    try:
        if aclose:
            await aclose()
    except Exception:
        log.exception("The engine failed while closing a stream")
