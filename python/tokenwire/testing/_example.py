"""A small value that fits a JSON schema, for the mock's calls and structured answers.

It follows types, `const`, `enum`, local `$ref`, the combinators, bounds and the common string
formats. It does not solve `pattern` or `not`. The work is bounded, whatever the schema asks for.
"""

from __future__ import annotations

import math
from typing import Any
from urllib.parse import unquote

_MOST_DEPTH = 32
# Counts values and characters.
_MOST_SIZE = 1 << 16
_FORMATS = {
    "date": "2024-01-01",
    "date-time": "2024-01-01T00:00:00Z",
    "duration": "P1D",
    "email": "river@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "00:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


class NoExampleError(ValueError):
    """The schema is malformed, or no small value fits it."""


def example_value(schema: dict[str, Any]) -> Any:
    """A value with only what `schema` requires. It is an object unless the schema names a type."""
    try:
        return _Examples(schema).of({"type": "object"} | schema, 0)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        reason = error if isinstance(error, NoExampleError) else "it is malformed"
        raise NoExampleError(str(reason)) from None


class _Examples:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._room = _MOST_SIZE

    def of(self, schema: Any, depth: int, variant: int = 0) -> Any:
        """Different values of `variant` give different results, where that is easy."""
        self._spend(1)
        if depth > _MOST_DEPTH or schema is False:
            raise NoExampleError("it has no end, or allows nothing")
        rest, depth = {} if schema is True else dict(schema), depth + 1
        self._spend(len(rest))
        if "$ref" in rest:
            return self.of(self._both(self._resolve(rest.pop("$ref")), rest), depth, variant)
        if parts := rest.pop("allOf", None):
            for part in parts:
                rest = self._both(rest, self._resolve(part["$ref"]) if "$ref" in part else part)
            return self.of(rest, depth, variant)
        if options := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            self._spend(len(options))
            # References come last, so that a schema that refers to itself ends soon.
            for option in sorted(options, key=lambda option: option is True or "$ref" in option):
                try:
                    return self.of(self._both(rest, option), depth, variant)
                except NoExampleError:
                    continue
            raise NoExampleError("none of its alternatives has a small value")
        if values := [rest["const"]] if "const" in rest else rest.get("enum"):
            return self._given(values[variant % len(values)])
        return self._of_type(rest, depth, variant)

    def _of_type(self, schema: dict[str, Any], depth: int, variant: int) -> Any:
        kind = schema.get("type") or ("object" if "properties" in schema else "string")
        if isinstance(kind, list):
            kind = "null" if "null" in kind else kind[0]
        match kind.lower():
            case "object":
                properties = schema.get("properties") or {}
                names = dict.fromkeys(schema.get("required") or ())
                for name in properties if "minProperties" in schema else ():
                    if len(names) < schema["minProperties"]:
                        names[name] = None
                other = schema.get("additionalProperties") or True
                return {
                    self._given(name): self.of(properties.get(name, other), depth, variant)
                    for name in names
                }
            case "array":
                first, other = schema.get("prefixItems") or [], schema.get("items", True)
                if isinstance(other, list):
                    first, other = other, True
                return [
                    self.of(first[index] if index < len(first) else other, depth, index)
                    for index in range(schema.get("minItems") or 0)
                ]
            case "integer" | "number":
                return _number(schema, variant)
            case "boolean":
                return variant % 2 == 0
            case "null":
                return None
        if schema.get("format") in _FORMATS:
            return _FORMATS[schema["format"]]
        self._spend(least := schema.get("minLength") or 0)
        return f"{variant or ''}river".ljust(least, "s")[: schema.get("maxLength")]

    def _resolve(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            raise NoExampleError("it refers to a schema outside itself")
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        return target

    def _both(self, first: Any, second: Any) -> dict[str, Any]:
        """One schema that asks for what two do."""
        first, second = ({} if each is True else each for each in (first, second))
        properties = first.get("properties", {}) | second.get("properties", {})
        required = [*first.get("required", ()), *second.get("required", ())]
        self._spend(len(first) + len(second) + len(properties) + len(required))
        joined = {"properties": properties, "required": required} if properties or required else {}
        return {**first, **second, **joined}

    def _given(self, value: Any) -> Any:
        self._spend(len(str(value)))
        return value

    def _spend(self, size: int) -> None:
        self._room -= max(size, 0)
        if self._room < 0:
            raise NoExampleError("it asks for too large a value")


def _number(schema: dict[str, Any], variant: int) -> float:
    """A whole multiple near 1 that is within the bounds, or else the middle of them."""
    step = schema.get("multipleOf") or 1
    above, below = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    low, high = schema.get("minimum", above), schema.get("maximum", below)
    count = 1
    if low is not None:
        count = max(count, math.ceil(low / step) + (above is not None and low % step == 0))
    count += variant
    if high is not None:
        count = min(count, math.floor(high / step) - (below is not None and high % step == 0))
    value: float = count * step
    if low is not None and high is not None and (value < low or value == above):
        value = (low + high) / 2
    return value
