"""The exceptions that tokenwire raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tokenwire import _native

if TYPE_CHECKING:
    from tokenwire._types.responses import ChatCompletion, Completion


class TokenwireError(Exception):
    """The base of all of tokenwire's own exceptions."""


class StreamError(TokenwireError):
    """The base of the errors that say why a stream or a response body failed.

    Attributes:
        partial: The response up to the failure, or `None` if none was being built.
    """

    partial: ChatCompletion | Completion | None = None


class UpstreamError(StreamError):
    """The server reported an error, in the stream or as an HTTP status.

    Attributes:
        message: The server's explanation.
        type: The server's name for this kind of error, if it gave one.
        code: The server's code for it, or the HTTP status, if there was one.
        body: The decoded JSON that carried the error, if there was any.
    """

    def __init__(
        self,
        message: str,
        type: str | None = None,
        code: int | str | None = None,
        body: Any = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.type = type
        self.code = code
        self.body = body


class TruncatedStreamError(StreamError):
    """The bytes ended before the response did. `partial` has what arrived."""


class MalformedStreamError(StreamError):
    """The input is not an answer in the expected API. The message says where and why."""


class LimitExceededError(StreamError):
    """The input exceeds one of the `Limits`.

    Args:
        message: The text of the exception.
        limit: The name of the field of `Limits` that was exceeded. It is kept as `limit`.
    """

    def __init__(self, message: str, limit: str | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class InvalidRequestError(TokenwireError, ValueError):
    """A request cannot be served. The exception has all that is needed to refuse it.

    Attributes:
        message: What is wrong, in words that are fit for the client.
        param: The field that is at fault, if there is one.
        code: OpenAI's code for the error, such as `model_not_found`, if it has one.
        status: The HTTP status to answer with.
    """

    def __init__(
        self, message: str, param: str | None = None, *, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code
        self.status = status

    def to_json(self) -> bytes:
        """Returns the body of the error response, in OpenAI's form."""
        return error_body(self.message, "invalid_request_error", self.code, self.param)


def error_type(status: int) -> str:
    """OpenAI's `type` for an error with this HTTP status."""
    return "invalid_request_error" if status < 500 else "server_error"


def error_body(
    message: str, type: str, code: int | str | None = None, param: str | None = None
) -> bytes:
    error = {"message": message, "type": type, "param": param, "code": code}
    return _native.dumps({"error": error})


class StatusError(UpstreamError):
    """Raised by a scripted engine for an error response that has headers of its own."""

    headers: Mapping[str, str] = {}


class DroppedConnectionError(ConnectionAbortedError):
    """Raised by a scripted engine to have the frontend hang up in mid-response."""
