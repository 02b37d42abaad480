"""The rules by which a stream of the Responses API is read, each on a small stream of our own."""

import json
import random

import pytest
from responses_support import (
    CREATED,
    added,
    body_of,
    call,
    choice_of,
    completed,
    delta,
    done,
    event,
    message,
    reasoning,
    response,
)

import tokenwire as tw
from support import DONE, cuts, random_cut

HELLO = added(message()) + delta("Hel") + delta("lo")
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
CUSTOM = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "patch"}
THOUGHT = {"type": "reasoning_text", "text": "Hm."}
URL = {"type": "url_citation", "url": "https://a.example", "title": "A"}


def summary_delta(text, index=0, **members):
    return delta(text, index, "reasoning_summary_text", **members)


def arguments_delta(text, index=0, **members):
    return delta(text, index, "function_call_arguments", **members)


def calls(*arguments):
    return {
        "tool_calls": [
            {"id": f"call_{n}", "type": "function", "function": {"name": "f", "arguments": text}}
            for n, text in enumerate(arguments, 1)
        ]
    }


CASES = {
    "text that is sent five times counts once": (
        HELLO
        + event("output_text.done", output_index=0, text="Hello")
        + event("content_part.done", output_index=0, part=message("Hello")["content"][0])
        + done(message("Hello"))
        + completed(message("Hello")),
        {"content": "Hello"},
    ),
    "the last event has no output": (
        HELLO + done(message("Hello")) + completed(),
        {"content": "Hello"},
    ),
    "only the last event has output": (completed(message("Hel", "lo")), {"content": "Hello"}),
    "done fills a gap": (
        added(message()) + delta("Hel") + done(message("Hello")) + completed(),
        {"content": "Hello"},
    ),
    "deltas outrank a shorter done": (
        summary_delta("Long thought") + done(reasoning("Long")) + completed(reasoning("Long")),
        {"reasoning_content": "Long thought"},
    ),
    "deltas without an item": (delta("Hi") + completed(message("Hi")), {"content": "Hi"}),
    "ids change with every event": (
        added(message(id="a"))
        + delta("Hel", item_id="b")
        + delta("lo", item_id="c")
        + done(message("Hello", id="d"))
        + completed(message("Hello", id="e"), id="resp_2"),
        {"content": "Hello"},
    ),
    "the first part has index 1": (
        added(message()) + delta("Hi", content_index=1) + done(message("Hi")) + completed(),
        {"content": "Hi"},
    ),
    "the same text in two messages": (
        done(message("Hi"))
        + done(message("Hi", id="msg_2"), 1)
        + completed(message("Hi"), message("Hi", id="msg_2")),
        {"content": "HiHi"},
    ),
    "a surrogate pair in two deltas": (
        delta("\ud83d") + delta("\ude00") + completed(message("😀")),
        {"content": "😀"},
    ),
    "reasoning as content": (
        added(reasoning())
        + delta("Hm.", 0, "reasoning_text")
        + completed(reasoning(content=[THOUGHT])),
        {"reasoning_content": "Hm."},
    ),
    "reasoning overlaps the message": (
        added(message())
        + added(reasoning(), 1)
        + delta("A")
        + summary_delta("x", 1)
        + delta("B")
        + summary_delta("y", 1)
        + completed(),
        {"content": "AB", "reasoning_content": "xy"},
    ),
    "the payload of done counts": (
        added(reasoning(encrypted_content="first"))
        + done(reasoning(encrypted_content="second"))
        + completed(reasoning(encrypted_content="third")),
        {
            "reasoning_details": [
                {
                    "type": "reasoning.encrypted",
                    "data": "second",
                    "id": "rs_1",
                    "format": "openai-responses-v1",
                    "index": 0,
                }
            ]
        },
    ),
    "a refusal": (delta("No.", 0, "refusal") + completed(), {"refusal": "No.", "content": None}),
    "calls interleave": (
        added(call(), 3)
        + added(call(call_id="call_2"), 4)
        + arguments_delta("[1", 3)
        + arguments_delta("[2", 4)
        + arguments_delta("]", 3)
        + arguments_delta("]", 4)
        + completed(),
        calls("[1]", "[2]"),
    ),
    "calls share an index": (
        added(call())
        + arguments_delta("[1]")
        + done(call("[1]"))
        + added(call(call_id="call_2"))
        + arguments_delta("[2]")
        + done(call("[2]", "call_2"))
        + completed(call("[1]"), call("[2]", "call_2")),
        calls("[1]", "[2]"),
    ),
    "arguments come only when done": (
        added(call())
        + event("function_call_arguments.done", output_index=0, arguments="[1]")
        + completed(),
        calls("[1]"),
    ),
    "a call has no arguments": (added(call()) + done(call()) + completed(call()), calls("{}")),
    "a custom call": (
        added({**CUSTOM, "input": ""}) + delta("a b", 0, "custom_tool_call_input") + completed(),
        {
            "tool_calls": [
                {"id": "call_1", "type": "custom", "custom": {"name": "patch", "input": "a b"}}
            ]
        },
    ),
    "xAI's own search is no call": (
        done({**CUSTOM, "call_id": "xs_call_1", "input": "q"}) + completed(),
        {"tool_calls": None},
    ),
    "a server's item is kept, done or not": (
        added(SEARCH) + event("web_search_call.searching", output_index=0) + completed(),
        {"content_parts": [SEARCH], "tool_calls": None},
    ),
    "annotations count from the start of the answer": (
        completed(
            message("é "),
            message(
                id="msg_2",
                content=[
                    {
                        "type": "output_text",
                        "text": "ab",
                        "annotations": [{**URL, "start_index": 0, "end_index": 2}],
                    }
                ],
            ),
        ),
        {
            "annotations": [
                {
                    "type": "url_citation",
                    "url_citation": {
                        "url": URL["url"],
                        "title": "A",
                        "start_index": 2,
                        "end_index": 4,
                    },
                }
            ]
        },
    ),
    "unknown events, comments and DONE": (
        HELLO
        + event("novelty.delta", delta=7)
        + b": wait\n\n"
        + event("keepalive")
        + delta("!")
        + completed()
        + DONE,
        {"content": "Hello!"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_rule_holds_however_the_stream_is_cut(name):
    events, expected = CASES[name]
    source = CREATED + events
    unnamed = b"\n".join(line for line in source.split(b"\n") if not line.startswith(b"event:"))
    for pieces in [events, unnamed, source.replace(b"\n", b"\r\n"), *cuts(source)]:
        found = choice_of(pieces)["message"]
        assert {key: found.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("kind", "status", "reason", "output", "finish"),
    [
        ("completed", "completed", None, message("a"), "stop"),
        ("completed", "completed", None, call("{}"), "tool_calls"),
        ("incomplete", "incomplete", "max_output_tokens", call("{"), "length"),
        ("incomplete", "incomplete", "content_filter", message("a"), "content_filter"),
        ("incomplete", "incomplete", "a_new_reason", message("a"), "length"),
        ("completed", "incomplete", "max_output_tokens", message("a"), "length"),
    ],
)
def test_the_status_gives_the_finish_reason(kind, status, reason, output, finish):
    body = response(output, status=status, incomplete_details=reason and {"reason": reason})
    for source in (CREATED + event(kind, response=body), json.dumps(body).encode()):
        choice = choice_of(source)
        assert choice["finish_reason"] == finish
        assert choice.get("native_finish_reason", finish) == (reason or status)


def test_usage_is_in_the_terms_of_chat():
    cached, thought = {"cached_tokens": 4, "cache_write_tokens": 1}, {"reasoning_tokens": 2}
    usage = {
        "input_tokens": 9,
        "output_tokens": 3,
        "input_tokens_details": cached,
        "output_tokens_details": thought,
    }
    assert tw.aggregate(completed(usage=usage), api="auto").to_dict()["usage"] == {
        "prompt_tokens": 9,
        "completion_tokens": 3,
        "total_tokens": 12,
        "prompt_tokens_details": cached,
        "completion_tokens_details": thought,
    }


ERROR = {"code": "server_error", "message": "It broke."}


@pytest.mark.parametrize(
    "ending",
    [
        event("error", **ERROR),
        event("error", error=ERROR)
        + event("failed", response=response(status="failed", error=ERROR)),
        event("failed", response=response(status="failed", error=ERROR)),
        completed(status="failed", error=ERROR),
    ],
    ids=["flat", "nested", "failed", "completed"],
)
def test_a_failure_is_raised_with_what_came_before_it(ending):
    with pytest.raises(tw.UpstreamError, match="It broke") as raised:
        choice_of(CREATED + HELLO + ending)
    assert raised.value.code == "server_error"
    assert raised.value.partial.choices[0].message.content == "Hello"


def test_a_stream_that_is_cut_anywhere_fails():
    source = CREATED + HELLO + done(message("Hello")) + completed(message("Hello"))
    for length in range(len(source) - len(b"\n\n")):
        with pytest.raises(tw.TruncatedStreamError):
            choice_of(source[:length])


@pytest.mark.parametrize("bad", [delta(7), b"event: response.completed\ndata: {]\n\n"])
def test_a_malformed_event_is_named(bad):
    with pytest.raises(tw.MalformedStreamError, match="event 2"):
        choice_of(CREATED + bad + completed())


@pytest.mark.parametrize(
    ("limit", "events"),
    [
        ({"response_bytes": 5000}, delta("abcdefghij") * 600),
        ({"response_bytes": 5000}, b"".join(added({**SEARCH, "id": str(n)}, n) for n in range(99))),
        ({"tool_calls": 2}, b"".join(added(call(call_id=str(n)), n) for n in range(3))),
        ({"event_bytes": 400}, delta("a") + delta("a" * 400)),
    ],
    ids=["text", "items", "calls", "event"],
)
def test_a_limit_is_enforced(limit, events):
    with pytest.raises(tw.LimitExceededError, match=next(iter(limit))):
        choice_of(CREATED + events + completed(), limits=tw.Limits(**limit))


def test_an_empty_output_is_filled_from_the_items():
    source = CREATED + done(SEARCH) + added(message(), 1) + delta("Hi", 1) + completed()
    search, answer = body_of(source)["output"]
    assert (search, answer["content"][0]["text"]) == (SEARCH, "Hi")


@pytest.mark.parametrize("seed", range(20))
def test_padded_and_numbered_deltas_of_overlapping_items_are_joined(seed):
    rng = random.Random(seed)
    kinds = ["output_text", "reasoning_summary_text", "function_call_arguments"]
    source, texts, index = (
        CREATED + added(message()) + added(reasoning(), 1) + added(call("x"), 2),
        ["", "", ""],
        0,
    )
    for number in range(150):
        index = rng.randrange(3) if rng.random() < 0.2 else index
        text = "".join(rng.choices('ab "\\\n水😀', k=rng.randint(0, 4)))
        texts[index] += text
        source += delta(
            text, index, kinds[index], sequence_number=number, obfuscation="p" * rng.randint(0, 16)
        )
    found = choice_of(random_cut(source + completed(), rng))["message"]
    arguments = found["tool_calls"][0]["function"]["arguments"]
    assert [found["content"], found["reasoning_content"], arguments] == texts
