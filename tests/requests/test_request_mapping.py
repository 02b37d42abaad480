"""Each row of the mapping table in docs/requests.md, from each API to each other."""

import base64
from itertools import permutations

import pytest
from requests_support import (
    APIS,
    HELLO,
    SCHEMA,
    body_of,
    chat_call,
    chat_calls,
    chat_result,
    check_as_sdk,
    request,
)

import tokenwire as tw

PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
LINK = "https://example.com/a.png"
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
TOOLS = {
    "chat": [{"type": "function", "function": FUNCTION}],
    "messages": [{"name": "f", "description": "d", "input_schema": SCHEMA, "strict": True}],
    "responses": [{"type": "function", **FUNCTION}],
}
FORMAT = {"name": "response", "schema": SCHEMA, "strict": True}
LOOK = {"type": "text", "text": "Look"}
PNG_BLOCK = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def item(role, content):
    return {"type": "message", "role": role, "content": content}


def shown(chat, messages, responses):
    return (
        {"messages": [user(LOOK, chat)]},
        {"messages": [user(LOOK, messages)]},
        {"input": [item("user", [{"type": "input_text", "text": "Look"}, responses])]},
    )


def with_tools(*fields):
    return [{"tools": TOOLS[api], **each} for api, each in zip(APIS, fields, strict=True)]


def choices(*forms):
    return with_tools(*({"tool_choice": form} for form in forms))


def use(id):
    return {"type": "tool_use", "id": id, "name": "f", "input": {"city": id}}


def result(id, content="ok"):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def call_item(id):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": f'{{"city":"{id}"}}'}


def output_item(id, output="ok"):
    return {"type": "function_call_output", "call_id": id, "output": output}


# The same thing as chat, Messages and Responses say it. `None` is an API that cannot say it.
ROWS = {
    "system": (
        {"messages": [{"role": "system", "content": "Be brief"}, HELLO]},
        {"system": "Be brief", "messages": [HELLO]},
        {"instructions": "Be brief", "input": [item("user", "Hi")]},
    ),
    "inline image": shown(
        {"type": "image_url", "image_url": {"url": PNG}},
        PNG_BLOCK,
        {"type": "input_image", "image_url": PNG, "detail": "auto"},
    ),
    "linked image": shown(
        {"type": "image_url", "image_url": {"url": LINK}},
        {"type": "image", "source": {"type": "url", "url": LINK}},
        {"type": "input_image", "image_url": LINK, "detail": "auto"},
    ),
    "file": shown(
        {"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "BBBB"},
            "title": "a.pdf",
        },
        {"type": "input_file", "file_data": PDF, "filename": "a.pdf"},
    ),
    "a turn with its results": (
        {
            "messages": [
                HELLO,
                chat_calls(*(chat_call(x, "f", f'{{"city":"{x}"}}') for x in "ab"), content="Look"),
                chat_result("a"),
                chat_result("b"),
                {"role": "user", "content": "Look"},
            ]
        },
        {
            "messages": [
                HELLO,
                {"role": "assistant", "content": [LOOK, use("a"), use("b")]},
                user(result("a"), result("b"), LOOK),
            ]
        },
        {
            "input": [
                item("user", "Hi"),
                item("assistant", "Look"),
                *map(call_item, "ab"),
                *map(output_item, "ab"),
                item("user", "Look"),
            ]
        },
    ),
    "tools": with_tools({}, {}, {}),
    "auto": choices("auto", {"type": "auto"}, "auto"),
    "required": choices("required", {"type": "any"}, "required"),
    "none": choices("none", {"type": "none"}, "none"),
    "one tool": choices(
        {"type": "function", "function": {"name": "f"}},
        {"type": "tool", "name": "f"},
        {"type": "function", "name": "f"},
    ),
    "serial calls": with_tools(
        {"parallel_tool_calls": False},
        {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        {"parallel_tool_calls": False},
    ),
    "length": ({"max_completion_tokens": 50}, {"max_tokens": 50}, {"max_output_tokens": 50}),
    "stops": ({"stop": ["END"]}, {"stop_sequences": ["END"]}, None),
    "sampling": ({"temperature": 0, "top_p": 0.5}, None, {"temperature": 0, "top_p": 0.5}),
    "schema": (
        {"response_format": {"type": "json_schema", "json_schema": FORMAT}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"text": {"format": {"type": "json_schema", **FORMAT}}},
    ),
    "any JSON": (
        {"response_format": {"type": "json_object"}},
        None,
        {"text": {"format": {"type": "json_object"}}},
    ),
    "effort": (
        {"reasoning_effort": "high"},
        {"output_config": {"effort": "high"}, "thinking": {"type": "adaptive"}},
        {"reasoning": {"effort": "high"}},
    ),
    "no reasoning": (
        {"reasoning_effort": "none"},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"effort": "none"}},
    ),
    "user": ({"user": "u"}, {"metadata": {"user_id": "u"}}, {"user": "u"}),
    "tier": (
        {"service_tier": "default"},
        {"service_tier": "standard_only"},
        {"service_tier": "default"},
    ),
    "cache key": ({"prompt_cache_key": "k"}, None, {"prompt_cache_key": "k"}),
    "logprobs": (
        {"logprobs": True, "top_logprobs": 2},
        None,
        {"include": ["message.output_text.logprobs"], "top_logprobs": 2},
    ),
    "chat's own": ({"seed": 0, "logit_bias": {"1": 1}, "audio": {"voice": "ash"}}, None, None),
    "stream": (
        {"stream": True, "stream_options": {"include_usage": True}},
        *[{"stream": True}] * 2,
    ),
}


def without_auto_detail(value):
    """Responses requires an image's `detail`, and chat does not."""
    if isinstance(value, dict):
        return {k: without_auto_detail(v) for k, v in value.items() if (k, v) != ("detail", "auto")}
    return list(map(without_auto_detail, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("given", "source", "wanted", "target"),
    [
        pytest.param(row[a], APIS[a], row[b], APIS[b], id=f"{name}-{APIS[a]}-{APIS[b]}")
        for name, row in ROWS.items()
        for a, b in permutations(range(3), 2)
        if row[a] is not None
    ],
)
def test_a_row_is_carried_or_listed(given, source, wanted, target):
    parsed = tw.parse_request(body_of(source, **given), api=source)
    written, dropped = parsed.to_dict(target), parsed.dropped(target)
    check_as_sdk(target, written)
    if wanted is None:
        assert {path.partition(".")[0].partition("[")[0] for path in dropped} == given.keys()
        assert written == request(source).to_dict(target)
    else:
        found = {key: written.get(key) for key in wanted}
        assert without_auto_detail(found) == without_auto_detail(wanted)
        assert dropped == []


def test_the_chat_form_gives_an_engine_its_options():
    parsed = request("messages", stop_sequences=["END"], top_k=3, temperature=0.5)
    assert (parsed.api, parsed.client_api, parsed.messages) == ("chat", "messages", [HELLO])
    assert parsed.stop_conditions() == tw.StopConditions(max_tokens=99, stop=["END"])
    assert (parsed.sampling_options().top_k, parsed.sampling_options().temperature) == (3, 0.5)


def test_a_bare_input_is_the_users_message():
    assert tw.parse_request({"model": "m", "input": "Hi"}, api="responses").messages == [HELLO]


def test_messages_gets_a_length_and_responses_stores_nothing():
    assert request("chat").to_dict("messages")["max_tokens"] == 8192
    assert request("chat", max_tokens=7).to_dict("messages")["max_tokens"] == 7
    assert request("chat").to_dict("responses")["store"] is False


def test_sampling_is_not_sent_to_messages_and_is_listed_unless_it_is_the_default():
    parsed = request("chat", temperature=1.5, top_p=1, top_k=4)
    assert parsed.to_dict("messages") == request("chat").to_dict("messages")
    assert parsed.dropped("messages") == ["temperature", "top_k"]


@pytest.mark.parametrize(("budget", "effort"), [(1024, "low"), (2048, "medium"), (9000, "high")])
def test_a_thinking_budget_becomes_an_effort(budget, effort):
    parsed = request("messages", thinking={"type": "enabled", "budget_tokens": budget})
    assert parsed.body["reasoning_effort"] == effort


def test_thinking_is_not_turned_on_where_anthropic_refuses_it():
    for fields in (
        {"messages": [HELLO, {"role": "assistant", "content": "The"}]},
        {"tools": TOOLS["chat"], "tool_choice": "required"},
    ):
        written = request("chat", reasoning_effort="low", **fields).to_dict("messages")
        assert "thinking" not in written
        assert written["output_config"] == {"effort": "low"}


def test_functions_are_strict_by_default_in_responses_alone():
    lax = {"name": "f", "parameters": SCHEMA}
    [tool] = request("chat", tools=[{"function": lax}]).to_dict("responses")["tools"]
    assert tool["strict"] is False
    [tool] = request("responses", tools=[{"type": "function", **lax}]).body["tools"]
    assert tool["function"]["strict"] is True
    loose = {"type": "function", "name": "f", "parameters": {**SCHEMA, "required": []}}
    assert "strict" not in request("responses", tools=[loose]).body["tools"][0]["function"]


def test_messages_gets_no_empty_text():
    turns = [user(LOOK, {"type": "text", "text": ""}), {"role": "assistant", "content": " "}, HELLO]
    written = request("chat", *turns, chat_calls(chat_call("a"), content="")).to_dict("messages")
    kinds = [[block["type"] for block in turn["content"]] for turn in written["messages"]]
    assert kinds == [["text", "text"], ["tool_use"]]


def test_results_images_follow_all_results_in_chat_and_stay_in_responses():
    calls = {"role": "assistant", "content": [use("a"), use("b")]}
    parsed = request("messages", HELLO, calls, user(result("a", [LOOK, PNG_BLOCK]), result("b")))
    assert parsed.messages[2:] == [
        chat_result("a", "Look"),
        chat_result("b"),
        user({"type": "image_url", "image_url": {"url": PNG}}),
    ]
    there = parsed.to_dict("responses")
    assert [part["type"] for part in there["input"][3]["output"]] == ["input_text", "input_image"]
    back = tw.parse_request(there, api="responses").to_dict("messages")
    assert back["messages"] == parsed.to_dict("messages")["messages"]


def test_a_result_follows_its_call_although_a_message_came_between():
    parsed = request("responses", HELLO, call_item("a"), item("developer", "B"), output_item("a"))
    assert [each["role"] for each in parsed.messages] == ["user", "assistant", "tool", "user"]


def test_a_text_document_is_text():
    source = {"type": "text", "media_type": "text/plain", "data": "水"}
    assert request("messages", user({"type": "document", "source": source})).messages == [
        {"role": "user", "content": "水"}
    ]
    data = "data:text/csv;base64," + base64.b64encode("水".encode()).decode()
    parsed = request("chat", user({"type": "file", "file": {"file_data": data}}))
    assert parsed.to_dict("messages")["messages"] == [user({"type": "document", "source": source})]


def test_one_turns_items_are_one_assistant_message():
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}
    turn = [thought, call_item("a"), item("assistant", "Look"), call_item("b")]
    parsed = request("responses", HELLO, *turn, output_item("a"), output_item("b"))
    assert [each["role"] for each in parsed.messages] == ["user", "assistant", "tool", "tool"]
    message = parsed.messages[1]
    assert (message["reasoning_content"], message["content"]) == ("Hm", "Look")
    assert [call["id"] for call in message["tool_calls"]] == ["a", "b"]


def test_call_ids_are_changed_for_anthropic_alone():
    ids = ["functions.f:0", "functions_f_0", "functions:f.0"]
    parsed = request("chat", HELLO, chat_calls(*map(chat_call, ids)), *map(chat_result, ids))
    _, calls, results = (turn["content"] for turn in parsed.to_dict("messages")["messages"])
    written = [block["id"] for block in calls]
    assert written == [block["tool_use_id"] for block in results]
    assert len(set(written)) == 3
    assert all(id.replace("_", "").isalnum() for id in written)
    assert [each["call_id"] for each in parsed.to_dict("responses")["input"][1:]] == ids * 2
    # Kimi needs its own ids again, also from a client of Messages.
    turns = [{"role": "assistant", "content": [use(ids[0])]}, user(result(ids[0]))]
    _, call, answer = request("messages", HELLO, *turns).messages
    assert call["tool_calls"][0]["id"] == answer["tool_call_id"] == ids[0]


def test_an_id_that_each_turn_repeats_becomes_unique_and_stays_stable():
    turn = [chat_calls(chat_call("call_0")), chat_result("call_0")]
    short, long = (
        request("chat", HELLO, *turn * n).to_dict("messages")["messages"] for n in (2, 3)
    )
    assert long[:5] == short
    calls = [each["content"][0]["id"] for each in long[1::2]]
    assert calls == [each["content"][0]["tool_use_id"] for each in long[2::2]]
    assert len(set(calls)) == 3


def test_a_custom_tool_is_a_function_of_one_string():
    grammar = {"syntax": "lark", "definition": "start: /.*/"}
    tool = {"type": "custom", "name": "patch", "format": {"type": "grammar", **grammar}}
    call = {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": 'x "y"'}
    output = {"type": "custom_tool_call_output", "call_id": "a", "output": "ok"}
    parsed = request("responses", HELLO, call, output, tools=[tool])
    assert parsed.body["tools"][0]["function"]["parameters"]["required"] == ["input"]
    assert parsed.messages[1]["tool_calls"] == [chat_call("a", "patch", '{"input":"x \\"y\\""}')]
    assert parsed.body["tools"][0]["function"]["description"].endswith("lark grammar:\nstart: /.*/")
    assert parsed.to_dict("messages")["tools"][0]["description"].endswith("start: /.*/")

    custom = {"name": "patch", "format": {"type": "grammar", "grammar": grammar}}
    called = {"id": "a", "type": "custom", "custom": {"name": "patch", "input": 'x "y"'}}
    turns = [HELLO, chat_calls(called), chat_result("a")]
    parsed = request("chat", *turns, tools=[{"type": "custom", "custom": custom}])
    written = parsed.to_dict("responses", server="openai")
    assert (written["tools"], written["input"][1:]) == ([tool], [call, output])
    assert parsed.to_dict("responses")["tools"][0]["parameters"]["required"] == ["input"]
    assert parsed.to_dict("messages")["messages"][1]["content"][0]["input"] == {"input": 'x "y"'}


def test_namespaces_are_flattened_to_distinct_names_of_legal_length():
    inner = [{"type": "function", "name": name} for name in ("f", "g" * 64)]
    tools = [{"type": "namespace", "name": name, "tools": inner} for name in ("a", "b")]
    call = call_item("x") | {"namespace": "a"}
    parsed = request("responses", HELLO, call, tools=[*tools, {"type": "function", "name": "a__f"}])
    names = [tool["function"]["name"] for tool in parsed.body["tools"]]
    assert (len(set(names)), max(map(len, names))) == (5, 64)
    assert (names[2], names[4]) == ("b__f", "a__f")
    assert parsed.messages[1]["tool_calls"][0]["function"]["name"] == names[0]


def test_allowed_tools_narrow_the_tools_of_messages():
    tools = [{"type": "function", "name": name} for name in "fg"]
    choice = {"type": "allowed_tools", "mode": "required", "tools": tools[1:]}
    parsed = request("responses", tools=tools, tool_choice=choice)
    written = parsed.to_dict("messages")
    assert ([tool["name"] for tool in written["tools"]], written["tool_choice"]) == (
        ["g"],
        {"type": "any"},
    )
    assert parsed.dropped("messages") == ["tools[0]"]
    in_chat = tw.parse_request(parsed.to_json("chat", server="openai"))
    assert in_chat.to_dict("responses", server="openai")["tool_choice"] == choice
    written = in_chat.to_dict("responses")
    assert (len(written["tools"]), written["tool_choice"]) == (1, "required")
