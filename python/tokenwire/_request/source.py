"""A request as a client of Messages or Responses sent it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tokenwire._errors import InvalidRequestError
from tokenwire._request import from_messages, from_responses
from tokenwire._request.members import Json, get
from tokenwire._request.trail import Trail
from tokenwire._stored import stored

# The members of a Responses request that its response object repeats.
_ECHOED = (
    "frequency_penalty",
    "instructions",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "parallel_tool_calls",
    "presence_penalty",
    "prompt_cache_key",
    "reasoning",
    "safety_identifier",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_logprobs",
    "top_p",
    "truncation",
    "user",
)


@stored
@dataclass(slots=True)
class Source:
    """`tools` says what each chat tool stands for, and `fields` where each chat field came from.

    `bent` names the chat fields that have to be read again for the third API.
    """

    api: Literal["messages", "responses"]
    body: Json
    tools: dict[str, Json]
    fields: dict[str, str]
    bent: set[str]

    def for_writer(self) -> Json:
        """What the writer of the answer has to know."""
        names = _ECHOED if self.api == "responses" else ()
        echo = {name: self.body[name] for name in names if self.body.get(name) is not None}
        return {"echo": _completed(echo), "tools": self.tools}

    def renamed(self, error: InvalidRequestError) -> InvalidRequestError:
        """An error about the chat form, with its field named as the client wrote it."""
        if error.param is None or error.param not in self.fields:
            return error
        param = self.fields[error.param]
        message = error.message
        if message.startswith(error.param):
            message = param + message.removeprefix(error.param)
        else:
            message = f"{param}: {message}"
        return InvalidRequestError(message, param, code=error.code, status=error.status)


def _completed(echo: Json) -> Json:
    """Adds the members that a request may leave out, but that a response must have."""
    if "tools" in echo:
        function = {"description": None, "parameters": None, "strict": None}
        echo["tools"] = [_filled(tool, "function", function) for tool in echo["tools"]]
    if "tool_choice" in echo:
        echo["tool_choice"] = _filled(echo["tool_choice"], "allowed_tools", {"mode": "auto"})
    if "reasoning" in echo:
        echo["reasoning"] = {"effort": None, "summary": None} | echo["reasoning"]
    if "text" in echo:
        text = {name: value for name, value in echo["text"].items() if value is not None}
        given = text.get("format") or {"type": "text"}
        schema = {"name": "response", "description": None, "strict": False}
        echo["text"] = text | {"format": _filled(given, "json_schema", schema)}
    return echo


def _filled(value: object, kind: str, defaults: Json) -> object:
    """If `value` is an object of this type, a copy with defaults for what is missing or null."""
    if not isinstance(value, dict) or value.get("type") != kind:
        return value
    return value | {name: it for name, it in defaults.items() if value.get(name) is None}


def read(api: Literal["messages", "responses"], body: Json, trail: Trail) -> tuple[Json, Source]:
    """Returns the chat form. For another target than chat, it keeps what only chat lacks."""
    if get(body, "n", int) not in (None, 1):
        raise one_choice(api)
    if api == "messages":
        chat, tools = from_messages.read(body, trail), dict[str, Json]()
    else:
        chat, tools = from_responses.read(body, trail)
    if chat.get("stream") is True:
        # Both APIs always report usage, which a chat stream has only on request.
        chat["stream_options"] = {"include_usage": True}
    return chat, Source(api, body, tools, trail.fields, trail.bent)


def one_choice(api: str) -> InvalidRequestError:
    return InvalidRequestError(f"n must be 1, because the {api.title()} API has one choice", "n")
