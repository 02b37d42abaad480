"""From an engine's items to an OpenAI response."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenwire._errors import UpstreamError
from tokenwire._native import DeltaGenerator, dumps
from tokenwire._request import Request
from tokenwire._responses import ChatCompletion, Completion
from tokenwire.asgi._echo import Echo, scored_ids, wants_prompt_logprobs
from tokenwire.asgi._failure import DONE, Failure
from tokenwire.asgi._relay import Relay
from tokenwire.protocol import (
    Annotated,
    BackendOutput,
    Epilogue,
    Prologue,
    StreamingCompletionResponse,
    StreamingResponse,
)

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_ENDING = re.compile(rb'\[DONE\]|"finish_reason": *"')


class OpenAIAnswer:
    """Steps go through a `DeltaGenerator`; ready-made chunks and bytes are relayed.

    The generator is made at the first step, when the prologues have told the prompts' ids.
    """

    def __init__(self, request: Request, generator_options: Mapping[str, Any]) -> None:
        self.request = request
        self.finished = False
        self.between_frames = True
        self._options = generator_options
        self._prologues: list[Prologue] = []
        self._generator: DeltaGenerator | None = None
        # The generator again, once a step needs nothing else done for it.
        self._direct: DeltaGenerator | None = None
        self._echo = Echo(request) if request.echo or wants_prompt_logprobs(request) else None
        self._relay: Relay | None = None
        # How the bytes items end, if there were any.
        self._tail: bytes | None = None
        self._raw_body = bytearray()

    @property
    def may_be_complete(self) -> bool:
        if self._raw_body or _ENDING.search(self._tail or b""):
            return True
        return self._relay is not None and self._relay.complete

    def push(self, item: Any) -> bytes:
        generator = self._direct
        if generator is not None and type(item) is BackendOutput and item.finish_reason is None:
            frames = generator.push(item)
            self.finished = generator.finished
            return frames
        if isinstance(item, Annotated):
            return self._annotated(item)
        if isinstance(item, bytes):
            return self._bytes(item)
        if hasattr(item, "model_dump"):
            item = item.model_dump(mode="json", exclude_unset=True)
        elif isinstance(item, (ChatCompletion, Completion)):
            item = item.to_dict()
        frames = self._chunk(item) if isinstance(item, dict) else self._step(item)
        return self._end_frame() + frames

    def close(self) -> bytes:
        stream, source = self.request.stream, self._generator or self._relay
        if self._tail is not None and (source is None or not self.between_frames):
            # Bytes alone are a recording, and a frame left open is a cut that is meant.
            return bytes(self._raw_body)
        if source is None:
            raise RuntimeError("the engine's stream ended without any output")
        if isinstance(source, DeltaGenerator):
            return source.close() if stream else source.response().to_json()
        return b"" if self._tail and self._tail.endswith(DONE) else source.close()

    def fail(self, failure: Failure) -> bytes:
        if self._generator is None:
            return self._end_frame() + failure.frames()
        return self._end_frame() + self._generator.error(
            failure.message, type=failure.type, code=failure.frame_code, param=failure.param
        )

    def _annotated(self, item: Annotated[Any]) -> bytes:
        if item.error and not item.is_error():
            item = Annotated(event="error", error=item.error)
        if (data := item.ok().data) is not None and item.event in (None, "message"):
            return self.push(data)
        frames = b"" if data is None else self.push(data)
        if not self.request.stream or item == Annotated():
            return frames
        return self._end_frame() + item.transfer(None).to_sse() + frames

    def _bytes(self, data: bytes) -> bytes:
        if not self.request.stream:
            self._tail = b""
            self._raw_body += data
            return b""
        # A blank line or [DONE] may be split among short items.
        self._tail = data if len(data) > 16 else (self._tail or b"")[-16:] + data
        if self._tail.endswith(_BLANK_LINES):
            self.between_frames = True
        elif data.strip(b"\r\n"):
            self.between_frames, self._direct = False, None
        return data

    def _end_frame(self) -> bytes:
        """Keeps a frame of ours from joining one that a bytes item left open."""
        if self.between_frames:
            return b""
        self.between_frames, self._tail = True, b""
        return b"\n\n"

    def _chunk(self, chunk: dict[str, Any]) -> bytes:
        if (relay := self._relay) is None:
            self._relay = Relay(self.request)
            return self._annotations(str(chunk.get("id", ""))) + self._relay.push(chunk)
        frames = relay.push(chunk)
        self.finished = relay.failed
        return frames

    def _step(self, item: Any) -> bytes:
        if isinstance(item, StreamingResponse) and (item := item.value) is None:
            return b""
        step = item.delta if isinstance(item, StreamingCompletionResponse) else item
        echo, frames = self._echo, b""
        if self._generator is None:
            if _failed(step):
                raise _error_of(step)
            # Not before the engine runs: one that yields chunks does its own echo.
            if echo and self._options["vocabulary"] is None:
                echo.refuse_without_vocabulary()
            if isinstance(item, Prologue):
                self._prologues.append(item)
                return b""
        if echo and echo.hold(step):
            return b""
        if self._generator is None:
            self._generator = self._open(step)
            frames = self._annotations(self._generator.id)
        generator = self._generator
        if echo is None:
            self._direct = generator
        elif not (isinstance(step, Prologue | Epilogue) or _failed(step)):
            frames += echo.before(step, generator)
        if _failed(step) and _status_code(step):
            # The generator would end the stream with an error that has no status.
            frames += generator.push(replace(step, finish_reason=None))
            self.finished = True
            return frames + self.fail(Failure.of(_error_of(step)))
        frames += generator.push(item)
        self.finished = generator.finished and (echo is None or echo.complete or _failed(step))
        return frames

    def _open(self, step: object) -> DeltaGenerator:
        prompts = [[] if isinstance(each, str) else each for each in self.request.prompts] or [[]]
        for number, prologue in enumerate(self._prologues[: len(prompts)]):
            if prologue.input_token_ids is not None:
                prompts[number] = prologue.input_token_ids
        if len(prompts) == 1 and not len(prompts[0]):
            prompts[0] = scored_ids(step)
        prompt = prompts[0] if len(prompts) == 1 else prompts
        return self.request.response_generator(prompt=prompt, **self._options)

    def _annotations(self, response_id: str) -> bytes:
        if not (self.request.stream and (wanted := self.request.annotations)):
            return b""
        values = [("request_id", response_id.removeprefix("chatcmpl-").removeprefix("cmpl-"))]
        for prologue in self._prologues:
            if prologue.formatted_prompt is not None:
                values.append(("formatted_prompt", prologue.formatted_prompt))
            if prologue.input_token_ids is not None:
                # Dynamo sends the list as a string of JSON.
                values.append(("token_ids", dumps(prologue.input_token_ids).decode()))
        return b"".join(
            Annotated.from_annotation(name, value).to_sse()
            for name, value in values
            if name in wanted
        )


def _failed(step: object) -> bool:
    reason = getattr(step, "finish_reason", None) or ""
    return reason.startswith("error") or getattr(step, "err_msg", None) is not None


def _error_of(step: Any) -> UpstreamError:
    message = getattr(step, "err_msg", None) or (step.finish_reason or "").partition(": ")[2]
    return UpstreamError(message or "unknown error", code=_status_code(step))


def _status_code(step: object) -> int | None:
    data = getattr(step, "engine_data", None)
    return data.get("status_code") if isinstance(data, Mapping) else None
