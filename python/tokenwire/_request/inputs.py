"""Checking a request's messages, prompts and tools."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._request import calling
from tokenwire._request.fields import (
    OBJECT,
    Body,
    checked,
    invalid,
    named,
    optional,
    required,
    whole_numbers,
)

# vLLM tells the type of a part that has none from these keys.
_MEDIA_KEYS = ("image_url", "audio_url", "video_url", "input_audio", "image_embeds", "audio_embeds")
_TOOL_CHOICE_TYPES = ("function", "custom", "allowed_tools")


def messages(body: Body) -> list[dict[str, Any]]:
    """The messages, where every part of a content is an object with a type."""
    given = body.get("messages")
    found: list[Any] = (
        given.copy() if type(given) is list else required(body, "messages", list[Any])
    )
    if not found:
        raise InvalidRequestError("messages must not be empty", "messages")
    for position, message in enumerate(found):
        role = message.get("role") if type(message) is dict else None
        if not (type(role) is str and role):
            path = f"messages[{position}]"
            role = named(checked(message, OBJECT, path), "role", f"{path}.")
        content = message.get("content")
        if isinstance(content, str):
            continue
        path = f"messages[{position}]"
        if isinstance(content, list):
            parts = [_part(each, f"{path}.content[{at}]") for at, each in enumerate(content)]
            if parts != content:
                found[position] = {**message, "content": parts}
        elif content is not None or role in ("user", "system"):
            raise invalid(f"{path}.content", "a string or a list of parts", content)
    return found


def _part(part: object, path: str) -> object:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if type(part) is dict and part.get("type") == "text" and type(part.get("text")) is str:
        return part
    fields = checked(part, OBJECT, path)
    if fields.get("type") is None:
        for key in _MEDIA_KEYS:
            if key in fields:
                return fields | {"type": key}
    if named(fields, "type", f"{path}.") == "text":
        required(fields, "text", str, f"{path}.")
    return part


def count_prompts(prompt: object) -> int:
    """Judges by the first item alone, so that too many are refused before each is checked."""
    is_batch = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    return len(prompt) if is_batch else 1  # type: ignore[arg-type]


def prompt(body: Body) -> Any:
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


def check_tools(body: Body) -> None:
    calling.check(body)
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
    # "any" is Mistral's word for "required".
    if choice not in ("required", "any") and not isinstance(choice, Mapping):
        raise invalid("tool_choice", "none, auto, required, any or an object", choice)
    if not tools:
        raise InvalidRequestError("this tool_choice needs tools", "tool_choice")
    if isinstance(choice, str):
        return
    if (kind := choice.get("type") or "function") not in _TOOL_CHOICE_TYPES:
        raise invalid("tool_choice.type", f"one of {', '.join(_TOOL_CHOICE_TYPES)}", kind)
    if kind == "function":
        function = required(choice, "function", OBJECT, "tool_choice.")
        if (name := function.get("name")) not in names:
            raise invalid("tool_choice", "for a function in tools", name)
