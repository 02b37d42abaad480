"""Sends requests to the servers behind an `Upstream`, and says how they failed."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from tokenwire._calls.request import Request
from tokenwire._native import convert_error, loads
from tokenwire._types.errors import TokenwireError, UpstreamError
from tokenwire.asgi._failure import Failure, GatewayError, dynamo_error, log
from tokenwire.asgi._redaction import Redaction
from tokenwire.asgi._wait import Wait
from tokenwire.protocol._annotated import upstream_error

_NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_PASSED_HEADERS = re.compile(
    r"retry-after(-ms)?|x-should-retry|(x-)?request-id|(x-|anthropic-)?ratelimit[\w-]*", re.I
)
# A base URL that ends like this is complete, as `/v1`, `/api/paas/v4` and `/v1beta/openai` are.
_VERSIONED = re.compile(r"/v\d\w*(/openai)?$")
# The version that a translation is written for, which Anthropic's imitators know too.
_ANTHROPIC_VERSION = "2023-06-01"
HEADER_VALUE = re.compile(r"[!-~]+")
_ERROR_BYTES = 64 << 10
_CONNECT_SECONDS = 5.0
_LOOKUP_BYTES = 16 << 20
# A server may come back with another context length.
_CONTEXT_SECONDS = 60.0
# How long the end of a body is awaited after its last event, to be able to reuse the connection.
_DRAIN_SECONDS = 1.0

_is_reused = ContextVar("is_reused", default=False)


class _Pool(aiohttp.TCPConnector):
    """Notes whether a request got a used connection, which the server may have closed since."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Any:
        connection = await super().connect(*arguments, **options)
        _is_reused.set(is_used := connection.protocol in self._used)
        if not is_used:
            self._used.add(connection.protocol)
        return connection


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    # A cookie would pass from one client's answer into another's request.
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        # A server that compresses a stream holds its events back.
        headers={"accept-encoding": "identity", "user-agent": "tokenwire"},
    )


async def _open_sessions() -> AsyncGenerator[Sequence[aiohttp.ClientSession], None]:
    """An event loop closes its generators when it ends, even if the app gets no lifespan events."""
    unpooled = aiohttp.TCPConnector(limit=0, force_close=True)
    async with _session(_Pool()) as pooled, _session(unpooled) as fresh:
        yield pooled, fresh


def _base_url(url: str) -> URL:
    # No message repeats the URL, which may hold a password.
    try:
        urlsplit(url).port  # noqa: B018
        base = URL(url)
    except (TypeError, ValueError, AttributeError):
        base = URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise ValueError("an upstream's URL must have the form http[s]://host[:port][/path]")
    if base.user is not None or base.password is not None:
        raise ValueError("an upstream's URL must not hold a user or a password")
    path = base.path.rstrip("/")
    return base.with_path(path if _VERSIONED.search(path) else f"{path}/v1", keep_query=True)


class Servers:
    """The servers, in the order in which they are tried. Logs name each by its position."""

    def __init__(
        self,
        urls: Sequence[str],
        api: str,
        server: str | None,
        model: str | None,
        api_key: str | None,
        timeout: float,
    ) -> None:
        if not urls:
            raise ValueError("an upstream needs at least one URL")
        self._bases = [_base_url(url) for url in urls]
        self._urls: dict[tuple[int, str], URL] = {}
        self._sessions: dict[object, tuple[Sequence[aiohttp.ClientSession], object]] = {}
        self._contexts: dict[tuple[int, str], tuple[int, float]] = {}
        self._timeout = timeout
        self.api, self.server, self.model = api, server, model
        self.redaction = Redaction(self._bases, api_key, model)
        self.headers = {"content-type": "application/json"}
        if api == "messages":
            self.headers["anthropic-version"] = _ANTHROPIC_VERSION
            if api_key:
                self.headers["x-api-key"] = api_key
        # Servers that imitate Messages may read only a bearer token.
        if api_key and (api, server) != ("messages", "anthropic"):
            self.headers["authorization"] = f"Bearer {api_key}"

    def headers_for(self, request: Request, given: Mapping[str, str]) -> Mapping[str, str]:
        """A body that goes on as it came needs the version and the betas that it was made for."""
        if not self.api == request.client_api == "messages":
            return self.headers
        headers = dict(self.headers)
        if HEADER_VALUE.fullmatch(version := given.get("anthropic-version", "")):
            headers["anthropic-version"] = version
        lists = [value for name, value in given.items() if name == "anthropic-beta"]
        # The OAuth beta describes the client's own key, which stays here.
        betas = [it for it in re.findall(r"[\w.-]+", ",".join(lists), re.A) if it[:5] != "oauth"]
        return headers | ({"anthropic-beta": ",".join(betas)} if betas else {})

    def __len__(self) -> int:
        return len(self._bases)

    async def send(
        self, number: int, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        """Posts the body to one server, or gets the path if there is none."""
        if (loop := asyncio.get_running_loop()) not in self._sessions:
            opener = _open_sessions()
            self._sessions[loop] = await anext(opener), opener
        pooled, fresh = self._sessions[loop][0]
        method, url = "GET" if body is None else "POST", self._url(number, path)
        options: dict[str, Any] = {"data": body, "headers": headers, "allow_redirects": False}
        reply = Reply(loop, self._timeout)
        try:
            with reply.wait_for_status:
                try:
                    response = await pooled.request(method, url, **options)
                except aiohttp.ClientConnectorError:
                    raise
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                    # With no server left to move on to, a stale connection must not fail a request.
                    if number + 1 < len(self) or not _is_reused.get():
                        raise
                    response = await fresh.request(method, url, **options)
                return reply.begin(response)
            raise TimeoutError
        except BaseException as error:
            reply.close()
            if not isinstance(error, _NETWORK_ERRORS):
                raise
            raise _network_failure(error, "upstream_unreachable", "could not be reached") from None

    def context_length(self, number: int, model: str) -> int:
        """The `max_model_len` that a vLLM server has lately listed, or 0."""
        length, read_at = self._contexts.get((number, self.model or model), (0, 0.0))
        return length if monotonic() - read_at < _CONTEXT_SECONDS else 0

    async def read_context_length(self, number: int, model: str) -> int:
        """Without an answer this gives 0, and leaves it to the request itself to fail."""
        with suppress(TokenwireError, ValueError, LookupError, TypeError, TimeoutError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                with closing(await self.send(number, "models", None, self.headers)) as reply:
                    cards = loads(await reply.read_all())["data"]
            for card in cards:
                self._contexts[number, card["id"]] = int(card["max_model_len"] or 0), monotonic()
        return self.context_length(number, model)

    def _url(self, number: int, path: str) -> URL:
        """`path` is below the API's version, unless it starts with a slash."""
        if (url := self._urls.get((number, path))) is None:
            base = self._bases[number]
            whole = (
                base.path.removesuffix("/v1") + path if path[0] == "/" else f"{base.path}/{path}"
            )
            url = self._urls[number, path] = base.with_path(whole, keep_query=True)
        return url

    async def refusal(self, reply: Reply, request: Request | None) -> GatewayError:
        """An HTTP error in the client's own form."""
        status, body = reply.status, b""
        if status == 401:
            # Providers quote a part of the key, and the client should not doubt its own.
            body = b"the upstream refused this server's API key"
        elif status >= 400:
            with suppress(GatewayError):
                body = await reply.read_all(_ERROR_BYTES)
        status, body = convert_error(status, body, request.client_api if request else "chat")
        body = self.redaction.of_body(body, request)
        told = loads(body)["error"]
        failure = Failure(status, told["message"], told.get("type") or "server_error")
        failure.code, failure.headers = told.get("code"), reply.passed_headers()
        failure.body = body if request else None
        return GatewayError(failure, f"upstream_status_{reply.status}")

    def reported(self, error: Exception, request: Request) -> GatewayError:
        """What was wrong within an answer that had status 200."""
        if not isinstance(error, UpstreamError):
            # The reader's message quotes the upstream's bytes.
            failure = Failure(502, "the upstream's answer was cut or malformed", "server_error")
            return GatewayError(failure, "upstream_broke")
        if report := dynamo_error(error.body):
            error = upstream_error(report, None)
            # The diagnostic in it would be logged.
            error.body = None
        failure = Failure.of(error)
        failure.message = self.redaction.of_text(failure.message, request)
        failure.status = 502 if failure.status == 500 else failure.status
        return GatewayError(failure, "upstream_error")

    def moves_on(self, number: int, error: GatewayError) -> bool:
        """Logs a server's failure, and says whether to try the next one."""
        status = error.failure.status
        if status < 500 and status not in (401, 408, 429):
            return False
        log.warning("Upstream %d of %d failed: %s", number + 1, len(self), error.reason)
        return status != 401 and number + 1 < len(self)


def _network_failure(error: BaseException, reason: str, what: str) -> GatewayError:
    """The exception's own text names the server's address."""
    if isinstance(error, TimeoutError):
        failure = Failure(504, "the upstream did not answer in time", "server_error")
        # A server that was never reached has done nothing to be billed for.
        is_unreached = isinstance(error, aiohttp.ConnectionTimeoutError)
        return GatewayError(failure, reason if is_unreached else "upstream_timeout")
    if isinstance(error, aiohttp.ClientSSLError):
        reason, what = "upstream_tls", "could not be reached over TLS"
    return GatewayError(Failure(502, f"the upstream {what}", "server_error"), reason)


class Reply:
    """A server's response, from before it has begun. It must be closed, which hangs up unless all
    of it has come. One timer bounds each of its silences."""

    _response: aiohttp.ClientResponse

    def __init__(self, loop: asyncio.AbstractEventLoop, timeout: float) -> None:
        # 0 until the response has begun.
        self.status = 0
        self.wait_for_status = Wait(loop)
        self._loop = loop
        self._timeout = timeout
        self._waiting_since: float | None = monotonic()
        self._timer = loop.call_later(timeout, self._watch)

    def begin(self, response: aiohttp.ClientResponse) -> Reply:
        self.status, self._response, self._waiting_since = response.status, response, None
        return self

    def passed_headers(self) -> dict[str, str]:
        return {
            name.lower(): value
            for name, value in self._response.headers.items()
            if _PASSED_HEADERS.fullmatch(name) and value.isascii() and value.isprintable()
        }

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        self._waiting_since = monotonic()
        try:
            return await self._response.content.readany()
        except _NETWORK_ERRORS as error:
            raise _network_failure(error, "upstream_broke", "broke off its answer") from None
        finally:
            self._waiting_since = None

    async def read_all(self, most: int = _LOOKUP_BYTES) -> bytes:
        """The whole body, or none of it if it is longer than `most`."""
        body = bytearray()
        while len(body) <= most and (data := await self.read()):
            body += data
        return bytes(body) if len(body) <= most else b""

    def _watch(self) -> None:
        """aiohttp's own timeout for reads would set a timer for each event."""
        since = self._waiting_since
        left = self._timeout if since is None else since + self._timeout - monotonic()
        if left > 0:
            self._timer = self._loop.call_later(left, self._watch)
        else:
            self._time_out()

    def _time_out(self) -> None:
        if not self.status:
            self.wait_for_status.cut()
        elif not self._response.content.is_eof():
            self._response.content.set_exception(TimeoutError())

    def time_out_in(self, seconds: float) -> None:
        self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._time_out)

    async def drain(self) -> None:
        if not self._response.content.is_eof():
            self.time_out_in(_DRAIN_SECONDS)
            with suppress(GatewayError):
                while await self.read():
                    pass

    def close(self) -> None:
        self._timer.cancel()
        # A connection whose response has ended is already back in the pool.
        if self.status and not self._response.closed:
            self._response.close()
