"""Both sides, on a recording of vLLM serving SmolLM2-135M-Instruct. Run it with `make demo`."""

from pathlib import Path

import numpy as np

import tokenwire as tw

RECORDING = Path(__file__).parent.parent / "tests/recordings/vllm/chat-logprobs.sse"


def read() -> tw.Logprobs:
    with RECORDING.open("rb") as stream:
        response = tw.aggregate(stream)
    [choice], usage = response.choices, response.usage
    print("Reading: SSE bytes from vLLM -> response")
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
    write(read())
