"""Typed access to the members of a conversation.

A conversation has thousands of them, so a value of exactly the right type skips the general check.
"""

from __future__ import annotations

from typing import Any, TypeVar

from tokenwire._errors import InvalidRequestError
from tokenwire._request.fields import OBJECT, checked, invalid

Json = dict[str, Any]
T = TypeVar("T")

_HINTS: dict[type, Any] = {dict: OBJECT, list: list[Any]}


def join(path: str, key: str) -> str:
    return f"{path}.{key}" if path and key else path or key


def need(owner: Json, key: str, kind: type[T], path: str = "") -> T:
    """A required member of the object at `path`."""
    value = owner.get(key)
    if type(value) is kind:
        return value
    param = join(path, key)
    if value is None:
        raise InvalidRequestError(f"{param} is required", param)
    found: T = checked(value, _HINTS.get(kind, kind), param)
    return found


def get(owner: Json, key: str, kind: type[T], path: str = "") -> T | None:
    """A member that may be missing or null."""
    value = owner.get(key)
    return value if value is None or type(value) is kind else need(owner, key, kind, path)


def name_of(owner: Json, path: str, key: str = "name") -> str:
    """A required string that is not empty."""
    name = owner.get(key)
    if type(name) is not str:
        name = need(owner, key, str, path)
    if name:
        return name
    raise InvalidRequestError(f"{join(path, key)} must not be empty", join(path, key))


def objects(values: Any, path: str, wanted: str = "a list") -> list[tuple[Json, str]]:
    """The objects in a list, each with its path. A missing list has none."""
    if values is None:
        return []
    if type(values) is not list and not isinstance(values, list | tuple):
        raise invalid(path, wanted, values)
    found: list[tuple[Json, str]] = []
    for value in values:
        at = f"{path}[{len(found)}]"
        found.append((value if type(value) is dict else checked(value, OBJECT, at), at))
    return found


def parts_of(content: Any, path: str) -> list[tuple[Json, str]]:
    """The parts of a content that is not a string."""
    return objects(content, path, "a string or a list")


def present(**members: Any) -> Json:
    return {key: value for key, value in members.items() if value is not None}


def copied(value: Any) -> Any:
    """A deep copy of JSON data, several times as fast as `copy.deepcopy`."""
    if isinstance(value, dict):
        return {key: each if type(each) is str else copied(each) for key, each in value.items()}
    if isinstance(value, list):
        return [copied(each) for each in value]
    return value
