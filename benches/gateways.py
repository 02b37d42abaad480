"""`tokenwire serve` against a bare pipe, Switchyard and LiteLLM, in process CPU. Needs Linux.

    python benches/gateways.py [--peers VENV] [--rounds 9] [--hold 5000]

A Responses client stands before a chat upstream, both in this process. The upstream sends an event
only when the client has the one before, so that nobody gains by batching. The pipe runs on the same
uvicorn and aiohttp as tokenwire, and reads none of the bytes. Every answer is checked.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp
import uvicorn
import uvloop
from aiohttp import web

import tokenwire as tw
from tokenwire.loadgen._open_files import allow_open_files
from tokenwire.testing._serve import BACKLOG, listen

STREAMS = 32
# LiteLLM does not start without a key. The others ignore it.
KEY = f"sk-{secrets.token_hex(32)}"
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "theirs"}
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
SWITCHYARD = """
schema_version = 1
[llm_clients.upstream]
format = "openai_chat"
base_url = "{url}/v1"
[targets.only]
id = "theirs"
llm_client = "upstream"
[routes.m]
id = "m"
type = "passthrough"
target = "only"
"""
RUN_SWITCHYARD = """
import signal, sys, switchyard_rust.server
server = switchyard_rust.server.Server(sys.argv[1], int(sys.argv[2]))
signal.pause()
"""


def event(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    chunk = HEAD | {"object": "chat.completion.chunk", "choices": choices} | more
    return tw.encode_sse(json.dumps(chunk, separators=(",", ":")))


WORDS = [f" w{number}." for number in range(200)]
ROLE = event({"role": "assistant", "content": ""})
EVENTS = [event({"content": word}) for word in WORDS]
END = event({}, "stop") + event(usage=USAGE) + b"data: [DONE]\n\n"
WHOLE = tw.aggregate(ROLE + EVENTS[0] + END).to_json()


def conversation(turns):
    """An agent's tools and history. 60 turns make 100 kB."""
    schema = {
        "type": "object",
        "properties": {"path": {"type": "string", "description": "A file."}},
    }
    tool = {"type": "function", "description": "Reads a file. " * 20, "parameters": schema}
    items = [{"role": "user", "content": "Fix the bug."}]
    for turn in range(turns):
        call = {"call_id": f"call_{turn}"}
        items += [
            call | {"type": "function_call", "name": "tool0", "arguments": '{"path": "a.py"}'},
            call | {"type": "function_call_output", "output": '    print("a line", x)\n' * 52},
        ]
    tools = [tool | {"name": f"tool{number}"} for number in range(20)]
    return {"input": items} | ({"tools": tools} if turns else {})


def pipe(url, port):
    sessions = []

    async def app(scope, receive, send):
        if not sessions:
            sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        async with sessions[0].post(f"{url}/v1/chat/completions", data=body) as response:
            await send({"type": "http.response.start", "status": response.status})
            async for data in response.content.iter_any():
                await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body"})

    uvicorn.run(app, port=int(port), lifespan="off", log_level="error", timeout_keep_alive=75)


class Race:
    """The upstream and the clients. A request's `instructions` tell the upstream whose it is."""

    def __init__(self, session):
        self.session, self.open, self.numbers = session, {}, itertools.count()

    async def upstream(self, request):
        if request.method != "POST":
            return web.Response(status=404)
        body = await request.read()
        words, stream, turn = self.open[int(re.search(rb"client (\d+)", body)[1])]
        if not stream:
            return web.Response(body=WHOLE, content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for position in range(words):
            await response.write(EVENTS[position] if position else ROLE + EVENTS[0])
            await turn.acquire()
        await response.write_eof(END)
        return response

    async def ask(self, url, fields, words, stream=True, midway=None):
        number, turn = next(self.numbers), asyncio.Semaphore(0)
        self.open[number] = words, stream, turn
        head = {"model": "m", "stream": stream, "instructions": f"client {number}"}
        body, answer = json.dumps(head)[:-1] + ", " + fields[1:], bytearray()
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        async with self.session.post(f"{url}/v1/responses", data=body, headers=headers) as response:
            assert response.status == 200, await response.text()
            for word in WORDS[:words]:
                start = len(answer)
                while answer.find(word.encode(), start) < 0:
                    data = await response.content.readany()
                    assert data, answer
                    answer += data
                if midway:
                    await midway()
                    midway = None
                turn.release()
            answer += await response.content.read()
        del self.open[number]
        assert tw.aggregate(answer).choices[0].message.content == "".join(WORDS[:words])

    async def cpu(self, contender, fields, words, stream, requests):
        """The contender's seconds for each request."""
        url, pid = contender

        async def client():
            for _ in range(requests):
                await self.ask(url, fields, words, stream)

        before = cpu_seconds(pid)
        await asyncio.gather(*(client() for _ in range(STREAMS)))
        return (cpu_seconds(pid) - before) / STREAMS / requests

    async def round(self, contender, requests):
        small, large = (json.dumps(conversation(turns)) for turns in (0, 60))
        short = await self.cpu(contender, small, 1, True, requests)
        long = await self.cpu(contender, small, len(WORDS), True, 1)
        return {
            "An event": (long - short) / (len(WORDS) - 1),
            "A small request": short,
            "The same, not streamed": await self.cpu(contender, small, 1, False, requests),
            f"A request of {len(large) // 1000} kB": await self.cpu(
                contender, large, 1, True, requests
            ),
        }

    async def hold(self, contender, streams, log):
        (url, pid), before = contender, len(log.read_bytes().splitlines())
        small, sizes = json.dumps(conversation(0)), []
        for _ in range(4):
            barrier = asyncio.Barrier(streams + 1)
            asking = asyncio.gather(
                *(self.ask(url, small, 10, True, barrier.wait) for _ in range(streams))
            )
            full = asyncio.create_task(barrier.wait())
            await asyncio.wait([asking, full], return_when=asyncio.FIRST_COMPLETED)
            sizes.append(
                int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            )
            await asking
        lines = [json.loads(line) for line in log.read_bytes().splitlines()[before:]]
        assert [line["error"] for line in lines] == [None] * 4 * streams
        shown = ", ".join(str(size // 1024) for size in sizes)
        print(f"MB with {streams} streams open, by round: {shown}. Bills: {len(lines)}.")


def cpu_seconds(pid):
    """The CPU time of all of a process's threads, from Linux's clock for that process."""
    return time.clock_gettime(~pid << 3 | 2)


def commands(url, folder, peers):
    """Each takes the port as its last word."""
    serve = [sys.executable, "-m", "tokenwire", "serve", "--upstream", url, "--model", "m=theirs"]
    yield "Pipe", [sys.executable, __file__, "--pipe", url]
    yield "tokenwire", [*serve, "--port"]
    yield "With a usage log", [*serve, "--usage-log", folder / "usage", "--port"]
    if peers:
        (folder / "routes.toml").write_text(SWITCHYARD.format(url=url))
        yield "Switchyard", [peers / "bin/python", "-c", RUN_SWITCHYARD, folder / "routes.toml"]
        route = {"model": "hosted_vllm/theirs", "api_base": f"{url}/v1", "api_key": "none"}
        route["use_chat_completions_api"] = True
        config = {"model_list": [{"model_name": "m", "litellm_params": route}]}
        (folder / "litellm.yaml").write_text(json.dumps(config))
        litellm = [peers / "bin/litellm", "--config", folder / "litellm.yaml"]
        yield "LiteLLM", [*litellm, "--host", "127.0.0.1", "--port"]


def start(stack, command, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {"HOME": folder, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY}
    variables |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    log = folder / f"{port}.log"
    with log.open("w") as file:
        process = subprocess.Popen([*command, str(port)], env=variables, stdout=file, stderr=file)
    stack.enter_context(process)
    stack.callback(process.kill)
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}", process.pid
        time.sleep(0.1)
    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")


async def run(options, listener, contenders, folder):
    connector, timeout = (
        aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
        aiohttp.ClientTimeout(600),
    )
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        race = Race(session)
        runner = web.ServerRunner(web.Server(race.upstream))
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        rounds = {name: [] for name in contenders}
        for number in range(options.rounds + 1):
            for name, contender in contenders.items():
                # LiteLLM takes too long for more. Everyone's first round only warms it up.
                if name != "LiteLLM" or number < 2:
                    rounds[name].append(await race.round(contender, 1 if name == "LiteLLM" else 12))
        print("| CPU in µs |", " | ".join(rounds), "| tokenwire's speed against the pipe |")
        for row in rounds["Pipe"][0]:
            times = {name: [it[row] * 1e6 for it in each[1:]] for name, each in rounds.items()}
            cells = [f"{statistics.median(each):,.1f}" for each in times.values()]
            ratios = [a / b for a, b in zip(times["Pipe"], times["tokenwire"], strict=True)]
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print("|", " | ".join([row, *cells, ratio]), "|", flush=True)
        if options.hold:
            await race.hold(contenders["With a usage log"], options.hold, folder / "usage")
        await runner.cleanup()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="an environment with Switchyard and LiteLLM")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--hold", type=int, default=5000, help="streams to hold open at once")
    parser.add_argument("--pipe", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.pipe:
        return pipe(*options.pipe)
    if options.peers and [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the peers would reach a real network; run this with `make bench-serving`")
    allow_open_files()
    listener, url = listen("127.0.0.1", 0)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contenders = {
            name: start(stack, command, folder)
            for name, command in commands(url, folder, options.peers)
        }
        uvloop.run(run(options, listener, contenders, folder))


if __name__ == "__main__":
    main()
