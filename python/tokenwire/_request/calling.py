"""What a chat request says about calls and reasoning, for the engine and for the parsers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenwire._request.fields import OBJECT, Body, invalid, named, optional
from tokenwire.protocol import ParsingOptions

_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass(slots=True)
class RequestParsing(ParsingOptions):
    """`ParsingOptions` with what only a request can tell. The core reads these fields."""

    switches: dict[str, Any] = field(default_factory=dict)
    is_legacy: bool = False
    earlier_calls: int = 0


def check(body: Body) -> None:
    """Checks the fields that the parsers read, apart from `tools` and `tool_choice`."""
    for name in ("parallel_tool_calls", "include_reasoning"):
        optional(body, name, bool)
    if not _is_legacy(body):
        return
    functions = optional(body, "functions", list[OBJECT])
    names = [named(each, "name", f"functions[{at}].") for at, each in enumerate(functions)]
    choice = body.get("function_call")
    is_named = isinstance(choice, Mapping) and choice.get("name") in names
    if choice not in (None, "none", "auto") and not is_named:
        raise invalid("function_call", "none, auto or an object that names a function", choice)


def parsing_for(body: Body, given: ParsingOptions | None) -> ParsingOptions | None:
    """The server's parsers with the request's wishes, which outrank the server's own."""
    tools, choice = _tools_and_choice(body)
    if given is None:
        if not _is_forced(choice) and body.get("include_reasoning") is not False:
            return None
        given = ParsingOptions()
    tools = tools or given.tools
    template = body.get("chat_template_kwargs") or body.get("chat_template_args")
    switches = {"reasoning_effort": body.get("reasoning_effort")}

    def wish(name: str) -> Any:
        return getattr(given, name) if body.get(name) is None else body[name]

    return RequestParsing(
        given.reasoning_parser,
        given.tool_call_parser,
        tools,
        given.prompt_end,
        (choice or given.tool_choice) if tools else "none",
        wish("parallel_tool_calls"),
        wish("include_reasoning"),
        switches={**switches, **template} if isinstance(template, Mapping) else switches,
        is_legacy=_is_legacy(body),
        earlier_calls=_count_calls(body) if _is_forced(choice) else 0,
    )


def forced_schema(body: Body) -> dict[str, Any] | None:
    """The JSON schema that holds an answer to the calls that the request demands, if it does."""
    if body.get("tool_choice") is None and body.get("function_call") is None:
        return None
    tools, choice = _tools_and_choice(body)
    if not _is_forced(choice):
        return None
    functions = _functions(tools)
    if (allowed := allowed_tools(choice)) is not None:
        names = _functions(allowed.get("tools"))
        functions = {name: function for name, function in functions.items() if name in names}
    elif isinstance(choice, Mapping):
        return _parameters(functions[choice["function"]["name"]])
    return (
        _list_of_calls(functions, body.get("parallel_tool_calls") is False) if functions else None
    )


def _is_legacy(body: Body) -> bool:
    return bool(body.get("functions")) and not body.get("tools")


def _tools_and_choice(body: Body) -> tuple[Any, Any]:
    """`tools` and `tool_choice`, made from `functions` and `function_call` if those are used."""
    if not _is_legacy(body):
        return body.get("tools"), body.get("tool_choice")
    tools = [{"type": "function", "function": function} for function in body["functions"]]
    choice = body.get("function_call")
    return tools, {"type": "function", "function": choice} if isinstance(
        choice, Mapping
    ) else choice


def allowed_tools(choice: Any) -> Body | None:
    """The `mode` and `tools` of such a choice, which some clients put in the choice itself."""
    if not isinstance(choice, Mapping) or choice.get("type") != "allowed_tools":
        return None
    return inner if isinstance(inner := choice.get("allowed_tools"), Mapping) else choice


def _is_forced(choice: Any) -> bool:
    if (allowed := allowed_tools(choice)) is not None:
        return allowed.get("mode") == "required"
    if isinstance(choice, Mapping):
        return (choice.get("type") or "function") == "function"
    return choice in ("required", "any")


def _functions(tools: Any) -> dict[str, Any]:
    tools = tools if isinstance(tools, list | tuple) else ()
    functions = [tool.get("function") for tool in tools if isinstance(tool, Mapping)]
    return {str(each.get("name")): each for each in functions if isinstance(each, Mapping)}


def _parameters(function: Body) -> dict[str, Any]:
    return dict(function.get("parameters") or _NO_PARAMETERS)


def _list_of_calls(functions: Mapping[str, Any], is_single: bool) -> dict[str, Any]:
    calls, definitions = [], {}
    for position, (name, function) in enumerate(functions.items()):
        parameters, place = _parameters(function), f"#/$defs/function{position}"
        # References start at the root of their own schema, and two tools may use the same names.
        if (moved := _with_references_under(place, parameters)) != parameters:
            definitions[f"function{position}"], parameters = moved, {"$ref": place}
        properties = {"name": {"type": "string", "enum": [name]}, "parameters": parameters}
        calls.append(
            {
                "type": "object",
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            }
        )
    schema = {"type": "array", "minItems": 1, "items": {"anyOf": calls}}
    return (
        schema
        | ({"maxItems": 1} if is_single else {})
        | ({"$defs": definitions} if definitions else {})
    )


def _with_references_under(place: str, schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_references_under(place, item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    moved = {key: _with_references_under(place, value) for key, value in schema.items()}
    if isinstance(path := moved.get("$ref"), str) and (path == "#" or path.startswith("#/")):
        moved["$ref"] = place + path[1:]
    return moved


def _count_calls(body: Body) -> int:
    calls = (message.get("tool_calls") for message in body.get("messages") or ())
    return sum(len(each) for each in calls if isinstance(each, list))
