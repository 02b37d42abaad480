"""One step of an engine, and why a choice ended."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from tokenwire._native import wire_finish_reason
from tokenwire._types.codec import OMITTED, REQUIRED, U8, U32, Alternative, Wire, mismatch
from tokenwire._types.errors import UpstreamError
from tokenwire._types.pickling import stored

# Dynamo lacks these, but `DeltaGenerator` takes them.
_UNKNOWN_TO_DYNAMO = ("tool_calls", "function_call", "repetition")
_NAMES = ("eos", "length", "stop", "cancelled", "content_filter", *_UNKNOWN_TO_DYNAMO)
_ERROR = "error: "
_ALIASES = {"abort": "cancelled", "error": _ERROR + "unknown error"}


class FinishReason(str, Wire):
    """Why an engine ended a choice. It is a string, and a plain one of the same text works too.

    Args:
        value: The text of one of the constants, `abort` for `cancelled`, `error: <message>`, or the
            JSON form of an error.

    Attributes:
        EOS: The model produced its end token.
        LENGTH: The choice reached its most tokens.
        STOP: A stop string or a stop id ended it.
        CANCELLED: The request was given up.
        CONTENT_FILTER: A filter withheld the rest.
        TOOL_CALLS: The model called tools.
        FUNCTION_CALL: The model called a function, in OpenAI's older interface.
        REPETITION: The engine ended a choice that kept repeating itself.

    Raises:
        ValueError: The value is none of those.
    """

    __slots__ = ()

    EOS: ClassVar["FinishReason"]
    LENGTH: ClassVar["FinishReason"]
    STOP: ClassVar["FinishReason"]
    CANCELLED: ClassVar["FinishReason"]
    CONTENT_FILTER: ClassVar["FinishReason"]
    TOOL_CALLS: ClassVar["FinishReason"]
    FUNCTION_CALL: ClassVar["FinishReason"]
    REPETITION: ClassVar["FinishReason"]

    def __new__(cls, value: str | Mapping[str, str]) -> Self:
        return cls._read(value, "a finish reason")

    @classmethod
    def error(cls, message: str) -> Self:
        """Makes the reason for a choice that failed, whose text is `error: <message>`.

        Args:
            message: What went wrong.
        """
        return cls(_ERROR + message)

    @property
    def message(self) -> str | None:
        """The message of an error, or `None` for any other reason."""
        return self[len(_ERROR) :] if self.startswith(_ERROR) else None

    def to_openai(self) -> str:
        """Returns the `finish_reason` that a chat client gets: OpenAI's word, or else vLLM's.

        Raises:
            UpstreamError: The reason is an error, for which OpenAI has no word.
        """
        if (reason := wire_finish_reason(self)) is None:
            raise UpstreamError(self.removeprefix(_ERROR))
        return reason

    def to_dict(self) -> Any:
        return str(self) if self.message is None else {"error": self.message}

    def __repr__(self) -> str:
        return f"FinishReason({str(self)!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (str(self),)

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if isinstance(data, str):
            text = _ALIASES.get(data, data)
            if text in _NAMES or text.startswith(_ERROR):
                return str.__new__(cls, text)
        elif isinstance(data, Mapping) and len(data) == 1 and isinstance(data.get("error"), str):
            return str.__new__(cls, _ERROR + data["error"])
        raise mismatch(path, f"one of {', '.join(_NAMES)}, abort or 'error: <message>'", data)


for _name in _NAMES:
    setattr(FinishReason, _name.upper(), FinishReason(_name))

# The type of a field that takes a `FinishReason` or its text.
Reason = typing.Annotated[str, FinishReason]

# The stop string, token id or run of token ids that ended a choice.
StopReason = str | int | list[int]


class Step(Wire):
    """A type with a `finish_reason`.

    Dynamo refuses a whole step for a reason that it lacks. Such a reason is written as `stop`,
    with the true one in `native_finish_reason`, a key that Dynamo skips.
    """

    __slots__ = ()

    def to_dict(self) -> Any:
        wire = super().to_dict()
        if (reason := wire["finish_reason"]) in _UNKNOWN_TO_DYNAMO:
            wire.update(finish_reason="stop", native_finish_reason=reason)
        return wire

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if isinstance(data, Mapping) and data.get("finish_reason") == "stop":
            native = data.get("native_finish_reason")
            if native in _UNKNOWN_TO_DYNAMO:
                data = {**data, "finish_reason": native}
        return super()._read(data, path)


@stored
@dataclass(slots=True)
class TopTokenLogprob(Alternative):
    """One alternative in `BackendOutput.top_logprobs`.

    Attributes:
        rank: Its place among the alternatives, where 1 is the likeliest.
        token_id: The token's id.
        token: The token's text. Without it, the vocabulary spells the id.
        logprob: Its logprob. In JSON, -inf is written as -9999.
        bytes: The token's true bytes, which may be only part of a character.
    """

    rank: U32
    token_id: U32
    token: str | None = None
    logprob: float = field(default=0.0, metadata=REQUIRED)
    bytes: list[U8] | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class BackendOutput(Step):
    """One step of an engine: the new tokens of one choice. `DeltaGenerator.push` takes it.

    Attributes:
        token_ids: The new ids.
        tokens: The engine's own spelling of each id.
        text: The new text, if the engine detokenizes. It is used in place of the vocabulary.
        cum_log_probs: The sum of the choice's logprobs so far.
        log_probs: The logprob of each id.
        top_logprobs: The alternatives for each id.
        finish_reason: Why the choice ended, if this is its last step.
        stop_reason: The stop string, token id or run of ids that ended the choice.
        index: The number of the choice. `None` means 0.
        completion_usage: The engine's token counts for this choice, with OpenAI's keys.
        engine_data: Whatever else the engine reports, such as the prompt's logprobs or the
            `status_code` of an error.
        disaggregated_params: What Dynamo passes from a prefill worker to a decode worker.
        encoder_result: What Dynamo's multimodal encoder produced.
        worker_trace_link: Dynamo's link to the worker's trace.
        routing_data: What Dynamo's router reports about the request.
        jailed_text: Text that Dynamo is holding back because it could start a stop string.
    """

    # The native module builds these by position, so new fields go last. They are keyword-only,
    # which keeps the positions of `LLMEngineOutput`'s own.
    token_ids: list[U32] = field(default_factory=list, metadata=REQUIRED)
    tokens: list[str | None] | None = None
    text: str | None = None
    cum_log_probs: float | None = None
    log_probs: list[float] | None = None
    top_logprobs: list[list[TopTokenLogprob]] | None = None
    finish_reason: Reason | None = None
    stop_reason: StopReason | None = field(default=None, metadata=OMITTED)
    index: U32 | None = None
    completion_usage: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    engine_data: Any = field(default=None, metadata=OMITTED)
    disaggregated_params: Any = field(default=None, metadata=OMITTED)
    encoder_result: Any = field(default=None, metadata=OMITTED)
    worker_trace_link: Any = field(default=None, metadata=OMITTED)
    routing_data: dict[str, Any] | None = field(default=None, metadata=OMITTED, kw_only=True)
    jailed_text: str | None = field(default=None, metadata=OMITTED, kw_only=True)

    def to_dict(self) -> Any:
        wire = Step.to_dict(self)
        if self.tokens is None:
            wire["tokens"] = self._unspelled()
        return wire

    def _unspelled(self) -> list[None] | None:
        """The JSON of unset `tokens`. Dynamo needs a list, and pairs it with the ids."""
        return [None] * len(self.token_ids)

    def __eq__(self, other: object) -> bool:
        # Unset `tokens` equal their JSON form, so that a step equals itself when it is read back.
        if not isinstance(other, BackendOutput) or type(other) is not type(self):
            return NotImplemented
        return self._compared() == other._compared()

    def _compared(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return values | {"tokens": self._unspelled()} if self.tokens is None else values

    @classmethod
    def stop(cls) -> Self:
        """Makes a step without tokens that ends choice 0 with `stop`."""
        return cls(finish_reason=FinishReason.STOP)

    @classmethod
    def length(cls) -> Self:
        """Makes a step without tokens that ends choice 0 with `length`."""
        return cls(finish_reason=FinishReason.LENGTH)

    @classmethod
    def cancelled(cls) -> Self:
        """Makes a step without tokens that ends choice 0 with `cancelled`."""
        return cls(finish_reason=FinishReason.CANCELLED)

    @classmethod
    def error(cls, message: str) -> Self:
        """Makes a step without tokens that ends the whole answer with an error.

        Args:
            message: What the client is told.
        """
        return cls(finish_reason=FinishReason.error(message))


@stored
@dataclass(slots=True)
class LLMEngineOutput(BackendOutput):
    """A step as a Dynamo worker sends it, before detokenization.

    It has the fields of `BackendOutput`, and these.

    Attributes:
        extra_args: Further values from the engine, as plain JSON.
        content_parts: Output that is not text, as plain JSON.
        output_type: The kind of output. `None` means text.
    """

    extra_args: Any = field(default=None, metadata=OMITTED)
    content_parts: Any = field(default=None, metadata=OMITTED)
    output_type: str | None = field(default=None, metadata=OMITTED)

    def _unspelled(self) -> None:
        return None
