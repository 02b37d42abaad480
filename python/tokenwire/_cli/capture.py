"""Recovers the bytes that a server sent from a stream as people save one."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

_STATUS_LINE = re.compile(rb"HTTP/[\d.]+ +(\d{3})[^\r\n]*")
_END_OF_HEADERS = re.compile(rb"\r*\n\r*\n|\r\r(?=[^\r\n])")
_MAX_HEADER_BYTES = 1 << 20


class Capture:
    """Iterates over the body. `failed_status` is the last status line, if it was an error."""

    def __init__(self, reads: Iterable[bytes]) -> None:
        self._reads = _as_utf8(iter(reads))
        self.failed_status: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        head = b""
        # `curl -i` prints a block of headers for each redirect, proxy and 100 Continue.
        while (head := _at_least(5, head.lstrip(), self._reads)).startswith(b"HTTP/"):
            while not (end := _END_OF_HEADERS.search(head)) and len(head) < _MAX_HEADER_BYTES:
                if not (more := next(self._reads, b"")):
                    break
                head += more
            if not (status := _STATUS_LINE.match(head)):
                break
            failed = int(status[1]) >= 400
            self.failed_status = status[0].decode("latin-1").strip() if failed else None
            head = head[end.end() :] if end else b""
        if head.startswith(b"```"):
            # Pasted from Markdown, and so not live.
            head = b"".join([head, *self._reads]).partition(b"\n")[2].rstrip().removesuffix(b"```")
        yield head
        yield from self._reads


def _at_least(count: int, head: bytes, reads: Iterator[bytes]) -> bytes:
    while len(head) < count and (more := next(reads, b"")):
        head += more
    return head


def _as_utf8(reads: Iterator[bytes]) -> Iterator[bytes]:
    head = _at_least(4, b"", reads)
    texts = codecs.iterdecode(chain([head], reads), json.detect_encoding(head), "replace")
    yield from (text.encode() for text in texts)
