"""The vLLM plugin's fast path to uvicorn keeps order, flow control and users' middleware."""

import asyncio
import functools
import threading
from types import SimpleNamespace

import httpx
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from tokenwire.testing._serve import Server
from tokenwire.vllm._outbox import Outbox
from tokenwire.vllm._stream import EventStream

CORS = Middleware(CORSMiddleware, allow_origins=["*"])


def serving(produce, *middleware, keep_alive=0):
    """A server whose stream is what `produce` puts in an outbox, from a task of its own."""
    tasks = []

    async def endpoint(request):
        outbox = Outbox(limit=1 << 20)

        def start():
            tasks.append(asyncio.create_task(produce(outbox)))
            tasks[-1].add_done_callback(lambda _: outbox.close())

        answer = SimpleNamespace(outbox=outbox, abandon=outbox.close)
        return EventStream(answer, start, lambda: b"end", keep_alive)

    return Server(Starlette(routes=[Route("/", endpoint)], middleware=middleware))


def passing(app):
    async def middleware(scope, receive, send):
        await app(scope, receive, send)

    return middleware


def shouting(app):
    async def middleware(scope, receive, send):
        task = asyncio.current_task()

        # This takes the name of a wrapper that may be skipped.
        @functools.wraps(send)
        async def shout(message):
            assert asyncio.current_task() is task
            await send(message | {"body": message.get("body", b"").upper()})

        await app(scope, receive, shout)

    return middleware


async def call_next(request, call):
    return await call(request)


@pytest.mark.parametrize(
    ("middleware", "is_direct", "expected"),
    [
        ([CORS], True, b"abcend"),
        ([Middleware(passing), CORS], True, b"abcend"),
        ([Middleware(shouting), CORS], False, b"ABCEND"),
        ([CORS, Middleware(shouting)], False, b"ABCEND"),
        ([Middleware(BaseHTTPMiddleware, dispatch=call_next), CORS], False, b"abcend"),
    ],
)
def test_only_wrappers_that_ignore_bodies_are_skipped(middleware, is_direct, expected):
    seen = []

    async def produce(outbox):
        for frame in b"a", b"b", b"c":
            outbox.put(frame)
            await asyncio.sleep(0.001)
        seen.append(outbox.fast_path is not None)

    with serving(produce, *middleware) as url:
        response = httpx.get(url, headers={"origin": "http://127.0.0.1"})
    assert (response.content, seen) == (expected, [is_direct])
    assert response.headers["access-control-allow-origin"] == "*"


@pytest.mark.parametrize("keep_alive", [0, 60])
def test_a_client_that_does_not_read_fills_the_outbox_and_loses_nothing(keep_alive):
    sent, is_full = [], threading.Event()

    async def produce(outbox):
        for number in range(4000):
            sent.append(b"%8d" % number * 2048)
            if not outbox.put(sent[-1]):
                is_full.set()
                return
            await asyncio.sleep(0)

    with serving(produce, CORS, keep_alive=keep_alive) as url, httpx.stream("GET", url) as response:
        assert is_full.wait(30)
        assert response.read() == b"".join(sent) + b"end"


def test_a_stream_that_was_held_up_goes_on_in_order():
    sent, is_held = [], threading.Event()

    async def produce(outbox):
        for number in range(1000):
            sent.append(b"%8d" % number * 2048)
            if not outbox.put(sent[-1]):
                is_held.set()
            await asyncio.sleep(0.0005 if is_held.is_set() else 0)

    with serving(produce, CORS) as url, httpx.stream("GET", url) as response:
        assert is_held.wait(30)
        assert response.read() == b"".join(sent) + b"end"


def test_a_quiet_stream_is_kept_alive():
    has_arrived = threading.Event()

    async def produce(outbox):
        outbox.put(b"a")
        await asyncio.to_thread(has_arrived.wait, 30)
        outbox.put(b"b")

    received = b""
    with serving(produce, keep_alive=0.01) as url, httpx.stream("GET", url) as response:
        for piece in response.iter_raw():
            received += piece
            if b"a: keep-alive\n\n" in received:
                has_arrived.set()
    assert has_arrived.is_set()
    assert received.replace(b": keep-alive\n\n", b"") == b"abend"
