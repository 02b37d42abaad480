"""The exact bytes that a generator writes. Clients may depend on any of them.

After a change that is meant to alter them, run this file to write the golden files again.
"""

import re
from pathlib import Path

import pytest

import tokenwire as tw
from support import generator

GOLDEN = Path(__file__).parent / "golden"
WORDS = ["<eos>", "Tea", ' "hot"', b" \xf0\x9f", b"\x8d\xb5", "\nUs", "er:", "\n"]
MARKUP = ["<think>", "Hm", "</think>", "Sure", "<tool_call>", '{"name":"f",', '"arguments":{"a":"']
MARKUP += ["x", 'y"}}', "</tool_call>"]
TOP = {"top_ids": [[1, 3]], "top_logprobs": [[-0.5, -2.0]]}


def plain(**options):
    writer = generator(WORDS, special=[0], eos=0, **options)
    return [*(writer.step(token) for token in (1, 2, 3, 4, 1, 1, 0)), writer.close()]


def stopped():
    writer = generator(WORDS, stop=tw.StopConditions(stop=["\nUser:"]), include_usage=True)
    return [*(writer.step(token) for token in (1, 7, 1, 5, 6)), writer.close()]


def scored(api):
    output = tw.OutputOptions(logprobs=2, return_token_ids=True)
    writer = generator(WORDS, api=api, prompt=[1, 2], output=output)
    frames = [writer.echo(logprobs=[-1.5], **TOP)] if api == "completions" else []
    frames += [writer.step([token], logprobs=[-0.5], **TOP) for token in (1, 3, 4)]
    return [*frames, writer.step([], finish_reason="length"), writer.close()]


def choices_out_of_order():
    writer = generator(WORDS, n=3, system_fingerprint="fp", continuous_usage=True)
    frames = [writer.step(1, index=index) for index in (2, 0, 2, 1)]
    reasons = enumerate(["stop", "abort", "length"])
    return [
        *frames,
        *(writer.step([], index=i, finish_reason=r) for i, r in reasons),
        writer.close(),
    ]


def parsed():
    parsing = tw.ParsingOptions("think", "hermes")
    writer = generator(MARKUP, parsing=parsing, reasoning_field="reasoning", include_usage=True)
    frames = [writer.step(token) for token in range(len(MARKUP))]
    return [*frames, writer.step([], finish_reason="stop"), writer.close()]


def parsed_by_the_engine():
    writer = generator(WORDS)
    frames = [writer.reasoning("Hm"), writer.reasoning("m"), writer.text("Sure")]
    frames += [writer.tool_call(id="t1", name="f"), writer.tool_call("{"), writer.tool_call("}")]
    frames += [writer.tool_call("{}", call=1, id="t2", name="g")]
    return [*frames, writer.text("", finish_reason="stop"), writer.close()]


def vendor_fields():
    writer = generator(WORDS, include_usage=True)
    frames = [writer.step(1)]
    writer.update(extra={"nvext": {"worker": 1}}, usage={"prompt_tokens": 9, "cost": 0.5})
    writer.update(index=0, extra={"seed": 7})
    frames += [writer.step(1), writer.step(1, finish_reason="stop", stop_reason=1)]
    writer.update(extra={"timings": {"ms": 3}})
    return [*frames, writer.close()]


def failed():
    writer = generator(WORDS, stop=tw.StopConditions(stop=["\nUser:"]), include_usage=True)
    return [writer.step(1), writer.step(5), writer.error("No memory", code=503)]


def unfinished():
    writer = generator(WORDS)
    return [writer.step(1), writer.close()]


SCENARIOS = {
    "chat": plain,
    "completions": lambda: plain(api="completions", include_usage=True),
    "interval": lambda: plain(stream_interval=3),
    "stop-string": stopped,
    "chat-logprobs": lambda: scored("chat"),
    "completions-logprobs": lambda: scored("completions"),
    "choices-out-of-order": choices_out_of_order,
    "parsed": parsed,
    "parsed-by-the-engine": parsed_by_the_engine,
    "vendor-fields": vendor_fields,
    "failed": failed,
    "unfinished": unfinished,
}


def transcript(name):
    """What each call returned, under a comment line, with random call ids made constant."""
    calls = b"".join(b": call %d\n%b" % pair for pair in enumerate(SCENARIOS[name]()))
    return re.sub(rb"call_[0-9a-f]{32}", b"call_0", calls)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_frames_are_the_golden_ones(name):
    assert transcript(name).decode() == (GOLDEN / f"{name}.sse").read_bytes().decode()


if __name__ == "__main__":
    for name in SCENARIOS:
        (GOLDEN / f"{name}.sse").write_bytes(transcript(name))
