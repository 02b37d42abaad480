"""Tells an engine which choices the app has ended, so that it can spare their work.

A choice is told once at most, and never if the engine ended it or the whole answer is over.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable

from tokenwire._calls.request import Request
from tokenwire._native import DeltaGenerator

StopChoice = Callable[[Request, int], object]


class StoppedChoices:
    """`note` finds the stopped choices of one request, and `tell` calls the engine for them."""

    def __init__(self, request: Request, stop_choice: StopChoice) -> None:
        self.untold: list[int] = []
        self._ended: set[int] = set()
        self._request = request
        self._stop_choice = stop_choice

    def note(self, generator: DeltaGenerator, step: object) -> None:
        """Looks at the choice of a step that the generator has just taken."""
        index = getattr(step, "index", None) or 0
        if index not in self._ended and generator.status(index).finish_reason is not None:
            self._ended.add(index)
            if not (getattr(step, "finish_reason", None) or getattr(step, "is_complete", False)):
                self.untold.append(index)

    async def tell(self) -> None:
        while self.untold:
            result = self._stop_choice(self._request, self.untold.pop(0))
            if inspect.isawaitable(result):
                await result
