import asyncio
import subprocess
import sys
from types import SimpleNamespace

import pytest
from load_support import STORED, answer, canned, command, refusal, reply

import tokenwire as tw
from tokenwire import loadgen
from tokenwire.loadgen._calibrate import _fit
from tokenwire.protocol import CalibrationResults, PerformanceModel, SystemTime, Trace
from tokenwire.testing import MockEngine, _mock


def test_a_sweep_is_fitted_written_and_drawn(tokenwire_serve, tmp_path, capsys):
    output, plot = tmp_path / "fit.json", tmp_path / "fit.svg"
    options = "--api", "completions", "--prompt-tokens", "10,200", "--repeats", 2
    url = tokenwire_serve(MockEngine())
    done = command(capsys, "calibrate", url, *options, "--output", output, "--plot", plot)
    results = CalibrationResults.from_file(output)
    first, between = results.t2ft_scatter_data, results.t2tl_scatter_data
    assert done.status == 0
    assert first.x == between.x == [10, 200, 10, 200]
    assert first.y == [trace.time_to_first_token for trace in results.traces]
    assert results.performance_model == PerformanceModel.fit(first, between)
    assert results.effective_flops == results.effective_memory_bandwidth == 0
    assert done.out.count("unknown") == done.out.count("R²") == 2
    assert plot.read_text("utf-8").count("R²") == 2


def test_no_two_prompts_share_a_cache_block_even_between_runs():
    with canned(*map(answer, range(1, 11))) as server:
        for _ in range(2):
            loadgen.calibrate(server.url, api="completions", prompt_tokens=[16, 32], repeats=2)
    assert len({tuple(body["prompt"].split()[:16]) for body in server.posts}) == 10


def test_rates_follow_from_the_lines_and_the_size():
    now = SystemTime(0, 0)
    traces = [Trace(900 + 50 * n, [8000 + n], now, now, n, 2, 0, []) for n in (100, 200, 400)]
    results = _fit(traces, parameters=8e9, model_bytes=16e9)
    assert results.effective_flops == pytest.approx(2 * 8e9 / 50e-6)
    assert results.effective_memory_bandwidth == pytest.approx(16e9 / 8e-3)


@pytest.mark.parametrize(
    ("gaps", "doubt"),
    [
        ([8000, 8000, 8000, 8000, 8000, 8000], None),
        ([8010, 7990, 8005, 8000, 8010, 7985], None),
        ([8400, 7700, 8000, 7900, 8300, 7800], "longer prompts gave faster tokens"),
        ([9000, 8000, 6000, 9000, 8000, 6000], "longer prompts gave faster tokens"),
        ([4000, 12000, 6000, 11000, 5000, 12000], "varies too much"),
        ([1000, 4000, 10000, 1000, 4000, 10000], "does not start above 0"),
    ],
    ids=["flat", "flat with noise", "falling with noise", "falling", "scattered", "below zero"],
)
def test_a_bandwidth_needs_an_intercept_that_can_be_trusted(gaps, doubt, caplog):
    now, points = SystemTime(0, 0), zip([100, 200, 400] * 2, gaps, strict=True)
    traces = [Trace(900, [gap], now, now, length, 2, 0, []) for length, gap in points]
    bandwidth = _fit(traces, parameters=8e9, model_bytes=16e9).effective_memory_bandwidth
    assert bandwidth == (0 if doubt else pytest.approx(16e9 / 8e-3, rel=0.01))
    assert doubt in caplog.text if doubt else not caplog.text


def sweep_within(max_model_len, count, **options):
    """Calibrates a server that refuses what exceeds its context, and counts words by `count`."""

    def respond():
        body = server.posts[-1]
        tokens = count(len(body["prompt"].split()))
        return answer(tokens) if tokens + body["max_tokens"] <= max_model_len else refusal(400)

    cards = [
        {"id": "m", "max_model_len": max_model_len},
        {"id": "adapter", "parent": "m", "max_model_len": None},
    ]
    with canned(respond, models=reply({"data": cards})) as server:
        return loadgen.calibrate(server.url, api="completions", repeats=1, **options)


@pytest.mark.parametrize(
    ("max_model_len", "options", "lengths"),
    [
        (1024, {}, [128, 512, 625, 737, 849, 961]),
        (1024, {"model": "adapter"}, [128, 512, 625, 737, 849, 961]),
        (123, {"model": "m"}, [10, 20, 30, 40, 50, 60]),
        (1024, {"prompt_tokens": [960, 963]}, [480, 960]),
        (1024, {"prompt_tokens": [100, 962]}, None),
        (4096, {}, None),
    ],
)
def test_a_sweep_stays_within_max_model_len(max_model_len, options, lengths, caplog):
    results = sweep_within(max_model_len, lambda words: words + 30, **options)
    assert (f"max_model_len is {max_model_len}" in caplog.text) == bool(lengths)
    lengths = lengths or options.get("prompt_tokens", [128, 512, 1024, 1536, 2048, 3072])
    assert results.t2ft_scatter_data.x == [length + 30 for length in lengths]


def test_a_sweep_allows_for_words_of_several_tokens():
    counts = sweep_within(1024, lambda words: words * 3 // 2 + 30).t2ft_scatter_data.x
    assert (len(counts), max(counts) > 850) == (6, True)


def test_a_context_without_room_for_a_prompt_is_refused_by_name():
    with pytest.raises(loadgen.EndpointError, match="max_model_len of 32 leaves no room"):
        sweep_within(32, int)


@pytest.mark.parametrize(
    "listing",
    [
        refusal(401),
        reply(b"<html>"),
        *(reply({"data": [{"id": "m", "max_model_len": bad}]}) for bad in ("9", -1, True)),
        reply({"data": [{"id": "another", "max_model_len": 9}]}),
    ],
)
def test_a_named_model_needs_no_usable_listing(listing):
    with canned(*map(answer, range(1, 4)), models=listing) as server:
        loadgen.calibrate(
            server.url, model="m", api="completions", prompt_tokens=[8, 99], repeats=1
        )
    assert [len(body["prompt"].split()) for body in server.posts] == [8, 8, 99]


def test_the_warm_up_and_failed_requests_are_left_out(caplog):
    with canned(answer(1), answer(2), answer(3), refusal(400, "too long")) as server:
        results = loadgen.calibrate(server.url, prompt_tokens=[10, 20, 30], repeats=1)
    assert results.t2ft_scatter_data.x == [2, 3]
    assert "1 x HTTP 400: too long" in caplog.text


def test_one_length_is_not_a_line(capsys, tmp_path):
    with canned(answer(), answer(), refusal(400, "too long")) as server:
        done = command(capsys, "calibrate", server.url, "--output", tmp_path / "fit.json")
    assert (done.status, list(tmp_path.iterdir())) == (1, [])
    assert "only one prompt length was measured (23 x HTTP 400: too long)" in done.err


def completion(prompt_tokens):
    body = {"model": "m", "prompt": [1] * prompt_tokens, "max_tokens": 3}
    return tw.parse_request(body, api="completions")


@pytest.mark.parametrize(
    ("fit", "due"),
    [
        (PerformanceModel(40_000, 50, 8_000, 2, 1, 1), [0.09, 0.1, 0.11]),
        (PerformanceModel(40_000, -50, 8_000, 2, 1, 1), [0.01, 0.02]),
    ],
    ids=["rising", "below zero"],
)
def test_the_mock_replays_the_lines_at_the_prompts_length(monkeypatch, fit, due):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    async def play():
        async for _ in MockEngine(calibration=fit).generate(completion(1000)):
            pass

    monkeypatch.setattr(_mock, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(_mock, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(play())
    assert waits == pytest.approx(due)


def test_the_mocks_stats_follow_a_request(monkeypatch):
    def counts():
        now = engine.stats()
        phases = now.request_active_count, now.request_context_count, now.request_generation_count
        return *phases, now.total_context_tokens, now.iteration_counter

    async def play():
        steps = engine.generate(completion(7))
        await anext(steps)
        first = asyncio.ensure_future(anext(steps))
        await asyncio.sleep(0)
        assert counts() == (1, 1, 0, 7, 0)
        await first
        assert counts() == (1, 0, 1, 0, 1)
        await steps.aclose()
        assert counts() == (0, 0, 0, 0, 1)

    async def sleep(seconds):
        await asyncio.sleep(0)

    monkeypatch.setattr(_mock, "asyncio", SimpleNamespace(sleep=sleep))
    engine = MockEngine(ttft_ms=1e9)
    asyncio.run(play())


def test_the_mock_command_serves_a_stored_calibration():
    path = STORED / "calibration-1.json"
    line = [sys.executable, "-m", "tokenwire", "mock", "--port", "0", "--calibration", path]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            report = loadgen.load(process.stdout.readline().split()[-1], requests=2, max_tokens=2)
        finally:
            process.kill()
    assert (report.failures, report.completion_tokens) == ({}, 4)
