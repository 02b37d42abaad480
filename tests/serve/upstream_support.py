"""Upstreams that say exactly what a test wants, and a gateway before them."""

import asyncio
import json
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import tokenwire as tw
from serve.sdk_support import ASK
from serve.serving_support import CHAT, PATIENCE, post
from tokenwire.asgi import Upstream, create_app
from tokenwire.testing import serve
from tokenwire.testing._serve import Server

APIS = ("chat", "messages", "responses")
BODIES = ASK | {"chat": CHAT}
HANG, DROP = object(), object()


def send(url, api, headers=None, **fields):
    path = "chat/completions" if api == "chat" else api
    return post(f"{url}/v1/{path}", json=BODIES[api] | fields, headers=headers)


def events(chunks, api="chat"):
    """A chat script as the events of any API, each by itself."""
    stream = b"".join(tw.encode_sse(json.dumps(each)) for each in chunks) + b"data: [DONE]\n\n"
    return [each + b"\n\n" for each in tw.convert(stream, api).split(b"\n\n")[:-1]]


class Canned:
    """Answers every request with these pieces, and keeps what it was sent."""

    def __init__(self, *pieces, status=200, headers=None):
        self.pieces, self.status, self.headers = pieces, status, headers or {}
        self.requests = []
        self.hung_up = threading.Event()

    async def __call__(self, scope, receive, send):
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message["body"]
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        self.requests.append((scope["path"], headers, body and json.loads(body)))
        if self.status:
            headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
            await send({"type": "http.response.start", "status": self.status, "headers": headers})
        for piece in self.pieces:
            if piece is HANG:
                await receive()
                return self.hung_up.set()
            if piece is DROP:
                return await asyncio.sleep(0.02)
            if isinstance(piece, float):
                await asyncio.sleep(piece)
            else:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})


class Stage(ExitStack):
    """Starts servers, and checks in the end that no request was billed twice."""

    def __init__(self):
        super().__init__()
        self.bills = queue.Queue()
        self._servers = []

    def url(self, upstream):
        """An engine, an ASGI app or a URL. `None` is a port at which nobody listens."""
        if upstream is None:
            closed = self.enter_context(socket.socket())
            closed.bind(("127.0.0.1", 0))
            return f"http://127.0.0.1:{closed.getsockname()[1]}"
        if isinstance(upstream, str):
            return upstream
        self._servers.append((serve if isinstance(upstream, tw.Engine) else Server)(upstream))
        return self._servers[-1].__enter__()

    def gateway(self, *upstreams, app=None, **options):
        engine = Upstream([self.url(each) for each in upstreams], **{"model": "theirs"} | options)
        return self.url(
            create_app(engine, **{"model": "m", "on_usage": self.bills.put} | (app or {}))
        )

    def bill(self):
        return self.bills.get(timeout=PATIENCE)

    def __exit__(self, *exception):
        # Each takes a while to stop.
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.__exit__, self._servers))
        super().__exit__(*exception)
        assert exception[0] or self.bills.empty(), "a bill is left over"
