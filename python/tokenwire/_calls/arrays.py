"""What goes in and out as numpy arrays: batches of rollouts, and logits."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokenwire._calls import http
from tokenwire._calls.reading import Bytes, HttpSource
from tokenwire._native import DeltaAggregator, rollout_rows, top_k
from tokenwire._types.apis import ReadApi
from tokenwire._types.errors import StreamError
from tokenwire._types.pickling import stored

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from tokenwire._types.limits import Limits


@stored
@dataclass(slots=True, eq=False)
class RolloutBatch:
    """A row for each choice. Arrays are `[rows, longest]`, padded on the right, or `[rows]`.

    Attributes:
        token_ids: The ids of each answer's tokens.
        logprobs: Their logprobs. A token without one has NaN.
        lengths: How many tokens each row has.
        prompt_token_ids: The ids of each prompt, or `None` if no server sent them.
        prompt_logprobs: Their logprobs, or `None` if no server sent them. The first is NaN.
        prompt_lengths: How many tokens each prompt has, or `None` without either of those.
        finish_reasons: Why each row ended, in its server's own word.
        extra: Each row's other fields, such as `weight_version`.
    """

    token_ids: NDArray[np.int64]
    logprobs: NDArray[np.floating[Any]]
    lengths: NDArray[np.int64]
    prompt_token_ids: NDArray[np.int64] | None
    prompt_logprobs: NDArray[np.floating[Any]] | None
    prompt_lengths: NDArray[np.int64] | None
    finish_reasons: list[str]
    extra: list[dict[str, Any]]

    def __len__(self) -> int:
        return len(self.lengths)


def stack_rollouts(
    sources: Iterable[DeltaAggregator[Any] | Bytes | HttpSource],
    *,
    api: ReadApi = "auto",
    pad_id: int = 0,
    dtype: DTypeLike = "float32",
    limits: Limits | None = None,
) -> RolloutBatch:
    """Stacks the token ids and logprobs of answers into padded arrays, with a row for each choice.

    Args:
        sources: The answers, each as its bytes, as a `DeltaAggregator` that has been fed, or as a
            response or an SDK's stream that `aggregate` takes. Those are read, and then closed.
        api: The API of the answers, or `"auto"` to tell it from them.
        pad_id: The id that fills the rows of ids. Logprobs are padded with 0.
        dtype: The floating-point type of the logprobs.
        limits: The bounds on each source. The default is `Limits()`.

    Raises:
        StreamError: An answer failed or was cut, or its ids, logprobs and usage do not line up.
            The message names the source.
        TypeError: An argument has the wrong type.
    """
    import numpy as np

    if isinstance(sources, Bytes | str | DeltaAggregator) or http.is_response(sources):
        raise TypeError("sources must be an iterable of answers; put a single one in a list")
    if isinstance(pad_id, bool) or not hasattr(pad_id, "__index__"):
        raise TypeError(f"pad_id must be an int, not {type(pad_id).__name__}")
    if not -(2**63) <= (pad_id := operator.index(pad_id)) < 2**63:
        raise ValueError(f"pad_id must fit in an int64, which {pad_id} does not")
    if (floats := np.dtype(dtype)).kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {floats}")

    ids, logprobs, prompt_ids, prompt_logprobs = columns = [_Rows() for _ in range(4)]
    types = [(np.uint32, np.uint32), (np.float64, floats)] * 2
    finish_reasons, extra = [], []
    for number, source in enumerate(sources):
        try:
            rows = rollout_rows(_received(source, api, limits), f"source {number}", api, limits)
        except StreamError as error:
            error.args = (f"source {number}: {error}", *error.args[1:])
            raise
        for packed, finish_reason, fields in rows:
            for column, data, (given, kept) in zip(columns, packed, types, strict=True):
                column.add(data, given, kept)
            finish_reasons.append(finish_reason)
            extra.append(fields)

    lengths = ids.lengths()
    prompt_lengths = np.maximum(prompt_ids.lengths(), prompt_logprobs.lengths())
    has_prompt_ids, has_prompt_logprobs = prompt_ids.has_items(), prompt_logprobs.has_items()
    return RolloutBatch(
        ids.padded(lengths, np.int64, pad_id, pad_id),
        logprobs.padded(lengths, floats, 0, np.nan),
        lengths,
        prompt_ids.padded(prompt_lengths, np.int64, pad_id, pad_id) if has_prompt_ids else None,
        prompt_logprobs.padded(prompt_lengths, floats, 0, np.nan) if has_prompt_logprobs else None,
        prompt_lengths if has_prompt_ids or has_prompt_logprobs else None,
        finish_reasons,
        extra,
    )


def _received(source: Any, api: ReadApi, limits: Limits | None) -> Any:
    """An HTTP response as an aggregator that has read it, and any other source as it is."""
    if type(source) is bytes or not http.is_response(source):
        return source
    http.read(source, aggregator := DeltaAggregator(api=api, limits=limits))
    return aggregator


class _Rows:
    """The rows of one array, unpadded, until the longest is known."""

    def __init__(self) -> None:
        self._rows: list[NDArray[Any]] = []
        self._last_data: bytes | None = None

    def add(self, data: bytes, given: DTypeLike, kept: DTypeLike) -> None:
        import numpy as np

        # The choices of one answer share the bytes of their prompt.
        is_shared, self._last_data = data is self._last_data, data
        row = self._rows[-1] if is_shared else np.frombuffer(data, given).astype(kept, copy=False)
        self._rows.append(row)

    def has_items(self) -> bool:
        return any(map(len, self._rows))

    def lengths(self) -> NDArray[np.int64]:
        import numpy as np

        return np.fromiter(map(len, self._rows), np.int64, len(self._rows))

    def padded(
        self, lengths: NDArray[np.int64], dtype: DTypeLike, padding: float, unknown: float
    ) -> NDArray[Any]:
        """Moves the rows into one array. One that was not sent is `unknown` up to its length."""
        import numpy as np

        array = np.empty((len(lengths), lengths.max(initial=0)), dtype)
        for line, row, length in zip(array, self._rows, lengths.tolist(), strict=True):
            line[:length] = row if len(row) else unknown
            line[length:] = padding
        # Freed now, the rows need not be held together with the next array.
        self._rows.clear()
        return array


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
