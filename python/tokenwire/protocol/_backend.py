"""One step of an engine."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Self

from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, REQUIRED, U32
from tokenwire.protocol._finish import FinishReason, Reason, Step, StopReason
from tokenwire.protocol._logprobs import TopTokenLogprob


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
