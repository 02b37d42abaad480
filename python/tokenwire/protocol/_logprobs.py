"""Logprobs as engines report them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, REQUIRED, U8, U32, Tagged, Wire

# What OpenAI and vLLM send for a token that cannot occur.
_IMPOSSIBLE = -9999.0


class _Alternative(Wire):
    """A token that was ruled out has a logprob of -inf. As null, Dynamo could not read it."""

    __slots__ = ()

    def to_dict(self) -> Any:
        wire = super().to_dict()
        if wire["logprob"] == -math.inf:
            wire["logprob"] = _IMPOSSIBLE
        return wire


@stored
@dataclass(slots=True)
class TopLogprob(_Alternative):
    token: str
    logprob: float
    bytes: list[U8] | None = None


@stored
@dataclass(slots=True)
class ChatCompletionTokenLogprob(Wire):
    token: str
    logprob: float
    bytes: list[U8] | None = None
    top_logprobs: list[TopLogprob] = field(default_factory=list, metadata=REQUIRED)


@stored
@dataclass(slots=True)
class ChatCompletionLogprobs(Wire):
    content: list[ChatCompletionTokenLogprob] | None = field(default=None, metadata=OMITTED)
    refusal: list[ChatCompletionTokenLogprob] | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class TopTokenLogprob(_Alternative):
    """An alternative in `BackendOutput.top_logprobs`. Without `token`, the vocabulary spells it."""

    rank: U32
    token_id: U32
    token: str | None = None
    logprob: float = field(default=0.0, metadata=REQUIRED)
    bytes: list[U8] | None = field(default=None, metadata=OMITTED)


class Logits(Tagged):
    """`all`, a value for each id of the vocabulary, or `sparse`, pairs of id and value."""

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {"all": list[float], "sparse": list[tuple[U32, float]]}

    def __eq__(self, other: object) -> bool:
        # The values are often a numpy array, whose `==` gives no single answer.
        return self.to_dict() == other.to_dict() if isinstance(other, Logits) else NotImplemented


class LogProbs(Tagged):
    """`Logits` that are `normalized` (logprobs already) or `raw` (before the log-softmax)."""

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {"normalized": Logits, "raw": Logits}


@stored
@dataclass(slots=True)
class SequencePositionData(Wire):
    """One sampled token, with the distribution it was drawn from."""

    token_id: U32
    logprobs: LogProbs | None = None
