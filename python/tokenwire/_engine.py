"""What a frontend needs of an engine."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from typing import Any, Protocol, runtime_checkable

from tokenwire._errors import UpstreamError
from tokenwire._request import Request


@runtime_checkable
class Engine(Protocol):
    """Anything with this method, which is usually an async generator. See docs/serving.md."""

    def generate(self, request: Request, /) -> AsyncIterator[Any]:
        """Yields what `DeltaGenerator.push` takes, or `Annotated` OpenAI chunks.

        The iterator is closed as soon as the answer is complete or the client has left.
        """
        ...


class StatusError(UpstreamError):
    """Raised by a scripted engine for an error response that has headers of its own."""

    headers: Mapping[str, str] = {}


class DroppedConnectionError(ConnectionAbortedError):
    """Raised by a scripted engine to have the frontend hang up in mid-response."""
