"""Many answers as padded numpy arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokenwire._calls import http
from tokenwire._calls.reading import Bytes, HttpSource
from tokenwire._native import DeltaAggregator, rollout_rows
from tokenwire._types.apis import ReadApi
from tokenwire._types.errors import StreamError
from tokenwire._types.pickling import stored

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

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
