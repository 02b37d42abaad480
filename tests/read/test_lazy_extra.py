"""An `extra` that holds lists or objects is made when it is first read, and nobody can tell."""

import copy
import dataclasses
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokenwire as tw

EXTRA = {"plain": 1, 'a "key"': {"deep": [None, 2**70, 0.5, "é\n", {}]}, "text": "\U0001f375"}
CHAT = {"index": 0, "message": {"role": "assistant", "content": "a", **EXTRA}}
BODIES = {
    "chat": {"object": "chat.completion", "choices": [CHAT]},
    "completions": {"object": "text_completion", "choices": [{"index": 0, "text": "a"}]},
}
OF_CHOICE = {"finish_reason": "stop", "stop_reason": "x", "k": [EXTRA]}


def response(api):
    body = BODIES[api] | {"service_tier": "flex", "k": [EXTRA]}
    body["choices"] = [body["choices"][0] | OF_CHOICE]
    return tw.aggregate(json.dumps(body))


PARTS = {
    "chat response": (lambda: response("chat"), {"k": [EXTRA]}),
    "completion": (lambda: response("completions"), {"k": [EXTRA]}),
    "chat choice": (lambda: response("chat").choices[0], {"k": [EXTRA]}),
    "completion choice": (lambda: response("completions").choices[0], {"k": [EXTRA]}),
    "message": (lambda: response("chat").choices[0].message, EXTRA),
}
each_part = pytest.mark.parametrize(("make", "expected"), PARTS.values(), ids=PARTS)


@each_part
def test_it_is_one_dict_whose_changes_are_kept(make, expected):
    part = make()
    assert type(part.extra) is dict
    assert list(part.extra.items()) == list(expected.items())
    part.extra["mine"] = 3
    assert json.loads(part.to_json())["mine"] == 3


@each_part
@pytest.mark.parametrize(
    "first_use",
    [copy.copy, copy.deepcopy, dataclasses.replace, lambda part: pickle.loads(pickle.dumps(part))],
)
def test_a_copy_that_is_made_before_any_read_is_whole(make, expected, first_use):
    assert first_use(make()).extra == expected


@each_part
def test_an_unread_part_compares_prints_and_is_written_like_a_read_one(make, expected):
    known = make()
    known.extra = expected
    assert make() == known
    for show in repr, dataclasses.asdict, pickle.dumps, type(known).to_dict, type(known).to_json:
        again = pickle.loads if show is pickle.dumps else lambda shown: shown
        assert again(show(make())) == again(show(known))


@each_part
def test_it_can_be_replaced_or_deleted_unread(make, expected):
    replaced, deleted = make(), make()
    replaced.extra = {"mine": 1}
    del deleted.extra
    assert (replaced.extra, hasattr(deleted, "extra")) == ({"mine": 1}, False)


def test_fields_with_a_place_of_their_own_are_not_in_it():
    whole = response("chat")
    assert (whole.service_tier, whole.choices[0].stop_reason) == ("flex", "x")


def test_threads_that_read_at_once_get_the_same_dict():
    body = json.dumps({"choices": [CHAT], "k": [[]] * 20_000})
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            dicts = list(pool.map(lambda part: part.extra, [tw.aggregate(body)] * 4))
            assert all(one is dicts[0] for one in dicts)


def test_no_objects_are_made_for_it_until_it_is_read():
    body = json.dumps({"choices": [CHAT], "k": [{"rank": 1}] * 5000}).encode()
    tw.aggregate(body)
    tracemalloc.start()
    try:
        whole = tw.aggregate(body)
        unread = tracemalloc.get_traced_memory()[0]
        assert len(whole.extra["k"]) == 5000
        assert unread * 20 < tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
