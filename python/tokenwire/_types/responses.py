"""Final responses, with OpenAI's attribute names and its non-streaming wire form.

The native module builds these by position, so new fields go last. It also makes their wire form,
in `wire_form.rs`.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

from tokenwire._native import Logprobs, read_extra, wire_dict, wire_json
from tokenwire._types.pickling import stored

_T = TypeVar("_T")


class _Part:
    __slots__ = ()
    extra: dict[str, Any]

    # Fields written even when they are None.
    _required: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """Returns the unstreamed wire form as Python values, with the `extra` fields in place."""
        return wire_dict(self)

    def to_json(self) -> bytes:
        """Returns the unstreamed wire form as compact, strict JSON."""
        return wire_json(self)


def _with_lazy_extra(cls: type[_T]) -> type[_T]:
    """Lets the native module leave `extra` as JSON until it is first read. See `extra.rs`."""
    slot = vars(cls)["extra"]
    cls._extra = slot  # type: ignore[attr-defined]
    cls.extra = property(read_extra, slot.__set__, slot.__delete__)  # type: ignore[attr-defined]
    return cls


@stored
@dataclass(slots=True)
class PromptTokensDetails(_Part):
    """The kinds of tokens within a usage's `prompt_tokens`. A count that was not sent is `None`.

    Attributes:
        cached_tokens: The tokens that came from the prompt cache.
        audio_tokens: The tokens of audio.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

    cached_tokens: int | None = None
    audio_tokens: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class CompletionTokensDetails(_Part):
    """The kinds of tokens within a usage's `completion_tokens`. A count not sent is `None`.

    Attributes:
        reasoning_tokens: The tokens of reasoning.
        audio_tokens: The tokens of audio.
        accepted_prediction_tokens: The tokens of a predicted output that the answer used.
        rejected_prediction_tokens: The tokens of a predicted output that it did not use.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

    reasoning_tokens: int | None = None
    audio_tokens: int | None = None
    accepted_prediction_tokens: int | None = None
    rejected_prediction_tokens: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class CompletionUsage(_Part):
    """The token counts of a response, in chat's terms.

    Those of a chat or completions server are as it sent them, and are never summed or filled in.

    Attributes:
        prompt_tokens: The tokens of the prompt, including cached ones.
        completion_tokens: The tokens of all choices, including their reasoning.
        total_tokens: The tokens of both.
        prompt_tokens_details: The kinds of tokens in the prompt.
        completion_tokens_details: The kinds of tokens in the choices.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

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
    """The function that a model called, and its arguments.

    Attributes:
        name: The function's name.
        arguments: The arguments as JSON text, which may be invalid if the model erred or was cut.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class ToolCall(_Part):
    """One call of a tool in a `Message`.

    Attributes:
        id: The id by which the tool's result refers to this call.
        type: The kind of tool, usually `function`.
        function: The name and arguments. For a call of type `custom`, they are its name and input.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

    id: str | None = None
    type: str = "function"
    function: FunctionCall = field(default_factory=FunctionCall)
    extra: dict[str, Any] = field(default_factory=dict)

    _required = ("id",)


@stored
@dataclass(slots=True)
class Audio(_Part):
    """The spoken answer in a `Message`.

    Attributes:
        id: The id by which a later request can refer to this audio.
        data: The audio, in base64.
        transcript: Its words as text.
        expires_at: When the server forgets it, in seconds since 1970.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

    id: str | None = None
    data: str | None = None
    transcript: str | None = None
    expires_at: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@_with_lazy_extra
@dataclass(slots=True)
class Message(_Part):
    """What the model said in one choice of a `ChatCompletion`.

    Attributes:
        role: Who spoke, which is nearly always `assistant`.
        content: The text of the answer, or `None` if it has none.
        reasoning_content: The text of the reasoning, under whichever key it came.
        refusal: The model's explanation of why it will not answer.
        tool_calls: The tools that it called.
        function_call: The one call of OpenAI's older `functions` interface.
        audio: The spoken answer.
        annotations: Citations, as plain dicts.
        extra: The fields that OpenAI does not define. Signed or encrypted reasoning is in
            `reasoning_details`, and blocks that chat has no place for are in `content_parts`.
        reasoning_field: The key that the reasoning came under, and is written under.
    """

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
        needs back. Unsigned reasoning is kept only beside calls, and vendors' other fields are left
        out, since servers refuse them. It is typed as `Any` so that it fits each SDK's own type.
        """
        return message_param(self)


@stored
@_with_lazy_extra
@dataclass(slots=True)
class ChatChoice(_Part):
    """One answer in a `ChatCompletion`.

    Attributes:
        index: The number of the choice.
        message: What the model said.
        finish_reason: Why it ended, in chat's words, or `None` if the server did not say.
        logprobs: The logprobs of its tokens, if the server sent them.
        stop_reason: The stop string, token id or run of ids that ended the choice.
        token_ids: The ids of its tokens, if the server sent them.
        prompt_token_ids: The ids of the prompt, if the server sent them.
        extra: The fields that OpenAI does not define, such as the server's own word for the finish
            in `native_finish_reason`. They are written back in place.
    """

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
@_with_lazy_extra
@dataclass(slots=True)
class CompletionChoice(_Part):
    """One answer in a `Completion`.

    Attributes:
        index: The number of the choice.
        text: What the model wrote.
        finish_reason: Why it ended, or `None` if the server did not say.
        logprobs: The logprobs of its tokens, if the server sent them.
        stop_reason: The stop string, token id or run of ids that ended the choice.
        token_ids: The ids of its tokens, if the server sent them.
        prompt_token_ids: The ids of the prompt, if the server sent them.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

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
@_with_lazy_extra
@dataclass(slots=True)
class ChatCompletion(_Response):
    """The response to a chat request. Messages, Responses and Gemini are read into it too.

    Attributes:
        id: The server's id for the response.
        model: The name of the model that answered.
        created: When it was made, in seconds since 1970.
        choices: The answers.
        usage: The token counts, or `None` if the server sent none.
        system_fingerprint: The server's name for the configuration that ran the model.
        service_tier: The tier of service that the request got.
        extra: The fields that OpenAI does not define. They are written back in place.
        object: Always `chat.completion`.
    """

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
@_with_lazy_extra
@dataclass(slots=True)
class Completion(_Response):
    """The response to a completions request, in which each answer is plain text.

    Attributes:
        id: The server's id for the response.
        model: The name of the model that answered.
        created: When it was made, in seconds since 1970.
        choices: The answers.
        usage: The token counts, or `None` if the server sent none.
        system_fingerprint: The server's name for the configuration that ran the model.
        service_tier: The tier of service that the request got.
        extra: The fields that OpenAI does not define. They are written back in place.
        object: Always `text_completion`.
    """

    id: str = ""
    model: str = ""
    created: int = 0
    choices: list[CompletionChoice] = field(default_factory=list)
    usage: CompletionUsage | None = None
    system_fingerprint: str | None = None
    service_tier: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    object = "text_completion"


# Where OpenRouter and tokenwire, and where LiteLLM, keep reasoning blocks that may be signed.
_REASONING_LISTS = ("reasoning_details", "thinking_blocks", "reasoning_items")
_SIGNATURE_KEYS = ("signature", "data", "encrypted_content")


def message_param(message: Message) -> dict[str, Any]:
    """What `Message.to_param` returns."""
    param: dict[str, Any] = {"role": "assistant", "content": message.content}
    if message.refusal:
        param["refusal"] = message.refusal
    if message.tool_calls:
        param["tool_calls"] = [_call(call) for call in message.tool_calls]
    if message.function_call:
        param["function_call"] = _function(message.function_call)
    if message.audio and message.audio.id:
        param["audio"] = {"id": message.audio.id}
    if message.content is None and param.keys() <= {"role", "content", "refusal"}:
        # Servers refuse a turn that has neither content nor calls.
        param["content"] = ""
    for name in _REASONING_LISTS:
        # An issuer checks the whole sequence, so its unsigned blocks go back too.
        if isinstance(blocks := message.extra.get(name), list) and any(map(_is_signed, blocks)):
            param[name] = deepcopy(blocks)
    param |= _gemini_signature(message.extra)
    if message.tool_calls and message.reasoning_content and not _has_signature(param):
        # A model that reasons between calls needs it back, and DeepSeek refuses the turn without.
        key = "reasoning" if message.reasoning_field == "reasoning" else "reasoning_content"
        param[key] = message.reasoning_content
    return param


def _has_signature(param: dict[str, Any]) -> bool:
    """Whether the reasoning already goes back, in the form that its issuer reads."""
    is_geminis = any("extra_content" in part for part in (param, *param["tool_calls"]))
    return is_geminis or any(name in param for name in _REASONING_LISTS)


def _is_signed(block: object) -> bool:
    return isinstance(block, dict) and any(block.get(key) for key in _SIGNATURE_KEYS)


def _call(call: ToolCall) -> dict[str, Any]:
    if call.type == "custom":
        body = {"custom": {"name": call.function.name, "input": call.function.arguments}}
    else:
        body = {"function": _function(call.function)}
    return {"id": call.id, "type": call.type, **body, **_gemini_signature(call.extra)}


def _function(function: FunctionCall) -> dict[str, str]:
    # Some servers send no text for a call without arguments, and then refuse that as not JSON.
    return {"name": function.name, "arguments": function.arguments or "{}"}


def _gemini_signature(extra: dict[str, Any]) -> dict[str, Any]:
    """Gemini's chat endpoint refuses a call that comes back without its signature."""
    content = extra.get("extra_content")
    google = content.get("google") if isinstance(content, dict) else None
    signature = google.get("thought_signature") if isinstance(google, dict) else None
    return {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}


@stored
@dataclass(slots=True)
class TurnSpan:
    """Where one sampled answer stands in a row's `token_ids`.

    Attributes:
        start: The position of its first token.
        end: The position after its last.
        finish_reason: Why it ended.
        extra: Its other fields, such as `weight_version`.
    """

    start: int
    end: int
    finish_reason: str
    extra: dict[str, Any]
