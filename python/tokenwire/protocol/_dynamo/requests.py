"""Requests as an engine receives them."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from tokenwire._types.codec import OMITTED, REQUIRED, U32, Tagged, Wire, mismatch
from tokenwire._types.options import OutputOptions, SamplingOptions, StopConditions
from tokenwire._types.pickling import stored


@stored
@dataclass(slots=True)
class CompletionContext(Wire):
    """A single turn, to be put through the model's template.

    Attributes:
        prompt: What the user says.
        system_prompt: The instructions that come before it.
    """

    prompt: str
    system_prompt: str | None = None

    @classmethod
    def from_prompt(cls, prompt: str) -> Self:
        """Makes a turn without a system prompt.

        Args:
            prompt: What the user says.
        """
        return cls(prompt)

    @classmethod
    def with_system_prompt(cls, prompt: str, system_prompt: str) -> Self:
        """Makes a turn with a system prompt.

        Args:
            prompt: What the user says.
            system_prompt: The instructions that come before it.
        """
        return cls(prompt, system_prompt)

    def to_prompt_type(self) -> "PromptType":
        """Returns this turn as a `PromptType` of the kind `completion`."""
        return PromptType("completion", self)


@stored
@dataclass(slots=True)
class ChatTurn(Wire):
    """One earlier exchange in a `ChatContext`.

    Attributes:
        user: What the user said.
        assistant: What the model answered.
    """

    user: str
    assistant: str


@stored
@dataclass(slots=True)
class ChatContext(CompletionContext):
    """A turn with the turns before it.

    Attributes:
        prompt: What the user says now.
        system_prompt: The instructions that come before the conversation.
        context: The earlier turns, oldest first.
    """

    context: list[ChatTurn] = field(default_factory=list, metadata=REQUIRED)

    def to_prompt_type(self) -> "PromptType":
        """Returns this conversation as a `PromptType` of the kind `chat_completion`."""
        return PromptType("chat_completion", self)


class PromptType(Tagged):
    """A prompt in one of the forms that an engine may get.

    Attributes:
        kind: `"token_ids"`, `"raw"`, `"completion"`, `"chat_completion"` or `"custom_json"`.
        value: For those kinds in turn, a list of ids, text that needs no template, a
            `CompletionContext`, a `ChatContext`, or any JSON.

    Raises:
        ValueError: The kind is unknown.
    """

    __slots__ = ()
    _variants: ClassVar[dict[str, Any]] = {
        "token_ids": list[U32],
        "raw": str,
        "completion": CompletionContext,
        "chat_completion": ChatContext,
        "custom_json": Any,
    }


class _EngineRequest(Wire):
    """Dynamo has `include_stop_str_in_output` among the sampling options, but a generator is given
    the stop conditions. So both get it from either, and the JSON has it in Dynamo's place."""

    __slots__ = ()

    def __post_init__(self: Any) -> None:
        stop, sampling = self.stop_conditions, self.sampling_options
        if sampling.include_stop_str_in_output and not stop.include_stop_str_in_output:
            self.stop_conditions = replace(stop, include_stop_str_in_output=True)
        elif stop.include_stop_str_in_output and not sampling.include_stop_str_in_output:
            self.sampling_options = replace(sampling, include_stop_str_in_output=True)

    def to_dict(self) -> Any:
        wire, key = super().to_dict(), "include_stop_str_in_output"
        if wire["stop_conditions"].get(key):
            wire["sampling_options"][key] = wire["stop_conditions"].pop(key)
        return wire


@stored
@dataclass(slots=True)
class CompletionRequest(_EngineRequest):
    """A request to an engine, whose prompt may still need its template and tokenizer.

    Attributes:
        prompt: What the model is to continue.
        stop_conditions: When a choice ends.
        sampling_options: How tokens are picked.
        mdc_sum: The checksum of the model's deployment card in Dynamo.
        annotations: The names of the annotation events that the client wants.
        output_options: What the response holds beside its text.
    """

    prompt: PromptType
    stop_conditions: StopConditions
    sampling_options: SamplingOptions
    mdc_sum: str | None = None
    annotations: list[str] | None = None
    output_options: OutputOptions | None = None

    def to_dict(self) -> Any:
        # Dynamo needs an object here. Options that are set always have keys, so {} means unset.
        wire = _EngineRequest.to_dict(self)
        wire["output_options"] = wire["output_options"] or {}
        return wire

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if isinstance(data, Mapping) and data.get("output_options") == {}:
            data = {**data, "output_options": None}
        return super(CompletionRequest, cls)._read(data, path)


@stored
@dataclass(slots=True)
class PreprocessedRequest(_EngineRequest):
    """A request after its template and tokenizer, as a Dynamo worker receives it.

    tokenwire only carries the fields from `routing` on, as plain JSON. Dynamo defines their
    contents.

    Attributes:
        model: The name of the model.
        token_ids: The ids of the prompt.
        stop_conditions: When a choice ends.
        sampling_options: How tokens are picked.
        output_options: What the response holds beside its text.
        eos_token_ids: The ids with which the model ends an answer.
        mdc_sum: The checksum of the model's deployment card.
        annotations: The names of the annotation events that the client wants.
        routing: Hints on which worker should get the request.
        router_config_override: Settings of the router for this request alone.
        extra_args: Further arguments for the engine.
        prompt_embeds: The prompt as encoded embeddings.
        multi_modal_data: The prompt's media, by kind.
        multi_modal_uuids: The ids under which those media are cached.
        mm_routing_info: What the router needs to know about the media.
        prefill_result: What the prefill worker produced for the decode worker.
        encoder_result: What the multimodal encoder produced.
        migration_link: The link to the trace of the worker that had the request before.
        bootstrap_info: How the prefill and decode workers find each other.
        kv_hint: A hint about the KV cache.
        require_reasoning: Whether the model must reason before a constraint applies to its output.
        router: Parameters for the router.
        agent_context: The agent's session that the request belongs to.
        image_cache_scope: The scope within which cached images are shared.
        mm_processor_kwargs: Arguments for the engine's multimodal processor.
        media_io_kwargs: Arguments for loading the media.
        request_timestamp_ms: When the request arrived, in milliseconds.
        is_probe: Whether the request is a health check. Its JSON key is `_HEALTH_CHECK`.
    """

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
