"""Answers SGLang's `/generate` with the mock engine."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from tokenwire._calls.engine import Engine
from tokenwire._calls.request import Request
from tokenwire._calls.request_fields import OBJECT, checked, optional
from tokenwire._calls.request_parsing import load_object, parse_request
from tokenwire._native import DeltaAggregator, DeltaGenerator, Vocabulary, dumps
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire._types.responses import CompletionUsage
from tokenwire.asgi._bill import Tally
from tokenwire.asgi._client_api import END_OF_CHUNKS, KEEP_ALIVE_COMMENT, error_chunk
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.protocol import BackendOutput, Prologue, StopConditions
from tokenwire.sglang import LogprobOptions, ResponseMetadata
from tokenwire.testing._mock import check_prompt_logprobs

# OpenAI's name for each of SGLang's sampling parameters that the mock follows.
_SAMPLING = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "seed": "sampling_seed",
    "include_stop_str_in_output": "no_stop_trim",
    "n": "n",
    "stop": "stop",
    "stop_token_ids": "stop_token_ids",
}
_DEFAULT_NEW_TOKENS = 128
# Where the body of a batch keeps the request of each prompt, for `BatchEngine`.
_PARTS = "parts"


class GenerateAnswer:
    """Frames as SGLang sends them: cumulative unless `incremental`, with an `index` in a batch."""

    may_be_complete = False
    stopped: StoppedChoices | None = None

    def __init__(
        self, body: bytes, vocabulary: Vocabulary, limits: Limits, incremental: bool
    ) -> None:
        fields = load_object(body, limits)
        sampling = fields.get("sampling_params")
        self.request = _request(fields, {} if isinstance(sampling, list) else sampling, limits)
        prompts = self.request.prompts
        batch = len(prompts) if prompts != [self.request.prompt] else None
        self._parts = [self.request] * len(prompts)
        if isinstance(sampling, list):
            self._parts = [
                _request(fields | {_source(fields): prompt}, own, limits)
                for prompt, own in zip(
                    prompts, _per_prompt(fields, "sampling_params", OBJECT, batch), strict=True
                )
            ]
            if len({part.n for part in self._parts}) > 1:
                raise InvalidRequestError("n must be the same for every prompt", "n")
            self.request = _request(fields, {"n": self._parts[0].n}, limits)
            self.request.body[_PARTS] = self._parts
        self.finished = False
        self.headers: Mapping[str, str] = {}
        self._options = _logprob_options(fields, batch)
        self._spell = bool(optional(fields, "return_text_in_logprobs", bool))
        self._ids = _request_ids(fields, batch)
        self._vocabulary = vocabulary
        self._incremental = incremental and self.request.stream
        self._choices: list[_Choice] = []
        self._prompt_logprobs = 0
        self._unfinished = self.request.n * len(prompts)
        self._batch = self._unfinished > 1 or batch is not None

    def push(self, item: Prologue | BackendOutput) -> bytes:
        if isinstance(item, Prologue):
            self._add_prompt(item.input_token_ids or [])
            return b""
        choice = self._choices[item.index or 0]
        if choice.finish_reason:
            return b""
        choice.advance(item)
        self._unfinished -= bool(choice.finish_reason)
        self.finished = not self._unfinished
        if not self.request.stream:
            return b""
        frame = self._frame(choice) | ({"index": item.index} if self._batch else {})
        return b"data: %b\n\n" % dumps(frame)

    def close(self) -> bytes:
        if self.request.stream:
            return END_OF_CHUNKS
        frames = [self._frame(choice) for choice in self._choices]
        return dumps(frames if self._batch else frames[0])

    def fail(self, failure: Failure) -> bytes:
        return error_chunk(failure)

    def keep_alive(self) -> bytes:
        return KEEP_ALIVE_COMMENT

    def tally(self) -> Tally:
        prompts = sum(len(it.metadata.prompt_tokens) for it in self._choices[:: self.request.n])
        sampled = sum(len(choice.ids) for choice in self._choices)
        return Tally(CompletionUsage(prompts, sampled, prompts + sampled))

    def _add_prompt(self, ids: list[int]) -> None:
        number = len(self._choices) // self.request.n
        request, options = self._parts[number], self._options[number]
        if options.return_logprob and options.logprob_start_len >= 0:
            scored = max(len(ids) - options.logprob_start_len, 0)
            self._prompt_logprobs += scored * request.n * (options.top_logprobs_num + 1)
            check_prompt_logprobs(self._prompt_logprobs, request, "logprob_start_len")
        metadata = ResponseMetadata(self._ids[number], ids, options)
        stop = request.stop_conditions()
        for _ in range(request.n):
            self._choices.append(_Choice(metadata, self._vocabulary, stop, request.limits))

    def _frame(self, choice: _Choice) -> dict[str, Any]:
        ids = choice.ids[-1:] if self._incremental else choice.ids
        frame = choice.metadata.response(ids, len(choice.ids))
        frame["text"] = choice.pieces[-1] if self._incremental else "".join(choice.pieces)
        info = frame["meta_info"]
        # Unlike Dynamo's mocker, SGLang repeats the prompt's logprobs in every frame.
        info |= choice.metadata._input_logprobs()
        info |= {"finish_reason": choice.finish_reason, "cached_tokens": 0}
        if choice.metadata.options.return_logprob:
            info["output_token_logprobs_length"] = len(choice.ids)
        if self._spell:
            for side in ("input", "output"):
                rows = [info.get(f"{side}_token_logprobs"), *info.get(f"{side}_top_logprobs", ())]
                for entry in (entry for row in rows for entry in row or ()):
                    entry[2] = self._token_text(entry[1])
        return frame

    def _token_text(self, token: int) -> str:
        known = token < len(self._vocabulary)
        return self._vocabulary.token_bytes(token).decode("utf-8", "replace") if known else ""


class BatchEngine:
    """Runs a batch whose prompts have sampling parameters of their own as one request each."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def generate(self, request: Request) -> AsyncIterator[Any]:
        parts = request.body.get(_PARTS)
        return self._in_turns(parts) if parts else self._engine.generate(request)

    async def _in_turns(self, parts: list[Request]) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            running: dict[int, Any] = dict(enumerate(map(self._engine.generate, parts)))
            for items in running.values():
                stack.push_async_callback(items.aclose)
            while running:
                for number, items in list(running.items()):
                    if (item := await anext(items, None)) is None:
                        del running[number]
                        continue
                    if isinstance(item, BackendOutput):
                        item.index = number * parts[number].n + (item.index or 0)
                    yield item


def _source(fields: dict[str, Any]) -> str:
    return "text" if fields.get("input_ids") is None else "input_ids"


def _request(fields: dict[str, Any], sampling: Any, limits: Limits) -> Request:
    """The completions request that means the same."""
    sampling = {} if sampling is None else checked(sampling, OBJECT, "sampling_params")
    # A null is no limit; only an absent value has the default.
    sampling = {"max_new_tokens": _DEFAULT_NEW_TOKENS} | sampling
    # `echo` only lets `max_tokens` be 0 here.
    translated = {"model": "mock", "prompt": fields.get(_source(fields)), "echo": True}
    translated |= {ours: sampling.get(theirs) for ours, theirs in _SAMPLING.items()}
    translated["stream"] = fields.get("stream")
    try:
        return parse_request(translated, api="completions", limits=limits)
    except InvalidRequestError as error:
        ours = error.param or ""
        theirs = _source(fields) if ours == "prompt" else _SAMPLING.get(ours, ours)
        raise InvalidRequestError(error.message.replace(ours, theirs, 1), theirs) from None


def _per_prompt(fields: dict[str, Any], name: str, hint: Any, batch: int | None) -> list[Any]:
    """A field's value for each prompt. In a batch of that size, it may be a list of them."""
    values = fields.get(name)
    if batch is None or not isinstance(values, list):
        return [optional(fields, name, hint)] * (batch or 1)
    if len(values) != batch:
        message = f"{name} must have one value for each of the {batch} prompts, not {len(values)}"
        raise InvalidRequestError(message, name)
    return [checked(value, hint, f"{name}[{number}]") for number, value in enumerate(values)]


def _request_ids(fields: dict[str, Any], batch: int | None) -> list[str]:
    ids = _per_prompt(fields, "rid", str, batch)
    if batch and isinstance(fields.get("rid"), str):
        return [f"{id}_{number}" for number, id in enumerate(ids)]
    return [id or uuid.uuid4().hex for id in ids]


def _logprob_options(fields: dict[str, Any], batch: int | None) -> list[LogprobOptions]:
    hints = {"return_logprob": bool, "top_logprobs_num": int, "logprob_start_len": int}
    columns = [_per_prompt(fields, name, hint, batch) for name, hint in hints.items()]
    given = [
        {name: value for name, value in zip(hints, row, strict=True) if value is not None}
        for row in zip(*columns, strict=True)
    ]
    try:
        return [LogprobOptions(**each) for each in given]
    except ValueError as error:
        raise InvalidRequestError(str(error), str(error).split()[0]) from None


class _Choice:
    """One choice's ids and text. A `DeltaGenerator` detokenizes them and finds stop strings."""

    def __init__(
        self,
        metadata: ResponseMetadata,
        vocabulary: Vocabulary,
        stop: StopConditions,
        limits: Limits,
    ) -> None:
        self.metadata = metadata
        self.ids: list[int] = []
        self.pieces: list[str] = []
        self.finish_reason: dict[str, Any] | None = None
        self._stop = stop
        self._reader = DeltaAggregator(limits=limits)
        self._generator = DeltaGenerator(
            "mock",
            api="completions",
            vocabulary=vocabulary,
            prompt=metadata.prompt_tokens,
            stop=replace(stop, max_tokens=None, min_tokens=None, stop_token_ids=None),
            limits=limits,
        )

    def advance(self, step: BackendOutput) -> None:
        self.ids += step.token_ids
        if (stop_id := self._stop_id(step)) is not None:
            shown = step.token_ids if self._stop.include_stop_str_in_output else []
            step = BackendOutput(shown, finish_reason="stop", stop_reason=stop_id)
        frames = self._generator.step(
            step.token_ids, finish_reason=step.finish_reason, stop_reason=step.stop_reason
        )
        self.pieces.append("".join(delta.content or "" for delta in self._reader.deltas(frames)))
        status = self._generator.status()
        if status.finish_reason == "stop":
            self.finish_reason = {"type": "stop", "matched": status.stop_reason}
        elif status.finish_reason:
            self.finish_reason = {"type": "length", "length": len(self.ids)}

    def _stop_id(self, step: BackendOutput) -> int | None:
        """SGLang's minimum holds off only stop ids, where the generator's holds off strings too."""
        if len(self.ids) <= (self._stop.min_tokens or 0):
            return None
        return next((id for id in step.token_ids if id in (self._stop.stop_token_ids or ())), None)
