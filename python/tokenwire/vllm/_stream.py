"""Sends an outbox to a client, through the ASGI `send` of whatever middleware the server has.

`send` waits while the socket is full, and the frames that come meanwhile go out as one message.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tokenwire.vllm._answer import Answer
from tokenwire.vllm._direct import BodySender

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
            outbox.shortcut = body.start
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
