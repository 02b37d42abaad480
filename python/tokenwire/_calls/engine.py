"""What a frontend needs of an engine."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any, Protocol, runtime_checkable

from tokenwire._calls.request import Request


@runtime_checkable
class Engine(Protocol):
    """What `create_app` serves: any object with a `generate` method. See docs/serving.md.

    An engine may also have `stop_choice(request, index)`, sync or async. The app calls that when it
    has ended one choice while others go on.
    """

    def generate(self, request: Request, /) -> AsyncIterator[Any]:
        """Answers one request. It is usually written as an async generator.

        The iterator is closed as soon as the answer is complete or the client has left.

        Args:
            request: The client's request, which has already been checked.

        Yields:
            Token ids, the steps that `DeltaGenerator.push` takes, or OpenAI's chunks.
        """
        ...
