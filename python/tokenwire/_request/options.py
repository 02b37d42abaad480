"""From a request's fields to the three option classes."""

from __future__ import annotations

from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._limits import Limits
from tokenwire._request.fields import OBJECT, Body, bounded, invalid, nvext, optional, required
from tokenwire.protocol import OutputOptions, SamplingOptions, StopConditions
from tokenwire.protocol._codec import U32

_MAX_TOKENS = 2**32 - 1

_SAMPLING_FIELDS = {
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
}
_GUIDES = {"json": OBJECT | str, "regex": str, "choice": list[str], "grammar": str}
_FORMATS = ("text", "json_object", "json_schema", "structural_tag")
_GUIDE_MODIFIERS = {
    "backend": "guided_decoding_backend",
    "whitespace_pattern": "guided_whitespace_pattern",
}


def sampling_options(body: Body) -> SamplingOptions:
    values = {name: optional(body, name, hint) for name, hint in _SAMPLING_FIELDS.items()}
    options = SamplingOptions(**values, guided_decoding=_guided_decoding(body))
    options.validate()
    if options.top_k == 0:
        options.top_k = -1
    if nvext(body, "greed_sampling", bool):
        # Not `force_greedy`: penalties change which token is best, so they stay.
        options.temperature, options.top_p = 0.0, None
    return options


def _guided_decoding(body: Body) -> dict[str, Any] | None:
    guides = {
        kind: guide
        for kind, hint in _GUIDES.items()
        if (guide := optional(body, f"guided_{kind}", hint)) is not None
    }
    if len(guides) > 1:
        names = [f"guided_{kind}" for kind in guides]
        raise InvalidRequestError(f"give only one of {' and '.join(names)}", names[1])
    formatted = _response_format(body)
    guides = guides or formatted
    for key, name in _GUIDE_MODIFIERS.items():
        if (modifier := optional(body, name, str)) is not None and guides:
            guides[key] = modifier
    return guides or None


def _response_format(body: Body) -> dict[str, Any]:
    wanted = optional(body, "response_format", OBJECT)
    kind = "text" if wanted is None else required(wanted, "type", str, "response_format.")
    if kind not in _FORMATS:
        raise invalid("response_format.type", f"one of {', '.join(_FORMATS)}", kind)
    if kind == "structural_tag":
        return {kind: wanted}
    if kind == "json_schema":
        named = required(wanted, "json_schema", OBJECT, "response_format.")
        return {"json": optional(named, "schema", OBJECT, "response_format.json_schema.") or {}}
    return {"json": {"type": "object"}} if kind == "json_object" else {}


def stop_conditions(body: Body, echo: bool, limits: Limits) -> StopConditions:
    fewest = 0 if echo else 1
    max_tokens = bounded(body, "max_tokens", fewest, _MAX_TOKENS)
    if (newer := bounded(body, "max_completion_tokens", fewest, _MAX_TOKENS)) is not None:
        max_tokens = newer
    strings, ids = _stops(body.get("stop"), limits)
    ids += optional(body, "stop_token_ids", list[U32]) or []
    if len(ids) > limits.stops:
        raise InvalidRequestError(f"at most {limits.stops} stop ids are allowed", "stop_token_ids")
    return StopConditions(
        max_tokens=max_tokens,
        min_tokens=bounded(
            body, "min_tokens", 0, _MAX_TOKENS if max_tokens is None else max_tokens
        ),
        stop=strings or None,
        ignore_eos=optional(body, "ignore_eos", bool),
        include_stop_str_in_output=optional(body, "include_stop_str_in_output", bool),
        stop_token_ids=ids or None,
        max_thinking_tokens=nvext(body, "max_thinking_tokens", U32),
    )


def _stops(stop: Any, limits: Limits) -> tuple[list[str], list[int]]:
    stops = [] if stop is None else list(stop) if isinstance(stop, list | tuple) else [stop]
    if len(stops) > limits.stops:
        raise InvalidRequestError(f"at most {limits.stops} stops are allowed", "stop")
    if stops != [stop] and all(type(each) is int and 0 <= each <= _MAX_TOKENS for each in stops):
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
    else:
        logprobs = bounded(body, "logprobs", 0, most)
    prompt_logprobs = bounded(body, "prompt_logprobs", 0, most)
    if echo and logprobs is not None and prompt_logprobs is None:
        prompt_logprobs = max(logprobs, 1)
    return OutputOptions(
        logprobs=logprobs,
        prompt_logprobs=prompt_logprobs,
        skip_special_tokens=optional(body, "skip_special_tokens", bool),
        formatted_prompt="formatted_prompt" in (nvext(body, "annotations", list[str]) or ())
        or None,
        return_token_ids=optional(body, "return_token_ids", bool),
        return_tokens_as_token_ids=optional(body, "return_tokens_as_token_ids", bool),
        no_stop_trim=optional(body, "no_stop_trim", bool),
    )
