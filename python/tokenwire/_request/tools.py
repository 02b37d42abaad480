"""What the translations of tools and schemas share."""

from __future__ import annotations

import zlib
from typing import Any

from tokenwire import _native
from tokenwire._request.members import Json
from tokenwire._request.trail import Trail

# OpenAI's bound on a function's name and on a call's id.
LONGEST_NAME = 64
# OpenAI requires a name for an output format, which has none in Messages.
DEFAULT_FORMAT_NAME = "response"


def custom_parameters() -> Json:
    """The schema of the function that stands for a custom tool, whose input is free text."""
    return {
        "type": "object",
        "properties": {"input": {"type": "string"}},
        "required": ["input"],
        "additionalProperties": False,
    }


def custom_arguments(input: str) -> str:
    return _native.dumps({"input": input}).decode()


def with_checksum(name: str, original: str) -> str:
    """Shortens a name that stands for `original`, so that different originals stay different."""
    checksum = zlib.crc32(original.encode("utf-8", "surrogatepass"))
    return f"{name[: LONGEST_NAME - 9]}_{checksum:08x}"


def is_closed(schema: Any) -> bool:
    """Whether each object in a schema requires all its properties and allows no others."""
    pending = [schema]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            properties, required = value.get("properties"), value.get("required")
            if not isinstance(properties, dict):
                properties = None
            if properties is not None or value.get("type") == "object":
                names = set(map(str, required)) if isinstance(required, list) else set()
                if value.get("additionalProperties") is not False or names != set(properties or ()):
                    return False
            pending += (properties or {}).values()
            pending += [each for key, each in value.items() if key != "properties"]
    return True


def offer(
    tools: list[Json],
    choice: str | Json | None,
    parallel: bool | None,
    built_in: list[Any],
    trail: Trail,
) -> Json:
    """Chat's three fields for tools. `built_in` names the tools that were dropped.

    A choice that only a dropped tool could satisfy is dropped with it.
    """
    name = choice.get("function", {}).get("name") if isinstance(choice, dict) else None
    is_forced = choice not in (None, "auto", "none")
    if (name and name in built_in) or (is_forced and built_in and not tools):
        trail.drop("tool_choice")
        choice = None
    if not tools:
        # OpenAI refuses the other two fields without tools. A forced choice is left to be refused.
        return {"tool_choice": choice} if is_forced else {}
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel}
