"""The forms in which an engine may give its numbers."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

import tokenwire as tw
from support import chunks_of, generator
from tokenwire.protocol import BackendOutput


def from_c(kind, *values):
    return (kind * len(values))(*values)


@pytest.mark.parametrize("wrap", [np.ctypeslib.as_array, memoryview, lambda array: array])
@pytest.mark.parametrize("kind", [ctypes.c_float, ctypes.c_double])
def test_arrays_from_c(wrap, kind):
    assert tw.top_logprobs(wrap(from_c(kind, 1, 3, 2)), 2)[0].tolist() == [1, 2]
    ours, plain = (generator("ab", output=tw.OutputOptions(0)) for _ in range(2))
    ids, logprobs = wrap(from_c(ctypes.c_int32, 1, 0)), wrap(from_c(kind, -1, -2))
    assert ours.step(ids, logprobs=logprobs) == plain.step([1, 0], logprobs=[-1, -2])


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "f2", "f8", "i4"])
def test_a_masked_logit_is_minus_infinity(dtype):
    row = np.ma.array([1, 9, 3], dtype, mask=[0, 1, 0])
    expected = tw.top_logprobs([1, -np.inf, 3], 2)
    for logits in (row, [row, row], np.ma.stack([row, row]), np.ma.stack([row, row], axis=1).T):
        for found, wanted in zip(tw.top_logprobs(logits, 2), expected, strict=True):
            assert np.allclose(found, wanted)
    assert row.data.tolist() == [1, 9, 3]


@pytest.mark.parametrize(
    "take",
    [
        lambda ids: generator("ab").step(ids),
        lambda ids: generator("ab").push(BackendOutput(ids)),
        lambda ids: generator("ab", prompt=ids),
        lambda ids: generator("ab", prompt=[ids, [0]]),
        lambda ids: generator("ab", eos=ids),
        lambda ids: generator("ab", special=ids),
        lambda ids: tw.Detokenizer(tw.Vocabulary.from_bytes([b"a", b"b"])).push(ids),
        lambda ids: tw.step_batch([generator("ab"), generator("ab")], ids),
    ],
)
def test_a_masked_id_is_refused(take):
    take(np.ma.array([0, 1]))
    with pytest.raises(ValueError, match="negative"):
        take(np.ma.array([0, 1], mask=[0, 1]))


def test_a_masked_alternative_is_left_out():
    top = {"top_ids": np.ma.array([[1, 0]], mask=[[1, 0]]), "top_logprobs": [[-1, -2]]}
    [chunk] = chunks_of(generator("ab", output=tw.OutputOptions(2)).step(0, logprobs=-2, **top))
    [entry] = chunk["choices"][0]["logprobs"]["content"]
    assert [other["token"] for other in entry["top_logprobs"]] == ["a"]


def test_ragged_rows_of_a_batch_go_to_their_own_tokens():
    top_ids, values = [[0], [], [1, 0], [1]], [[-1], [], [-2, -3], [-4]]
    gens = [generator("ab", output=tw.OutputOptions(2)) for _ in range(3)]
    scores = {"logprobs": [-1] * 4, "top_ids": top_ids, "top_logprobs": values}
    frames, _ = tw.step_batch(gens[:2], [[0], [1, 1, 0]], **scores)
    rest = {name: rows[1:] for name, rows in scores.items()}
    assert frames[1] == gens[2].step([1, 1, 0], **rest)
    entries = chunks_of(frames[1])[0]["choices"][0]["logprobs"]["content"]
    assert [[top["logprob"] for top in entry["top_logprobs"]] for entry in entries] == values[1:]


@pytest.mark.parametrize("outer", [list, tuple, iter])
@pytest.mark.parametrize("inner", [tuple, np.array])
def test_ragged_prompts_of_any_type_are_not_padded(outer, inner):
    prompt = outer(map(inner, [[0] * 100_000] + [[0]] * 3000))
    assert generator("a", prompt=prompt).usage.prompt_tokens == 103_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "call",
    [
        'push(BackendOutput(ids, log_probs=ids, top_logprobs=rows(TopTokenLogprob(1, 0, "", 0))))',
        "step(ids, logprobs=ids, top_ids=rows(0), top_logprobs=rows(0))",
    ],
)
def test_one_wide_row_does_not_pad_the_others(call):
    code = f"""
from tokenwire import *
from tokenwire.protocol import *
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
ids, rows = [0] * 3000, lambda item: [[item] * 3000] + [[]] * 2999
gen = DeltaGenerator("m", vocabulary=Vocabulary.from_bytes([b"a"]), output=OutputOptions(2))
before = peak()
gen.{call}
print(peak() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 20


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("tolist", lambda gen, given: gen.step(given)),
        ("__iter__", lambda gen, given: gen.step(given)),
        ("__index__", lambda gen, given: gen.step(0, index=given)),
        ("__iter__", lambda gen, given: tw.StopMatcher(given)),
        ("__iter__", lambda gen, given: tw.step_batch(given, [0])),
        ("__len__", lambda gen, given: tw.step_batch([gen], [0], logprobs=[given])),
        (
            "__getitem__",
            lambda gen, given: tw.step_batch([gen], [0], logprobs=[0], top_ids=[given]),
        ),
    ],
)
def test_an_interruption_is_not_turned_into_another_error(method, call):
    interruptions = [KeyboardInterrupt()]

    def interrupt(*_):
        raise interruptions.pop()

    with pytest.raises(KeyboardInterrupt):
        call(generator("a"), type("Given", (), {method: interrupt})())
