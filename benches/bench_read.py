"""SSE bytes to a final response, and stop strings."""

import json
from functools import cache

import msgspec
import pytest

import read_peers as peers
import tokenwire as tw
import workloads
from race import OURS, Contender, Race

TUNED, SDK, STANDARD = "tuned Python", "OpenAI SDK", "json.dumps"
# A real stream with this many events or more counts as long.
LONG_STREAM_EVENTS = 25


def fed(reads):
    aggregator = tw.DeltaAggregator()
    feed = aggregator.feed
    for data in reads:
        feed(data)
    return aggregator.finish()


def text_answer(response):
    [choice] = response.choices
    return choice.message.content, choice.finish_reason, response.usage.completion_tokens


def text_race(title, events, reads):
    contenders = {
        OURS: Contender(lambda: fed(reads), text_answer),
        TUNED: Contender(lambda: peers.tuned_text(reads)),
        SDK: Contender(lambda: peers.sdk(reads), text_answer),
    }
    return Race(title, len(events), "event", contenders)


def event_a_feed():
    events = workloads.chat_events()
    return text_race("read: text, one event a feed", events, events)


def one_feed():
    events = workloads.chat_events()
    return text_race("read: text, one feed", events, [b"".join(events)])


def deltas():
    events = workloads.chat_events()

    def ours():
        aggregator = tw.DeltaAggregator()
        read = aggregator.deltas
        texts = [delta.content for data in events for delta in read(data)]
        return texts, aggregator.finish()

    def answer(result):
        texts, response = result
        assert "".join(filter(None, texts)) == response.choices[0].message.content
        return text_answer(response)

    contenders = {
        OURS: Contender(ours, answer),
        TUNED: Contender(lambda: peers.tuned_text(events)),
    }
    return Race("read: deltas, one event a call", len(events), "event", contenders)


def padded():
    events = workloads.chat_events(padded=True)
    return text_race("read: text with random padding", events, events)


def logprobs():
    events = workloads.chat_events(top=5)

    def ours():
        [choice] = fed(events).choices
        return choice.message.content, choice.logprobs.values, choice.logprobs.top_values

    def sdk():
        [choice] = peers.sdk(events).choices
        return choice.message.content, *peers.arrays(choice.logprobs.content)

    def answer(result):
        return result[0], result[1].tolist(), result[2].tolist()

    runs = {OURS: ours, TUNED: lambda: peers.tuned_logprobs(events), SDK: sdk}
    contenders = {name: Contender(run, answer) for name, run in runs.items()}
    return Race("read: top-5 logprobs to numpy", len(events), "event", contenders)


def provider_answer(response):
    [choice] = response.choices
    message, usage = choice.message, response.usage
    calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
    texts = message.content or "", message.reasoning_content or ""
    counts = filled(usage and usage.to_dict())
    return response.id, response.model, *texts, calls, choice.finish_reason, counts


def peer_answer(result):
    return *result[:-1], filled(result[-1])


def filled(value):
    if not isinstance(value, dict):
        return value
    return {key: filled(item) for key, item in value.items() if item is not None}


def peer_can_read(body):
    try:
        return peer_answer(peers.tuned_any_provider(body)) == provider_answer(tw.aggregate(body))
    except (tw.UpstreamError, msgspec.ValidationError, ValueError):
        return False


@cache
def recordings(long):
    """The long or the short real streams that the tuned peer reads correctly, by name."""
    paths = sorted((workloads.ROOT.parent / "shared/streams/chat").glob("*.sse"))
    return {
        path.stem: body
        for path in paths
        if ((body := path.read_bytes()).count(b"data:") >= LONG_STREAM_EVENTS) == long
        and peer_can_read(body)
    }


def real_streams_race(length):
    if not (bodies := list(recordings(length == "long").values())):
        pytest.skip("other projects' recordings are not in ../shared/streams")
    contenders = {
        OURS: Contender(
            lambda: [tw.aggregate(body) for body in bodies],
            lambda responses: list(map(provider_answer, responses)),
        ),
        TUNED: Contender(
            lambda: [peers.tuned_any_provider(body) for body in bodies],
            lambda results: list(map(peer_answer, results)),
        ),
    }
    return Race(f"read: {len(bodies)} {length} real streams", len(bodies), "stream", contenders)


def short_streams():
    return real_streams_race("short")


def long_streams():
    return real_streams_race("long")


def interleaved_calls():
    """Four calls take turns, so that no chunk has the shape of the one before."""

    def event(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return b"data: %b\n\n" % msgspec.json.encode({"id": "c", "model": "m", "choices": [choice]})

    calls = [{"index": n, "id": f"call_{n}", "function": {"name": "f"}} for n in range(4)]
    pieces = [f"{n % 97}," for n in range(workloads.LENGTH)]
    calls += [{"index": n % 4, "function": {"arguments": it}} for n, it in enumerate(pieces)]
    events = [*(event({"tool_calls": [call]}) for call in calls), event({}, "tool_calls")]
    return any_provider_race("read: four interleaved calls", events)


def changing_fields():
    """Each chunk has a new `created`, and new `timings` as llama.cpp can send them."""

    def event(number, text):
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": None}
        chunk = {"id": "c", "model": "m", "created": 1772482052000 + 20 * number}
        chunk |= {"choices": [choice], "timings": {"predicted_n": number, "predicted_ms": 20.5}}
        return b"data: %b\n\n" % msgspec.json.encode(chunk)

    events = [event(*numbered) for numbered in enumerate(workloads.pieces())]
    return any_provider_race("read: fields that change on each chunk", events)


def any_provider_race(title, events):
    body = b"".join(events) + b"data: [DONE]\n\n"
    contenders = {
        OURS: Contender(lambda: tw.aggregate(body), provider_answer),
        TUNED: Contender(lambda: peers.tuned_any_provider(body), peer_answer),
    }
    return Race(title, len(events), "event", contenders)


def sse_events():
    events = workloads.chat_events()
    reads = [b"".join(events[start : start + 16]) for start in range(0, len(events), 16)]
    return sse_race("16 events a feed", events, reads)


def sse_event_a_feed():
    events = workloads.chat_events()
    return sse_race("one event a feed", events, events)


def sse_race(title, events, reads):
    def ours():
        feed = tw.SSEDecoder().feed
        return [event.data for data in reads for event in feed(data)]

    contenders = {OURS: Contender(ours), TUNED: Contender(lambda: peers.tuned_sse(reads))}
    return Race(f"SSE: each event's data, {title}", len(events), "event", contenders)


def to_json():
    """The peer is handed the dict ready made."""
    response = tw.aggregate(workloads.chat_events(count=100))
    ready = response.to_dict()
    contenders = {
        OURS: Contender(response.to_json, json.loads),
        STANDARD: Contender(lambda: json.dumps(ready), json.loads),
    }
    return Race("to_json: a response of 100 tokens", 1, "response", contenders)


def stops():
    pieces = [*workloads.pieces(), "</ans", "wer>"]

    def ours():
        matcher = tw.StopMatcher(workloads.STOPS)
        push = matcher.push
        return [push(piece) for piece in pieces]

    contenders = {
        OURS: Contender(ours, "".join),
        TUNED: Contender(lambda: peers.tuned_stops(workloads.STOPS, pieces), "".join),
    }
    return Race("stop strings: four, a token a push", len(pieces), "token", contenders)


def many_live_streams():
    """Each stream's state has left the cache by the time its next event comes."""
    streams = [workloads.chat_events(count=30, seed=seed) for seed in range(10_000)]
    turns = list(zip(*streams, strict=True))

    def ours():
        aggregators = [tw.DeltaAggregator() for _ in streams]
        for turn in turns:
            for aggregator, data in zip(aggregators, turn, strict=False):
                aggregator.feed(data)
        return [text_answer(aggregator.finish()) for aggregator in aggregators]

    def tuned():
        readers = [peers.TextReader() for _ in streams]
        for turn in turns:
            for reader, data in zip(readers, turn, strict=False):
                reader.feed(data)
        return [reader.finish() for reader in readers]

    contenders = {OURS: Contender(ours), TUNED: Contender(tuned)}
    return Race("read: 10,000 live streams", len(turns) * len(streams), "event", contenders)


RACES = {
    event_a_feed: [TUNED, SDK],
    one_feed: [TUNED],
    deltas: [TUNED],
    padded: [TUNED],
    logprobs: [TUNED, SDK],
    short_streams: [TUNED],
    long_streams: [TUNED],
    interleaved_calls: [TUNED],
    changing_fields: [TUNED],
    sse_events: [TUNED],
    sse_event_a_feed: [TUNED],
    to_json: [STANDARD],
    many_live_streams: [TUNED],
    stops: [TUNED],
}


def test_read(run_entry):
    run_entry()
