"""Requests and checks that are the same for clients of Messages and of Responses."""

import asyncio
import json

import anthropic
import openai
import pytest

import tokenwire as tw
from serve.serving_support import PATIENCE, client, post
from tokenwire.testing import script

both_apis = pytest.mark.parametrize("api", ["messages", "responses"])

ASK = {
    "messages": {"model": "m", "max_tokens": 64, "messages": [{"role": "user", "content": "Hi"}]},
    "responses": {"model": "m", "input": "Hi"},
}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL_LOOP = [
    script("Looking.", reasoning="Hm.", tool_calls=[("weather", {"city": "Tromsø"})]),
    script("It is cold."),
]


def ask(url, api, headers=None, **fields):
    return post(f"{url}/v1/{api}", json=ASK[api] | fields, headers=headers)


def events_of(api, stream):
    """The JSON of each event, after a check of its name and, for Responses, its number and id."""
    frames = tw.SSEDecoder().feed(stream)
    events = [json.loads(frame.data) for frame in frames]
    assert [frame.event for frame in frames] == [event["type"] for event in events]
    if api == "responses":
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert events[0]["type"] == "response.created"
        labels = [event["response"] for event in events if "response" in event]
        assert len({(each["id"], each["created_at"]) for each in labels}) == 1
    return events


def text_of(api, body):
    return tw.aggregate(body, api=api).choices[0].message.content


def sdk(url, api, is_async=False, api_key="none"):
    if api == "responses":
        return client(url, openai.AsyncOpenAI if is_async else openai.OpenAI, api_key)
    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    return kind(base_url=url, api_key=api_key, max_retries=0, timeout=PATIENCE)


def call(url, api, stream, is_async=False, **fields):
    """The SDK's final message or response."""
    final = "get_final_message" if api == "messages" else "get_final_response"
    fields = ASK[api] | fields

    async def call_async():
        async with sdk(url, api, True) as own:
            if not stream:
                return await getattr(own, api).create(**fields)
            async with getattr(own, api).stream(**fields) as events:
                return await getattr(events, final)()

    if is_async:
        return asyncio.run(call_async())
    with sdk(url, api) as own:
        if not stream:
            return getattr(own, api).create(**fields)
        with getattr(own, api).stream(**fields) as events:
            return getattr(events, final)()


def said(answer):
    return answer.content[-1].text if hasattr(answer, "content") else answer.output_text


def check_tool_loop(url, engine, api, stream, is_async=False):
    """Runs two turns against an engine that plays `TOOL_LOOP`, sending back what the SDK gave."""
    history = [{"role": "user", "content": "Weather?"}]
    if api == "messages":
        fields = {"tools": [{"name": "weather", "input_schema": SCHEMA}], "messages": history}
        first = call(url, api, stream, is_async, **fields)
        use = first.content[-1]
        assert (first.stop_reason, use.input) == ("tool_use", {"city": "Tromsø"})
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "-5"}
        history += [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result]},
        ]
    else:
        tool = {"type": "function", "name": "weather", "parameters": SCHEMA}
        fields = {"tools": [tool], "input": history}
        first = call(url, api, stream, is_async, **fields)
        use = first.output[-1]
        assert json.loads(use.arguments) == {"city": "Tromsø"}
        result = {"type": "function_call_output", "call_id": use.call_id, "output": "-5"}
        history += [*first.output, result]
    assert said(call(url, api, stream, is_async, **fields)) == "It is cold."

    request = engine.take_requests()[1]
    _, assistant, tool = request.messages
    [sent] = assistant["tool_calls"]
    assert (sent["id"], json.loads(sent["function"]["arguments"])) == ("call_0", {"city": "Tromsø"})
    assert assistant["reasoning_content"] == "Hm."
    assert (tool["role"], tool["tool_call_id"], tool["content"]) == ("tool", "call_0", "-5")
    assert request.body["tools"][0]["function"]["parameters"] == SCHEMA
