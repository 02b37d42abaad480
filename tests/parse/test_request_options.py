"""What a request and its prompt tell the parsers."""

import json
import re

import jsonschema
import openai
import pytest
from parse_support import meaning, summary, tool

import tokenwire as tw
from support import chunks_of, generator
from tokenwire.protocol import BackendOutput, Prologue
from tokenwire.testing import serve

TOOLS = [tool("f", n="integer"), tool("g")]
CALL = '<tool_call>{"name": "f", "arguments": {"n": %d}}</tool_call>'
NAMED = {"type": "function", "function": {"name": "f"}}


def request(**fields):
    return tw.parse_request(
        {"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields}
    )


def answer(text, reasoning=None, parser=None, **fields):
    """The choice for this text, which must be the same streamed and not."""
    options = {"parsing": tw.ParsingOptions(reasoning, parser)} if reasoning or parser else {}
    streaming = request(stream=True, **fields).response_generator(**options)
    frames = [
        *map(streaming.text, text),
        streaming.text("", finish_reason="stop"),
        streaming.close(),
    ]
    whole = request(**fields).response_generator(**options)
    whole.text(text, finish_reason="stop")
    [streamed], [choice] = tw.aggregate(frames).choices, whole.response().choices
    assert summary(streamed.message) == summary(choice.message)
    assert streamed.message.function_call == choice.message.function_call
    assert streamed.finish_reason == choice.finish_reason
    return choice


@pytest.mark.parametrize(
    ("parser", "switches", "prompt_end", "is_open"),
    [
        ("qwen3", {}, None, True),
        ("qwen3", {"enable_thinking": False}, None, False),
        ("qwen3", {"reasoning_effort": "none"}, None, False),
        ("qwen3", {"reasoning_effort": "none", "enable_thinking": True}, None, True),
        ("qwen3", {"enable_thinking": False}, "assistant\n<think>\n", True),
        ("qwen3", {}, "<think>earlier</think>Hi assistant\n", False),
        ("deepseek_v3", {}, None, False),
        ("deepseek_v3", {"thinking": True}, None, True),
        ("deepseek_r1", {"enable_thinking": False}, "assistant", True),
        ("deepseek_r1", {}, "<think>\n\n</think>\n\n", False),
        ("think", {"enable_thinking": True}, None, False),
        ("think", {}, "é" * 300 + "<think>", True),
        ("think_open", {}, "assistant", True),
        ("think_open", {"enable_thinking": False}, None, False),
        ("minimax_m3", {"thinking_mode": "enabled"}, None, True),
        ("minimax_m3", {"thinking_mode": "adaptive"}, None, False),
        ("hy_v3", {"reasoning_effort": "high"}, None, True),
        ("hy_v4", {"reasoning_effort": "no_think"}, None, False),
        ("hy_v4", {}, "<think:v4>", True),
    ],
)
def test_whether_reasoning_starts_open(parser, switches, prompt_end, is_open):
    switches = dict(switches)
    asked = request(
        reasoning_effort=switches.pop("reasoning_effort", None), chat_template_kwargs=switches
    )
    gen = asked.response_generator(parsing=tw.ParsingOptions(parser, prompt_end=prompt_end))
    gen.text("Nine.", finish_reason="stop")
    expected = ("Nine.", None) if is_open else (None, "Nine.")
    assert summary(gen.response().choices[0].message)[:2] == expected


def test_each_prompt_of_a_generator_decides_for_its_own_choices():
    tokens, options = ["<think>", "</think>", "\n", "Hi"], tw.ParsingOptions("qwen3")
    gen = generator(
        tokens, special=[0, 1], prompt=[[3, 0, 2], [0, 1, 2]], parsing=options, stream=False
    )
    for index in (0, 1):
        gen.step(3, index=index, finish_reason="stop")
    found = [summary(choice.message)[:2] for choice in gen.response().choices]
    assert found == [("Hi", None), (None, "Hi")]


@pytest.mark.parametrize(
    ("prologue", "prompt_end", "is_open"),
    [
        (Prologue(input_token_ids=[0]), None, True),
        (Prologue(input_token_ids=[1], formatted_prompt="<think>"), None, True),
        (Prologue(input_token_ids=[0]), "</think>", False),
    ],
)
def test_a_prologue_gives_the_prompt_late(prologue, prompt_end, is_open):
    options = tw.ParsingOptions("think", prompt_end=prompt_end)
    gen = generator(["<think>", "Hi"], parsing=options, stream=False)
    gen.push(prologue)
    gen.step(1, finish_reason="stop")
    assert (gen.response().choices[0].message.reasoning_content == "Hi") == is_open


def test_an_app_reads_the_prompt_of_its_engine():
    class Engine:
        async def generate(self, request):
            yield Prologue(input_token_ids=[0], formatted_prompt="<think>\n\n</think>\n\n")
            yield BackendOutput([1], text="Nine.", finish_reason="stop")

    with (
        serve(Engine(), reasoning_parser="think_open") as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        response = client.chat.completions.create(model="m", messages=request().messages)
    assert response.choices[0].message.content == "Nine."


def test_only_the_first_call_is_sent_unless_calls_may_be_parallel():
    choice = answer(
        CALL % 1 + CALL % 2 + "Bye", None, "hermes", tools=TOOLS, parallel_tool_calls=False
    )
    assert meaning(summary(choice.message)) == ("", "Bye", [("f", {"n": 1})])


def test_hidden_reasoning_is_counted_and_shows_nowhere():
    tokens, output = (
        ["<think>", "secret", "</think>", "Hi"],
        tw.OutputOptions(0, return_token_ids=True),
    )
    options = tw.ParsingOptions("think", include_reasoning=False)
    gen = generator(tokens, parsing=options, output=output, include_usage=True)
    frames = b"".join(gen.step(id, logprobs=-1.0) for id in range(4))
    frames += gen.reasoning("secret", tokens=0) + gen.text("", finish_reason="stop") + gen.close()
    response = tw.aggregate(frames)
    assert b"secret" not in frames and 1 not in response.choices[0].token_ids
    assert response.choices[0].message.content == "Hi"
    assert response.usage.completion_tokens_details.reasoning_tokens == 3


def test_a_request_hides_reasoning_with_or_without_parsers():
    assert summary(answer("<think>a</think>b", "think", include_reasoning=False).message)[:2] == (
        None,
        "b",
    )
    assert request(include_reasoning=False, stream=True).response_generator().reasoning("a") == b""


def test_legacy_functions_get_one_function_call():
    functions = [TOOLS[0]["function"]]
    choice = answer(CALL % 1 + CALL % 2, None, "hermes", functions=functions)
    assert choice.message.function_call == tw.FunctionCall("f", '{"n": 1}')
    assert (summary(choice.message), choice.finish_reason) == ((None, None, []), "function_call")

    fields = {"functions": functions, "function_call": {"name": "f"}}
    assert request(**fields).sampling_options().guided_decoding == {
        "json": functions[0]["parameters"]
    }
    assert answer('{"n": 1}', **fields).message.function_call == tw.FunctionCall("f", '{"n": 1}')
    assert answer(
        CALL % 1, None, "hermes", functions=functions, function_call="none"
    ).message.content


@pytest.mark.parametrize("parser", [None, "hermes", "qwen3_xml", "pythonic", "openai", "mistral"])
@pytest.mark.parametrize("reasoning", ["", "Hm.</think>\n"])
def test_a_forced_call_is_read_in_the_shape_that_its_schema_gives(parser, reasoning):
    calls = [{"name": "f", "parameters": {"n": 1}}, {"name": "g", "parameters": {}}]
    if parser == "openai":
        reasoning = (
            reasoning and "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>"
        )
    think = None if parser == "openai" else "deepseek_r1"
    for choice, value, expected, finish in [
        ("required", calls, [("f", {"n": 1}), ("g", {})], "tool_calls"),
        (NAMED, {"n": 1}, [("f", {"n": 1})], "stop"),
    ]:
        fields = {"tools": TOOLS, "tool_choice": choice}
        jsonschema.validate(value, request(**fields).sampling_options().guided_decoding["json"])
        found = answer(reasoning + json.dumps(value, indent=1), think, parser, **fields)
        assert meaning(summary(found.message)) == ("Hm." if reasoning else "", "", expected)
        assert found.finish_reason == finish


def test_a_model_that_is_not_held_to_the_schema_may_still_call_in_its_own_way():
    choice = answer(CALL % 1, None, "hermes", tools=TOOLS, tool_choice="required")
    assert meaning(summary(choice.message)) == ("", "", [("f", {"n": 1})])


def test_the_schema_of_required_calls_allows_only_those_calls():
    def using_own_definition(name, kind):
        made = tool(name, x={"$ref": "#/$defs/X"})
        made["function"]["parameters"]["$defs"] = {"X": {"type": kind}}
        return made

    tools = [using_own_definition("f", "integer"), using_own_definition("g", "string")]

    def allows(calls, **fields):
        sampling = request(
            **{"tools": tools, "tool_choice": "required", **fields}
        ).sampling_options()
        value = [{"name": name, "parameters": {"x": x}} for name, x in calls]
        return jsonschema.Draft202012Validator(sampling.guided_decoding["json"]).is_valid(value)

    assert allows([("f", 1), ("g", "a")])
    assert not any(map(allows, [[], [("f", "a")], [("g", 1)], [("h", 1)]]))
    assert not allows([("f", 1), ("f", 2)], parallel_tool_calls=False)
    only_f = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}}
    assert allows([("f", 1)], tool_choice=only_f) and not allows([("g", "a")], tool_choice=only_f)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": TOOLS, "tool_choice": "required", "guided_regex": "a"}, "tool_choice"),
        ({"functions": [{}]}, "functions[0].name"),
        ({"functions": [{"name": "f"}], "function_call": {"name": "g"}}, "function_call"),
        ({"include_reasoning": "no"}, "include_reasoning"),
        ({"top_logprobs": 5}, "top_logprobs"),
        ({"parallel_tool_calls": 0}, "parallel_tool_calls"),
        ({"tools": 5, "tool_choice": {"function": 5}}, "tools"),
        ({"tools": TOOLS, "tool_choice": {"function": 5}}, "tool_choice.function"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused_by_name(fields, param):
    with pytest.raises(tw.InvalidRequestError) as raised:
        request(**fields)
    assert raised.value.param == param


@pytest.mark.parametrize(
    ("parser", "text", "pattern"),
    [
        ("mistral", "[TOOL_CALLS]f[ARGS]{}", "[a-zA-Z0-9]{9}"),
        ("mistral", "[TOOL_CALLS]f[CALL_ID]too_long_an_id[ARGS]{}", "[a-zA-Z0-9]{9}"),
        ("kimi_k2", '[{"name": "f", "parameters": {}}]', r"functions\.f:2"),
        ("hermes", CALL % 1, "call_[0-9a-f]{32}"),
    ],
)
def test_ids_are_those_that_the_model_needs_back(parser, text, pattern):
    earlier = {"id": "c", "type": "function", "function": {"name": "g", "arguments": "{}"}}
    messages = [{"role": "assistant", "tool_calls": [earlier] * 2}]
    choice = answer(text, None, parser, tools=TOOLS, tool_choice="required", messages=messages)
    assert re.fullmatch(pattern, choice.message.tool_calls[0].id)


def test_headers_are_read_even_if_the_request_has_no_tools():
    text = "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b"
    assert summary(answer(text, None, "openai").message) == ("a", "b", [])


def test_reasoning_messages_are_counted_with_their_headers():
    tokens = ["<|channel|>", "final", "<|message|>", "a", "<|end|>", "analysis"]
    gen = generator(tokens, parsing=tw.ParsingOptions("openai_gptoss"), include_usage=True)
    frames = [gen.step(id) for id in (0, 1, 2, 3, 4, 0, 5, 2, 3, 3, 4, 0, 1, 2)]
    [*_, last] = chunks_of(b"".join([*frames, gen.step(3, finish_reason="stop"), gen.close()]))
    assert last["usage"]["completion_tokens_details"]["reasoning_tokens"] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_call_parser": "deepseek-v31"}, "nearest names are deepseek_v31"),
        ({"reasoning_parser": "Qwen"}, "nearest names are qwen3"),
        ({"tool_choice": "always"}, "tool_choice must be"),
    ],
)
def test_a_wrong_option_is_named_with_what_would_do(options, message):
    with pytest.raises(ValueError, match=message):
        tw.parse_output("", tw.ParsingOptions(**options))
