"""From the many ways to constrain an answer to one `SamplingOptions.guided_decoding`."""

from __future__ import annotations

from typing import Any

from tokenwire import _native
from tokenwire._errors import InvalidRequestError, LimitExceededError
from tokenwire._request.fields import OBJECT, Body, invalid, optional, required

_KINDS = {"json": OBJECT | str, "regex": str, "choice": list[str], "grammar": str}
# The top-level fields of Dynamo and older vLLM, then those of SGLang.
_FIELDS = {f"guided_{kind}": kind for kind in _KINDS} | {
    "json_schema": "json",
    "regex": "regex",
    "ebnf": "grammar",
}
_MODIFIER_FIELDS = {
    "guided_decoding_backend": "backend",
    "guided_whitespace_pattern": "whitespace_pattern",
}
_STRUCTURED_MODIFIERS = {
    "whitespace_pattern": str,
    "disable_any_whitespace": bool,
    "disable_additional_properties": bool,
}
_STRUCTURED_KEYS = (*_KINDS, "json_object", "structural_tag", *_STRUCTURED_MODIFIERS)
# A body with none of these has no constraint.
GUIDE_FIELDS = frozenset(
    (
        *_FIELDS,
        *_MODIFIER_FIELDS,
        "structured_outputs",
        "response_format",
    )
)
_STRUCTURED = "structured_outputs."
_FORMATS = ("text", "json_object", "json_schema", "structural_tag")

Guide = dict[str, Any]


def guided_decoding(body: Body, forced_schema: dict[str, Any] | None) -> Guide | None:
    """The request's one constraint with its modifiers. Two that differ are refused."""
    if forced_schema is None and GUIDE_FIELDS.isdisjoint(body):
        return None
    structured = optional(body, "structured_outputs", OBJECT) or {}
    given = {
        name: {kind: optional(body, name, _KINDS[kind])}
        for name, kind in _FIELDS.items()
        if body.get(name) is not None
    }
    given |= _structured_outputs(structured)
    formatted = _response_format(body)
    if forced_schema is not None:
        # Such an answer is only calls, so it has no content for a `response_format` to shape.
        given["tool_choice"] = {"json": forced_schema}
    elif formatted:
        # Clients often send JSON mode beside a schema, which is the stricter of the two.
        implied = formatted == _any_object() and any("json" in each for each in given.values())
        if not implied:
            given["response_format"] = formatted
    modifiers = {key: optional(body, name, str) for name, key in _MODIFIER_FIELDS.items()}
    for key, hint in _STRUCTURED_MODIFIERS.items():
        if (value := optional(structured, key, hint, _STRUCTURED)) not in (None, False):
            modifiers[key] = value
    if not given:
        return None
    (first, guide), *others = given.items()
    for name, other in others:
        if other != guide:
            raise InvalidRequestError(f"give only one of {first} and {name}", name)
    return guide | {key: value for key, value in modifiers.items() if value is not None}


def _any_object() -> Guide:
    return {"json": {"type": "object"}}


def _structured_outputs(structured: Body) -> dict[str, Guide]:
    """The constraints in vLLM's `structured_outputs`, by the name of their field."""
    for key, value in structured.items():
        # vLLM's own class serializes its private state under names that start with "_".
        if key not in _STRUCTURED_KEYS and value is not None and not str(key).startswith("_"):
            raise invalid("structured_outputs", f"made of {', '.join(_STRUCTURED_KEYS[:6])}", key)
    given = {
        _STRUCTURED + kind: {kind: optional(structured, kind, hint, _STRUCTURED)}
        for kind, hint in _KINDS.items()
        if structured.get(kind) is not None
    }
    if optional(structured, "json_object", bool, _STRUCTURED):
        given[_STRUCTURED + "json_object"] = _any_object()
    if (tag := optional(structured, "structural_tag", OBJECT | str, _STRUCTURED)) is not None:
        given[_STRUCTURED + "structural_tag"] = {"structural_tag": _structural_tag(tag)}
    return given


def _structural_tag(tag: Guide | str) -> Any:
    """vLLM takes the tag as JSON text, and Dynamo's engines as the object itself."""
    try:
        read = _native.loads(tag.encode(), None) if isinstance(tag, str) else tag
    except (ValueError, LimitExceededError):
        read = None
    if not isinstance(read, dict):
        raise invalid(_STRUCTURED + "structural_tag", "a JSON object", tag)
    return read


def _response_format(body: Body) -> Guide:
    wanted = optional(body, "response_format", OBJECT)
    kind = "text" if wanted is None else required(wanted, "type", str, "response_format.")
    if kind not in _FORMATS:
        raise invalid("response_format.type", f"one of {', '.join(_FORMATS)}", kind)
    if kind == "structural_tag":
        return {kind: wanted}
    if kind == "text":
        return {}
    # SGLang and llama.cpp also take the schema right beside the type.
    schema = optional(wanted, "schema", OBJECT, "response_format.")
    if schema is not None and not wanted.get("json_schema"):
        return {"json": schema}
    if kind == "json_object":
        return _any_object()
    named = required(wanted, "json_schema", OBJECT, "response_format.")
    return {"json": optional(named, "schema", OBJECT, "response_format.json_schema.") or {}}
