"""From an engine's logits to the best logprobs."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from tokenwire._native import top_k

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def top_logprobs(
    logits: ArrayLike, k: int, *, normalized: bool = False
) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """Finds the `k` likeliest tokens and their logprobs, in one log-softmax and top-k.

    Args:
        logits: An array of shape `[vocab]` or `[rows, vocab]`. NaN and masked items rank as -inf.
            Do not write to it from another thread during the call.
        k: How many tokens to find in each row. Ties go to the lower id.
        normalized: Whether the input is logprobs already.

    Returns:
        The ids, their logprobs, and each row's log-sum-exp. Any other token's logprob is its logit
        minus the log-sum-exp. The floats are float32 for float32 or float16 input, and otherwise
        float64.

    Raises:
        TypeError: The logits are not real numbers, or `k` is not an int.
        ValueError: The shape is wrong, `k` is not from 0 to `vocab`, or a row has +inf or no finite
            logit.
    """
    import numpy as np

    # A row of logits empties the processor's caches, which makes every check here slow. So what
    # is probably fit for the kernel is offered to it first.
    array: Any = logits
    is_plain = type(array) is np.ndarray and type(k) is int and 0 <= k < 1 << 31
    columns = top_k(array, k, normalized) if is_plain else None
    if columns is None:
        array, k = _prepared(logits, k)
        columns = top_k(array, k, normalized)
        assert columns is not None
    dtype = array.dtype
    ids = np.frombuffer(columns[0], np.int64)
    values, log_norms = np.frombuffer(columns[1], dtype), np.frombuffer(columns[2], dtype)
    if array.ndim == 2:
        return ids.reshape(len(array), k), values.reshape(len(array), k), log_norms
    return ids, values, log_norms[0]


def _prepared(logits: ArrayLike, k: int) -> tuple[NDArray[Any], int]:
    """Checks the arguments, and gives them the form that the kernel takes."""
    import numpy as np

    array = np.asarray(logits)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"logits must be real numbers, not {array.dtype}")
    if array.ndim not in (1, 2) or array.shape[-1] == 0:
        raise ValueError(f"logits must be [vocab] or [rows, vocab], not of shape {array.shape}")
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an int, not {type(k).__name__}")
    vocab = array.shape[-1]
    if not 0 <= (k := operator.index(k)) <= vocab:
        raise ValueError(f"k must be from 0 to the {vocab} logits of a row, not {k}")

    dtype = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        array = np.array(array, dtype, order="C")
    if array is not logits and _has_mask(logits, array.ndim):
        masked: Any = np.ma  # Its functions have no types before numpy 2.4.
        array = np.where(masked.getmaskarray(masked.asarray(logits)), dtype(-np.inf), array)
        array = np.ascontiguousarray(array)
    if array.dtype.byteorder != "=":
        # An array from ctypes spells out the native byte order, which PyO3 does not accept.
        array = array.view(dtype)
    return array, k


def _has_mask(logits: object, dimensions: int) -> bool:
    """Whether this is a masked array or a list of such rows, whose masks `asarray` drops."""
    import numpy as np

    rows = logits if dimensions == 2 and isinstance(logits, list | tuple) else [logits]
    return any(isinstance(row, np.ma.MaskedArray) for row in rows)
