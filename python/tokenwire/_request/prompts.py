"""Checking a completions request's prompts."""

from __future__ import annotations

from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._request.fields import Body, invalid, required, whole_numbers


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
