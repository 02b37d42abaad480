"""The small values made once an event or a token."""

from dataclasses import dataclass, field
from typing import Any

from tokenwire._types.codec import NOT_A_KEY, U8, Alternative
from tokenwire._types.pickling import stored


@stored
@dataclass(slots=True)
class SSEEvent:
    """One server-sent event.

    Attributes:
        event: The event's name, which is `message` if it had none.
        data: Its data lines, joined by line feeds.
        id: The latest event id that the stream has set.
        retry: The latest reconnection time that the stream has set, in milliseconds.
        comments: The comment lines that came with it.
    """

    event: str = "message"
    data: str = ""
    id: str | None = None
    retry: int | None = None
    comments: list[str] = field(default_factory=list)


@stored
@dataclass(slots=True)
class FunctionDelta:
    """What one chunk added to the function of a tool call.

    Attributes:
        name: The function's name, or `None` if this chunk did not give it.
        arguments: The next piece of the arguments' text.
    """

    name: str | None = None
    arguments: str = ""


@stored
@dataclass(slots=True)
class ToolCallDelta:
    """What one chunk added to one tool call.

    Attributes:
        index: Which of the choice's calls this is. It counts from 0, whatever the server sent.
        id: The call's id, or `None` if this chunk did not give it.
        type: The call's type, such as `function`, in its first delta. It is `None` after that.
        function: What was added to the name and the arguments.
    """

    index: int
    id: str | None = None
    type: str | None = None
    function: FunctionDelta = field(default_factory=FunctionDelta)


@stored
@dataclass(slots=True)
class ChoiceDelta:
    """What one chunk added to one choice. A field is `None` if nothing was added to it.

    Attributes:
        index: The number of the choice.
        content: The new text of the answer.
        reasoning_content: The new text of the reasoning.
        refusal: The new text of a refusal.
        tool_calls: The new pieces of tool calls.
        finish_reason: Why the choice ended, if it has just done so.
    """

    index: int
    content: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    finish_reason: str | None = None


@stored
@dataclass(slots=True)
class ChoiceStatus:
    """How one choice of a `DeltaGenerator` stands.

    Attributes:
        finish_reason: The true cause of its end, such as `eos` or `cancelled`, which may differ
            from the word on the wire. It is `None` while the choice goes on.
        stop_reason: The stop string, token id or run of ids that ended the choice.
        tokens: The number of tokens that it has so far.
    """

    finish_reason: str | None = None
    stop_reason: str | int | list[int] | None = None
    tokens: int = 0


@stored
@dataclass(slots=True)
class TopLogprob(Alternative):
    """One alternative to a sampled token, in a response or in an engine's step.

    Attributes:
        token: The token, as the server spelled it.
        logprob: Its logprob, or `None` if the server sent null. In JSON, -inf is written as -9999.
        bytes: The token's true bytes, which may be only part of a character.
        extra: The fields of a response that OpenAI does not define. They are written back in place.
    """

    token: str
    logprob: float | None
    bytes: list[U8] | None = None
    extra: dict[str, Any] = field(default_factory=dict, metadata=NOT_A_KEY)

    def to_dict(self) -> Any:
        return self.extra | Alternative.to_dict(self)


@stored
@dataclass(slots=True)
class TokenLogprob:
    """One sampled token with its alternatives, as it was read from a chat response.

    Attributes:
        token: The token, as the server spelled it.
        logprob: Its logprob, or `None` if the server sent null.
        bytes: The token's true bytes, which may be only part of a character.
        top_logprobs: The alternatives, in the order in which they were sent.
        extra: The fields that OpenAI does not define. They are written back in place.
    """

    token: str
    logprob: float | None
    bytes: list[int] | None = None
    top_logprobs: list[TopLogprob] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
