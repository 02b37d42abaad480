"""Conversations and schemas that must change their form before a real server takes them."""

import json
import re

import pytest
from requests_support import (
    HELLO,
    SCHEMA,
    calls_and_results,
    chat_call,
    chat_calls,
    chat_result,
    check_as_sdk,
    request,
)
from test_request_mapping import LINK, call_item, item, output_item, result, use, user
from test_returned_reasoning import SIGNED, envelope, reasoning, thinking

MARK = {"type": "ephemeral"}
BILLING = "x-anthropic-billing-header: cc_version=2.1; cch=a5145;"


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def text(text, **more):
    return {"type": "text", "text": text, **more}


def written(api, target, *turns, **fields):
    body = request(api, *turns, **fields).to_dict(target)
    check_as_sdk(target, body)
    return body


def called(id, arguments=None, **more):
    return chat_calls(chat_call(id, "f", arguments or f'{{"city":"{id}"}}'), **more)


# The client's API and turns, and the target's.
TURNS = {
    "leading developer messages are one system message": (
        ("responses", [item("developer", "A"), item("developer", "B"), HELLO]),
        ("chat", [say("system", "A\n\nB"), HELLO]),
    ),
    "a later system message is the user's": (
        ("messages", [HELLO, say("system", "B")]),
        ("chat", [HELLO, say("user", "B")]),
    ),
    "and leaves the cached prompt alone": (
        ("chat", [say("system", "A"), HELLO, say("developer", "B")]),
        ("messages", [user(text("Hi"), text("B"))]),
    ),
    "a system message with an image is the user's": (
        ("responses", [item("developer", [{"type": "input_image", "image_url": LINK}])]),
        ("chat", [user({"type": "image_url", "image_url": {"url": LINK}})]),
    ),
    "a system message of settings says nothing": (
        ("messages", [HELLO, {"role": "system", "output_config": {"effort": "low"}}]),
        ("chat", [HELLO]),
    ),
    "an empty last turn makes no prefill": (
        ("chat", [HELLO, say("assistant", "Yes"), say("user", "")]),
        ("messages", [HELLO, say("assistant", "Yes"), say("user", "(no content)")]),
    ),
    "instructions that stand alone are the user's": (
        ("chat", [say("system", "A")]),
        ("messages", [say("user", "A")]),
    ),
    "a prefill ends in no white space": (
        ("chat", [HELLO, say("assistant", "It is ")]),
        ("messages", [HELLO, say("assistant", "It is")]),
    ),
    "a failed result says so": (
        ("messages", [say("assistant", [use("a")]), user(result("a") | {"is_error": True})]),
        ("chat", [called("a"), chat_result("a", "Error: ok")]),
    ),
    "a call that was passed over gets a result": (
        ("responses", [call_item("a"), HELLO]),
        ("chat", [called("a"), chat_result("a", "This call gave no result."), HELLO]),
    ),
    "a result without a call is the user's text": (
        ("responses", [{"type": "function_call_output", "name": "clock", "output": "noon"}]),
        ("chat", [say("user", "Result of clock:\nnoon")]),
    ),
    "several outputs are one result": (
        ("responses", [call_item("a"), output_item("a", "A"), output_item("a", "B")]),
        ("messages", [say("assistant", [use("a")]), user(result("a", [text("A"), text("B")]))]),
    ),
    "a result's cache mark is on the result": (
        ("chat", [called("a"), chat_result("a", [text("ok", cache_control=MARK)])]),
        ("messages", [say("assistant", [use("a")]), user(result("a") | {"cache_control": MARK})]),
    ),
    "and so is that of its message": (
        ("chat", [called("a"), chat_result("a") | {"cache_control": MARK}]),
        ("messages", [say("assistant", [use("a")]), user(result("a") | {"cache_control": MARK})]),
    ),
    "thinking stays between its calls": (
        (
            "responses",
            [
                reasoning(envelope(SIGNED)),
                call_item("a"),
                reasoning(envelope(SIGNED), "So"),
                call_item("b"),
            ],
        ),
        (
            "messages",
            [say("assistant", [thinking("SEAL"), use("a"), thinking("SEAL", "So"), use("b")])],
        ),
    ),
    "each call after reasoning has the field": (
        ("responses", [reasoning(None), call_item("a"), output_item("a"), call_item("b")]),
        (
            "chat",
            [
                called("a", reasoning_content="Hm"),
                chat_result("a"),
                called("b", reasoning_content=""),
            ],
        ),
    ),
    "a subagent gets its task": (
        (
            "responses",
            [
                {
                    "type": "agent_message",
                    "author": "/a",
                    "recipient": "/b",
                    "content": [{"type": "encrypted_content", "encrypted_content": "Count"}],
                }
            ],
        ),
        ("chat", [user(text("Message from /a to /b:"), text("Count"))]),
    ),
    "a search names the tools that it found": (
        (
            "messages",
            [
                say("assistant", [use("a")]),
                user(result("a", [{"type": "tool_reference", "tool_name": "g"}])),
            ],
        ),
        ("chat", [called("a"), chat_result("a", "The tool g can now be called.")]),
    ),
    "what a vendor's tool did is text": (
        (
            "messages",
            [
                say(
                    "assistant",
                    [
                        {
                            "type": "mcp_tool_use",
                            "id": "a",
                            "name": "f",
                            "input": {"id": 7, "all": False},
                        }
                    ],
                )
            ],
        ),
        ("chat", [say("assistant", '[mcp_tool_use]\nname: f\ninput: {"id":7,"all":false}')]),
    ),
    "a sound in a data URL is a sound": (
        ("responses", [user({"type": "input_audio", "audio_url": "data:audio/wav;base64,AAAA"})]),
        ("chat", [user({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}})]),
    ),
}


@pytest.mark.parametrize("name", TURNS)
def test_turns(name):
    (api, turns), (target, wanted) = TURNS[name]
    assert written(api, target, *turns)["messages"] == wanted


@pytest.mark.parametrize(
    "system",
    [
        [text(BILLING), text("A=1 holds")],
        [text("A=1 holds"), text(BILLING)],
        *(f"{BILLING}{gap}A=1 holds" for gap in ("\n", "\r\n\n")),
    ],
)
def test_the_billing_line_reaches_no_prompt(system):
    assert written("messages", "chat", system=system)["messages"][0] == say("system", "A=1 holds")


def test_a_prompt_that_runs_on_from_the_billing_line_is_kept():
    body = written("messages", "responses", system=f"{BILLING}You edit code.\nBe brief.")
    assert body["instructions"] == "You edit code.\nBe brief."


@pytest.mark.parametrize(
    "arguments", ['{"a": "cu', "[1]", '{"a":NaN}', '{"a":1e999}', r'{"a":"\ud83c"}']
)
def test_arguments_that_are_no_strict_object_go_inside_one(arguments):
    wanted = {"invalid_json": arguments}
    assert (
        written("chat", "messages", called("a", arguments))["messages"][0]["content"][0]["input"]
        == wanted
    )
    [call] = written("chat", "responses", called("a", arguments))["input"]
    assert json.loads(call["arguments"]) == wanted


@pytest.mark.parametrize("ids", [("a", "a"), ("", "call_0"), ("x" * 80, "x" * 81)])
@pytest.mark.parametrize("target", ["chat", "messages"])
def test_each_call_gets_a_legal_id_of_its_own_and_keeps_its_result(ids, target):
    outputs = [output_item(id, output) for id, output in zip(ids, "AB", strict=True)]
    body = written("responses", target, *map(call_item, ids), *outputs)
    calls, results = calls_and_results(target, body)
    (first, _), (second, _) = calls
    assert results == [(first, "A"), (second, "B")]
    assert first != second
    assert all(0 < len(id) <= 64 for id in (first, second))


def test_settings_are_kept_within_openais_bounds():
    parsed = request("messages", max_tokens=1, metadata={"user_id": "u" * 150})
    assert parsed.to_dict("responses")["max_output_tokens"] == 16
    assert [len(parsed.to_dict(api)["user"]) for api in ("chat", "responses")] == [64, 64]
    assert parsed.dropped("responses") == ["max_tokens", "metadata.user_id"]


def test_long_ids_of_users_and_caches_are_shortened():
    parsed = request("chat", user="u" * 300, prompt_cache_key="k" * 65)
    assert len(parsed.to_dict("messages")["metadata"]["user_id"]) == 64
    assert len(parsed.to_dict("responses")["prompt_cache_key"]) == 64


def test_a_file_that_responses_fetches_has_no_name():
    document = {"type": "document", "source": {"type": "url", "url": LINK}, "title": "T"}
    parsed = request("messages", user(document))
    [message] = parsed.to_dict("responses")["input"]
    assert message["content"] == [{"type": "input_file", "file_url": LINK}]
    assert parsed.dropped("responses") == ["messages[0].content[0].title"]


def test_a_cache_mark_within_a_function_is_the_tools():
    body = written("chat", "messages", tools=[{"function": {"name": "f", "cache_control": MARK}}])
    assert body["tools"][0]["cache_control"] == MARK


def test_json_mode_finds_its_word_in_the_input():
    turns = say("system", "Answer in JSON"), HELLO
    body = written("chat", "responses", *turns, response_format={"type": "json_object"})
    assert body["input"][0] == item("system", "Answer in JSON")


def test_a_wish_for_a_summary_crosses():
    body = written("responses", "messages", reasoning={"effort": "high", "summary": "auto"})
    assert body["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert request("messages", **body).to_dict("responses")["reasoning"]["summary"] == "auto"
    alone = written("messages", "responses", thinking=body["thinking"])
    assert alone["reasoning"] == {"summary": "auto"}


def holding(value, **more):
    return {"type": "object", "properties": {"a": value}, **more}


def noted(schema, **moved):
    return schema | {"description": f"Must match {json.dumps(moved, separators=(',', ':'))}"}


STRING, EITHER = {"type": "string"}, [{"required": ["a"]}, {"properties": {"b": {}}}]
CLOSED = {"additionalProperties": False}
REFERRING = [{"allOf": [{"$ref": "#/$defs/A"}]}]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"type": "object"}, {"type": "object", "properties": {}}),
        (holding({"type": "array"}), holding({"type": "array", "items": {}})),
        (holding(STRING, required=None), holding(STRING)),
        (holding(STRING | {"pattern": r"\p{L}"}), holding(noted(STRING, pattern=r"\p{L}"))),
        (holding({"not": {"pattern": "(?<x>a)"}}), holding({"not": noted({}, pattern="(?<x>a)")})),
        (holding(STRING | {"pattern": r"\\p(?<=a)"}),) * 2,
        (
            holding({}, anyOf=EITHER),
            noted({"type": "object", "properties": {"a": {}, "b": {}}}, anyOf=EITHER),
        ),
        (
            {"$defs": {"A": holding({})}, "oneOf": REFERRING},
            noted(holding({}) | {"$defs": {"A": holding({})}}, oneOf=REFERRING),
        ),
        (
            holding({"patternProperties": {r"\p{L}": {}}}),
            holding(noted({}, patternProperties={r"\p{L}": {}})),
        ),
        (holding({}, type=["object", "null"]), noted(holding({}), type=["object", "null"])),
    ],
)
def test_a_tools_schema_is_one_that_openai_takes(given, wanted):
    parsed = request("messages", tools=[{"name": "f", "input_schema": given}])
    assert parsed.to_dict("chat")["tools"][0]["function"]["parameters"] == wanted
    assert parsed.to_dict("responses")["tools"][0]["parameters"] == wanted
    assert bool(parsed.dropped("chat")) == ("Must match" in str(wanted))
    assert parsed.body["tools"][0]["function"]["parameters"] == given


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"type": "integer", "minimum": 1}, noted({"type": "integer"}, minimum=1)),
        (STRING | {"format": "path"}, noted(STRING, format="path")),
        (STRING | {"format": "date"},) * 2,
        ({"oneOf": [STRING, holding({})]}, {"anyOf": [STRING, holding({}, **CLOSED)]}),
        (holding({}, additionalProperties=True), holding({}, **CLOSED)),
        ({"description": "d", "maxItems": 2}, {"description": 'd\n\nMust match {"maxItems":2}'}),
    ],
)
def test_a_schema_that_anthropic_enforces_is_one_that_it_can(given, wanted):
    named = {"name": "f", "strict": True}
    tools = [{"function": named | {"parameters": holding(given)}}]
    format = {"type": "json_schema", "json_schema": named | {"schema": holding(given)}}
    body = written("chat", "messages", tools=tools, response_format=format)
    assert body["tools"][0]["input_schema"] == holding(wanted, **CLOSED)
    assert body["output_config"]["format"]["schema"] == holding(wanted, **CLOSED)


@pytest.mark.parametrize("schema", [{}, SCHEMA | {"required": []}])
def test_openai_is_not_asked_to_enforce_an_open_schema(schema):
    named = {"name": "f", "strict": True}
    format = {"type": "json_schema", "json_schema": named | {"schema": holding({})}}
    body = written(
        "chat",
        "responses",
        tools=[{"function": named | {"parameters": schema}}],
        response_format=format,
    )
    assert (body["tools"][0]["strict"], body["text"]["format"]["strict"]) == (False, False)
    tools = [{"type": "function", "name": "f", "parameters": schema}]
    assert "strict" not in written("responses", "chat", tools=tools)["tools"][0]["function"]


@pytest.mark.parametrize("value", [{}, {"oneOf": [STRING]}, {"type": "array"}])
def test_nor_one_that_only_anthropic_can(value):
    schema = holding(value, required=["a"], **CLOSED)
    body = written(
        "messages", "chat", tools=[{"name": "f", "input_schema": schema, "strict": True}]
    )
    assert body["tools"][0]["function"]["strict"] is False
    tools = [{"type": "function", "name": "f", "parameters": schema}]
    assert "strict" not in written("responses", "chat", tools=tools)["tools"][0]["function"]


@pytest.mark.parametrize(
    "pattern",
    r"""[\w-.] [\w-] [-\w] [.-\d] [\.\-\w] \w-. a\z \A\d\Z \h \Qa\E \x{41} \x41 [] [^] [(?<] a(?i)b
    (?i)a (?<=a+)b (?<=a)b+ (?<!a|bc)d (?P<x>a) (?<x>a)\k<x> (?=a+)b""".split(),  # noqa: SIM905
)
def test_a_pattern_stays_just_if_python_compiles_it(pattern):
    tools = [{"name": "f", "input_schema": holding({"pattern": pattern})}]
    [tool] = written("messages", "responses", tools=tools)["tools"]
    if "pattern" in tool["parameters"]["properties"]["a"]:
        re.compile(pattern)
    else:
        with pytest.raises(re.error):
            re.compile(pattern)
