"""Checking a chat or completions request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire import _native
from tokenwire._errors import InvalidRequestError, LimitExceededError
from tokenwire._limits import Limits
from tokenwire._request.fields import OBJECT, Body, checked, invalid, named, optional, required
from tokenwire._request.request import Api, Request
from tokenwire.protocol._codec import U32

DEFAULT_LIMITS = Limits()


def parse_request(
    body: bytes | bytearray | memoryview | str | Mapping[str, Any],
    *,
    api: Api = "chat",
    limits: Limits | None = None,
    max_logprobs: int = 20,
) -> Request:
    """Reads an OpenAI request. Whatever is wrong with it is an `InvalidRequestError`.

    `max_logprobs` is the most alternatives that it may ask for at each token.
    """
    if api not in ("chat", "completions"):
        raise ValueError(f'api must be "chat" or "completions", not {api!r}')
    if not isinstance(limits := DEFAULT_LIMITS if limits is None else limits, Limits):
        raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
    if not isinstance(max_logprobs, int) or isinstance(max_logprobs, bool):
        raise TypeError(f"max_logprobs must be an int, not {type(max_logprobs).__name__}")
    if max_logprobs < 0:
        raise ValueError(f"max_logprobs must not be negative: {max_logprobs}")
    fields = dict(body) if isinstance(body, Mapping) else load_object(body, limits)
    request = Request(
        api=api,
        model=named(fields, "model"),
        messages=_messages(fields) if api == "chat" else None,
        prompt=_prompt(fields) if api == "completions" else None,
        stream=_stream(fields),
        body=fields,
        limits=limits,
        max_logprobs=max_logprobs,
    )
    optional(fields, "echo", bool)
    request.sampling_options()
    request.stop_conditions()
    request.output_options()
    _check_logit_bias(fields)
    _check_tools(fields)
    if (choices := request.n * (len(request.prompts) or 1)) > limits.choices:
        message = f"the request asks for {choices} choices; at most {limits.choices} are allowed"
        raise InvalidRequestError(message, "n" if request.n > 1 else "prompt")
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


def _messages(body: Body) -> list[dict[str, Any]]:
    messages: list[Any] = required(body, "messages", list[Any])
    if not messages:
        raise InvalidRequestError("messages must not be empty", "messages")
    for position, message in enumerate(messages):
        path = f"messages[{position}]"
        role = named(checked(message, OBJECT, path), "role", f"{path}.")
        content = message.get("content")
        if isinstance(content, list):
            for number, part in enumerate(content):
                _check_part(part, f"{path}.content[{number}]")
        elif not isinstance(content, str) and (content is not None or role in ("user", "system")):
            raise invalid(f"{path}.content", "a string or a list of parts", content)
    return messages


def _check_part(part: object, path: str) -> None:
    fields = checked(part, OBJECT, path)
    if named(fields, "type", f"{path}.") == "text":
        required(fields, "text", str, f"{path}.")


def _prompt(body: Body) -> Any:
    prompt = required(body, "prompt", Any)
    batch = prompt if isinstance(prompt, list) and not _is_ids(prompt) else [prompt]
    if not (all(isinstance(each, str) for each in batch) or all(map(_is_ids, batch))):
        raise invalid("prompt", "a string, a list of token ids, or a list of either", prompt)
    if not all(batch):
        raise InvalidRequestError("a prompt must not be empty", "prompt")
    return prompt


def _is_ids(value: object) -> bool:
    return isinstance(value, list) and all(type(id) is int and 0 <= id < 1 << 32 for id in value)


def _stream(body: Body) -> bool:
    stream = bool(optional(body, "stream", bool))
    options = optional(body, "stream_options", OBJECT) or {}
    if options and not stream:
        raise InvalidRequestError("stream_options needs stream to be true", "stream_options")
    for name in ("include_usage", "continuous_usage_stats"):
        optional(options, name, bool, "stream_options.")
    return stream


def _check_logit_bias(body: Body) -> None:
    for bias in (optional(body, "logit_bias", dict[U32, float]) or {}).values():
        if not -100 <= bias <= 100:
            raise invalid("logit_bias", "made of values from -100 to 100", bias)


def _check_tools(body: Body) -> None:
    names = []
    tools = optional(body, "tools", list[OBJECT]) or []
    for position, tool in enumerate(tools):
        path = f"tools[{position}]."
        if optional(tool, "type", str, path) in (None, "function"):
            function = required(tool, "function", OBJECT, path)
            names.append(named(function, "name", f"{path}function."))
            optional(function, "parameters", OBJECT, f"{path}function.")
    choice = body.get("tool_choice")
    if choice in (None, "none", "auto"):
        return
    if choice != "required" and not isinstance(choice, Mapping):
        raise invalid("tool_choice", "none, auto, required or an object", choice)
    if not tools:
        raise InvalidRequestError("this tool_choice needs tools", "tool_choice")
    if choice != "required" and choice.get("type") == "function":
        function = required(choice, "function", OBJECT, "tool_choice.")
        if (name := function.get("name")) not in names:
            raise invalid("tool_choice", "for a function in tools", name)
