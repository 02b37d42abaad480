"""Parsed calls beside those that the engine gives through `tool_call`."""

import pytest

import tokenwire as tw
from support import chunks_of, every_cut

TEXTS = {
    "hermes": '<tool_call>{"name": "%s", "arguments": {"a": "b"}}</tool_call>',
    "qwen3_xml": "<tool_call><function=%s><parameter=a>b</parameter></function></tool_call>",
}


@pytest.mark.parametrize("parser", TEXTS)
def test_no_two_calls_share_an_index(parser):
    for before, after in every_cut(TEXTS[parser] % "p" + TEXTS[parser] % "q"):
        gen = tw.DeltaGenerator("m", parsing=tw.ParsingOptions(tool_call_parser=parser))
        frames = gen.text(before) + gen.tool_call("[", name="e") + gen.text(after)
        frames += gen.tool_call("{}", call=1, name="f") + gen.tool_call("]")
        frames += gen.text("", finish_reason="stop") + gen.close()
        calls = tw.aggregate(frames).choices[0].message.tool_calls
        found = {call.function.name: call.function.arguments.replace(" ", "") for call in calls}
        assert found == {"p": '{"a":"b"}', "q": '{"a":"b"}', "e": "[]", "f": "{}"}
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks_of(frames)]
        opened = [c["index"] for delta in deltas for c in delta.get("tool_calls", ()) if "id" in c]
        assert opened == [0, 1, 2, 3]


def test_both_kinds_count_toward_the_limit():
    parsing, limits = tw.ParsingOptions(tool_call_parser="hermes"), tw.Limits(tool_calls=1)
    gen = tw.DeltaGenerator("m", parsing=parsing, limits=limits)
    gen.text(TEXTS["hermes"] % "p")
    with pytest.raises(tw.LimitExceededError, match="tool_calls"):
        gen.tool_call("{}", name="e")
