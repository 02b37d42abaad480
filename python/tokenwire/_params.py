"""A message of a response, as a message of the next request."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenwire._responses import FunctionCall, Message, ToolCall

# Where OpenRouter and tokenwire, and where LiteLLM, keep blocks of reasoning that may be sealed.
_REASONING_LISTS = ("reasoning_details", "thinking_blocks", "reasoning_items")
_SEALS = ("signature", "data", "encrypted_content")


def message_param(message: Message) -> dict[str, Any]:
    """What `Message.to_param` returns."""
    param: dict[str, Any] = {"role": "assistant", "content": message.content}
    if message.refusal:
        param["refusal"] = message.refusal
    if message.tool_calls:
        param["tool_calls"] = [_call(call) for call in message.tool_calls]
    if message.function_call:
        param["function_call"] = _function(message.function_call)
    if message.audio and message.audio.id:
        param["audio"] = {"id": message.audio.id}
    if message.content is None and param.keys() <= {"role", "content", "refusal"}:
        # Servers refuse a turn that has neither content nor calls.
        param["content"] = ""
    for name in _REASONING_LISTS:
        # An issuer checks the whole sequence, so its unsigned blocks go back too.
        if isinstance(blocks := message.extra.get(name), list) and any(map(_is_sealed, blocks)):
            param[name] = deepcopy(blocks)
    param |= _gemini_signature(message.extra)
    if message.tool_calls and message.reasoning_content and not _has_signature(param):
        # A model that reasons between calls needs it back, and DeepSeek refuses the turn without.
        key = "reasoning" if message.reasoning_field == "reasoning" else "reasoning_content"
        param[key] = message.reasoning_content
    return param


def _has_signature(param: dict[str, Any]) -> bool:
    """Whether the reasoning already goes back, in the form that its issuer reads."""
    is_geminis = any("extra_content" in part for part in (param, *param["tool_calls"]))
    return is_geminis or any(name in param for name in _REASONING_LISTS)


def _is_sealed(block: object) -> bool:
    return isinstance(block, dict) and any(block.get(key) for key in _SEALS)


def _call(call: ToolCall) -> dict[str, Any]:
    if call.type == "custom":
        body = {"custom": {"name": call.function.name, "input": call.function.arguments}}
    else:
        body = {"function": _function(call.function)}
    return {"id": call.id, "type": call.type, **body, **_gemini_signature(call.extra)}


def _function(function: FunctionCall) -> dict[str, str]:
    # Some servers send no text for a call without arguments, and then refuse that as not JSON.
    return {"name": function.name, "arguments": function.arguments or "{}"}


def _gemini_signature(extra: dict[str, Any]) -> dict[str, Any]:
    """Gemini's chat endpoint refuses a call that comes back without its signature."""
    content = extra.get("extra_content")
    google = content.get("google") if isinstance(content, dict) else None
    signature = google.get("thought_signature") if isinstance(google, dict) else None
    return {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}
