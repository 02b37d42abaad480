"""The mock calls a tool when it is forced to, so that clients can run a tool loop against it."""

import asyncio
import inspect
import json

import pytest
from serving_support import post

from tokenwire.testing import MockEngine, ScriptedChatEngine, script, serve
from tokenwire.testing._example import NoExampleError, example_value

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 3}},
    "required": ["city", "days"],
}
ARGUMENTS = {"city": "river", "days": 3}
ASK = {"role": "user", "content": "Weather?"}
TOOLS = [
    {"type": "function", "function": {"name": "first"}},
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "custom", "custom": {"name": "shell"}},
]
WEATHER = {"type": "function", "function": {"name": "weather"}}


@pytest.fixture(scope="module")
def url():
    with serve(MockEngine()) as url:
        yield url


def chat(url, **fields):
    body = {"model": "mock", "messages": [ASK], "tools": TOOLS, **fields}
    return post(f"{url}/v1/chat/completions", json=body).json()


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def answer(resource, final, is_streamed, **fields):
    if not is_streamed:
        return await settled(resource.create(model="mock", **fields))
    manager = resource.stream(model="mock", **fields)
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, final)()
    with manager as stream:
        return getattr(stream, final)()


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", ["Anthropic", "AsyncAnthropic"])
def test_anthropics_sdk_finishes_a_tool_loop(url, name, is_streamed):
    client = getattr(pytest.importorskip("anthropic"), name)(base_url=url, api_key="none")
    common = {"max_tokens": 20, "tools": [{"name": "weather", "input_schema": SCHEMA}]}

    async def loop():
        turn = (client.messages, "get_final_message", is_streamed)
        first = await answer(*turn, messages=[ASK], tool_choice={"type": "any"}, **common)
        [call] = first.content
        assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", ARGUMENTS)
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"}
        said = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        second = await answer(*turn, messages=[ASK, *said], **common)
        assert [block.type for block in second.content] == ["text"]
        await settled(client.close())

    asyncio.run(loop())


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", ["OpenAI", "AsyncOpenAI"])
def test_openais_sdk_finishes_a_tool_loop(url, name, is_streamed):
    client = getattr(pytest.importorskip("openai"), name)(base_url=f"{url}/v1", api_key="none")
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]

    async def loop():
        turn = (client.responses, "get_final_response", is_streamed)
        first = await answer(*turn, input=[ASK], tools=tools, tool_choice="required")
        [call] = first.output
        assert (call.name, json.loads(call.arguments)) == ("weather", ARGUMENTS)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
        second = await answer(*turn, input=[ASK, call, result], tools=tools)
        assert second.status == "completed"
        assert second.output_text
        await settled(client.close())

    asyncio.run(loop())


@pytest.mark.parametrize(
    ("choice", "called"),
    [
        ("required", {"name": "first", "arguments": "{}"}),
        (WEATHER, {"name": "weather", "arguments": '{"city":"river","days":3}'}),
        ({"type": "custom", "custom": {"name": "shell"}}, {"name": "shell", "input": "river"}),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [WEATHER]}},
            {"name": "weather", "arguments": '{"city":"river","days":3}'},
        ),
        (
            {"type": "allowed_tools", "mode": "required", "tools": [WEATHER]},
            {"name": "weather", "arguments": '{"city":"river","days":3}'},
        ),
    ],
)
def test_each_choice_calls_the_tool_that_is_forced(url, choice, called):
    choices = chat(url, tool_choice=choice, n=2)["choices"]
    calls = [call for each in choices for call in each["message"]["tool_calls"]]
    assert [call[call["type"]] for call in calls] == [called, called]
    assert calls[0]["id"] != calls[1]["id"]
    assert {each["finish_reason"] for each in choices} == {"tool_calls"}


@pytest.mark.parametrize("choice", [None, "auto", "none"])
def test_tools_change_no_other_answer(url, choice):
    assert chat(url, tool_choice=choice)["choices"] == chat(url, tools=None)["choices"]


def test_max_tokens_cuts_a_call(url):
    body = chat(url, tool_choice=WEATHER, max_tokens=2)
    [choice] = body["choices"]
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] == '{"ci'
    assert (choice["finish_reason"], body["usage"]["completion_tokens"]) == ("length", 2)


def requiring(schema, **others):
    return {"properties": {"x": schema}, "required": ["x"], **others}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"enum": ["c", "f"]}, "c"),
        ({"const": None}, None),
        ({"type": "string", "minLength": 7}, "riverss"),
        ({"type": "string", "maxLength": 2}, "ri"),
        ({"type": "string", "format": "date"}, "2024-01-01"),
        ({"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5}, 15),
        ({"type": "integer", "exclusiveMaximum": -2}, -3),
        ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.5),
        ({"type": "array", "items": {"type": "integer"}, "minItems": 2}, [1, 2]),
        ({"type": "array", "prefixItems": [{"type": "boolean"}], "minItems": 1}, [True]),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, None),
        ({"oneOf": [{"$ref": "#"}, {"type": "boolean"}]}, True),
        ({"allOf": [{"$ref": "#/$defs/a"}, {"required": ["y"]}]}, {"x": 1, "y": "river"}),
    ],
)
def test_arguments_fit_their_schema(schema, value):
    root = requiring(schema, **{"$defs": {"a": requiring({"type": "number"})}})
    assert example_value(root) == {"x": value}


@pytest.mark.parametrize(
    "schema",
    [{"$ref": "#"}, {"$ref": "#/nowhere"}, {"type": "array", "minItems": 10**12}, {"type": 7}],
)
def test_a_schema_without_a_small_value_is_refused(url, schema):
    with pytest.raises(NoExampleError):
        example_value(requiring(schema))
    tools = [{"type": "function", "function": {"name": "f", "parameters": requiring(schema)}}]
    assert chat(url, tools=tools, tool_choice="required")["error"]["param"] == "tools"


@pytest.mark.parametrize(
    ("fields", "text", "finish"),
    [
        ({}, '{"city":"river","days":3}', "stop"),
        ({"max_tokens": 1000}, '{"city":"river","days":3}', "stop"),
        ({"max_tokens": 3}, '{"c', "length"),
        ({"response_format": {"type": "json_object"}}, "{}", "stop"),
        ({"response_format": None, "guided_json": '{"type": "array"}'}, "[]", "stop"),
        ({"response_format": None, "guided_choice": ["yes", "no"]}, "yes", "stop"),
    ],
)
def test_a_structured_answer_fits_its_schema(url, fields, text, finish):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    choices = chat(url, **{"response_format": wanted, "n": 2} | fields)["choices"]
    assert [(it["message"]["content"], it["finish_reason"]) for it in choices] == [
        (text, finish)
    ] * 2


def test_a_schema_that_nothing_fits_is_refused(url):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": "#"}}}
    assert chat(url, response_format=wanted)["error"]["param"] == "response_format"


def test_no_two_scripted_calls_share_an_id():
    first, second = (script(tool_calls=[("first", {})] * 2) for _ in range(2))
    with serve(ScriptedChatEngine([first, second, first])) as url:
        messages = [chat(url)["choices"][0]["message"] for _ in range(3)]
    assert len({call["id"] for message in messages for call in message["tool_calls"]}) == 6
