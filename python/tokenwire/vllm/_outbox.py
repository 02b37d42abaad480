"""The frames that wait between the engine's output loop and one client's socket.

The loop serves every request, so it can never wait for a client. `put` therefore always takes the
frames, and says when the client is so far behind that its request must end.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class Outbox:
    """A queue of bytes with one reader, who takes all that waits at once."""

    __slots__ = ("_frames", "_loop", "_size", "_waiter", "fast_path", "is_closed", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.is_closed = False
        # Sends frames in the place of a waiting reader, and returns false if the reader must wake.
        self.fast_path: Callable[[bytes], bool] | None = None
        self._frames: list[bytes] = []
        self._size = 0
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, frames: bytes) -> bool:
        """Adds frames, and returns whether what waits is still within the limit."""
        # Only a reader who waits has nothing queued or half sent that these frames could overtake.
        if self.fast_path is not None and self._waiter is not None and not self._waiter.done():
            if not self.fast_path(frames):
                self._wake()
            return True
        self._frames.append(frames)
        self._size += len(frames)
        self._wake()
        return self._size <= self.limit

    def close(self) -> None:
        """Tells the reader that nothing more will come."""
        self.is_closed = True
        self._wake()

    async def take(self) -> bytes:
        """Waits for frames, the close or the fast path's call, and returns the frames that wait."""
        if not self._frames and not self.is_closed:
            self._waiter = self._loop.create_future()
            await self._waiter
        frames = b"".join(self._frames)
        self._frames.clear()
        self._size = 0
        return frames

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)
