"""Mends the lines of a saved stream, and refuses one from which a reader would lose events.

A reader of SSE must pass over a line that is no field, and all that follows the last event. On a
connection that is right. In a file, those may be pasted events or the answer to a second request.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tokenwire import LimitExceededError
from tokenwire._cli.terminal import CommandError
from tokenwire._native import loads

# A longer line is passed on unread, so that the reader's own limit applies to it.
_MAX_LINE_BYTES = 1 << 20
# Spaces, tabs, no-break spaces, and the byte-order mark of a file that was appended.
_INDENT = re.compile(rb"(?:[ \t]|\xc2\xa0|\xef\xbb\xbf)++(?=data:|event:|id:|:|[\r\n])")
_PREFIXED_EVENT = re.compile(rb'(?!data:|event:|id:|:|\s*[{\["<]).*?(?i:data): ?\{')
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_FIRST_EVENTS = ("message_start", "response.created", "message")


class CaptureError(CommandError):
    """The rest of a capture cannot be read as part of the same response."""


def checked_lines(reads: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, less indentation. All that precedes a `CaptureError` is yielded first."""
    watcher = _Watcher()
    for lines, are_whole in _lines(reads):
        passed = []
        try:
            for line in lines:
                passed.append(watcher.checked(line) if are_whole else line)
        finally:
            yield b"".join(passed)


def _lines(reads: Iterable[bytes]) -> Iterator[tuple[list[bytes], bool]]:
    """The lines that each read completes, and whether they are whole lines and not pieces."""
    pending, is_long = bytearray(), False
    for data in reads:
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if end:
            lines = (bytes(pending) + data[:end]).splitlines(keepends=True)
            if is_long:
                yield [lines.pop(0)], False
            yield lines, True
            pending, is_long = bytearray(), False
        pending += data[end:]
        if len(pending) > _MAX_LINE_BYTES:
            yield [bytes(pending)], False
            pending, is_long = bytearray(), True
    yield [bytes(pending)], not is_long


class _Watcher:
    """Follows the events far enough to see where a second response begins."""

    def __init__(self) -> None:
        self._events = 0
        self._has_begun = False
        self._has_ended = False
        self._has_output = False
        self._choices: defaultdict[str, _Choice] = defaultdict(_Choice)

    def checked(self, line: bytes) -> bytes:
        if indent := _INDENT.match(line):
            line = line[indent.end() :]
        if line.startswith((b"data:", b"{", b"[DONE]")):
            self._read(line.removeprefix(b"data:").strip())
        elif self._has_begun and line.startswith(b"HTTP/"):
            raise self._second_response()
        elif _PREFIXED_EVENT.match(line):
            prefix = line[: line.lower().index(b"data:")][:40].decode(errors="replace")
            problem = f"has {prefix!r} before it" if prefix else "does not spell it in lower case"
            raise CaptureError(
                f"event {self._events + 1} would be lost, since a line must start with data: and "
                f"this one {problem}"
            )
        return line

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
