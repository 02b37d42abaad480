"""What the plugin tries at start-up, to see that it makes the prompts that vLLM makes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

_TEXT = (
    " It's 12,345.60 o'clock in Troms\u00f8:\r\n\tdef f(x):  \n\n    return {'a': \"<b>\\n\"}"
    " \u6771\u4eac \U0001f30a e\u0301 \u212b \ufb01\u00a0\u200d\x00 "
)
_AROUND = [("", ""), ("a", "b"), ("a ", " b"), ("a\n\n", "\n\nb"), ("\t\u00a0", "\u0301\x1f")]

_PROPERTIES = {
    "text": {"type": "string", "description": _TEXT, "enum": ["a", "b"]},
    "limit": {"type": ["number", "null"], "default": 1e-07},
    "flags": {"type": "array", "items": {"type": "boolean"}},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["text"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": _TEXT, "parameters": _PARAMETERS},
    }
    for name in ("write", "read")
]


def texts(special_tokens: Sequence[str]) -> Iterator[str]:
    """Plain text, and each special token beside all that could change how it is found."""
    yield from ("", _TEXT, _TEXT.strip())
    for token in special_tokens:
        yield from (f"{before}{token}{after}" for before, after in _AROUND)
        yield f"{token}{token} {token}"
    yield _TEXT.join(special_tokens[:8])


def conversations() -> Iterator[tuple[list[dict[str, Any]], dict[str, Any]]]:
    """Messages as vLLM prepares them, and the template's other variables."""
    arguments = {"text": _TEXT, "limit": 2.5, "flags": [True, False, None]}
    calls = [
        {
            "id": f"abcdefgh{at}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for at, name in enumerate(("write", "read"))
    ]
    thought = {"reasoning": _TEXT, "reasoning_content": _TEXT}
    for content in (_TEXT, [{"type": "text", "text": _TEXT}]):
        system, user, answer = (
            {"role": role, "content": content} for role in ("system", "user", "assistant")
        )
        results = [{"role": "tool", "tool_call_id": it["id"], "content": content} for it in calls]
        histories: list[list[dict[str, Any]]] = [
            [user],
            [system, user, answer | thought, user],
            [user, answer | {"tool_calls": calls[:1]}, results[0], answer, user],
            [system, user, answer | thought | {"tool_calls": calls}, *results],
        ]
        switches = [{}, {"enable_thinking": False, "thinking": False}]
        for messages, tools, switch in itertools.product(histories, (None, TOOLS), switches):
            yield messages, {"tools": tools, "add_generation_prompt": True, **switch}
