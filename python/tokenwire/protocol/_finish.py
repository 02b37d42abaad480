"""Why a choice ended."""

from __future__ import annotations

import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tokenwire._errors import UpstreamError
from tokenwire._native import wire_finish_reason
from tokenwire.protocol._codec import Wire, mismatch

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

    EOS: ClassVar[FinishReason]
    LENGTH: ClassVar[FinishReason]
    STOP: ClassVar[FinishReason]
    CANCELLED: ClassVar[FinishReason]
    CONTENT_FILTER: ClassVar[FinishReason]
    TOOL_CALLS: ClassVar[FinishReason]
    FUNCTION_CALL: ClassVar[FinishReason]
    REPETITION: ClassVar[FinishReason]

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
