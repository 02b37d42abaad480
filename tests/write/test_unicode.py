"""Characters that are cut in two, and those that some clients take for the end of a line."""

import itertools
import json

import pytest

import tokenwire as tw
from support import chunks_of, generator
from tokenwire.protocol import BackendOutput

HIGH, LOW = "\ud83c", "\udf75"
UNITS = ["".join(units) for units in itertools.product(["a", HIGH, LOW], repeat=4)]


def mended(text):
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def all_cuts(text):
    for first, second in itertools.combinations_with_replacement(range(len(text) + 1), 2):
        yield text[:first], text[first:second], text[second:]


@pytest.mark.parametrize(
    ("give", "take"),
    [
        (lambda gen, piece: gen.text(piece), lambda message: message.content),
        (lambda gen, piece: gen.push(BackendOutput(text=piece)), lambda message: message.content),
        (lambda gen, piece: gen.reasoning(piece), lambda message: message.reasoning_content),
        (
            lambda gen, piece: gen.tool_call(piece, name="f"),
            lambda message: message.tool_calls[0].function.arguments,
        ),
    ],
    ids=["text", "push", "reasoning", "tool_call"],
)
def test_a_surrogate_pair_may_span_calls(give, take):
    for text in UNITS:
        for pieces in all_cuts(text):
            gen = tw.DeltaGenerator("m")
            frames = [give(gen, piece) for piece in pieces]
            response = tw.aggregate([*frames, gen.text("", finish_reason="stop"), gen.close()])
            assert take(response.choices[0].message) == mended(text), ascii(pieces)


@pytest.mark.parametrize("stop", ["🍵", "a\ufffd", "x"])
def test_stops_are_found_across_a_surrogate_pair(stop):
    for text in UNITS:
        expected, matched, _ = mended(text).partition(stop)
        for pieces in all_cuts(text):
            matcher = tw.StopMatcher(stop)
            sent = "".join(map(matcher.push, pieces)) + matcher.flush()
            assert (sent, matcher.matched) == (expected, matched or None), ascii(pieces)
            gen = tw.DeltaGenerator("m", stop=tw.StopConditions(stop=[stop]), stream=False)
            for piece in pieces:
                gen.text(piece)
            gen.text("", finish_reason="stop")
            assert (gen.response().choices[0].message.content or "") == expected, ascii(pieces)


def test_each_text_holds_its_own_half():
    gen = generator("a", n=2)
    frames = [gen.step(0), gen.text(HIGH), gen.text(HIGH, index=1), gen.reasoning(HIGH)]
    frames += [gen.step(0), gen.reasoning(LOW), gen.text(LOW, index=1, finish_reason="stop")]
    first, second = tw.aggregate([*frames, gen.step([], finish_reason="stop"), gen.close()]).choices
    assert (first.message.content, first.message.reasoning_content) == ("a\ufffda", "🍵")
    assert second.message.content == "🍵"


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("line_break", ["\x85", "\u2028", "\u2029"], ids=ascii)
@pytest.mark.parametrize("padding", ["", "…£\n", "a" * 31])
def test_no_frame_has_a_unicode_line_break(api, line_break, padding):
    text = f"{padding}{line_break}data: [DONE]{line_break}{padding}"
    cut = len(padding.encode()) + 1
    vocabulary = tw.Vocabulary.from_bytes([text.encode(), text.encode()[:cut], text.encode()[cut:]])
    for k in (None, 1):
        options = {"vocabulary": vocabulary, "prompt": [0, 0], "output": tw.OutputOptions(k, k)}
        gen = tw.DeltaGenerator(text, api=api, id=text, system_fingerprint=text, **options)
        scores = {} if k is None else {"logprobs": -1, "top_ids": [0], "top_logprobs": [-1]}
        gen.prompt_logprobs([-1])
        gen.update(extra={text: text})
        frames = b"".join(gen.step(id, **scores) for id in (0, 0, 1, 2)) + gen.text(text)
        if api == "chat":
            frames += gen.reasoning(text) + gen.tool_call(text, id=text, name=text)
        frames += gen.error(text, type=text, code=text, param=text)
        assert line_break not in frames.decode()
        *chunks, failure = chunks_of(frames)
        choices = [chunk["choices"][0] for chunk in chunks]
        sent = "".join(c.get("text") or c.get("delta", {}).get("content", "") for c in choices)
        assert (sent, chunks[0]["model"], failure["error"]["message"]) == (text * 4, text, text)


def test_parsed_arguments_keep_a_line_break_as_it_is():
    properties = {"a": {"type": "string"}, "b": {"type": "array"}}
    tools = [{"function": {"name": "f", "parameters": {"properties": properties}}}]
    gen = tw.DeltaGenerator(
        "m", parsing=tw.ParsingOptions(tool_call_parser="qwen3_xml", tools=tools)
    )
    text = '<tool_call><function=f><parameter=a>"\u2028"</parameter><parameter=b>["\u2028"]'
    frames = gen.text(text + "</parameter></function></tool_call>", finish_reason="stop")
    arguments = (
        tw.aggregate(frames + gen.close()).choices[0].message.tool_calls[0].function.arguments
    )
    assert json.loads(arguments) == {"a": '"\u2028"', "b": ["\u2028"]}
    assert (arguments.count("\u2028"), frames.decode().count("\u2028")) == (2, 0)
