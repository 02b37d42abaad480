"""Checking a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire import _native
from tokenwire._calls.request import Request, check_api
from tokenwire._calls.request_fields import (
    OBJECT,
    Body,
    invalid,
    named,
    optional,
    required,
    whole_numbers,
)
from tokenwire._calls.request_options import CONSTRAINT_FIELDS, MAX_TOKENS, SAMPLING_FIELDS
from tokenwire._types.apis import WrittenApi
from tokenwire._types.errors import InvalidRequestError, LimitExceededError
from tokenwire._types.limits import Limits
from tokenwire._types.options import RANGES
from tokenwire.protocol import SamplingOptions

DEFAULT_LIMITS = Limits()


def parse_request(
    body: bytes | bytearray | memoryview | str | Mapping[str, Any],
    *,
    api: WrittenApi = "chat",
    limits: Limits | None = None,
    max_logprobs: int = 20,
) -> Request:
    """Reads and checks a client's request.

    A Messages or Responses request becomes a chat request that remembers its `client_api`.

    Args:
        body: The request's JSON, as bytes or text, or already decoded.
        api: The API that the client spoke.
        limits: The bounds on the request. The default is `Limits()`.
        max_logprobs: The most alternatives that the request may ask for at each token.

    Raises:
        InvalidRequestError: Something is wrong with the request, or it exceeds a limit. The
            exception has the status and the body to refuse it with.
        ValueError: `api` is unknown, or `max_logprobs` is negative.
    """
    check_api(api)
    if limits is None:
        limits = DEFAULT_LIMITS
    elif not isinstance(limits, Limits):
        raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
    if type(max_logprobs) is bool or not isinstance(max_logprobs, int):
        raise TypeError(f"max_logprobs must be an int, not {type(max_logprobs).__name__}")
    if max_logprobs < 0:
        raise ValueError(f"max_logprobs must not be negative: {max_logprobs}")
    # Asking whether something is a `Mapping` is slow, so the usual bytes are ruled out first.
    given: Any = body
    if type(body) is not bytes or len(body) > limits.request_bytes:
        given = dict(body) if isinstance(body, Mapping) else _sized(body, limits)
    if api == "completions":
        fields = given if isinstance(given, dict) else load_object(given, limits)
        # What is past a limit is refused first, since checking each item of a long list is slow.
        _check_choices(fields, api, limits)
        model = named(fields, "model")
        request = Request(api, model, None, None, _stream(fields), fields, limits, max_logprobs)
        _check_options(request, fields)
        request.prompt = _prompt(fields)
        return request
    try:
        conversation = _native.Conversation(given, api, limits)
    except InvalidRequestError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"the request's body is not JSON data: {error}") from None
    settings = conversation.settings()
    try:
        if "n" in settings or limits.choices < 1:
            _check_choices(settings, api, limits)
        request = Request._of(conversation, settings, _stream(settings), limits, max_logprobs)
        _check_options(request, settings)
    except InvalidRequestError as error:
        raise _renamed(error, conversation) from None
    return request


def _check_options(request: Request, settings: Body) -> None:
    if not (doubtful := doubtful_fields(settings)):
        return
    for name in FLAGS.intersection(doubtful):
        optional(settings, name, bool)
    if not STOPPING.isdisjoint(doubtful):
        request.stop_conditions()
    if not OUTPUT.isdisjoint(doubtful):
        request.output_options()
    if not SAMPLING.isdisjoint(doubtful):
        request.sampling_options()


def _renamed(error: InvalidRequestError, conversation: _native.Conversation) -> InvalidRequestError:
    """An error about the chat form, with its field named as the client wrote it."""
    if error.param is None or conversation.api == "chat":
        return error
    param = conversation.path_of(error.param) or error.param
    is_named = error.message.startswith(error.param)
    rest = error.message.removeprefix(error.param) if is_named else f": {error.message}"
    return InvalidRequestError(param + rest, param, code=error.code, status=error.status)


def too_large(limits: Limits) -> InvalidRequestError:
    message = f"the request is larger than {limits.request_bytes} bytes (request_bytes)"
    return InvalidRequestError(message, code="request_too_large", status=413)


def _sized(body: object, limits: Limits) -> bytes | bytearray | memoryview:
    if isinstance(body, str):
        body = body.encode("utf-8", "surrogatepass")
    if not isinstance(body, (bytes, bytearray, memoryview)):
        raise TypeError(f"body must be bytes, str or a dict, not {type(body).__name__}")
    if (body.nbytes if isinstance(body, memoryview) else len(body)) > limits.request_bytes:
        raise too_large(limits)
    return body


def load_object(body: bytes | bytearray | memoryview | str, limits: Limits) -> dict[str, Any]:
    data = _sized(body, limits)
    try:
        fields = _native.loads(data, limits)
    except (ValueError, LimitExceededError) as error:
        raise InvalidRequestError(f"the request's body cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequestError("the request's body must be a JSON object")
    return fields


def _check_choices(body: Body, api: str, limits: Limits) -> None:
    n = optional(body, "n", int) if "n" in body else None
    if n is None:
        n = 1
    elif n != 1:
        SamplingOptions(n=n).validate()
    choices = n * (1 if api != "completions" else _count_prompts(body.get("prompt")))
    if choices > limits.choices:
        message = f"the request asks for {choices} choices; at most {limits.choices} are allowed"
        raise InvalidRequestError(message, "n" if n > 1 else "prompt")


def _stream(body: Body) -> bool:
    stream = body.get("stream") is True or bool(optional(body, "stream", bool))
    options = body.get("stream_options")
    if options is not None and type(options) is not dict:
        options = optional(body, "stream_options", OBJECT)
    if options:
        if not stream:
            raise InvalidRequestError("stream_options needs stream to be true", "stream_options")
        for name in ("include_usage", "continuous_usage_stats"):
            if options.get(name, True) is not True:
                optional(options, name, bool, "stream_options.")
    return stream


def _count_prompts(prompt: object) -> int:
    """Judges by the first item alone, so that too many are refused before each is checked."""
    is_batch = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    return len(prompt) if is_batch else 1  # type: ignore[arg-type]


def _prompt(body: Body) -> Any:
    given = required(body, "prompt", Any)
    if _is_prompt(given):
        found = given
    elif not _is_prompt(found := whole_numbers(given, depth=2)):
        raise invalid("prompt", "a string, a list of token ids, or a list of either", given)
    if not found or (isinstance(found, list) and ("" in found or [] in found)):
        raise InvalidRequestError("a prompt must not be empty", "prompt")
    return found


def _is_prompt(value: object) -> bool:
    if not isinstance(value, list):
        return isinstance(value, str)
    return (
        _is_ids(value) or all(isinstance(each, str) for each in value) or all(map(_is_ids, value))
    )


def _is_ids(value: object) -> bool:
    return isinstance(value, list) and all(type(id) is int and 0 <= id < 1 << 32 for id in value)


_KEEPING = ("include_stop_str_in_output", "no_stop_trim")
# The fields that each check reads from a body that has none of them. A test holds these complete.
STOPPING = frozenset(
    ("max_tokens", "max_completion_tokens", "min_tokens", "thinking_token_budget", "nvext")
) | {"stop", "stop_token_ids", "ignore_eos", *_KEEPING}
OUTPUT = frozenset(
    ("logprobs", "top_logprobs", "prompt_logprobs", "skip_special_tokens", "nvext")
) | {"return_token_ids", "return_tokens_as_token_ids", *_KEEPING}
FLAGS = frozenset(("echo", "parallel_tool_calls", "include_reasoning"))
SAMPLING = CONSTRAINT_FIELDS | {*SAMPLING_FIELDS, *_KEEPING, "logit_bias", "nvext"}

_CHECKED = STOPPING | OUTPUT | FLAGS | SAMPLING

# The types and the range within which a field is right whatever the others are. That leaves out
# `best_of`, which depends on `n`.
SAFE_VALUES: dict[str, tuple[tuple[type, ...], float, float]] = {
    name: ((SAMPLING_FIELDS[name], int), *RANGES[name]) for name in RANGES if name != "best_of"
} | {
    "max_tokens": ((int,), 1, MAX_TOKENS),
    "max_completion_tokens": ((int,), 1, MAX_TOKENS),
    "ignore_eos": ((bool,), False, True),
}
_NEVER_SAFE = ((), 0, 0)


def doubtful_fields(body: Body) -> list[str]:
    """The options in `body` that only their check can judge. Most bodies have none.

    A check is skipped only if each field that it reads is missing, null, or a number that no other
    field can make wrong. The rest is left to the check, which names the fault.
    """
    doubtful = []
    for name in _CHECKED.intersection(body):
        value = body[name]
        kinds, low, high = SAFE_VALUES.get(name, _NEVER_SAFE)
        if not (type(value) in kinds and low <= value <= high) and value is not None:
            doubtful.append(name)
    return doubtful
