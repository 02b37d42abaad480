"""The workload that a profile-guided build learns from: `maturin build --release --pgo`.

It needs only tokenwire and numpy, and no download.
"""

import contextlib
import json
from types import SimpleNamespace

import numpy as np

import tokenwire as tw
import workloads
from dialect_workloads import STREAMS

SEED = 1 << 20
PIECES = workloads.pieces(2000, SEED)
WORDS = sorted({*PIECES, "<think>", "</think>"})
TOKENS = [bytes([byte]) for byte in range(256)] + [word.encode() for word in WORDS]
VOCABULARY = tw.Vocabulary.from_bytes(TOKENS)
IDS = [256 + WORDS.index(piece) for piece in PIECES]
WRITTEN = ("chat", "messages", "responses")
CALL = b'<tool_call>{"name": "f", "arguments": {"city": "Oslo", "days": [1, 2]}}</tool_call>'


def generator(**options):
    stop = tw.StopConditions(stop=["\nUser:", "</answer>"])
    return tw.DeltaGenerator("m", vocabulary=VOCABULARY, stop=stop, include_usage=True, **options)


def written(ids, **options):
    writer = generator(**options)
    writer.update(usage={"prompt_tokens_details": {"cached_tokens": 0}, "cost": {"input": 0.5}})
    writer.update(extra={"service_tier": "default", "filters": [{"safe": True, "level": 0}]})
    return [*map(writer.step, ids), writer.step([], finish_reason="stop"), writer.close()]


def write():
    rng, parsing = np.random.default_rng(0), tw.ParsingOptions("think", "hermes")
    for options in ({}, {}, {"parsing": parsing}, {"api": "completions"}):
        written(IDS, **options)
    for api in ("messages", "responses"):
        written(IDS, api=api)
    for api in WRITTEN:
        written([*b"<think>", *IDS, *b"</think>", *CALL], parsing=parsing, api=api)
    plain, scored = ([generator(output=tw.OutputOptions(k)) for _ in range(50)] for k in (None, 8))
    for row in np.reshape(IDS, (-1, 50)):
        tw.step_batch(plain, row)
        top_ids, values = rng.integers(len(TOKENS), size=(50, 8)), -rng.random((50, 8), np.float32)
        tw.step_batch(scored, row, logprobs=values[:, 0], top_ids=top_ids, top_logprobs=values)
    tw.top_logprobs(rng.normal(0, 3, (4, 100_000)).astype(np.float32), 10)
    matcher, detokenizer = tw.StopMatcher(["\nUser:", "</answer>"]), tw.Detokenizer(VOCABULARY)
    for id in IDS:
        matcher.push(detokenizer.push(id))


def read(long_streams, short_streams):
    for events in long_streams:
        tw.aggregate(events)
        tw.aggregate(b"".join(events))
        aggregator, decoder = tw.DeltaAggregator(), tw.SSEDecoder()
        for event in events:
            aggregator.deltas(event)
            decoder.feed(event)
    for body in short_streams * 20:
        with contextlib.suppress(tw.StreamError):
            tw.aggregate(body)


def relay(streams):
    stop = tw.StopConditions(stop=["\nUser:", "</answer>"])
    for events in streams:
        for options in ({}, {"model": "ours", "include_usage": False}, {"stop": stop}):
            tw.convert(events, **options)


def translate(streams):
    for api, events in streams.items():
        tw.aggregate(events, api=api)
        aggregator = tw.DeltaAggregator(api="auto")
        for event in events:
            aggregator.deltas(event)
        for to in WRITTEN:
            tw.convert(events, to)


def main():
    shapes = [{}, {"padded": True}, {"top": 3}]
    long_streams = [workloads.chat_events(seed=SEED, **shape) for shape in shapes]
    streams_by_api = {api: make(seed=SEED) for api, make in STREAMS.items()}
    recordings = (workloads.ROOT / "tests/recordings").glob("*/*.sse")
    short_streams = [path.read_bytes() for path in recordings]
    for ids in (IDS[:3], IDS[:9], list(CALL)):
        short_streams += [b"".join(written(ids, parsing=tw.ParsingOptions(None, "hermes")))] * 10
    model = {"vocab": {f"Ġword{id}": id for id in range(5000)}}
    tokenizer = json.dumps({"decoder": {"type": "ByteLevel"}, "model": model}, ensure_ascii=False)
    for _ in range(30):
        write()
        read(long_streams, short_streams)
        relay(long_streams)
        translate(streams_by_api)
        tw.Vocabulary.from_tokenizer(SimpleNamespace(to_str=lambda: tokenizer))


if __name__ == "__main__":
    main()
