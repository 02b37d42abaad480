"""Texts of every format, and malformed calls, with their model-labelled meanings."""

import json
from pathlib import Path

import pytest
from parse_support import from_token_ids, meaning, parse, summary

import tokenwire as tw

# Its parser also rewrites the answer's text, which no row of the table can say.
UNKNOWN = {"reasoning/minicpmv/prompt_opens"}

# These malformed calls cannot be told from right answers that must stay content.
READ_AS_CONTENT = {"messy/llama3_json/text_before", "messy/think/opener_left_out"}


def rows(name):
    lines = (Path(__file__).parent / "formats" / name).read_text("utf-8").splitlines()
    return [pytest.param(row, id=row["name"]) for row in map(json.loads, lines)]


def options_of(case):
    names = case.get("reasoning_parser"), case.get("tool_call_parser")
    return tw.ParsingOptions(*names, case.get("tools"), prompt_end=case.get("prompt_tail"))


@pytest.mark.parametrize("case", rows("cases.jsonl") + rows("messy.jsonl"))
def test_a_text_means_the_same_at_every_cut_and_as_tokens(case):
    text, options, expect = case["text"], options_of(case), case["expect"]
    if case["name"] in UNKNOWN:
        with pytest.raises(ValueError, match="there is no"):
            tw.parse_output(text, options)
        return
    found = parse(text, options)
    if case["name"] in READ_AS_CONTENT:
        assert found == (None, text, [])
        return
    calls = [(call["name"], call["arguments"]) for call in expect["calls"]]
    expected = (expect["reasoning"] or "").strip(), (expect["content"] or "").strip(), calls
    # As JSON, so that 1 is not true, nor 1.0 an integer.
    assert json.dumps(meaning(found), sort_keys=True) == json.dumps(expected, sort_keys=True)

    choice = from_token_ids(text, options)
    assert summary(choice.message) == found
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    for made, wanted in zip(choice.message.tool_calls or (), expect["calls"], strict=True):
        assert made.id == wanted.get("id", made.id)
