"""The requests and streams of the APIs that take token ids and give token ids."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._native import SSEDecoder, StreamReader, VllmReader, dumps, loads
from tokenwire._types.errors import InvalidRequestError, MalformedStreamError
from tokenwire._types.limits import Limits
from tokenwire.protocol import BackendOutput

SAMPLING_FIELDS = (
    "temperature", "top_p", "top_k", "min_p", "logit_bias",
    "frequency_penalty", "presence_penalty", "repetition_penalty",
)  # fmt: skip


@dataclass(slots=True)
class Ask:
    """What one call of a server is to sample."""

    prompt: list[int]
    n: int
    max_tokens: int | None
    min_tokens: int
    scores_prompt: bool


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _shared_parameters(request: Request, ask: Ask) -> dict[str, Any]:
    """Stop strings stay here. The app finds them and hangs up, which makes the server abort."""
    sampling, stop = request.sampling_options(), request.stop_conditions()
    parameters = {name: getattr(sampling, name) for name in SAMPLING_FIELDS}
    parameters |= {"n": ask.n, "stop_token_ids": stop.stop_token_ids, "ignore_eos": stop.ignore_eos}
    if sampling.logit_bias:
        parameters["logit_bias"] = {str(id): bias for id, bias in sampling.logit_bias.items()}
    if sampling.top_p == 0:
        # Both servers refuse 0, which means the best token alone.
        parameters |= {"top_p": 1, "top_k": 1}
    return parameters


def _alternatives(request: Request, ask: Ask) -> int | None:
    output = request.output_options()
    if not ask.scores_prompt:
        return output.logprobs
    return max(output.logprobs or 0, output.prompt_logprobs or 0)


class Vllm:
    """vLLM's completions, with `return_token_ids`. An instance reads one stream."""

    path = "completions"
    own_fields = (
        "allowed_token_ids",
        "bad_words",
        "cache_salt",
        "priority",
        "thinking_token_budget",
    )

    @classmethod
    def body(cls, request: Request, ask: Ask, model: str) -> dict[str, Any]:
        sampling, settings = request.sampling_options(), request._settings()
        guide = {
            key: it for key, it in (sampling.guided_decoding or {}).items() if key != "backend"
        }
        if "structural_tag" in guide:
            guide["structural_tag"] = dumps(guide["structural_tag"]).decode()
        fields = _shared_parameters(request, ask) | {
            "model": model,
            "prompt": ask.prompt,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            "seed": sampling.seed,
            "min_tokens": ask.min_tokens or None,
            "logprobs": _alternatives(request, ask),
            # A stream has the prompt's logprobs only in its echo.
            "echo": ask.scores_prompt or None,
            "structured_outputs": guide or None,
        }
        fields |= {name: settings.get(name) for name in cls.own_fields}
        return _given(fields) | {"max_tokens": ask.max_tokens}

    def __init__(self, ask: Ask, limits: Limits) -> None:
        reader = VllmReader(ask.n == 1, limits)
        self.feed, self.flush = reader.feed, reader.flush


class Sglang:
    """SGLang's `/generate`. An instance reads one stream, cumulative or incremental."""

    path = "/generate"
    own_fields = ("return_routed_experts",)

    @classmethod
    def body(cls, request: Request, ask: Ask, model: str) -> dict[str, Any]:
        sampling, top = request.sampling_options(), _alternatives(request, ask)
        parameters = _shared_parameters(request, ask)
        parameters |= {"sampling_seed": sampling.seed, "min_new_tokens": ask.min_tokens or None}
        parameters |= (_constraint(*entry) for entry in (sampling.guided_decoding or {}).items())
        return {
            "input_ids": ask.prompt,
            # A null is no limit, while leaving it out means 128 tokens.
            "sampling_params": _given(parameters) | {"max_new_tokens": ask.max_tokens},
            "stream": True,
            "return_logprob": top is not None,
            "top_logprobs_num": top or 0,
            "logprob_start_len": 0 if ask.scores_prompt else -1,
        } | _given({name: request._settings().get(name) for name in cls.own_fields})

    def __init__(self, ask: Ask, limits: Limits) -> None:
        self._limits = limits
        self._reader = StreamReader(limits=limits)
        # Until a choice's second frame shows the mode, both modes read the same.
        self._events: SSEDecoder | None = SSEDecoder(limits=limits)
        self._opening = bytearray()
        self._counts: dict[object, int] = {}
        self._given = 0

    def feed(self, data: bytes) -> list[BackendOutput]:
        if self._events is None:
            return _without_text(self._reader.feed(data))
        self._opening += data
        if len(self._opening) > self._limits.response_bytes:
            raise MalformedStreamError("the stream does not go on")
        is_cumulative = self._mode(self._events, data)
        if is_cumulative is False:
            self._reader = StreamReader(cumulative=False, limits=self._limits)
            steps = self._reader.feed(self._opening)[self._given :]
        else:
            steps = self._reader.feed(data)
            self._given += len(steps)
        if is_cumulative is not None:
            self._events, self._opening = None, bytearray()
        return _without_text(steps)

    def _mode(self, events: SSEDecoder, data: bytes) -> bool | None:
        for event in events.feed(data):
            if event.data and event.data != "[DONE]":
                frame = loads(event.data.encode(), self._limits)
                count = frame.get("meta_info", {}).get("completion_tokens") or 0
                if 0 < self._counts.get(frame.get("index"), 0) < count:
                    return bool(len(frame.get("output_ids") or ()) >= count)
                self._counts[frame.get("index")] = count
        return None

    def flush(self) -> list[BackendOutput]:
        return _without_text(self._reader.flush())


def _without_text(steps: list[BackendOutput]) -> list[BackendOutput]:
    """The text is made from the ids, so a character may begin on one server and end on the next."""
    for step in steps:
        step.text = None
    return steps


def _constraint(kind: str, guide: Any) -> tuple[str, str]:
    """An entry of `guided_decoding` as SGLang's parameter, which is always a string."""
    if kind == "choice":
        return "regex", "(" + "|".join(map(re.escape, guide)) + ")"
    names = {"json": "json_schema", "regex": "regex", "grammar": "ebnf"}
    if kind not in (*names, "structural_tag"):
        param = f"structured_outputs.{kind}"
        raise InvalidRequestError(f"this server does not support {param}", param)
    return names.get(kind, kind), guide if isinstance(guide, str) else dumps(guide).decode()


TOKEN_APIS: dict[str, type[Vllm | Sglang]] = {"completions": Vllm, "sglang": Sglang}
