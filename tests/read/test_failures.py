import gc
import io
import pickle
import subprocess
import sys
import weakref

import pytest

import tokenwire as tw
from support import DONE, chunk, cuts, frame, stream

HELLO = frame(chunk({"content": "Hello"}))
USAGE = frame({"choices": [], "usage": {"total_tokens": 7}})


def failure(body, kind, **options):
    seen = set()
    for pieces in cuts(body):
        with pytest.raises(kind) as caught:
            tw.aggregate(pieces, **options)
        seen.add((str(caught.value), caught.value.partial.to_json()))
    assert len(seen) == 1
    return caught.value


@pytest.mark.parametrize(
    "report",
    [
        b'data: {"error":{"message":"boom"}}\n\n',
        b'data: {"error":"boom"}',
        b'data: {"error":true,"message":"boom"}\n\n',
        b'data: {"choices":[{"index":0,"error":"boom"}]}\n\n',
        b'data: {"object":"error","message":"boom"}\n\n',
        b'event: error\ndata: {"message":"boom"}\n\n',
        b"event: error\ndata: boom\n\n",
        b"event: error\n: boom\n\n",
        b"error: boom\n\n",
        b'{\n  "error": {\n    "message": "boom"\n  }\n}\n',
    ],
)
def test_an_error_is_found_wherever_it_sits(report):
    error = failure(HELLO + report, tw.UpstreamError)
    assert (error.message, error.partial.choices[0].message.content) == ("boom", "Hello")


@pytest.mark.parametrize(
    "body",
    [b'{"detail":"boom"}', b'[{"error":{"message":"boom"}}]', b'\xef\xbb\xbf {"message":"boom"}'],
)
def test_plain_error_bodies(body):
    assert failure(body, tw.UpstreamError).message == "boom"


def test_the_first_error_keeps_its_details_and_pickles():
    first = {"error": {"message": "a", "type": "t", "code": 429}, "usage": {"total_tokens": 3}}
    error = pickle.loads(pickle.dumps(failure(stream(first, {"error": "b"}), tw.UpstreamError)))
    assert (str(error), error.type, error.code, error.body) == ("a", "t", 429, first)
    assert error.partial.usage.total_tokens == 3


@pytest.mark.parametrize("then", [b"", DONE, stream(chunk(finish="stop")), b"data: {x\n\n"])
def test_finish_reason_error_is_the_error_whatever_follows(then):
    assert "finish_reason" in str(failure(frame(chunk(finish="error")) + then, tw.UpstreamError))


def test_finish_reason_error_waits_for_the_servers_own_words():
    body = stream(chunk(finish="error"), {"error": {"message": "boom"}})
    assert failure(body, tw.UpstreamError).message == "boom"
    recorder = tw.DeltaAggregator(errors="record")
    recorder.feed(stream(chunk(finish="error")))
    assert isinstance(recorder.error, tw.UpstreamError)


def test_flush_raises_for_a_cut_stream():
    aggregator = tw.DeltaAggregator()
    aggregator.feed(HELLO)
    with pytest.raises(tw.TruncatedStreamError):
        aggregator.flush()


def test_empty_error_fields_are_no_error():
    assert tw.aggregate(stream(*(chunk(top={"error": e}) for e in (None, "", {}, False)))).choices


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"\n<html>", "HTML"),
        (HELLO + b"<html>\n\n", "after event 1, found an HTML"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"Bad Gateway\x1b[2J\n", r"'Bad Gateway\u{1b}[2J"),
        (HELLO * 3 + b"data: {oops}\n\n", "event 4, byte 1: expected a string, found 'oops}'"),
        (b"data: 5\n\n", "expected a chunk object, found '5'"),
        (b'data: {"choices":{}}\n\n', "expected an array"),
        (b'data: {"choices":[]} x\n\n', "found 'x'"),
        (stream({"hello": 1}), '{"hello":1}'),
        (b'{"created_at":"2025","done":true}', "Ollama"),
        (b'{"choices":[{"message":{}}]}' * 2, "found another"),
    ],
)
def test_malformed_input_says_what_was_found(body, words):
    assert words in str(failure(body, tw.MalformedStreamError))


def test_an_empty_body_is_refused_by_name():
    assert "empty" in str(failure(b"", tw.TruncatedStreamError))
    with pytest.raises(tw.TruncatedStreamError, match="empty"):
        tw.aggregate([])


def test_only_whole_finished_streams_are_complete():
    last = frame(chunk(finish="stop"))
    body = HELLO + last + USAGE + DONE
    ends = [len(HELLO + last), len(HELLO + last + USAGE), len(body)]
    complete = {end - newlines for end in ends for newlines in range(3)}
    for length in range(len(body) + 1):
        if length in complete:
            assert tw.aggregate(body[:length]).choices[0].finish_reason == "stop"
        else:
            failure(body[:length], tw.TruncatedStreamError)


def test_one_unfinished_choice_is_truncation():
    body = frame(chunk(finish="stop")) + frame(chunk(index=1))
    assert "choice 1" in str(failure(body, tw.TruncatedStreamError))


def test_deltas_come_before_the_error_which_then_stays():
    aggregator = tw.DeltaAggregator()
    assert aggregator.deltas(HELLO + b"data: }\n\n" + HELLO) == [tw.ChoiceDelta(0, "Hello")]
    for call in (lambda: aggregator.deltas(HELLO), lambda: aggregator.feed(b""), aggregator.finish):
        with pytest.raises(tw.MalformedStreamError) as caught:
            call()
        assert caught.value is aggregator.error
    assert aggregator.snapshot().choices[0].message.content == "Hello"


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        (HELLO[:-5] + b"\n\n", tw.MalformedStreamError),
        (frame({"error": "x"}), tw.UpstreamError),
        (frame(chunk({"content": "x" * 999})), tw.LimitExceededError),
    ],
)
def test_recording_skips_a_bad_event_and_still_bills(bad, kind):
    for pieces in cuts(HELLO + bad + HELLO + frame({"error": "later"}) + USAGE + DONE):
        aggregator = tw.DeltaAggregator(errors="record", limits=tw.Limits(event_bytes=500))
        for piece in pieces:
            aggregator.feed(piece)
            assert aggregator.error is None or isinstance(aggregator.error, kind)
        assert (aggregator.done, aggregator.usage.total_tokens) == (True, 7)
        with pytest.raises(kind) as caught:
            aggregator.finish()
        assert "later" not in str(caught.value)
        assert caught.value.partial.choices[0].message.content == "HelloHello"


def test_recording_bills_after_the_response_is_full():
    aggregator = tw.DeltaAggregator(errors="record", limits=tw.Limits(response_bytes=2000))
    aggregator.feed(HELLO * 5000 + USAGE)
    assert (aggregator.error.limit, aggregator.usage.total_tokens) == ("response_bytes", 7)
    assert len(aggregator.snapshot().choices[0].message.content) < 2000


def test_pushed_errors():
    for item in (
        tw.Annotated.from_error("boom"),
        tw.Annotated(event="error", error={"message": "boom"}),
    ):
        with pytest.raises(tw.UpstreamError, match=r"^boom$"):
            tw.aggregate_chunks([item])


def test_a_callers_mistake_changes_nothing():
    aggregator = tw.DeltaAggregator()
    circular = {}
    circular["self"] = circular
    mistakes = [
        (TypeError, aggregator.feed, "text"),
        (TypeError, aggregator.push, b"{}"),
        (TypeError, aggregator.push, {"choices": object()}),
        (ValueError, aggregator.push, circular),
        (TypeError, tw.aggregate, io.StringIO("data")),
        (TypeError, tw.aggregate, 5),
        (ValueError, lambda errors: tw.DeltaAggregator(errors=errors), "ignore"),
        (TypeError, lambda limits: tw.DeltaAggregator(limits=limits), {}),
        (ValueError, tw.Limits, -1),
        (TypeError, pickle.dumps, aggregator),
    ]
    for kind, function, argument in mistakes:
        with pytest.raises(kind):
            function(argument)
    aggregator.feed(HELLO + DONE)
    assert aggregator.finish() == tw.aggregate(HELLO + DONE)


def test_a_failed_aggregator_is_collected():
    def fail():
        aggregator = tw.DeltaAggregator()
        try:
            aggregator.feed(b"<")
        except tw.StreamError as error:
            return weakref.ref(error)

    reference = fail()
    gc.collect()
    assert reference() is None


def test_import_loads_neither_numpy_nor_asyncio():
    code = "import sys, tokenwire; sys.exit(bool({'numpy', 'asyncio'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
