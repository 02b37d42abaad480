"""Ways to spell Messages streams, and to check them as their strictest clients do."""

import json

import anthropic
import httpx2
import pydantic
from anthropic.types import ErrorResponse, RawMessageStreamEvent

from support import strict_json

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)

DELTAS_OF = {
    "text": {"text_delta", "citations_delta"},
    "thinking": {"thinking_delta", "signature_delta"},
    "tool_use": {"input_json_delta"},
    "server_tool_use": {"input_json_delta"},
    "mcp_tool_use": {"input_json_delta"},
}


def event(kind, /, padding=0, **members):
    data = json.dumps({"type": kind, **members}, separators=(",", ":"))
    return f"event: {kind}\ndata: {data[:-1]}{' ' * padding}}}\n\n".encode()


def start(**members):
    usage = {"input_tokens": 10, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    ending = {"stop_reason": None, "stop_sequence": None}
    return event("message_start", message={**message, **ending, "usage": usage, **members})


def opening(index, kind, **members):
    return event("content_block_start", index=index, content_block={"type": kind, **members})


def delta(index, kind, padding=0, **members):
    return event("content_block_delta", padding, index=index, delta={"type": kind, **members})


def closing(index, **members):
    return event("content_block_stop", index=index, **members)


def text(index, *pieces):
    deltas = (delta(index, "text_delta", 5 * at % 19, text=it) for at, it in enumerate(pieces))
    return opening(index, "text", text="") + b"".join(deltas) + closing(index)


def thinking(index, *pieces, signature="sig"):
    deltas = b"".join(delta(index, "thinking_delta", thinking=it) for it in pieces)
    signed = delta(index, "signature_delta", signature=signature)
    return opening(index, "thinking", thinking="", signature="") + deltas + signed + closing(index)


def call(index, *pieces, kind="tool_use", **members):
    head = {"id": f"toolu_{index}", "name": "f", "input": {}, **members}
    deltas = b"".join(delta(index, "input_json_delta", partial_json=it) for it in pieces)
    return opening(index, kind, **head) + deltas + closing(index)


def whole(index, kind, **members):
    return opening(index, kind, **members) + closing(index)


def end(reason="end_turn", usage=None, beside=None, **members):
    ending = {"stop_reason": reason, "stop_sequence": None, **members}
    usage = usage or {"output_tokens": 5}
    return event("message_delta", delta=ending, usage=usage, **beside or {}) + event("message_stop")


def message(*blocks, **ending):
    return start() + b"".join(blocks) + end(**ending)


def events_of(frames):
    """Checks the framing, the order and the SDK's types, and returns the events without pings."""
    *frames, rest = frames.split(b"\n\n")
    assert rest == b""
    events = []
    for frame in frames:
        name, data = frame.split(b"\n")
        data = data.removeprefix(b"data: ")
        value = strict_json(data)
        assert name.decode() == f"event: {value['type']}"
        if value["type"] == "error":
            ErrorResponse.model_validate_json(data, strict=True)
        elif value["type"] != "ping":
            EVENT.validate_json(data, strict=True)
        events += [value] * (value["type"] != "ping")
    check_order(events)
    return events


def check_order(events):
    kinds = [it["type"] for it in events]
    last = ["error"] if kinds[-1] == "error" else ["message_delta", "message_stop"]
    assert kinds[-len(last) :] == last
    assert kinds == ["error"] or kinds[0] == "message_start"
    index, block = 0, None
    for it in events[1 : -len(last)]:
        assert it["index"] == index
        assert (block is None) == (it["type"] == "content_block_start")
        if it["type"] == "content_block_start":
            block = it["content_block"]["type"]
        elif it["type"] == "content_block_delta":
            assert it["delta"]["type"] in DELTAS_OF.get(block, ())
        else:
            index, block = index + (not it.get("incomplete")), None
    assert block is None or last == ["error"]


class Sdk:
    """Anthropic's client, answered with given bytes. It is slow to make, so tests share it."""

    def __init__(self):
        transport = httpx2.MockTransport(self.answer)
        self.client = anthropic.Anthropic(
            api_key="none",
            base_url="http://127.0.0.1",
            http_client=httpx2.Client(transport=transport),
        )

    def answer(self, _):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=self.frames)

    def final_message(self, frames):
        self.frames = frames
        with self.client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
            final = stream.get_final_message()
        return without_nulls(final.to_dict(mode="json", warnings=False))


final_message = Sdk().final_message


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(it) for key, it in value.items() if it is not None}
    return [without_nulls(it) for it in value] if isinstance(value, list) else value
