"""Many streams on one uvicorn worker: server CPU a chunk, and memory over repeated rounds.

    python benches/serving.py [--streams 1000] [--tokens 200] [--rounds 9]

One server process runs both contenders: `create_app`, whose engine yields a token id at a time,
and a bare ASGI app that sends the same frames ready-made. Every answer is checked.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import time
from pathlib import Path

import uvicorn

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.protocol import BackendOutput
from tokenwire.testing._serve import listen

WORDS = [f" word{number}" for number in range(97)]
VOCABULARY = tw.Vocabulary.from_bytes([word.encode() for word in WORDS])
# Seconds between a stream's tokens. Without a pause, writes merge and the loop has nothing to do,
# which is the comparison least kind to the app.
PACES = {"20 ms a token": 0.02, "no pause": 0.0}


def token_ids(seed, count):
    return [(seed + position) % len(WORDS) for position in range(count)]


class Crowd:
    """Holds each stream of a round until all are open, so that they do run at once."""

    def __init__(self, streams):
        self.streams, self.waiting, self.full = streams, 0, asyncio.Event()

    async def join(self):
        full = self.full
        self.waiting += 1
        if self.waiting == self.streams:
            self.waiting, self.full = 0, asyncio.Event()
            full.set()
        await full.wait()


class Engine:
    def __init__(self, crowd, tokens):
        self.crowd = crowd
        self.answers = [token_ids(seed, tokens) for seed in range(len(WORDS))]

    async def generate(self, request):
        pace = request.body["pace"]
        await self.crowd.join()
        for token in self.answers[request.body["seed"]]:
            if pace:
                await asyncio.sleep(pace)
            yield BackendOutput([token])


def bare_app(crowd, tokens):
    def frames(seed):
        stop = tw.StopConditions(max_tokens=tokens)
        generator = tw.DeltaGenerator("m", vocabulary=VOCABULARY, stop=stop)
        return [generator.step(token) for token in token_ids(seed, tokens)], generator.close()

    answers = [frames(seed) for seed in range(len(WORDS))]

    async def app(scope, receive, send):
        body = json.loads((await receive())["body"])
        pace, (chunks, end) = body["pace"], answers[body["seed"]]
        await crowd.join()
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for chunk in chunks:
            if pace:
                await asyncio.sleep(pace)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": end})

    return app


def resident_megabytes():
    if (statm := Path("/proc/self/statm")).exists():
        return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    # macOS gives only the peak, in bytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run_server(listener, streams, tokens):
    crowd = Crowd(streams)
    apps = {
        b"tokenwire": create_app(Engine(crowd, tokens), model="m", vocabulary=VOCABULARY),
        b"bare": bare_app(crowd, tokens),
    }

    async def dispatch(scope, receive, send):
        if app := apps.get(scope["query_string"]):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 200})
        usage = json.dumps([time.process_time(), resident_megabytes()])
        await send({"type": "http.response.body", "body": usage.encode()})

    config = uvicorn.Config(dispatch, lifespan="off", log_level="warning", backlog=4096)
    uvicorn.Server(config).run([listener])


async def fetch(port, contender, body):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    data = json.dumps(body).encode()
    head = f"POST /v1/chat/completions?{contender} HTTP/1.1\r\nhost: bench\r\nconnection: close\r\n"
    writer.write(f"{head}content-length: {len(data)}\r\n\r\n".encode() + data)
    reply = await reader.read()
    writer.close()
    pieces, position = [], reply.index(b"\r\n\r\n") + 4
    while size := int(reply[position : (start := reply.index(b"\n", position) + 1)], 16):
        pieces.append(reply[start : start + size])
        position = start + size + 2
    return b"".join(pieces)


async def one_round(port, contender, pace, streams, tokens):
    """Server CPU a chunk in microseconds, and the server's memory afterwards."""

    async def one_stream(seed):
        messages = [{"role": "user", "content": "Go on."}]
        body = {"model": "m", "messages": messages, "stream": True, "max_tokens": tokens}
        answer = await fetch(port, contender, body | {"seed": seed, "pace": pace})
        [choice] = tw.aggregate(answer).choices
        expected = "".join(WORDS[token] for token in token_ids(seed, tokens))
        if (choice.message.content, choice.finish_reason) != (expected, "length"):
            raise SystemExit(f"{contender} gave a wrong answer: {choice}")

    before, _ = json.loads(await fetch(port, "usage", {}))
    async with asyncio.timeout(600):
        await asyncio.gather(*(one_stream(number % len(WORDS)) for number in range(streams)))
    after, memory = json.loads(await fetch(port, "usage", {}))
    return (after - before) / (streams * tokens) * 1e6, memory


async def measure(port, streams, tokens, rounds):
    print(f"{streams} streams at once, {tokens} tokens each; the median of {rounds} rounds")
    for name, pace in PACES.items():
        results = {"bare": [], "tokenwire": []}
        for _ in range(rounds):
            for contender, figures in results.items():
                figures.append(await one_round(port, contender, pace, streams, tokens))
        # The machine's speed drifts, so each round is compared with its neighbour.
        pairs = [(bare, ours) for (bare, _), (ours, _) in zip(*results.values(), strict=True)]
        pairs.sort(key=lambda pair: pair[1] / pair[0])
        (bare, ours), ratios = pairs[rounds // 2], [ours / bare for bare, ours in pairs]
        memory = " ".join(f"{megabytes:.0f}" for _, megabytes in results["tokenwire"])
        print(f"{name}: bare {bare:.2f} µs a chunk, tokenwire {ours:.2f} µs, {ours / bare:.2f}x")
        print(f"  the rounds' ratios run from {ratios[0]:.2f} to {ratios[-1]:.2f}")
        print(f"  server memory after each round, MB: {memory}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for option, default in (("--streams", 1000), ("--tokens", 200), ("--rounds", 9)):
        parser.add_argument(option, type=int, default=default)
    arguments = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, arguments.streams + 256), hard))
    listener, _ = listen("127.0.0.1", 0)
    server = multiprocessing.get_context("spawn").Process(
        target=run_server, args=(listener, arguments.streams, arguments.tokens), daemon=True
    )
    server.start()
    try:
        asyncio.run(measure(listener.getsockname()[1], **vars(arguments)))
    finally:
        server.kill()
        server.join()


if __name__ == "__main__":
    main()
