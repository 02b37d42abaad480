"""What each kind of engine item costs in `create_app`: CPU a token, with no server or socket.

    python benches/engine_items.py

The figure includes making the item. Kinds take turns, each keeps its best round, and every answer
is checked.
"""

import asyncio
import json
import time

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.protocol import BackendOutput

WORDS = [f" word{number}" for number in range(97)]
IDS = [position % len(WORDS) for position in range(5000)]
ROUNDS = 60


class Bare:
    async def generate(self, request):
        for token in IDS:
            yield token


class Listed:
    async def generate(self, request):
        for token in IDS:
            yield [token]


class Wrapped:
    async def generate(self, request):
        for token in IDS:
            yield BackendOutput([token])


async def nanoseconds_a_token(app, stream):
    messages, parts, inbox = [{"role": "user", "content": "Go on."}], [], asyncio.Queue()
    body = {"model": "m", "messages": messages, "stream": stream, "max_tokens": len(IDS)}
    inbox.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})

    async def send(message):
        parts.append(message.get("body", b""))

    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
    start = time.process_time_ns()
    await app(scope, inbox.get, send)
    spent = time.process_time_ns() - start
    [choice] = tw.aggregate(b"".join(parts)).choices
    if choice.message.content != "".join(WORDS[token] for token in IDS):
        raise SystemExit(f"a wrong answer: {choice}")
    return spent / len(IDS)


async def main():
    vocabulary = tw.Vocabulary.from_bytes([word.encode() for word in WORDS])
    engines = {"an id": Bare(), "a list of one id": Listed(), "BackendOutput": Wrapped()}
    apps = [create_app(engine, model="m", vocabulary=vocabulary) for engine in engines.values()]
    for stream in (True, False):
        rounds = [[await nanoseconds_a_token(app, stream) for app in apps] for _ in range(ROUNDS)]
        for name, times in zip(engines, zip(*rounds, strict=True), strict=True):
            print(f"{'streamed' if stream else 'not streamed'}, {name}: {min(times):.0f} ns")


if __name__ == "__main__":
    asyncio.run(main())
