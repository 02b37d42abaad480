"""From an engine's items to an OpenAI response."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tokenwire._errors import UpstreamError
from tokenwire._native import DeltaAggregator, DeltaGenerator, dumps
from tokenwire._request import Request
from tokenwire.asgi._failure import DONE, Failure
from tokenwire.protocol import (
    Annotated,
    BackendOutput,
    Epilogue,
    Prologue,
    StreamingCompletionResponse,
    StreamingResponse,
)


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
        self._echoed: set[int] = set()
        self._aggregator: DeltaAggregator | None = None
        self._relaying = False
        self._raw_body = bytearray()

    def push(self, item: Any) -> bytes:
        if (generator := self._direct) is not None and type(item) is BackendOutput:
            frames = generator.push(item)
            self.finished = generator.finished
            return frames
        if isinstance(item, bytes):
            return self._raw(item)
        self.between_frames = True
        if isinstance(item, Annotated):
            if item.error and not item.event:
                item = Annotated(event="error", error=item.error)
            if item.ok().data is None or item.event not in (None, "message"):
                return item.to_sse() if self.request.stream and item != Annotated() else b""
            item = item.data
        if hasattr(item, "model_dump"):
            item = item.model_dump(mode="json", exclude_unset=True)
        if isinstance(item, dict):
            return self._chunk(item)
        if isinstance(item, StreamingResponse) and (item := item.value) is None:
            return b""
        if isinstance(item, Prologue) and self._generator is None:
            self._prologues.append(item)
            return b""
        return self._step(item)

    def close(self) -> bytes:
        if not self.between_frames:
            return bytes(self._raw_body)
        if self._generator is not None:
            generator = self._generator
            return generator.close() if self.request.stream else generator.response().to_json()
        if self._aggregator is not None:
            return self._aggregator.finish().to_json()
        if self._relaying:
            return DONE
        raise RuntimeError("the engine's stream ended without any output")

    def fail(self, failure: Failure) -> bytes:
        if self._generator is None:
            return failure.frames()
        return self._generator.error(
            failure.message, type=failure.type, code=failure.code, param=failure.param
        )

    def _raw(self, data: bytes) -> bytes:
        self.between_frames, self._direct = False, None
        if self.request.stream:
            return data
        self._raw_body += data
        return b""

    def _chunk(self, chunk: dict[str, Any]) -> bytes:
        if not self.request.stream:
            if self._aggregator is None:
                self._aggregator = DeltaAggregator(limits=self.request.limits)
            self._aggregator.push(chunk)
            return b""
        frames = b"" if self._relaying else self._annotations(str(chunk.get("id", "")))
        self._relaying = True
        wants_usage = (self.request.body.get("stream_options") or {}).get("include_usage")
        if chunk.get("usage") and not (wants_usage or chunk.get("choices") or chunk.get("error")):
            # A client that did not ask for this chunk is likely to look at its first choice.
            return frames
        return b"%bdata: %b\n\n" % (frames, dumps(chunk))

    def _step(self, item: Any) -> bytes:
        step = item.delta if isinstance(item, StreamingCompletionResponse) else item
        frames = b""
        if self._generator is None:
            _raise_if_failed(step)
            self._generator = self._open(step)
            frames = self._annotations(self._generator.id)
        generator = self._generator
        if not self.request.echo:
            self._direct = generator
        elif not isinstance(step, Prologue | Epilogue):
            frames += self._echo(generator, step)
        frames += generator.push(item)
        choices = self.request.n * len(self.request.prompts) if self.request.echo else 0
        self.finished = generator.finished and (len(self._echoed) >= choices or _failed(step))
        return frames

    def _open(self, step: object) -> DeltaGenerator:
        prompts = [[] if isinstance(each, str) else each for each in self.request.prompts] or [[]]
        for number, prologue in enumerate(self._prologues[: len(prompts)]):
            if prologue.input_token_ids is not None:
                prompts[number] = prologue.input_token_ids
        if len(prompts) == 1 and not len(prompts[0]):
            prompts[0] = [entry[1] for entry in _engine_data(step, "input_token_logprobs")]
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

    def _echo(self, generator: DeltaGenerator, step: object) -> bytes:
        index = getattr(step, "index", None) or 0
        if index in self._echoed or _failed(step):
            return b""
        prompt = self.request.prompts[index // self.request.n]
        self._echoed.add(index)
        text = prompt if isinstance(prompt, str) else None
        if self.request.body.get("logprobs") is None:
            return generator.echo(text, index=index)
        return generator.echo(text, index=index, **_prompt_logprobs(step))


def _failed(step: object) -> bool:
    reason = getattr(step, "finish_reason", None) or ""
    return reason.startswith("error") or getattr(step, "err_msg", None) is not None


def _raise_if_failed(step: Any) -> None:
    if _failed(step):
        message = getattr(step, "err_msg", None) or (step.finish_reason or "").partition(": ")[2]
        raise UpstreamError(message or "unknown error")


def _engine_data(step: object, key: str) -> list[Any]:
    data = getattr(step, "engine_data", None)
    return (data.get(key) if isinstance(data, Mapping) else None) or []


def _prompt_logprobs(step: object) -> dict[str, Any]:
    """The arguments of `echo`, from SGLang's entries of `[logprob, id, text]`."""
    if not (entries := _engine_data(step, "input_token_logprobs")):
        raise ValueError(
            'echo with logprobs needs engine_data["input_token_logprobs"] on the first step of '
            "each choice"
        )
    arguments: dict[str, Any] = {
        "logprobs": [math.nan if entry[0] is None else entry[0] for entry in entries]
    }
    rows = [row or [] for row in _engine_data(step, "input_top_logprobs")]
    if width := max(map(len, rows), default=0):
        rows = [[*row, *[(-math.inf, -1)] * (width - len(row))] for row in rows]
        arguments["top_ids"] = [[entry[1] for entry in row] for row in rows]
        arguments["top_logprobs"] = [
            [-math.inf if entry[0] is None else entry[0] for entry in row] for row in rows
        ]
    return arguments
