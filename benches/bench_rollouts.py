"""From answers to padded arrays. Run as a script, this prints the peak memory of a large batch."""

import json
import random
import resource
import sys

import msgspec
import numpy as np

import tokenwire as tw
from race import OURS, Contender, Race

MSGSPEC = "msgspec and numpy"
WORDS = [" the", " of", " answer", ",", ".", "\n", " is", "ing", " 42", " therefore", " é", "\\"]


def tokens(count, seed):
    """Ids, texts, and logprobs that were float32 on the server, as they are in vLLM."""
    rng = random.Random(seed)
    return [
        (rng.randrange(150_000), rng.choice(WORDS), float(np.float32(-rng.expovariate(1))))
        for _ in range(count)
    ]


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def vllm_body(api, generated, prompt_length):
    """The answer to a request with `return_token_ids`, logprobs and `prompt_logprobs=0`."""
    output, prompt = tokens(generated, 0), tokens(prompt_length, 1)
    text = "".join(word for _, word, _ in output)
    maps = [{id: {"logprob": p, "rank": 3, "decoded_token": word}} for id, word, p in prompt[1:]]
    of_prompt = {"prompt_logprobs": [None, *maps], "prompt_token_ids": [id for id, _, _ in prompt]}
    ending = {"finish_reason": "stop", "stop_reason": None, "token_ids": [t[0] for t in output]}
    head = {"id": "c", "created": 1, "model": "m"}
    if api == "chat":
        content = [
            {"token": word, "logprob": p, "bytes": list(word.encode()), "top_logprobs": []}
            for _, word, p in output
        ]
        choice = {
            "message": {"role": "assistant", "content": text},
            "logprobs": {"content": content},
        }
        choices = [{"index": 0, **choice, **ending}]
        return compact({**head, "object": "chat.completion", "choices": choices, **of_prompt})
    logprobs = {
        "text_offset": np.cumsum([0, *(len(word) for _, word, _ in output[:-1])]).tolist(),
        "token_logprobs": [p for _, _, p in output],
        "tokens": [word for _, word, _ in output],
        "top_logprobs": [{word: p} for _, word, p in output],
    }
    choice = {"index": 0, "text": text, "logprobs": logprobs, **ending, **of_prompt}
    return compact({**head, "object": "text_completion", "choices": [choice]})


def sglang_frame(output, prompt, finish):
    meta_info = {
        "id": "r",
        "finish_reason": finish,
        "prompt_tokens": len(prompt),
        "weight_version": "7",
        "input_token_logprobs": [
            [p if at else None, id, None] for at, (id, _, p) in enumerate(prompt)
        ],
        "output_token_logprobs": [[p, id, None] for id, _, p in output],
        "completion_tokens": len(output),
    }
    text = "".join(word for _, word, _ in output)
    return compact({"text": text, "output_ids": [t[0] for t in output], "meta_info": meta_info})


# The peer declares only the fields that it needs, so msgspec skips the others.
class Entry(msgspec.Struct, gc=False):
    logprob: float


class Logprobs(msgspec.Struct):
    content: list[Entry] | None = None
    token_logprobs: list[float] | None = None


class WithPrompt(msgspec.Struct, kw_only=True):
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: list[dict[int, Entry] | None] | None = None


class Choice(WithPrompt):
    token_ids: list[int]
    logprobs: Logprobs
    finish_reason: str


class Body(WithPrompt):
    choices: list[Choice]


class MetaInfo(msgspec.Struct):
    finish_reason: dict | None
    input_token_logprobs: list[tuple[float | None, int, None]]
    output_token_logprobs: list[tuple[float, int, None]]


class Frame(msgspec.Struct):
    output_ids: list[int]
    meta_info: MetaInfo


BODY, FRAME = msgspec.json.Decoder(Body), msgspec.json.Decoder(Frame)


def arrays(ids, logprobs, prompt_ids, prompt_logprobs):
    columns = [ids, logprobs, prompt_ids, prompt_logprobs]
    types = [np.int64, np.float32] * 2
    return [np.fromiter(c, dtype, len(c))[None] for c, dtype in zip(columns, types, strict=True)]


def peer_vllm(data):
    body = BODY.decode(data)
    [choice] = body.choices
    prompt = body if body.prompt_token_ids else choice
    values = choice.logprobs.token_logprobs or [entry.logprob for entry in choice.logprobs.content]
    pairs = zip(prompt.prompt_logprobs, prompt.prompt_token_ids, strict=True)
    scored = [row[id].logprob if row else np.nan for row, id in pairs]
    return arrays(choice.token_ids, values, prompt.prompt_token_ids, scored)


def peer_sglang(data):
    frame = FRAME.decode(data)
    prompt = frame.meta_info.input_token_logprobs
    values = [entry[0] for entry in frame.meta_info.output_token_logprobs]
    scored = [np.nan if entry[0] is None else entry[0] for entry in prompt]
    return arrays(frame.output_ids, values, [entry[1] for entry in prompt], scored)


def race(title, units, unit, ours, peer):
    def of_batch(batch):
        columns = [batch.token_ids, batch.logprobs, batch.prompt_token_ids, batch.prompt_logprobs]
        return of_arrays(columns)

    def of_arrays(columns):
        return [(array.shape, array.tobytes()) for array in columns]

    contenders = {OURS: Contender(ours, of_batch), MSGSPEC: Contender(peer, of_arrays)}
    return Race(f"rollouts: {title}", units, unit, contenders)


def vllm(api, generated, prompt_length):
    def build():
        body = vllm_body(api, generated, prompt_length)
        title = f"vLLM {api} body, {generated:,} tokens after {prompt_length:,}"
        units = generated + prompt_length
        return race(
            title, units, "token", lambda: tw.stack_rollouts([body]), lambda: peer_vllm(body)
        )

    build.__name__ = f"{api}_{generated}_{prompt_length}"
    return build


def sglang_body():
    body = sglang_frame(tokens(8000, 0), tokens(1000, 1), {"type": "length"})
    title = "SGLang body, 8,000 tokens after 1,000"
    return race(title, 9000, "token", lambda: tw.stack_rollouts([body]), lambda: peer_sglang(body))


def sglang_cumulative():
    """The peer decodes each frame, as a client must in order to see it as it comes."""
    output, prompt = tokens(1000, 0), tokens(200, 1)
    events = [
        b"data: %b\n\n"
        % sglang_frame(output[:end], prompt, {"type": "length"} if end == 1000 else None)
        for end in range(1, 1001)
    ]

    def ours():
        aggregator = tw.DeltaAggregator(api="sglang")
        for event in events:
            aggregator.feed(event)
        return tw.stack_rollouts([aggregator])

    def peer():
        for event in events[:-1]:
            FRAME.decode(memoryview(event)[6:])
        return peer_sglang(events[-1][6:])

    return race("cumulative SGLang stream of 1,000 tokens", len(events), "event", ours, peer)


SIZES = [(8000, 8000), (8000, 500), (4000, 4000)]
BUILDS = [vllm(api, *size) for api in ("chat", "completions") for size in SIZES]
RACES = {build: [MSGSPEC] for build in [*BUILDS, sglang_body, sglang_cumulative]}


def test_rollouts(run_entry):
    run_entry()


def peak_memory(rows=512, length=32_000):
    """The growth of the process's peak resident memory, which counts what Rust allocates too."""

    def peak():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    before = peak()
    body = vllm_body("chat", length, 2)
    batch = tw.stack_rollouts(bytes(bytearray(body)) for _ in range(rows))
    grown = peak() - before
    print(f"{grown / 2**20:.0f} MiB at peak, {grown / batch.lengths.sum():.1f} bytes a token")


if __name__ == "__main__":
    peak_memory()
