"""Small input must not become large objects, and an interrupt must stay an interrupt."""

import tracemalloc

import pytest

import tokenwire as tw
from support import DONE, chunk, frame, stream

MIB = 1 << 20
# This is 300 kB of JSON, and 7 MB of dicts.
HEAVY = [{}] * 100_000


def test_events_share_their_id():
    body = b"id: " + b"x" * 30_000 + b"\n" + b"event: e\ndata\n\n" * 1000
    aggregator = tw.DeltaAggregator(limits=tw.Limits(response_bytes=MIB))
    aggregator.feed(body + b"id: y\nevent: e\ndata\n\n")
    for events in (tw.SSEDecoder().feed(body), aggregator.events[:-1]):
        assert (len(events), events[0].id) == (1000, "x" * 30_000)
        assert all(event.id is events[0].id for event in events)
    assert aggregator.events[-1].id == "y"


@pytest.mark.parametrize(
    "chunks",
    [
        [chunk(top={"x": HEAVY})],
        [chunk(x=HEAVY)],
        [chunk({"annotations": [1]}), chunk({"annotations": HEAVY})],
        [chunk({"annotations": HEAVY[:100]})] * 1000,
        [chunk({f"key{number}": HEAVY[:100]}) for number in range(1000)],
        [chunk({"content": [{"type": "image", "x": HEAVY}]})],
        [chunk({"tool_calls": [{"id": "a", "x": HEAVY}]})],
        [chunk(top={"usage": {"total_tokens": 1}}), chunk(top={"usage": {"x": HEAVY}})],
    ],
)
def test_response_bytes_bounds_the_objects_of_extra_fields(chunks):
    body = stream(*chunks)
    tracemalloc.start()
    try:
        with pytest.raises(tw.LimitExceededError, match="response_bytes"):
            tw.aggregate(body, limits=tw.Limits(response_bytes=MIB))
        assert tracemalloc.get_traced_memory()[1] < 2 * MIB
    finally:
        tracemalloc.stop()
    assert tw.aggregate(body, limits=tw.Limits(response_bytes=16 * MIB)).choices


def test_response_bytes_bounds_the_objects_of_errors_and_logprobs():
    limits = tw.Limits(response_bytes=MIB)
    with pytest.raises(tw.UpstreamError, match="boom") as caught:
        tw.aggregate(stream({"error": {"message": "boom", "code": 5, "x": HEAVY}}), limits=limits)
    assert (caught.value.code, caught.value.body) == (5, None)
    scored = chunk(logprobs={"content": [{"token": "a", "x": HEAVY}]})
    [choice] = tw.aggregate(stream(scored), limits=limits).choices
    for view in (lambda: choice.logprobs.content, choice.to_dict):
        with pytest.raises(tw.LimitExceededError):
            view()


def test_a_list_of_events_keeps_its_length_and_its_edits_to_itself():
    aggregator, held = tw.DeltaAggregator(), []
    for count in range(1, 40):
        aggregator.feed(b"event: e\ndata: %d\n\n" % count)
        events = aggregator.events
        assert [int(event.data) for event in events] == list(range(1, count + 1))
        if count % 7 == 0:
            held.append((events, count))
        elif count % 5 == 0:
            events.reverse() if count % 2 else events.clear()
    assert all(len(events) == count for events, count in held)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit, MemoryError, RuntimeError])
@pytest.mark.parametrize(
    "wrap", [lambda item: item, lambda item: {"x": item}, tw.Annotated.from_data]
)
def test_an_error_inside_a_conversion_stays_itself(kind, wrap):
    class Chunk:
        def model_dump(self, **options):
            raise kind

    aggregator = tw.DeltaAggregator()
    with pytest.raises(kind):
        aggregator.push(wrap(Chunk()))
    aggregator.feed(frame(chunk({"content": "a"})) + DONE)
    assert aggregator.finish().choices[0].message.content == "a"
