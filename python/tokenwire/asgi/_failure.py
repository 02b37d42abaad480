"""What a client is told about an exception."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokenwire._engine import StatusError
from tokenwire._errors import InvalidRequestError, UpstreamError, error_body
from tokenwire._native import encode_sse

log = logging.getLogger("tokenwire.asgi")

DONE = b"data: [DONE]\n\n"


@dataclass(slots=True)
class Failure:
    status: int
    message: str
    type: str
    code: int | str | None = None
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """Only an error that was written for the client shows its text. The rest are logged."""
        if isinstance(error, InvalidRequestError):
            return cls(
                error.status, error.message, "invalid_request_error", error.code, error.param
            )
        if not isinstance(error, UpstreamError):
            log.error("The engine failed", exc_info=error)
            return cls(500, "The server failed while generating the response.", "server_error")
        if isinstance(error.code, int) and 400 <= error.code <= 599:
            status = error.code
        else:
            status = 400 if error.type in ("InvalidArgument", "Backend.InvalidArgument") else 500
        kind = error.type or ("invalid_request_error" if status < 500 else "server_error")
        headers = error.headers if isinstance(error, StatusError) else {}
        return cls(status, error.message, kind, error.code, None, headers)

    def response(self) -> Response:
        return Response(self._body(), self.status, self.headers, "application/json")

    def frames(self) -> bytes:
        return encode_sse(self._body()) + DONE

    def _body(self) -> bytes:
        return error_body(self.message, self.type, self.code, self.param)


async def answer_nobody(scope: Scope, receive: Receive, send: Send) -> None:
    """For a client that has left: middleware takes a missing response for a bug."""
    with suppress(OSError):
        await Response(status_code=499)(scope, receive, send)
