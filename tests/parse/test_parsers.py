import json
import random

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import tokenwire as tw
from support import chunks_of, cuts, every_cut, generator, random_cut

SCHEMAS = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "ratio": {"type": "number"},
    "flag": {"type": "boolean"},
    "items": {"type": "array"},
    "place": {"$ref": "#/$defs/Place"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "loop": {"$ref": "#/properties/loop"},
}
PARAMETERS = {"type": "object", "properties": SCHEMAS, "$defs": {"Place": {"type": "object"}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in "fg"
]
FORMATS = ["hermes", "qwen3_xml", "llama3_json"]


def frames_of(pieces, reasoning, tools, finish="stop", **options):
    gen = tw.DeltaGenerator("m", parsing=tw.ParsingOptions(reasoning, tools, TOOLS), **options)
    return gen, [*map(gen.text, pieces), gen.text("", tokens=0, finish_reason=finish), gen.close()]


def summary(response):
    [choice] = response.choices
    message = choice.message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
    assert (choice.finish_reason == "tool_calls") == bool(calls) or choice.finish_reason == "length"
    assert len({call.id for call in message.tool_calls or ()}) == len(calls)
    return message.reasoning_content, message.content, calls


def parse(text, reasoning=None, tools=None, **options):
    """The reasoning, content and calls, which must be the same at every cut, streamed or not."""
    gen, _ = frames_of([text], reasoning, tools, stream=False, **options)
    expected = summary(gen.response())
    for pieces in (*cuts(text), *every_cut(text)):
        assert (
            summary(tw.aggregate(frames_of(pieces, reasoning, tools, **options)[1])) == expected
        ), pieces
    return expected


@pytest.mark.parametrize(
    ("parser", "text", "reasoning", "content"),
    [
        ("think", "<think>a</think>b", "a", "b"),
        ("think", "\n<think>\na <b></thin\n</think>\n\nb", "a <b></thin", "b"),
        ("think", "<think>\n\n a\n\n</think>\n\n\n  b\n", "\n a\n", "\n  b\n"),
        ("think", "<think>\n\n</think>\n\nb", None, "b"),
        ("think", "<think>a\n", "a\n", None),
        ("deepseek_v4", "a\n</think>\nb", "a\n", "\nb"),
        ("seed_oss", "<seed:think>\na\n</seed:think>\nb", "\na\n", "b"),
        ("gemma4", "<|channel>thought\na\n<channel|>b", "a", "b"),
        ("gemma4", "<|channel>thought<channel|>b", None, "b"),
        ("gemma4", "<|channel>thought\n<channel|>b<|channel>thought\n<channel|>", None, "b"),
        ("gemma4", "<|channel>a<channel|>b<|channel>thought\nc<channel|>d<channel|>", "a\nc", "bd"),
        ("granite", "<think>a</think><response>b</response>", "a", "b"),
        ("kimi_k3", "a<|open|>response<|sep|>b<|close|>response<|sep|>", "a", "b"),
        ("minimax_m1", "<think>\na\n</think>\nb", "a", "b"),
        (
            "apriel",
            "Here are my reasoning steps:\na\n"
            "[BEGIN FINAL RESPONSE]\nb\n[END FINAL RESPONSE]\n<|end|>",
            "a",
            "b",
        ),
        ("think", "<think>a</think>b<think>c</think>", "a", "b<think>c</think>"),
        ("think", "<think>cut</thi", "cut</thi", None),
        ("think", " <thinker>", None, " <thinker>"),
        ("think", " <thi", None, " <thi"),
        ("think", "a</think>b", None, "a</think>b"),
        ("think_open", "a</think>b", "a", "b"),
        ("think_open", "<think>a</think>b", "a", "b"),
        ("think_open", "</think>b", None, "b"),
        ("think_open", " <th", " <th", None),
    ],
)
def test_reasoning(parser, text, reasoning, content):
    assert parse(text, parser) == (reasoning, content, [])


def hermes(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def xml(name="f", **values):
    parameters = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items()
    )
    return hermes(f"<function={name}>\n{parameters}</function>")


CALL = '{"name": "f", "arguments": {"a": 1}}'
READ = ("f", '{"a": 1}')


@pytest.mark.parametrize(
    ("parser", "text", "content", "calls"),
    [
        ("hermes", f"Hi.\n{hermes(CALL)}\n{hermes(CALL)}\n", "Hi.", [READ] * 2),
        ("hermes", f"a\n\nb\n\n{hermes(CALL)}", "a\n\nb", [READ]),
        ("mistral", 'Hi.\n[TOOL_CALLS]f[ARGS]{"a": 1}', "Hi.\n", [READ]),
        ("hermes", f"<{hermes(CALL)} bye", "< bye", [READ]),
        ("hermes", hermes('{"arguments": {"a": 1}, "name": "f"}'), None, [READ]),
        ("hermes", hermes('{"name": "\\u0066"}'), None, [("f", "{}")]),
        (
            "hermes",
            hermes('{"name":"f","arguments":{"a":"\\"</tool_call>"}}'),
            None,
            [("f", '{"a":"\\"</tool_call>"}')],
        ),
        ("hermes", hermes(CALL[:-1]) + hermes(CALL), None, [READ] * 2),
        ("hermes", hermes(CALL[:-2]), None, [("f", '{"a": 1\n}')]),
        ("hermes", f"<tool_call>{CALL}<tool_call>{CALL}</tool_", None, [READ] * 2),
        ("hermes", f"<tool_call>{hermes(CALL)}", "<tool_call>", [READ]),
        ("hermes", hermes('{"name": "f", "city": "Oslo"}'), '"city":"Oslo"', [("f", "{}")]),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": "cu', None, [("f", '{"a": "cu')]),
        ("hermes", '<tool_call>{"name": "f", "id": sorry, no', "sorry, no", [("f", "")]),
        ("hermes", '<tool_call>{"name": "f", "id": "sorry, no', '"sorry, no', [("f", "")]),
        ("hermes", hermes('{"id": 12, "name": "f"}'), None, [("f", "{}")]),
        ("llama3_json", f'{CALL[:-1]}, "b": 2, "c": [3]}}', '"b":2,"c":[3]', [READ]),
        ("qwen3_xml", "<tool_call><function=f><parameter=I see", "<parameter=I see", [("f", "")]),
        (
            "qwen3_xml",
            "<tool_call><function=f><parameter=text>a\n</pa",
            None,
            [("f", '{"text": "a\\n</pa')],
        ),
        (
            "qwen3_xml",
            xml(place='{"x": "</parameter>"}', items='["a]'),
            None,
            [("f", '{"place": {"x":"</parameter>"}, "items": "[\\"a]"}')],
        ),
        ("qwen3_xml", xml(), None, [("f", "{}")]),
        (
            "qwen3_xml",
            xml(text="\n</function>\n", count=" 7"),
            None,
            [("f", '{"text": "\\n</function>\\n", "count": 7}')],
        ),
        (
            "qwen3_xml",
            xml(count="many", flag="True", ratio="None"),
            None,
            [("f", '{"count": "many", "flag": true, "ratio": null}')],
        ),
        (
            "qwen3_xml",
            xml(text="null", other=1, loop=2, ratio="NaN"),
            None,
            [("f", '{"text": "null", "other": "1", "loop": "2", "ratio": "NaN"}')],
        ),
        ("qwen3_xml", xml(count=1).replace("</function>", ""), None, [("f", '{"count": 1}')]),
        ("qwen3_xml", "<tool_call><function=f><parameter=text>\ncu", None, [("f", '{"text": "cu')]),
        (
            "qwen3_xml",
            "<tool_call><function=f><parameter=items>\n[1,",
            None,
            [("f", '{"items": [1,')],
        ),
        ("qwen3_xml", "<tool_call><function=f>oops", "oops", [("f", "{}")]),
        ("llama3_json", '{"name": "f", "parameters": {"a": 1}}', None, [READ]),
        ("llama3_json", f"<|python_tag|>{CALL}; {CALL}\n", None, [READ] * 2),
        (
            "llama3_json",
            '{"type": "function", "parameters": {"a": 1}, "name": "f"} ok',
            " ok",
            [READ],
        ),
    ],
)
def test_calls(parser, text, content, calls):
    assert parse(text, None, parser) == (None, content, calls)


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        ("hermes", " \n"),
        ("hermes", "a <tool_cal"),
        ("hermes", "</tool_call>"),
        ("hermes", hermes("not json")),
        ("hermes", hermes('{"arguments": {"a": 1}}')),
        ("hermes", hermes('{"name": 5}')),
        ("hermes", hermes('{"name": ""}')),
        ("hermes", ' <tool_call>{"arguments": {}, "name": "f'),
        ("qwen3_xml", hermes(CALL)),
        ("qwen3_xml", "<tool_call>\n<function=f"),
        ("qwen3_xml", "<tool_call>\n<func"),
        ("qwen3_xml", "<tool_call><function=>"),
        ("llama3_json", '{"name": "Ada", "age": 36}'),
        ("llama3_json", ' {"name": "Ada"}'),
        ("llama3_json", '{"name": "model", "parameters": 7}'),
        ("llama3_json", f"Like this: {CALL}"),
        ("llama3_json", "<|python_tag|>print(1)"),
    ],
)
def test_what_is_not_a_call_is_content(parser, text):
    assert parse(text, None, parser) == (None, text, [])


def random_arguments(rng):
    def text():
        return "".join(
            rng.choices(
                ["a", " ", "\n", '"', "\\", "{", "}", "<", "</tool_call>", "é🍵", "\0"], k=6
            )
        )

    values = {
        "text": text(),
        "count": rng.randint(-5, 10**20),
        "ratio": rng.random(),
        "flag": rng.random() < 0.5,
        "items": [text(), 1, None],
        "place": {text(): [{}]},
        "maybe": rng.choice([None, "7", text()]),
    }
    return dict(rng.sample(list(values.items()), rng.randint(0, 4)))


def render(parser, calls, rng):
    if parser == "qwen3_xml":
        spelled = (
            {k: v if isinstance(v, str) else json.dumps(v) for k, v in each.items()}
            for _, each in calls
        )
        return "\n".join(
            xml(name, **values) for (name, _), values in zip(calls, spelled, strict=True)
        )
    key = "arguments" if parser == "hermes" else "parameters"
    members = (rng.sample([("name", name), (key, arguments)], 2) for name, arguments in calls)
    bodies = [json.dumps(dict(each), ensure_ascii=rng.random() < 0.5) for each in members]
    return "\n".join(map(hermes, bodies)) if parser == "hermes" else "; ".join(bodies)


@pytest.mark.parametrize("parser", FORMATS)
@pytest.mark.parametrize("seed", range(30))
def test_generated_calls_round_trip_also_through_the_openai_helper(parser, seed):
    rng = random.Random(seed)
    calls = [(rng.choice("fg"), random_arguments(rng)) for _ in range(rng.randint(1, 3))]
    text = "<think>hm</think>\n\n" + render(parser, calls, rng)
    reasoning, content, found = parse(text, "think", parser)
    assert (reasoning, content, [(name, json.loads(each)) for name, each in found]) == (
        "hm",
        None,
        calls,
    )

    state = ChatCompletionStreamState()
    for chunk in chunks_of(b"".join(frames_of(random_cut(text, rng), "think", parser)[1])):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    [choice] = state.get_final_completion().choices
    assert [
        (call.function.name, call.function.arguments) for call in choice.message.tool_calls
    ] == found


@pytest.mark.parametrize("parser", FORMATS)
@pytest.mark.parametrize("seed", range(150))
def test_damaged_markup_parses_alike_at_every_cut_and_loses_no_words(parser, seed):
    rng = random.Random(seed)
    calls = [("f", {"text": "水", "items": ["水"]}), ("g", {"count": 1})]
    text = list(
        rng.choice(["", "<think>水</think>"]) + render(parser, calls[: rng.randint(1, 2)], rng)
    )
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(text))
        text[place : place + rng.randint(0, 3)] = rng.choice(
            ["水", "<", '"', "}", "{", "\n", "<tool_call>", ""]
        )
    text = "".join(text)
    found = parse(text, rng.choice(["think", "think", "think_open"]), parser)
    assert repr(found).count("水") >= text.count("水")


def test_the_name_goes_out_at_once_and_arguments_as_they_come():
    gen = tw.DeltaGenerator("m", parsing=tw.ParsingOptions(None, "hermes"))
    pieces = ['<tool_call>{"name": "f"', ', "arguments": {"a', '": 1}}']
    calls = [chunks_of(gen.text(piece))[0]["choices"][0]["delta"]["tool_calls"] for piece in pieces]
    assert calls[0][0].pop("id").startswith("call_")
    assert calls == [
        [{"index": 0, "type": "function", "function": {"name": "f", "arguments": ""}}],
        [{"index": 0, "function": {"arguments": '{"a'}}],
        [{"index": 0, "function": {"arguments": '": 1}'}}],
    ]


def test_length_stays_length():
    response = tw.aggregate(frames_of([hermes(CALL)], None, "hermes", "length")[1])
    assert (response.choices[0].finish_reason, summary(response)[2]) == ("length", [READ])


def test_markers_work_as_skipped_special_tokens_and_reasoning_is_counted():
    tokens = [
        "<think>",
        "a",
        "</think>",
        "<|pad|>",
        "b",
        "b",
        "<tool_call>",
        CALL,
        "</tool_call>",
        "<|end|>",
    ]
    options = {"special": [0, 2, 3, 6, 8, 9], "eos": 9, "include_usage": True}
    gen = generator(tokens, parsing=tw.ParsingOptions("think", "hermes"), **options)
    response = tw.aggregate([*map(gen.step, range(10)), gen.close()])
    assert summary(response) == ("a", "bb", [READ])
    assert response.usage.completion_tokens_details.reasoning_tokens == 3


def test_stops_come_before_parsing():
    assert parse("<think>a. b</think>", "think", stop=tw.StopConditions(stop=["."])) == (
        "a",
        None,
        [],
    )


def test_calls_past_the_limit_are_content():
    limits = tw.Limits(tool_calls=1)
    assert parse(hermes(CALL) * 2, None, "hermes", limits=limits) == (None, hermes(CALL), [READ])


def test_no_more_than_event_bytes_is_held():
    gen = tw.DeltaGenerator(
        "m", parsing=tw.ParsingOptions(None, "hermes"), limits=tw.Limits(event_bytes=99)
    )
    assert gen.text('<tool_call>{"arguments": {"a": "') == b""
    assert b"<tool_call>" in gen.text("x" * 99)


def test_an_unknown_parser_lists_the_known_ones():
    with pytest.raises(ValueError, match="think, think_open"):
        tw.DeltaGenerator("m", parsing=tw.ParsingOptions("r1"))
    with pytest.raises(ValueError, match=", ".join(FORMATS)):
        tw.DeltaGenerator("m", parsing=tw.ParsingOptions(None, "xml"))


def test_100_000_references_in_a_schema():
    definitions = {f"D{n}": {"$ref": f"#/$defs/D{n % 50_000}"} for n in range(100_000)}
    definitions["D7"] = {"type": "integer"}
    properties = {f"p{n}": {"$ref": f"#/$defs/D{n}"} for n in range(100_000)}
    function = {"name": "f", "parameters": {"properties": properties, "$defs": definitions}}
    parsing = tw.ParsingOptions(None, "qwen3_xml", [{"function": function}])
    gen = tw.DeltaGenerator("m", parsing=parsing, stream=False)
    gen.text(xml(p50007=1, p8=2), finish_reason="stop")
    assert summary(gen.response())[2] == [("f", '{"p50007": 1, "p8": "2"}')]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"anyOf": [True, {"oneOf": [{"allOf": [{"type": ["integer"]}]}]}]}, "1"),
        ({"anyOf": [{"anyOf": [{"$ref": "#/$defs/type/properties/enum"}]}]}, "1"),
        ({"enum": ["a", 1]}, "1"),
        ({"const": 1}, "1"),
        ({"$ref": "#/$defs/absent"}, '"1"'),
        ({"default": {"type": "integer"}}, '"1"'),
        ({"anyOf": [{"items": {"type": "integer"}}]}, '"1"'),
    ],
)
def test_a_type_is_found_wherever_the_schema_keeps_it(schema, value):
    definitions = {"type": {"properties": {"enum": {"type": "integer"}}}}
    tools = [{"name": "f", "parameters": {"properties": {"a": schema}, "$defs": definitions}}]
    gen = tw.DeltaGenerator("m", parsing=tw.ParsingOptions(None, "qwen3_xml", tools), stream=False)
    text = "<tool_call><function=f><parameter=a>1</parameter></function></tool_call>"
    gen.text(text, finish_reason="stop")
    [(_, arguments)] = summary(gen.response())[2]
    assert arguments.replace(" ", "") == f'{{"a":{value}}}'
