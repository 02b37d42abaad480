"""Decides what a client is told about an exception, whatever its API."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from tokenwire._native import dumps, error_status
from tokenwire._types.errors import InvalidRequestError, StatusError, UpstreamError, error_type
from tokenwire.protocol._annotated import is_from_dynamo, upstream_error

log = logging.getLogger("tokenwire.asgi")

# These tell a client what to do next. Others, such as 401, are about the engine's own request.
_STATUSES_OF_ANY_EXCEPTION = (400, 429, 503, 504)


@dataclass(slots=True)
class Failure:
    status: int
    message: str
    type: str
    code: int | str | None = None
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # The HTTP error's body, if it is already written in the client's API.
    body: bytes | None = None

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """Only an error that was written for the client shows its text. The rest are logged."""
        if isinstance(error, InvalidRequestError):
            return cls(
                error.status, error.message, "invalid_request_error", error.code, error.param
            )
        if isinstance(error, GatewayError):
            return error.failure
        if isinstance(error, UpstreamError):
            return cls._of_upstream(error)
        log.error("The engine failed", exc_info=error)
        # The exceptions of httpx and of the SDKs keep the response that they are about.
        status = getattr(getattr(error, "response", error), "status_code", None)
        if status in _STATUSES_OF_ANY_EXCEPTION:
            message = f"The upstream server answered {status} {HTTPStatus(status).phrase}."
            return cls(status, message, error_type(status), status)
        return cls(500, "The server failed while generating the response.", "server_error")

    @classmethod
    def _of_upstream(cls, error: UpstreamError) -> Failure:
        if report := dynamo_error(error.body):
            log.warning("The engine reported an error: %r", report)
            error = upstream_error(report, None)
        status = _status(error)
        headers = error.headers if isinstance(error, StatusError) else {}
        return cls(
            status, error.message, error.type or error_type(status), error.code, None, headers
        )

    @property
    def frame_code(self) -> int | str | None:
        """Once a stream has begun, only the error's `code` can tell its status."""
        return self.status if self.code is None and self.status != 500 else self.code


class GatewayError(UpstreamError):
    """An `Upstream` failed. `reason` is a word of our own, so that a log may hold it."""

    def __init__(self, failure: Failure, reason: str) -> None:
        super().__init__(failure.message, failure.type, failure.code or failure.status)
        self.failure = failure
        self.reason = reason


def dynamo_error(body: object) -> dict[str, Any] | None:
    """Dynamo's error object, alone or in a chunk. Its `message` is not for clients."""
    report = _report(body)
    return report if is_from_dynamo(report) else None


def _report(body: object) -> dict[str, Any]:
    """The object that describes the error in a body."""
    if not isinstance(body, dict):
        return {}
    return inner if isinstance(inner := body.get("error"), dict) else body


def _status(error: UpstreamError) -> int:
    """The status that the error gives as a number, or else by a well-known name."""
    report = _report(error.body)
    given = [str(each) for each in (error.code, report.get("status_code"), report.get("status"))]
    for text in given:
        if re.fullmatch("[45][0-9][0-9]", text):
            return int(text)
    status = error_status(str(error.message), str(error.type), dumps(given[0]))
    return status if status in _STATUSES_OF_ANY_EXCEPTION else 500
