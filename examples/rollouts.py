"""Collects rollouts concurrently from a mock SGLang server, and stacks them as arrays.

    python examples/rollouts.py

For a real server, pass its URL to `collect`. This needs httpx and the `serve` extra.
"""

import asyncio

import httpx
import numpy as np

import tokenwire as tw
from tokenwire.testing import MockEngine, serve

PROMPTS = ["What is 2 + 2?", "Name a prime number.", "Why is the sky blue?"]
SAMPLES_PER_PROMPT = 4


async def rollout(client: httpx.AsyncClient, prompt: str, seed: int) -> tw.DeltaAggregator:
    """Streams one answer into an aggregator, which keeps only what is new in each frame."""
    request = {
        "text": prompt,
        "stream": True,
        "return_logprob": True,
        "logprob_start_len": 0,
        "sampling_params": {"max_new_tokens": 24, "stop": ["."], "sampling_seed": seed},
    }
    aggregator = tw.DeltaAggregator(api="sglang")
    async with client.stream("POST", "/generate", json=request) as response:
        async for data in response.aiter_bytes():
            aggregator.feed(data)
    return aggregator


async def collect(url: str) -> tw.RolloutBatch:
    """The rows are in the order of the requests, whichever finishes first."""
    async with httpx.AsyncClient(base_url=url, timeout=60) as client:
        seeds = range(SAMPLES_PER_PROMPT)
        requests = [rollout(client, prompt, seed) for prompt in PROMPTS for seed in seeds]
        return tw.stack_rollouts(await asyncio.gather(*requests))


def main() -> None:
    with serve(MockEngine(itl_ms=1)) as url:
        batch = asyncio.run(collect(url))
    mask = np.arange(batch.token_ids.shape[1]) < batch.lengths[:, None]
    print(f"{len(batch)} rollouts of up to {batch.token_ids.shape[1]} tokens")
    print("lengths:", *batch.lengths)
    print("finish reasons:", *batch.finish_reasons)
    print(f"mean logprob: {batch.logprobs[mask].mean():.3f}")


if __name__ == "__main__":
    main()
