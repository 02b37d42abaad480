"""Telling when this client, not the server, sets the pace."""

import time
from collections.abc import Iterable
from typing import NamedTuple

TICK_SECONDS = 0.05

# Above the timer resolution of Windows, which is 16 ms.
_LATE_SECONDS = 0.02
_MOST_LATE_SHARE = 0.2
_MOST_BUSY_SHARE = 0.85
# A shorter run is mostly start-up.
_FEWEST_SECONDS = 0.25


class _Interval(NamedTuple):
    start: float
    end: float
    cpu_seconds: float


class Headroom:
    """Watches its own thread: the CPU it takes, and how late a regular timer wakes it.

    The timer also shows a client that other programs keep from the CPU.
    """

    def __init__(self) -> None:
        self._last, self._cpu_last = time.perf_counter(), time.thread_time()
        self._intervals: list[_Interval] = []

    def tick(self) -> None:
        """To be called `TICK_SECONDS` after the last call, or sooner."""
        now, cpu = time.perf_counter(), time.thread_time()
        self._intervals.append(_Interval(self._last, now, cpu - self._cpu_last))
        self._last, self._cpu_last = now, cpu

    def keep_only(self, spans: Iterable[tuple[float, float]]) -> None:
        """Forgets the time outside these spans, each a start and an end by `perf_counter`."""
        waiting, covered_until, kept = sorted(spans, reverse=True), float("-inf"), []
        for interval in self._intervals:
            while waiting and waiting[-1][0] < interval.end:
                covered_until = max(covered_until, waiting.pop()[1])
            if covered_until > interval.start:
                kept.append(interval)
        self._intervals = kept

    def shortage(self) -> str | None:
        """What held the client back, if anything did."""
        lengths = [each.end - each.start for each in self._intervals]
        if (seconds := sum(lengths)) < _FEWEST_SECONDS:
            return None
        busy = sum(each.cpu_seconds for each in self._intervals) / seconds
        if busy > _MOST_BUSY_SHARE:
            return f"it used {min(busy, 1):.0%} of a core"
        delays = (length - TICK_SECONDS for length in lengths)
        late = sum(delay for delay in delays if delay > _LATE_SECONDS) / seconds
        if late > _MOST_LATE_SHARE:
            return f"it ran late for {late:.0%} of the time"
        return None
