"""Whether `tokenwire calibrate` recovers a mock's timing, and how fast the client can read.

    python benches/calibration.py [--only recovery|ceiling]

Servers run in processes of their own. The exit status is 1 if a check fails.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvloop

import tokenwire as tw
from tokenwire import loadgen
from tokenwire.protocol import CalibrationResults, PerformanceModel, ScatterData
from tokenwire.testing._serve import listen

COMMAND = [sys.executable, "-m", "tokenwire"]
TOLERANCE = 0.1
SLOPED = PerformanceModel(40_000, 50, 8_000, 1.5, 1, 1)
STREAMS = 256
ROUNDS = 3
# Tokens a stream. Paced streams get a chunk a write, as from a model; flooded ones all at once.
PACES = {"paced": 400, "flooded": 2000}
STEP_SECONDS = 0.01

failed = []


def check(passed, line):
    print(f"  {line}{'' if passed else '  FAILED'}")
    if not passed:
        failed.append(line)


def check_close(name, found, wanted):
    error = found / wanted - 1
    check(abs(error) <= TOLERANCE, f"{name}: {found:,.3f} for {wanted:,g} ({error:+.1%})")


@contextmanager
def mock(*options):
    line = [*COMMAND, "mock", "--port", "0", *options]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def calibrate(url, folder):
    path, start = folder / "measured.json", time.perf_counter()
    line = [*COMMAND, "calibrate", url, "--api-key", "", "--output", path]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    check(seconds < 60, f"the default sweep took {seconds:.1f} s")
    return CalibrationResults.from_file(path).performance_model


def recovery(folder):
    print("tokenwire mock --ttft-ms 80 --itl-ms 12")
    with mock("--ttft-ms", "80", "--itl-ms", "12") as url:
        fit = calibrate(url, folder)
        report = loadgen.load(url, concurrency=32, requests=64, api_key="")
    check_close("first token, ms", fit.t2ft_intercept / 1000, 80)
    check_close("between tokens, ms", fit.t2tl_intercept / 1000, 12)
    check_close("between tokens at 32 streams, p50 ms", report.itl_ms(50), 12)
    check(not report.client_limited, f"client warning at 32 streams: {report.client_limited}")

    print("tokenwire mock --calibration, with slopes")
    path, no_points = folder / "given.json", ScatterData([], [])
    path.write_bytes(CalibrationResults(0, 0, 1, SLOPED, [], no_points, no_points).to_json())
    with mock("--calibration", path) as url:
        fit = calibrate(url, folder)
    for name in ("t2ft_intercept", "t2ft_slope", "t2tl_intercept", "t2tl_slope"):
        check_close(f"{name}, µs", getattr(fit, name), getattr(SLOPED, name))
    print(f"  R²: {fit.t2ft_fit_r2:.4f} and {fit.t2tl_fit_r2:.4f}")


def http_chunks(tokens):
    stop = tw.StopConditions(max_tokens=tokens)
    generator = tw.DeltaGenerator("m", stop=stop, prompt_tokens=1, include_usage=True)
    frames = [*(generator.text(" word") for _ in range(tokens)), generator.close()]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
    chunks = [b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames]
    return [head + b"\r\n", *chunks[:-1], chunks[-1] + b"0\r\n\r\n"]


def run_server(listener):
    """Sends ready-made bytes, to leave the client as the slower side."""
    answers = {pace: http_chunks(tokens) for pace, tokens in PACES.items()}
    answers["flooded"] = [b"".join(answers["flooded"])]
    streams = {}

    async def respond(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"(?i)content-length: (\d+)", head):
            body = json.loads(await reader.readexactly(int(length[1])))
            streams[writer] = iter(answers[body["model"]])
        else:
            writer.write(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n")
            writer.close()

    async def step_for_ever():
        await asyncio.start_server(respond, sock=listener, backlog=4096)
        while True:
            due = time.monotonic() + STEP_SECONDS
            for writer, chunks in list(streams.items()):
                if (chunk := next(chunks, None)) and not writer.is_closing():
                    writer.write(chunk)
                else:
                    del streams[writer]
                    writer.close()
            await asyncio.sleep(due - time.monotonic())

    uvloop.run(step_for_ever())


def read_with_load(url, pace):
    options = {"concurrency": STREAMS, "requests": STREAMS, "max_tokens": PACES[pace]}
    report = loadgen.load(url, model=pace, api_key="", **options)
    return report.completion_tokens, report.client_limited


def read_with_httpx(url, pace):
    """The other candidate for a client, with the aggregator but none of the bookkeeping."""

    async def one(client):
        aggregator = tw.DeltaAggregator()
        async with client.stream("POST", url, json={"model": pace}) as response:
            async for data in response.aiter_raw():
                aggregator.deltas(data)
        return aggregator.finish().usage.completion_tokens

    async def all_streams():
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(limits=limits, timeout=60, trust_env=False) as client:
            return sum(await asyncio.gather(*(one(client) for _ in range(STREAMS))))

    return uvloop.run(all_streams()), None


def compare_clients(url, pace):
    print(f"{STREAMS} {pace} streams: chunks a second of client CPU, median of {ROUNDS} rounds")
    for name, read in (("tokenwire load", read_with_load), ("httpx", read_with_httpx)):
        rates, counts, warnings = [], set(), []
        for _ in range(ROUNDS):
            start = time.process_time()
            chunks, warned = read(url, pace)
            rates.append(chunks / (time.process_time() - start))
            counts.add(chunks)
            warnings.append(warned)
        check(counts == {STREAMS * PACES[pace]}, f"{name}: {statistics.median(rates):,.0f}")
        if read is read_with_load:
            line = f"  warned of the client's limit in {sum(warnings)} of {ROUNDS} rounds"
            check(all(warnings) or pace == "paced", line)


def ceiling():
    logging.getLogger("tokenwire.loadgen").setLevel(logging.ERROR)
    listener, url = listen("127.0.0.1", 0)
    context = multiprocessing.get_context("spawn")
    server = context.Process(target=run_server, args=(listener,), daemon=True)
    server.start()
    try:
        for pace in PACES:
            compare_clients(url, pace)
    finally:
        server.kill()
        server.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("recovery", "ceiling"))
    only = parser.parse_args().only
    if only != "ceiling":
        with tempfile.TemporaryDirectory() as folder:
            recovery(Path(folder))
    if only != "recovery":
        ceiling()
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
