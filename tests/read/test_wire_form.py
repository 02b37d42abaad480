"""`to_dict` and `to_json` of responses that the caller has built or edited."""

import json
from dataclasses import dataclass

import pytest

import tokenwire as tw
from tokenwire._native import dumps, wire_dict


def wire(part):
    """The members in order, which both forms must agree on."""
    as_dict = part.to_dict()
    assert part.to_json().decode() == json.dumps(as_dict, separators=(",", ":"))
    return as_dict


def test_an_extra_replaces_only_a_field_that_is_none():
    message = tw.Message(extra={"role": "x", "content": "a", "audio": 1, "other": [2]})
    assert list(wire(message).items()) == [
        ("role", "assistant"),
        ("content", "a"),
        ("refusal", None),
        ("audio", 1),
        ("other", [2]),
    ]


def test_a_response_starts_with_its_id_and_object():
    assert list(wire(tw.Completion(id="c")).items())[:2] == [
        ("id", "c"),
        ("object", "text_completion"),
    ]
    assert wire(tw.ChatCompletion(extra={"object": "own"}))["object"] == "own"


@pytest.mark.parametrize(
    ("field", "keys"),
    [
        ("reasoning_content", ["reasoning_content"]),
        ("reasoning", ["reasoning"]),
        ("both", ["reasoning_content", "reasoning"]),
    ],
)
def test_reasoning_is_written_under_its_own_keys(field, keys):
    written = wire(tw.Message(reasoning_content="r", reasoning_field=field))
    assert [key for key in written if key.startswith("reasoning")] == keys


def test_a_custom_call_has_an_input():
    call = tw.ToolCall(type="custom", function=tw.FunctionCall("f", "text"))
    assert wire(call) == {"id": None, "type": "custom", "custom": {"name": "f", "input": "text"}}


def test_only_a_prompt_that_differs_from_the_shared_one_is_repeated():
    choices = [tw.ChatChoice(prompt_token_ids=ids) for ids in ([1], [2])]
    written = wire(tw.ChatCompletion(choices=choices, extra={"prompt_token_ids": [1]}))
    assert [choice.get("prompt_token_ids") for choice in written["choices"]] == [None, [2]]


def test_a_subclass_writes_its_own_fields():
    @dataclass
    class Scored(tw.ChatChoice):
        score: float = 0.5

    assert wire(tw.ChatCompletion(choices=[Scored()]))["choices"][0]["score"] == 0.5


def test_the_dict_has_its_own_lists():
    choice = tw.CompletionChoice(token_ids=[1])
    choice.to_dict()["token_ids"].append(2)
    assert choice.token_ids == [1]


def test_a_circular_response_is_refused():
    choice = tw.ChatChoice()
    choice.message = choice
    for write in (choice.to_dict, choice.to_json):
        with pytest.raises(ValueError, match="circular"):
            write()


def test_logprobs_can_stay_text_until_they_are_written():
    logprobs = {"content": [{"token": "a", "logprob": -0.5, "bytes": [97], "top_logprobs": []}]}
    response = tw.aggregate_chunks([{"choices": [{"delta": {}, "logprobs": logprobs}]}])
    body = wire_dict(response, raw_logprobs=True)
    assert not isinstance(body["choices"][0]["logprobs"], dict)
    assert dumps(body) == response.to_json()
