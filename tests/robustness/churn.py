"""Runs a million short streams, good and bad, and prints what they left behind."""

import contextlib
import gc
import json
import os
import sys
from pathlib import Path

import numpy as np

import tokenwire as tw
from tokenwire.protocol import BackendOutput
from tokenwire.sglang import StreamReader

VOCABULARY = tw.Vocabulary.from_bytes([b" one", b'"', b"<tool_call>", b'{"name":"f"}', b"END"])
STOP, SCORED = tw.StopConditions(stop=["END"]), tw.OutputOptions(1)
PARSING = tw.ParsingOptions("think", "hermes")
IDS, VALUES = np.array([0, 4]), np.array([-0.5, -1.0])
TEXT, TOKEN = "a piece of text", 1 << 40
GOOD = (
    b'event: note\ndata: 1\n\ndata: {"id":"c","x":[1.5],"choices":[{"delta":{"content":"hi",'
    b'"tool_calls":[{"id":"t","function":{"name":"f"}}]},"logprobs":{"content":[{"token":"hi",'
    b'"logprob":-1}]},"finish_reason":"stop"}],"usage":{"total_tokens":2,"cost":{"a":1}}}\n\n'
)
FAILED = GOOD + b'data: {"error":{"message":"no","code":500}}\n\n'
SGLANG = b'data: {"text":"a","output_ids":[1],"meta_info":{"prompt_tokens":1}}\n\n'


def read():
    aggregator = tw.DeltaAggregator()
    aggregator.deltas(GOOD)
    logprobs = aggregator.finish().choices[0].logprobs
    return logprobs.values, logprobs.content, aggregator.events


def fail():
    aggregator = tw.DeltaAggregator()
    with contextlib.suppress(tw.UpstreamError):
        aggregator.feed(FAILED)
    with contextlib.suppress(TypeError):
        aggregator.feed(TEXT)


def truncate():
    with contextlib.suppress(tw.TruncatedStreamError):
        tw.aggregate(GOOD + b"data: {")


def decode():
    return tw.SSEDecoder().feed(GOOD), tw.encode_sse(TEXT)


def match():
    matcher = tw.StopMatcher("END")
    return matcher.push(TEXT), matcher.push("EN"), matcher.push("D"), matcher.matched


def grow():
    partial = tw.PartialJSON()
    for piece in ('{"key": [1.5, "', "one ", "twö", '"], "more": "a', "bc", "de"):
        partial.feed(piece)
    return partial.value


def write():
    generator = tw.DeltaGenerator("m", vocabulary=VOCABULARY, stop=STOP, parsing=PARSING)
    return [generator.step(id) for id in (0, 0, 1, TOKEN, 2, 3, 4)], generator.close()


def write_batch():
    generator = tw.DeltaGenerator("m", vocabulary=VOCABULARY, stop=STOP, output=SCORED)
    return tw.step_batch([generator], IDS, counts=[2], logprobs=VALUES), generator.usage


def write_badly():
    generator = tw.DeltaGenerator("m", vocabulary=VOCABULARY, stream=False)
    with contextlib.suppress(ValueError):
        generator.step(IDS, logprobs=VALUES[:1])
    generator.push(BackendOutput([0]))
    with contextlib.suppress(tw.TruncatedStreamError):
        generator.response()


def read_sglang():
    reader = StreamReader()
    reader.feed(SGLANG)
    with contextlib.suppress(tw.TruncatedStreamError):
        reader.flush()


def detokenize():
    return tw.Detokenizer(VOCABULARY).push(IDS)


STREAMS = [read, fail, truncate, decode, match, grow]
STREAMS += [write, write_batch, write_badly, read_sglang, detokenize]
WATCHED = [None, VOCABULARY, STOP, IDS, VALUES, TEXT, TOKEN, GOOD, FAILED]
WATCHED += [tw.Message, tw.DeltaAggregator, tw.DeltaGenerator, tw.UpstreamError]


def state_after(streams):
    for _ in range(streams // 10_000):
        for stream in STREAMS * (10_000 // len(STREAMS)):
            stream()
        # Failed streams are cycles, which each Python lets pile up to a different height.
        gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    references = [sys.getrefcount(each) for each in WATCHED]
    return np.array([resident, sys.getallocatedblocks(), *references])


if __name__ == "__main__":
    before = state_after(200_000)
    resident, blocks, *references = (state_after(1_000_000) - before).tolist()
    print(json.dumps({"resident": resident, "blocks": blocks, "references": references}))
