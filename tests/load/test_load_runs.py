import asyncio
import pickle
import re
import threading
from itertools import pairwise

import numpy as np
import pytest
from load_support import PATIENCE, answer, canned, command, refusal, reply

from support import chunk, stream
from tokenwire import loadgen
from tokenwire.loadgen import _headroom
from tokenwire.loadgen._headroom import Headroom
from tokenwire.protocol import LoadgenResults
from tokenwire.testing import MockEngine, serve


@pytest.fixture(scope="module")
def url():
    with serve(MockEngine(), model="tiny") as url:
        yield url


@pytest.mark.parametrize(
    ("path", "api"),
    [("", "chat"), ("/v1", "completions"), ("/v1/", "chat"), ("/v1/chat/completions", "chat")],
)
def test_each_request_gets_a_trace(url, path, api):
    report = loadgen.load(url + path, api=api, concurrency=3, requests=7, max_tokens=5)
    assert (report.model, report.failures, report.completion_tokens) == ("tiny", {}, 35)
    assert [len(trace.token_to_token) for trace in report.results.traces] == [4] * 7
    assert report.requests_per_second * report.seconds == pytest.approx(7)
    assert report.tokens_per_second * report.seconds == pytest.approx(35)
    assert pickle.loads(pickle.dumps(report)) == report


def test_prompts_have_the_length_asked_for(url):
    report = loadgen.load(url, api="completions", requests=2, prompt_tokens=300)
    assert [trace.initial_tokens for trace in report.results.traces] == [300, 300]


def test_the_table_is_of_the_file_that_is_written(url, tmp_path, capsys):
    output, plot = tmp_path / "run.json", tmp_path / "run.png"
    done = command(capsys, "load", url, "--requests", 9, "--output", output, "--plot", plot)
    assert done.status == 0
    assert "9 succeeded, 0 failed" in done.out
    traces = LoadgenResults.from_file(output).traces
    delays = [trace.time_to_first_token for trace in traces]
    gaps = [gap for trace in traces for gap in trace.token_to_token]
    for label, values in (("To first token", delays), ("Between tokens", gaps)):
        cells = [f"{value / 1000:,.2f}" for value in np.percentile(values, [50, 90, 99])]
        assert re.search(f"{label}(.*)", done.out)[1].split() == cells
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert sorted(tmp_path.iterdir()) == [output, plot]


def test_with_a_rate_delay_counts_from_when_a_request_was_due():
    # No client keeps this pace, so each request leaves later than it was due.
    with canned(answer()) as server:
        traces = loadgen.load(server.url, rate=1e6, requests=10).results.traces
    assert [b.start.to_ns() - a.start.to_ns() for a, b in pairwise(traces)] == [1000] * 9
    for trace in traces:
        assert trace.time_to_first_token == (trace.complete.to_ns() - trace.start.to_ns()) // 1000


def test_a_rate_does_not_wait_for_answers():
    barrier = threading.Barrier(12, timeout=PATIENCE)

    def when_all_are_open():
        barrier.wait()
        return answer()

    with canned(when_all_are_open) as server:
        assert len(loadgen.load(server.url, rate=1000, requests=12).results.traces) == 12


def test_stats_are_stored_by_iteration(tokenwire_serve):
    url = tokenwire_serve(MockEngine(), api_key="key")
    stats = loadgen.load(url, requests=3, max_tokens=4, api_key="key").results.stats_by_iteration
    assert max(stats) == 12
    assert all(each.iteration_counter == iteration for iteration, each in stats.items())


def test_an_endpoint_without_stats_has_none_stored():
    with canned(answer()) as server:
        assert loadgen.load(server.url, requests=2).results.stats_by_iteration == {}


def test_the_extra_body_adds_replaces_and_removes_fields():
    extra = {"ignore_eos": True, "max_tokens": None, "max_completion_tokens": 2}
    with canned(answer()) as server:
        [trace] = loadgen.load(server.url, model="x", requests=1, extra_body=extra).results.traces
    [body] = server.posts
    del body["messages"]
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    assert body == {"model": "x", "ignore_eos": True, "max_completion_tokens": 2, **streamed}
    assert trace.max_tokens == 2


def test_the_command_warns_when_the_client_was_the_limit(url, monkeypatch, capsys):
    monkeypatch.setattr(Headroom, "shortage", lambda self: "it was busy")
    done = command(capsys, "load", url, "--requests", 2)
    assert done.status == 0
    assert re.search(r"the client, not the server, was the limit.* chunks a second", done.err)
    assert loadgen.load(url, requests=2).client_limited


@pytest.mark.parametrize(("response", "limited"), [(refusal(400), False), (answer(), True)])
def test_a_busy_client_is_the_limit_only_of_successes(response, limited, monkeypatch, caplog):
    monkeypatch.setattr(_headroom, "_FEWEST_SECONDS", 1e-9)
    monkeypatch.setattr(_headroom, "_MOST_BUSY_SHARE", -1)
    with canned(response) as server:
        assert loadgen.load(server.url, requests=2).client_limited == limited
    assert ("was the limit" in caplog.text) == limited


def test_the_command_warns_of_what_it_had_to_guess(capsys):
    no_usage = reply(stream(chunk({"content": "a"}, finish="length")))
    with canned(no_usage, models=reply({"data": [{"id": "a"}, {"id": "b"}]})) as server:
        done = command(capsys, "load", server.url, "--requests", 2)
    assert "2 models; measuring the first, a" in done.err
    assert "2 answers had no usage" in done.err


def test_progress_is_a_bar_on_standard_error(url, capsys):
    loadgen.load(url, requests=3, progress=True)
    assert "0/3" in capsys.readouterr().err


def test_it_runs_inside_an_event_loop(url):
    async def notebook_cell():
        return loadgen.load(url, requests=2)

    assert len(asyncio.run(notebook_cell()).results.traces) == 2


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"concurrency": 2, "rate": 2}, ValueError, "not both"),
        ({"requests": 0}, ValueError, "requests"),
        ({"rate": float("nan")}, ValueError, "rate"),
        ({"max_tokens": 1.5}, TypeError, "max_tokens"),
        ({"api": "responses"}, ValueError, "api"),
        ({"api_key": "a\nb"}, ValueError, "API key"),
        ({"extra_body": {"stream": False}}, ValueError, "stream"),
        ({"plot": "run.txt"}, ValueError, "png"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(options, error, words):
    with canned(answer()) as server, pytest.raises(error, match=words):
        loadgen.load(server.url, **options)
    assert server.gets == server.posts == []
