import math

import numpy as np
import pytest

import tokenwire as tw
from support import chunks_of, generator


def written(tokens, ids, k, *, api="chat", options=None, **scores):
    gen = generator(tokens, api=api, output=tw.OutputOptions(k, **options or {}))
    [chunk] = chunks_of(gen.step(ids, **scores))
    logprobs = chunk["choices"][0]["logprobs"]
    return logprobs["content"] if api == "chat" else logprobs


def test_logprobs_after_the_stop_are_dropped():
    options = {
        "stop": tw.StopConditions(stop=["|"]),
        "output": tw.OutputOptions(0),
        "stream": False,
    }
    gen = generator(["on", "e|", "tw", "o"], **options)
    gen.step(range(4), logprobs=[-0.5, -1.0, -1.5, -2.0])
    [choice] = gen.response().choices
    assert (choice.message.content, gen.usage.completion_tokens) == ("one", 2)
    assert (choice.logprobs.tokens, choice.logprobs.token_logprobs) == (["on", "e|"], [-0.5, -1.0])


def test_logprob_bytes_are_the_raw_token_bytes():
    entries = written([b"\xf0\x9f", b"\x8d\xb5"], [0, 1], 0, logprobs=[-1, -2])
    assert [entry["bytes"] for entry in entries] == [[240, 159], [141, 181]]


def test_colliding_top_logprob_strings_keep_the_best():
    tokens, scores = [b"\xe6", b"\xe7", b"a"], {"logprobs": -0.25, "top_logprobs": [-0.25, -2, -3]}
    [entry] = written(tokens, 0, 3, top_ids=[0, 1, 2], **scores)
    assert [top["bytes"] for top in entry["top_logprobs"]] == [[230], [231], [97]]
    legacy = written(tokens, 0, 3, api="completions", top_ids=[0, 1, 2], **scores)
    assert legacy["top_logprobs"] == [{"bytes:\\xe6": -0.25, "bytes:\\xe7": -2, "a": -3}]
    twins = written(
        "aa", 0, 2, api="completions", logprobs=-3, top_ids=[0, 1], top_logprobs=[-3, -1]
    )
    assert twins["top_logprobs"] == [{"a": -1}]


@pytest.mark.parametrize("prompt_logprobs", [[None, -1.0], [math.nan, -1.0], [-1.0]])
def test_streamed_text_offsets_count_the_echoed_prompt(prompt_logprobs):
    for stream in (True, False):
        options = {"api": "completions", "prompt": [0, 1], "output": tw.OutputOptions(0)}
        gen = generator(["Café", " au", " lait", "."], stream=stream, **options)
        frames = [gen.echo(logprobs=prompt_logprobs), gen.step(2, logprobs=-2)]
        frames += [gen.step(3, logprobs=-3, finish_reason="stop"), gen.close()]
        [choice] = (tw.aggregate(frames) if stream else gen.response()).choices
        assert (choice.text, choice.logprobs.text_offset) == ("Café au lait.", [0, 4, 7, 12])
        assert choice.logprobs.token_logprobs == [None, -1, -2, -3]
        assert choice.logprobs.top_logprobs == [None, {" au": -1}, {" lait": -2}, {".": -3}]


def test_echo_alone_with_no_tokens_to_generate():
    gen = generator(
        "a", api="completions", prompt=[0], stop=tw.StopConditions(0, stop=["b"]), stream=False
    )
    gen.echo("abc")
    assert gen.response().choices == [tw.CompletionChoice(0, "abc", "length")]


def test_echo_must_come_first():
    gen = generator("a", api="completions", prompt=[0])
    gen.step(0)
    with pytest.raises(ValueError, match="first"):
        gen.echo()


def test_minus_infinity_logprob_is_written_as_minus_9999():
    [entry] = written(
        "YNZ", 0, 3, logprobs=0.0, top_ids=[0, 1, 2], top_logprobs=[0.0, -math.inf, math.nan]
    )
    assert [top["logprob"] for top in entry["top_logprobs"]] == [0.0, -9999.0, -9999.0]


def test_id_beyond_the_vocabulary_decodes_to_nothing():
    gen = generator(["a", "b", *"c" * 98], output=tw.OutputOptions(1), stream=False)
    scores = {"logprobs": [-1] * 3, "top_ids": [[104]] * 3, "top_logprobs": [[-6.0]] * 3}
    gen.step([0, 103, 1], finish_reason="stop", **scores)
    [choice] = gen.response().choices
    assert (choice.message.content, gen.usage.completion_tokens) == ("ab", 3)
    assert choice.logprobs.content[1].top_logprobs == [tw.TopLogprob("", -6.0, [])]


def test_rows_are_cut_to_k_past_padding_and_repeats():
    top = {"top_ids": [1, -1, 1, 1025, 2, 0], "top_logprobs": [-1, 0, -1, -2, -3, -4]}
    [entry] = written("abc", 0, 3, logprobs=-4, **top)
    assert [(t["token"], t["logprob"]) for t in entry["top_logprobs"]] == [
        ("b", -1),
        ("", -2),
        ("c", -3),
    ]
    assert written("abc", 0, 1, api="completions", logprobs=-4, **top)["top_logprobs"] == [
        {"b": -1, "a": -4}
    ]


def test_float32_and_strided_rows_are_written_exactly():
    values = np.array([[-0.1, -0.3], [-0.2, -1e-30]], np.float32).T
    entries = written(
        "ab", [0, 1], 2, logprobs=values[:, 0], top_ids=[[0, 1], [1, 0]], top_logprobs=values
    )
    assert [
        [top["logprob"] for top in entry["top_logprobs"]] for entry in entries
    ] == values.tolist()


def test_tokens_as_ids_keep_their_true_bytes():
    [entry] = written("ab", 1, 0, options={"return_tokens_as_token_ids": True}, logprobs=-1)
    assert (entry["token"], entry["bytes"]) == ("token_id:1", [98])
