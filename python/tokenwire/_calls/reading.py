"""One call from a whole answer to its response, or to its bytes in another API."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Protocol, TypedDict, Unpack, cast, overload

from tokenwire._calls import http
from tokenwire._native import DeltaAggregator, DeltaGenerator, Relay, aggregate_bytes
from tokenwire._types.apis import ChatLikeApi, ReadApi, TextApi, WrittenApi
from tokenwire._types.responses import ChatCompletion, Completion, Message
from tokenwire.protocol import Annotated, ParsingOptions

if TYPE_CHECKING:
    from tokenwire._types.limits import Limits
    from tokenwire._types.responses import ChatCompletion, Completion
    from tokenwire.protocol import ParsingOptions, StopConditions

Bytes = bytes | bytearray | memoryview
Source = Bytes | str | IO[bytes] | Iterable[Bytes]

_READ_BYTES = 1 << 16


class _Context(Protocol):
    def __enter__(self) -> object: ...


class _AsyncContext(Protocol):
    async def __aenter__(self) -> object: ...


class _HasStatusCode(Protocol):
    @property
    def status_code(self) -> int: ...


# No SDK or HTTP client is a dependency, so their classes are known by what they have in common.
HttpSource = _Context | _HasStatusCode
AsyncSource = AsyncIterable[Bytes] | _AsyncContext | _HasStatusCode


@overload
def aggregate(
    source: Source | HttpSource, *, api: ChatLikeApi, limits: Limits | None = None
) -> ChatCompletion: ...
@overload
def aggregate(
    source: Source | HttpSource, *, api: TextApi, limits: Limits | None = None
) -> Completion: ...
@overload
def aggregate(
    source: Source | HttpSource, *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion: ...
def aggregate(
    source: Source | HttpSource, *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Reads a whole stream, or an unstreamed body, and returns the response.

    Args:
        source: The answer as bytes, text, a binary file or an iterable of bytes. It may also be a
            stream of the `openai` or `anthropic` package that has not been iterated, or a response
            of httpx, httpx2 or requests. Those are read as bytes, and then closed.
        api: The API of the answer, or `"auto"` to tell it from the bytes.
        limits: The bounds on the input. The default is `Limits()`.

    Raises:
        UpstreamError: The server reported an error. For an HTTP error, `code` is the status.
        TruncatedStreamError: The bytes ended early, or the connection broke.
        MalformedStreamError: The input is not an answer in that API.
        LimitExceededError: The input exceeds a limit.
        ValueError: The stream or response has already been iterated or closed.
    """
    if type(source) is bytes and api == "auto" and limits is None:
        return aggregate_bytes(source)
    aggregator = DeltaAggregator(api=api, limits=limits)
    if type(source) is not bytes and http.is_response(source):
        return http.read(source, aggregator)
    for data in reads(cast(Source, source), "an SDK's stream, a response of httpx or requests"):
        aggregator.feed(data)
    return aggregator.finish()


def reads(source: Source, others: str) -> Iterable[Bytes]:
    """The bytes of a source, in pieces. `others` names what else the caller takes."""
    if isinstance(source, Bytes):
        return [source]
    if isinstance(source, str):
        return [source.encode("utf-8", "surrogateescape")]
    if hasattr(source, "iter_bytes") or not (
        hasattr(source, "read") or isinstance(source, Iterable)
    ):
        raise TypeError(
            f"source must be bytes, str, a binary file, {others}, or an iterable of bytes such as "
            f"response.iter_bytes(), not {type(source).__name__}"
        )
    read = getattr(source, "read1", None) or getattr(source, "read", None)
    if read is None:
        return source
    if hasattr(source, "encoding"):
        raise TypeError("source must be opened in binary mode")
    return iter(partial(read, _READ_BYTES), b"")


@overload
async def aggregate_async(
    source: AsyncSource, *, api: ChatLikeApi, limits: Limits | None = None
) -> ChatCompletion: ...
@overload
async def aggregate_async(
    source: AsyncSource, *, api: TextApi, limits: Limits | None = None
) -> Completion: ...
@overload
async def aggregate_async(
    source: AsyncSource, *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion: ...
async def aggregate_async(
    source: AsyncSource, *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Like `aggregate`, for a source that is asynchronous.

    Args:
        source: An async iterable of bytes. It may also be an async stream of the `openai` or
            `anthropic` package that has not been iterated, or a response of httpx, httpx2 or
            aiohttp. Those are read as bytes, and then closed.
        api: The API of the answer, or `"auto"` to tell it from the bytes.
        limits: The bounds on the input. The default is `Limits()`.

    Raises:
        UpstreamError: The server reported an error. For an HTTP error, `code` is the status.
        TruncatedStreamError: The bytes ended early, or the connection broke.
        MalformedStreamError: The input is not an answer in that API.
        LimitExceededError: The input exceeds a limit.
        ValueError: The stream or response has already been iterated or closed.
    """
    aggregator = DeltaAggregator(api=api, limits=limits)
    if http.is_response(source):
        return await http.read_async(source, aggregator)
    async for data in cast(AsyncIterable[Bytes], source):
        aggregator.feed(data)
    return aggregator.finish()


@overload
def aggregate_chunks(
    chunks: Iterable[Any], *, api: ChatLikeApi, limits: Limits | None = None
) -> ChatCompletion: ...
@overload
def aggregate_chunks(
    chunks: Iterable[Any], *, api: TextApi, limits: Limits | None = None
) -> Completion: ...
@overload
def aggregate_chunks(
    chunks: Iterable[Any], *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion: ...
def aggregate_chunks(
    chunks: Iterable[Any], *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Joins chunks that have already been decoded, and returns the response.

    If you have the bytes, or an SDK's stream that has not been iterated, `aggregate` is faster.

    Args:
        chunks: Dicts, `Annotated` items, or objects of the `openai` or `anthropic` package. In chat
            and completions, no chunks give an empty response.
        api: The API of the chunks, or `"auto"` to tell it from them.
        limits: The bounds on the input. The default is `Limits()`.

    Raises:
        TypeError: A chunk is none of those.
        TruncatedStreamError: The chunks of an API other than chat and completions ended early.
        UpstreamError: The server reported an error.
        MalformedStreamError: The input is not an answer in the expected API.
        LimitExceededError: The input exceeds a limit.
    """
    aggregator = _chunk_aggregator(api, limits)
    for chunk in chunks:
        aggregator.push(chunk)
    return aggregator.finish()


@overload
async def aggregate_chunks_async(
    chunks: AsyncIterable[Any], *, api: ChatLikeApi, limits: Limits | None = None
) -> ChatCompletion: ...
@overload
async def aggregate_chunks_async(
    chunks: AsyncIterable[Any], *, api: TextApi, limits: Limits | None = None
) -> Completion: ...
@overload
async def aggregate_chunks_async(
    chunks: AsyncIterable[Any], *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion: ...
async def aggregate_chunks_async(
    chunks: AsyncIterable[Any], *, api: ReadApi = "auto", limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Like `aggregate_chunks`, for chunks that arrive asynchronously.

    Args:
        chunks: An async iterable of dicts, `Annotated` items, or objects of the `openai` or
            `anthropic` package.
        api: The API of the chunks, or `"auto"` to tell it from them.
        limits: The bounds on the input. The default is `Limits()`.

    Raises:
        TypeError: A chunk is none of those.
        TruncatedStreamError: The chunks of an API other than chat and completions ended early.
        UpstreamError: The server reported an error.
        MalformedStreamError: The input is not an answer in the expected API.
        LimitExceededError: The input exceeds a limit.
    """
    aggregator = _chunk_aggregator(api, limits)
    async for chunk in chunks:
        aggregator.push(chunk)
    return aggregator.finish()


def _chunk_aggregator(api: ReadApi, limits: Limits | None) -> DeltaAggregator:
    aggregator = DeltaAggregator(api=api, limits=limits)
    # No chunks make an empty response, whereas no bytes are an error.
    aggregator.push(Annotated())
    return aggregator


class RelayOptions(TypedDict, total=False):
    """The keyword arguments of `Relay`."""

    api: ReadApi
    stream: bool
    model: str | None
    id: str | None
    include_usage: bool | None
    stop: StopConditions | None
    parsing: ParsingOptions | None
    limits: Limits | None


def convert(
    source: Bytes | str | IO[bytes] | Iterable[Bytes] | ChatCompletion | Completion,
    to: WrittenApi | None = None,
    **options: Unpack[RelayOptions],
) -> bytes:
    """Translates a whole response, and returns all the bytes that a `Relay` would write for it.

    Args:
        source: A stream or an unstreamed body, as bytes, text, a binary file or an iterable of
            bytes. It may also be a response object, so a cached answer can be streamed again.
        to: The API to write. `None` keeps the source's.
        **options: The keyword arguments of `Relay`, such as `stream=False` for an unstreamed body.

    Raises:
        StreamError: With `stream=False`, the source failed or was cut. In a stream, such a failure
            becomes the API's error event instead.
        ValueError: An option has a wrong value.
    """
    relay = Relay(to, **options)
    if isinstance(source, ChatCompletion | Completion):
        # A completions body looks like one chunk, so without this it would need a finish reason.
        is_open = isinstance(source, Completion) and options.get("stream", True)
        source = source.to_json() + (b"[DONE]" if is_open else b"")
    pieces = reads(source, "a ChatCompletion, a Completion")
    return b"".join([*map(relay.feed, pieces), relay.close()])


def parse_output(text: str, options: ParsingOptions) -> Message:
    """Splits all that a model has written into its reasoning, its content and its calls.

    Args:
        text: The model's whole output. Any text is accepted, however broken its markup is.
        options: The parsers to use, and the request's tools.

    Returns:
        The message that a generator with these options would stream.

    Raises:
        ValueError: A parser in `options` is unknown.
    """
    generator = DeltaGenerator("", parsing=options, stream=False)
    generator.text(text, finish_reason="stop")
    response = generator.response()
    assert isinstance(response, ChatCompletion)
    return response.choices[0].message
