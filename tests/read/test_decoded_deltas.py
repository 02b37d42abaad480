"""`deltas` gives for a chunk that is already decoded what it gives for the chunk's bytes."""

import json

import pytest
from openai.types.chat import ChatCompletionChunk

import tokenwire as tw
from support import chunk, frame, stream
from tokenwire.testing import script

CHUNKS = script("It is cold.", reasoning="Let me see.", tool_calls=[("weather", {"city": "Oslo"})])


def read(inputs):
    aggregator = tw.DeltaAggregator()
    deltas = [delta for each in inputs for delta in aggregator.deltas(each)]
    return deltas + aggregator.flush(), aggregator.finish()


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_the_events_of_each_api(api):
    relay = tw.Relay(api)
    body = relay.feed(stream(*CHUNKS)) + relay.close()
    events = [json.loads(it.data) for it in tw.SSEDecoder().feed(body) if it.data != "[DONE]"]
    deltas, response = read(events)
    assert "".join(delta.content or "" for delta in deltas) == "It is cold."
    assert (deltas, response) == read([body])


@pytest.mark.parametrize(
    "wrap",
    [
        ChatCompletionChunk.model_validate,
        tw.Annotated,
        lambda each: tw.Annotated(tw.Annotated(each)),
        lambda each: bytearray(frame(each)),
        lambda each: memoryview(frame(each)),
    ],
)
def test_each_form_of_a_chunk(wrap):
    assert read(map(wrap, CHUNKS))[0] == read([stream(*CHUNKS)])[0]


def test_padding_and_annotations_add_nothing():
    aggregator = tw.DeltaAggregator()
    assert aggregator.deltas(None) == aggregator.deltas(tw.Annotated(event="note")) == []
    assert [event.event for event in aggregator.events] == ["note"]


def test_an_error_is_raised():
    aggregator = tw.DeltaAggregator()
    aggregator.deltas(chunk({"content": "It"}))
    with pytest.raises(tw.UpstreamError, match="Overloaded") as raised:
        aggregator.deltas({"error": {"message": "Overloaded"}})
    assert raised.value.partial.choices[0].message.content == "It"


def test_text_is_refused():
    with pytest.raises(TypeError, match=r"data must be bytes, a dict, .* not str"):
        tw.DeltaAggregator().deltas("{}")
