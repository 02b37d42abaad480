"""The timing rules, on a clock that the test sets."""

from types import SimpleNamespace

import pytest
from load_support import usage

from support import DONE, chunk, frame
from tokenwire.loadgen import _headroom
from tokenwire.loadgen._stopwatch import Stopwatch

ROLE = chunk({"role": "assistant", "content": ""})
WORD = chunk({"content": "a"})
END = chunk(finish="length")
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": ""}}


def timed(*reads):
    """Each read is its time in microseconds, and then its chunks."""
    stopwatch = Stopwatch(0)
    for microseconds, *chunks in reads:
        stopwatch.feed(b"".join(map(frame, chunks)), microseconds * 1000)
    stopwatch.feed(DONE, reads[-1][0] * 1000)
    return stopwatch.finish(100, 64, 0)


@pytest.mark.parametrize(
    "delta", [{"content": "a"}, {"reasoning": "a"}, {"refusal": "a"}, {"tool_calls": [CALL]}]
)
def test_a_role_only_chunk_is_not_the_first_token(delta):
    trace = timed((5, ROLE), (80, chunk(delta)), (92, WORD), (99, END, usage(9, 2))).trace
    assert (trace.time_to_first_token, trace.token_to_token) == (80, [12])


def test_an_answer_of_a_role_alone_is_a_failure():
    assert timed((5, ROLE), (9, END)).kind == "no tokens"


def test_counts_come_from_usage_and_tokens_share_their_chunks_wait():
    result = timed((80, WORD), (100, WORD), (131, WORD, END, usage(9, 5)))
    assert (result.completion_tokens, result.trace.initial_tokens) == (5, 9)
    assert result.trace.token_to_token == [10, 10, 16, 15]


def test_chunks_that_share_a_token_make_one_gap():
    result = timed((80, WORD), (81, WORD), (92, WORD, END, usage(9, 2)))
    assert result.trace.token_to_token == [12]


def test_without_usage_chunks_count_as_tokens():
    result = timed((80, WORD), (92, WORD, END))
    assert (result.completion_tokens, result.trace.initial_tokens) == (2, 100)


def test_the_token_that_stops_has_a_gap_but_no_text():
    result = timed((80, WORD), (92, WORD), (105, chunk(finish="stop"), usage(9, 3)))
    assert result.trace.token_to_token == [12, 13]


def test_hidden_reasoning_is_counted_but_has_no_gaps():
    result = timed((800, WORD), (812, WORD, END, usage(9, 52, reasoning_tokens=50)))
    assert (result.completion_tokens, result.trace.token_to_token) == (52, [12])


def test_a_wild_count_does_not_size_the_trace():
    assert len(timed((1, WORD), (2, WORD, END, usage(9, 4 * 10**9))).trace.token_to_token) < 1000


@pytest.mark.parametrize(
    ("ticks", "wall", "cpu", "shortage"),
    [
        (20, 0.05, 0.01, None),
        (20, 0.05, 0.048, "it used 96% of a core"),
        (20, 0.1, 0.01, "it ran late for 50% of the time"),
        (2, 0.05, 0.05, None),
    ],
    ids=["idle", "busy", "starved", "too short to tell"],
)
def test_headroom(monkeypatch, ticks, wall, cpu, shortage):
    tick = 0
    clocks = SimpleNamespace(perf_counter=lambda: tick * wall, thread_time=lambda: tick * cpu)
    monkeypatch.setattr(_headroom, "time", clocks)
    headroom = _headroom.Headroom()
    for _ in range(ticks):
        tick += 1
        headroom.tick()
    assert headroom.shortage() == shortage
