import numpy as np
import pytest

import tokenwire as tw


def naive(row, k):
    row = np.where(np.isnan(row), -np.inf, row).astype(np.float64)
    log_norm = row.max() + np.log(np.exp(row - row.max()).sum())
    ids = np.argsort(-row, kind="stable")[:k]
    return ids, row[ids] - log_norm, log_norm


@pytest.mark.parametrize("seed", range(120))
def test_equals_a_full_sort(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 2, 31, 511, 512, 513, 5000, 151_936])
    dtype = rng.choice(["f2", "f4", "f4", ">f4", "f8"])
    logits = rng.normal(0, rng.choice([0.1, 3, 40]), (2, size))
    logits = [logits, logits.round(), np.sort(logits), logits * 0][seed % 4].astype(dtype)
    logits[:, 1:][rng.random((2, size - 1)) < rng.choice([0, 0.1, 0.9999])] = rng.choice(
        [-np.inf, np.nan]
    )
    k = min(size, rng.choice([0, 1, 5, 20, 600]))
    batch = tw.top_logprobs(np.asfortranarray(logits), k)
    for position, row in enumerate(logits):
        for found in ([column[position] for column in batch], tw.top_logprobs(row, k)):
            ids, values, log_norm = naive(row, k)
            tolerance = 1e-12 if dtype == "f8" else 1e-6
            np.testing.assert_array_equal(found[0], ids)
            np.testing.assert_allclose(found[1], values, rtol=tolerance, atol=tolerance)
            np.testing.assert_allclose(found[2], log_norm, rtol=tolerance, atol=tolerance)


def test_normalized_input_is_only_ranked():
    ids, values, log_norm = tw.top_logprobs([-3.0, -1.0, -2.0], 2, normalized=True)
    assert (ids.tolist(), values.tolist(), log_norm) == ([1, 2], [-1, -2], 0)


def test_extreme_logits_and_no_rows():
    _, values, _ = tw.top_logprobs(np.array([3e38, -3e38, 3e38], "f4"), 2)
    assert values == pytest.approx(np.log([0.5, 0.5]))
    assert [each.shape for each in tw.top_logprobs(np.zeros((0, 9), "f4"), 2)] == [
        (0, 2),
        (0, 2),
        (0,),
    ]


@pytest.mark.parametrize(
    ("kind", "words", "logits", "k"),
    [
        (ValueError, r"row 1 of logits holds \+inf", [[0, 0], [0, np.inf]], 1),
        (ValueError, "fully masked", [-np.inf, np.nan], 1),
        (ValueError, "k must", [0.0], 2),
        (ValueError, "k must", [0.0], -1),
        (TypeError, "k must", [0.0], 1.0),
        (ValueError, "logits must", [[[0.0]]], 1),
        (ValueError, "logits must", [], 0),
        (TypeError, "logits must", ["a"], 1),
    ],
)
@pytest.mark.parametrize("form", [list, np.array])
def test_bad_input(kind, words, logits, k, form):
    with pytest.raises(kind, match=words):
        tw.top_logprobs(form(logits), k)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_array_that_is_unaligned_or_strided_gives_the_same(dtype):
    logits = np.array([1, 3, 2], dtype)
    unaligned = np.frombuffer(b"\0" + logits.tobytes(), dtype, offset=1)
    expected = [each.tolist() for each in tw.top_logprobs(logits, 2)]
    for same in (unaligned, logits.repeat(2)[::2], logits[::-1].copy()[::-1]):
        assert [each.tolist() for each in tw.top_logprobs(same, 2)] == expected
