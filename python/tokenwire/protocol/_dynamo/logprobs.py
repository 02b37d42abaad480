"""Logprobs as engines report them."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokenwire._types.codec import OMITTED, REQUIRED, U8, U32, Tagged, Wire
from tokenwire._types.deltas import TopLogprob
from tokenwire._types.pickling import stored


@stored
@dataclass(slots=True)
class ChatCompletionTokenLogprob(Wire):
    """One sampled token with its alternatives, as an engine reports it in chat's form.

    Attributes:
        token: The token's text.
        logprob: Its logprob.
        bytes: The token's true bytes, which may be only part of a character.
        top_logprobs: The alternatives.
    """

    token: str
    logprob: float
    bytes: list[U8] | None = None
    top_logprobs: list[TopLogprob] = field(default_factory=list, metadata=REQUIRED)


@stored
@dataclass(slots=True)
class ChatCompletionLogprobs(Wire):
    """The logprobs of a `StreamingCompletionResponse`.

    Attributes:
        content: An entry for each token of the content.
        refusal: An entry for each token of a refusal.
    """

    content: list[ChatCompletionTokenLogprob] | None = field(default=None, metadata=OMITTED)
    refusal: list[ChatCompletionTokenLogprob] | None = field(default=None, metadata=OMITTED)


class Logits(Tagged):
    """A model's scores for the tokens at one position.

    Attributes:
        kind: `"all"` or `"sparse"`.
        value: For `all`, a list or an array with a score for each id of the vocabulary. For
            `sparse`, pairs of an id and its score.

    Raises:
        ValueError: The kind is unknown.
    """

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {"all": list[float], "sparse": list[tuple[U32, float]]}

    def __eq__(self, other: object) -> bool:
        # The values are often a numpy array, whose `==` gives no single answer.
        return self.to_dict() == other.to_dict() if isinstance(other, Logits) else NotImplemented


class LogProbs(Tagged):
    """The `Logits` of one position, and whether they are logprobs yet.

    The logprobs of a response that has been read are in `tokenwire.Logprobs` instead.

    Attributes:
        kind: `"normalized"` for logprobs, or `"raw"` for scores before the log-softmax.
        value: The `Logits`.

    Raises:
        ValueError: The kind is unknown.
    """

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {"normalized": Logits, "raw": Logits}


@stored
@dataclass(slots=True)
class SequencePositionData(Wire):
    """One sampled token, with the distribution that it was drawn from.

    Attributes:
        token_id: The token's id.
        logprobs: The distribution, in which a generator finds the token's logprob and alternatives.
    """

    token_id: U32
    logprobs: LogProbs | None = None
