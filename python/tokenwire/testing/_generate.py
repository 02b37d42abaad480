"""SGLang's `/generate`, answered by the mock engine."""

from __future__ import annotations

import uuid
from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._limits import Limits
from tokenwire._native import Detokenizer, StopMatcher, Vocabulary, dumps
from tokenwire._request import parse_request
from tokenwire._request.fields import OBJECT, optional
from tokenwire._request.parse import load_object
from tokenwire.asgi._failure import DONE, Failure
from tokenwire.protocol import BackendOutput, Prologue, StopConditions
from tokenwire.sglang import LogprobOptions, ResponseMetadata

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


class GenerateAnswer:
    """Frames as SGLang sends them: cumulative unless `incremental`, with an `index` in a batch."""

    between_frames = True

    def __init__(
        self, body: bytearray, vocabulary: Vocabulary, limits: Limits, incremental: bool
    ) -> None:
        fields = load_object(body, limits)
        source = "text" if fields.get("input_ids") is None else "input_ids"
        sampling = optional(fields, "sampling_params", OBJECT) or {}
        # `echo` only lets `max_tokens` be 0 here.
        translated = {"model": "mock", "prompt": fields.get(source), "echo": True}
        translated |= {ours: sampling.get(theirs) for ours, theirs in _SAMPLING.items()}
        translated["stream"] = fields.get("stream")
        if translated["max_tokens"] is None:
            translated["max_tokens"] = _DEFAULT_NEW_TOKENS
        try:
            self.request = parse_request(translated, api="completions", limits=limits)
        except InvalidRequestError as error:
            ours = error.param or ""
            theirs = source if ours == "prompt" else _SAMPLING.get(ours, ours)
            raise InvalidRequestError(error.message.replace(ours, theirs, 1), theirs) from None
        self.finished = False
        self._options = _logprob_options(fields)
        self._spell = bool(optional(fields, "return_text_in_logprobs", bool))
        self._id = optional(fields, "rid", str) or uuid.uuid4().hex
        self._vocabulary = vocabulary
        self._incremental = incremental and self.request.stream
        self._choices: list[_Choice] = []
        self._unfinished = self.request.n * len(self.request.prompts)
        self._batch = self._unfinished > 1 or self.request.prompts != [self.request.prompt]

    def push(self, item: Prologue | BackendOutput) -> bytes:
        if isinstance(item, Prologue):
            metadata = ResponseMetadata(self._id, item.input_token_ids or [], self._options)
            stop = self.request.stop_conditions()
            for _ in range(self.request.n):
                self._choices.append(_Choice(metadata, self._vocabulary, stop, self.request.limits))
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
            return DONE
        frames = [self._frame(choice) for choice in self._choices]
        return dumps(frames if self._batch else frames[0])

    def fail(self, failure: Failure) -> bytes:
        return failure.frames()

    def _frame(self, choice: _Choice) -> dict[str, Any]:
        ids = choice.ids[-1:] if self._incremental else choice.ids
        frame = choice.metadata.response(ids, len(choice.ids))
        frame["text"] = choice.pieces[-1] if self._incremental else "".join(choice.pieces)
        info = frame["meta_info"]
        # Unlike Dynamo's mocker, SGLang repeats the prompt's logprobs in every frame.
        info |= choice.metadata._input_logprobs()
        info |= {"finish_reason": choice.finish_reason, "cached_tokens": 0}
        if self._options.return_logprob:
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


def _logprob_options(fields: dict[str, Any]) -> LogprobOptions:
    hints = {"return_logprob": bool, "top_logprobs_num": int, "logprob_start_len": int}
    given = {name: optional(fields, name, hint) for name, hint in hints.items()}
    try:
        return LogprobOptions(**{name: value for name, value in given.items() if value is not None})
    except ValueError as error:
        raise InvalidRequestError(str(error), str(error).split()[0]) from None


class _Choice:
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
        self._stop_ids = stop.stop_token_ids or []
        self._min_tokens = stop.min_tokens or 0
        self._keep_stop = bool(stop.include_stop_str_in_output)
        self._text = Detokenizer(vocabulary, prompt=metadata.prompt_tokens)
        self._matcher = StopMatcher(stop.stop or [], include_stop=self._keep_stop, limits=limits)

    def advance(self, step: BackendOutput) -> None:
        self.ids += step.token_ids
        stop_ids = self._stop_ids if len(self.ids) > self._min_tokens else ()
        stop_id = next((token for token in step.token_ids if token in stop_ids), None)
        shown = step.token_ids if stop_id is None or self._keep_stop else []
        piece = self._matcher.push(self._text.push(shown))
        matched = self._matcher.matched or stop_id
        if matched is not None:
            self.finish_reason = {"type": "stop", "matched": matched}
        elif step.finish_reason:
            self.finish_reason = {"type": "length", "length": len(self.ids)}
        if self.finish_reason:
            piece += self._matcher.push(self._text.flush()) + self._matcher.flush()
        self.pieces.append(piece)
