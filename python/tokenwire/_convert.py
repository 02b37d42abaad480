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
    """Returns all the bytes that a `Relay(to, **options)` would write for `source`.

    The source is a stream or an unstreamed body, given as `aggregate` takes it, or a response
    object. A failure in it becomes the stream's error event, or is raised with `stream=False`.
    """
    relay = Relay(to, **options)
    if isinstance(source, ChatCompletion | Completion):
        # A completions body looks like one chunk, so without this it would need a finish reason.
        is_open = isinstance(source, Completion) and options.get("stream", True)
        source = source.to_json() + (b"[DONE]" if is_open else b"")
    return b"".join([*map(relay.feed, reads(source)), relay.close()])
