"""Final responses, with OpenAI's attribute names and its non-streaming wire form.

The native module builds these by position, so new fields go last.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal

from tokenwire._native import Logprobs, dumps
from tokenwire._stored import stored


class _Part:
    __slots__ = ()
    extra: dict[str, Any]

    # Fields written even when they are None.
    _required: ClassVar[tuple[str, ...]] = ()
    _legacy_logprobs: ClassVar[bool] = False

    def to_dict(self) -> dict[str, Any]:
        """The wire form, with extras in place."""
        return self._wire(raw=False)

    def to_json(self) -> bytes:
        """The wire form as compact, strict JSON."""
        return dumps(self._wire(raw=True))

    def _wire(self, raw: bool) -> dict[str, Any]:
        """With `raw`, logprobs are left as JSON text instead of becoming Python objects."""
        wire = {}
        for name in (each.name for each in fields(self)):  # type: ignore[arg-type]
            value = getattr(self, name)
            if name != "extra" and (value is not None or name in self._required):
                wire[name] = self._convert(value, raw)
        self._adjust(wire)
        return wire | {key: value for key, value in self.extra.items() if wire.get(key) is None}

    def _convert(self, value: object, raw: bool) -> object:
        if isinstance(value, _Part):
            return value._wire(raw)
        if isinstance(value, Logprobs):
            return (value._to_raw_json if raw else value._to_dict)(self._legacy_logprobs)
        if isinstance(value, list) and value and isinstance(value[0], _Part):
            return [self._convert(item, raw) for item in value]
        return value.copy() if isinstance(value, list) else value

    def _adjust(self, wire: dict[str, Any]) -> None:
        """Covers where the wire form differs from the attributes."""


@stored
@dataclass(slots=True)
class PromptTokensDetails(_Part):
    cached_tokens: int | None = None
    audio_tokens: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class CompletionTokensDetails(_Part):
    reasoning_tokens: int | None = None
    audio_tokens: int | None = None
    accepted_prediction_tokens: int | None = None
    rejected_prediction_tokens: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class CompletionUsage(_Part):
    """Token counts as the server sent them: never summed or filled in."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: PromptTokensDetails | None = None
    completion_tokens_details: CompletionTokensDetails | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    _required = ("prompt_tokens", "completion_tokens", "total_tokens")


@stored
@dataclass(slots=True)
class FunctionCall(_Part):
    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class ToolCall(_Part):
    """For a call of type `custom`, `function` holds its name and input."""

    id: str | None = None
    type: str = "function"
    function: FunctionCall = field(default_factory=FunctionCall)
    extra: dict[str, Any] = field(default_factory=dict)

    _required = ("id",)

    def _adjust(self, wire: dict[str, Any]) -> None:
        if self.type == "custom":
            custom = wire["custom"] = wire.pop("function")
            custom["input"] = custom.pop("arguments")


@stored
@dataclass(slots=True)
class Audio(_Part):
    id: str | None = None
    data: str | None = None
    transcript: str | None = None
    expires_at: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class Message(_Part):
    """`reasoning_field` is the key that `reasoning_content` came under and is written under."""

    role: str = "assistant"
    content: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: FunctionCall | None = None
    audio: Audio | None = None
    annotations: list[dict[str, Any]] | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    reasoning_field: Literal["reasoning_content", "reasoning", "both"] = field(
        default="reasoning_content", repr=False
    )

    _required = ("content", "refusal")

    def _adjust(self, wire: dict[str, Any]) -> None:
        key = wire.pop("reasoning_field")
        if key != "reasoning_content" and self.reasoning_content is not None:
            wire["reasoning"] = self.reasoning_content
            if key != "both":
                del wire["reasoning_content"]


@stored
@dataclass(slots=True)
class ChatChoice(_Part):
    index: int = 0
    message: Message = field(default_factory=Message)
    finish_reason: str | None = None
    logprobs: Logprobs | None = None
    stop_reason: str | int | list[int] | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    _required = ("finish_reason", "logprobs")


@stored
@dataclass(slots=True)
class CompletionChoice(_Part):
    index: int = 0
    text: str = ""
    finish_reason: str | None = None
    logprobs: Logprobs | None = None
    stop_reason: str | int | list[int] | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    _required = ("finish_reason", "logprobs")
    _legacy_logprobs = True


class _Response(_Part):
    __slots__ = ()
    object: ClassVar[str]

    _required = ("usage",)

    def _wire(self, raw: bool) -> dict[str, Any]:
        return {"id": None, "object": self.object} | super()._wire(raw)

    def _convert(self, value: Any, raw: bool) -> Any:
        # vLLM's chat responses give the prompt once, at the top; each choice only borrows it.
        shared = self.extra.get("prompt_token_ids")
        if shared and (
            (own := getattr(value, "prompt_token_ids", None)) is shared or own == shared
        ):
            value = replace(value, prompt_token_ids=None)
        return super()._convert(value, raw)


@stored
@dataclass(slots=True)
class ChatCompletion(_Response):
    id: str = ""
    model: str = ""
    created: int = 0
    choices: list[ChatChoice] = field(default_factory=list)
    usage: CompletionUsage | None = None
    system_fingerprint: str | None = None
    service_tier: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    object = "chat.completion"


@stored
@dataclass(slots=True)
class Completion(_Response):
    id: str = ""
    model: str = ""
    created: int = 0
    choices: list[CompletionChoice] = field(default_factory=list)
    usage: CompletionUsage | None = None
    system_fingerprint: str | None = None
    service_tier: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    object = "text_completion"
