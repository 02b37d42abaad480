"""The small values made once an event or a token."""

from dataclasses import dataclass, field
from typing import Any

from tokenwire._stored import stored


@stored
@dataclass(slots=True)
class SSEEvent:
    """One server-sent event. `id` and `retry` are the latest that the stream has set."""

    event: str = "message"
    data: str = ""
    id: str | None = None
    retry: int | None = None
    comments: list[str] = field(default_factory=list)


@stored
@dataclass(slots=True)
class FunctionDelta:
    name: str | None = None
    arguments: str = ""


@stored
@dataclass(slots=True)
class ToolCallDelta:
    """A piece of a call. `index` counts the choice's calls from 0, whatever the server sent."""

    index: int
    id: str | None = None
    type: str | None = None
    function: FunctionDelta = field(default_factory=FunctionDelta)


@stored
@dataclass(slots=True)
class ChoiceDelta:
    """What one chunk added to one choice; `None` where it added nothing."""

    index: int
    content: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    finish_reason: str | None = None


@stored
@dataclass(slots=True)
class ChoiceStatus:
    """`finish_reason` is the true cause, such as `eos` or `cancelled`, or `None` while going."""

    finish_reason: str | None = None
    stop_reason: str | int | list[int] | None = None
    tokens: int = 0


@stored
@dataclass(slots=True)
class TopLogprob:
    token: str
    logprob: float | None
    bytes: list[int] | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@stored
@dataclass(slots=True)
class TokenLogprob:
    token: str
    logprob: float | None
    bytes: list[int] | None = None
    top_logprobs: list[TopLogprob] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
