"""Typed access to a request's JSON, failing with the `param` that OpenAI would name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire._types.codec import U32, mismatch, read_as
from tokenwire._types.errors import InvalidRequestError

Body = Mapping[str, Any]

OBJECT = dict[str, Any]
STRINGS = list[str]
TOKEN_IDS = list[U32]


def optional(body: Body, name: str, hint: Any, within: str = "") -> Any:
    """The field's value, or `None` if it is missing or null."""
    value = body.get(name)
    return value if value is None or type(value) is hint else checked(value, hint, within + name)


def required(body: Body, name: str, hint: Any, within: str = "") -> Any:
    if body.get(name) is None:
        raise InvalidRequestError(f"{within}{name} is required", within + name)
    return checked(body[name], hint, within + name)


def named(body: Body, name: str, within: str = "") -> str:
    """A required string that is not empty."""
    given = body.get(name)
    value: str = given if type(given) is str else required(body, name, str, within)
    if not value:
        raise InvalidRequestError(f"{within}{name} must not be empty", within + name)
    return value


def checked(value: Any, hint: Any, param: str) -> Any:
    if hint is OBJECT and type(value) is dict:
        return value.copy()
    if hint is int or hint is U32 or hint is TOKEN_IDS:
        value = whole_numbers(value, depth=1)
    try:
        return read_as(hint, value, param)
    except ValueError as error:
        raise InvalidRequestError(str(error), param) from None


def whole_numbers(value: Any, depth: int) -> Any:
    """Turns 100.0 into 100, also in lists down to `depth`. Some clients have only floats."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if depth and isinstance(value, list):
        return [whole_numbers(item, depth - 1) for item in value]
    return value


def bounded(body: Body, name: str, low: int, high: int) -> int | None:
    value: int | None = optional(body, name, int)
    if value is not None and not low <= value <= high:
        raise invalid(name, f"from {low} to {high}", value)
    return value


def nvext(body: Body, name: str, hint: Any) -> Any:
    extension = optional(body, "nvext", OBJECT)
    return optional(extension, name, hint, "nvext.") if extension else None


def invalid(param: str, wanted: str, found: object) -> InvalidRequestError:
    return InvalidRequestError(str(mismatch(param, wanted, found)), param)
