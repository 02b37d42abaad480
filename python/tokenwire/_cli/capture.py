"""The input of `aggregate` and `convert`: a server's bytes, from a stream as people save one.

A reader of SSE must pass over a line that is no field, and all that follows the last event. On a
connection that is right. In a file, those may be pasted events or the answer to a second request,
so a capture from which events would be lost is refused.
"""

import argparse
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any, get_args

from tokenwire import LimitExceededError, MalformedStreamError, StreamError
from tokenwire._cli.terminal import INTERRUPTED, CommandError, complain
from tokenwire._native import loads
from tokenwire._types.apis import ReadApi

# A longer line is passed on unread, so that the reader's own limit applies to it.
_MAX_LINE = 1 << 20
# With no-break spaces, and the byte-order mark of a file that was appended.
_INDENT = " \t\xa0\ufeff"
_STATUS_LINE = re.compile(r"HTTP/[\d.]+ +(\d{3})")
# A line that is neither a field nor JSON, but holds a part of an event.
_LOST_EVENT = re.compile(r"""(?!data:|event:|id:|:)(data|[^"]*(?i:data):|[^][{}",<].*\{")""")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_FIRST_EVENTS = ("message_start", "response.created", "message")
_API_ADVICE = re.compile(r'api="(\w+)"(?=( or api="auto")? to read it$)')


class CaptureError(CommandError):
    """The rest of a capture cannot be read as part of the same response."""


Problem = StreamError | CaptureError | KeyboardInterrupt


class Capture:
    """Iterates over the body in a file, or in standard input for `-`, as it arrives.

    `failed_status` is the last status line, unless it was a success.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self.failed_status: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        path = self._path
        try:
            with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
                start = file.peek(4)
                if start.startswith(b"[{"):
                    # Gemini streams a JSON list, and ends a line only with its next item.
                    yield from iter(file.read1, b"")
                else:
                    with io.TextIOWrapper(file, json.detect_encoding(start), "replace") as text:
                        yield from map(str.encode, self._body(text))
        except OSError as error:
            raise CommandError(f"cannot read {path}: {error.strerror}") from None

    def _body(self, text: io.TextIOWrapper) -> Iterator[str]:
        watcher, lines = _Watcher(), iter(partial(text.readline, _MAX_LINE), "")
        for line in lines:
            piece, line = line, line.lstrip(_INDENT)
            if status := _STATUS_LINE.match(line):
                # `curl -i` prints a block of headers for each redirect, proxy and 100 Continue.
                watcher.check_status_line()
                self.failed_status = line.strip() if int(status[1]) >= 300 else None
                for _ in takewhile(str.strip, lines):
                    pass
            elif not line.startswith("```"):
                watcher.check(line)
                yield line
                while not piece.endswith("\n") and (piece := next(lines, "")):
                    yield piece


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


class _Watcher:
    """Follows the events far enough to see where a second response begins."""

    def __init__(self) -> None:
        self._events = 0
        self._has_begun = False
        self._has_ended = False
        self._has_output = False
        self._sequence_number = -1
        self._choices: defaultdict[str, _Choice] = defaultdict(_Choice)

    def check_status_line(self) -> None:
        if self._has_begun:
            raise self._second_response()

    def check(self, line: str) -> None:
        if line.startswith(("data:", "{", "[DONE]")):
            self._read(line.removeprefix("data:").strip().encode())
        elif _LOST_EVENT.match(line):
            raise CaptureError(
                f"event {self._events + 1} would be lost, since a line must start with data: and "
                f"this one starts {line.strip()[:40]!r}; save only the response, such as with "
                "curl's -o FILE and without 2>&1"
            )

    def _read(self, data: bytes) -> None:
        self._has_ended |= data == b"[DONE]"
        try:
            event = loads(data)
        except (ValueError, LimitExceededError):
            return
        if isinstance(event, dict):
            if self._begins_another(event):
                raise self._second_response()
            self._has_ended |= event.get("type") in _LAST_EVENTS
            self._events += 1

    def _begins_another(self, event: dict[str, Any]) -> bool:
        kind = str(event.get("type"))
        if type(number := event.get("sequence_number")) is int and kind.endswith("delta"):
            # A stream that is resumed has no first event, but it numbers its own.
            if 0 < number < self._sequence_number:
                return True
            self._sequence_number = number
        if kind.endswith(("delta", "output_item.added", "content_block_start")):
            self._has_output = True
            return self._has_ended
        if kind in _FIRST_EVENTS or event.get("object") == "response":
            self._has_begun = True
            # Some gateways repeat the first event, which is harmless before any output.
            return self._has_ended or self._has_output
        for index, id, output, finish in _choices(event):
            self._has_begun, choice = True, self._choices[str(index)]
            if self._has_ended or choice.starts_again(id, output):
                return True
            choice.has_finished |= bool(finish)
        return False

    def _second_response(self) -> CaptureError:
        return CaptureError(
            f"a second response begins after event {self._events}; save each to a file of its own"
        )


def _choices(event: dict[str, Any]) -> Iterator[tuple[object, object, dict[str, Any], object]]:
    """Each choice's index, response id, output and finish, in the APIs with no first event."""
    match event:
        case {"meta_info": dict(meta)}:
            yield event.get("index"), meta.get("id"), {"text": event.get("text")}, None
        case {"choices": list(choices)} | {"candidates": list(choices)}:
            id = event.get("id") or event.get("responseId")
            for choice in (each for each in choices if isinstance(each, dict)):
                output = choice.get("delta") or choice.get("content")
                if not isinstance(output, dict):
                    output = {"text": choice.get("text")}
                finish = choice.get("finish_reason") or choice.get("finishReason")
                yield choice.get("index") or 0, id, output, finish


class _Choice:
    """Some servers give each chunk an id of its own, and some name the role in each. So either
    shows a new response only in a stream that has not done so before."""

    def __init__(self) -> None:
        self.has_finished = False
        self._id: object = None
        self._id_changes = 0
        self._has_repeated_id = False
        self._opening: dict[str, Any] | None = None
        self._has_output = False
        self._omits_role = False

    def starts_again(self, id: object, output: dict[str, Any]) -> bool:
        has_role = bool(output.get("role"))
        speaks = any(value for key, value in output.items() if key != "role")
        if self._has_output and self._id_changes == 1 and id == self._id:
            return True
        if not (has_role or speaks):
            return False
        if id and self._id:
            self._has_repeated_id |= id == self._id
            self._id_changes += id != self._id
        if (
            self._has_output
            and self._id_changes == 1
            and (self._has_repeated_id or self.has_finished)
        ):
            return True
        is_out_of_place = (speaks and self.has_finished) or (has_role and self._omits_role)
        if is_out_of_place and output == self._opening:
            return True
        if not self._has_output:
            self._id_changes = 0
        self._id, self._opening = id or self._id, self._opening or output
        self._has_output |= speaks
        self._omits_role |= speaks and not has_role
        return False
