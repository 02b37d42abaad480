"""Reads the bytes of other packages' HTTP responses, without importing any of those packages.

The client that made a response has done the authentication and the retries. Taking its bytes skips
the objects that an SDK would build for each event, which are nearly all of its cost.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from tokenwire._native import DeltaAggregator
from tokenwire._types.errors import StreamError, TruncatedStreamError, UpstreamError

if TYPE_CHECKING:
    from tokenwire._types.responses import ChatCompletion, Completion

_SDKS = frozenset({"openai", "anthropic"})
_CLIENTS = frozenset({"httpx", "httpx2", "requests", "aiohttp"})
# The base classes of what httpx, aiohttp and the SDKs raise for a broken connection. Others raise
# OSError.
_BROKEN = frozenset({"RequestError", "ClientError", "APIConnectionError"})
# What httpx and requests raise for a body that is gone.
_GONE = frozenset({"StreamConsumed", "StreamClosed", "StreamConsumedError"})
_GONE_MESSAGE = (
    "this stream has already been iterated or closed, and its bytes can be read only once; "
    "pass it before iterating it, or pass the chunks that you kept to aggregate_chunks"
)
_READ_BYTES = 1 << 16
_MAX_ERROR_BYTES = 1 << 20
_MAX_MESSAGE_CHARACTERS = 500


def _is_from(packages: frozenset[str], source: object) -> bool:
    return any(base.__module__.partition(".")[0] in packages for base in type(source).__mro__)


def _is_from_sdk(source: object) -> bool:
    """Whether `source` is a stream or a raw response of the `openai` or `anthropic` package."""
    return _is_from(_SDKS, source)


def is_response(source: object) -> bool:
    """Whether `source` is an HTTP response, or an SDK's object that holds one."""
    has_status = hasattr(source, "status_code") or hasattr(source, "status")
    return _is_from_sdk(source) or (has_status and _is_from(_CLIENTS, source))


def read(source: Any, aggregator: DeltaAggregator) -> ChatCompletion | Completion:
    """Reads all of a response, and closes it."""
    with ExitStack() as stack:
        if _inner_response(source) is None and hasattr(source, "__enter__"):
            # What `client.messages.stream(...)` returns sends its request when it is entered.
            source = stack.enter_context(source)
        response = _http_response(source)
        is_requests = hasattr(response, "iter_content")
        if not is_requests and (not hasattr(response, "iter_bytes") or _is_async_only(response)):
            raise TypeError("this response is asynchronous, so it needs aggregate_async")
        stack.callback(_close_httpx_or_requests, response)
        if is_requests and _is_partly_read(response):
            raise ValueError(_GONE_MESSAGE)
        reading = _Reading(aggregator, response.status_code)
        with reading.watching_connection():
            reads = response.iter_content(_READ_BYTES) if is_requests else response.iter_bytes()
            for data in reads:
                reading.feed(data)
        return reading.finish()


async def read_async(source: Any, aggregator: DeltaAggregator) -> ChatCompletion | Completion:
    """Like `read`, for an asynchronous response."""
    async with AsyncExitStack() as stack:
        if _inner_response(source) is None and hasattr(source, "__aenter__"):
            source = await stack.enter_async_context(source)
        response = _http_response(source)
        if hasattr(response, "release"):
            stack.callback(response.release)
            reading = _Reading(aggregator, response.status)
            reads: AsyncIterable[bytes] = _aiohttp_reads(response)
        elif getattr(response, "is_closed", False):
            return read(response, aggregator)
        elif hasattr(getattr(response, "stream", None), "__aiter__"):
            stack.push_async_callback(response.aclose)
            reading, reads = _Reading(aggregator, response.status_code), response.aiter_bytes()
        else:
            raise TypeError("this response is not asynchronous, so it needs aggregate")
        with reading.watching_connection():
            async for data in reads:
                reading.feed(data)
        return reading.finish()


def _inner_response(source: object) -> Any:
    if not _is_from_sdk(source):
        return source
    held = (getattr(source, name, None) for name in ("http_response", "response", "_response"))
    return next((each for each in held if _is_from(_CLIENTS, each)), None)


def _http_response(source: object) -> Any:
    if (response := _inner_response(source)) is None:
        raise TypeError(
            f"this {type(source).__name__} holds no response to read. Pass the stream that a call "
            "with stream=True returns, to aggregate_async if the client is asynchronous"
        )
    return response


def _is_async_only(response: Any) -> bool:
    return not response.is_closed and not hasattr(response.stream, "__iter__")


def _is_partly_read(response: Any) -> bool:
    """requests would go on from where the caller stopped. urllib3 has no public sign of that: its
    count of bytes leaves out a chunked body."""
    signs = ("_uncached_read_occurred", "_fp_bytes_read", "chunk_left")
    has_begun = any(getattr(response.raw, name, None) for name in signs)
    return has_begun and not response._content_consumed


def _close_httpx_or_requests(response: Any) -> None:
    # httpx refuses `close` on an asynchronous response, even on one that is closed already.
    if not getattr(response, "is_closed", False):
        response.close()


async def _aiohttp_reads(response: Any) -> AsyncIterable[bytes]:
    if response.content.at_eof():
        # aiohttp keeps a body that the caller has read, but not one that the caller has iterated.
        body = await response.read()
        if not body and getattr(response.content, "total_bytes", None):
            raise ValueError(_GONE_MESSAGE)
        yield body
    elif getattr(response.content, "_cursor", 0):
        raise ValueError(_GONE_MESSAGE)
    async for data in response.content.iter_any():
        yield data


class _Reading:
    """One response on its way into an aggregator, or into an error if its status says so."""

    def __init__(self, aggregator: DeltaAggregator, status: int) -> None:
        self._aggregator = aggregator
        self._status = status
        self._error_body = bytearray()
        self._break: Exception | None = None
        self.feed = aggregator.feed if status < 300 else self._keep_error_body

    def _keep_error_body(self, data: bytes | bytearray | memoryview) -> None:
        self._error_body += data
        if len(self._error_body) > _MAX_ERROR_BYTES:
            raise self._http_error()

    @contextmanager
    def watching_connection(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            bases = {base.__name__ for base in type(error).__mro__}
            if bases & _GONE:
                raise ValueError(_GONE_MESSAGE) from error
            if not (isinstance(error, OSError) or bases & _BROKEN):
                raise
            self._break = error

    def finish(self) -> ChatCompletion | Completion:
        if self._status >= 300:
            raise self._http_error() from self._break
        if self._break is None or self._aggregator.done:
            return self._aggregator.finish()
        try:
            partial: ChatCompletion | Completion | None = self._aggregator.finish()
        except UpstreamError:
            raise
        except StreamError as error:
            partial = error.partial
        cause = str(self._break) or type(self._break).__name__
        truncated = TruncatedStreamError(f"the connection broke before the response ended: {cause}")
        truncated.partial = partial
        raise truncated from self._break

    def _http_error(self) -> UpstreamError:
        """The server's own message and type, if its body has them, with the status as the code."""
        reader = DeltaAggregator()
        try:
            reader.feed(self._error_body)
            reader.finish()
        except UpstreamError as told:
            return UpstreamError(told.message, told.type, self._status, told.body)
        except StreamError:
            pass
        text = self._error_body.decode(errors="replace").strip()
        shown = f": {text[:_MAX_MESSAGE_CHARACTERS]!r}" if text else ""
        message = f"the server answered with HTTP status {self._status}{shown}"
        return UpstreamError(message, code=self._status, body=text or None)
