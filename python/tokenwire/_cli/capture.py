"""The input of `aggregate` and `convert`: a server's bytes, from a stream as people save one."""

import argparse
import codecs
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import get_args

from tokenwire import MalformedStreamError, StreamError
from tokenwire._cli.capture_lines import CaptureError, checked_lines
from tokenwire._cli.terminal import INTERRUPTED, CommandError, complain
from tokenwire._types.apis import ReadApi

_STATUS_LINE = re.compile(rb"HTTP/[\d.]+ +(\d{3})[^\r\n]*")
_END_OF_HEADERS = re.compile(rb"\r*\n\r*\n|\r\r(?=[^\r\n])")
_MAX_HEADER_BYTES = 1 << 20
# How curl's standard error starts: with its meter, its bar, a note or the trace of `-v`.
_CURL_MESSAGE = re.compile(rb"% Tot|#[#=]|# {4}|Note:|\* ")
# A line that is no SSE field, but holds part of an event or of curl's trace.
_SPOILED_LINE = re.compile(rb"(?!data:|event:|id:|:).*(data:|event:|[{<])")
_API_ADVICE = re.compile(r'api="(\w+)"(?=( or api="auto")? to read it$)')

Problem = StreamError | CaptureError | KeyboardInterrupt


class Capture:
    """Iterates over the body. `failed_status` is the last status line, unless it was a success."""

    def __init__(self, reads: Iterable[bytes]) -> None:
        self._reads = _as_utf8(iter(reads))
        self.failed_status: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        body = self._body()
        head = next(body)
        reads = chain([head], body)
        # Gemini streams a JSON list, and ends a line only with its next item, so none may wait.
        yield from reads if head.startswith(b"[") else checked_lines(reads)

    def _body(self) -> Iterator[bytes]:
        head = b""
        # `curl -i` prints a block of headers for each redirect, proxy and 100 Continue.
        while (head := _start_of_text(head, self._reads)).startswith(b"HTTP/"):
            while not (end := _END_OF_HEADERS.search(head)) and len(head) < _MAX_HEADER_BYTES:
                if not (more := next(self._reads, b"")):
                    break
                head += more
            if not (status := _STATUS_LINE.match(head)):
                break
            failed = int(status[1]) >= 300
            self.failed_status = status[0].decode("latin-1").strip() if failed else None
            head = head[end.end() :] if end else b""
        if _CURL_MESSAGE.match(head):
            # curl may write in the middle of a line, and would then hide a whole event.
            head = b"".join([head, *self._reads])
            if any(map(_SPOILED_LINE.match, head.splitlines())):
                raise CommandError(
                    "curl's progress meter or -v trace is mixed into the input; "
                    "save only its standard output, with -o FILE or without 2>&1"
                )
        if head.startswith(b"```"):
            # Pasted from Markdown, and so not live.
            head = b"".join([head, *self._reads]).partition(b"\n")[2].rstrip().removesuffix(b"```")
        yield head
        yield from self._reads


def add_capture_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        default="-",
        metavar="FILE",
        help="the file that holds the saved stream or body (default: standard input)",
    )
    parser.add_argument(
        "--api",
        choices=get_args(ReadApi),
        default="auto",
        help="the API that the input is in, or auto to tell it from the bytes (default: auto)",
    )


def file_reads(path: str) -> Iterator[bytes]:
    """The bytes of a file, or of standard input for `-`, as they arrive."""
    try:
        with open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-") as file:
            yield from iter(partial(file.read, 1 << 16), b"")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None


def report_outcome(capture: Capture, problem: Problem | None) -> int:
    """Says on standard error what went wrong, if anything did, and returns the exit status."""
    reasons = [capture.failed_status] if capture.failed_status else []
    if isinstance(problem, KeyboardInterrupt):
        reasons.append("interrupted")
    elif isinstance(problem, MalformedStreamError):
        # The library's advice names a keyword argument, which here is an option.
        reasons.append("MalformedStreamError: " + _API_ADVICE.sub(r"--api \1", str(problem)))
    elif isinstance(problem, CaptureError):
        reasons.append(str(problem))
    elif problem is not None:
        reasons.append(f"{type(problem).__name__}: {problem}")
    if not reasons:
        return 0
    complain(": ".join(reasons))
    return INTERRUPTED if isinstance(problem, KeyboardInterrupt) else 1


def _start_of_text(head: bytes, reads: Iterator[bytes]) -> bytes:
    """Skips white space, and reads enough to tell what follows it."""
    while len(head := head.lstrip()) < 5 and (more := next(reads, b"")):
        head += more
    return head


def _as_utf8(reads: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    while len(head) < 4 and (more := next(reads, b"")):
        head += more
    texts = codecs.iterdecode(chain([head], reads), json.detect_encoding(head), "replace")
    yield from (text.encode() for text in texts)
