"""An engine may yield ids with nothing around them."""

import re

import numpy as np
import pytest
from serving_support import BYTES, CHAT, WatchedEngine, both_ways, post, post_chat

import tokenwire as tw
from tokenwire.protocol import BackendOutput, Prologue
from tokenwire.testing import ScriptedChatEngine

ROUTES = {
    "chat/completions": CHAT,
    "completions": {"model": "m", "prompt": "Hi", "echo": True},
    "messages": CHAT | {"max_tokens": 99},
    "responses": {"model": "m", "input": "Hi"},
}
ITEMS = [97, [98], [], [0xC3, 0xA9, 0xC3], 0xA9, np.int32(34), (99, 100), np.array([10, 101])]


def unlabelled(reply):
    return re.sub(r'"(id|item_id|created|created_at|completed_at)":("[^"]*"|\d+)', "", reply.text)


@both_ways
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("last", [0, [102, 0, 103], BackendOutput(finish_reason="stop")])
def test_ids_give_the_bytes_that_steps_give(tokenwire_serve, route, stream, last):
    bare = [Prologue(input_token_ids=[1, 2]), *ITEMS, last]
    wrapped = [
        item
        if isinstance(item, Prologue | BackendOutput)
        else BackendOutput(np.ravel(item).tolist())
        for item in bare
    ]
    replies = []
    for items in (bare, wrapped):
        url = tokenwire_serve(WatchedEngine(items), eos=[0])
        replies.append(post(f"{url}/v1/{route}", json=ROUTES[route] | {"stream": stream}))
    assert unlabelled(replies[0]) == unlabelled(replies[1])
    [choice] = tw.aggregate(replies[0].content, api="auto").choices
    assert 'abéé"cd\ne' in (choice.text if route == "completions" else choice.message.content)


@pytest.mark.parametrize("fields", [{"stop": "c"}, {"max_tokens": 2}])
def test_a_stop_among_ids_closes_the_engine(tokenwire_serve, fields):
    engine = WatchedEngine(b"abcdef")
    reply = post_chat(tokenwire_serve(engine), **fields)
    assert reply.json()["choices"][0]["message"]["content"] == "ab"
    assert engine.yielded <= 3


@pytest.mark.parametrize("before", [[], [97]], ids=["first", "later"])
@pytest.mark.parametrize("item", [True, 1.0, -1, "a", ["a"], [[97]]], ids=repr)
def test_what_is_no_id_fails_the_answer(tokenwire_serve, caplog, before, item):
    url = tokenwire_serve(ScriptedChatEngine([[*before, item, 0]]), vocabulary=BYTES, eos=[0])
    assert post_chat(url).status_code == 500
    assert "The engine failed" in caplog.text


@pytest.mark.parametrize(
    ("items", "fields"), [([97], {}), ([0], {"n": 2}), ([97, 0], {"logprobs": True})]
)
def test_ids_that_cannot_give_the_whole_answer_fail(tokenwire_serve, items, fields):
    url = tokenwire_serve(ScriptedChatEngine([items]), vocabulary=BYTES, eos=[0])
    assert post_chat(url, **fields).status_code == 500
