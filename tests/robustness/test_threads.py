import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tokenwire as tw
from support import DONE, RECORDINGS, chunk, frame, generator

THREADS = 8


def in_threads(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def test_importing_leaves_the_gil_off():
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("this Python is not free-threaded")
    assert not sys._is_gil_enabled()


def test_threads_share_a_vocabulary():
    words = [f" w{number}" for number in range(5000)]
    vocabulary = tw.Vocabulary.from_bytes([word.encode() for word in words])

    def round_trip(number):
        ids = range(number, 5000, THREADS)
        output = tw.OutputOptions(0) if number % 2 else None
        writer = tw.DeltaGenerator("m", vocabulary=vocabulary, output=output)
        frames = [writer.step(id, logprobs=-1.0) if output else writer.step(id) for id in ids]
        frames += [writer.step([], finish_reason="stop"), writer.close()]
        return tw.aggregate(frames).choices[0].message.content

    assert in_threads(round_trip) == ["".join(words[n::THREADS]) for n in range(THREADS)]


def test_threads_share_results_and_logits():
    body = (RECORDINGS / "vllm/chat-logprobs.sse").read_bytes()
    logits = np.random.default_rng(0).normal(size=100_000)

    def look(logprobs):
        best = tw.top_logprobs(logits, 5)[0].tolist()
        return logprobs.content, logprobs.values.tolist(), tw.aggregate(body).to_dict(), best

    shared, alone = (tw.aggregate(body).choices[0].logprobs for _ in range(2))
    assert in_threads(lambda _: look(shared)) == [look(alone)] * THREADS


def test_an_overlapping_call_raises_and_changes_nothing():
    writer, inside, leave = generator(["a", "b"]), threading.Event(), threading.Event()

    class SlowIndex:
        def __index__(self):
            inside.set()
            leave.wait(60)
            return 0

    frames = [writer.step(0)]
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(writer.step, 0, index=SlowIndex(), finish_reason="stop")
        inside.wait(60)
        try:
            for call in (
                lambda: writer.step(1),
                writer.close,
                lambda: tw.step_batch([writer], [1]),
            ):
                with pytest.raises(RuntimeError):
                    call()
        finally:
            leave.set()
    assert tw.aggregate([*frames, slow.result()]).choices[0].message.content == "aa"


def test_racing_feeds_are_each_taken_whole_or_refused():
    aggregator = tw.DeltaAggregator()
    # The larger read lets go of the GIL.
    reads = [frame(chunk({"content": "x" * size})) for size in (1, 1 << 20)]

    def feed(number):
        taken = 0
        for _ in range(5 if number % 2 else 5000):
            try:
                aggregator.feed(reads[number % 2])
            except RuntimeError:
                continue
            taken += (1 << 20) if number % 2 else 1
        return taken

    taken = sum(in_threads(feed))
    aggregator.feed(DONE)
    assert len(aggregator.finish().choices[0].message.content) == taken
