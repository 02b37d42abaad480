"""Dynamo's first streaming protocol: a prologue, steps and an epilogue."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokenwire._types.codec import OMITTED, REQUIRED, U32, U64, Tagged, Wire
from tokenwire._types.pickling import stored
from tokenwire.protocol._dynamo.logprobs import ChatCompletionLogprobs
from tokenwire.protocol._steps import Reason, Step, StopReason


@stored
@dataclass(slots=True)
class Usage(Wire):
    """The token counts in an engine's `Delta`. A response has a `CompletionUsage` instead.

    Attributes:
        input_tokens_count: The tokens of the prompt.
        output_tokens_count: The tokens that have been generated.
    """

    input_tokens_count: U64
    output_tokens_count: U64


@stored
@dataclass(slots=True)
class Delta(Step):
    """What is new in one choice, in Dynamo's first streaming protocol.

    The lengths of its lists are not checked against each other.

    Attributes:
        is_complete: Whether the choice has ended. Without a `finish_reason`, that means `stop`.
        finish_reason: Why the choice ended.
        token_ids: The new ids.
        tokens: The text of each new token.
        text: The new text.
        sequence_length: The length of the sequence so far, in tokens.
        index: The number of the choice. `None` means 0.
        cum_log_probs: The sum of the choice's logprobs so far.
        err_msg: The message of an error, which ends the whole answer.
        usage: The token counts so far.
        stop_reason: The stop string, token id or run of ids that ended the choice.
    """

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
    """One step of Dynamo's first streaming protocol.

    Attributes:
        delta: What is new in one choice.
        logprobs: The logprobs of the new tokens.
    """

    delta: Delta
    logprobs: ChatCompletionLogprobs | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class Prologue(Wire):
    """The prompt as the engine prepared it, sent before the first step.

    Attributes:
        formatted_prompt: The prompt's text after the chat template.
        input_token_ids: The prompt's ids. A generator needs them for the usage and for `echo`.
    """

    formatted_prompt: str | None = None
    input_token_ids: list[U32] | None = None


@stored
@dataclass(slots=True)
class Epilogue(Wire):
    """Sent after the last step of a stream that did not fail."""


class StreamingResponse(Tagged):
    """One message of Dynamo's first streaming protocol.

    Attributes:
        kind: `"Initialize"`, `"Step"` or `"Finalize"`.
        value: For those kinds in turn, a `Prologue` or `None`, a `StreamingCompletionResponse`, and
            an `Epilogue` or `None`.

    Raises:
        ValueError: The kind is unknown.
    """

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {
        "Initialize": Prologue | None,
        "Step": StreamingCompletionResponse,
        "Finalize": Epilogue | None,
    }


class StreamState(Tagged):
    """Whether a stream goes on, and why it ended if it does not.

    Attributes:
        kind: `"Active"` or `"Finished"`.
        value: The `FinishReason` of a finished stream, and otherwise `None`.

    Raises:
        ValueError: The kind is unknown.
    """

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {"Active": None, "Finished": Reason}
