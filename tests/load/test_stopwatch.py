"""The timing rules, on a clock that the test sets."""

from types import SimpleNamespace

import pytest
from load_support import usage

from support import DONE, RECORDINGS, chunk, cuts, frame, stream
from tokenwire.loadgen import _headroom
from tokenwire.loadgen._stopwatch import Stopwatch

ROLE = chunk({"role": "assistant", "content": ""})
WORD = chunk({"content": "a"})
SILENT = chunk({"content": ""})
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


def text(piece, finish=None):
    return {"choices": [{"index": 0, "text": piece, "finish_reason": finish}]}


@pytest.mark.parametrize(
    ("chunks", "tokens", "first", "gaps"),
    [
        ([ROLE, SILENT, SILENT, chunk({"content": ""}, finish="length")], 3, 20, [20, 40]),
        ([text(""), text(""), text("", "length")], 3, 10, [10, 20]),
        ([text(""), text("a"), text(""), text("b", "length")], 4, 10, [10, 20, 40]),
        ([ROLE, SILENT, WORD, chunk({"content": ""}, finish="stop")], 3, 20, [20, 40]),
        ([ROLE, WORD, SILENT, END], 2, 20, [20]),
        ([text("", "stop")], 1, 10, []),
        ([ROLE, END], 1, 20, []),
        ([ROLE, SILENT, SILENT, END], None, 20, [20]),
        ([SILENT, WORD, WORD, END], 2, 20, [20]),
        ([SILENT, WORD, WORD, chunk(finish="stop")], 3, 20, [20, 40]),
        ([ROLE, ROLE, WORD, WORD, END], 3, 40, [20, 20]),
    ],
    ids=[
        "chat without text",
        "completion without text",
        "parts of characters",
        "first and last",
        "last before the finish",
        "the end token alone",
        "the finish alone",
        "no usage",
        "a keep-alive",
        "a keep-alive and the end token",
        "repeated roles",
    ],
)
def test_tokens_without_text_are_timed(chunks, tokens, first, gaps):
    reads = [(10 << position, each) for position, each in enumerate(chunks)]
    result = timed(*reads, *([(999, usage(9, tokens))] if tokens else []))
    assert (result.trace.time_to_first_token, result.trace.token_to_token) == (first, gaps)
    assert result.completion_tokens == len(gaps) + 1


@pytest.mark.parametrize("counts", [usage(9, 0), usage(9, 50, reasoning_tokens=50)])
def test_empty_chunks_are_no_tokens_if_usage_says_that_none_was_sent(counts):
    assert timed((5, ROLE), (7, SILENT), (9, END, counts)).kind == "no tokens"


def test_a_token_without_text_loses_nothing_when_a_read_cuts_it_off_from_text():
    body = stream(chunk({"content": "水"}), SILENT, WORD, END, usage(9, 3))
    for pieces in cuts(body):
        stopwatch = Stopwatch(0)
        for piece in pieces:
            stopwatch.feed(bytes(piece), 0)
        assert stopwatch.finish(100, 64, 0).trace.token_to_token == [0, 0]


def test_tokens_without_text_are_found_at_every_cut():
    for pieces in cuts(stream(ROLE, SILENT, SILENT, SILENT, END, usage(9, 3))):
        stopwatch = Stopwatch(0)
        for piece in pieces:
            stopwatch.feed(bytes(piece), 0)
        assert stopwatch.finish(100, 64, 0).chunks == 3


@pytest.mark.parametrize("name", ["completions-unicode", "completions-stop", "chat-text"])
def test_each_token_of_a_real_vllm_has_its_own_time(name):
    events = (RECORDINGS / f"vllm/{name}.sse").read_bytes().split(b"\n\n")
    stopwatch = Stopwatch(0)
    for position, event in enumerate(events):
        stopwatch.feed(event + b"\n\n", position * 1000)
    result = stopwatch.finish(100, 64, 0)
    assert result.trace.time_to_first_token == (1 if name.startswith("chat") else 0)
    assert result.trace.token_to_token == [1] * (result.completion_tokens - 1)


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


@pytest.mark.parametrize(
    ("spans", "shortage"),
    [
        ([], None),
        ([(1.01, 2)], None),
        ([(0.6, 0.99), (0, 0.1), (0.01, 0.02)], "it used 100% of a core"),
    ],
)
def test_headroom_counts_only_while_a_success_was_open(monkeypatch, spans, shortage):
    """The client is busy for one second, and then idle for one."""
    now = 0
    clocks = SimpleNamespace(perf_counter=lambda: now, thread_time=lambda: min(now, 1))
    monkeypatch.setattr(_headroom, "time", clocks)
    headroom = _headroom.Headroom()
    for tick in range(1, 41):
        now = tick / 20
        headroom.tick()
    headroom.keep_only(spans)
    assert headroom.shortage() == shortage
