"""What is refused, what is dropped, and what a request keeps."""

import copy
import json
import pickle

import httpx
import pytest
from requests_support import (
    APIS,
    HELLO,
    body_of,
    chat_call,
    chat_calls,
    chat_result,
    members,
    refusal,
    request,
)
from test_request_mapping import PNG_BLOCK, ROWS, TOOLS, result, use, user
from test_returned_reasoning import SIGNED, THOUGHT, envelope, reasoning, thinking

import tokenwire as tw
from support import TESTS
from tokenwire.testing import ScriptedChatEngine, script, serve

SEARCH = {"type": "web_search"}
STORED_FILE = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
LINKED_FILE = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
MARKED = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
DRAWING = {"role": "assistant", "content": [{"type": "image_url", "image_url": {"url": "u"}}]}


@pytest.mark.parametrize(
    ("api", "fields", "param"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"conversation": "conv_1"}, "conversation"),
        ("responses", {"conversation": {"id": "conv_1"}}, "conversation"),
        ("responses", {"background": True}, "background"),
        ("responses", {"prompt": {"id": "pmpt_1"}}, "prompt"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input[0]"),
        ("responses", {"input": [HELLO, {"type": "compaction_trigger"}]}, "input[1]"),
        ("responses", {"input": [user({"type": "hologram"})]}, "input[0].content[0]"),
        ("responses", {"tools": [SEARCH], "tool_choice": SEARCH}, "tool_choice"),
        ("messages", {"max_tokens": 0}, "max_tokens"),
        ("messages", {"thread": {"id": "t"}}, "thread"),
        ("messages", {"messages": [user({"type": "hologram"})]}, "messages[0].content[0]"),
        ("messages", {"messages": [user(STORED_FILE)]}, "messages[0].content[0]"),
        ("chat", {"messages": [user({"type": "hologram"})]}, "messages[0].content[0]"),
        ("chat", {"messages": [{"role": "critic", "content": "No"}]}, "messages[0].role"),
        ("chat", {"messages": [HELLO, DRAWING]}, "messages[1].content[0]"),
        ("chat", {"functions": [{"name": "f"}]}, "functions"),
    ],
)
def test_what_only_the_clients_api_can_do_goes_there_and_is_refused_elsewhere(api, fields, param):
    parsed = request(api, **fields)
    assert parsed.to_dict(api) == body_of(api, **fields)
    for other in set(APIS) - {api}:
        assert refusal(parsed.to_json, other) == refusal(parsed.dropped, other) == param


@pytest.mark.parametrize(
    ("api", "fields", "param"),
    [
        ("messages", {"messages": [user(LINKED_FILE)]}, "messages[0].content[0]"),
        ("responses", {"input": [HELLO, {"type": "compaction_trigger"}]}, "input[1]"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("messages", {"thread": {"id": "t"}}, "thread"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_app_refuses_what_cannot_reach_its_engine(api, fields, param, stream):
    engine = ScriptedChatEngine([script("Unseen")])
    with serve(engine) as url:
        answer = httpx.post(f"{url}/v1/{api}", json=body_of(api, stream=stream, **fields))
    error = answer.json()["error"]
    assert (answer.status_code, engine.take_requests()) == (400, [])
    assert error["message"].startswith(param)
    if param == "thread":
        # On this code the SDK's tool runner sends the whole conversation instead.
        assert error["details"] == {"error_code": "thread_unsupported_request"}


def test_those_fields_may_be_there_unset():
    parsed = request("responses", previous_response_id=None, background=False, n=1)
    assert parsed.dropped("chat") == []


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_several_choices_have_no_form_in_the_other_apis(api):
    parsed = request("chat", n=2)
    assert refusal(parsed.to_dict, api) == refusal(parsed.to_json, api) == "n"
    assert parsed.to_dict("chat")["n"] == 2


@pytest.mark.parametrize(
    ("api", "fields", "param"),
    [
        ("messages", {"max_tokens": None}, "max_tokens"),
        ("messages", {"n": 2}, "n"),
        ("responses", {"n": 2}, "n"),
        ("messages", {"messages": []}, "messages"),
        ("messages", {"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        ("messages", {"messages": [user({"type": "text"})]}, "messages[0].content[0].text"),
        ("messages", {"messages": [user(result(7))]}, "messages[0].content[0].tool_use_id"),
        ("messages", {"system": 1}, "system"),
        ("messages", {"stop_sequences": [""]}, "stop_sequences"),
        ("messages", {"tools": [{"name": "f", "input_schema": []}]}, "tools[0].input_schema"),
        ("messages", {"tool_choice": {"type": "any"}}, "tool_choice"),
        ("messages", {"thinking": {"type": "enabled"}}, "thinking.budget_tokens"),
        ("responses", {"input": None}, "input"),
        ("responses", {"input": [1]}, "input[0]"),
        ("responses", {"input": [{"type": "function_call_output"}]}, "input[0].output"),
        ("responses", {"max_output_tokens": "9"}, "max_output_tokens"),
        ("responses", {"metadata": 1}, "metadata"),
        ("responses", {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ],
)
def test_a_fault_is_named_as_the_client_wrote_it(api, fields, param):
    assert refusal(request, api, **fields) == param


def rich_bodies():
    for at, api in enumerate(APIS):
        for row in ROWS.values():
            if row[at]:
                yield api, body_of(api, **row[at])
    turn = {"role": "assistant", "content": [thinking(envelope(SIGNED)), use("a")]}
    yield "messages", body_of("messages", turn, user(result("a", [PNG_BLOCK])))
    space = {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}
    call = {"type": "custom_tool_call", "call_id": "a", "name": "c", "namespace": "n", "input": ""}
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "c"}]}
    items = [reasoning(envelope(THOUGHT)), call, {"type": "additional_tools", "tools": [space]}]
    yield "responses", body_of("responses", *items, tool_choice=choice)
    sealed = {
        "reasoning_details": [{"data": envelope(THOUGHT)}],
        "thinking_blocks": [thinking("s")],
    }
    turn = chat_calls(chat_call("a"), reasoning="Hm", **sealed)
    tools = [{"type": "custom", "custom": {"name": "c", "format": {"type": "text"}}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}
    yield "chat", body_of("chat", turn, chat_result("a"), tools=tools, tool_choice=choice)


def test_any_value_in_any_place_is_translated_or_refused_with_its_path():
    refused = 0
    for api, given in rich_bodies():
        body = json.loads(json.dumps(given))
        for path, owner, key in list(members(body)):
            original = owner[key]
            for owner[key] in (None, True, -1, 1.5, "", "\ud800", [], [[]], {}, {"type": []}):
                try:
                    parsed = tw.parse_request(json.dumps(body), api=api)
                    for target in APIS:
                        parsed.dropped(target)
                        parsed.to_json(target)
                except tw.InvalidRequestError as error:
                    refused += 1
                    assert error.status == 400
                    assert error.param, (path, error)
            owner[key] = original
    assert refused > 1000


@pytest.mark.parametrize("api", APIS)
def test_unknown_fields_stay_in_their_api_and_are_listed_elsewhere(api):
    key, text = ("input", "input_text") if api == "responses" else ("messages", "text")
    parts = [{"type": text, "text": "Hi", "new": 1}]
    tools = [TOOLS[api][0] | {"new": 1}, {"type": "built_in", "name": "b"}]
    body = body_of(api, user(*parts) | {"new": 1}, tools=tools, new={"a": 1})
    parsed = tw.parse_request(json.dumps(body), api=api)
    assert (parsed.to_dict(api), parsed.dropped(api)) == (body, [])
    inner = {f"{key}[0].{path}" for path in ("new", "content[0].new")}
    for other in set(APIS) - {api}:
        assert set(parsed.dropped(other)) == {"new", "tools[0].new", "tools[1]", *inner}
        assert not any(word in parsed.to_json(other) for word in (b"new", b"built_in"))


@pytest.mark.parametrize(
    ("api", "fields", "target", "dropped"),
    [
        ("messages", {"system": [MARKED]}, "chat", ["system[0].cache_control"]),
        ("chat", {"max_tokens": 5, "max_completion_tokens": 6}, "messages", ["max_tokens"]),
        ("chat", {"tools": TOOLS["chat"], "functions": [{"name": "g"}]}, "messages", ["functions"]),
        ("chat", {"reasoning_effort": "default"}, "responses", ["reasoning_effort"]),
        ("responses", {"reasoning": {"effort": "ultra"}}, "chat", ["reasoning.effort"]),
        ("responses", {"tools": [SEARCH]}, "chat", ["tools[0]"]),
        (
            "responses",
            {"prompt_cache_options": {"prewarm": True}},
            "chat",
            ["prompt_cache_options.prewarm"],
        ),
    ],
)
def test_a_setting_that_cannot_cross_is_listed(api, fields, target, dropped):
    assert request(api, **fields).dropped(target) == dropped


def test_a_stored_file_goes_to_openais_other_api_alone():
    parsed = request("responses", user({"type": "input_file", "file_id": "f"}))
    assert parsed.messages == [user({"type": "file", "file": {"file_id": "f"}})]
    assert refusal(parsed.to_dict, "messages") == "input[0].content[0]"


def test_a_request_with_nothing_to_carry_is_refused():
    parsed = request("chat", {"role": "system", "content": " "})
    assert refusal(parsed.to_dict, "messages") == "messages"


def test_an_api_with_no_form_is_the_programs_mistake():
    completion = tw.parse_request({"model": "m", "prompt": "Hi"}, api="completions")
    assert completion.to_dict("completions") == completion.body
    for parsed, api in ((completion, "chat"), (request("chat"), "completions")):
        with pytest.raises(ValueError, match=f"no {api} form"):
            parsed.to_dict(api)
    with pytest.raises(ValueError, match="'gemini'"):
        request("chat").to_json("gemini")


def test_translating_and_changing_a_result_change_no_request():
    for api, body in rich_bodies():
        before = copy.deepcopy(body)
        parsed = tw.parse_request(body, api=api)
        written = [parsed.to_json(target) for target in APIS]
        for target in APIS:
            for _, owner, key in list(members(parsed.to_dict(target))):
                owner[key] = None
        assert body == before
        assert [parsed.to_json(target) for target in APIS] == written


def test_a_pickled_request_translates_alike():
    for api, body in rich_bodies():
        parsed = tw.parse_request(body, api=api)
        restored = pickle.loads(pickle.dumps(parsed))
        assert (restored, restored.client_api) == (parsed, api)
        assert list(map(restored.to_json, APIS)) == list(map(parsed.to_json, APIS))


def test_the_first_releases_request_has_the_new_methods():
    values = pickle.loads((TESTS / "robustness/stored/protocol-1.pkl").read_bytes())
    [old] = [value for value in values if isinstance(value, tw.Request)]
    assert old.client_api == "completions"
    assert (old.to_dict("completions"), old.dropped("completions")) == (old.body, [])
    assert isinstance(old.relay(), tw.Relay)


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
@pytest.mark.parametrize("api", APIS)
def test_a_number_that_json_lacks_is_not_written_as_null(number, api):
    tool = f'{{"name": "f", "input_schema": {{"type": "object", "default": [{number}]}}}}'
    body = (
        f'{{"model": "m", "max_tokens": 9, "messages": [{json.dumps(HELLO)}], "tools": [{tool}]}}'
    )
    with pytest.raises(tw.InvalidRequestError, match="finite") as caught:
        tw.parse_request(body, api="messages").to_json(api)
    assert caught.value.param == "tools[0].input_schema.default[0]"


def test_nan_in_the_input_of_a_call_is_refused():
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {"x": float("nan")}}
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [call]}]
    with pytest.raises(tw.InvalidRequestError) as caught:
        tw.parse_request({"model": "m", "max_tokens": 9, "messages": turns}, api="messages")
    assert caught.value.param == "messages[1].content[0].input"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("limit", ["request_tools", "request_messages", "request_blocks"])
def test_counts_have_limits(api, limit):
    key, text = ("input", "input_text") if api == "responses" else ("messages", "text")
    body = body_of(api, *[user({"type": text, "text": "Hi"})] * 3, tools=TOOLS[api] * 3)
    assert tw.parse_request(body, api=api, limits=tw.Limits(**{limit: 3})).model == "m"
    with pytest.raises(tw.InvalidRequestError, match=limit) as caught:
        tw.parse_request(body, api=api, limits=tw.Limits(**{limit: 2}))
    paths = {"request_tools": "tools[2]", "request_messages": f"{key}[2]"}
    assert caught.value.param == paths.get(limit, f"{key}[2].content[0]")


def test_a_name_that_each_tool_would_repeat_is_bounded():
    space = {"type": "namespace", "name": "n" * 513, "tools": TOOLS["responses"]}
    assert refusal(request, "responses", tools=[space]) == "tools[0].name"


def test_blocks_nest_only_as_deeply_as_in_messages():
    def document(block):
        return {"type": "document", "source": {"type": "content", "content": [block]}}

    parsed = request("messages", user(result("a", [document(MARKED)])))
    assert parsed.messages[0]["content"].endswith("Hi")
    nested = user(result("a", [document(document(MARKED))]))
    assert refusal(request, "messages", nested).endswith("source.content[0].source.content")
