"""Sends an outbox to a client, through the ASGI `send` of whatever middleware the server has.

`send` waits while the socket is full, and the frames that come meanwhile go out as one message.

Waking a task and passing five ASGI wrappers costs more than writing a token. So a stream's frames
skip the wrappers that are known to leave bodies alone, and if no other remains, the output loop
calls uvicorn's `send` itself. Any other middleware gets every message, in the request's own task.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import time
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tokenwire.vllm._answer import Answer

_KEEP_ALIVE = b": keep-alive\n\n"


class EventStream(StreamingResponse):
    """A streamed answer. vLLM's load tracking knows a stream by this base class.

    `start` submits the request and `finish` returns its last frames. Nothing is submitted before
    the response is sent, so one that is dropped leaves nothing running.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        answer: Answer,
        start: Callable[[], None],
        finish: Callable[[], bytes],
        keep_alive: float,
    ) -> None:
        self.status_code = 200
        self.background = None
        self.init_headers()
        self._answer, self._start, self._finish = answer, start, finish
        self._keep_alive = keep_alive if 0 < keep_alive < math.inf else 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._watch(receive))
        try:
            status, headers = self.status_code, self.raw_headers
            await send({"type": "http.response.start", "status": status, "headers": headers})
            if not self._answer.outbox.is_closed:
                self._start()
            await self._send_frames(send)
        except OSError:
            pass  # This is how servers of ASGI 2.4 report a disconnect.
        finally:
            watcher.cancel()
            self._answer.abandon()
            if self.background is not None:
                await self.background()

    async def _send_frames(self, send: Send) -> None:
        outbox, body = self._answer.outbox, BodySender(send)
        if body.is_direct:
            outbox.fast_path = body.start
        while True:
            frames = await (self._take_or_keep_alive(body) if self._keep_alive else outbox.take())
            await body.finish()
            if outbox.is_closed:
                break
            if frames:
                await body.send(frames)
        frames += await outbox.take() + self._finish()
        await send({"type": "http.response.body", "body": frames, "more_body": False})

    async def _take_or_keep_alive(self, body: BodySender) -> bytes:
        while (wait := body.sent_at + self._keep_alive - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    return await self._answer.outbox.take()
        return _KEEP_ALIVE

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._answer.abandon()


# The wrappers of `send` in a stock server that act only on the start of a response.
_HEADERS_ONLY = frozenset(
    {
        "prometheus_fastapi_instrumentator.middleware:PrometheusInstrumentatorMiddleware",
        "starlette._exception_handler:wrap_app_handling_exceptions",
        "starlette.middleware.cors:CORSMiddleware",
        "starlette.middleware.errors:ServerErrorMiddleware",
        "vllm.entrypoints.serve.middleware.x_request_id:XRequestIdMiddleware",
    }
)


class BodySender:
    """Sends the frames of a response that has started, and is not about to end."""

    __slots__ = ("_send", "_unfinished", "is_direct", "sent_at")

    def __init__(self, send: Any) -> None:
        while (outer := _wrapped_send(send)) is not None:
            send = outer
        self._send = send
        self._unfinished: Awaitable[None] | None = None
        # Whether `start` may be used. Unlike middleware, uvicorn does not mind what task calls it.
        self.is_direct = _owner(send).startswith("uvicorn.protocols.http.")
        self.sent_at = time.monotonic()

    async def send(self, frames: bytes) -> None:
        """Sends frames, and waits while the socket is full."""
        await self._send({"type": "http.response.body", "body": frames, "more_body": True})
        self.sent_at = time.monotonic()

    def start(self, frames: bytes) -> bool:
        """Like `send`, but never waits. After false, a task must await `finish` to go on."""
        self.sent_at = time.monotonic()
        sending = self._send({"type": "http.response.body", "body": frames, "more_body": True})
        try:
            awaited = sending.send(None)
        except StopIteration:
            return True
        self._unfinished = _resume(sending, awaited)
        return False

    async def finish(self) -> None:
        """Waits for the send that `start` left unfinished, if there is one."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is not None:
            await unfinished
            self.sent_at = time.monotonic()


def _wrapped_send(send: Any) -> Any:
    """The `send` to which a known wrapper passes bodies, or `None`."""
    if isinstance(send, functools.partial):
        return send.keywords.get("send") if _owner(send.func) in _HEADERS_ONLY else None
    if _owner(send) not in _HEADERS_ONLY:
        return None
    cells = dict(zip(send.__code__.co_freevars, send.__closure__ or (), strict=True))
    # The instrumentator can be told to collect bodies.
    return cells["send"].cell_contents if "send" in cells and "body" not in cells else None


def _owner(function: Any) -> str:
    """Where a function's code was written. `functools.wraps` copies neither of these names."""
    if not isinstance(function, (types.FunctionType, types.MethodType)):
        return ""
    module = getattr(function, "__globals__", {}).get("__name__")
    return f"{module}:{function.__code__.co_qualname.partition('.')[0]}" if module else ""


@types.coroutine
def _resume(sending: Any, awaited: Any) -> Generator[Any, None, None]:
    """Gives the current task a coroutine that has stopped at `awaited`, as if it had begun it."""
    yield awaited
    yield from sending
