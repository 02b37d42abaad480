import json
import math
import pickle
import random

import numpy as np
import pytest

import tokenwire as tw
from support import DONE, chunk, cuts, frame, stream


def entry(token, logprob, top=None, **extra):
    listed = {} if top is None else {"top_logprobs": top}
    return {"token": token, "logprob": logprob, "bytes": list(token.encode()), **extra, **listed}


def read(*logprobs, **options):
    body = stream(*(chunk(logprobs=each) for each in logprobs))
    return tw.aggregate(body, **options).choices[0].logprobs


@pytest.mark.parametrize("seed", range(60))
def test_columns_equal_the_entries_sent(seed):
    rng = random.Random(seed)

    def random_entry(top=None):
        token = rng.choice(["a", " the", "", '"', "é", "\n", "d", "\x7f", "x" * 30])
        made = entry(token, -rng.random() * 10 ** rng.randint(-20, 3), top)
        if rng.random() < 0.2:
            made["bytes"] = rng.choice([None, [], [230], [*made["bytes"], 1], made["bytes"][:-1]])
        return dict(rng.sample(list(made.items()), len(made))) if rng.random() < 0.1 else made

    rows = [random_entry([random_entry() for _ in range(rng.randint(0, 4))]) for _ in range(12)]
    chunks = [chunk(logprobs={"content": [row]}) for row in rows]
    body = b"".join(frame(each, ensure_ascii=seed % 2) for each in chunks) + DONE
    width = max(len(row["top_logprobs"]) for row in rows)
    for pieces in cuts(body, seed):
        response = tw.aggregate(pieces)
        logprobs = response.choices[0].logprobs
        assert response.to_dict()["choices"][0]["logprobs"] == {"content": rows, "refusal": None}
        assert logprobs.values.tolist() == [row["logprob"] for row in rows]
        assert logprobs.top_tokens == [
            [top["token"] for top in row["top_logprobs"]] for row in rows
        ]
        assert logprobs.top_values.tolist() == [
            ([top["logprob"] for top in row["top_logprobs"]] + [-math.inf] * width)[:width]
            for row in rows
        ]
        assert [each.bytes for each in logprobs.content] == [row["bytes"] for row in rows]
        assert pickle.loads(pickle.dumps(logprobs)) == logprobs


def test_legacy_lists():
    lists = {
        "tokens": ["a", "bytes:\\xe6", "token_id:7"],
        "token_logprobs": [None, -1.0, -2.0],
        "top_logprobs": [None, {"token_id:3": -1.0, "b": -3.0}, {}],
        "text_offset": [4, 5, 5],
    }
    response = tw.aggregate(stream({"choices": [{"text": "a", "logprobs": lists}]}))
    logprobs = response.choices[0].logprobs
    assert response.to_dict()["choices"][0]["logprobs"] == lists
    assert {key: getattr(logprobs, key) for key in lists} == lists
    np.testing.assert_array_equal(logprobs.values, [np.nan, -1, -2])
    assert logprobs.token_bytes[:2] == [b"a", b"\xe6"]
    assert logprobs.token_ids.tolist() == [-1, -1, 7]
    assert logprobs.top_ids.tolist() == [[-1, -1], [3, -1], [-1, -1]]


def test_sections_share_the_columns_in_arrival_order():
    logprobs = read({"reasoning_content": [entry("r", -1, [])]}, {"content": [entry("c", -2, [])]})
    assert (len(logprobs), logprobs.tokens, logprobs.refusal) == (2, ["r", "c"], None)
    assert logprobs.content == [tw.TokenLogprob("c", -2.0, [99])]
    assert logprobs.token_ids is logprobs.top_ids is None


def test_ids_and_unknown_keys_of_an_entry_are_kept():
    row = entry("a", -1.0, [entry("b", -2.0, token_id=4)], id=3, rank=[1])
    response = tw.aggregate(stream(chunk(logprobs={"content": [row]})))
    assert response.to_dict()["choices"][0]["logprobs"]["content"] == [row]
    assert response.choices[0].logprobs.content[0].extra == {"id": 3, "rank": [1]}


def test_a_bare_number_is_one_entry():
    one = chunk(
        {"content": "Hi", "token_id": 5}, logprobs=-0.5, top_logprobs={"Hi": -0.5, "Yo": -2}
    )
    logprobs = tw.aggregate(stream(one, one)).choices[0].logprobs
    assert (logprobs.tokens, logprobs.token_ids.tolist()) == (["Hi"] * 2, [5, 5])
    assert logprobs.top_values.tolist() == [[-0.5, -2]] * 2


def test_infinity_is_kept_in_arrays_and_written_strictly():
    response = tw.aggregate(stream(chunk(logprobs={"content": [entry("a", -math.inf, [])]})))
    assert response.choices[0].logprobs.values[0] == -math.inf
    assert (
        json.loads(response.to_json())["choices"][0]["logprobs"]["content"][0]["logprob"] == -9999
    )


def test_a_snapshot_is_immutable_and_outlives_the_aggregator():
    aggregator, one = tw.DeltaAggregator(), frame(chunk(logprobs={"content": [entry("a", -1, [])]}))
    aggregator.feed(one * 2)
    logprobs = aggregator.snapshot().choices[0].logprobs
    aggregator.feed(one)
    del aggregator
    logprobs.tokens.clear()
    assert logprobs.tokens == ["a", "a"]
    with pytest.raises(ValueError, match="read-only"):
        logprobs.values[0] = 0


@pytest.mark.parametrize("seed", range(20))
def test_snapshots_at_any_moments_equal_the_stream_so_far(seed):
    rng = random.Random(seed)
    aggregator, body, snapshots = tw.DeltaAggregator(), b"", []
    for number in range(60):
        lists = {
            "tokens": ["ab"],
            "token_logprobs": [-number],
            "top_logprobs": [dict.fromkeys("xyz"[: rng.randint(0, 3)], -1)],
            "text_offset": [0 if seed % 2 else 5 + number],
        }
        event = frame({"choices": [{"text": "ab", "logprobs": lists}]})
        body += event
        aggregator.feed(event)
        if rng.random() < 0.7:
            snapshots.append((aggregator.snapshot(), number + 1, body))
    for snapshot, length, so_far in snapshots:
        assert len(snapshot.choices[0].logprobs) == length
        assert snapshot == tw.aggregate(so_far + DONE)


def test_edits_at_any_depth_do_not_reach_the_logprobs():
    row = entry("a", -1, [entry("b", -2)], rank=[1])
    logprobs = read({"content": [row]})
    logprobs.top_logprobs[0].pop("b")
    logprobs.top_tokens[0].clear()
    [first] = logprobs.content
    first.token = first.top_logprobs[0].token = "edited"
    first.bytes.clear()
    first.extra["rank"].clear()
    assert (logprobs.top_logprobs, logprobs.top_tokens) == ([{"b": -2}], [["b"]])
    assert logprobs.content == read({"content": [row]}).content


@pytest.mark.parametrize(
    ("spelled", "expected"),
    [("VGVh", b"Tea"), ("5g==", b"\xe6"), ("5rA", b"\xe6\xb0"), ("//8=", b"\xff\xff"), ("", b"")],
)
def test_bytes_may_be_base64(spelled, expected):
    alternative = {"token": "t", "logprob": -0.5, "bytes": spelled}
    logprobs = read(*[{"content": [{**alternative, "top_logprobs": [alternative]}]}] * 2)
    assert logprobs.token_bytes == [expected] * 2
    assert logprobs.content[1].top_logprobs[0].bytes == list(expected)


def test_bytes_that_are_other_text_are_refused():
    with pytest.raises(tw.MalformedStreamError, match="bytes as a list or as base64"):
        read({"content": [{"token": "t", "bytes": "not base64!"}]})


@pytest.mark.parametrize(
    ("tokens", "top", "expected"),
    [
        ("a", [{"token": "a", "logprob": -0.5, "bytes": None}], [{"a": -0.5}]),
        ("ab", [{"logprob": -1, "token": "a"}, entry("b", -2)], [{"a": -1}, {"b": -2}]),
        ("a", [entry("a", -1), entry("b", -2)], [{"a": -1, "b": -2}]),
        ("a", [{"token": -1, "logprob": -2}], [{"token": -1, "logprob": -2}]),
    ],
)
def test_a_legacy_row_of_alternatives_may_be_one_entry(tokens, top, expected):
    lists = {"tokens": list(tokens), "token_logprobs": [-1] * len(tokens), "top_logprobs": top}
    assert read(lists, lists).top_logprobs == expected * 2


def test_a_padded_matrix_answers_to_response_bytes():
    rows = [entry("a", -1, [entry("b", -1)] * 500)] + [entry("a", -1, [])] * 500
    logprobs = read({"content": rows}, limits=tw.Limits(response_bytes=100_000))
    assert len(logprobs.values) == 501
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        logprobs.top_values  # noqa: B018
