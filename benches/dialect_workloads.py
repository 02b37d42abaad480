"""Seeded streams in the shapes that Anthropic, OpenAI's Responses API and Gemini really send."""

import json
import random
import string

from workloads import LENGTH, chat_events, pieces

PROMPT_TOKENS = 37

_compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def _named(type, padding="", **members):
    return (
        f"event: {type}\ndata: {_compact({'type': type, **members})[:-1]}{padding}}}\n\n".encode()
    )


def messages_events(count=LENGTH, seed=0):
    """Each event has up to 15 spaces before its last brace."""
    rng = random.Random(seed)

    def event(type, **members):
        return _named(type, " " * rng.randint(0, 15), **members)

    usage = {"input_tokens": PROMPT_TOKENS, "cache_creation_input_tokens": 0}
    usage |= {"cache_read_input_tokens": 0, "output_tokens": 1}
    message = {"model": "claude-opus-4-6", "id": f"msg_{rng.getrandbits(96):024x}"}
    message |= {"type": "message", "role": "assistant", "content": [], "stop_reason": None}
    message |= {"stop_sequence": None, "usage": usage | {"service_tier": "standard"}}
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces(count, seed)]
    ending = {"stop_reason": "end_turn", "stop_sequence": None}
    return [
        event("message_start", message=message),
        event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        b'event: ping\ndata: {"type": "ping"}\n\n',
        *(event("content_block_delta", index=0, delta=delta) for delta in deltas),
        event("content_block_stop", index=0),
        event("message_delta", delta=ending, usage=usage | {"output_tokens": count}),
        event("message_stop"),
    ]


def responses_events(count=LENGTH, seed=0):
    """Each event is numbered, and each delta is padded to a multiple of 16 characters."""
    rng, texts = random.Random(seed), pieces(count, seed)
    response = {"id": f"resp_{rng.getrandbits(200):050x}", "object": "response"}
    response |= {"created_at": 1798178018, "status": "in_progress", "background": False}
    response |= dict.fromkeys(["completed_at", "error", "incomplete_details", "instructions"])
    response |= dict.fromkeys(["max_output_tokens", "max_tool_calls", "previous_response_id"])
    response |= dict.fromkeys(["prompt_cache_key", "safety_identifier", "usage", "user"])
    response |= {"model": "gpt-4o-2024-08-06", "output": [], "parallel_tool_calls": True}
    response |= {"frequency_penalty": 0.0, "presence_penalty": 0.0, "temperature": 1.0}
    response |= {"reasoning": {"effort": None, "summary": None}, "service_tier": "default"}
    response |= {"store": False, "text": {"format": {"type": "text"}, "verbosity": "medium"}}
    response |= {"tool_choice": "auto", "tools": [], "top_logprobs": 0, "top_p": 1.0}
    response |= {"truncation": "disabled", "metadata": {}}
    usage = {"input_tokens": PROMPT_TOKENS, "input_tokens_details": {"cached_tokens": 0}}
    usage |= {"output_tokens": count, "output_tokens_details": {"reasoning_tokens": 0}}
    usage |= {"total_tokens": PROMPT_TOKENS + count}

    item = {"id": f"msg_{rng.getrandbits(200):050x}", "type": "message", "status": "in_progress"}
    item |= {"content": [], "role": "assistant"}
    part = {"type": "output_text", "annotations": [], "logprobs": [], "text": "".join(texts)}
    whole_item = item | {"status": "completed", "content": [part]}
    whole = response | {"status": "completed", "output": [whole_item], "usage": usage}
    place = {"content_index": 0, "item_id": item["id"], "output_index": 0}

    def delta(text):
        padding = "".join(rng.choices(string.ascii_letters, k=-len(text) % 16))
        return place | {"delta": text, "logprobs": [], "obfuscation": padding}

    events = [
        ("created", {"response": response}),
        ("in_progress", {"response": response}),
        ("output_item.added", {"item": item, "output_index": 0}),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        *(("output_text.delta", delta(text)) for text in texts),
        ("output_text.done", place | {"logprobs": [], "text": part["text"]}),
        ("content_part.done", place | {"part": part}),
        ("output_item.done", {"item": whole_item, "output_index": 0}),
        ("completed", {"response": whole}),
    ]
    return [
        _named(f"response.{type}", **dict(sorted((members | {"sequence_number": number}).items())))
        for number, (type, members) in enumerate(events)
    ]


def gemini_events(count=LENGTH, seed=0):
    """Each chunk has the usage so far, and lines end in CRLF."""
    spell = json.JSONEncoder(separators=(",", ": "), ensure_ascii=False).encode
    labels = {"modelVersion": "gemini-2.5-flash"}
    labels |= {"responseId": f"{random.Random(seed).getrandbits(92):023x}"}

    def event(tokens, text):
        ending = {"finishReason": "STOP"} if tokens == count else {}
        candidate = {"content": {"parts": [{"text": text}], "role": "model"}, **ending, "index": 0}
        usage = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": tokens}
        usage |= {"totalTokenCount": PROMPT_TOKENS + tokens}
        usage |= {"promptTokensDetails": [{"modality": "TEXT", "tokenCount": PROMPT_TOKENS}]}
        chunk = {"candidates": [candidate], "usageMetadata": usage, **labels}
        return f"data: {spell(chunk)}\r\n\r\n".encode()

    return [event(*numbered) for numbered in enumerate(pieces(count, seed), 1)]


def finished_chat_events(count=LENGTH, seed=0):
    """OpenAI's padded chunks. Like the other streams here, the answer ends by itself."""
    events = chat_events(padded=True, count=count, seed=seed)
    return [it.replace(b'"finish_reason":"length"', b'"finish_reason":"stop"') for it in events]


STREAMS = {
    "chat": finished_chat_events,
    "messages": messages_events,
    "responses": responses_events,
    "gemini": gemini_events,
}
