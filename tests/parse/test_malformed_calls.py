"""Text that departs from its format, and spellings that the other tables lack."""

import pytest
from parse_support import meaning, parse, streamed, summary, tool
from templates import DSML, MINIMAX

import tokenwire as tw

TOOLS = [tool("f", s="string", t="string", n="integer", b="boolean", a="array", o="object")]


def read(parser, text, reasoning=None, **options):
    return meaning(parse(text, tw.ParsingOptions(reasoning, parser, TOOLS, **options)))


def hermes(arguments):
    return "hermes", f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'


def xml(parameters):
    return "qwen3_xml", f"<tool_call>\n<function=f>\n{parameters}\n</function>\n</tool_call>"


def dsml(parameters):
    call = f'<@tool_calls><@invoke name="f">{parameters}</@invoke></@tool_calls>'
    return "deepseek_v4", call.replace("@", DSML)


def glm(arguments):
    return "glm47", f"<tool_call>f{arguments}</tool_call>"


def muse(header, name):
    call = f'<atem:function_calls><atem:invoke name="{name}"></atem:invoke></atem:function_calls>'
    return "muse", f"{header}<|message|>{call}"


def nested(members):
    return "minimax_m3", f'<tool_call><invoke name="f">{members}</invoke></tool_call>'.replace(
        "<", MINIMAX + "<"
    )


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        (hermes('{"s": "a\tb\nc"}'), {"s": "a\tb\nc"}),
        (hermes(r'{"s": "\d \u12 \' \/"}'), {"s": "\\d \\u12 ' /"}),
        (hermes('{"s": "say "hi" twice", "n": 2}'), {"s": 'say "hi" twice', "n": 2}),
        (hermes("{'s': 'it's', 'b': True, o: None,}"), {"s": "it's", "b": True, "o": None}),
        (
            hermes('{"a": [1, 2,], "n": NaN "s": plain words}'),
            {"a": [1, 2], "n": "NaN", "s": "plain words"},
        ),
        (hermes('{"a": [{"n": 1}'), {"a": [{"n": 1}]}),
        (hermes('{"s":, "n"}'), {"s": None, "n": None}),
        (hermes('""'), {}),
        (hermes("\"{'n': 1}\""), {"n": 1}),
        (hermes('"words"'), "words"),
        (
            ("hermes", '<tool_call>{"name": "f", "arguments": {"s": "open</tool_call>\n'),
            {"s": "open"},
        ),
        (("hermes", "<tool_call>{'name': 'f', 'arguments': {'n': 1}}</tool_call>"), {"n": 1}),
        (("hermes", '<tool_call>```json\n{"name": "f", "arguments": {}}\n```</tool_call>'), {}),
        (("mistral", '[TOOL_CALLS][{"name": "f", "arguments": {"n": 1]'), {"n": 1}),
        (("kimi_k2", "<|tool_call_begin|>f:0<|tool_call_argument_begin|><|tool_call_end|>"), {}),
        (xml("<parameter=s>\nx\n<parameter=n>\n2\n</parameter>"), {"s": "x", "n": 2}),
        (xml("<parameter=s>\nx\n<parameter=other>\n</parameter>"), {"s": "x\n<parameter=other>"}),
        (xml("<parameter=s>\n</parameter> a\n</parameter>"), {"s": "</parameter> a"}),
        (
            xml("<parameter=a>('x', 1)</parameter><parameter=o>{'k': {1, 2}}</parameter>"),
            {"a": "('x', 1)", "o": {"k": [1, 2]}},
        ),
        (
            xml("<parameter=n></parameter><parameter=a> </parameter><parameter=b>1</parameter>"),
            {"a": [], "b": True},
        ),
        (
            xml("<parameter=a>[NaN]</parameter><parameter=n>007</parameter>"),
            {"a": ["NaN"], "n": "007"},
        ),
        (("qwen3_xml", "<function=f><parameter=n>1</parameter></tool_call>"), {"n": 1}),
        (dsml('<@parameter name="arguments" string="false">{"n": 1}</@parameter>'), {"n": 1}),
        (dsml('<@parameter name="n" string="true">1</@parameter>'), {"n": "1"}),
        (dsml('<@parameter name="s" string="false">"x"</@parameter>'), {"s": "x"}),
        (dsml('<@parameter name="s">x\n<@parameter name=n>1'), {"s": "x", "n": 1}),
        (
            (
                "minimax_m2",
                "<invoke name='f'><parameter name=n>1</parameter></invoke></minimax:tool_call>",
            ),
            {"n": 1},
        ),
        (("glm47", "<tool_call>f<arg_key>s</arg_key><arg_value>x</tool_call>"), {"s": "x"}),
        (
            ("k2_horizon", '<ifm|tool_call>{"name": "f", "arguments": {"n": 1}}</ifm|tool_call>'),
            {"n": 1},
        ),
        (
            (
                "k2_horizon",
                "<@tool_call>f<@arg_key>z</@arg_key><@arg_type>integer</@arg_type><@arg_value>1</@arg_value></@tool_call>".replace(
                    "@", "ifm|"
                ),
            ),
            {"z": 1},
        ),
        (
            (
                "minicpm5",
                '<function name="f"><param name="s">&#233;&#x41;&lt;&c;</param></function>',
            ),
            {"s": "éA<&c;"},
        ),
        (
            nested("<a></a><o></o><s></s><n></n><z><item>1</item></z>"),
            {"a": [], "o": {}, "s": "", "z": ["1"]},
        ),
        (
            glm("<arg_key>s</arg_key>\nx</arg_value><arg_key>n<arg_value>1</arg_value>"),
            {"s": "x", "n": 1},
        ),
        (glm("\ns</arg_key><arg_value>x</arg_value>\nn</arg_key><arg_value>1"), {"s": "x", "n": 1}),
        (("glm47", hermes('{"n": 1}')[1]), {"n": 1}),
        (
            (
                "longcat",
                glm("<arg_key>n</arg_key><arg_value>1</arg_value>")[1]
                .replace("tool_", "longcat_tool_")
                .replace("arg_", "longcat_arg_"),
            ),
            {"n": 1},
        ),
        (("seed_oss", "<function=f><parameter=s>\nx\n</parameter>\n</function>"), {"s": "\nx\n"}),
        (("llama4_json", '<|python_start|>{"name": "f", "parameters": {}}<|python_end|>'), {}),
        (("gemma4", '<|tool_call>call:f{s:<|"|>g() {}}<tool_call|>'), {"s": "g() {}"}),
        (("gemma4", '<|tool_call>call:f{a:[<|"|>x]}<tool_call|>'), {"a": ["x"]}),
        (muse(" to=f.f", "f.f"), {}),
        (muse("", "f"), {}),
        (nested("<s>x<n>1</b>"), {"s": "x", "n": 1}),
        (("gemma4", '<|tool_call>call:f(s=<|"|>x<|"|>)<tool_call|>'), {"s": "x"}),
        (("gemma4", '<|tool_call>:f{<|"|>s<|"|>:"x", n:1}<tool_call|>'), {"s": "x", "n": 1}),
        (
            (
                "pythonic",
                r'''[f(s="""a"b\x41\101\
""", t=r'\d', a=(1, -.5, {2}), b=true)]''',
            ),
            {"s": 'a"bAA', "t": "\\d", "a": [1, -0.5, [2]], "b": True},
        ),
        (("pythonic", "[f(n=len(a, b), o={1: 0x10})]"), {"n": "len(a, b)", "o": {"1": 16}}),
    ],
)
def test_a_malformed_call_gives_the_arguments_that_were_meant(written, arguments):
    assert read(*written) == ("", "", [("f", arguments)])


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        ("qwen3_xml", "Write <function=undeclared> to call it."),
        ("glm47", "<tool_call> starts a call.</tool_call>"),
        ("mistral", "[1] and [TOOL_CALLS] are text."),
        ("pythonic", "[see(this)](link) and [f(n=1)]"),
        ("xlam", '```json\n[{"name": "Ada"}]\n```'),
        ("llama3_json", '{"name": "Bob", "parameters": {"age": 3}}'),
        ("pythonic", "[print(end=1)]"),
        ("xlam", '```json\n[{"name": "Bob", "arguments": {}}]\n```'),
        ("phi4", 'functools[{"name": "Bob", "arguments": {}}]'),
        ("phi4", "import functools"),
        ("openai", "No header came before this."),
        ("muse", "to"),
    ],
)
def test_text_that_is_no_call_is_content(parser, text):
    assert parse(text, tw.ParsingOptions(None, parser, TOOLS)) == (None, text, [])


CALL = hermes("{}")[1]
OPEN_CALL = '<tool_call>{"name": "f", "arguments": {"s": "'


@pytest.mark.parametrize(
    ("text", "reasoning", "content", "calls"),
    [
        (f"Hm. {CALL}", "Hm.", "", 1),
        (f"Hm. {CALL}\n{CALL}\n</think>\n", "Hm.", "", 2),
        (f"Hm. {CALL} Done.", "Hm.", "Done.", 1),
        (f"Use <tool_call> so: {CALL}", "Use <tool_call> so:", "", 1),
        (f"Say {CALL}? No.</think>Yes.", f"Say {CALL}? No.", "Yes.", 0),
        (f"Say {CALL}</think>{CALL}", f"Say {CALL}", "", 1),
        (f"Say {CALL}? No.</think>", f"Say {CALL}? No.", "", 0),
        (f"Say {CALL}{' or not' * 60}", f"Say {CALL}{' or not' * 60}", "", 0),
        (f"Say {OPEN_CALL}", f"Say {OPEN_CALL}", "", 0),
    ],
)
def test_a_call_ends_reasoning_unless_it_is_rehearsed(text, reasoning, content, calls):
    assert read("hermes", text, "deepseek_r1") == (reasoning, content, [("f", {})] * calls)


def test_reasoning_streams_on_after_it_has_only_mentioned_a_marker():
    gen = tw.DeltaGenerator("m", parsing=tw.ParsingOptions("deepseek_r1", "hermes"))
    assert b"<tool_call> is it" in gen.text("So <tool_call> is it")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>analysis<|message|>b",
            ("a\nb", "", []),
        ),
        (
            "<|channel|>analysis<|message|>a<|start|>assistant<|channel|>final<|message|>b",
            ("a", "b", []),
        ),
        ("<|channel|>analysis to=python code<|message|>1+1<|call|>", ("1+1", "", [])),
        ("<|channel|>analysis to=f<|message|>{}", ("", "", [("f", {})])),
        ("<|channel|>final Hello there", ("", "Hello there", [])),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|chan", ("a", "", [])),
    ],
)
def test_harmony_messages_go_where_their_headers_say(text, expected):
    assert read("openai", text, "openai_gptoss") == expected


def test_one_wrapper_may_hold_two_calls():
    text = "<|tool_call>call:f{n:1}call:f{n:2}<tool_call|>"
    assert read("gemma4", text) == ("", "", [("f", {"n": 1}), ("f", {"n": 2})])


def test_a_prompt_may_hold_the_whole_first_header():
    prompt = "<|start|>user<|message|>Hi<|end|><|start|>assistant<|channel|>analysis<|message|>"
    assert read("openai", "Hm<|end|>", prompt_end=prompt) == ("Hm", "", [])


def test_muse_reads_call_tags_only_in_a_message_to_a_tool():
    tags = '<atem:function_calls><atem:invoke name="f"></atem:invoke></atem:function_calls>'
    assert read("muse", f" to=user<|message|>{tags}<|eot|>") == ("", tags, [])


@pytest.mark.parametrize(
    ("parser", "start", "filler"),
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": {"n": ', "1"),
        ("hermes", '<tool_call>{"name": "f", "arguments": "', "x"),
        ("qwen3_xml", "<tool_call><function=f><parameter=a>[", "1,"),
        ("minimax_m3", nested("<a>")[1].partition(MINIMAX + "</")[0], "x"),
        ("hermes", '<think><tool_call>{"name": "f", "arguments": {"s": "', "x"),
    ],
)
def test_no_more_than_event_bytes_is_held(parser, start, filler):
    options, limits = tw.ParsingOptions("think", parser, TOOLS), tw.Limits(event_bytes=500)
    gen = tw.DeltaGenerator("m", parsing=options, limits=limits)
    assert filler.encode() * 20 not in gen.text(start + filler * 100)
    assert filler.encode() * 100 in gen.text(filler * 500)


def test_length_leaves_a_call_without_its_closers_unfinished():
    text, options = (
        '<tool_call>{"name": "f", "arguments": {"n": 1',
        tw.ParsingOptions(None, "hermes"),
    )
    assert summary(streamed([text], options, "length").message)[2] == [("f", '{"n": 1')]
