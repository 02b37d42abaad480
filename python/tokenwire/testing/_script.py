"""The chunks of a chat answer, from its parts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import count
from typing import Any

from tokenwire._native import dumps

_WORD = re.compile(r"\s*\S+|\s+")
_ARGUMENT_CHARACTERS = 8

Call = tuple[str, str | Mapping[str, Any] | Iterable[str]]


def script(
    content: str | Iterable[str] | None = None,
    *,
    reasoning: str | Iterable[str] | None = None,
    tool_calls: Iterable[Call] | None = None,
    finish_reason: str | None = None,
    prompt_tokens: int = 0,
    model: str = "mock",
) -> list[Any]:
    """Returns the chunks of a chat answer: its reasoning, content and calls, its finish and usage.

    Args:
        content: The answer. A string is sent a word at a time, and a list a piece at a time.
        reasoning: The reasoning, which is cut in the same way.
        tool_calls: Pairs of a name and arguments. Arguments that are a mapping or a string are sent
            eight characters at a time, and a list of strings is sent a piece at a time.
        finish_reason: The default is `tool_calls` if there are calls, and otherwise `stop`.
        prompt_tokens: The count that the usage reports for the prompt.
        model: The name in each chunk.

    Raises:
        TypeError: A call is not such a pair.
    """
    deltas: list[dict[str, Any]] = [{"reasoning_content": piece} for piece in _pieces(reasoning)]
    deltas += [{"content": piece} for piece in _pieces(content)]
    calls = list(tool_calls or ())
    for index, call in enumerate(calls):
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in _call_parts(index, call)]
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": len(deltas),
        "total_tokens": prompt_tokens + len(deltas),
    }
    choices: list[dict[str, Any]] = [
        {"index": 0, "delta": delta, "finish_reason": None} for delta in [*deltas, {}]
    ]
    choices[0]["delta"] = {"role": "assistant", **(deltas[0] if deltas else {})}
    choices[-1]["finish_reason"] = finish_reason or ("tool_calls" if calls else "stop")
    head = {
        "id": "chatcmpl-scripted",
        "object": "chat.completion.chunk",
        "created": 1700000000,
        "model": model,
    }
    chunks = [{**head, "choices": [choice]} for choice in choices]
    return [*chunks, {**head, "choices": [], "usage": usage}]


class _CallId(str):
    """An id that `script` has made up, which may therefore be changed."""


def with_unused_call_id(item: Any, used: set[str]) -> Any:
    """`item`, or a copy with a new id if it opens a call of `script` whose id is already `used`.

    Agent frameworks refuse an id that an earlier turn has used.
    """
    match item:
        case {"choices": [{"delta": {"tool_calls": [{"id": _CallId(given)}]}}]}:
            id = str(given)
            if id in used:
                id = next(it for n in count(len(used)) if (it := f"call_{n}") not in used)
                item = deepcopy(item)
                item["choices"][0]["delta"]["tool_calls"][0]["id"] = id
            used.add(id)
    return item


def _pieces(text: str | Iterable[str] | None) -> list[str]:
    return _WORD.findall(text) if isinstance(text, str) else [] if text is None else list(text)


def _call_parts(index: int, call: Call) -> list[dict[str, Any]]:
    if not isinstance(call, tuple | list) or len(call) != 2:
        raise TypeError(f"a tool call must be a pair of name and arguments, not {call!r}")
    name, arguments = call
    id = _CallId(f"call_{index}")
    head = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
    return [head, *({"function": {"arguments": piece}} for piece in _argument_pieces(arguments))]


def _argument_pieces(arguments: str | Mapping[str, Any] | Iterable[str]) -> list[str]:
    if not isinstance(arguments, str | Mapping):
        items: list[Any] = list(arguments)
        if items and all(isinstance(item, str) for item in items):
            return items
        # Pairs of a key and a value stand for a mapping.
        arguments = dict(items)
    text = arguments if isinstance(arguments, str) else dumps(dict(arguments)).decode()
    size = _ARGUMENT_CHARACTERS
    return [text[start : start + size] for start in range(0, len(text), size)]
