"""Follows the raw bytes that an engine yields, so that the app's own frames never join them."""

from __future__ import annotations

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
