"""Clients and small engines for the tests that use a socket."""

import asyncio
import json
import socket
import threading
from urllib.parse import urlsplit

import httpx
import openai
import pytest

import tokenwire as tw
from tokenwire.protocol import BackendOutput

BYTES = tw.Vocabulary.from_bytes([bytes([byte]) for byte in range(256)])
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
# Only a failing test waits this long.
PATIENCE = 30

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

_HTTP = httpx.Client(timeout=PATIENCE, trust_env=False, headers={"connection": "close"})
get = _HTTP.get
post = _HTTP.post


def client(url, kind=openai.OpenAI, api_key="none"):
    return kind(base_url=f"{url}/v1", api_key=api_key, max_retries=0, timeout=PATIENCE)


def post_chat(url, **fields):
    return post(f"{url}/v1/chat/completions", json=CHAT | fields)


def open_chat(url, cut=0, **fields):
    """A bare socket on which a request, less `cut` bytes, has been sent and nothing read."""
    address, body = urlsplit(url), json.dumps(CHAT | fields).encode()
    connection = socket.create_connection((address.hostname, address.port), PATIENCE)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: test\r\ncontent-length: %d\r\n\r\n"
    connection.sendall(head % len(body) + body[: len(body) - cut])
    return connection


def read_until(connection, marker):
    data = b""
    while marker not in data:
        more = connection.recv(1 << 16)
        assert more, data
        data += more
    return data


def steps(text, finish="stop"):
    return [*(BackendOutput([byte]) for byte in text.encode()), BackendOutput(finish_reason=finish)]


class WatchedEngine:
    """Yields its items and then waits for ever, telling how far it got and when it was closed."""

    vocabulary = BYTES

    def __init__(self, items):
        self.items = items
        self.yielded = 0
        self.started = threading.Event()
        self.closed = threading.Event()

    async def generate(self, request):
        self.started.set()
        try:
            for item in self.items:
                self.yielded += 1
                yield item
            await asyncio.Event().wait()
        finally:
            # Real cleanup awaits, as when it tells a remote engine to abort.
            await asyncio.sleep(0.01)
            self.closed.set()
