"""A failure reaches the client as an error event, after the text that came before it."""

import json

import pytest
from relay_support import USAGE, every_way, received, relayed, run

import tokenwire as tw
from support import DONE, chunk, chunks_of, frame, stream

START = b"".join(frame(chunk({"content": text}, top={"usage": USAGE})) for text in "abc")
LATER = stream(chunk({"content": "later"}, finish="stop"))
REPORT = {"error": {"message": "out of memory", "type": "engine_error", "code": 503}}
LONG = frame(chunk({"content": "x" * 3000}))
CALLS = [{"index": index, "id": f"t{index}", "function": {"name": "f"}} for index in range(2)]

FAILURES = {
    "error-frame": (frame(REPORT) + DONE, None, tw.UpstreamError),
    "error-frame-alone": (frame(REPORT), None, tw.UpstreamError),
    "error-event": (b"event: error\n" + frame(REPORT), None, tw.UpstreamError),
    "error-line": (b"error: %s\n\n" % json.dumps(REPORT).encode(), None, tw.UpstreamError),
    "error-finish": (stream(chunk(finish="error")), None, tw.UpstreamError),
    "cut-between-events": (b"", None, tw.TruncatedStreamError),
    "cut-in-an-event": (LATER[:50], None, tw.TruncatedStreamError),
    "cut-in-a-field-name": (b"da", None, tw.TruncatedStreamError),
    "not-json": (b"data: {oops\n\n" + LATER, None, tw.MalformedStreamError),
    "not-a-chunk": (b'data: {"choices":7}\n\n' + LATER, None, tw.MalformedStreamError),
    "event-bytes": (LONG + LATER, tw.Limits(event_bytes=1000), tw.LimitExceededError),
    "choices": (frame(chunk(index=1)) + LATER, tw.Limits(choices=1), tw.LimitExceededError),
    "json-depth": (
        frame(chunk(deep=[[[[[[1]]]]]])) + LATER,
        tw.Limits(json_depth=6),
        tw.LimitExceededError,
    ),
}
every_failure = pytest.mark.parametrize(("rest", "limits", "kind"), FAILURES.values(), ids=FAILURES)


@every_way
@every_failure
def test_the_client_gets_the_text_and_then_an_error(options, rest, limits, kind):
    output, relay = relayed(START + rest, limits=limits, **options)
    response, error = received(output)
    assert response.choices[0].message.content == "abc"
    assert (type(relay.error), relay.usage.to_dict()) == (kind, USAGE)
    assert error.message == str(relay.error).partition(", found '")[0]
    last = [event for event in tw.SSEDecoder().feed(output) if event.data != "[DONE]"][-1]
    assert json.loads(last.data)["error"]["message"] == error.message
    with pytest.raises(kind):
        relay.response()


@every_way
@every_failure
def test_without_a_stream_close_raises(options, rest, limits, kind):
    relay = tw.Relay(stream=False, limits=limits, **options)
    assert relay.feed(START + rest) == b""
    with pytest.raises(kind) as caught:
        relay.close()
    assert caught.value.partial.choices[0].message.content == "abc"
    assert (type(relay.error), relay.usage.to_dict()) == (kind, USAGE)


@pytest.mark.parametrize("name", ["error-frame", "error-frame-alone", "error-event"])
def test_the_upstreams_own_error_is_forwarded_as_it_came(name):
    body = START + FAILURES[name][0]
    assert relayed(body)[0] == body


@every_way
def test_an_upstreams_error_keeps_its_type_and_code(options):
    _, error = received(relayed(START + frame(REPORT), **options)[0])
    assert (error.message, error.type, error.code) == ("out of memory", "engine_error", 503)


@every_way
def test_a_cut_anywhere_is_an_error_after_whole_events(options):
    body = START + LATER
    for length in range(len(body) - len(DONE) - 2):
        output, relay = run([body[:length]], **options)
        assert isinstance(relay.error, tw.StreamError), length
        assert "error" in chunks_of(output)[-1]
        assert output.endswith(DONE)
        assert received(output)[0].choices == received(body[:length])[0].choices


@every_way
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"", tw.TruncatedStreamError),
        (b"<html>502</html>\n", tw.MalformedStreamError),
        (json.dumps(REPORT, indent=1).encode(), tw.UpstreamError),
        (b'{"choices":[{"message":{"content":"a', tw.TruncatedStreamError),
    ],
)
def test_a_failure_that_is_not_sse_becomes_an_event(options, body, kind):
    output, relay = relayed(body, **options)
    assert type(relay.error) is kind
    assert [list(each) for each in chunks_of(output)] == [["error"]]


@every_way
@pytest.mark.parametrize(
    ("limit", "rest"),
    [
        ({"response_bytes": 5000}, LONG * 3),
        ({"tool_calls": 1}, frame(chunk({"tool_calls": CALLS}))),
        ({"event_bytes": 1000}, b"data: " + b"x" * 20_000),
    ],
    ids=["response", "calls", "endless-line"],
)
def test_a_limit_is_reported_by_name_as_soon_as_it_is_passed(options, limit, rest):
    relay = tw.Relay(limits=tw.Limits(**limit), **options)
    assert relay.feed(START + rest).endswith(DONE)
    assert [relay.error.limit] == list(limit)
    assert relay.feed(LATER) + relay.close() == b""


def test_lines_that_never_make_an_event_are_bounded():
    relay = tw.Relay(limits=tw.Limits(event_bytes=1000))
    assert relay.feed(START + b"retry: 1\n" * 5000).endswith(DONE)
    assert relay.error.limit == "event_bytes"


@every_way
def test_usage_after_a_malformed_event_can_still_be_billed(options):
    final = {"total_tokens": 99}
    body = START + b"data: {oops\n\n" + stream(chunk(finish="stop", top={"usage": final}))
    assert relayed(body, **options)[1].usage.total_tokens == 99


@every_way
@pytest.mark.parametrize("pending", [b"", LATER[:50]], ids=["between-events", "in-an-event"])
def test_fail_ends_the_stream_with_its_message(options, pending):
    relay, message = tw.Relay(**options), 'broke "here"\n\ndata: x'
    output = relay.feed(START + pending) + relay.fail(message, type="timeout", code=504)
    response, told = received(output)
    assert response.choices[0].message.content == "abc"
    for error in (told, relay.error):
        assert (error.message, error.type, error.code) == (message, "timeout", 504)
    assert "error" in chunks_of(output)[-1]
    assert output.endswith(DONE)
    assert relay.usage.to_dict() == USAGE
    assert relay.feed(LATER) + relay.fail("again") + relay.close() == b""
    assert relay.error.message == message


@every_way
def test_fail_before_any_bytes(options):
    [event] = chunks_of(tw.Relay(**options).fail("no route"))
    assert (event["error"]["message"], event["error"]["type"]) == ("no route", "server_error")


@every_way
def test_fail_after_the_end_changes_nothing(options):
    relay = tw.Relay(**options)
    relay.feed(START + LATER)
    assert (relay.fail("reset"), relay.error) == (b"", None)


@every_way
def test_fail_keeps_an_earlier_error(options):
    relay = tw.Relay(**options)
    output = relay.feed(START + frame(REPORT)) + relay.fail("reset")
    assert received(output)[1].message == relay.error.message == "out of memory"


def test_without_a_stream_fail_is_raised_by_close():
    relay = tw.Relay(stream=False)
    assert relay.feed(START) + relay.fail("reset") == b""
    with pytest.raises(tw.UpstreamError, match="reset"):
        relay.close()


@every_way
@pytest.mark.parametrize("body", [START, START + LATER], ids=["cut", "complete"])
def test_nothing_follows_close(options, body):
    _, relay = run([body], **options)
    assert relay.close() + relay.feed(LATER) + relay.close() == b""


@every_way
def test_an_unfinished_response_raises_and_the_relay_goes_on(options):
    relay = tw.Relay(**options)
    relay.feed(START)
    with pytest.raises(tw.TruncatedStreamError) as caught:
        relay.response()
    assert caught.value.partial.choices[0].message.content == "abc"
    relay.feed(LATER)
    assert relay.response().choices[0].message.content == "abclater"


def test_a_named_api_refuses_another():
    _, relay = relayed(START + LATER, api="completions")
    assert isinstance(relay.error, tw.MalformedStreamError)
    assert "completions" in str(relay.error)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"to": "chats"}, ValueError, "chats"),
        ({"api": "chats"}, ValueError, "chats"),
        ({"model": 7}, TypeError, "model"),
        ({"id": b"c"}, TypeError, "id"),
        ({"stop": ["a"]}, TypeError, "stop"),
        ({"limits": {}}, TypeError, "limits"),
        ({"parsing": tw.ParsingOptions("nonesuch")}, ValueError, "nonesuch"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, kind, words):
    with pytest.raises(kind, match=words):
        tw.Relay(**options)


@pytest.mark.parametrize(
    "field",
    [
        {"max_tokens": 5},
        {"min_tokens": 5},
        {"ignore_eos": True},
        {"stop_token_ids": [1]},
        {"stop_token_ids_hidden": [1]},
        {"stop_token_ids_visible": [1]},
    ],
    ids=lambda field: next(iter(field)),
)
def test_a_condition_on_tokens_is_refused_by_name(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        tw.Relay(stop=tw.StopConditions(stop=["a"], **field))
