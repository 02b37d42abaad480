"""Builds streams of the Responses API, and checks ours as its strictest clients would."""

import json
from functools import cache

import httpx
import openai
import pydantic
from openai.types import responses as sdk

import tokenwire as tw
from support import strict_json

# Codex acts on these, and OpenAI sends them, although the SDK's type does not list them.
CODEX_CODES = {"context_length_exceeded", "insufficient_quota", "server_is_overloaded"}


def event(kind, **members):
    kind = kind if kind in ("error", "keepalive") else f"response.{kind}"
    data = json.dumps({"type": kind, **members}, separators=(",", ":"))
    return f"event: {kind}\ndata: {data}\n\n".encode()


def response(*output, status="completed", **members):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": status}
    echo = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return {**head, "output": list(output), **echo, **members}


CREATED = event("created", response=response(status="in_progress"))


def completed(*output, **members):
    return event("completed", response=response(*output, **members))


def message(*texts, id="msg_1", **members):
    parts = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    head = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
    return {**head, "content": parts, **members}


def reasoning(*texts, id="rs_1", **members):
    parts = [{"type": "summary_text", "text": text} for text in texts]
    return {"type": "reasoning", "id": id, "summary": parts, **members}


def call(arguments="", call_id="call_1", name="f", **members):
    head = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
    return {**head, "name": name, "arguments": arguments, **members}


def added(item, index=0):
    return event("output_item.added", output_index=index, item=item)


def done(item, index=0):
    return event("output_item.done", output_index=index, item=item)


def delta(text, index=0, kind="output_text", **members):
    return event(f"{kind}.delta", output_index=index, delta=text, **members)


def events_of(frames):
    """Checks that these are whole, named and numbered events, and returns their data."""
    *blocks, rest = frames.split(b"\n\n")
    assert rest == b""
    events = []
    for block in (block for block in blocks if not block.startswith(b":")):
        name, data = block.decode().splitlines()
        events.append(strict_json(data.removeprefix("data: ").encode()))
        assert name == f"event: {events[-1]['type']}"
    assert [it["sequence_number"] for it in events] == list(range(len(events)))
    return events


@cache
def event_types():
    return pydantic.TypeAdapter(sdk.ResponseStreamEvent)


def validate(data):
    error = data.get("response", {}).get("error")
    if error and error["code"] in CODEX_CODES:
        error = {**error, "code": "server_error"}
        data = {**data, "response": {**data["response"], "error": error}}
    if data["type"] != "keepalive":
        event_types().validate_json(json.dumps(data), strict=True)


def checked(frames):
    """The last response of a stream whose events are valid, in order, and agree with each other."""
    events = events_of(frames)
    assert [it["type"] for it in events[:2]] == ["response.created", "response.in_progress"]
    final, ids, finished, texts = events[-1]["response"], [], [], {}
    assert events[-1]["type"] == f"response.{final['status']}"
    assert final["id"] == events[0]["response"]["id"]
    for data in events:
        validate(data)
        kind, index = data["type"].removeprefix("response."), data.get("output_index")
        place = index, data.get("content_index"), data.get("summary_index")
        if kind == "output_item.added":
            assert index == len(ids)
            ids.append(data["item"]["id"])
        elif kind == "output_item.done":
            finished.append(data["item"])
            assert data["item"]["id"] == ids[index]
        elif index is not None:
            assert data["item_id"] == ids[index]
            assert ids[index] not in [item["id"] for item in finished]
            if kind.endswith("part.added"):
                texts[place] = ""
            elif kind.endswith(".delta"):
                is_call = place[1:] == (None, None)
                texts[place] = (texts.get(place, "") if is_call else texts[place]) + data["delta"]
            elif kind.endswith(".done") and "part" not in data:
                (key,) = {"text", "refusal", "arguments", "input"} & set(data)
                assert data[key] == texts.get(place, "")
    assert [item["id"] for item in final["output"]] == ids
    assert len(set(ids)) == len(ids)
    if final["status"] != "failed":
        assert len(finished) == len(ids)
        assert final["status"] == "incomplete" or sdk_final(frames).id == final["id"]
    return final


@cache
def client():
    served = []

    def answer(_):
        return httpx.Response(
            200, content=served.pop(), headers={"content-type": "text/event-stream"}
        )

    http = httpx.Client(transport=httpx.MockTransport(answer))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=http), served


def sdk_final(frames):
    """What the SDK's stream helper makes of these bytes."""
    sdk_client, served = client()
    served.append(frames)
    with sdk_client.responses.stream(model="m", input="") as stream:
        return stream.get_final_response()


def body_of(source, **options):
    return json.loads(tw.convert(source, stream=False, **options))


def choice_of(source, **options):
    return tw.aggregate(source, api="responses", **options).to_dict()["choices"][0]
