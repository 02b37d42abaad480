"""Small requests, and an independent reading of what a body of each API says."""

import json
from collections.abc import Iterator
from functools import cache
from typing import get_args

import pytest

import tokenwire as tw
from support import provider_files
from tokenwire._types.apis import WrittenApi

APIS = tuple(api for api in get_args(WrittenApi) if api != "completions")
HELLO = {"role": "user", "content": "Hi"}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


def body_of(api, *turns, **fields):
    key = "input" if api == "responses" else "messages"
    bound = {"max_tokens": 99} if api == "messages" else {}
    return {"model": "m", key: list(turns or [HELLO]), **bound, **fields}


def request(api, *turns, **fields):
    return tw.parse_request(json.dumps(body_of(api, *turns, **fields)), api=api)


def refusal(call, *arguments, **options):
    """The field by which a call refuses its request."""
    with pytest.raises(tw.InvalidRequestError) as caught:
        call(*arguments, **options)
    assert caught.value.status == 400
    assert caught.value.param in caught.value.message
    return caught.value.param


def chat_call(id, name="f", arguments="{}", **more):
    function = {"name": name, "arguments": arguments}
    return {"id": id, "type": "function", "function": function, **more}


def chat_calls(*calls, **more):
    return {"role": "assistant", "content": None, "tool_calls": list(calls), **more}


def chat_result(id, content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def recorded_requests():
    """Gemini's requests are left out, since that API is only read."""
    return [
        pytest.param(path, api, id=f"{folder}-{name}")
        for folder, api in (("anthropic", "messages"), ("responses", "responses"), ("chat", "chat"))
        for pattern in (f"requests/{folder}/*.json", f"{folder}/*.request.json")
        for path, name in provider_files(pattern)
    ]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if "text" in part)


def calls_and_results(api, body):
    """The calls as (id, arguments) and the results as (id, text), each in order."""
    calls, results = [], []
    turns = body["input" if api == "responses" else "messages"]
    for turn in [] if isinstance(turns, str) else turns:
        for call in turn.get("tool_calls", ()):
            if call["type"] == "custom":
                calls.append((call["id"], {"input": call["custom"]["input"]}))
            else:
                calls.append((call["id"], json.loads(call["function"]["arguments"])))
        if turn.get("role") == "tool":
            results.append((turn["tool_call_id"], _text(turn["content"])))
        blocks = turn["content"] if isinstance(turn.get("content"), list) else []
        for each in [turn, *blocks]:
            match each.get("type"):
                case "tool_use":
                    calls.append((each["id"], each["input"]))
                case "function_call":
                    calls.append((each["call_id"], json.loads(each["arguments"])))
                case "custom_tool_call":
                    calls.append((each["call_id"], {"input": each["input"]}))
                case "tool_search_call" if each["execution"] == "client":
                    calls.append((each["call_id"], each["arguments"]))
                case "tool_search_output" if each["execution"] == "client":
                    names = ", ".join(tool["name"] for tool in each["tools"])
                    results.append((each["call_id"], f"These tools can now be called: {names}"))
                case "tool_result":
                    error = "Error: " if each.get("is_error") else ""
                    results.append((each["tool_use_id"], error + _text(each.get("content"))))
                case "function_call_output" | "custom_tool_call_output":
                    results.append((each["call_id"], _text(each["output"])))
    return calls, results


def members(value, path=""):
    """Each value inside this one, as its path, its owner and its key there."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            inner = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".lstrip(".")
            yield inner, value, key
            yield from members(value[key], inner)


@cache
def _adapter(api, stream):
    from pydantic import TypeAdapter

    if api == "messages":
        from anthropic.types import message_create_params as params
    elif api == "responses":
        from openai.types.responses import response_create_params as params
    else:
        from openai.types.chat import completion_create_params as params
    prefix = {"messages": "Message", "responses": "Response", "chat": "Completion"}[api]
    return TypeAdapter(getattr(params, f"{prefix}CreateParams{'' if stream else 'Non'}Streaming"))


def _whole(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: _whole(each) for key, each in value.items()}
    return [_whole(each) for each in value] if isinstance(value, list | Iterator) else value


# Members that servers read although the SDKs' types lack them.
_BEYOND_THE_SDK = {
    "chat": {"reasoning_content", "reasoning_details", "extra_content"},
    "messages": set(),
    "responses": set(),
}


def check_as_sdk(api, body):
    """Checks a body against the SDK's parameter type, which must also know each of its members."""
    known = _whole(_adapter(api, bool(body.get("stream"))).validate_python(body))
    kept = {path for path, _, _ in members(known)}
    unknown = {
        key
        for path, _, key in members(body)
        if path not in kept and isinstance(key, str) and path.rpartition(".")[0] in kept | {""}
    }
    assert unknown <= _BEYOND_THE_SDK[api]
