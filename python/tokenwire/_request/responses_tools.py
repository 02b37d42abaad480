"""The tools of a Responses request as chat's functions, which have no namespaces or free text."""

from __future__ import annotations

from typing import Any

from tokenwire._request.fields import invalid
from tokenwire._request.members import Json, get, name_of, need, objects, present
from tokenwire._request.tools import (
    LONGEST_NAME,
    custom_parameters,
    is_closed,
    offer,
    with_checksum,
)
from tokenwire._request.trail import Trail, keys

# Input items that give the model more tools in the middle of a conversation.
LOADING_ITEMS = ("tool_search_output", "additional_tools")

_FUNCTION = keys("type name description parameters strict")
_CUSTOM = keys("type name description format")


class Toolbox:
    """`originals` says what each chat name stands for, so that a call can be written back."""

    def __init__(self, body: Json, items: list[tuple[Json, str]], trail: Trail) -> None:
        self.originals: dict[str, Json] = {}
        self._trail = trail
        self._functions: list[Json] = []
        self._built_in: list[Any] = []
        self._names: dict[tuple[str | None, str], str] = {}
        tools = objects(body.get("tools"), "tools")
        for item, path in items:
            if item.get("type") in LOADING_ITEMS:
                tools += objects(item.get("tools"), f"{path}.tools")
        self._plain = {
            name_of(tool, path)
            for tool, path in tools
            if need(tool, "type", str, path) in ("function", "custom")
        }
        for tool, path in tools:
            if tool["type"] != "namespace":
                self._add(tool, None, path)
                continue
            trail.drop_others(tool, keys("type name tools"), path)
            for inner, at in objects(tool.get("tools"), f"{path}.tools"):
                self._add(inner, name_of(tool, path), at)

    def _add(self, tool: Json, namespace: str | None, path: str) -> None:
        kind = need(tool, "type", str, path)
        if kind not in ("function", "custom"):
            self._trail.drop(path)
            self._built_in.append(kind)
            return
        name = name_of(tool, path)
        if (namespace, name) in self._names:
            self._trail.drop(path)
            return
        flat = self._names[namespace, name] = self._flatten(namespace, name)
        self.originals[flat] = {"name": name, "namespace": namespace, "custom": kind == "custom"}
        self._trail.drop_others(tool, _CUSTOM if kind == "custom" else _FUNCTION, path)
        if kind == "custom":
            if tool.get("format") not in (None, {"type": "text"}):
                self._trail.drop(f"{path}.format")
            parameters: Json | None = custom_parameters()
            strict = None
        else:
            parameters, strict = (
                get(tool, "parameters", dict, path),
                get(tool, "strict", bool, path),
            )
            # Responses is strict by default, but chat refuses `strict` for an open schema.
            # Anthropic bounds the number of strict tools, so it gets only those that say so.
            if strict is None and parameters and is_closed(parameters):
                strict = self._trail.bends_for_chat("tools") or None
        description = get(tool, "description", str, path)
        function = present(name=flat, description=description, parameters=parameters, strict=strict)
        self._functions.append({"type": "function", "function": self._trail.made(function, path)})

    def _flatten(self, namespace: str | None, name: str) -> str:
        if namespace is None:
            return name
        flat = f"{namespace.removesuffix('__')}__{name}"
        if len(flat) > LONGEST_NAME or flat in self._plain or flat in self.originals:
            return with_checksum(flat, f"{namespace} {name}")
        return flat

    def chat_name(self, reference: Json, path: str) -> str:
        """The chat name of the tool that a call or a choice refers to."""
        name, namespace = name_of(reference, path), get(reference, "namespace", str, path) or None
        if known := self._names.get((namespace, name)):
            return known
        # OpenAI gives a function that tool search loaded its own name as a namespace.
        return name if namespace == name else self._flatten(namespace, name)

    def fields(self, body: Json) -> Json:
        """Chat's `tools`, `tool_choice` and `parallel_tool_calls`."""
        parallel = get(body, "parallel_tool_calls", bool)
        return offer(self._functions, self._choice(body), parallel, self._built_in, self._trail)

    def _choice(self, body: Json) -> str | Json | None:
        choice = body.get("tool_choice")
        if choice is None or choice in ("auto", "none", "required"):
            return choice
        if not isinstance(choice, dict):
            raise invalid("tool_choice", "none, auto, required or an object", choice)
        if choice.get("type") != "allowed_tools":
            return self._chosen(choice, "tool_choice")
        self._trail.drop_others(choice, keys("type mode tools"), "tool_choice")
        listed = objects(choice.get("tools"), "tool_choice.tools")
        tools = [chosen for tool, path in listed if (chosen := self._chosen(tool, path))]
        allowed = {"mode": get(choice, "mode", str, "tool_choice") or "auto", "tools": tools}
        return {"type": "allowed_tools", "allowed_tools": allowed} if tools else "none"

    def _chosen(self, choice: Json, path: str) -> Json | None:
        if need(choice, "type", str, path) not in ("function", "custom"):
            self._trail.drop(path)
            return None
        self._trail.drop_others(choice, keys("type name namespace"), path)
        name = self.chat_name(choice, path)
        if name not in self.originals:
            # A choice may name a tool in a namespace without that namespace.
            found = [flat for (_, inner), flat in self._names.items() if inner == name]
            name = found[0] if len(found) == 1 else name
        return {"type": "function", "function": {"name": name}}
