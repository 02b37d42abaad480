"""What a client may be told about one of Dynamo's structured errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire._errors import UpstreamError

_INTERNAL = 500, "Internal server error"

# The status and stock message of each class, with the older names that mean the same.
_GROUPS = {
    (400, "Invalid request"): "InvalidRequest InvalidArgument Backend.InvalidArgument",
    (401, "Authentication required"): "Unauthenticated",
    (403, "Permission denied"): "PermissionDenied",
    (404, "Resource not found"): "NotFound",
    (409, "Request conflict"): "Conflict",
    (413, "Request payload too large"): "PayloadTooLarge",
    (415, "Unsupported media type"): "UnsupportedMedia",
    (429, "Rate limit exceeded"): "RateLimited",
    (499, "Request cancelled"): "Cancelled Backend.Cancelled",
    _INTERNAL: "Internal Unknown Backend.Unknown",
    (501, "Operation not implemented"): "NotImplemented",
    (502, "Bad gateway"): "BackendProtocol",
    (503, "Service temporarily unavailable"): (
        "Unavailable CannotConnect Disconnected WorkerUnavailable Backend.CannotConnect "
        "Backend.Disconnected Backend.EngineShutdown Backend.StreamIncomplete"
    ),
    (504, "Request deadline exceeded"): (
        "DeadlineExceeded ConnectionTimeout ResponseTimeout Backend.ConnectionTimeout "
        "Backend.ResponseTimeout"
    ),
    (529, "Service temporarily overloaded"): "CapacityExhausted ResourceExhausted WorkerOverloaded",
}
_CLASSES = {name: answer for answer, names in _GROUPS.items() for name in names.split()}

# Reasons and older types that say so little that the error's cause, if it has one, decides.
_VAGUE = ("runtime.unclassified", "transport.cannot_connect", "Unknown", "CannotConnect")


def is_from_dynamo(error: Mapping[str, Any]) -> bool:
    """Whether the error is in Dynamo's form, where `message` is a private diagnostic."""
    return "class" in error or "diagnostic" in error or _name(error.get("error_type")) in _CLASSES


def upstream_error(error: Mapping[str, Any] | None, comments: list[str] | None) -> UpstreamError:
    """The exception for an error item. Only its `body` may hold a private diagnostic."""
    if error and is_from_dynamo(error):
        cause = _deciding_cause(error)
        status, stock = _answer(cause)
        kind = _name(cause.get("error_type") or cause.get("class"))
        return UpstreamError(_public_message(cause, status, stock), kind, status, error)
    own = error or {}
    message = own.get("message") or ", ".join(comments or ()) or "unknown error"
    kind = _name(own.get("error_type") or own.get("type"))
    return UpstreamError(message, kind, own.get("code"), error)


def _name(kind: object) -> str | None:
    if isinstance(kind, Mapping):
        return ", ".join(f"{family}.{name}" for family, name in kind.items())
    return kind if isinstance(kind, str) else None


def _answer(error: Mapping[str, Any]) -> tuple[int, str]:
    return _CLASSES.get(_name(error.get("class") or error.get("error_type")) or "", _INTERNAL)


def _deciding_cause(error: Mapping[str, Any]) -> Mapping[str, Any]:
    cause: Any = error
    while isinstance(cause, Mapping):
        vague = (cause.get("reason") or _name(cause.get("error_type"))) in _VAGUE
        if not vague and _answer(cause)[0] != 499:
            return cause
        cause = cause.get("caused_by")
    return error


def _public_message(error: Mapping[str, Any], status: int, stock: str) -> str:
    details: Any = error.get("public") or error.get("public_details")
    match details:
        case {"message": str(message)} if message:
            return message
        case {"type": str(kind), "limit": int(limit), **rest}:
            actual = rest.get("actual")
            found = f", and the request has {actual}" if isinstance(actual, int) else ""
            return f"{stock}: the {kind.replace('_', ' ')} is {limit}{found}"
    # Before errors had a class and a public part, a refused request was explained in `message`.
    if status == 400 and error.keys() <= {"error_type", "message", "caused_by"}:
        return str(error.get("message") or stock)
    return stock
