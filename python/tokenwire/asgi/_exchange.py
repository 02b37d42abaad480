"""Moves one answer from an engine to a client, and stops the engine if the client leaves."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import suppress
from time import monotonic
from types import AsyncGeneratorType
from typing import Any, Protocol

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokenwire._calls.engine import Engine
from tokenwire._calls.request import Request
from tokenwire._types.errors import DroppedConnectionError
from tokenwire.asgi._bill import Tally
from tokenwire.asgi._client_api import error_response
from tokenwire.asgi._failure import Failure, GatewayError, log
from tokenwire.asgi._ledger import Entry
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.asgi._wait import Wait

_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)
_JSON_HEADER = (b"content-type", b"application/json")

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
    """Runs a request in two tasks. A new one pumps the engine's items and then closes the engine.
    The server's own watches for a disconnect, and then sends the end.

    The pump asks the engine for an item only once the server has taken the last, so a slow client
    slows its own stream and nothing queues up.
    """

    def __init__(
        self, answer: Answer, entry: Entry, scope: Scope, receive: Receive, send: Send
    ) -> None:
        entry.request, entry.tally = answer.request, answer.tally
        self._entry = entry
        self._answer = answer
        self._scope = scope
        self._receive = receive
        self._send = send
        self._started = False
        # What the pump leaves for the end: the last frames, or why there are none.
        self._ending: tuple[bytes, Exception | None] | None = None
        self._is_ending = False
        self._timer: asyncio.TimerHandle | None = None
        self._quiet = False
        # Responses numbers its keep-alive events too, so two sends must never overtake each other.
        self._sending = False
        self._keeping_alive: asyncio.Task[None] | None = None
        self._interruptible = True

    async def run(self, engine: Engine, keep_alive: float | None) -> None:
        loop = asyncio.get_running_loop()
        watch = Wait(loop)
        pump = loop.create_task(self._respond(engine, watch))
        if keep_alive and self._answer.request.stream:
            self._timer = loop.call_later(keep_alive / 2, self._tick, keep_alive / 2)
        try:
            with watch:
                while (await self._receive())["type"] != "http.disconnect":
                    pass
                if self._interruptible and self._answer.may_be_complete:
                    # Clients leave once they have the finish. By then the engine has likely entered
                    # its `finally` block, which looks like any other wait from here.
                    await asyncio.sleep(_CLEANUP_SECONDS)
            if self._ending is None:
                await self._stop(pump)
            if self._ending is not None:
                await self._end(*self._ending)
            elif not self._started:
                await answer_nobody(self._scope, self._receive, self._send)
        except OSError:
            # Some servers report a disconnect this way.
            pass
        except asyncio.CancelledError:
            await self._end_cancelled(pump)
            raise
        finally:
            if self._timer:
                self._timer.cancel()
            if self._keeping_alive:
                self._keeping_alive.cancel()
            # An answer that reached its end has been billed by now.
            self._entry.bill(200 if self._started else 499, "client_left")
            if not pump.done():
                await self._stop(pump)
        if not pump.cancelled():
            pump.result()

    async def _stop(self, pump: asyncio.Task[None]) -> None:
        # At most once, and never during the engine's cleanup, which may need to await.
        if self._interruptible:
            self._interruptible = False
            pump.cancel()
        await asyncio.wait([pump])

    async def _end_cancelled(self, pump: asyncio.Task[None]) -> None:
        """A server that is stopping cancels the requests that it will not wait for."""
        try:
            if self._ending is None:
                await self._stop(pump)
            if not self._is_ending:
                await bid_farewell(self._end(*self._ending or (b"", shutting_down())))
        finally:
            self._entry.bill(200 if self._started else 503, "cancelled")

    def _tick(self, seconds: float) -> None:
        """A keep-alive follows a whole silent tick, so no silence lasts longer than two."""
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(seconds, self._tick, seconds)
        is_due = self._quiet and self._started and self._interruptible and not self._sending
        if is_due and not self._keeping_alive and (frames := self._answer.keep_alive()):
            self._keeping_alive = loop.create_task(self._keep_alive(frames))
        self._quiet = True

    async def _keep_alive(self, frames: bytes) -> None:
        with suppress(OSError):
            await self._write(frames)
        self._keeping_alive = None

    async def _respond(self, engine: Engine, watch: Wait) -> None:
        """Runs the engine and closes it, both in this task, as its context managers may need."""
        items: Any = None
        try:
            made: Any = engine.generate(self._answer.request)
            if type(made) is not AsyncGeneratorType and inspect.isawaitable(made):
                made = await made
            self._ending = await self._pump(items := aiter(made)), None
        except asyncio.CancelledError as error:
            if not self._interruptible:
                raise
            stray = RuntimeError("the engine's own work was cancelled")
            stray.__cause__ = error
            self._ending = b"", stray
        except Exception as error:
            self._ending = b"", error
        finally:
            # The end goes out meanwhile, so neither the client nor the cleanup waits for the other.
            self._interruptible = False
            watch.cut()
            try:
                if hasattr(items, "aclose"):
                    await items.aclose()
            except Exception:
                log.exception("The engine failed while closing a stream")

    async def _end(self, last: bytes, error: Exception | None) -> None:
        """The bill comes before the last bytes, so a client that has its answer has been billed."""
        answer, bill, self._is_ending = self._answer, self._entry.bill, True
        if self._keeping_alive:
            await asyncio.wait([self._keeping_alive])
        if error is None:
            try:
                last += answer.close()
            except Exception as late:
                error = late
        if isinstance(error, DroppedConnectionError):
            # Returning in mid-response is how an ASGI app hangs up.
            bill(200, _reason(error))
            if not self._started:
                await self._start()
        elif error is not None and self._started:
            last += answer.fail(Failure.of(error))
            bill(200, _reason(error))
            await self._write(last, more=False)
        elif error is not None:
            response = error_response(self._entry.api, Failure.of(error))
            bill(response.status_code, _reason(error))
            self._started = True
            await response(self._scope, self._receive, self._send)
        else:
            if answer.request.stream and self._entry.first_event is None:
                self._entry.first_event = monotonic()
            bill(200, None)
            if not self._started:
                await self._start(len(last))
            await self._write(last, more=False)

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
                    if self._keeping_alive:
                        await asyncio.wait([self._keeping_alive])
                    await send({"type": "http.response.body", "body": frames, "more_body": True})
                    self._sending = self._quiet = False
            except OSError:
                # The client has left.
                self._interruptible = False
                raise asyncio.CancelledError from None
            if stopped and stopped.untold:
                await stopped.tell()
            if not (turn := turn - 1):
                turn = _ITEMS_A_TURN
                await asyncio.sleep(0)
        return b""

    async def _start(self, size: int | None = None) -> None:
        if self._answer.request.stream:
            headers = [*_STREAM_HEADERS]
        else:
            headers = [_JSON_HEADER]
            if size is not None:
                headers.append((b"content-length", b"%d" % size))
        for name, value in self._answer.headers.items():
            headers.append((name.encode(), value.encode()))
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self._started = True

    def _write(self, body: bytes, *, more: bool = True) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": body, "more_body": more})


def _reason(error: Exception) -> str:
    """An exception's own text may quote the prompt."""
    return error.reason if isinstance(error, GatewayError) else "engine_error"


async def answer_nobody(scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a client that has left, because middleware takes a missing response for a bug."""
    with suppress(OSError):
        await Response(status_code=499)(scope, receive, send)


def shutting_down() -> GatewayError:
    return GatewayError(Failure(503, "The server is shutting down.", "server_error"), "cancelled")


async def bid_farewell(sending: Awaitable[None]) -> None:
    """A client that does not read must not hold up a server that is stopping."""
    with suppress(OSError):
        async with asyncio.timeout(_FAREWELL_SECONDS):
            await sending
