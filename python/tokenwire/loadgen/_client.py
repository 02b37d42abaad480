"""The HTTP requests of a run."""

from __future__ import annotations

import asyncio
import errno
import os
import re
import socket
import ssl
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from types import SimpleNamespace

import aiohttp

from tokenwire import _native
from tokenwire._types.errors import (
    LimitExceededError,
    StreamError,
    TruncatedStreamError,
    UpstreamError,
)
from tokenwire.loadgen._endpoint import Endpoint, EndpointError
from tokenwire.loadgen._stopwatch import Failure, Stopwatch
from tokenwire.protocol import Stats

UNREACHABLE = "connect"
OUT_OF_FILES = "open files"

_CONNECT_SECONDS = 10
_MODELS_SECONDS = 30
_CONTEXT_SECONDS = 5
_STATS_SECONDS = 2
_DRAIN_SECONDS = 0.1
_BODY_BYTES = 1 << 24
_ERROR_BYTES = 1 << 16
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_CLOSED_ERRORS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)


class Client:
    """Follows no redirect, so the key and the headers go to one host only."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._has_answered = False
        self._has_accepted = False
        # A compressor would hold tokens back.
        headers = {"accept-encoding": "identity"} | endpoint.headers
        self._post_headers = {"content-type": headers.get("content-type", "application/json")}
        self._session = _session(headers, timeout, reuses=True)
        self._unpooled_session = _session(headers, timeout, reuses=False)
        # How many requests met a pooled connection that the server had closed.
        self.resent = 0

    async def aclose(self) -> None:
        await self._session.close()
        await self._unpooled_session.close()

    async def models(self) -> dict[str, int | None]:
        """Each listed model's `max_model_len`, if it has one. There is at least one model."""
        body = await self._get(self._endpoint.models_url, min(self._timeout, _MODELS_SECONDS))
        problem = "the answer names none"
        if isinstance(body, Failure):
            if body.kind == UNREACHABLE or body.status == 401:
                raise self._fatal(body)
            problem = f"{body.kind}: {body.message}"
        elif models := _listed_models(body):
            return models
        place = f"{self._endpoint.name}/models"
        raise EndpointError(f"found no model at {place} ({problem}); check the URL or name a model")

    async def max_model_len(self, model: str) -> int | None:
        """A server need not list its models, so no failure here ends the run."""
        body = await self._get(self._endpoint.models_url, min(self._timeout, _CONTEXT_SECONDS))
        return None if isinstance(body, Failure) else _listed_models(body).get(model)

    async def stats(self) -> Stats | None:
        body = await self._get(self._endpoint.stats_url, _STATS_SECONDS)
        if isinstance(body, Failure):
            return None
        try:
            stats = Stats.from_json(body)
        except (ValueError, LimitExceededError):
            return None
        stats.timestamp = self._endpoint.quote(stats.timestamp)
        return stats

    async def stream(self, body: bytes, stopwatch: Stopwatch) -> Failure | None:
        """Reads one answer. Raises `EndpointError` if no other request could do better."""
        try:
            async with await self._post(body, stopwatch) as response:
                self._has_answered = True
                if response.status < 300:
                    self._has_accepted = True
                    await _follow(response.content, stopwatch)
                    return None
                failure = await self._refusal(response)
        except _NETWORK_ERRORS as error:
            failure = self._network_failure(error, self._timeout)
        if self._is_hopeless(failure):
            raise self._fatal(failure)
        return failure

    async def _post(self, body: bytes, stopwatch: Stopwatch) -> aiohttp.ClientResponse:
        """A server may close an idle connection at any time. A request that meets one is sent once
        more on a new connection, where a failure is the server's own."""
        connection, start = SimpleNamespace(is_reused=False), perf_counter_ns()
        post = partial(
            aiohttp.ClientSession.post,
            url=self._endpoint.generate_url,
            data=body,
            headers=self._post_headers,
            allow_redirects=False,
        )
        try:
            return await post(self._session, trace_request_ctx=connection)
        except _CLOSED_ERRORS:
            if not connection.is_reused:
                raise
        self.resent += 1
        stopwatch.leave_out(perf_counter_ns() - start)
        return await post(self._unpooled_session)

    def stream_failure(self, error: StreamError) -> Failure:
        kinds = {
            UpstreamError: "error in stream",
            TruncatedStreamError: "truncated",
            LimitExceededError: "too large",
        }
        return Failure(kinds.get(type(error), "malformed"), self._endpoint.quote(str(error)))

    def _is_hopeless(self, failure: Failure) -> bool:
        # A server that has worked may be failing under the load, which is a result.
        if failure.status is None:
            return failure.kind == UNREACHABLE and not self._has_answered
        misdirected = failure.status < 400 or failure.status in (403, 404, 405)
        return failure.status == 401 or (misdirected and not self._has_accepted)

    def _fatal(self, failure: Failure) -> EndpointError:
        name = self._endpoint.name
        if failure.status is None:
            return EndpointError(f"cannot reach {name}: {failure.message}")
        message = f"{name} answered {failure.kind}: {failure.message}"
        if failure.status == 401 and not self._endpoint.headers:
            message += " (no key was sent; give one with --api-key or --api-key-env)"
        return EndpointError(message)

    async def _get(self, url: str, seconds: float) -> bytes | Failure:
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
        try:
            async with self._session.get(url, timeout=timeout, allow_redirects=False) as response:
                if response.status >= 300:
                    return await self._refusal(response)
                return await _read_at_most(response.content, _BODY_BYTES)
        except _NETWORK_ERRORS as error:
            return self._network_failure(error, seconds)

    async def _refusal(self, response: aiohttp.ClientResponse) -> Failure:
        message = response.reason or "no reason given"
        if response.status < 400 and (location := response.headers.get("Location")):
            place = re.sub(r"(?<=//)[^/]*@|[?#].*", "", location)
            message = f"a redirect to {place}, which is not followed"
        elif response.content_type != "text/html":
            with suppress(*_NETWORK_ERRORS):
                body = await _read_at_most(response.content, _ERROR_BYTES)
                message = _error_message(body) or message
        return Failure(f"HTTP {response.status}", self._endpoint.quote(message), response.status)

    def _network_failure(self, error: Exception, seconds: float) -> Failure:
        # Several of aiohttp's own messages hold the URL with its query, so they are not used.
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return Failure(OUT_OF_FILES, "this client has too many open files; see ulimit -n")
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Failure(UNREACHABLE, f"no connection within {_CONNECT_SECONDS} s")
        if isinstance(error, aiohttp.ClientConnectorError):
            return Failure(UNREACHABLE, self._endpoint.quote(_reason(error.os_error)))
        if isinstance(error, aiohttp.InvalidURL):
            return Failure(UNREACHABLE, "the URL is not valid")
        if isinstance(error, TimeoutError):
            return Failure("timeout", f"no complete answer within {seconds:g} s")
        if isinstance(error, aiohttp.ClientResponseError):
            return Failure("malformed", "the answer is not valid HTTP")
        return Failure("disconnected", "the connection ended before the answer did")


def _session(headers: dict[str, str], timeout: float, *, reuses: bool) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(_note_reuse)
    return aiohttp.ClientSession(
        # The default pool queues all but 100 requests, which would pass for server delay.
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuses),
        # A sticky cookie would send every request to one replica.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS),
        trace_configs=[tracing],
    )


async def _note_reuse(_session: object, context: SimpleNamespace, _details: object) -> None:
    if context.trace_request_ctx is not None:
        context.trace_request_ctx.is_reused = True


async def _follow(content: aiohttp.StreamReader, stopwatch: Stopwatch) -> None:
    aggregator = stopwatch.aggregator
    while not aggregator.done and aggregator.error is None and (data := await content.readany()):
        stopwatch.feed(data, perf_counter_ns())
    if not content.is_eof():
        # Only a connection that was read to its end can be used again.
        with suppress(*_NETWORK_ERRORS):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await _read_at_most(content, _ERROR_BYTES)


async def _read_at_most(content: aiohttp.StreamReader, limit: int) -> bytes:
    try:
        return await content.readexactly(limit)
    except asyncio.IncompleteReadError as end:
        return end.partial


def _listed_models(body: bytes) -> dict[str, int | None]:
    try:
        listing = _native.loads(body)
        cards = listing if isinstance(listing, list) else listing["data"]
        by_name = {card["id"]: card for card in cards if isinstance(card["id"], str)}
    except (ValueError, LookupError, TypeError, LimitExceededError):
        return {}
    models = {}
    for name, card in by_name.items():
        # vLLM gives a LoRA adapter no length of its own, but names its base model.
        parent = by_name.get(str(card.get("parent")), {})
        length = card.get("max_model_len") or parent.get("max_model_len")
        models[name] = length if type(length) is int and length > 0 else None
    return models


def _error_message(body: bytes) -> str:
    aggregator = _native.DeltaAggregator(errors="record")
    aggregator.feed(body)
    with suppress(StreamError):
        aggregator.finish()
    if isinstance(aggregator.error, UpstreamError):
        return aggregator.error.message
    return body.decode("utf-8", "replace").strip()


def _reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {getattr(error, 'verify_message', None) or error.reason or error}"
    if isinstance(error, ConnectionRefusedError):
        # Windows has its own number and words for this.
        return "Connection refused"
    if error.errno and error.errno in errno.errorcode and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return error.strerror or str(error) or type(error).__name__
