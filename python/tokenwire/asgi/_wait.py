"""A wait that something else can cut short."""

from __future__ import annotations

import asyncio
from typing import Any


class Wait:
    """A `with` block around the current task's awaits, which is left early and quietly on `cut`.

    It is `asyncio.timeout` without the timer, which costs more than all the rest.
    """

    __slots__ = ("_cancellations", "_is_cut", "_task")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._task: asyncio.Task[Any] | None = asyncio.current_task(loop)
        self._cancellations = self._task.cancelling() if self._task else 0
        self._is_cut = False

    def cut(self) -> None:
        """Does nothing once the block has been left."""
        if self._task and not self._is_cut:
            self._is_cut = True
            self._task.cancel()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        task, self._task = self._task, None
        # If someone else has cancelled the task too, that goes on.
        is_own = self._is_cut and task is not None and task.uncancel() <= self._cancellations
        return is_own and kind is asyncio.CancelledError
