"""Small streams in each API, and what the official clients make of a translation."""

import json
from dataclasses import dataclass, field
from functools import cache

import anthropic
import httpx2
import openai
import pytest
from openai.types import chat, responses
from pydantic import TypeAdapter

import tokenwire as tw
from support import chunk, frame, strict_json

WRITTEN = ("chat", "messages", "responses")
every_target = pytest.mark.parametrize("to", WRITTEN)
block_targets = pytest.mark.parametrize("to", ["messages", "responses"])
CLIENT_ERRORS = (openai.APIError, anthropic.APIError)


def events_of(output):
    """Checks that these are whole events, each named after its type if at all, and returns them."""
    *events, rest = output.split(b"\n\n")
    assert rest == b""
    values = []
    for event in events:
        *name, data = event.split(b"\n")
        if data != b"data: [DONE]" and not data.startswith(b":"):
            values.append(strict_json(data.removeprefix(b"data: ")))
            assert name == ([f"event: {values[-1]['type']}".encode()] if name else [])
    return values


def named(type, **members):
    return f"event: {type}\n".encode() + frame({"type": type, **members})


def call_chunk(index, arguments="", id=None, name=None):
    head = {"id": id, "type": "function"} if id else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk({"tool_calls": [{"index": index, **head, "function": function}]})


def messages_events(*blocks, stop="end_turn", first_usage=None, last_usage=None):
    """Each block is its start and then its deltas."""
    usage = first_usage or {"input_tokens": 3, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [named("message_start", message=message | {"usage": usage})]
    for index, (start, *deltas) in enumerate(blocks):
        events.append(named("content_block_start", index=index, content_block=start))
        events += [named("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(named("content_block_stop", index=index))
    usage = last_usage or {"output_tokens": 2}
    last = named("message_delta", delta={"stop_reason": stop}, usage=usage)
    return [*events, last, named("message_stop")]


def text_block(*pieces):
    return {"type": "text", "text": ""}, *({"type": "text_delta", "text": it} for it in pieces)


def thinking_block(text, signature):
    deltas = [{"type": "thinking_delta", "thinking": text}] if text else []
    last = {"type": "signature_delta", "signature": signature}
    return {"type": "thinking", "thinking": "", "signature": ""}, *deltas, last


def tool_block(id, name, *pieces):
    start = {"type": "tool_use", "id": id, "name": name, "input": {}}
    return start, *({"type": "input_json_delta", "partial_json": it} for it in pieces)


def responses_events(*items, status="completed", **members):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
    events = [named("response.created", response=head | {"status": "in_progress", "output": []})]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        events.append(named("response.output_item.added", output_index=index, item=item | empty))
        if item["type"] == "function_call":
            kind = "response.function_call_arguments.delta"
            events.append(named(kind, **place, delta=item["arguments"]))
        for part in item.get("content", ()):
            place["content_index"] = 0
            events.append(named("response.content_part.added", **place, part=part | {"text": ""}))
            events.append(named("response.output_text.delta", **place, delta=part["text"]))
        events.append(named("response.output_item.done", output_index=index, item=item))
    response = head | {"status": status, "output": items, **members}
    return [*events, named(f"response.{status}", response=response)]


def message_item(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content}


def call_item(id, name, arguments):
    head = {"type": "function_call", "id": f"fc_{id}", "call_id": id}
    return head | {"name": name, "arguments": arguments}


def gemini_events(*parts, finish="STOP", usage=None):
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = finish
    head = {"responseId": "g1", "modelVersion": "m"} | ({"usageMetadata": usage} if usage else {})
    return [frame({"candidates": [candidate], **head}) for candidate in candidates]


@dataclass
class Answer:
    """What every API can say. A call is its id, its name and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)


def parsed(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def answer_in_chat(message):
    calls = []
    for call in message.get("tool_calls") or ():
        if call["type"] == "custom":
            arguments = {"input": call["custom"]["input"]}
        else:
            arguments = parsed(call["function"]["arguments"])
        calls.append((call["id"], call[call["type"]]["name"], arguments))
    if legacy := message.get("function_call"):
        calls.append(("", legacy["name"], parsed(legacy["arguments"])))
    return Answer((message.get("content") or "") + (message.get("refusal") or ""), calls)


def answer_in(api, body):
    if api == "chat":
        return answer_in_chat(body["choices"][0]["message"])
    answer = Answer()
    for item in body["content" if api == "messages" else "output"]:
        match item["type"]:
            case "text":
                answer.text += item["text"]
            case "tool_use":
                answer.calls.append((item["id"], item["name"], item["input"]))
            case "message":
                answer.text += "".join(it.get("text", it.get("refusal")) for it in item["content"])
            case "function_call":
                answer.calls.append((item["call_id"], item["name"], parsed(item["arguments"])))
            case "custom_tool_call":
                answer.calls.append((item["call_id"], item["name"], {"input": item["input"]}))
    return answer


@cache
def _clients():
    def respond(request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, content=outputs.pop(), headers=headers)

    outputs, http = [], httpx2.Client(transport=httpx2.MockTransport(respond))
    options = {"base_url": "http://127.0.0.1", "api_key": "none", "http_client": http}
    return outputs, openai.OpenAI(**options), anthropic.Anthropic(**options)


def sdk_body(api, output):
    """The final object of the official stream helper, as a dict."""
    outputs, for_openai, for_anthropic = _clients()
    outputs.append(output)
    if api == "messages":
        with for_anthropic.messages.stream(model="m", messages=[], max_tokens=1) as events:
            final = events.get_final_message()
    elif api == "chat":
        with for_openai.chat.completions.stream(model="m", messages=[]) as events:
            # `get_final_completion` refuses an answer that ended for its length.
            final = events.until_done().current_completion_snapshot
    else:
        with for_openai.responses.stream(model="m", input="") as events:
            *_, last = events
        if last.type not in ("response.completed", "response.incomplete"):
            raise openai.APIError(last.type, request=None, body=None)
        final = last.response
    return final.model_dump(warnings=False)


def sdk_answer(api, output):
    return answer_in(api, sdk_body(api, output))


@cache
def _adapter(api, is_body):
    types = {
        "chat": (chat.ChatCompletionChunk, chat.ChatCompletion),
        "messages": (anthropic.types.RawMessageStreamEvent, anthropic.types.Message),
        "responses": (responses.ResponseStreamEvent, responses.Response),
    }
    return TypeAdapter(types[api][is_body])


def check_types(api, value, is_body=False):
    _adapter(api, is_body).validate_json(json.dumps(value), strict=True)


def check_events(api, output):
    for event in events_of(output):
        calls = [
            call for it in event.get("choices", ()) for call in it["delta"].get("tool_calls", ())
        ]
        # The SDK has no type for a ping, an error in chat or Messages, or a streamed custom call.
        is_typed = event.get("type") not in ("ping", "keepalive") and "error" not in event
        if is_typed and not any("custom" in call for call in calls):
            check_types(api, event)


def translated(source, to, **options):
    """The translation of some events, checked against the types of its API."""
    output = tw.convert(source, to, **options)
    check_events(to, output)
    return output


def translated_body(source, to):
    body = strict_json(tw.convert(source, to, stream=False))
    check_types(to, body, is_body=True)
    return body
