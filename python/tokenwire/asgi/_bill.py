"""What a request used, as the upstream said it or as far as it can be estimated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._native import dumps
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.pickling import stored
from tokenwire._types.responses import CompletionUsage

_BYTES_A_TOKEN = 4
# An image costs about this much, however long its base64 is.
_MEDIA_BYTES = 1000 * _BYTES_A_TOKEN
_PROMPT_KEYS = ("messages", "system", "input", "instructions", "tools", "functions", "prompt")
_UNSEEN_KEYS = ("type", "id", "signature", "encrypted_content", "cache_control")


@stored
@dataclass(slots=True)
class Bill:
    """What one request used. `create_app` gives it to `on_usage`.

    Attributes:
        time: When the request came, in seconds since 1970.
        model: The name that the client asked for.
        api: The API that the client spoke.
        status: The HTTP status that the client got, or 499 if it left before there was one.
        usage: The token counts, in chat's terms.
        estimated: Whether a count is an estimate, because the upstream did not give it.
        error: A word for why the answer is not whole, such as `client_left`, or `None`.
        seconds: How long the answer took.
        failovers: How often the request moved on to another server.
    """

    time: float
    model: str
    api: str
    status: int
    usage: CompletionUsage
    estimated: bool
    error: str | None
    seconds: float
    failovers: int

    def to_json(self) -> bytes:
        """Returns the bill as one line of JSON, without a line break."""
        fields = {name: getattr(self, name) for name in self.__slots__}
        return dumps(fields | {"usage": self.usage.to_dict()})


@dataclass(slots=True)
class Tally:
    """The part of a bill that an answer knows."""

    usage: CompletionUsage = field(default_factory=lambda: CompletionUsage(0, 0, 0))
    estimated: bool = False
    error: str | None = None
    failovers: int = 0


def tally_of(
    usage: CompletionUsage | None, is_final: bool, request: Request, told: Callable[[], Any]
) -> Tally:
    """Fills in the counts that `usage` lacks. `told` gives the response so far, or `None`."""
    usage = usage or CompletionUsage()
    prompt, completion = _count(usage.prompt_tokens), _count(usage.completion_tokens)
    estimated = prompt is None or completion is None or not is_final
    if prompt is None:
        prompt = estimate_prompt(request)
    if completion is None or not is_final:
        completion = max(completion or 0, _estimate_answer(told()))
    if estimated or usage.total_tokens is None:
        total = prompt + completion
        usage = replace(
            usage, prompt_tokens=prompt, completion_tokens=completion, total_tokens=total
        )
    return Tally(usage, estimated)


def _count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def estimate_prompt(request: Request) -> int:
    try:
        body = request.to_dict(request.client_api)
    except InvalidRequestError:
        body = request._settings()
    return _tokens(sum(_size(body.get(key)) for key in _PROMPT_KEYS))


def _estimate_answer(response: Any) -> int:
    texts = []
    for choice in response.choices if response else ():
        if (message := getattr(choice, "message", None)) is None:
            texts.append(choice.text)
            continue
        texts += [message.content, message.reasoning_content, message.refusal]
        texts += [call.to_dict() for call in message.tool_calls or ()]
    return _tokens(_size(texts))


def _tokens(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)


def _size(value: Any) -> int:
    """The bytes of text that a model would see. A number is taken for a token id."""
    if isinstance(value, str):
        is_media = value.startswith("data:") and ";base64," in value[:100]
        return _MEDIA_BYTES if is_media else len(value.encode("utf-8", "replace"))
    if isinstance(value, list):
        return sum(map(_size, value))
    if isinstance(value, dict):
        if "data" in value and (value.get("type") == "base64" or "format" in value):
            return _MEDIA_BYTES
        return sum(_size(it) for key, it in value.items() if key not in _UNSEEN_KEYS)
    return _BYTES_A_TOKEN if type(value) is int else 0
