"""Seeded input for the races."""

import json
import random
import string
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
LENGTH = 1000
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STOPS = ["\nUser:", "</answer>", "<|im_start|>", "###"]
DONE = b"data: [DONE]\n\n"

_AWKWARD = ["\n", "\n\n", ' "', '"', " café", " 水", " 🍵", " <", "#", "\\"]


@cache
def _recorded_pieces():
    pieces = []
    for name in ("chat-text", "chat-n3", "chat-logprobs"):
        for line in (ROOT / f"tests/recordings/vllm/{name}.sse").read_bytes().splitlines():
            if line.startswith(b"data: {"):
                pieces += [c["delta"].get("content") for c in json.loads(line[6:])["choices"]]
    return [piece for piece in pieces if piece]


def pieces(count=LENGTH, seed=0):
    """Tokens of a real model's answers, with one in twenty needing escapes or UTF-8."""
    rng = random.Random(seed)
    return [
        rng.choice(_AWKWARD if rng.random() < 0.05 else _recorded_pieces()) for _ in range(count)
    ]


def chat_events(*, padded=False, top=None, count=LENGTH, seed=0):
    """A stream in vLLM's shape, an event an item."""
    rng = random.Random(seed)
    head = {"id": f"chatcmpl-{rng.getrandbits(64):016x}", "object": "chat.completion.chunk"}
    head |= {"created": 1798178018, "model": MODEL}

    def scored(token):
        return {"token": token, "logprob": -rng.expovariate(0.5), "bytes": list(token.encode())}

    def event(delta, logprobs=None, finish=None):
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
        chunk = {**head, "choices": [{**choice, "token_ids": None}]}
        if padded:
            chunk["obfuscation"] = "".join(rng.choices(string.ascii_letters, k=rng.randint(0, 15)))
        return chunk

    def row(piece):
        others = [scored(token) for token in pieces(top, rng.random())]
        return {"content": [{**scored(piece), "top_logprobs": others}]}

    usage = {"prompt_tokens": 37, "total_tokens": count + 37, "completion_tokens": count}
    chunks = [
        event({"role": "assistant", "content": ""}),
        *(event({"content": piece}, top and row(piece)) for piece in pieces(count, seed)),
        event({"content": ""}, finish="length"),
        {**head, "choices": [], "usage": usage},
    ]
    compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
    return [*(f"data: {compact(chunk)}\n\n".encode() for chunk in chunks), DONE]
