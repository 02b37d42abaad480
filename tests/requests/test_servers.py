"""What `server=` and `model=` change."""

import json

import pytest
from requests_support import APIS, HELLO, SCHEMA, chat_call, request
from test_accepted_forms import MARK, say, text
from test_request_mapping import FORMAT, TOOLS, call_item, result, use, user
from test_request_relays import chat_answer, relayed, turn_of
from test_returned_reasoning import reasoning, thinking

import tokenwire as tw

SERVERS = ("openai", "anthropic", "vllm", "sglang", "llama.cpp", "deepseek")
TEMPLATED = SERVERS[2:]
LONG = "mcp__" + "server." * 9 + "search"


@pytest.mark.parametrize("server", [None, *SERVERS])
@pytest.mark.parametrize("target", APIS)
@pytest.mark.parametrize("api", APIS)
def test_model_changes_the_model_alone(api, target, server):
    parsed = request(api, tools=TOOLS[api])
    renamed = parsed.to_json(target, model='a"b', server=server)
    assert renamed.count(b'"model"') == 1
    assert json.loads(renamed) == parsed.to_dict(target, server=server) | {"model": 'a"b'}
    assert parsed.model == "m"


def test_a_completions_request_is_renamed_too():
    parsed = tw.parse_request({"model": "m", "prompt": "Hi"}, api="completions")
    assert parsed.to_dict("completions", model="n") == {"model": "n", "prompt": "Hi"}


def test_an_unknown_server_is_the_programs_mistake():
    with pytest.raises(ValueError, match='not "llama"') as caught:
        request("chat").to_json("chat", server="llama")
    assert str(caught.value).split('"')[1::2] == [*SERVERS, "llama"]


@pytest.mark.parametrize("server", [None, *SERVERS])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_server_gets_as_many_stops_as_it_takes(api, server):
    most = {None: 4, "openai": 4, "vllm": 4, "deepseek": 16}.get(server, 20)
    stops, keys = [f"s{n}" for n in range(20)], {"chat": "stop", "messages": "stop_sequences"}
    parsed = request(api, **{keys[api]: stops})
    for target, key in keys.items():
        kept = 20 if (target, server) == (api, None) else most
        assert parsed.to_dict(target, server=server)[key] == stops[:kept]
        assert parsed.dropped(target, server=server) == [
            f"{keys[api]}[{n}]" for n in range(kept, 20)
        ]


@pytest.mark.parametrize(
    ("api", "target", "server", "fields", "wanted", "dropped"),
    [
        ("chat", "messages", "vllm", {"temperature": 0}, {"temperature": 0}, []),
        ("messages", "messages", "anthropic", {"top_p": 0.5}, {"top_p": None}, ["top_p"]),
        ("messages", "chat", "sglang", {"top_k": 4}, {"top_k": 4}, []),
        ("messages", "chat", None, {"top_k": 4}, {"top_k": None}, ["top_k"]),
        (
            "chat",
            "chat",
            "openai",
            {"min_p": 0.1, "seed": 1},
            {"min_p": None, "seed": 1},
            ["min_p"],
        ),
        (
            "chat",
            "chat",
            "openai",
            {"max_tokens": 5},
            {"max_tokens": None, "max_completion_tokens": 5},
            [],
        ),
        ("messages", "chat", "deepseek", {}, {"max_tokens": 99, "max_completion_tokens": None}, []),
        ("chat", "responses", "vllm", {"max_tokens": 1}, {"max_output_tokens": 1}, []),
        (
            "responses",
            "responses",
            "vllm",
            {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}},
            {"tools": None, "tool_choice": None},
            ["tools[0]", "tool_choice"],
        ),
        (
            "chat",
            "chat",
            "vllm",
            {"messages": [user(text("Hi", new=1)) | {"name": "n"}]},
            {"messages": [HELLO | {"name": "n"}]},
            ["messages[0].content[0].new"],
        ),
        (
            "messages",
            "messages",
            "vllm",
            {"messages": [HELLO, {"role": "system", "output_config": {"effort": "low"}}]},
            {"messages": [HELLO], "output_config": {"effort": "low"}},
            [],
        ),
        (
            "responses",
            "responses",
            "vllm",
            {"input": [{"type": "item_reference", "id": "a"}]},
            {"input": [{"type": "item_reference", "id": "a"}]},
            [],
        ),
    ],
)
def test_a_server_keeps_what_it_takes(api, target, server, fields, wanted, dropped):
    parsed = request(api, **fields)
    body = parsed.to_dict(target, server=server)
    assert {key: body.get(key) for key in wanted} == wanted
    assert parsed.dropped(target, server=server) == dropped


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_only_openai_gets_developer_messages_where_they_stand(api):
    parsed = request(api, HELLO, say("developer", "B"))
    for server in SERVERS:
        role = parsed.to_dict("chat", server=server)["messages"][1]["role"]
        assert role == ("developer" if server == "openai" else "user")


def test_each_server_gets_reasoning_where_it_reads_it():
    parsed = request("messages", HELLO, say("assistant", [thinking("SEAL"), use("a")]))
    for server, keys in {
        None: {"reasoning_content", "reasoning_details"},
        "openai": set(),
        "vllm": {"reasoning", "reasoning_content"},
        "deepseek": {"reasoning_content"},
    }.items():
        message = parsed.to_dict("chat", server=server)["messages"][1]
        assert message.keys() - {"role", "content", "tool_calls"} == keys


@pytest.mark.parametrize("server", TEMPLATED)
def test_a_server_that_has_no_keys_gets_reasoning_as_text_alone(server):
    parsed = request("responses", HELLO, reasoning("SEAL"), reasoning("SEAL", ""), call_item("a"))
    _, thought, _ = parsed.to_dict("responses", server=server)["input"]
    assert thought["content"] == [{"type": "reasoning_text", "text": "Hm"}]
    assert b"SEAL" not in parsed.to_json("responses", server=server)
    assert parsed.to_dict("messages", server=server)["messages"][1]["content"][0] == thinking("")


def test_anthropic_gets_its_own_blocks_as_they_came_but_no_unsigned_thinking():
    own = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    turns = HELLO, say("assistant", [thinking(""), own, use("f:0")]), user(result("f:0"))
    parsed = request("messages", *turns)
    _, said, answered = parsed.to_dict("messages", server="anthropic")["messages"]
    [kept, call], [answer] = said["content"], answered["content"]
    assert kept == own
    assert call["id"] == answer["tool_use_id"] != "f:0"
    assert parsed.dropped("messages", server="anthropic") == ["messages[1].content[0]"]


def test_openai_gets_cache_marks_as_breakpoints():
    parsed = request("messages", user(text("Hi", cache_control=MARK)))
    marked = text("Hi", prompt_cache_breakpoint={"mode": "explicit"})
    assert parsed.to_dict("chat", server="openai")["messages"] == [user(marked)]
    assert parsed.dropped("chat", server="openai") == []


def test_llama_cpp_is_offered_only_the_tool_that_it_must_call():
    tools = [{"name": name, "input_schema": SCHEMA} for name in "fg"]
    parsed = request("messages", tools=tools, tool_choice={"type": "tool", "name": "g"})
    body = parsed.to_dict("chat", server="llama.cpp")
    assert [tool["function"]["name"] for tool in body["tools"]] == ["g"]
    assert body["tool_choice"] == "required"


@pytest.mark.parametrize("server", [None, *SERVERS])
def test_a_server_that_must_be_asked_to_continue_a_prefill_is(server):
    body = request("messages", HELLO, say("assistant", "It is")).to_dict("chat", server=server)
    asked = body.get("continue_final_message"), body.get("add_generation_prompt")
    assert asked == ((True, False) if server in ("vllm", "sglang") else (None, None))


@pytest.mark.parametrize("server", TEMPLATED)
def test_a_template_is_shown_a_refusal_as_content(server):
    parsed = request("responses", HELLO, say("assistant", [{"type": "refusal", "refusal": "No"}]))
    assert parsed.to_dict("chat", server=server)["messages"][1] == say("assistant", "No")


def test_deepseek_is_shown_the_answers_schema():
    parsed = request("chat", response_format={"type": "json_schema", "json_schema": FORMAT})
    body = parsed.to_dict("chat", server="deepseek")
    assert body["response_format"] == {"type": "json_object"}
    assert json.loads(body["messages"][0]["content"].partition("schema: ")[2]) == SCHEMA
    assert parsed.dropped("chat", server="deepseek") == ["response_format"]


def answer_in(api, call, stream):
    return tw.convert(chat_answer(call), api, stream=stream)


def calls_for(parsed, answer):
    """The calls that a client gets, each as an object with its `name`."""
    api, answer = parsed.client_api, relayed(parsed, answer)
    turn = turn_of(api, tw.convert(answer, api=api, stream=False) if parsed.stream else answer)
    if api == "chat":
        return [call["function"] for call in turn[0]["tool_calls"]]
    return turn[0]["content"] if api == "messages" else turn


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("target", APIS)
@pytest.mark.parametrize("api", APIS)
def test_the_relay_undoes_a_rename_also_within_the_clients_api(api, target, stream):
    tools = json.loads(json.dumps(TOOLS[api]).replace('"f"', f'"{LONG}"'))
    parsed = request(api, tools=tools, stream=stream)
    [tool] = parsed.to_dict(target, server="openai")["tools"]
    short = tool.get("function", tool)["name"]
    assert len(short) <= 64
    assert "." not in short
    [call] = calls_for(parsed, answer_in(target, chat_call("a", short), stream))
    assert call["name"] == LONG


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("target", APIS)
def test_codexs_tools_work_through_a_server_that_has_only_functions(target, stream):
    search = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
    space = {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "patch"}]}
    for name, arguments, wanted in (
        ("tool_search", '{"city":"a"}', {"type": "tool_search_call", "arguments": {"city": "a"}}),
        ("n__patch", '{"input":"x"}', {"type": "custom_tool_call", "namespace": "n", "input": "x"}),
    ):
        parsed = request("responses", tools=[search, space], stream=stream)
        tools = parsed.to_dict(target, server="vllm")["tools"]
        assert [tool.get("function", tool)["name"] for tool in tools] == ["tool_search", "n__patch"]
        [call] = calls_for(parsed, answer_in(target, chat_call("a", name, arguments), stream))
        assert call.items() >= wanted.items()


def test_a_client_gets_no_call_id_that_its_conversation_has():
    parsed = request("messages", HELLO, say("assistant", [use("a")]), user(result("a")))
    [call] = calls_for(parsed, chat_answer(chat_call("a")))
    assert call["id"] != "a"


def test_an_echoed_choice_has_the_mode_that_its_request_left_out():
    choice = {"type": "allowed_tools", "tools": [{"type": "function", "name": "f"}]}
    parsed = request("responses", tools=TOOLS["responses"], tool_choice=choice)
    echoed = json.loads(relayed(parsed, chat_answer(chat_call("a"))))["tool_choice"]
    assert echoed == choice | {"mode": "auto"}
