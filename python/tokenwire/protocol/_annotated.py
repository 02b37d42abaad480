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
    """Data, a named annotation or an error. `error` is Dynamo's structured error object."""

    data: T | None = field(default=None, metadata=OMITTED)
    id: str | None = field(default=None, metadata=OMITTED)
    event: str | None = field(default=None, metadata=OMITTED)
    comment: list[str] | None = field(default=None, metadata=OMITTED)
    error: dict[str, Any] | None = field(default=None, metadata=OMITTED)

    @classmethod
    def from_data(cls, data: T) -> Self:
        return cls(data)

    @classmethod
    def from_error(cls, message: str) -> Self:
        return cls(event="error", comment=[message])

    @classmethod
    def from_annotation(cls, name: str, value: object) -> Self:
        """A named event whose comment is `value` as JSON."""
        return cls(event=name, comment=[dumps(value).decode()])

    def is_error(self) -> bool:
        return self.event == "error"

    def is_err(self) -> bool:
        return self.is_error()

    def is_ok(self) -> bool:
        return not self.is_error()

    def is_event(self) -> bool:
        return self.event is not None

    def ok(self) -> Self:
        """The item itself. An error item raises `UpstreamError`.

        For one of Dynamo's errors, `code` is the HTTP status of its class and `message` is fit
        for a client. The private diagnostic is only in `body`.
        """
        if self.is_error():
            raise upstream_error(self.error, self.comment)
        return self

    def into_result(self) -> T | None:
        """The data, if any. An error item raises as in `ok`, even if it has data."""
        return self.ok().data

    def transfer(self, data: U | None) -> Annotated[U]:
        """The same envelope around other data."""
        return Annotated(data, self.id, self.event, self.comment, self.error)

    def map_data(self, function: Callable[[T], U]) -> Annotated[U]:
        """Transforms the data. If `function` raises, the result is an error item."""
        try:
            return self.transfer(None if self.data is None else function(self.data))
        except Exception as error:
            return Annotated.from_error(str(error))

    def to_sse(self) -> bytes:
        """The item as one SSE event for a client, so without Dynamo's private diagnostic."""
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
