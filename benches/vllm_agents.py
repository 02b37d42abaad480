"""The CPU of vLLM's API process for a whole request of an agent. vllm_frontends.py runs this.

Each stream is a conversation with 20 tools and a text of its own. Its first turn is new to the
server, and each later one adds a call and its result. The answer is a sentence and a call.
"""

import asyncio
import contextlib
import json
import random
import statistics
import tempfile
from pathlib import Path

import aiohttp
from huggingface_hub import hf_hub_download
from launch import MODEL, TEMPLATE, cpu_seconds, frontend_of, wait_until_idle

STREAMS, TOOL_COUNT, ANSWER_TOKENS, RESULT_TOKENS = 8, 20, 200, 400
CONTEXT = 1 << 17
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATHS = {"chat": "chat/completions", "messages": "messages", "responses": "responses"}
# The prompt's tokens, the API, and the request's further fields.
ROWS = {
    "2k": (2_000, "chat", {}),
    "20k": (20_000, "chat", {}),
    "20k-one-call": (20_000, "chat", {"parallel_tool_calls": False}),
    "20k-messages": (20_000, "messages", {}),
    "20k-responses": (20_000, "responses", {}),
    "100k": (100_000, "chat", {}),
}
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {"name": f"tool_{at}", "description": "Reads a file.", "parameters": PARAMETERS}
    for at in range(TOOL_COUNT)
]
TOOLS_TOKENS = 1_300
SYSTEM, TASK, REMARK = (
    "You are a careful programmer.",
    "Find the fault.",
    "I will read the next file.",
)
CALL = '\n<tool_call>\n{"name": "tool_0", "arguments": {"path": "%s"}}\n</tool_call>'


@contextlib.contextmanager
def model():
    """A folder with the model's settings, but a long context and a template that shows tools."""
    files = {
        name: json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    }
    files["config"]["max_position_embeddings"] = CONTEXT
    files["tokenizer_config"] |= {
        "chat_template": TEMPLATE.read_text(),
        "model_max_length": CONTEXT,
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    # The Rust frontend's fast tokenizer cannot split words as the model does. This is Qwen's way.
    split = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated", "invert": False}
    as_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    files["tokenizer"]["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, as_bytes]}
    with tempfile.TemporaryDirectory() as folder:
        for name, settings in files.items():
            Path(folder, f"{name}.json").write_text(json.dumps(settings))
        yield folder


class Conversations:
    """The turns of each stream. The results are lines of this project's source, shuffled."""

    def __init__(self, tokenizer, tokens, seed):
        files = sorted((Path(__file__).parents[1] / "python").rglob("*.py"))
        self.lines = [line for file in files for line in file.read_text().splitlines()]
        self.tokenizer, self.random = tokenizer, random.Random(seed)
        # A short conversation has short results, so that it stays near its size as it grows.
        self.result_tokens = min(RESULT_TOKENS, tokens // 40)
        self.results = [[] for _ in range(STREAMS)]
        for _ in range((tokens - TOOLS_TOKENS) // (self.result_tokens + 55) - 2):
            self.grow()

    def grow(self):
        for results in self.results:
            text = "\n".join(self.random.choices(self.lines, k=self.result_tokens // 4))
            ids = self.tokenizer.encode(text).ids[: self.result_tokens]
            results.append((f"{self.random.getrandbits(32):08x}", self.tokenizer.decode(ids)))


def chat_body(results):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
    for id, text in results:
        call = {
            "id": id,
            "type": "function",
            "function": {"name": "tool_1", "arguments": json.dumps({"path": id})},
        }
        messages += [
            {"role": "assistant", "content": REMARK, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": text},
        ]
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    return {"messages": messages, "tools": tools, "stream_options": {"include_usage": True}}


def messages_body(results):
    messages = [{"role": "user", "content": TASK}]
    for id, text in results:
        call = {"type": "tool_use", "id": id, "name": "tool_1", "input": {"path": id}}
        messages += [
            {"role": "assistant", "content": [{"type": "text", "text": REMARK}, call]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": id, "content": text}],
            },
        ]
    tools = [
        {"name": it["name"], "description": it["description"], "input_schema": PARAMETERS}
        for it in TOOLS
    ]
    return {"system": SYSTEM, "messages": messages, "tools": tools, "max_tokens": 1000}


def responses_body(results):
    items = [{"role": "user", "content": TASK}]
    for id, text in results:
        items += [
            {"role": "assistant", "content": REMARK},
            {
                "type": "function_call",
                "call_id": id,
                "name": "tool_1",
                "arguments": json.dumps({"path": id}),
            },
            {"type": "function_call_output", "call_id": id, "output": text},
        ]
    return {
        "instructions": SYSTEM,
        "input": items,
        "tools": [{"type": "function", **it} for it in TOOLS],
    }


BODIES = {"chat": chat_body, "messages": messages_body, "responses": responses_body}


def said(stream):
    """The text and the arguments of a stream of any of the APIs, end to end."""
    pieces = []
    for line in stream.decode().splitlines():
        event = json.loads(line[6:]) if line.startswith("data: {") else {}
        for delta in [event.get("delta"), *(it["delta"] for it in event.get("choices", ()))]:
            if isinstance(delta, dict):
                pieces += [delta.get(key) for key in ("content", "text", "partial_json")]
                pieces += [it["function"].get("arguments") for it in delta.get("tool_calls") or ()]
            else:
                pieces.append(delta)
    return "".join(filter(None, pieces))


async def post_all(url, bodies):
    async with aiohttp.ClientSession(headers={"content-type": "application/json"}) as session:

        async def post(body):
            async with session.post(url, data=body) as response:
                assert response.status == 200, await response.text()
                return await response.read()

        return await asyncio.gather(*map(post, bodies))


def run_turn(server, api, bodies, expected):
    """The milliseconds of CPU for a request, and the size and hash of each prompt."""
    frontend = frontend_of(server.process.pid)
    seen, start = len(server.events()), cpu_seconds(frontend)
    received = asyncio.run(post_all(f"{server.url}/v1/{PATHS[api]}", bodies))
    wait_until_idle(frontend)
    cost = 1e3 * (cpu_seconds(frontend) - start) / len(bodies)
    for stream in received:
        # The frontends differ in the white space around a call and within its JSON.
        assert "".join(said(stream).split()) == "".join(expected.split()), stream[-2000:]
    given = [event["given"] for event in server.events()[seen:] if event["event"] == "add"]
    return cost, sorted((it["prompt_tokens"], it["prompt"]) for it in given)


def measure(row, servers, tokenizer, prose, turns, warmed_up):
    """Prints a row: for each frontend, the median of the later turns and the cost of the first."""
    tokens, api, fields = ROWS[row]
    # vLLM 0.32's Rust frontend has only chat.
    servers = {name: it for name, it in servers.items() if name != "rust" or api == "chat"}
    words = tokenizer.encode(prose * ANSWER_TOKENS).ids
    text, path = (tokenizer.decode(words[:count]) for count in (84, 85))
    script = {"text": text + CALL % path, "crowd": STREAMS}
    expected = text + json.dumps({"path": path})

    def run(conversations):
        common = {"model": MODEL, "stream": True, "vllm_xargs": script, **fields}
        bodies = [json.dumps(BODIES[api](it) | common).encode() for it in conversations.results]
        results = {name: run_turn(it, api, bodies, expected) for name, it in servers.items()}
        # The Rust frontend writes the tools' JSON in its own way.
        prompts = [prompts for name, (_, prompts) in results.items() if name != "rust"]
        assert all(it == prompts[0] for it in prompts), "The prompts differ."
        conversations.grow()
        return results

    if api not in warmed_up:
        run(Conversations(tokenizer, 2_000, f"warming up for {row}"))
        warmed_up.add(api)
    conversations = Conversations(tokenizer, tokens, row)
    first, *later = (run(conversations) for _ in range(1 + turns))
    costs = {name: statistics.median(turn[name][0] for turn in later) for name in servers}
    for name, cost in costs.items():
        size = statistics.mean(size for turn in later for size, _ in turn[name][1])
        worst = max(turn[name][0] for turn in later)
        print(
            f"{row:15}{name:18}{size:8.0f}{cost:14.1f}{worst:8.1f}"
            f"{next(iter(costs.values())) / cost:9.1f}x{first[name][0]:12.1f}",
            flush=True,
        )


HEADING = f"{'':33}  prompt  ms a request   worst  speed-up  first turn"
