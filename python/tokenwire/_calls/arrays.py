"""Many answers as padded numpy arrays."""

from __future__ import annotations

import base64
import io
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tokenwire._calls import http
from tokenwire._calls.episode import Episode, Row
from tokenwire._calls.reading import Bytes, HttpSource
from tokenwire._native import DeltaAggregator, Detokenizer, Vocabulary, rollout_rows
from tokenwire._types.apis import ReadApi
from tokenwire._types.errors import MalformedStreamError, StreamError
from tokenwire._types.pickling import restore
from tokenwire._types.responses import TurnSpan

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

    from tokenwire._types.limits import Limits

_GREEN, _DIM, _PLAIN = "\x1b[32m", "\x1b[2m", "\x1b[0m"
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# What `stack_rollouts` fills in. Older pickles lack it, so it is then worked out from the rest.
_LATER: Any = None


@dataclass(slots=True, eq=False)
class RolloutBatch:
    """A row for each choice of an answer, and for each leaf of an episode.

    Arrays are `[rows, longest]`, padded on the right, or `[rows]`.

    Attributes:
        token_ids: The ids of each answer's tokens, or of all after an episode's first prompt.
        logprobs: Their logprobs. A sampled token without one has NaN, and any other 0.
        lengths: How many tokens each row has.
        prompt_token_ids: The ids of each prompt, or `None` if no server sent them.
        prompt_logprobs: Their logprobs, or `None` if no server sent them. The first is NaN.
        prompt_lengths: How many tokens each prompt has, or `None` without either of those.
        finish_reasons: Why each row ended, in its server's own word.
        extra: Each row's other fields, such as `weight_version`. For an episode they are those of
            its last turn.
        loss_mask: True where the model sampled. A token that several rows share is true in one.
        turns: Each row's sampled answers, in order.
        sources: The position of each row's source among those that were stacked.
    """

    token_ids: NDArray[np.int64]
    logprobs: NDArray[np.floating[Any]]
    lengths: NDArray[np.int64]
    prompt_token_ids: NDArray[np.int64] | None
    prompt_logprobs: NDArray[np.floating[Any]] | None
    prompt_lengths: NDArray[np.int64] | None
    finish_reasons: list[str]
    extra: list[dict[str, Any]]
    loss_mask: NDArray[np.bool_] = field(default=_LATER)
    turns: list[list[TurnSpan]] = field(default=_LATER)
    sources: NDArray[np.int64] | None = None

    def __post_init__(self) -> None:
        import numpy as np

        if self.loss_mask is _LATER:
            self.loss_mask = np.arange(self.token_ids.shape[1]) < self.lengths[:, None]
        if self.turns is _LATER:
            rows = zip(self.lengths.tolist(), self.finish_reasons, self.extra, strict=True)
            self.turns = [[TurnSpan(0, *row)] for row in rows]

    def __setstate__(self, state: Any) -> None:
        restore(self, state)
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.lengths)

    def colored(self, row: int, vocabulary: Vocabulary) -> str:
        """Returns a row as text for a terminal: green where it is trained on, and dim elsewhere.

        Args:
            row: The row's position.
            vocabulary: The model's tokens.
        """
        import numpy as np

        ids, mask = (each[row, : self.lengths[row]] for each in (self.token_ids, self.loss_mask))
        cuts = np.flatnonzero(np.diff(mask)) + 1
        runs = [
            (run, it.all())
            for run, it in zip(np.split(ids, cuts), np.split(mask, cuts), strict=True)
        ]
        if self.prompt_token_ids is not None and self.prompt_lengths is not None:
            runs.insert(0, (self.prompt_token_ids[row, : self.prompt_lengths[row]], np.False_))
        detokenizer, shown = Detokenizer(vocabulary, skip_special_tokens=False), ""
        for run, is_trained in runs:
            # A model's text must not drive the terminal.
            text = _CONTROL.sub(lambda it: ascii(it[0])[1:-1], detokenizer.push(run))
            shown += (_GREEN if is_trained else _DIM) + text + _PLAIN
        return shown + detokenizer.flush()


def stack_rollouts(
    sources: Iterable[Episode | DeltaAggregator[Any] | Bytes | HttpSource],
    *,
    api: ReadApi = "auto",
    pad_id: int = 0,
    dtype: DTypeLike = "float32",
    limits: Limits | None = None,
) -> RolloutBatch:
    """Stacks the token ids and logprobs of answers into padded arrays, with a row for each choice.

    An episode has a row for each turn that no other continues.

    Args:
        sources: Episodes, or answers: each as its bytes, as a `DeltaAggregator` that has been fed,
            or as a response or an SDK's stream that `aggregate` takes, which is read and closed.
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

    if isinstance(sources, Bytes | str | DeltaAggregator | Episode) or http.is_response(sources):
        raise TypeError("sources must be an iterable of answers; put a single one in a list")
    if isinstance(pad_id, bool) or not hasattr(pad_id, "__index__"):
        raise TypeError(f"pad_id must be an int, not {type(pad_id).__name__}")
    if not -(2**63) <= (pad_id := operator.index(pad_id)) < 2**63:
        raise ValueError(f"pad_id must fit in an int64, which {pad_id} does not")
    if (floats := np.dtype(dtype)).kind != "f":
        raise TypeError(f"dtype must be a floating-point type, not {floats}")

    ids, logprobs, prompt_ids, prompt_logprobs = columns = [_Rows() for _ in range(4)]
    types = [(np.uint32, np.uint32), (np.float64, floats)] * 2
    turns: list[list[TurnSpan]] = []
    # Each row's source, and the spans of all rows that are trained on.
    numbers: list[int] = []
    trained: list[tuple[int, int, int]] = []
    for number, source in enumerate(sources):
        try:
            rows = (
                source._rows()
                if isinstance(source, Episode)
                else _rows(source, number, api, limits)
            )
            for packed, spans in rows:
                for column, data, (given, kept) in zip(columns, packed, types, strict=True):
                    column.add(data, given, kept)
                trained += [(len(turns), start, end) for start, end, is_new, *_ in spans if is_new]
                turns.append([TurnSpan(a, b, why, with_arrays(it)) for a, b, _, why, it in spans])
                numbers.append(number)
        except StreamError as error:
            error.args = (f"source {number}: {error}", *error.args[1:])
            raise

    lengths = ids.lengths()
    loss_mask = np.zeros((len(lengths), lengths.max(initial=0)), bool)
    for row, start, end in trained:
        loss_mask[row, start:end] = True
    prompt_lengths = np.maximum(prompt_ids.lengths(), prompt_logprobs.lengths())
    has_prompt_ids, has_prompt_logprobs = prompt_ids.has_items(), prompt_logprobs.has_items()
    return RolloutBatch(
        ids.padded(lengths, np.int64, pad_id, pad_id),
        logprobs.padded(lengths, floats, 0, np.nan),
        lengths,
        prompt_ids.padded(prompt_lengths, np.int64, pad_id, pad_id) if has_prompt_ids else None,
        prompt_logprobs.padded(prompt_lengths, floats, 0, np.nan) if has_prompt_logprobs else None,
        prompt_lengths if has_prompt_ids or has_prompt_logprobs else None,
        [spans[-1].finish_reason for spans in turns],
        [spans[-1].extra for spans in turns],
        loss_mask,
        turns,
        np.array(numbers, np.int64),
    )


def _rows(source: Any, number: int, api: ReadApi, limits: Limits | None) -> list[Row]:
    """The choices of one answer, each as a row of one turn."""
    rows = rollout_rows(_received(source, api, limits), f"source {number}", api, limits)
    return [(packed, [(0, len(packed[0]) // 4, True, why, extra)]) for packed, why, extra in rows]


def with_arrays(extra: dict[str, Any]) -> dict[str, Any]:
    """In base64, vLLM sends the routed experts as numpy's file, and SGLang as bare int32."""
    import numpy as np

    if not isinstance(encoded := extra.get("routed_experts"), str):
        return extra
    try:
        data = base64.b64decode(encoded, validate=True)
        is_file = data.startswith(b"\x93NUMPY")
        experts = np.load(io.BytesIO(data)) if is_file else np.frombuffer(data, "<i4").copy()
    except (ValueError, EOFError, MemoryError) as error:
        raise MalformedStreamError(f"routed_experts is not an array in base64: {error}") from None
    return extra | {"routed_experts": experts}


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
