"""Checking a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire import _native
from tokenwire._errors import InvalidRequestError, LimitExceededError
from tokenwire._limits import Limits
from tokenwire._request import inputs, source, translate
from tokenwire._request.fields import OBJECT, Body, named, optional
from tokenwire._request.request import Api, ClientApi, Request
from tokenwire._request.trail import QuietTrail
from tokenwire.protocol import SamplingOptions

DEFAULT_LIMITS = Limits()


def parse_request(
    body: bytes | bytearray | memoryview | str | Mapping[str, Any],
    *,
    api: ClientApi = "chat",
    limits: Limits | None = None,
    max_logprobs: int = 20,
) -> Request:
    """Reads a request. Whatever is wrong with it is an `InvalidRequestError`.

    A Messages or Responses request becomes a chat request that remembers its `client_api`.
    `max_logprobs` is the most alternatives that it may ask for at each token.
    """
    translate.check_api(api)
    if not isinstance(limits := DEFAULT_LIMITS if limits is None else limits, Limits):
        raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
    if not isinstance(max_logprobs, int) or isinstance(max_logprobs, bool):
        raise TypeError(f"max_logprobs must be an int, not {type(max_logprobs).__name__}")
    if max_logprobs < 0:
        raise ValueError(f"max_logprobs must not be negative: {max_logprobs}")
    fields = dict(body) if isinstance(body, Mapping) else load_object(body, limits)
    model = named(fields, "model")
    if api == "messages" or api == "responses":
        return _translated(*source.read(api, fields, QuietTrail("chat")), limits, max_logprobs)
    # What is past a limit is refused first, since checking each item of a long list is slow.
    _check_choices(fields, api, limits)
    request = Request(api, model, None, None, _stream(fields), fields, limits, max_logprobs)
    optional(fields, "echo", bool)
    request.stop_conditions()
    request.output_options()
    if api == "chat":
        request.messages = inputs.messages(fields)
    else:
        request.prompt = inputs.prompt(fields)
    inputs.check_tools(fields)
    request.sampling_options()
    return request


def _translated(
    chat: dict[str, Any], origin: source.Source, limits: Limits, max_logprobs: int
) -> Request:
    """The reader has checked the messages. The options are checked here, in their chat form."""
    model, messages, stream = chat["model"], chat["messages"], _stream(chat)
    request = Request(
        "chat", model, messages, None, stream, chat, limits, max_logprobs, _source=origin
    )
    try:
        request.stop_conditions()
        request.output_options()
        inputs.check_tools(chat)
        request.sampling_options()
    except InvalidRequestError as error:
        raise origin.renamed(error) from None
    return request


def too_large(limits: Limits) -> InvalidRequestError:
    message = f"the request is larger than {limits.request_bytes} bytes (request_bytes)"
    return InvalidRequestError(message, code="request_too_large", status=413)


def load_object(body: bytes | bytearray | memoryview | str, limits: Limits) -> dict[str, Any]:
    if isinstance(body, str):
        body = body.encode("utf-8", "surrogatepass")
    if not isinstance(body, bytes | bytearray | memoryview):
        raise TypeError(f"body must be bytes, str or a dict, not {type(body).__name__}")
    if memoryview(body).nbytes > limits.request_bytes:
        raise too_large(limits)
    try:
        fields = _native.loads(body, limits)
    except (ValueError, LimitExceededError) as error:
        raise InvalidRequestError(f"the request's body cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequestError("the request's body must be a JSON object")
    return fields


def _check_choices(body: Body, api: Api, limits: Limits) -> None:
    n = optional(body, "n", int)
    SamplingOptions(n=n).validate()
    n = n or 1
    choices = n * (1 if api == "chat" else inputs.count_prompts(body.get("prompt")))
    if choices > limits.choices:
        message = f"the request asks for {choices} choices; at most {limits.choices} are allowed"
        raise InvalidRequestError(message, "n" if n > 1 else "prompt")


def _stream(body: Body) -> bool:
    stream = bool(optional(body, "stream", bool))
    options = optional(body, "stream_options", OBJECT) or {}
    if options and not stream:
        raise InvalidRequestError("stream_options needs stream to be true", "stream_options")
    for name in ("include_usage", "continuous_usage_stats"):
        optional(options, name, bool, "stream_options.")
    return stream
