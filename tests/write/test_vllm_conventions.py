"""The generator's options for logprob rows and usage in vLLM's form."""

import random

import numpy as np
import pytest

import tokenwire as tw
from support import chunks_of, generator

LETTERS = [bytes([letter]) for letter in b"abcdefgh"]


def scored(api, k):
    vocabulary = tw.Vocabulary.from_bytes(LETTERS)
    output = tw.OutputOptions(logprobs=k)
    return tw.DeltaGenerator("m", api=api, vocabulary=vocabulary, output=output)


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("seed", range(30))
def test_rows_with_the_sampled_token_first_give_what_a_dict_of_them_holds(api, seed):
    rng = random.Random(seed)
    k, ids = rng.randrange(4), [rng.randrange(8) for _ in range(3)]
    # Rows are as wide as the widest request of their batch needs.
    width = rng.randrange(k, 6)
    top_ids = [[id, *rng.sample(range(8), width)] for id in ids]
    values = [[-id / 4 for id in row] for row in top_ids]
    if seed % 2:
        top_ids, values = np.array(top_ids, np.int32), np.array(values, np.float32)
    frames = scored(api, k).step(ids, top_ids=top_ids, top_logprobs=values, _sampled_first=True)
    logprobs = chunks_of(frames)[0]["choices"][0]["logprobs"]
    rows = [list({"abcdefgh"[id]: -id / 4 for id in row[: k + 1]}.items()) for row in top_ids]
    if api == "chat":
        entries = logprobs["content"]
        assert [(each["token"], each["logprob"]) for each in entries] == [row[0] for row in rows]
        assert [
            [(other["token"], other["logprob"]) for other in each["top_logprobs"]]
            for each in entries
        ] == [row[:k] for row in rows]
    else:
        assert logprobs["token_logprobs"] == [row[0][1] for row in rows]
        assert [list(each.items()) for each in logprobs["top_logprobs"]] == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs top_ids and top_logprobs"),
        ({"logprobs": [0], "top_ids": [[1]], "top_logprobs": [[0]]}, "and no logprobs"),
        ({"top_ids": [[2, 1]], "top_logprobs": [[0, -1]]}, "must start with its id"),
        ({"top_ids": [[]], "top_logprobs": [[]]}, "must start with its id"),
        ({"top_ids": [[1], [1]], "top_logprobs": [[0], [0]]}, "for each of 1 ids"),
        ({"top_ids": [[1, 2]], "top_logprobs": [[0]]}, "same shape"),
    ],
)
def test_rows_that_do_not_start_with_the_sampled_token_are_refused(arguments, message):
    writer = scored("chat", 1)
    with pytest.raises(ValueError, match=message):
        writer.step(1, _sampled_first=True, **arguments)
    assert writer.status().tokens == 0


def test_usage_for_each_choice_counts_its_own_prompt_and_ends_with_the_sum():
    options = {"include_usage": True, "continuous_usage": True, "_usage_per_choice": True}
    vocabulary = tw.Vocabulary.from_bytes(LETTERS)
    writer = tw.DeltaGenerator(
        "m", api="completions", vocabulary=vocabulary, prompt=[[0], [0, 0, 0]], **options
    )
    frames = writer.step([1, 1]) + writer.step(2, index=1, finish_reason="stop")
    frames += writer.step(1, finish_reason="stop") + writer.close()
    counts = [tuple(chunk["usage"].values()) for chunk in chunks_of(frames)]
    assert counts == [(1, 2, 3), (3, 1, 4), (1, 3, 4), (4, 4, 8)]


@pytest.mark.parametrize(
    ("ids", "with_markers", "without"),
    [([0, 2, 2, 1, 2], 4, 2), ([2, 2, 1, 2], 3, 2), ([0, 2], 2, 1), ([0, 1, 2], 2, 0)],
)
def test_reasoning_is_counted_with_or_without_its_markers(ids, with_markers, without):
    for counts, expected in [(True, with_markers), (False, without)]:
        writer = generator(
            ["<think>", "</think>", "a"],
            parsing=tw.ParsingOptions("deepseek_r1"),
            _count_reasoning_markers=counts,
        )
        writer.step(ids)
        assert writer.usage.completion_tokens_details.reasoning_tokens == expected
