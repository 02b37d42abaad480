"""Dynamo's first streaming protocol: a prologue, steps and an epilogue."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, REQUIRED, U32, U64, Tagged, Wire
from tokenwire.protocol._finish import Reason, Step, StopReason
from tokenwire.protocol._logprobs import ChatCompletionLogprobs


@stored
@dataclass(slots=True)
class Usage(Wire):
    input_tokens_count: U64
    output_tokens_count: U64


@stored
@dataclass(slots=True)
class Delta(Step):
    """What is new in one choice. The lists' lengths are not checked against each other."""

    is_complete: bool = field(default=False, metadata=REQUIRED)
    finish_reason: Reason | None = None
    token_ids: list[U32] | None = None
    tokens: list[str] | None = None
    text: str | None = None
    sequence_length: U64 | None = None
    index: U64 | None = None
    cum_log_probs: float | None = None
    err_msg: str | None = None
    usage: Usage | None = None
    stop_reason: StopReason | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class StreamingCompletionResponse(Wire):
    delta: Delta
    logprobs: ChatCompletionLogprobs | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class Prologue(Wire):
    """The prompt as the engine prepared it, sent before the first step."""

    formatted_prompt: str | None = None
    input_token_ids: list[U32] | None = None


@stored
@dataclass(slots=True)
class Epilogue(Wire):
    """Sent after the last step of a stream that did not fail."""


class StreamingResponse(Tagged):
    """`Initialize`, `Step` or `Finalize`. The first and the last may hold `None`."""

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {
        "Initialize": Prologue | None,
        "Step": StreamingCompletionResponse,
        "Finalize": Epilogue | None,
    }


class StreamState(Tagged):
    """`Active`, or `Finished` with a `FinishReason`."""

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {"Active": None, "Finished": Reason}
