"""One call from a whole stream to its response."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable
from functools import partial
from typing import IO, TYPE_CHECKING, Any

from tokenwire._native import DeltaAggregator
from tokenwire.protocol import Annotated

if TYPE_CHECKING:
    from tokenwire._limits import Limits
    from tokenwire._responses import ChatCompletion, Completion

Bytes = bytes | bytearray | memoryview

_READ_BYTES = 1 << 16


def aggregate(
    source: Bytes | str | IO[bytes] | Iterable[Bytes], *, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Reads a stream given as bytes, text, a binary file or an iterable of bytes."""
    aggregator = DeltaAggregator() if limits is None else DeltaAggregator(limits=limits)
    if type(source) is bytes or isinstance(source, Bytes):
        aggregator.feed(source)
    elif isinstance(source, str):
        aggregator.feed(source.encode("utf-8", "surrogateescape"))
    else:
        for data in _reads(source):
            aggregator.feed(data)
    return aggregator.finish()


def _reads(source: IO[bytes] | Iterable[Bytes]) -> Iterable[Bytes]:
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


async def aggregate_async(
    source: AsyncIterable[Bytes], *, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Reads a stream given as an async iterable of bytes."""
    aggregator = DeltaAggregator(limits=limits)
    async for data in source:
        aggregator.feed(data)
    return aggregator.finish()


def aggregate_chunks(
    chunks: Iterable[Any], *, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Joins decoded chunks: dicts, `Annotated` items or objects of the `openai` package."""
    aggregator = _chunk_aggregator(limits)
    for chunk in chunks:
        aggregator.push(chunk)
    return aggregator.finish()


async def aggregate_chunks_async(
    chunks: AsyncIterable[Any], *, limits: Limits | None = None
) -> ChatCompletion | Completion:
    """Like `aggregate_chunks`, for an async iterable."""
    aggregator = _chunk_aggregator(limits)
    async for chunk in chunks:
        aggregator.push(chunk)
    return aggregator.finish()


def _chunk_aggregator(limits: Limits | None) -> DeltaAggregator:
    aggregator = DeltaAggregator(limits=limits)
    # No chunks make an empty response, whereas no bytes are an error.
    aggregator.push(Annotated())
    return aggregator
