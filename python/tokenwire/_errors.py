"""The exceptions that tokenwire raises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tokenwire import _native

if TYPE_CHECKING:
    from tokenwire._responses import ChatCompletion, Completion


class TokenwireError(Exception):
    """The base of all of tokenwire's own exceptions."""


class StreamError(TokenwireError):
    """A stream failed. `partial` is the response so far, where one was being built."""

    partial: ChatCompletion | Completion | None = None


class UpstreamError(StreamError):
    """The server reported an error. `body` is the JSON that carried it, if any."""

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
    """The bytes ended before the response did."""


class MalformedStreamError(StreamError):
    """The input is not SSE, not JSON or not a chunk."""


class LimitExceededError(StreamError):
    """The input is past one of the `Limits`; `limit` is that field's name."""

    def __init__(self, message: str, limit: str | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class InvalidRequestError(TokenwireError, ValueError):
    """A request that cannot be served. `param` names the field at fault."""

    def __init__(
        self, message: str, param: str | None = None, *, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code
        self.status = status

    def to_json(self) -> bytes:
        """OpenAI's error body."""
        return error_body(self.message, "invalid_request_error", self.code, self.param)


def error_type(status: int, api: str = "chat") -> str:
    """The `type` that an error with this HTTP status has in `api`."""
    if api == "messages" and (named := _native.messages_error_type(status)):
        return named
    if status < 500:
        return "invalid_request_error"
    return "api_error" if api == "messages" else "server_error"


def http_error_body(
    api: str, status: int, message: str, type: str, code: int | str | None, param: str | None = None
) -> bytes:
    """Messages has a fixed type for each status, and no place for a code or a param."""
    if api == "messages":
        error = {"type": error_type(status, api), "message": message}
        return _native.dumps({"type": "error", "error": error})
    if api == "responses" and isinstance(code, int):
        code = str(code)
    return error_body(message, type, code, param)


def error_body(
    message: str, type: str, code: int | str | None = None, param: str | None = None
) -> bytes:
    error = {"message": message, "type": type, "param": param, "code": code}
    return _native.dumps({"error": error})
