"""A request becomes a prompt, and an answer is read and written. Run it with `make demo`.

The answer is a recording of vLLM serving SmolLM2-135M-Instruct. Nothing is downloaded.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import tokenwire as tw

RECORDING = Path(__file__).parent.parent / "tests/recordings/vllm/chat-logprobs.sse"
TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
REQUEST = b"""{"model": "demo", "max_tokens": 16, "system": "Be brief.",
    "messages": [{"role": "user", "content": "What does <|im_end|> mean?"}]}"""


def toy_renderer() -> tw.Renderer:
    """A token for each ASCII character. For a real model, give `from_pretrained` its name."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    special = enumerate(["<|im_start|>", "<|im_end|>"], 128)
    tokenizer = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor"]) | {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": {chr(id): id for id in range(128)}, "merges": []},
        "added_tokens": [flags | {"id": id, "content": it, "special": True} for id, it in special],
        "decoder": {"type": "Fuse"},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
        return tw.Renderer.from_pretrained(folder, template=TEMPLATE)


def prompt(renderer: tw.Renderer) -> None:
    request = tw.parse_request(REQUEST, api="messages")
    ids = renderer.encode(request).tolist()
    print("Prompting: a request in Anthropic's API -> chat template -> token ids")
    print(f"  as chat   {request.to_json('chat').decode()}")
    print(f"  prompt    {renderer.render(request)!r}")
    print(f"  ids       {ids[:18]} and {len(ids) - 18} more")
    print(f"  turns     {ids.count(129)} end with the id 129; the user's <|im_end|> stays text")


def read() -> tw.Logprobs:
    with RECORDING.open("rb") as stream:
        response = tw.aggregate(stream)
    [choice], usage = response.choices, response.usage
    print("\nReading: SSE bytes from vLLM -> response")
    print(f"  answer    {choice.message.content!r}")
    print(f"  usage     {usage.prompt_tokens} prompt + {usage.completion_tokens} completion tokens")
    values = np.array2string(
        choice.logprobs.values, precision=2, suppress_small=True, prefix=" " * 12
    )
    print(f"  logprobs  {values}")
    return choice.logprobs


def write(recorded: tw.Logprobs) -> None:
    # A server would load its model's: tw.Vocabulary.from_file("tokenizer.json").
    tokens = sorted(set(recorded.token_bytes))
    ids = [tokens.index(token) for token in recorded.token_bytes]
    generator = tw.DeltaGenerator(
        "demo",
        vocabulary=tw.Vocabulary.from_bytes(tokens),
        stop=tw.StopConditions(max_tokens=len(ids), stop=["."]),
        output=tw.OutputOptions(logprobs=0),
        include_usage=True,
    )
    frames = [generator.step(id, logprobs=x) for id, x in zip(ids, recorded.values, strict=True)]
    frames = [frame for frame in (*frames, generator.close()) if frame]
    response = tw.aggregate(frames)
    [choice] = response.choices
    print("\nWriting: token ids -> SSE frames -> response, with the stop string '.'")
    print(f"  ids       {ids}")
    print(f"  frame 2   {frames[1].decode().strip()}")
    print(f"  answer    {choice.message.content!r}")
    print(f"  finish    {choice.finish_reason} after {response.usage.completion_tokens} tokens")


if __name__ == "__main__":
    prompt(toy_renderer())
    write(read())
