"""A whole relay in one call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, TypedDict, Unpack

from tokenwire._aggregate import Bytes, ReadApi, WrittenApi, reads
from tokenwire._native import Relay
from tokenwire._responses import ChatCompletion, Completion

if TYPE_CHECKING:
    from tokenwire._limits import Limits
    from tokenwire.protocol import ParsingOptions, StopConditions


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
