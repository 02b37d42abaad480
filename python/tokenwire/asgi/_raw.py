"""Follows the raw bytes that an engine yields: where their frames end, and their API."""

from __future__ import annotations

from contextlib import suppress

from tokenwire._calls.request import Request
from tokenwire._native import DeltaAggregator
from tokenwire._types.errors import StreamError, UpstreamError

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_TAIL_BYTES = 16


class RawBytes:
    def __init__(self, stream: bool) -> None:
        self._stream = stream
        # Whether the engine has yielded any bytes.
        self.seen = False
        self.between_frames = True
        # How the streamed bytes end.
        self.tail = b""
        # All the bytes, if the request is not streamed.
        self.body = bytearray()

    def push(self, data: bytes) -> bytes:
        """Returns what to send now."""
        self.seen = True
        if not self._stream:
            self.body += data
            return b""
        # A blank line or the stream's ending may be split among short items.
        self.tail = data if len(data) > _TAIL_BYTES else self.tail[-_TAIL_BYTES:] + data
        if self.tail.endswith(_BLANK_LINES):
            self.between_frames = True
        elif data.strip(b"\r\n"):
            self.between_frames = False
        return data

    def end_frame(self) -> bytes:
        """Returns the blank line that ends an open frame, if there is one."""
        if self.between_frames:
            return b""
        self.between_frames, self.tail = True, b""
        return b"\n\n"


class Recording:
    """Holds bytes until they show their API, which the first event usually does."""

    def __init__(self, request: Request) -> None:
        # None until it is known. Bytes of no API are a deliberate fault, and are not foreign.
        self.is_foreign: bool | None = None
        self.held = bytearray()
        self._request = request
        self._reader = DeltaAggregator(api="auto", limits=request.limits)

    @property
    def error(self) -> StreamError | None:
        """What is wrong with the bytes that were held."""
        return self._reader.error

    def push(self, data: bytes | bytearray) -> bytes:
        """Returns the bytes that are no longer held."""
        if self.is_foreign is not None:
            return bytes(data)
        self.held += data
        with suppress(StreamError):
            self._reader.feed(data)
        is_full = len(self.held) > self._request.limits.event_bytes
        is_plain = self._reader.api or self._reader.error or self._reader.done
        return self.release() if is_plain or is_full else b""

    def release(self) -> bytes:
        """Decides with the bytes so far, and returns those that were held."""
        if not self.held:
            return b""
        if self._reader.api is None:
            with suppress(StreamError):
                self._reader.flush()
        self.is_foreign = self._api() not in (None, self._request.client_api)
        held, self.held = bytes(self.held), bytearray()
        return held

    def _api(self) -> str | None:
        reader = self._reader
        if reader.api or not isinstance(reader.error, UpstreamError):
            return reader.api or ("chat" if reader.done and not reader.error else None)
        # An error names no API to the reader, but a client notices only those in its own form.
        body = reader.error.body
        if not isinstance(body, dict) or body.get("type") != "error":
            return "chat"
        return "messages" if "error" in body and "sequence_number" not in body else "responses"
