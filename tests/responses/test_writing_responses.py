"""What a client of the Responses API is sent, from an engine and from an upstream."""

import json

import openai
import pytest
from responses_support import (
    CREATED,
    added,
    body_of,
    call,
    checked,
    choice_of,
    completed,
    delta,
    done,
    event,
    events_of,
    message,
    reasoning,
    response,
    sdk_final,
)

import tokenwire as tw
from support import chunk, frame, generator, stream, strict_json

TOKENS = [
    "Hel",
    "lo",
    ' "水"\n',
    "<think>",
    "</think>",
    "<tool_call>",
    '{"name":"f","arguments":{"a":',
    "1}}",
    "</tool_call>",
]
PARSING = tw.ParsingOptions(reasoning_parser="think", tool_call_parser="hermes")


def relayed(*deltas, finish="stop", request=None, usage=None):
    relay = tw.Relay("responses")
    if request:
        body = {"model": "m", "input": "Hi", "stream": True} | request
        relay = tw.parse_request(body, api="responses").relay()
    last = chunk(finish=finish, top={"usage": usage})
    return relay.feed(stream(*map(chunk, deltas), last)) + relay.close()


def calling(arguments, index=0, name=None):
    head = {"id": f"call_{index}", "type": "function"} if name else {}
    return {
        "tool_calls": [{"index": index, **head, "function": {"name": name, "arguments": arguments}}]
    }


def kinds(final):
    return [(item["type"], item["status"]) for item in final["output"]]


def deltas(frames):
    return [it["delta"] for it in events_of(frames) if "delta" in it]


def test_a_generator_sends_one_delta_for_each_token():
    writer = generator(TOKENS, api="responses", prompt_tokens=5)
    frames = b"".join(writer.step([id]) for id in [0, 1, 2] * 4)
    frames += writer.step([], finish_reason="stop") + writer.close()
    final = checked(frames)
    assert deltas(frames) == TOKENS[:3] * 4
    assert sdk_final(frames).output_text == "".join(TOKENS[:3]) * 4
    assert (final["usage"]["input_tokens"], final["usage"]["output_tokens"]) == (5, 12)


@pytest.mark.parametrize(
    ("ids", "finish", "last"), [([7, 8], "stop", "completed"), ([], "length", "incomplete")]
)
def test_parsed_tokens_become_items_streamed_or_not(ids, finish, last):
    ids = [3, 0, 4, 1, 5, 6, *ids]
    writer = generator(TOKENS, api="responses", parsing=PARSING)
    frames = b"".join(writer.step([id]) for id in ids)
    final = checked(frames + writer.step([], finish_reason=finish) + writer.close())
    assert kinds(final) == [
        ("reasoning", "completed"),
        ("message", "completed"),
        ("function_call", last),
    ]
    assert final["status"] == last
    whole = generator(TOKENS, api="responses", parsing=PARSING, stream=False)
    whole.step(ids, finish_reason=finish)
    body = json.loads(whole.close())
    body["output"][2]["call_id"] = final["output"][2]["call_id"]
    assert body == final


def test_logprobs_go_with_the_answer_only():
    output = tw.OutputOptions(logprobs=1)
    writer = generator(TOKENS, api="responses", parsing=PARSING, output=output)
    steps = [
        writer.step([id], logprobs=[-0.5], top_ids=[[id]], top_logprobs=[[-0.5]])
        for id in [3, 2, 4, 0, 1]
    ]
    frames = b"".join(steps) + writer.step([], finish_reason="stop") + writer.close()
    (part,) = checked(frames)["output"][1]["content"]
    assert [(it["token"], len(it["top_logprobs"])) for it in part["logprobs"]] == [
        ("Hel", 1),
        ("lo", 1),
    ]
    assert [it["token"] for it in choice_of(frames)["logprobs"]["content"]] == ["Hel", "lo"]


def test_logprobs_without_bytes_get_them():
    scores = {"content": [{"token": "é", "logprob": -1.0, "bytes": None, "top_logprobs": []}]}
    source = stream(chunk({"content": "é"}, logprobs=scores, finish="stop"))
    (part,) = checked(tw.convert(source, "responses"))["output"][0]["content"]
    assert part["logprobs"][0]["bytes"] == list("é".encode())


def test_interleaved_calls_become_items_in_turn():
    frames = relayed(
        calling("[1", 0, "f"),
        calling("[2", 1, "g"),
        calling("]", 0),
        calling("]", 1),
        finish="tool_calls",
    )
    found = [(it["call_id"], it["name"], it["arguments"]) for it in checked(frames)["output"]]
    assert found == [("call_0", "f", "[1]"), ("call_1", "g", "[2]")]
    indexes = [it["output_index"] for it in events_of(frames) if "output_index" in it]
    assert indexes == sorted(indexes)


@pytest.mark.parametrize(
    ("finish", "reason"), [("length", "max_output_tokens"), ("content_filter", "content_filter")]
)
@pytest.mark.parametrize(
    "last", [{"content": "a"}, {"reasoning_content": "a"}, calling('{"a', 1, "g")]
)
def test_only_the_item_that_was_cut_is_incomplete(last, finish, reason):
    final = checked(relayed(calling("{}", 0, "f"), last, finish=finish))
    assert [status for _, status in kinds(final)] == ["completed", "incomplete"]
    assert final["incomplete_details"] == {"reason": reason}


def test_a_refusal_is_a_part_of_a_completed_message():
    final = checked(relayed({"content": "Well. "}, {"refusal": "No."}))
    assert kinds(final) == [("message", "completed")]
    assert final["output"][0]["content"][1] == {"type": "refusal", "refusal": "No."}


def test_an_annotation_counts_from_the_start_of_its_part():
    def cite(start):
        place = {"url": "https://a.example", "start_index": start, "end_index": start + 2}
        return {"type": "url_citation", "url_citation": place}

    notes = {"annotations": [cite(0), cite(4), {"type": "a_vendors_own"}]}
    frames = relayed({"content": "水水水"}, {"reasoning": "x"}, {"content": "abc"}, notes)
    first, _, second = checked(frames)["output"]
    starts = [
        [it["start_index"] for it in item["content"][0]["annotations"]] for item in (first, second)
    ]
    assert starts == [[0], [1]]


def test_usage_has_all_that_codex_requires():
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 3,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    assert checked(relayed({"content": "a"}, usage=usage))["usage"] == {
        "input_tokens": 9,
        "output_tokens": 3,
        "total_tokens": 12,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    assert checked(relayed({"content": "a"}))["usage"] is None


TOOLS = [
    {"type": "custom", "name": "patch"},
    {
        "type": "namespace",
        "name": "fs",
        "description": "",
        "tools": [{"type": "function", "name": "read"}],
    },
]
TEXT = 'a "b"\\\n水😀'


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (json.dumps({"input": TEXT}), TEXT),
        (json.dumps({"input": TEXT, "b": "c"}, ensure_ascii=False, indent=1), TEXT),
        (json.dumps({"b": "c", "input": TEXT}), TEXT),
        ('{"input":"a\nb\\d\\ud83d\\u12"}', "a\nb\\d\ufffd\\u12"),
        ('{"patch":"a"}', '{"patch":"a"}'),
        ("*** Begin", "*** Begin"),
        ("{}", ""),
    ],
)
def test_a_custom_tool_gets_its_free_text_at_every_cut(arguments, expected):
    for point in range(len(arguments)):
        pieces = calling(arguments[:point], name="patch"), calling(arguments[point:])
        frames = relayed(*pieces, finish="tool_calls", request={"tools": TOOLS})
        (item,) = (checked(frames) if point == 0 else events_of(frames)[-1]["response"])["output"]
        assert (item["type"], item["input"]) == ("custom_tool_call", expected)
        assert "".join(deltas(frames)) == expected


def test_the_text_of_a_custom_tool_streams():
    pieces = calling('{"input": "a', name="patch"), calling("b"), calling('c"}')
    assert deltas(relayed(*pieces, request={"tools": TOOLS})) == ["a", "b", "c"]


def test_the_request_is_repeated_and_gives_a_tool_its_namespace_back():
    request = {"tools": TOOLS, "instructions": "Be\nbrief.", "temperature": 0.5}
    final = checked(relayed(calling("{}", name="fs__read"), request=request))
    assert (final["output"][0]["namespace"], final["output"][0]["name"]) == ("fs", "read")
    assert (final["instructions"], final["temperature"]) == ("Be\nbrief.", 0.5)


ENCRYPTED = {
    "type": "reasoning.encrypted",
    "data": "secret",
    "id": "rs_9",
    "format": "openai-responses-v1",
}


@pytest.mark.parametrize(
    "pieces",
    [
        [{"reasoning_details": [ENCRYPTED]}],
        [{"reasoning": "Hm.", "reasoning_details": [ENCRYPTED]}],
        [{"reasoning": "Hm."}, {"reasoning_details": [ENCRYPTED]}],
    ],
)
def test_a_payload_of_openai_goes_out_under_its_own_id(pieces):
    last = checked(relayed(*pieces))["output"][-1]
    assert (last["id"], last["encrypted_content"]) == ("rs_9", "secret")


def test_a_foreign_signature_travels_in_an_envelope():
    signed = {"type": "reasoning.text", "signature": "secret", "format": "anthropic-claude-v1"}
    frames = relayed({"reasoning": "Hm."}, {"reasoning_details": [signed]})
    (item,) = checked(frames)["output"]
    assert item["encrypted_content"].startswith("tokenwire1:")
    assert choice_of(frames)["message"]["reasoning_details"] == [
        {**signed, "text": "Hm.", "index": 0}
    ]


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": "context_length_exceeded"}, "context_length_exceeded"),
        ({"code": 400, "message": "prompt is too long: 9 tokens"}, "context_length_exceeded"),
        ({"type": "insufficient_quota"}, "insufficient_quota"),
        ({"code": 429}, "rate_limit_exceeded"),
        ({"code": "server_is_overloaded"}, "server_is_overloaded"),
        ({"type": "invalid_request_error"}, "invalid_prompt"),
        ({"code": "something_new"}, "server_error"),
    ],
)
@pytest.mark.parametrize(
    "before", [b"", frame(chunk(calling('{"a', name="f")))], ids=["first", "late"]
)
def test_a_failure_ends_with_a_code_that_codex_knows(before, error, code):
    error = {"message": "It broke.", **error}
    frames = tw.convert(before + frame({"error": error}), "responses")
    assert checked(frames)["error"] == {"code": code, "message": error["message"]}
    assert b"output_item.done" not in frames
    with pytest.raises(openai.APIError, match=error["message"]):
        sdk_final(frames)


def test_a_cut_upstream_fails_in_either_api():
    assert checked(tw.convert(frame(chunk({"content": "a"})), "responses"))["status"] == "failed"
    forwarded = event("created", response=response(status="in_progress"), sequence_number=0)
    types = [it["type"] for it in events_of(tw.convert(forwarded))]
    assert types == ["response.created", "error", "response.failed"]


def test_the_repeated_text_is_bounded():
    writer = generator(TOKENS, api="responses", limits=tw.Limits(response_bytes=2000))
    frames = b"".join(writer.step([0]) for _ in range(1000)) + writer.close()
    assert "response_bytes" in checked(frames)["error"]["message"]
    assert len("".join(deltas(frames))) <= 2000


def test_a_keepalive_is_a_numbered_event_after_created():
    writer = generator(TOKENS, api="responses")
    frames = writer._keep_alive() + writer.step([0]) + writer._keep_alive() + writer.step([1])
    frames += writer.step([], finish_reason="stop") + writer.close()
    assert checked(frames)["status"] == "completed"
    assert [it["type"] for it in events_of(frames)].count("keepalive") == 2
    assert writer._keep_alive() == b""


def test_pings_become_events_once_the_upstream_sends_nothing_else():
    relay = tw.Relay("responses")
    relay.feed(frame(chunk({"content": "a"})))
    assert relay.feed(b": ping\n\n").startswith(b":")
    assert relay.feed(b": ping\n\n").startswith(b"event: keepalive\n")


SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "q"},
}


def test_a_body_is_streamed_with_all_its_items():
    items = [
        reasoning("a", "b", encrypted_content="x"),
        SEARCH,
        message("c", "d", phase="commentary"),
        call("[1]", namespace="n"),
    ]
    body = response(*items, a_new_member=1)
    frames = tw.convert(json.dumps(body).encode())
    assert checked(frames) == body
    assert deltas(frames) == ["a", "b", "c", "d", "[1]"]


def test_a_stop_string_ends_an_upstream_of_the_same_api():
    source = CREATED + done(SEARCH) + added(message(), 1) + delta("one EN", 1) + delta("D two", 1)
    source += done(message("one END two"), 1) + completed(SEARCH, message("one END two"))
    stop = tw.StopConditions(stop=["END"])
    frames = tw.convert(source, stop=stop)
    search, answer = checked(frames)["output"]
    assert (search, answer["id"], answer["content"][0]["text"]) == (SEARCH, "msg_1", "one ")
    assert b"two" not in frames
    assert body_of(source, stop=stop) == checked(frames)


@pytest.mark.parametrize("answer", ["Hi", ""])
def test_parsers_make_items_of_an_upstream_of_the_same_api(answer):
    text = f'<think>Hm.</think>{answer}<tool_call>{{"name":"f","arguments":{{}}}}</tool_call>'
    source = CREATED + added(message()) + b"".join(map(delta, text)) + done(message(text))
    frames = tw.convert(source + completed(message(text)), parsing=PARSING)
    expected = (
        ["reasoning", "message", "function_call"] if answer else ["reasoning", "function_call"]
    )
    assert [item["type"] for item in checked(frames)["output"]] == expected
    assert sdk_final(frames).output_text == answer


def test_unknown_events_are_kept_within_the_api_only():
    source = CREATED + delta("a") + event("novelty", detail=1, sequence_number=99) + completed()
    rewritten = events_of(tw.convert(source, stop=tw.StopConditions(stop=["END"])))
    assert [it["detail"] for it in rewritten if it["type"] == "response.novelty"] == [1]
    assert tw.convert(source) == source
    assert b"novelty" not in tw.convert(source, "chat")


def test_the_ending_outranks_the_opening_that_the_plugin_gives_as_its_echo():
    writer = generator(TOKENS, api="responses", id="r")
    opening = {"id": "r", "status": "in_progress", "output": [], "user": "u", "top_p": 0.5}
    writer._set_vllm_request(json.dumps(opening).encode(), [])
    frames = writer.step([0], finish_reason="stop") + writer.close()
    last = strict_json(frames.rpartition(b"data: ")[2])["response"]
    assert (last["status"], len(last["output"])) == ("completed", 1)
    assert (last["user"], last["top_p"]) == ("u", 0.5)
