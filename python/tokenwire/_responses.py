"""Final responses, with OpenAI's attribute names and its non-streaming wire form.

The native module builds these by position, so new fields go last. It also makes their wire form,
in `wire_form.rs`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tokenwire._native import Logprobs, wire_dict, wire_json
from tokenwire._params import message_param
from tokenwire._stored import stored


class _Part:
    __slots__ = ()
    extra: dict[str, Any]

    # Fields written even when they are None.
    _required: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The wire form, with extras in place."""
        return wire_dict(self)

    def to_json(self) -> bytes:
        """The wire form as compact, strict JSON."""
        return wire_json(self)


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

    def to_param(self) -> Any:
        """This message as the assistant's turn in the `messages` of the next chat request.

        The dict has the text, the calls and any signed or encrypted reasoning, which its issuer
        needs back. It leaves out unsigned reasoning and vendors' other fields, since servers refuse
        them. It is typed as `Any` so that it fits each SDK's own type for a message.
        """
        return message_param(self)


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


class _Response(_Part):
    __slots__ = ()
    object: ClassVar[str]

    _required = ("usage",)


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
