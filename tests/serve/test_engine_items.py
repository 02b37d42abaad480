"""What the app makes of chunks, annotations, bytes and late prompt logprobs."""

import itertools
import json

import pytest
from serving_support import (
    BYTES,
    PATIENCE,
    WatchedEngine,
    both_ways,
    open_chat,
    post,
    post_chat,
    read_until,
    steps,
)

import tokenwire as tw
from support import DONE
from tokenwire.protocol import BackendOutput, Prologue
from tokenwire.sglang import LogprobOptions, ResponseMetadata, StreamReader
from tokenwire.testing import MockEngine, ScriptedChatEngine, script

PING = b": ping\n\n"


@pytest.fixture
def answer(tokenwire_serve):
    def ask(items, **fields):
        return post_chat(tokenwire_serve(ScriptedChatEngine([items]), vocabulary=BYTES), **fields)

    return ask


def content(response):
    return tw.aggregate(response.content).choices[0].message.content


@both_ways
def test_chunks_need_no_finish_reason(answer, stream):
    assert content(answer(script("one two")[:1], stream=stream)) == "one"


@both_ways
@pytest.mark.parametrize(
    "error",
    [
        {"error": {"message": "gone", "param": "p"}, "usage": {"prompt_tokens": 1}},
        {"choices": [{"index": 0, "delta": {}, "error": {"message": "gone"}}]},
        {"object": "error", "message": "gone"},
    ],
)
def test_an_error_chunk_ends_the_answer(tokenwire_serve, stream, error):
    first, *rest = script("one two")
    engine = WatchedEngine([first | {"error": None}, error, *rest])
    response = post_chat(tokenwire_serve(engine), stream=stream)
    assert engine.closed.wait(PATIENCE) and engine.yielded == 2
    if stream:
        assert json.loads(response.text.split("data: ")[2]) == error
        assert response.content.endswith(b"}\n\n" + DONE)
    else:
        assert (response.status_code, response.json()["error"]["message"]) == (500, "gone")


@both_ways
@pytest.mark.parametrize("stranger", [{"token_ids": [0], "finish_reason": "stop"}, {"choices": 3}])
def test_a_dict_that_is_no_chunk_fails(answer, stream, stranger):
    assert answer([stranger], stream=stream).status_code == 500


def test_chunks_that_finish_in_an_error_end_with_an_error_event(answer):
    body = answer(script("one", finish_reason="error"), stream=True).content
    assert "error" in json.loads(body.split(b"data: ")[-2]) and body.endswith(DONE)


def test_usage_beside_choices_is_relayed_unasked(answer):
    *first, finish, usage = script("one")
    body = answer([*first, finish | {"usage": usage["usage"]}], stream=True).content
    assert tw.aggregate(body).usage.completion_tokens == 1


@both_ways
def test_an_extra_among_chunks_passes(answer, stream):
    first, *rest = script("one two")
    assert content(answer([first, {"type": "ping"}, *rest], stream=stream)) == "one two"


@both_ways
@pytest.mark.parametrize("items", [steps("ab"), script(["a", "b"])], ids=["steps", "chunks"])
def test_an_event_with_data_gives_both(answer, stream, items):
    first, *rest = items
    response = answer([tw.Annotated(first, event="foo", comment=["1"]), *rest], stream=stream)
    assert content(response) == "ab"
    assert response.content.startswith(b"event: foo\n: 1\n\ndata: " if stream else b"{")


@both_ways
@pytest.mark.parametrize("last", [b"", b"\n", PING, DONE])
def test_bytes_after_chunks_leave_the_answer_whole(answer, stream, last):
    response = answer([*script("a"), last], stream=stream)
    assert content(response) == "a"
    assert response.content.count(DONE) == stream


@both_ways
@pytest.mark.parametrize("last", [b"", PING])
def test_bytes_do_not_finish_steps(answer, stream, last):
    response = answer([BackendOutput([97]), last], stream=stream)
    assert response.status_code == (200 if stream else 500)
    with pytest.raises(tw.UpstreamError):
        tw.aggregate(response.content)


@pytest.mark.parametrize("before", [[], steps("a")[:1], script("a")[:1]])
@pytest.mark.parametrize("after", [[RuntimeError()], steps("b"), script("b")])
def test_an_open_frame_is_ended_before_the_next(answer, before, after):
    body = answer([*before, b'data: {"a":', *after], stream=True).content
    assert b'data: {"a":\n\ndata: {' in body and body.endswith(DONE)


def test_an_open_frame_at_the_end_cuts_the_stream(answer):
    assert answer([script("a")[0], b"data: {"], stream=True).content.endswith(b"\n\ndata: {")


@pytest.mark.parametrize("pieces", [[PING], [b": ping\r\n", b"\r\n", b""]])
def test_comments_follow_bytes_that_end_a_frame(tokenwire_serve, pieces):
    url = tokenwire_serve(WatchedEngine(pieces), keep_alive=0.02)
    with open_chat(url, stream=True) as connection:
        read_until(connection, b": keep-alive\n\n")


def test_usage_after_the_last_token_is_not_read(answer):
    usage = {"prompt_tokens": 9}
    for position, tokens in enumerate([9, 0]):
        items = steps("a", "length")
        items[position].completion_usage = usage
        assert answer(items, max_tokens=1).json()["usage"]["prompt_tokens"] == tokens


@pytest.mark.parametrize("form", [tw.ChatCompletion.to_dict, lambda response: response])
def test_a_whole_response_is_streamed_as_chunks(answer, form):
    calls = [("f", {"a": 1}), ("g", {})]
    whole = tw.aggregate_chunks(script("one two", reasoning="hm", tool_calls=calls))
    whole.choices.append(tw.ChatChoice(1, tw.Message(content="three"), "length"))
    whole.extra["citations"] = ["a"]
    body = answer([form(whole)], stream=True, n=2, stream_options={"include_usage": True}).content
    assert tw.aggregate(body) == whole == tw.aggregate(answer([form(whole)], n=2).content)
    chunks = [json.loads(frame[6:]) for frame in body.split(b"\n\n")[:-2]]
    assert {chunk["object"] for chunk in chunks} == {"chat.completion.chunk"}
    assert [call["index"] for call in chunks[0]["choices"][0]["delta"]["tool_calls"]] == [0, 1]
    assert b'"message"' not in body and chunks[-1]["choices"] == []
    assert b'"usage"' not in answer([form(whole)], stream=True, n=2).content


def test_a_whole_message_after_deltas_is_not_sent_as_more_of_them(answer):
    summary = tw.aggregate_chunks(script("one")).to_dict()
    assert answer([script("one")[0], summary], stream=True).text.count('"delta"') == 1


@both_ways
def test_prompt_logprobs_have_vllms_shape(tokenwire_serve, stream):
    url = tokenwire_serve(MockEngine())
    fields = {"stream": stream, "n": 2, "prompt_logprobs": 2}
    own = {"logprob": pytest.approx(-0.6), "rank": 1, "decoded_token": "i"}
    other = {"logprob": pytest.approx(-0.71), "rank": 2, "decoded_token": "j"}
    for echoes in (False, True):
        choices = tw.aggregate(echo(url, echo=echoes, **fields).content).choices
        assert [each.text.startswith("hi") for each in choices] == [echoes] * 2
        assert [each.extra["prompt_logprobs"] for each in choices] == [
            [None, {"105": own, "106": other}]
        ] * 2
    chat = tw.aggregate(post_chat(url, **fields).content)
    assert len(chat.extra["prompt_logprobs"]) == post_chat(url).json()["usage"]["prompt_tokens"]
    assert "prompt_logprobs" not in echo(url, logprobs=1, stream=stream).text


@both_ways
@pytest.mark.parametrize("items", [steps("ab"), script("ab")], ids=["steps", "chunks"])
def test_prompt_logprobs_that_the_engine_lacks_are_refused(answer, stream, items):
    response = answer(items, stream=stream, prompt_logprobs=0)
    assert response.status_code == (200 if stream else 400)
    assert '"param":"prompt_logprobs"' in response.text


def test_prompt_logprobs_in_chunks_are_relayed(answer):
    first, *rest = script("ab")
    response = answer([first | {"prompt_logprobs": [None]}, *rest], prompt_logprobs=0)
    assert response.json()["prompt_logprobs"] == [None]


def echo(url, **fields):
    return post(f"{url}/v1/completions", json={"model": "m", "prompt": "hi", "echo": True} | fields)


@both_ways
@pytest.mark.parametrize("fields", [{"prompt": [104]}, {"logprobs": 0}])
def test_echo_that_needs_a_missing_vocabulary_is_refused(tokenwire_serve, stream, fields):
    items = [Prologue(), BackendOutput([1], text="a", finish_reason="stop")]
    chunk = {"object": "text_completion", "choices": [{"index": 0, "text": "hi"}]}
    url = tokenwire_serve(ScriptedChatEngine([items, [chunk], items]))
    response = echo(url, stream=stream, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "echo")
    assert echo(url, stream=stream, **fields).status_code == 200
    assert tw.aggregate(echo(url, stream=stream).content).choices[0].text == "hia"


@both_ways
@pytest.mark.parametrize(
    ("fields", "text"),
    [({}, "hiabc"), ({"prompt": [104, 105], "max_tokens": 3}, "hiabc"), ({"stop": "b"}, "hia")],
)
def test_prompt_logprobs_may_come_last(tokenwire_serve, stream, fields, text):
    metadata = ResponseMetadata("r", b"hi", LogprobOptions(True, 1, 0))
    reader, late = StreamReader(cumulative=False), []
    for count, token in enumerate(b"abc", 1):
        for index in range(2):
            frame = metadata.response([token], count, {"type": "length"} if count == 3 else None)
            late += reader.feed(tw.encode_sse(json.dumps(frame | {"index": index})))
    url = tokenwire_serve(ScriptedChatEngine([late]), vocabulary=BYTES)
    choices = tw.aggregate(echo(url, logprobs=1, n=2, stream=stream, **fields).content).choices
    assert [choice.text for choice in choices] == [text] * 2
    assert choices[0].logprobs == choices[1].logprobs
    assert choices[0].logprobs.tokens[:3] == ["h", "i", "a"]
    assert list(choices[0].logprobs.values[1:3]) == pytest.approx([-0.6, -0.8])


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 2}])
def test_the_wait_for_prompt_logprobs_is_bounded(tokenwire_serve, fields):
    engine = WatchedEngine(itertools.repeat(BackendOutput([97], log_probs=[-1.0])))
    url = tokenwire_serve(engine, limits=tw.Limits(response_bytes=10_000))
    assert echo(url, logprobs=0, **fields).status_code == 500
    assert engine.yielded <= fields.get("max_tokens", 30) + 1
