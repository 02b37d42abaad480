"""Checking a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire import _native
from tokenwire._errors import InvalidRequestError, LimitExceededError
from tokenwire._limits import Limits
from tokenwire._request import inputs, source, translate, triage
from tokenwire._request.fields import OBJECT, Body, named, optional
from tokenwire._request.request import Api, ClientApi, Request
from tokenwire._request.trail import QuietTrail
from tokenwire.protocol import SamplingOptions

DEFAULT_LIMITS = Limits()
_BYTES = (bytes, bytearray)


def parse_request(
    body: bytes | bytearray | memoryview | str | Mapping[str, Any],
    *,
    api: ClientApi = "chat",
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
    translate.check_api(api)
    if limits is None:
        limits = DEFAULT_LIMITS
    elif not isinstance(limits, Limits):
        raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
    if not isinstance(max_logprobs, int) or isinstance(max_logprobs, bool):
        raise TypeError(f"max_logprobs must be an int, not {type(max_logprobs).__name__}")
    if max_logprobs < 0:
        raise ValueError(f"max_logprobs must not be negative: {max_logprobs}")
    # Asking whether something is a `Mapping` is slow, so the usual bytes are ruled out first.
    if type(body) is not bytes and isinstance(body, Mapping):
        fields = dict(body)
    else:
        fields = load_object(body, limits)
    model = named(fields, "model")
    if api == "messages" or api == "responses":
        return _translated(*source.read(api, fields, QuietTrail("chat")), limits, max_logprobs)
    # What is past a limit is refused first, since checking each item of a long list is slow.
    _check_choices(fields, api, limits)
    request = Request(api, model, None, None, _stream(fields), fields, limits, max_logprobs)
    if doubtful := triage.doubtful_fields(fields):
        optional(fields, "echo", bool)
        _check_stops_and_output(request, doubtful)
    if api == "chat":
        request.messages = inputs.messages(fields)
    else:
        request.prompt = inputs.prompt(fields)
    if doubtful:
        _check_tools_and_sampling(request, doubtful)
    return request


def _check_stops_and_output(request: Request, doubtful: list[str]) -> None:
    if not triage.STOPPING.isdisjoint(doubtful):
        request.stop_conditions()
    if not triage.OUTPUT.isdisjoint(doubtful):
        request.output_options()


def _check_tools_and_sampling(request: Request, doubtful: list[str]) -> None:
    if not triage.TOOLS.isdisjoint(doubtful):
        inputs.check_tools(request.body)
    if not triage.SAMPLING.isdisjoint(doubtful):
        request.sampling_options()


def _translated(
    chat: dict[str, Any], origin: source.Source, limits: Limits, max_logprobs: int
) -> Request:
    """The reader has checked the messages. The options are checked here, in their chat form."""
    model, messages, stream = chat["model"], chat["messages"], _stream(chat)
    request = Request(
        "chat", model, messages, None, stream, chat, limits, max_logprobs, _source=origin
    )
    doubtful = triage.doubtful_fields(chat)
    try:
        _check_stops_and_output(request, doubtful)
        _check_tools_and_sampling(request, doubtful)
    except InvalidRequestError as error:
        raise origin.renamed(error) from None
    return request


def too_large(limits: Limits) -> InvalidRequestError:
    message = f"the request is larger than {limits.request_bytes} bytes (request_bytes)"
    return InvalidRequestError(message, code="request_too_large", status=413)


def load_object(body: bytes | bytearray | memoryview | str, limits: Limits) -> dict[str, Any]:
    if isinstance(body, str):
        body = body.encode("utf-8", "surrogatepass")
    if isinstance(body, _BYTES):
        size = len(body)
    elif isinstance(body, memoryview):
        size = body.nbytes
    else:
        raise TypeError(f"body must be bytes, str or a dict, not {type(body).__name__}")
    if size > limits.request_bytes:
        raise too_large(limits)
    try:
        fields = _native.loads(body, limits)
    except (ValueError, LimitExceededError) as error:
        raise InvalidRequestError(f"the request's body cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequestError("the request's body must be a JSON object")
    return fields


def _check_choices(body: Body, api: Api, limits: Limits) -> None:
    n = optional(body, "n", int) if "n" in body else None
    if n is None:
        n = 1
    elif n != 1:
        SamplingOptions(n=n).validate()
    choices = n * (1 if api == "chat" else inputs.count_prompts(body.get("prompt")))
    if choices > limits.choices:
        message = f"the request asks for {choices} choices; at most {limits.choices} are allowed"
        raise InvalidRequestError(message, "n" if n > 1 else "prompt")


def _stream(body: Body) -> bool:
    stream = bool(optional(body, "stream", bool))
    if options := optional(body, "stream_options", OBJECT):
        if not stream:
            raise InvalidRequestError("stream_options needs stream to be true", "stream_options")
        optional(options, "include_usage", bool, "stream_options.")
        optional(options, "continuous_usage_stats", bool, "stream_options.")
    return stream
