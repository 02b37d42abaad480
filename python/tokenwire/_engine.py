"""What a frontend needs of an engine."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any, Protocol, runtime_checkable

from tokenwire._faults import DroppedConnectionError, StatusError
from tokenwire._request import Request

# Stored pickles look for the two exceptions in this module.
__all__ = ["DroppedConnectionError", "Engine", "StatusError"]


@runtime_checkable
class Engine(Protocol):
    """Anything with this method, which is usually an async generator. See docs/serving.md.

    It may also have `stop_choice(request, index)`, sync or async. The app calls that when it has
    ended one choice while others go on.
    """

    def generate(self, request: Request, /) -> AsyncIterator[Any]:
        """Yields token ids, what `DeltaGenerator.push` takes, or `Annotated` OpenAI chunks.

        The iterator is closed as soon as the answer is complete or the client has left.
        """
        ...
