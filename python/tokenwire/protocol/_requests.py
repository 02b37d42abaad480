"""Requests as an engine receives them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, REQUIRED, U32, Tagged, Wire
from tokenwire.protocol._options import OutputOptions, SamplingOptions, StopConditions


@stored
@dataclass(slots=True)
class CompletionContext(Wire):
    """A single turn, to be put through the model's template."""

    prompt: str
    system_prompt: str | None = None

    @classmethod
    def from_prompt(cls, prompt: str) -> Self:
        return cls(prompt)

    @classmethod
    def with_system_prompt(cls, prompt: str, system_prompt: str) -> Self:
        return cls(prompt, system_prompt)

    def to_prompt_type(self) -> PromptType:
        return PromptType("completion", self)


@stored
@dataclass(slots=True)
class ChatTurn(Wire):
    user: str
    assistant: str


@stored
@dataclass(slots=True)
class ChatContext(CompletionContext):
    """A turn with the turns before it, oldest first."""

    context: list[ChatTurn] = field(default_factory=list, metadata=REQUIRED)

    def to_prompt_type(self) -> PromptType:
        return PromptType("chat_completion", self)


class PromptType(Tagged):
    """`token_ids`, `raw` text, a `completion` or `chat_completion` context, or `custom_json`."""

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {
        "token_ids": list[U32],
        "raw": str,
        "completion": CompletionContext,
        "chat_completion": ChatContext,
        "custom_json": Any,
    }


@stored
@dataclass(slots=True)
class CompletionRequest(Wire):
    """`mdc_sum` is the checksum of the model's deployment card; `annotations` are wanted names."""

    prompt: PromptType
    stop_conditions: StopConditions
    sampling_options: SamplingOptions
    mdc_sum: str | None = None
    annotations: list[str] | None = None
    output_options: OutputOptions | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class PreprocessedRequest(Wire):
    """A request after its template and tokenizer, as a Dynamo worker receives it."""

    model: str
    token_ids: list[U32]
    stop_conditions: StopConditions = field(default_factory=StopConditions)
    sampling_options: SamplingOptions = field(default_factory=SamplingOptions)
    output_options: OutputOptions = field(default_factory=OutputOptions)
    eos_token_ids: list[U32] = field(default_factory=list)
    mdc_sum: str | None = None
    annotations: list[str] = field(default_factory=list)
    routing: dict[str, Any] | None = None
    router_config_override: dict[str, Any] | None = None
    extra_args: dict[str, Any] | None = field(default=None, metadata=OMITTED)
