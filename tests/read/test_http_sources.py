"""`aggregate` on the SDKs' streams and on HTTP clients' responses, over a real socket."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest

import requests
import tokenwire as tw
from support import DONE, chunk, frame
from tokenwire.testing import ScriptedChatEngine, script, serve

ASKED = {"model": "mock", "messages": [{"role": "user", "content": "Hi"}]}
START = frame(chunk({"content": "Hel"}))
FINISHED = START + frame(chunk({"content": "lo"}, finish="stop"))
ERROR = {"error": {"message": "Slow down", "type": "rate_limit", "code": "too_fast"}}

# For each path, the status, the body, and whether the connection breaks after it.
ANSWERS = {
    "/whole": (200, FINISHED + DONE, False),
    "/sized": (200, FINISHED + DONE, False),
    "/broken": (200, START + b"data: {", True),
    "/broken-before-usage": (200, FINISHED, True),
    "/broken-after-done": (200, FINISHED + DONE, True),
    "/anthropic/v1/messages": (200, tw.Relay("messages").feed(START), True),
    "/malformed": (200, START + b"data: nonsense\n\n", False),
    "/limited": (429, json.dumps(ERROR).encode(), False),
    "/proxy": (502, b"<html>Bad \x1b gateway</html>", False),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        status, body, breaks = ANSWERS[self.path]
        self.send_response(status)
        self.send_header("Connection", "close")
        if self.path == "/sized":
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        chunks = b"".join(b"%x\r\n%b\r\n" % (len(it), it) for it in body.splitlines(keepends=True))
        self.wfile.write(chunks if breaks else chunks + b"0\r\n\r\n")
        if breaks:
            # aiohttp drops what it has not handed over yet when the connection breaks.
            threading.Event().wait(0.3)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_httpx(package):
    def read(url):
        with package.Client() as client:
            response = client.send(client.build_request("GET", url), stream=True)
            try:
                return tw.aggregate(response)
            finally:
                assert response.is_closed

    return read


def with_async_httpx(package):
    async def read(url):
        async with package.AsyncClient() as client:
            response = await client.send(client.build_request("GET", url), stream=True)
            with pytest.raises(TypeError, match="aggregate_async"):
                tw.aggregate(response)
            try:
                return await tw.aggregate_async(response)
            finally:
                assert response.is_closed

    return lambda url: asyncio.run(read(url))


def with_requests(url):
    response = requests.get(url, stream=True, timeout=30)
    try:
        return tw.aggregate(response)
    finally:
        assert response.raw.closed


async def with_aiohttp(url):
    async with aiohttp.ClientSession() as session:
        response = await session.get(url)
        try:
            return await tw.aggregate_async(response)
        finally:
            assert response.closed


@pytest.fixture(
    params=[
        pytest.param(with_httpx(httpx), id="httpx"),
        pytest.param(with_httpx(httpx2), id="httpx2"),
        pytest.param(with_async_httpx(httpx), id="async httpx"),
        pytest.param(with_async_httpx(httpx2), id="async httpx2"),
        pytest.param(with_requests, id="requests"),
        pytest.param(lambda url: asyncio.run(with_aiohttp(url)), id="aiohttp"),
    ]
)
def get(request, url):
    return lambda path: request.param(url + path)


@pytest.mark.parametrize("path", ["/whole", "/sized", "/broken-after-done"])
def test_a_response_is_read_and_closed(get, path):
    assert get(path).choices[0].message.content == "Hello"


@pytest.mark.parametrize(("path", "text"), [("/broken", "Hel"), ("/broken-before-usage", "Hello")])
def test_a_broken_connection_is_a_truncated_stream(get, path, text):
    with pytest.raises(tw.TruncatedStreamError, match="the connection broke") as raised:
        get(path)
    assert raised.value.partial.choices[0].message.content == text
    assert raised.value.__cause__ is not None


def test_a_broken_stream_of_anthropics_sdk_is_truncated(url):
    with anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="none", max_retries=0) as client:
        stream = client.messages.create(**ASKED, max_tokens=9, stream=True)
        with pytest.raises(tw.TruncatedStreamError, match="the connection broke") as raised:
            tw.aggregate(stream)
    assert raised.value.partial.choices[0].message.content == "Hel"


def test_a_response_is_closed_when_its_bytes_are_refused(get):
    with pytest.raises(tw.MalformedStreamError):
        get("/malformed")


def test_an_http_error_has_its_status(get):
    with pytest.raises(tw.UpstreamError, match="Slow down") as raised:
        get("/limited")
    assert (raised.value.code, raised.value.type, raised.value.body) == (429, "rate_limit", ERROR)
    with pytest.raises(tw.UpstreamError, match=r"status 502: '<html>Bad \\x1b gateway") as raised:
        get("/proxy")
    assert raised.value.code == 502


def test_a_body_that_has_been_read_is_still_there(url):
    async def read():
        async with aiohttp.ClientSession() as session, httpx.AsyncClient() as client:
            responses = [await session.get(f"{url}/whole"), await client.get(f"{url}/whole")]
            await responses[0].read()
            return [await tw.aggregate_async(response) for response in responses]

    sync = [tw.aggregate(each.get(f"{url}/whole", timeout=30)) for each in (httpx, requests)]
    assert [it.choices[0].message.content for it in sync + asyncio.run(read())] == ["Hello"] * 4


@pytest.fixture(scope="module")
def served():
    class Repeating:
        def generate(self, request):
            return ScriptedChatEngine([script("Hello there")]).generate(request)

    with serve(Repeating()) as url:
        yield url


def streams_of(chat, messages):
    """Each way in which the two SDKs stream. An asynchronous client's may have to be awaited."""
    yield chat.chat.completions.create(**ASKED, stream=True)
    yield chat.chat.completions.stream(**ASKED)
    yield chat.chat.completions.with_raw_response.create(**ASKED)
    yield chat.chat.completions.with_streaming_response.create(**ASKED, stream=True)
    yield chat.responses.create(model="mock", input="Hi", stream=True)
    yield chat.responses.stream(model="mock", input="Hi")
    yield messages.messages.create(**ASKED, max_tokens=9, stream=True)
    yield messages.messages.stream(**ASKED, max_tokens=9)


def test_the_streams_of_both_sdks(served):
    with (
        openai.OpenAI(base_url=f"{served}/v1", api_key="none") as chat,
        anthropic.Anthropic(base_url=served, api_key="none") as messages,
    ):
        texts = [tw.aggregate(it).choices[0].message.content for it in streams_of(chat, messages)]
        assert texts == ["Hello there"] * 8
        events = messages.messages.create(**ASKED, max_tokens=9, stream=True)
        assert tw.aggregate_chunks(events, api="messages").choices[0].message.content == texts[0]
        stream = chat.chat.completions.create(**ASKED, stream=True)
        with pytest.raises(tw.MalformedStreamError):
            tw.aggregate(stream, api="messages")
        assert stream.response.is_closed
        with pytest.raises(TypeError, match="stream=True"):
            tw.aggregate(chat.chat.completions.create(**ASKED))


def test_the_async_streams_of_both_sdks(served):
    async def texts():
        async with (
            openai.AsyncOpenAI(base_url=f"{served}/v1", api_key="none") as chat,
            anthropic.AsyncAnthropic(base_url=served, api_key="none") as messages,
        ):
            return [
                await tw.aggregate_async(await it if asyncio.iscoroutine(it) else it)
                for it in streams_of(chat, messages)
            ]

    assert [it.choices[0].message.content for it in asyncio.run(texts())] == ["Hello there"] * 8


def test_a_stream_that_has_been_iterated_is_refused(served, url):
    with (
        openai.OpenAI(base_url=f"{served}/v1", api_key="none") as chat,
        anthropic.Anthropic(base_url=served, api_key="none") as messages,
        httpx.stream("GET", f"{url}/whole") as closed,
        requests.get(f"{url}/whole", stream=True, timeout=30) as response,
    ):
        begun = chat.chat.completions.create(**ASKED, stream=True)
        next(begun)
        ended = messages.messages.create(**ASKED, max_tokens=9, stream=True)
        list(ended)
        closed.close()
        list(response.iter_lines())
        for source in (begun, ended, closed, response):
            with pytest.raises(ValueError, match="already been iterated or closed"):
                tw.aggregate(source)


def test_an_async_stream_that_has_been_iterated_is_refused(served, url):
    async def check():
        async with (
            openai.AsyncOpenAI(base_url=f"{served}/v1", api_key="none") as chat,
            anthropic.AsyncAnthropic(base_url=served, api_key="none") as messages,
            aiohttp.ClientSession() as session,
        ):
            begun = await chat.chat.completions.create(**ASKED, stream=True)
            await anext(begun)
            ended = await messages.messages.create(**ASKED, max_tokens=9, stream=True)
            response = await session.get(f"{url}/whole")
            for items in (ended, response.content):
                assert [item async for item in items]
            for source in (begun, ended, response):
                with pytest.raises(ValueError, match="already been iterated or closed"):
                    await tw.aggregate_async(source)

    asyncio.run(check())


@pytest.mark.parametrize("path", ["/whole", "/sized"])
@pytest.mark.parametrize("keeps_iterator", [True, False])
@pytest.mark.parametrize("size", [5, len(START)])
def test_a_response_of_requests_that_was_partly_read_is_refused(url, path, keeps_iterator, size):
    with requests.get(url + path, stream=True, timeout=30) as response:
        reads = response.iter_content(size)
        assert next(reads)
        if not keeps_iterator:
            del reads
        with pytest.raises(ValueError, match="already been iterated or closed"):
            tw.aggregate(response)


def test_a_response_of_aiohttp_that_was_partly_read_is_refused(url):
    async def check():
        async with aiohttp.ClientSession() as session, session.get(f"{url}/whole") as response:
            await response.content.readexactly(len(START))
            with pytest.raises(ValueError, match="already been iterated or closed"):
                await tw.aggregate_async(response)

    asyncio.run(check())


def test_another_source_is_told_what_is_taken():
    with pytest.raises(TypeError, match=r"an SDK's stream, a response of httpx.*not int"):
        tw.aggregate(7)
