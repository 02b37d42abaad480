"""The fast path for a plain token writes the very bytes of the general one."""

import random

import pytest

import tokenwire as tw
from support import generator
from tokenwire.protocol import BackendOutput, LLMEngineOutput

TEXTS = ["a", " b", "ab", "\n", '"', "水", "\u2028", "", "<think>", "</think>", "<", "</s>"]
TOKENS = [*TEXTS, b"\xc3", b"\xa9"]
WEIGHTS, EOS = [6, 6, 3, 1, 1, 1, 1, 1, 1, 1, 1, 0.1, 0.5, 0.5], 11


def options_of(rng):
    api = rng.choice(["chat", "chat", "chat", "completions", "messages", "responses"])
    parsing = tw.ParsingOptions("qwen3", include_reasoning=rng.random() < 0.7)
    return {
        "api": api,
        "n": rng.choice([1, 2]) if api in ("chat", "completions") else 1,
        "prompt": [0, 1],
        "eos": EOS,
        "special": [EOS],
        "stop": tw.StopConditions(rng.choice([None, 25]), stop=rng.choice([None, ["ab<"]])),
        "output": tw.OutputOptions(return_token_ids=rng.random() < 0.6),
        "parsing": rng.choice([None, parsing]) if api == "chat" else None,
        "stream_interval": rng.choice([1, 1, 1, 3]),
        "include_usage": rng.random() < 0.7,
        "continuous_usage": rng.random() < 0.6,
        "_usage_per_choice": rng.random() < 0.3,
    }


def updates_of(index):
    return [
        {"extra": {"top": 1}},
        {"extra": {"own": 1}, "index": index},
        {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 2}}},
    ]


@pytest.mark.parametrize("seed", range(300))
def test_each_frame_equals_that_of_the_general_way(seed):
    rng = random.Random(seed)
    options = options_of(rng)
    short, general = generator(TOKENS, **options), generator(TOKENS, **options)
    has_text = seed % 3 == 0
    for id in rng.choices(range(len(TOKENS)), WEIGHTS, k=40):
        index = rng.randrange(options["n"])
        if rng.random() < 0.08:
            update = rng.choice(updates_of(index))
            short.update(**update)
            general.update(**update)
        text = rng.choice([*TEXTS[id : id + 1] * 4, "other", "\ud83c"]) if has_text else None
        output = rng.choice([BackendOutput, LLMEngineOutput])([id], text=text, index=index or None)
        match "push" if has_text else rng.choice(["push", "step", "batch"]):
            case "push":
                frames = short.push(output)
            case "step":
                frames = short.step(id, index=index) if index else short.step(id)
            case _:
                [frames], _ = tw.step_batch([short], [id], indexes=[index])
        # A step with a usage, even an empty one, never takes the fast path.
        output.completion_usage = {}
        assert frames == general.push(output)
    assert short.usage == general.usage
    assert short.error("cut") == general.error("cut")


def started():
    gen = generator(TOKENS)
    gen.step(0)
    return gen


@pytest.mark.parametrize("kind", [BackendOutput, LLMEngineOutput])
@pytest.mark.parametrize(
    ("error", "words", "fields"),
    [
        (ValueError, "negative", {"token_ids": [-1], "text": "a"}),
        (TypeError, "token_ids", {"token_ids": [True]}),
        (TypeError, "text", {"text": b"a"}),
        (ValueError, "index", {"index": -1}),
        (ValueError, "index", {"index": 1}),
        (TypeError, "index", {"index": False}),
        (ValueError, "finish", {"finish_reason": "no such reason"}),
        (TypeError, "stop_reason", {"stop_reason": 1.5}),
        (TypeError, "completion_usage", {"completion_usage": [1]}),
    ],
)
def test_a_bad_output_is_refused_in_the_middle_of_a_stream(kind, error, words, fields):
    gen = started()
    with pytest.raises(error, match=words):
        gen.push(kind(**{"token_ids": [0]} | fields))
    assert gen.status().tokens == 1


def test_an_output_without_a_field_is_refused():
    output = BackendOutput([0])
    del output.text
    with pytest.raises(AttributeError, match="text"):
        started().push(output)


def test_a_subclass_may_compute_a_field():
    class Shouting(BackendOutput):
        text = property(
            lambda self: "A!", lambda self, value: BackendOutput.text.__set__(self, value)
        )

    assert b'"A!"' in started().push(Shouting([0]))
