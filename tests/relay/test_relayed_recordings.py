"""What holds for every recorded answer, at any cut."""

from dataclasses import replace

import pytest
from relay_support import NEVER, as_json_holds, every_answer, received, relayed

import tokenwire as tw
from support import DONE, chunks_of, strict_json, xfail_if_unreadable_as_a_body


def is_sse(body):
    return not body.lstrip().startswith((b"{", b"[", b"<"))


def last_usage(body):
    """A relay reads on after an error, so that usage which follows it can still be billed."""
    recorder = tw.DeltaAggregator(errors="record")
    recorder.feed(body)
    recorder.flush()
    return recorder.usage


@every_answer
def test_a_plain_relay_gives_the_same_bytes(body):
    (expected, error), (output, relay) = received(body), relayed(body)
    is_reported = isinstance(error, tw.UpstreamError) and b"\nerror:" not in b"\n" + body
    if is_sse(body) and (error is None or is_reported):
        assert output == body
    elif error:
        assert output.endswith(DONE)
    assert received(output)[0].choices == expected.choices
    assert (type(relay.error), relay.usage) == (type(error), last_usage(body))


@every_answer
@pytest.mark.parametrize(
    "options",
    [{"model": "ours"}, {"id": "ours"}, {"stop": NEVER}],
    ids=lambda each: next(iter(each)),
)
def test_an_option_changes_no_other_field(body, options):
    expected, error = received(body)
    output, relay = relayed(body, **options)
    response, told = received(output)
    assert (type(relay.error), relay.usage) == (type(error), last_usage(body))
    if error is None:
        labels = {key: value for key, value in options.items() if key != "stop"}
        if "model" in options and b'"provider_metadata"' in body:
            # Vercel's gateway repeats the name there, with its owner and without.
            for name in (expected.model, expected.model.rpartition("/")[2]):
                body = body.replace(name.encode(), b"ours")
            expected = tw.aggregate(body)
        assert response == replace(expected, **labels)
    else:
        assert (response.choices, response.usage) == (expected.choices, expected.usage)
    if isinstance(error, tw.UpstreamError):
        # llama.cpp's own code for an overflow is 400, on which no client compacts.
        overflows = b"exceed_context_size_error" in body
        assert told.message == error.message
        assert told.code == ("context_length_exceeded" if overflows else error.code)


@every_answer
def test_a_response_can_be_streamed_again(body):
    response, _ = received(body)
    if any(choice.finish_reason == "error" for choice in response.choices):
        assert received(tw.convert(response))[1] is not None
    elif response.choices:
        output = tw.convert(response, include_usage=True)
        assert chunks_of(output)
        assert tw.aggregate(output) == as_json_holds(response)


@every_answer
@pytest.mark.parametrize("options", [{}, {"stop": NEVER}], ids=["plain", "stop"])
def test_a_body_loses_nothing(body, options, request):
    expected, error = received(body)
    if error:
        with pytest.raises(type(error)) as caught:
            tw.convert(body, stream=False, **options)
        assert caught.value.partial.choices == expected.choices
    else:
        xfail_if_unreadable_as_a_body(request, expected)
        output, _ = relayed(body, stream=False, **options)
        assert strict_json(output)["object"] == expected.object
        assert tw.aggregate(output) in (expected, as_json_holds(expected))


@every_answer
@pytest.mark.parametrize("to", ["chat", "completions"])
def test_a_rewritten_body_is_what_a_client_reads_from_the_stream(body, to):
    streaming = tw.Relay(to, stop=NEVER, id="i")
    frames = streaming.feed(body) + streaming.close()
    if streaming.error is None:
        output = strict_json(tw.convert(body, to, stop=NEVER, id="i", stream=False))
        # A time that the upstream has not given is read from the clock.
        expected = replace(tw.aggregate(frames), created=output["created"])
        assert output == strict_json(expected.to_json())
    else:
        with pytest.raises(type(streaming.error)):
            tw.convert(body, to, stop=NEVER, stream=False)
