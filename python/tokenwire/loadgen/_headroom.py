"""Telling when this client, not the server, sets the pace."""

import time

TICK_SECONDS = 0.05

# Above the timer resolution of Windows, which is 16 ms.
_LATE_SECONDS = 0.02
_MOST_LATE_SHARE = 0.2
_MOST_BUSY_SHARE = 0.85
# A shorter run is mostly start-up.
_FEWEST_SECONDS = 0.25


class Headroom:
    """Watches its own thread: the CPU it takes, and how late a regular timer wakes it.

    The timer also shows a client that other programs keep from the CPU.
    """

    def __init__(self) -> None:
        self._start = self._last = time.perf_counter()
        self._cpu_start = self._cpu_last = time.thread_time()
        self._late_seconds = 0.0

    def tick(self) -> None:
        """To be called `TICK_SECONDS` after the last call, or sooner."""
        now = time.perf_counter()
        if (late := now - self._last - TICK_SECONDS) > _LATE_SECONDS:
            self._late_seconds += late
        self._last, self._cpu_last = now, time.thread_time()

    def shortage(self) -> str | None:
        """What held the client back, if anything did."""
        if (seconds := self._last - self._start) < _FEWEST_SECONDS:
            return None
        if (busy := (self._cpu_last - self._cpu_start) / seconds) > _MOST_BUSY_SHARE:
            return f"it used {min(busy, 1):.0%} of a core"
        if (late := self._late_seconds / seconds) > _MOST_LATE_SHARE:
            return f"it ran late for {late:.0%} of the time"
        return None
