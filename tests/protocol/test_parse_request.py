import json
import math
import pickle

import pytest

import tokenwire as tw
from support import RECORDINGS

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def chat(**fields):
    return tw.parse_request(json.dumps(CHAT | fields))


def completions(**fields):
    return tw.parse_request({"model": "m", "prompt": "Hi"} | fields, api="completions")


def test_bytes_text_and_dicts_give_one_request():
    body = CHAT | {"stream": True, "vendor": {"a": "é"}}
    text = json.dumps(body)
    request = tw.parse_request(body)
    for same in (text, text.encode(), bytearray(text.encode()), memoryview(text.encode())):
        assert tw.parse_request(same) == request
    assert (request.model, request.messages, request.prompt) == ("m", CHAT["messages"], None)
    assert (request.stream, request.body) == (True, body)
    assert pickle.loads(pickle.dumps(request)) == request


@pytest.mark.parametrize(
    "path", sorted(RECORDINGS.glob("vllm/*.request.json")), ids=lambda p: p.stem
)
def test_vllm_requests_load(path):
    request = tw.parse_request(path.read_bytes(), api=path.name.split("-")[0])
    assert request.stop_conditions().max_tokens == request.body["max_tokens"]


OUT_OF_RANGE = {
    "model": ["", 1, None],
    "messages": [[], "Hi", None],
    "stream": ["true", 1],
    "temperature": [-0.1, 2.1, math.nan, math.inf, "1", True, 10**400],
    "top_p": [-0.1, 1.1],
    "frequency_penalty": [-2.1, 2.1],
    "presence_penalty": [-2.1, 2.1],
    "repetition_penalty": [0, -1, math.inf, math.nan],
    "min_p": [-0.1, 1.1],
    "top_k": [-2, 1.5],
    "n": [0, 129, True],
    "best_of": [0, 21],
    "seed": [2**63, "1"],
    "length_penalty": [math.nan],
    "max_tokens": [0, -1, 2**32, "5", 1.5, math.inf, 1e300],
    "max_completion_tokens": [0],
    "min_tokens": [-1],
    "logprobs": [1],
    "top_logprobs": [-1, 21],
    "prompt_logprobs": [21],
    "logit_bias": [
        {"1": 101},
        {"1": math.nan},
        {"a": 1},
        {"1": "x"},
        [],
        {str(2**32): 1},
        {"\u0663": 1},
    ],
    "stop": ["", ["a", ""], ["a", 1], 5, [-1], {}, ["a"] * 1025, "a" * 65537],
    "stop_token_ids": [[-1], ["a"], 1, [1] * 1025],
    "stream_options": [{"include_usage": True}, 1],
    "ignore_eos": ["yes"],
    "nvext": [[]],
    "tools": [{}, [1]],
    "tool_choice": ["always", "required", [], 1],
    "guided_regex": [1],
    "ebnf": [1],
    "structured_outputs": [[], {"schema": {}}],
    "allowed_token_ids": [[-1], [1.5]],
    "bad_words": ["a"],
    "thinking_token_budget": [-2],
}


@pytest.mark.parametrize(
    ("fields", "param"),
    [({name: value}, name) for name, values in OUT_OF_RANGE.items() for value in values]
    + [
        ({"n": 3, "best_of": 2}, "best_of"),
        ({"max_tokens": 2, "min_tokens": 3}, "min_tokens"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "", "content": "Hi"}]}, "messages[0].role"),
        ({"tools": [{"function": {"name": ""}}]}, "tools[0].function.name"),
        ({"response_format": {"type": "json"}}, "response_format.type"),
        ({"response_format": {}, "guided_regex": "a"}, "response_format.type"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages[0].content[0].text",
        ),
        ({"stream": True, "stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        ({"nvext": {"annotations": "token_ids"}}, "nvext.annotations"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "g"}}},
            "tool_choice",
        ),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice"),
        ({"regex": "a", "response_format": {"type": "json_object"}}, "response_format"),
        ({"guided_regex": "a", "structured_outputs": {"regex": "b"}}, "structured_outputs.regex"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs.choice"),
        ({"structured_outputs": {"choice": "a"}}, "structured_outputs.choice"),
        ({"structured_outputs": {"structural_tag": "{"}}, "structured_outputs.structural_tag"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "f"}}, "tool_choice.type"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "g"}}}, "tool_choice"),
        ({"messages": [{"role": "user", "content": [1]}]}, "messages[0].content[0]"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_field_is_named(fields, param):
    with pytest.raises(tw.InvalidRequestError) as caught:
        chat(**fields)
    error = json.loads(caught.value.to_json())["error"]
    assert (caught.value.status, error["param"], error["type"]) == (
        400,
        param,
        "invalid_request_error",
    )
    assert len(error["message"]) < 200


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0, "top_p": 1, "min_p": 0, "frequency_penalty": -2, "top_k": -1, "n": 1},
        {"temperature": 2, "min_p": 1, "presence_penalty": 2, "repetition_penalty": 2, "n": 128},
        {"max_tokens": 1, "min_tokens": 1, "logit_bias": {"5": -100}},
        {"logprobs": True, "top_logprobs": 20},
        {"top_p": 0},
        {"max_tokens": 100.0},
        {"repetition_penalty": 2.5},
        {"messages": [{"role": "user", "content": ["Hi"]}]},
        {"tools": TOOLS, "tool_choice": "any"},
        {"tools": TOOLS, "tool_choice": {"function": {"name": "f"}}},
        {"stop": [], "tools": [], "stream_options": None, "tool_choice": "auto"},
        {"messages": [{"role": "assistant", "content": None, "tool_calls": []}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "f"}}},
    ],
)
def test_edge_values_are_accepted(fields):
    assert chat(**fields).body == CHAT | fields


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b"{} {}", b"[" * 100_000, b"\xff"])
def test_a_body_that_is_no_json_object(body):
    with pytest.raises(tw.InvalidRequestError, match="body"):
        tw.parse_request(body)


def test_limits():
    with pytest.raises(tw.InvalidRequestError, match="request_bytes") as caught:
        tw.parse_request(json.dumps(CHAT), limits=tw.Limits(request_bytes=10))
    assert caught.value.status == 413
    with pytest.raises(tw.InvalidRequestError, match="4224 choices"):
        completions(prompt=["a"] * 33, n=128)


def test_a_server_may_allow_more_alternatives():
    body = CHAT | {"logprobs": True, "top_logprobs": 50, "prompt_logprobs": 50}
    assert tw.parse_request(body, max_logprobs=50).output_options() == tw.OutputOptions(50, 50)
    for options in (
        {"max_logprobs": 49},
        {"max_logprobs": 50, "limits": tw.Limits(top_logprobs=49)},
    ):
        with pytest.raises(tw.InvalidRequestError, match="top_logprobs must be from 0 to 49"):
            tw.parse_request(body, **options)
    for bad, error in ((-1, ValueError), ("5", TypeError), (True, TypeError)):
        with pytest.raises(error, match="max_logprobs"):
            tw.parse_request(CHAT, max_logprobs=bad)


def test_the_callers_own_mistakes_are_not_the_clients():
    with pytest.raises(TypeError, match="body must be"):
        tw.parse_request(None)
    with pytest.raises(ValueError, match="api must be") as caught:
        tw.parse_request(CHAT, api="gemini")
    assert not isinstance(caught.value, tw.InvalidRequestError)


@pytest.mark.parametrize(
    ("prompt", "prompts"),
    [("a", ["a"]), (["a", "b"], ["a", "b"]), ([1, 2], [[1, 2]]), ([[1], [2]], [[1], [2]])],
)
def test_prompts(prompt, prompts):
    request = completions(prompt=prompt)
    assert (request.prompt, request.prompts, request.messages) == (prompt, prompts, None)


@pytest.mark.parametrize("prompt", [None, "", [], [[]], ["a", ""], ["a", [1]], [-1], [1.5], 5, {}])
def test_bad_prompts(prompt):
    with pytest.raises(tw.InvalidRequestError) as caught:
        completions(prompt=prompt)
    assert caught.value.param == "prompt"


def test_sampling_options():
    assert chat().sampling_options() == tw.SamplingOptions()
    options = chat(top_k=0, temperature=1, guided_regex="a+", guided_decoding_backend="x")
    assert options.sampling_options() == tw.SamplingOptions(
        top_k=-1, temperature=1.0, guided_decoding={"regex": "a+", "backend": "x"}
    )
    greedy = chat(temperature=1, top_p=0.5, presence_penalty=1, nvext={"greed_sampling": True})
    assert greedy.sampling_options() == tw.SamplingOptions(temperature=0, presence_penalty=1)
    assert chat(response_format={"type": "text"}).sampling_options().guided_decoding is None
    tag = {"type": "structural_tag", "format": {}}
    assert chat(response_format=tag).sampling_options().guided_decoding == {"structural_tag": tag}
    schema = chat(response_format={"type": "json_schema", "json_schema": {"schema": {"a": 1}}})
    assert schema.sampling_options().guided_decoding == {"json": {"a": 1}}


SCHEMA = {"type": "array"}


@pytest.mark.parametrize(
    ("fields", "constraint"),
    [
        ({"structured_outputs": {"choice": ["yes", "no"]}}, {"choice": ["yes", "no"]}),
        (
            {"structured_outputs": {"grammar": "g", "json": None, "_backend": None}},
            {"grammar": "g"},
        ),
        ({"structured_outputs": {"json_object": True}}, {"json": {"type": "object"}}),
        ({"structured_outputs": {"structural_tag": '{"a":1}'}}, {"structural_tag": {"a": 1}}),
        (
            {"structured_outputs": {"json": SCHEMA, "disable_any_whitespace": True}},
            {"json": SCHEMA, "disable_any_whitespace": True},
        ),
        (
            {"structured_outputs": {"whitespace_pattern": ""}, "guided_json": SCHEMA},
            {"json": SCHEMA, "whitespace_pattern": ""},
        ),
        ({"structured_outputs": {}}, None),
        ({"structured_outputs": {"regex": "a"}, "guided_regex": "a"}, {"regex": "a"}),
        ({"regex": "a"}, {"regex": "a"}),
        ({"ebnf": "g"}, {"grammar": "g"}),
        ({"json_schema": "{}"}, {"json": "{}"}),
        ({"response_format": {"type": "json_schema", "schema": SCHEMA}}, {"json": SCHEMA}),
        ({"response_format": {"type": "json_object"}, "guided_json": SCHEMA}, {"json": SCHEMA}),
    ],
)
def test_every_form_of_constraint_reaches_guided_decoding(fields, constraint):
    for request in (chat(**fields), completions(**fields)):
        assert request.sampling_options().guided_decoding == constraint


def test_token_biases_and_budgets_reach_the_options():
    request = chat(logit_bias={"5": -1}, allowed_token_ids=[5], bad_words=["a"])
    options = tw.SamplingOptions(logit_bias={5: -1.0}, allowed_token_ids=[5], bad_words=["a"])
    assert request.sampling_options() == options == tw.SamplingOptions.from_json(options.to_json())
    for budget, most in ((0, 0), (7, 7), (-1, None)):
        assert chat(thinking_token_budget=budget).stop_conditions().max_thinking_tokens == most


def test_whole_floats_become_integers():
    def read(one):
        names = ("n", "seed", "top_k", "max_tokens", "min_tokens", "logprobs", "prompt_logprobs")
        request = completions(
            prompt=[[one]],
            stop_token_ids=[one],
            nvext={"max_thinking_tokens": one},
            **dict.fromkeys(names, one),
        )
        request.response_generator()
        options = request.sampling_options(), request.stop_conditions(), request.output_options()
        return repr((request.n, request.prompts, options))

    assert read(1.0) == read(1)


def test_parts_without_a_type_get_one():
    image = {"image_url": {"url": "data:,"}}
    sent = [{"role": "user", "content": ["Hi", image]}]
    request = tw.parse_request(CHAT | {"messages": sent})
    typed = [{"type": "text", "text": "Hi"}, {"type": "image_url", **image}]
    assert request.messages == [{"role": "user", "content": typed}]
    assert sent == request.body["messages"] == [{"role": "user", "content": ["Hi", image]}]


@pytest.mark.parametrize(
    ("ask", "name", "value"),
    [(chat, "echo", True), (completions, "top_logprobs", 2), (completions, "tools", TOOLS)],
)
def test_a_generator_refuses_what_it_would_not_write(ask, name, value):
    request = ask(**{name: value})
    with pytest.raises(tw.InvalidRequestError) as caught:
        request.response_generator()
    assert caught.value.param == name


@pytest.mark.parametrize(
    "fields",
    [
        {"stop_token_ids": ["bad"] * 1025},
        {"stop": [None] * 1025, "prompt": [None]},
        {"prompt": ["a", None] * 2049},
        {"prompt": [["bad"]] * 4097},
        {"prompt": [["bad"]] * 33, "n": 128, "logit_bias": {"bad": 1}},
    ],
)
def test_a_limit_is_checked_before_the_items(fields):
    with pytest.raises(tw.InvalidRequestError, match="at most"):
        completions(**fields)


def test_stop_conditions():
    assert chat().stop_conditions() == tw.StopConditions()
    request = chat(
        max_tokens=9,
        max_completion_tokens=5,
        stop="END",
        ignore_eos=True,
        nvext={"max_thinking_tokens": 3},
    )
    assert request.stop_conditions() == tw.StopConditions(
        5, None, ["END"], None, True, max_thinking_tokens=3
    )
    by_id = chat(stop=[1], stop_token_ids=[2])
    assert (
        by_id.stop_conditions()
        == by_id.stop_conditions()
        == tw.StopConditions(stop_token_ids=[1, 2])
    )
    assert completions(max_tokens=0, echo=True).stop_conditions().max_tokens == 0


def test_output_options():
    with pytest.raises(tw.InvalidRequestError, match="top_logprobs needs logprobs"):
        chat(top_logprobs=3)
    assert chat(logprobs=True).output_options().logprobs == 1
    assert chat(logprobs=True, top_logprobs=0).output_options().logprobs == 0
    assert completions(logprobs=3, echo=True).output_options() == tw.OutputOptions(3, 3)
    assert chat(nvext={"annotations": ["formatted_prompt"]}).output_options().formatted_prompt


def test_response_generator_follows_the_request():
    vocabulary = tw.Vocabulary.from_bytes([b"a", b"b", b"c"])
    request = completions(
        prompt=[[0, 0], [1]], stop=[2], stream=True, stream_options={"include_usage": True}
    )
    generator = request.response_generator(vocabulary, id="mine")
    sent = generator.step([0, 2]) + generator.step([1, 1, 2], index=1) + generator.close()
    response = tw.aggregate(sent)
    assert [(each.text, each.stop_reason) for each in response.choices] == [("a", 2), ("bb", 2)]
    assert (response.id, response.model, response.usage.total_tokens) == ("mine", "m", 8)


@pytest.mark.parametrize(
    ("fields", "parsed"),
    [({"tools": TOOLS}, True), ({}, False), ({"tools": TOOLS, "tool_choice": "none"}, False)],
)
def test_tool_calls_are_parsed_only_when_tools_are_offered(fields, parsed):
    text = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    parsing = tw.ParsingOptions(tool_call_parser="hermes")
    generator = chat(**fields).response_generator(parsing=parsing)
    generator.text(text, finish_reason="stop")
    message = generator.response().choices[0].message
    assert (bool(message.tool_calls), message.content) == (parsed, None if parsed else text)
    assert parsing == tw.ParsingOptions(tool_call_parser="hermes")
