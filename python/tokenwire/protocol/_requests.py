"""Requests as an engine receives them."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, REQUIRED, U32, Tagged, Wire, mismatch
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
    output_options: OutputOptions | None = None

    def to_dict(self) -> Any:
        # Dynamo needs an object here. Options that are set always have keys, so {} means unset.
        wire = Wire.to_dict(self)
        wire["output_options"] = wire["output_options"] or {}
        return wire

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if isinstance(data, Mapping) and data.get("output_options") == {}:
            data = {**data, "output_options": None}
        return super(CompletionRequest, cls)._read(data, path)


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
    extra_args: Any = field(default=None, metadata=OMITTED)
    prompt_embeds: str | None = field(default=None, metadata=OMITTED)
    multi_modal_data: dict[str, list[Any]] | None = field(default=None, metadata=OMITTED)
    multi_modal_uuids: dict[str, list[Any]] | None = field(default=None, metadata=OMITTED)
    mm_routing_info: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    prefill_result: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    encoder_result: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    migration_link: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    bootstrap_info: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    kv_hint: Any = field(default=None, metadata=OMITTED)
    require_reasoning: bool | None = field(default=None, metadata=OMITTED)
    router: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    agent_context: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    image_cache_scope: str | None = field(default=None, metadata=OMITTED)
    mm_processor_kwargs: Any = field(default=None, metadata=OMITTED)
    media_io_kwargs: Any = field(default=None, metadata=OMITTED)
    request_timestamp_ms: float | None = field(default=None, metadata=OMITTED)
    is_probe: bool | None = field(default=None, metadata=OMITTED | {"key": "_HEALTH_CHECK"})

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if isinstance(data, Mapping):
            data = {"model": "", **data}
            # Over MessagePack, Dynamo may pack the ids as little-endian 32-bit integers.
            if isinstance(packed := data.get("token_ids"), bytes | bytearray):
                if len(packed) % 4:
                    raise mismatch(f"{path}.token_ids", "four bytes for each id", packed)
                data["token_ids"] = struct.unpack(f"<{len(packed) // 4}I", packed)
        return super(PreprocessedRequest, cls)._read(data, path)
