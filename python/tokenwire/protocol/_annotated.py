"""One item of Dynamo's streams, and what a client may be told about its structured errors."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from tokenwire._native import dumps, encode_sse
from tokenwire._types.codec import OMITTED, Wire
from tokenwire._types.errors import UpstreamError, error_body
from tokenwire._types.pickling import stored

T = TypeVar("T")
U = TypeVar("U")


@stored
@dataclass(slots=True)
class Annotated(Wire, Generic[T]):
    """One item of a stream between Dynamo's parts: data, a named annotation or an error.

    Attributes:
        data: What the item carries, such as a chunk or a `BackendOutput`.
        id: The id of its SSE event.
        event: The name of an annotation, or `error` for an error.
        comment: An annotation's values as JSON, or an error's messages.
        error: Dynamo's structured error object.
    """

    data: T | None = field(default=None, metadata=OMITTED)
    id: str | None = field(default=None, metadata=OMITTED)
    event: str | None = field(default=None, metadata=OMITTED)
    comment: list[str] | None = field(default=None, metadata=OMITTED)
    error: dict[str, Any] | None = field(default=None, metadata=OMITTED)

    @classmethod
    def from_data(cls, data: T) -> Self:
        """Makes an item that only carries data.

        Args:
            data: What the item carries.
        """
        return cls(data)

    @classmethod
    def from_error(cls, message: str) -> Self:
        """Makes an item that reports an error.

        Args:
            message: What went wrong.
        """
        return cls(event="error", comment=[message])

    @classmethod
    def from_annotation(cls, name: str, value: object) -> Self:
        """Makes a named event whose comment is a value as JSON.

        Args:
            name: The name of the event.
            value: What the event says.

        Raises:
            TypeError: The value cannot be written as JSON.
        """
        return cls(event=name, comment=[dumps(value).decode()])

    def is_error(self) -> bool:
        """Returns whether the item reports an error."""
        return self.event == "error"

    def is_err(self) -> bool:
        """Returns whether the item reports an error. It is another name for `is_error`."""
        return self.is_error()

    def is_ok(self) -> bool:
        """Returns whether the item is anything but an error."""
        return not self.is_error()

    def is_event(self) -> bool:
        """Returns whether the item has a name, as an annotation or an error does."""
        return self.event is not None

    def ok(self) -> Self:
        """Returns the item itself, unless it is an error.

        Raises:
            UpstreamError: The item is an error. For one of Dynamo's errors, `code` is the HTTP
                status of its class and `message` is fit for a client. The private diagnostic is
                only in `body`.
        """
        if self.is_error():
            raise upstream_error(self.error, self.comment)
        return self

    def into_result(self) -> T | None:
        """Returns the item's data, or `None` if it has none.

        Raises:
            UpstreamError: The item is an error, even if it has data too. See `ok`.
        """
        return self.ok().data

    def transfer(self, data: U | None) -> "Annotated[U]":
        """Returns a new item that has other data and is otherwise the same.

        Args:
            data: What the new item carries.
        """
        return Annotated(data, self.id, self.event, self.comment, self.error)

    def map_data(self, function: Callable[[T], U]) -> "Annotated[U]":
        """Returns a new item whose data has been transformed.

        Args:
            function: What to apply to the data, if there is any. If it raises, the new item is an
                error with the exception's text.
        """
        try:
            return self.transfer(None if self.data is None else function(self.data))
        except Exception as error:
            return Annotated.from_error(str(error))

    def to_sse(self) -> bytes:
        """Returns the item as one SSE event for a client, without Dynamo's private diagnostic.

        Raises:
            ValueError: `event` or `id` has a line break.
        """
        if self.error and is_from_dynamo(self.error):
            error = upstream_error(self.error, None)
            body = error_body(error.message, error.type or "server_error", error.code)
            return encode_sse(body, event=self.event, id=self.id)
        data = {"error": self.error} if self.error else self.data
        return encode_sse(
            None if data is None else dumps(data),
            event=self.event,
            id=self.id,
            comment="\n".join(self.comment) if self.comment else None,
        )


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


def unpack_annotated(item: Annotated[Any]) -> tuple[str | None, object, str | None, Iterable[str]]:
    """The event, data, id and comments that `DeltaAggregator` reads. A chunk has no event."""
    name, error = None if item.event == "message" else item.event, item.error
    if name is None and error is None:
        data = item.data
        return unpack_annotated(data) if isinstance(data, Annotated) else (None, data, None, ())
    if isinstance(error, dict) and is_from_dynamo(error):
        # As in `Annotated.ok`, the private diagnostic is kept only in the error's `body`.
        public = upstream_error(error, item.comment)
        if (public.message, public.code) != (error.get("message"), 400):
            error = {"diagnostic": error.get("message"), **error}
            error |= {"message": public.message, "code": public.code}
    data = item.data if error is None else error
    return "error" if name is None else name, data, item.id, item.comment or ()
