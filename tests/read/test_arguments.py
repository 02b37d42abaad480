"""Arguments that a server sends again."""

import json
import random

import pytest

import tokenwire as tw
from support import chunk, random_cut, stream


def arguments(fragments, finish="tool_calls"):
    """The arguments of a tool call, which must equal those of a legacy function call."""
    functions = [{"name": "f", "arguments": fragment} for fragment in fragments]
    deltas = [{"tool_calls": [{"id": "a", "function": each}]} for each in functions]
    deltas += [{"function_call": each} for each in functions]
    message = tw.aggregate(stream(*map(chunk, deltas), chunk(finish=finish))).choices[0].message
    assert message.tool_calls[0].function == message.function_call
    return message.function_call.arguments


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        (['{"port":', " 80}", '{"port": 80}'], '{"port": 80}'),
        (['{"a":1}'] * 3, '{"a":1}'),
        (['{"a":', '{"b":1}', "}", '\n{"a": {"b": 1}}'], '{"a": {"b": 1}}'),
        (['{"a":"\\u00e9","b":2}', {"b": 2, "a": "é"}], '{"b":2,"a":"é"}'),
        (["{", '{"a', '{"a":"}\\"', '{"a":"}\\""}'], '{"a":"}\\""}'),
        (['{"a":', '{"a":1}'], '{"a":1}'),
        ([{"a": 1}, {"a": 1, "b": 2}], '{"a":1,"b":2}'),
        ([{}, '{"day":', "5}"], '{"day":5}'),
        (["{}", '{"day":'], '{"day":'),
        (['{"day":', "5}", "{}"], '{"day":5}'),
        (["{}", "{}"], "{}"),
        (["{}", '{"a":"', "\ud83c"], '{"a":"\ufffd'),
        (["[1,", "2]", "[1,2]"], "[1,2]"),
    ],
)
def test_what_was_sent_again_is_left_out(fragments, expected):
    assert arguments(fragments) == expected


@pytest.mark.parametrize(
    "fragments",
    [
        ['{"a":', '{"a":', "{}", "}}"],
        ['{"a":1}', '{"b":2}'],
        ['{"a":1}', '{"a":12}'],
        ['{"a":1}', '{"b":2}', '{"a":1}'],
        ['{"a":', '{"b":1}'],
        ['{"a":', "{}"],
        ['{"a":1}{"a":1}'],
    ],
)
def test_anything_else_is_only_joined(fragments):
    assert arguments(fragments) == "".join(fragments)


@pytest.mark.parametrize("finish", ["length", None])
def test_nested_arguments_that_were_cut_short_do_not_look_complete(finish):
    assert arguments(['{"a":', '{"a":1}'], finish) == '{"a":{"a":1}'
    assert arguments(['{"a":1}', '{"a":1}'], finish) == '{"a":1}'


def test_the_input_of_a_custom_call_is_not_repaired():
    delta = {"tool_calls": [{"id": "a", "type": "custom", "custom": {"input": "{}"}}]}
    [call] = tw.aggregate(stream(chunk(delta), chunk(delta))).choices[0].message.tool_calls
    assert call.function.arguments == "{}{}"


def random_value(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([1, "", "{", '"}', "\\", "é", [], {}, [{}]])
    return {key: random_value(rng, depth - 1) for key in rng.sample("ab", rng.randint(1, 2))}


@pytest.mark.parametrize("seed", range(300))
def test_every_way_of_sending_gives_the_text_once(seed):
    rng = random.Random(seed)
    text = json.dumps({"a": random_value(rng, 3)}, ensure_ascii=seed % 2)
    pieces = random_cut(text, rng)
    cumulative = ["".join(pieces[: count + 1]) for count in range(len(pieces))]
    for fragments in (pieces, [*pieces, text], pieces * 2, cumulative, ["{}", *pieces]):
        assert arguments(fragments) == text, fragments
