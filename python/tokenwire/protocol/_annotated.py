"""The envelope of a stream item."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from tokenwire._errors import error_body
from tokenwire._native import dumps, encode_sse
from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, Wire
from tokenwire.protocol._error_classes import is_from_dynamo, upstream_error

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

    def transfer(self, data: U | None) -> Annotated[U]:
        """Returns a new item that has other data and is otherwise the same.

        Args:
            data: What the new item carries.
        """
        return Annotated(data, self.id, self.event, self.comment, self.error)

    def map_data(self, function: Callable[[T], U]) -> Annotated[U]:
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
