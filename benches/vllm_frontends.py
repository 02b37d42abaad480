"""The CPU of vLLM's API process for a request and for a token: stock, with the plugin, and in Rust.

    make bench-vllm ARGS="--streams 256 --tokens 128 --rounds 5"

The first table is that of vllm_agents.py, and `--workloads` chooses the rows of both tables.

Each frontend has a fake engine core, which holds the streams until all are open and then sends a
token for each whenever the frontend is idle. A token's cost is read from the frontend's CPU clock
between those steps. A request's cost is the rest of the round, connecting included. Rounds
alternate between the frontends, and the least of each figure stands.
"""

import argparse
import asyncio
import contextlib
import json
import re
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "vllm"))

from launch import MODEL, cpu_seconds, frontend_of, serve, wait_until_idle

import vllm_agents

FASTOKENS = {"env": {"VLLM_USE_FASTOKENS": "1"}}
FRONTENDS = {
    "stock": {},
    "stock+fastokens": FASTOKENS,
    "plugin": {"plugin": True},
    "plugin+fastokens": {"plugin": True, **FASTOKENS},
    "rust": {"rust": True},
}
HERMES = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
AGENT_FLAGS = (*HERMES, "--max-model-len", str(vllm_agents.CONTEXT), "--served-model-name", MODEL)
SENTENCE = " The river bends twice before it reaches the old mill, where the road turns north."
TOOL = {
    "name": "write_note",
    "parameters": {"type": "object", "properties": {"note": {"type": "string"}}},
}
CALL = '<tool_call>\n{"name": "write_note", "arguments": {"note": "%s"}}\n</tool_call>'
MARKUP_TOKENS = 28
# The server's flags, and for each workload its further request fields. A parser costs stock vLLM
# time even in plain text, so only the call's servers have one.
SETUPS = {
    (): {
        "text": {},
        "top-5": {"logprobs": True, "top_logprobs": 5},
        "top-20": {"logprobs": True, "top_logprobs": 20},
    },
    HERMES: {
        "call": {"tools": [{"type": "function", "function": TOOL}]},
    },
}
WORKLOADS = [*vllm_agents.ROWS, *(name for workloads in SETUPS.values() for name in workloads)]


@dataclass
class Round:
    token: float
    request: float
    frames_per_token: float
    answer: dict


def request_body(fields, prose, streams):
    return {
        "model": MODEL,
        "messages": [{"role": "user", "content": "Describe the way to the mill."}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "vllm_xargs": {"text": CALL % prose if "tools" in fields else prose, "crowd": streams},
        **fields,
    }


def read_answer(stream):
    """What a client makes of a stream. tokenwire's own reader is no judge of its writer."""
    *frames, done, _ = stream.split(b"\n\n")
    assert done == b"data: [DONE]", stream[-500:]
    answer = {"content": "", "name": "", "arguments": "", "logprobs": []}
    for frame in frames:
        chunk = json.loads(frame.removeprefix(b"data: "))
        if usage := chunk.get("usage"):
            answer["usage"] = usage["prompt_tokens"], usage["completion_tokens"]
        for choice in chunk["choices"]:
            answer["content"] += choice["delta"].get("content") or ""
            for call in choice["delta"].get("tool_calls") or ():
                for part in "name", "arguments":
                    answer[part] += call["function"].get(part) or ""
            for entry in (choice.get("logprobs") or {}).get("content") or ():
                row = [entry, *entry["top_logprobs"]]
                answer["logprobs"].append([(spelling(each), each["logprob"]) for each in row])
            if choice.get("finish_reason"):
                answer["finish_reason"] = choice["finish_reason"]
    return answer


def spelling(entry):
    """A token's text. The frontends spell the end token and parts of characters in three ways."""
    token = entry["token"]
    return "" if "\ufffd" in token or token.startswith(("bytes:", "<|")) else token


def agree(ours, theirs):
    """Equal, but for the digits with which a 32-bit float is printed."""
    if isinstance(ours, float):
        return abs(ours - theirs) < 1e-5
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    return ours == theirs


async def fetch_all(url, body, streams):
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector) as session:

        async def fetch():
            async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                assert response.status == 200, await response.text()
                return await response.read()

        return await asyncio.gather(*(fetch() for _ in range(streams)))


def run_round(server, body):
    streams, frontend = body["vllm_xargs"]["crowd"], frontend_of(server.process.pid)
    seen, start = len(server.events()), cpu_seconds(frontend)
    received = asyncio.run(fetch_all(server.url, body, streams))
    wait_until_idle(frontend)
    total = cpu_seconds(frontend) - start

    # The clock is read before each step. The first and last steps hold work for the request.
    steps = [event for event in server.events()[seen:] if event["event"] == "step"]
    assert all(step["rows"] == streams for step in steps), "The streams did not run together."
    token = (steps[-1]["cpu"] - steps[1]["cpu"]) / (streams * (len(steps) - 2))
    frames = sum(stream.count(b"\n\n") for stream in received) / streams
    # A call's markup makes no frames, and the role, the usage and the end make their own.
    least = len(steps) - (MARKUP_TOKENS if "tools" in body else 0)
    assert 0.95 * least <= frames <= len(steps) + 4, f"{frames} frames for {len(steps)} tokens."
    answer = read_answer(received[0])
    assert all(read_answer(stream) == answer for stream in received[1::16])
    return Round(token, total / streams - token * len(steps), frames / len(steps), answer)


def measure(workload, servers, body, prose, rounds):
    results = {name: [] for name in servers}
    for server in servers.values():
        run_round(server, body | {"vllm_xargs": body["vllm_xargs"] | {"crowd": 8}})
    for _ in range(rounds):
        for name, server in servers.items():
            results[name].append(run_round(server, body))

    first = next(iter(results.values()))
    expected, baseline = first[0].answer, min(each.token for each in first)
    assert prose in expected["arguments" if "tools" in body else "content"]
    assert bool(expected["logprobs"]) == ("logprobs" in body)
    for name, runs in results.items():
        for part, value in expected.items():
            assert all(agree(each.answer[part], value) for each in runs), (
                f"{name} differs in {part}: {runs[0].answer[part]!s:.400} against {value!s:.400}"
            )
        tokens = [1e6 * each.token for each in runs]
        print(
            f"{workload:9}{name:9}{min(tokens):10.1f}{max(tokens):10.1f}"
            f"{1e6 * baseline / min(tokens):9.1f}x{1e3 * min(each.request for each in runs):14.2f}"
            f"{min(each.frames_per_token for each in runs):16.2f}",
            flush=True,
        )


def check_no_fallback(server):
    """A plugin that left its requests to vLLM would agree with it all too well."""
    with urllib.request.urlopen(f"{server.url}/metrics") as response:
        lines = response.read().decode().splitlines()
    assert any("tokenwire" in line for line in lines), "The plugin did not load."
    counts = [line for line in lines if re.match(r'tokenwire\S*(fall\S*_total|by="vllm")', line)]
    assert not any(float(line.split()[-1]) for line in counts), counts


@contextlib.contextmanager
def serving(flags, frontends, model=MODEL):
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(
                serve(
                    *flags,
                    "--disable-uvicorn-access-log",
                    model=model,
                    **FRONTENDS[name],
                    wait=False,
                )
            )
            for name in frontends
        }
        for server in servers.values():
            server.wait_until_ready()
        yield servers
        for name, server in servers.items():
            if "plugin" in name:
                check_no_fallback(server)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--frontends", nargs="+", choices=FRONTENDS, default=list(FRONTENDS))
    args = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(MODEL)
    prose = tokenizer.decode(tokenizer.encode(SENTENCE * args.tokens).ids[: args.tokens])

    if rows := [row for row in vllm_agents.ROWS if row in args.workloads]:
        print(vllm_agents.HEADING)
        warmed_up = set()
        with vllm_agents.model() as folder, serving(AGENT_FLAGS, args.frontends, folder) as servers:
            assert "rust" not in servers or "failed to load tok" not in servers["rust"].log()
            for row in rows:
                vllm_agents.measure(row, servers, tokenizer, SENTENCE, args.rounds, warmed_up)

    print(f"\n{'':18}µs a token     worst  speed-up  ms a request  frames a token")
    for flags, workloads in SETUPS.items():
        chosen = [name for name in workloads if name in args.workloads]
        if not chosen:
            continue
        with serving(
            flags, [name for name in args.frontends if "fastokens" not in name]
        ) as servers:
            for name in chosen:
                body = request_body(workloads[name], prose, args.streams)
                measure(name, servers, body, prose, args.rounds)


if __name__ == "__main__":
    main()
