"""A whole chat response as the chunks of a stream. A completion is already shaped like a chunk."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# What every chunk repeats, and what a choice's last chunk says.
_HEAD = ("id", "created", "model", "system_fingerprint", "service_tier")
_ENDING = ("finish_reason", "native_finish_reason", "stop_reason")


def is_whole_response(body: dict[str, Any]) -> bool:
    """Some servers put an empty `delta` beside the `message` of a whole response."""
    labelled = body.get("object") == "chat.completion"
    return all(
        isinstance(choice, dict)
        and isinstance(choice.get("message"), dict)
        and (not choice.get("delta") or (labelled and choice.get("finish_reason")))
        for choice in body["choices"]
    )


def as_chunks(response: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each choice's message and then its finish, and last the usage."""
    head = {key: response[key] for key in _HEAD if key in response}
    head["object"] = "chat.completion.chunk"
    extra = _without(response, *head, "choices", "usage")
    for position, choice in enumerate(response["choices"]):
        delta: dict[str, Any] = {"role": "assistant"} | _without(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        index = choice.get("index", position)
        blank: dict[str, Any] = {"index": index, "delta": {}, "finish_reason": None}
        opening = blank | _without(choice, "message", *_ENDING) | {"delta": delta}
        ending = blank | {key: choice[key] for key in _ENDING if key in choice}
        yield head | (extra if position == 0 else {}) | {"choices": [opening]}
        yield head | {"choices": [ending]}
    if response.get("usage"):
        yield head | {"choices": [], "usage": response["usage"]}


def _without(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The fields that are not null and not among `keys`."""
    return {key: value for key, value in fields.items() if value is not None and key not in keys}
