"""One call from a whole stream to its response."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal, overload

from tokenwire._native import DeltaAggregator, aggregate_bytes
from tokenwire.protocol import Annotated
from tokenwire.protocol._error_classes import is_from_dynamo, upstream_error

if TYPE_CHECKING:
    from tokenwire._limits import Limits
    from tokenwire._responses import ChatCompletion, Completion

Bytes = bytes | bytearray | memoryview
Source = Bytes | str | IO[bytes] | Iterable[Bytes]
ReadApi = Literal["auto", "chat", "completions", "messages", "responses", "gemini", "sglang"]
# The APIs whose result is a `ChatCompletion`.
ChatLikeApi = Literal["chat", "messages", "responses", "gemini"]
# The APIs whose result is a `Completion`.
TextApi = Literal["completions", "sglang"]
WrittenApi = Literal["chat", "completions", "messages", "responses"]

_READ_BYTES = 1 << 16


@overload
def aggregate(
    source: Source, *, api: ChatLikeApi, limits: Limits | None = None
) -> ChatCompletion: ...
@overload
def aggregate(source: Source, *, api: TextApi, limits: Limits | None = None) -> Completion: ...
@overload
def aggregate(
    source: Source, *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion: ...
def aggregate(
    source: Source, *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Reads a stream given as bytes, text, a binary file or an iterable of bytes."""
    if type(source) is bytes and api is None and limits is None:
        return aggregate_bytes(source)
    aggregator = DeltaAggregator(api=api, limits=limits)
    for data in reads(source):
        aggregator.feed(data)
    return aggregator.finish()


def reads(source: Source) -> Iterable[Bytes]:
    """The bytes of any source that `aggregate` takes, in pieces."""
    if isinstance(source, Bytes):
        return [source]
    if isinstance(source, str):
        return [source.encode("utf-8", "surrogateescape")]
    if hasattr(source, "iter_bytes") or not (
        hasattr(source, "read") or isinstance(source, Iterable)
    ):
        raise TypeError(
            "source must be bytes, str, a binary file or an iterable of bytes such as "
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
    source: AsyncIterable[Bytes], *, api: ChatLikeApi, limits: Limits | None = None
) -> ChatCompletion: ...
@overload
async def aggregate_async(
    source: AsyncIterable[Bytes], *, api: TextApi, limits: Limits | None = None
) -> Completion: ...
@overload
async def aggregate_async(
    source: AsyncIterable[Bytes], *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion: ...
async def aggregate_async(
    source: AsyncIterable[Bytes], *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Reads a stream given as an async iterable of bytes."""
    aggregator = DeltaAggregator(api=api, limits=limits)
    async for data in source:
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
    chunks: Iterable[Any], *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion: ...
def aggregate_chunks(
    chunks: Iterable[Any], *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Joins decoded chunks: dicts, `Annotated` items or objects of the `openai` package."""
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
    chunks: AsyncIterable[Any], *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion: ...
async def aggregate_chunks_async(
    chunks: AsyncIterable[Any], *, api: ReadApi | None = None, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Like `aggregate_chunks`, for an async iterable."""
    aggregator = _chunk_aggregator(api, limits)
    async for chunk in chunks:
        aggregator.push(chunk)
    return aggregator.finish()


def _chunk_aggregator(api: ReadApi | None, limits: Limits | None) -> DeltaAggregator:
    aggregator = DeltaAggregator(api=api, limits=limits)
    # No chunks make an empty response, whereas no bytes are an error.
    aggregator.push(Annotated())
    return aggregator


def push_annotated(aggregator: DeltaAggregator, item: Annotated[Any]) -> None:
    """What `DeltaAggregator.push` does with an `Annotated`: a chunk, a named event or an error."""
    name, error = None if item.event == "message" else item.event, item.error
    if name is None and error is None:
        aggregator.push(item.data)
        return
    if isinstance(error, dict) and is_from_dynamo(error):
        # As in `Annotated.ok`, the private diagnostic is kept only in the error's `body`.
        public = upstream_error(error, item.comment)
        if (public.message, public.code) != (error.get("message"), 400):
            error = {"diagnostic": error.get("message"), **error}
            error |= {"message": public.message, "code": public.code}
    data = item.data if error is None else error
    aggregator._push_event("error" if name is None else name, data, item.id, item.comment or ())
