"""The call that the mock makes when `tool_choice` leaves it no other answer."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._native import dumps
from tokenwire._types.errors import InvalidRequestError
from tokenwire.testing._example import NoExampleError, example_value

# So many characters of the arguments count as one token.
_TOKEN_CHARACTERS = 4


@dataclass(frozen=True, slots=True)
class ForcedCall:
    """`kind` is `function` or `custom`, and `text` is the arguments or the input."""

    kind: str
    name: str
    text: str

    @classmethod
    def of(cls, request: Request) -> ForcedCall | None:
        """A call of the tool that the request names, or of the first that it allows."""
        choice, tools = request.body.get("tool_choice"), request.body.get("tools") or []
        if request.api != "chat" or choice in (None, "none", "auto"):
            return None
        wanted = tools if isinstance(choice, str) else [choice]
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            allowed = choice.get("allowed_tools") or choice
            if allowed.get("mode") != "required":
                return None
            wanted = allowed["tools"] if isinstance(allowed.get("tools"), list) else []
        declared = {_identity(tool): position for position, tool in enumerate(tools)}
        for identity in map(_identity, wanted):
            if identity is not None and (position := declared.get(identity)) is not None:
                kind, name = identity
                return cls(kind, name, _arguments(tools[position][kind], kind))
        raise InvalidRequestError("tool_choice allows none of the declared tools", "tool_choice")

    def steps(
        self, request: Request, prompt_tokens: int, seed: int
    ) -> Iterator[list[dict[str, Any]]]:
        """The chunks that are due with each token. The first token is the tool's name."""
        text, size = self.text, _TOKEN_CHARACTERS
        pieces = ["", *(text[start : start + size] for start in range(0, len(text), size))]
        sent = pieces[: request.stop_conditions().max_tokens]
        finish = "tool_calls" if len(sent) == len(pieces) else "length"
        head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": request.model,
        }

        def chunk(index: int, delta: dict[str, Any], finish: str | None = None) -> dict[str, Any]:
            return head | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}

        key, indexes = "input" if self.kind == "custom" else "arguments", range(request.n)
        for position, piece in enumerate(sent or [""]):
            chunks = []
            for index in indexes if sent else ():
                call: dict[str, Any] = {"index": 0, self.kind: {key: piece}}
                delta: dict[str, Any] = {"tool_calls": [call]}
                if position == 0:
                    delta["role"], call[self.kind]["name"] = "assistant", self.name
                    call |= {"id": f"call_{seed + index:08x}", "type": self.kind}
                chunks.append(chunk(index, delta))
            if position + 1 >= len(sent):
                usage = {
                    "prompt_tokens": prompt_tokens,
                    "completion_tokens": len(sent) * request.n,
                    "total_tokens": prompt_tokens + len(sent) * request.n,
                }
                chunks += [chunk(index, {}, finish) for index in indexes]
                chunks.append(head | {"choices": [], "usage": usage})
            yield chunks


def _identity(tool: Any) -> tuple[str, str] | None:
    """The kind and name of a tool that a client runs."""
    kind = (tool.get("type") or "function") if isinstance(tool, dict) else None
    if kind not in ("function", "custom") or not isinstance(tool.get(kind), dict):
        return None
    name = tool[kind].get("name")
    return (kind, name) if isinstance(name, str) else None


def _arguments(tool: dict[str, Any], kind: str) -> str:
    if kind == "custom":
        return "river"
    try:
        return dumps(example_value(tool.get("parameters") or {})).decode()
    except NoExampleError as error:
        message = f"the mock cannot make arguments for the schema of {tool['name']!r}: {error}"
        raise InvalidRequestError(message, "tools") from None
