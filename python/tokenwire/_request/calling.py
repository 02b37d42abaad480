"""What a chat request says about calls and reasoning, for the parsers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenwire._native import Conversation
from tokenwire._request.fields import Body
from tokenwire.protocol import ParsingOptions


@dataclass(slots=True)
class RequestParsing(ParsingOptions):
    """`ParsingOptions` with what only a request can tell. The core reads these fields."""

    switches: dict[str, Any] = field(default_factory=dict)
    is_legacy: bool = False
    earlier_calls: int = 0


def parsing_for(
    conversation: Conversation, body: Body, given: ParsingOptions | None
) -> ParsingOptions | None:
    """The server's parsers with the request's options, which outrank the server's own."""
    if given is None:
        if not conversation.is_forced and body.get("include_reasoning") is not False:
            return None
        given = ParsingOptions()
    tools, choice = conversation.tools()
    tools = tools or given.tools
    template = body.get("chat_template_kwargs") or body.get("chat_template_args")
    switches = {"reasoning_effort": body.get("reasoning_effort")}

    def option(name: str) -> Any:
        return getattr(given, name) if body.get(name) is None else body[name]

    return RequestParsing(
        given.reasoning_parser,
        given.tool_call_parser,
        tools,
        given.prompt_end,
        (choice or given.tool_choice) if tools else "none",
        option("parallel_tool_calls"),
        option("include_reasoning"),
        switches={**switches, **template} if isinstance(template, Mapping) else switches,
        is_legacy=conversation.has_legacy_functions,
        earlier_calls=conversation.calls if conversation.is_forced else 0,
    )
