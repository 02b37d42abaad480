"""Reads the chat form for the two writers, which share these steps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenwire._request import seals
from tokenwire._request.members import Json, get, name_of, need, objects, parts_of
from tokenwire._request.tools import LONGEST_NAME, with_checksum
from tokenwire._request.trail import Trail, keys

MESSAGE = keys("role content")
RESULT = keys("role content tool_call_id")

_REASONING = keys("reasoning reasoning_content reasoning_details thinking_blocks reasoning_items")
_ASSISTANT = keys("role content refusal tool_calls") | _REASONING
_CALL = keys("id type index function custom")
_CALLED = keys("name arguments input")
_TEXT = keys("type text refusal")
_FIELDS = keys(
    "model messages stream stream_options max_tokens max_completion_tokens temperature top_p "
    "tools tool_choice parallel_tool_calls response_format reasoning_effort user "
    "safety_identifier service_tier"
)
# What these fields mean when they are missing, so that nothing is lost with them.
_DEFAULTS = {
    "n": 1,
    "logprobs": False,
    "store": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "modalities": ["text"],
}


@dataclass(slots=True)
class Call:
    """`text` is a function's arguments or a custom tool's input. `called` holds it, at `path`."""

    id: str
    name: str
    text: str
    is_custom: bool
    called: Json
    path: str


class CallIds:
    """Gives each call an id that the target accepts, and each result the id of its call.

    An id depends only on the calls before it, so it is the same in every later request.
    """

    def __init__(self, forbidden: re.Pattern[str] | None = None) -> None:
        self._forbidden = forbidden
        self._latest: dict[str, str] = {}
        self._used: set[str] = set()

    def of_call(self, id: str) -> str:
        new = self._allowed(id)
        # Some servers count calls from zero in each turn, but a request must not repeat an id.
        while new in self._used:
            new = with_checksum(self._allowed(id), f"{new} {len(self._used)}")
        self._used.add(new)
        self._latest[id] = new
        return new

    def of_result(self, id: str) -> str:
        return self._latest.get(id) or self._allowed(id)

    def _allowed(self, id: str) -> str:
        if self._forbidden and self._forbidden.search(id):
            return with_checksum(self._forbidden.sub("_", id), id)
        return id if len(id) <= LONGEST_NAME else with_checksum(id, id)


def drop_fields(chat: Json, carried: frozenset[str], trail: Trail) -> None:
    """Drops the top-level fields that are neither common to all APIs nor in `carried`."""
    for name, value in chat.items():
        is_carried = name in _FIELDS or name in carried
        if not is_carried and value not in (None, [], _DEFAULTS.get(name)):
            trail.drop_field(str(name))
    options = get(chat, "stream_options", dict) or {}
    trail.drop_others(options, keys("include_usage"), "stream_options")


def max_tokens(chat: Json) -> int | None:
    return get(chat, "max_completion_tokens", int) or get(chat, "max_tokens", int)


def assistant(
    message: Json, path: str, trail: Trail
) -> tuple[list[seals.Thought], str, list[Call]]:
    """An assistant message's reasoning, text and calls. A refusal counts as text."""
    trail.drop_others(message, _ASSISTANT, path)
    thoughts = trail.thoughts.get(id(message))
    if thoughts is None:
        thoughts = (
            [] if _REASONING.isdisjoint(message) else seals.from_message(message, path, trail)
        )
    text = message.get("content") or ""
    if not isinstance(text, str):
        text = "".join(_texts(text, path, trail))
    if "refusal" in message:
        text += get(message, "refusal", str, path) or ""
    if (calls := message.get("tool_calls")) is None:
        return thoughts, text, []
    listed = objects(calls, f"{path}.tool_calls")
    return thoughts, text, [_call(call, at, trail) for call, at in listed]


def _texts(content: Any, path: str, trail: Trail) -> Iterator[str]:
    for part, at in parts_of(content, f"{path}.content"):
        if (kind := part.get("type")) in ("text", "refusal"):
            trail.drop_others(part, _TEXT, at)
            yield need(part, kind, str, at)
        else:
            trail.drop(at)


def _call(call: Json, path: str, trail: Trail) -> Call:
    trail.drop_others(call, _CALL, path)
    is_custom = call.get("type") == "custom"
    kind, key = ("custom", "input") if is_custom else ("function", "arguments")
    called, at = need(call, kind, dict, path), f"{path}.{kind}"
    trail.drop_others(called, _CALLED, at)
    text = get(called, key, str, at) or ""
    return Call(name_of(call, path, "id"), name_of(called, at), text, is_custom, called, at)


def image(part: Json, path: str) -> Json:
    """A part's `image_url` object. Some servers also take the bare URL there."""
    url = part.get("image_url")
    return {"url": url} if isinstance(url, str) else need(part, "image_url", dict, path)


def tools(chat: Json, trail: Trail) -> Iterator[tuple[str, Json, str]]:
    """The kind, definition and path of each function and custom tool."""
    for tool, path in objects(chat.get("tools"), "tools"):
        if (kind := tool.get("type") or "function") in ("function", "custom"):
            trail.drop_others(tool, frozenset(("type", kind)), path)
            yield kind, need(tool, kind, dict, path), f"{path}.{kind}"
        else:
            trail.drop(path)


def chosen(choice: Json, path: str) -> Json:
    """The type and name of the one tool that a choice names."""
    kind = get(choice, "type", str, path) or "function"
    return {"type": kind, "name": name_of(need(choice, kind, dict, path), f"{path}.{kind}")}


def allowed(choice: Json) -> tuple[str, list[Json]]:
    """The mode and the tools of an `allowed_tools` choice."""
    given, path = need(choice, "allowed_tools", dict, "tool_choice"), "tool_choice.allowed_tools"
    listed = objects(given.get("tools"), f"{path}.tools")
    return get(given, "mode", str, path) or "auto", [chosen(tool, at) for tool, at in listed]


def output_format(chat: Json, trail: Trail) -> tuple[str, Json, str]:
    """The type of `response_format`, the object that holds its schema, and that object's path."""
    wanted, path = get(chat, "response_format", dict) or {"type": "text"}, "response_format"
    if wanted.get("json_schema"):
        trail.drop_others(wanted, keys("type json_schema"), path)
        return wanted["type"], need(wanted, "json_schema", dict, path), f"{path}.json_schema"
    # SGLang and llama.cpp also take the schema right beside the type.
    has_schema = wanted["type"] == "json_object" and wanted.get("schema") is not None
    return "json_schema" if has_schema else wanted["type"], wanted, path
