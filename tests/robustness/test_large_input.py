"""Awkward input at full size. benches/bench_scaling.py times it; Rust's tests count its memory."""

import pytest

import tokenwire as tw
from support import chunk, stream


@pytest.mark.parametrize("size", [8 << 20, 2 << 20])
def test_big_event_in_small_reads(size):
    decoder, data = tw.SSEDecoder(), b"data: " + b"q" * size + b"\n\n"
    events = [e for at in range(0, len(data), 1024) for e in decoder.feed(data[at : at + 1024])]
    assert [event.data for event in events] == ["q" * size]


def test_100_000_call_fragments():
    calls = ({"index": n % 2, "function": {"arguments": str(n)}} for n in range(100_000))
    response = tw.aggregate(stream(*(chunk({"tool_calls": [call]}) for call in calls)))
    arguments = [call.function.arguments for call in response.choices[0].message.tool_calls]
    assert arguments == ["".join(map(str, range(first, 100_000, 2))) for first in (0, 1)]


def test_100_000_unknown_keys():
    keys = {f"key{n}": n for n in range(100_000)}
    assert tw.aggregate(stream(*(chunk(top={k: v}) for k, v in keys.items()))).extra == keys


def test_a_long_stop_that_always_nearly_matches():
    matcher = tw.StopMatcher("a" * 60_000 + "b")
    sent = "".join(matcher.push(piece) for piece in ["aaaa"] * 250_000 + ["b"])
    assert (sent, matcher.matched) == ("a" * 940_000, "a" * 60_000 + "b")
