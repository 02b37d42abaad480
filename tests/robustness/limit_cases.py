"""Input past each default limit. Run with a case's name, it reads that under a memory cap."""

import itertools
import resource
import sys
from pathlib import Path

import tokenwire as tw
from tokenwire.sglang import StreamReader

MIB = 1 << 20


def endless(start, piece):
    return itertools.chain([start], itertools.repeat(piece * (MIB // len(piece))))


def events(template):
    return (b"data: " + template % number + b"\n\n" for number in itertools.count())


def feed(reader, reads):
    for data in reads:
        reader.feed(data)


def choice(members):
    return b'{"choices":[{"delta":{},%b}]}' % members


def delta(members):
    return b'{"choices":[{"delta":{%b}}]}' % members


def within_32_mib(reads):
    return tw.aggregate(reads, limits=tw.Limits(response_bytes=32 * MIB))


def request(members):
    return tw.parse_request(b'{"model":"m",%b}' % members)


TURN = b'{"role":"user","content":"a"}'
PART = b'{"type":"text","text":"a"}'
TOOL = b'{"type":"function","function":{"name":"f%d"}}'
ALTERNATIVE = b'{"token":"a","logprob":-1},'
CASES = {
    "event_bytes/one line": lambda: tw.aggregate(endless(b"data: ", b"x")),
    "event_bytes/many lines": lambda: tw.aggregate(endless(b"", b"data: xxxxxxxxxxxxxxxxxxxx\n")),
    "event_bytes/decoder": lambda: feed(tw.SSEDecoder(), endless(b"", b"x")),
    "event_bytes/sglang": lambda: feed(StreamReader(), endless(b"data: ", b"x")),
    "response_bytes/text": lambda: within_32_mib(
        events(delta(b'"content":"%d' + b"x" * 1000 + b'"'))
    ),
    "response_bytes/unknown keys": lambda: within_32_mib(events(b'{"choices":[],"k%d":1}')),
    "response_bytes/plain body": lambda: within_32_mib(endless(b'{"a":"', b"x")),
    "response_bytes/side events": lambda: within_32_mib(endless(b"", b"event: e\ndata: 1\n\n")),
    "response_bytes/tiny calls": lambda: within_32_mib(
        b"data: " + delta(b'"tool_calls":[' + b"{}," * 10_000_000 + b"{}]") + b"\n\n"
    ),
    "response_bytes/partial JSON": lambda: feed(
        tw.PartialJSON(limits=tw.Limits(response_bytes=32 * MIB)), endless("[", '{"a":[]},')
    ),
    "choices/stream": lambda: tw.aggregate(events(choice(b'"index":1%d000000'))),
    "choices/sglang": lambda: feed(StreamReader(), events(b'{"index":%d,"meta_info":{}}')),
    "choices/generator": lambda: tw.DeltaGenerator("m", n=10**12),
    "tool_calls/stream": lambda: tw.aggregate(
        events(delta(b'"tool_calls":[{"index":1%d000000,"id":"c"}]'))
    ),
    "tool_calls/generator": lambda: tw.DeltaGenerator("m").tool_call(call=10**12),
    "json_depth/stream": lambda: tw.aggregate(b'data: {"a":' + b"[" * MIB + b"\n\n"),
    "json_depth/sglang": lambda: StreamReader().feed(b'data: {"a":' + b"[" * MIB + b"\n\n"),
    "json_depth/partial JSON": lambda: tw.PartialJSON().feed("[" * MIB),
    "stops/matcher": lambda: tw.StopMatcher(map(str, range(100_000))),
    "stop_bytes/matcher": lambda: tw.StopMatcher("x" * 32 * MIB),
    "top_logprobs/stream": lambda: tw.aggregate(
        b"data: %b\n\n"
        % choice(b'"logprobs":{"content":[{"top_logprobs":[%b{}]}]}' % (ALTERNATIVE * 1_000_000))
    ),
    "top_logprobs/generator": lambda: tw.DeltaGenerator("m", output=tw.OutputOptions(10**9)),
    "request_bytes/request": lambda: tw.parse_request(b" " * 65 * MIB),
    "request_tools/request": lambda: request(
        b'"messages":[%b],"tools":[%b]' % (TURN, b",".join(TOOL % n for n in range(500_000)))
    ),
    "request_messages/request": lambda: request(b'"messages":[%b]' % b",".join([TURN] * 10**6)),
    "request_blocks/request": lambda: request(
        b'"messages":[{"role":"user","content":[%b]}]' % b",".join([PART] * 500_001)
    ),
}

if __name__ == "__main__":
    # Free-threaded Python reserves a gigabyte at the start.
    reserved = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (reserved + 256 * MIB,) * 2)
    try:
        CASES[sys.argv[1]]()
    except (tw.LimitExceededError, tw.InvalidRequestError) as error:
        print(error)
