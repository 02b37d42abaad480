"""What a relay must do in each API, apart from translating."""

import json

import pytest
from translation_support import (
    block_targets,
    call_chunk,
    events_of,
    gemini_events,
    message_item,
    messages_events,
    named,
    responses_events,
    sdk_body,
    text_block,
    translated_body,
)

import tokenwire as tw
from support import DONE, chunk, cuts, stream

GEMINI_CHUNKS = [json.loads(it[6:]) for it in gemini_events({"text": "a"}, {"text": "b"})]
GEMINI_ARRAY = (
    "[" + ",\r\n".join(json.dumps(it, indent=2) for it in GEMINI_CHUNKS) + "\n]"
).encode()
OVERLOADED = {"type": "overloaded_error", "message": "too busy"}


def test_a_gemini_array_is_forwarded_as_it_came():
    for reads in cuts(GEMINI_ARRAY):
        assert tw.convert(reads) == GEMINI_ARRAY
        assert tw.convert(reads, model="ours") == GEMINI_ARRAY.replace(b'"m"', b'"ours"')
    first_end = GEMINI_ARRAY.index(b",\r\n")
    assert tw.Relay().feed(GEMINI_ARRAY[: first_end + 9]) == GEMINI_ARRAY[:first_end]


@pytest.mark.parametrize("missing", [1, 30])
def test_a_cut_gemini_array_ends_with_an_error_item(missing):
    *chunks, last = json.loads(tw.convert(GEMINI_ARRAY[:-missing]))
    assert chunks == GEMINI_CHUNKS[: 2 if missing == 1 else 1]
    assert last["error"]["code"] == "truncated_stream"


def test_an_error_in_a_gemini_array_is_forwarded():
    body = json.dumps([GEMINI_CHUNKS[0], {"error": {"code": 503, "message": "busy"}}]).encode()
    assert tw.convert(body) == tw.convert(body[:-1]) == body


def test_a_gemini_body_is_streamed_as_one_event():
    body = json.dumps(GEMINI_CHUNKS[1], indent=2).encode()
    for reads in cuts(body):
        assert events_of(tw.convert(reads)) == GEMINI_CHUNKS[1:]
        assert events_of(tw.convert(reads, model="ours"))[0]["modelVersion"] == "ours"


@pytest.mark.parametrize("options", [{}, {"stop": tw.StopConditions(stop=["x"])}])
@pytest.mark.parametrize(
    "source",
    [named("error", error=OVERLOADED), json.dumps({"type": "error", "error": OVERLOADED})],
    ids=["event", "body"],
)
def test_an_error_that_comes_first_keeps_its_api(source, options):
    [event] = events_of(tw.convert(source, **options))
    assert (event["type"], event["error"]) == ("error", OVERLOADED)


@block_targets
def test_arguments_that_change_after_their_block_fail_the_relay(to):
    calls = [call_chunk(0, '{"x":1}', "a", "f"), call_chunk(1, '{"y":2}', "b", "g")]
    body = stream(*calls, call_chunk(0, '{"x":3}'), chunk(finish="tool_calls"))
    relay = tw.Relay(to)
    with pytest.raises(tw.UpstreamError, match="changed after"):
        tw.aggregate(relay.feed(body) + relay.close(), api=to)
    assert isinstance(relay.error, tw.MalformedStreamError)


@pytest.mark.parametrize("to", [None, "chat", "responses"])
def test_the_response_is_the_clients_at_any_moment(to):
    relay, output = tw.Relay(to, stop=tw.StopConditions(stop=["x"])), b""
    for event in messages_events(text_block(*"abc" * 200))[:-2]:
        output += relay.feed(event)
        if len(output) % 7 == 0 and output:
            with pytest.raises(tw.TruncatedStreamError) as ours:
                relay.response()
            with pytest.raises(tw.TruncatedStreamError) as theirs:
                tw.aggregate(output, api="auto")
            assert ours.value.partial == theirs.value.partial


def cited(text, url):
    citation = {"type": "web_search_result_location", "url": url, "title": "t", "cited_text": "c"}
    return *text_block(text), {"type": "citations_delta", "citation": citation}


def test_chat_gets_each_list_once_as_its_stream_helper_needs():
    result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    events = messages_events([result], cited("a", "u"), [result], cited("b", "v"))
    message = sdk_body("chat", tw.convert(events, "chat"))["choices"][0]["message"]
    assert [it["url_citation"]["url"] for it in message["annotations"]] == ["u", "v"]
    assert message["content_parts"] == [result, result]

    with pytest.raises(tw.UpstreamError) as raised:
        tw.aggregate(tw.convert(events[:-2], "chat"))
    assert len(raised.value.partial.choices[0].message.annotations) == 2


def test_a_citation_without_a_url_is_no_annotation_in_chat():
    citation = {"type": "char_location", "cited_text": "c", "document_index": 0}
    events = messages_events((*text_block("a"), {"type": "citations_delta", "citation": citation}))
    message = translated_body(events, "chat")["choices"][0]["message"]
    assert not message.get("annotations")
    assert message["citations"][0].items() >= citation.items()


def test_a_model_that_takes_over_is_renamed_too():
    fallback = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "other"}}
    output = tw.convert(messages_events([fallback], text_block("a")), model="ours")
    assert tw.aggregate(output, api="messages").model == "ours"


def test_a_gemini_array_becomes_a_body():
    body = tw.convert(GEMINI_ARRAY, stream=False)
    assert tw.aggregate(body, api="auto").choices[0].message.content == "ab"


def test_chat_gets_only_what_its_types_allow():
    item = message_item("a")
    item["content"][0]["annotations"] = [{"type": "url_citation", "url": "u"}]
    body = translated_body(responses_events(item, service_tier="provisioned"), "chat")
    assert body["choices"][0]["message"]["annotations"][0]["url_citation"]["url"] == "u"


def test_renaming_keeps_a_gateways_done():
    body = b"".join(responses_events(message_item("a"))) + DONE
    assert tw.convert(body, model="ours") == body.replace(b'"m"', b'"ours"')


def test_an_early_failure_has_the_relays_labels():
    created = events_of(tw.convert(b"", "responses", id="ours", model="small"))[0]["response"]
    assert (created["id"], created["model"]) == ("ours", "small")


@pytest.mark.parametrize("first", [0, 40])
@pytest.mark.parametrize("unknown_at", [None, 1, 5])
def test_the_ending_of_a_cut_responses_stream_goes_on_with_its_numbers(first, unknown_at):
    delta = {"type": "response.output_text.delta", "output_index": 0, "delta": "a"}
    events = [{"type": "response.in_progress", "response": {"id": "resp_1"}}, *[delta] * 4]
    if unknown_at is not None:
        events.insert(unknown_at, {"type": "response.novelty"})
    source = "".join(
        f"event: {event['type']}\ndata: {json.dumps(event | {'sequence_number': number})}\n\n"
        for number, event in enumerate(events, first)
    )
    lines = tw.convert(source.encode(), api="responses").splitlines()
    sent = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    assert [event["type"] for event in sent[-2:]] == ["error", "response.failed"]
    assert [event["sequence_number"] for event in sent] == list(range(first, first + len(sent)))


def test_an_unstreamed_message_never_has_part_of_a_finished_calls_arguments():
    call = call_chunk(0, '{"path": a}', "a", "f")
    with pytest.raises(tw.MalformedStreamError, match="must be a JSON object"):
        tw.convert(stream(call, chunk(finish="tool_calls")), "messages", stream=False)
    cut = tw.convert(stream(call, chunk(finish="length")), "messages", stream=False)
    assert json.loads(cut)["stop_reason"] == "max_tokens"


def test_an_unknown_event_before_the_start_does_not_reach_a_chat_client():
    body = b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n'
    upstream = b'data: {"type":"response.warming_up"}\n\n' + tw.convert(body, "responses")
    assert tw.aggregate(tw.convert(upstream, "chat")).choices[0].message.content == "Hi"


@pytest.mark.parametrize("to", ["messages", "responses"])
@pytest.mark.parametrize("runs", [2, 150], ids=["short", "past-what-is-kept-unread"])
def test_the_response_is_at_any_time_what_the_client_was_told(to, runs):
    fields = [name for _ in range(runs) for name in ("reasoning_content", "content") for _ in "abc"]
    source = stream(*(chunk({name: "é "}) for name in fields), chunk(finish="stop"))
    relay, client = tw.Relay(to), tw.DeltaAggregator(api=to)
    *events, done, _ = source.split(b"\n\n")
    for event in events[:-1]:
        client.feed(relay.feed(event + b"\n\n"))
        with pytest.raises(tw.TruncatedStreamError) as caught:
            relay.response()
        assert caught.value.partial == client.snapshot()
    client.feed(relay.feed(events[-1] + b"\n\n" + done) + relay.close())
    assert relay.response() == client.finish()
