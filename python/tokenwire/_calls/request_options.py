"""From a request's fields to the three option classes, with its guided-decoding constraint."""

from __future__ import annotations

from typing import Any

from tokenwire import _native
from tokenwire._calls.request_fields import (
    OBJECT,
    STRINGS,
    TOKEN_IDS,
    Body,
    bounded,
    invalid,
    nvext,
    optional,
    required,
)
from tokenwire._types.codec import U32
from tokenwire._types.errors import InvalidRequestError, LimitExceededError
from tokenwire._types.limits import Limits
from tokenwire.protocol import OutputOptions, SamplingOptions, StopConditions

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
    "allowed_token_ids": TOKEN_IDS,
    "bad_words": STRINGS,
}


def sampling_options(body: Body, forced_schema: dict[str, Any] | None = None) -> SamplingOptions:
    values = {
        name: optional(body, name, hint) for name, hint in SAMPLING_FIELDS.items() if name in body
    }
    options = SamplingOptions(
        **values,
        include_stop_str_in_output=_keeps_stop(body),
        guided_decoding=guided_decoding(body, forced_schema),
        logit_bias=_logit_bias(body),
    )
    options.validate()
    if options.top_k == 0:
        options.top_k = -1
    if nvext(body, "greed_sampling", bool):
        # Not `force_greedy`: penalties change which token is best, so they stay.
        options.temperature, options.top_p = 0.0, None
    return options


def _keeps_stop(body: Body) -> bool | None:
    """vLLM and SGLang have two names for one option, and each of the three classes holds it."""
    vllm: bool | None = optional(body, "include_stop_str_in_output", bool)
    sglang: bool | None = optional(body, "no_stop_trim", bool)
    return vllm if sglang is None else vllm or sglang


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
        include_stop_str_in_output=_keeps_stop(body),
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
        no_stop_trim=_keeps_stop(body),
    )


_KINDS = {"json": OBJECT | str, "regex": str, "choice": list[str], "grammar": str}
# The top-level fields of Dynamo and older vLLM, then those of SGLang.
_FIELDS = {f"guided_{kind}": kind for kind in _KINDS} | {
    "json_schema": "json",
    "regex": "regex",
    "ebnf": "grammar",
}
_MODIFIER_FIELDS = {
    "guided_decoding_backend": "backend",
    "guided_whitespace_pattern": "whitespace_pattern",
}
_STRUCTURED_MODIFIERS = {
    "whitespace_pattern": str,
    "disable_any_whitespace": bool,
    "disable_additional_properties": bool,
}
_STRUCTURED_KEYS = (*_KINDS, "json_object", "structural_tag", *_STRUCTURED_MODIFIERS)
# A body with none of these has no constraint.
CONSTRAINT_FIELDS = frozenset(
    (
        *_FIELDS,
        *_MODIFIER_FIELDS,
        "structured_outputs",
        "response_format",
    )
)
_STRUCTURED = "structured_outputs."
_FORMATS = ("text", "json_object", "json_schema", "structural_tag")

Constraint = dict[str, Any]


def guided_decoding(body: Body, forced_schema: dict[str, Any] | None) -> Constraint | None:
    """The request's one constraint with its modifiers. Two that differ are refused."""
    if forced_schema is None and CONSTRAINT_FIELDS.isdisjoint(body):
        return None
    structured = optional(body, "structured_outputs", OBJECT) or {}
    given = {
        name: {kind: optional(body, name, _KINDS[kind])}
        for name, kind in _FIELDS.items()
        if body.get(name) is not None
    }
    given |= _structured_outputs(structured)
    formatted = _response_format(body)
    if forced_schema is not None:
        # Such an answer is only calls, so it has no content for a `response_format` to shape.
        given["tool_choice"] = {"json": forced_schema}
    elif formatted:
        # Clients often send JSON mode beside a schema, which is the stricter of the two.
        implied = formatted == _any_object() and any("json" in each for each in given.values())
        if not implied:
            given["response_format"] = formatted
    modifiers = {key: optional(body, name, str) for name, key in _MODIFIER_FIELDS.items()}
    for key, hint in _STRUCTURED_MODIFIERS.items():
        if (value := optional(structured, key, hint, _STRUCTURED)) not in (None, False):
            modifiers[key] = value
    if not given:
        return None
    (first, constraint), *others = given.items()
    for name, other in others:
        if other != constraint:
            raise InvalidRequestError(f"give only one of {first} and {name}", name)
    return constraint | {key: value for key, value in modifiers.items() if value is not None}


def _any_object() -> Constraint:
    return {"json": {"type": "object"}}


def _structured_outputs(structured: Body) -> dict[str, Constraint]:
    """The constraints in vLLM's `structured_outputs`, by the name of their field."""
    for key, value in structured.items():
        # vLLM's own class serializes its private state under names that start with "_".
        if key not in _STRUCTURED_KEYS and value is not None and not str(key).startswith("_"):
            raise invalid("structured_outputs", f"made of {', '.join(_STRUCTURED_KEYS[:6])}", key)
    given = {
        _STRUCTURED + kind: {kind: optional(structured, kind, hint, _STRUCTURED)}
        for kind, hint in _KINDS.items()
        if structured.get(kind) is not None
    }
    if optional(structured, "json_object", bool, _STRUCTURED):
        given[_STRUCTURED + "json_object"] = _any_object()
    if (tag := optional(structured, "structural_tag", OBJECT | str, _STRUCTURED)) is not None:
        given[_STRUCTURED + "structural_tag"] = {"structural_tag": _structural_tag(tag)}
    return given


def _structural_tag(tag: Constraint | str) -> Any:
    """vLLM takes the tag as JSON text, and Dynamo's engines as the object itself."""
    try:
        read = _native.loads(tag.encode(), None) if isinstance(tag, str) else tag
    except (ValueError, LimitExceededError):
        read = None
    if not isinstance(read, dict):
        raise invalid(_STRUCTURED + "structural_tag", "a JSON object", tag)
    return read


def _response_format(body: Body) -> Constraint:
    wanted = optional(body, "response_format", OBJECT)
    kind = "text" if wanted is None else required(wanted, "type", str, "response_format.")
    if kind not in _FORMATS:
        raise invalid("response_format.type", f"one of {', '.join(_FORMATS)}", kind)
    if kind == "structural_tag":
        return {kind: wanted}
    if kind == "text":
        return {}
    # SGLang and llama.cpp also take the schema right beside the type.
    schema = optional(wanted, "schema", OBJECT, "response_format.")
    if schema is not None and not wanted.get("json_schema"):
        return {"json": schema}
    if kind == "json_object":
        return _any_object()
    named = required(wanted, "json_schema", OBJECT, "response_format.")
    return {"json": optional(named, "schema", OBJECT, "response_format.json_schema.") or {}}
