"""The parts of an answer that are written once: the details of its usage, and a whole body."""

from __future__ import annotations

from typing import Any

from tokenwire._native import dumps, wire_dict
from tokenwire.vllm._answer import Answer


def prompt_details(answer: Answer, is_chat: bool) -> dict[str, Any]:
    """The `prompt_tokens_details` that `--enable-prompt-tokens-details` asks for."""
    cached, created = answer.cache_counts or (None, None)
    details: dict[str, Any] = {"cached_tokens": cached}
    if is_chat:
        placeholders = answer.submissions[0].prompt.get("mm_placeholders") or {}
        counts = {
            modality: sum(span.length for span in spans)
            for modality, spans in placeholders.items()
            if spans
        }
        details |= {"created_cache_tokens": created, "multimodal_tokens": counts or None}
    return {name: value for name, value in details.items() if value is not None}


def whole_body(response: Any, blank: dict[str, Any], usage: dict[str, Any]) -> bytes:
    """A response as JSON, with the nulls of `blank`, which is vLLM's body for an empty choice."""
    body: dict[str, Any] = blank | wire_dict(response, raw_logprobs=True) | {"usage": usage}
    blank_choice = blank["choices"][0]
    body["choices"] = [blank_choice | choice for choice in body["choices"]]
    if "message" in blank_choice:
        for choice in body["choices"]:
            message = choice["message"] = blank_choice["message"] | choice["message"]
            if not (message["content"] or message.get("reasoning") or message.get("tool_calls")):
                message["content"] = ""
    return dumps(body)
