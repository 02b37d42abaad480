"""From a request's fields to the three option classes."""

from __future__ import annotations

from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._limits import Limits
from tokenwire._request.fields import STRINGS, TOKEN_IDS, Body, bounded, invalid, nvext, optional
from tokenwire._request.guides import guided_decoding
from tokenwire.protocol import OutputOptions, SamplingOptions, StopConditions
from tokenwire.protocol._codec import U32

MAX_TOKENS = 2**32 - 1
_BIASES = dict[U32, float]

SAMPLING_FIELDS = {
    "n": int,
    "best_of": int,
    "presence_penalty": float,
    "frequency_penalty": float,
    "repetition_penalty": float,
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "min_p": float,
    "use_beam_search": bool,
    "length_penalty": float,
    "seed": int,
    "include_stop_str_in_output": bool,
    "allowed_token_ids": TOKEN_IDS,
    "bad_words": STRINGS,
}


def sampling_options(body: Body, forced_schema: dict[str, Any] | None = None) -> SamplingOptions:
    values = {
        name: optional(body, name, hint) for name, hint in SAMPLING_FIELDS.items() if name in body
    }
    options = SamplingOptions(
        **values, guided_decoding=guided_decoding(body, forced_schema), logit_bias=_logit_bias(body)
    )
    options.validate()
    if options.top_k == 0:
        options.top_k = -1
    if nvext(body, "greed_sampling", bool):
        # Not `force_greedy`: penalties change which token is best, so they stay.
        options.temperature, options.top_p = 0.0, None
    return options


def _logit_bias(body: Body) -> dict[int, float] | None:
    biases: dict[int, float] = optional(body, "logit_bias", _BIASES) or {}
    for bias in biases.values():
        if not -100 <= bias <= 100:
            raise invalid("logit_bias", "made of values from -100 to 100", bias)
    return biases or None


def stop_conditions(body: Body, echo: bool, limits: Limits) -> StopConditions:
    fewest = 0 if echo else 1
    max_tokens = bounded(body, "max_tokens", fewest, MAX_TOKENS)
    if (newer := bounded(body, "max_completion_tokens", fewest, MAX_TOKENS)) is not None:
        max_tokens = newer
    strings, ids = _stops(body.get("stop"), limits)
    more = body.get("stop_token_ids")
    if isinstance(more, list | tuple) and len(ids) + len(more) > limits.stops:
        raise InvalidRequestError(f"at most {limits.stops} stop ids are allowed", "stop_token_ids")
    ids += optional(body, "stop_token_ids", TOKEN_IDS) or []
    return StopConditions(
        max_tokens=max_tokens,
        min_tokens=bounded(body, "min_tokens", 0, MAX_TOKENS if max_tokens is None else max_tokens),
        stop=strings or None,
        ignore_eos=optional(body, "ignore_eos", bool),
        include_stop_str_in_output=optional(body, "include_stop_str_in_output", bool),
        stop_token_ids=ids or None,
        max_thinking_tokens=_max_thinking_tokens(body),
    )


def _max_thinking_tokens(body: Body) -> int | None:
    """The lower of Dynamo's budget and vLLM's, for which -1 means no limit."""
    dynamo: int | None = nvext(body, "max_thinking_tokens", U32)
    vllm = bounded(body, "thinking_token_budget", -1, MAX_TOKENS)
    if vllm is None or vllm == -1:
        return dynamo
    return vllm if dynamo is None else min(dynamo, vllm)


def _stops(stop: Any, limits: Limits) -> tuple[list[str], list[int]]:
    if stop is None:
        return [], []
    stops = list(stop) if isinstance(stop, list | tuple) else [stop]
    if len(stops) > limits.stops:
        raise InvalidRequestError(f"at most {limits.stops} stops are allowed", "stop")
    if stops != [stop] and all(type(each) is int and 0 <= each <= MAX_TOKENS for each in stops):
        return [], stops
    if not all(isinstance(each, str) for each in stops):
        raise invalid("stop", "a string, a list of strings or a list of token ids", stop)
    if "" in stops:
        raise InvalidRequestError("a stop string must not be empty", "stop")
    if sum(len(each.encode("utf-8", "surrogatepass")) for each in stops) > limits.stop_bytes:
        raise InvalidRequestError(f"stops must total at most {limits.stop_bytes} bytes", "stop")
    return stops, []


def output_options(body: Body, api: str, echo: bool, most: int) -> OutputOptions:
    """`most` is the largest number of alternatives that a token may be asked to have."""
    if api == "chat":
        top = bounded(body, "top_logprobs", 0, most)
        logprobs = (1 if top is None else top) if optional(body, "logprobs", bool) else None
        if top and logprobs is None:
            raise InvalidRequestError("top_logprobs needs logprobs to be true", "top_logprobs")
    else:
        logprobs = bounded(body, "logprobs", 0, most)
    prompt_logprobs = bounded(body, "prompt_logprobs", 0, most)
    if echo and logprobs is not None and prompt_logprobs is None:
        prompt_logprobs = max(logprobs, 1)
    return OutputOptions(
        logprobs=logprobs,
        prompt_logprobs=prompt_logprobs,
        skip_special_tokens=optional(body, "skip_special_tokens", bool),
        formatted_prompt="formatted_prompt" in (nvext(body, "annotations", STRINGS) or ()) or None,
        return_token_ids=optional(body, "return_token_ids", bool),
        return_tokens_as_token_ids=optional(body, "return_tokens_as_token_ids", bool),
        no_stop_trim=optional(body, "no_stop_trim", bool),
    )
