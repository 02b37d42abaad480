"""From the reads of one stream to its trace. Times are nanoseconds of one monotonic clock."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from tokenwire._native import DeltaAggregator
from tokenwire._responses import CompletionUsage
from tokenwire.protocol import SystemTime, Trace


@dataclass(slots=True)
class Success:
    trace: Trace
    completion_tokens: int
    chunks: int
    has_usage: bool


@dataclass(slots=True)
class Failure:
    kind: str
    message: str
    status: int | None = None


class Stopwatch:
    def __init__(self, start: int) -> None:
        self.aggregator = DeltaAggregator()
        self._start = self._end = start
        self._arrivals: list[int] = []
        self._silent_stop: int | None = None
        self._reasoned = False
        self._bytes = 0
        self._first_byte = b""

    def feed(self, data: bytes, now: int) -> None:
        self._end = now
        self._bytes += len(data)
        self._first_byte = self._first_byte or data.lstrip()[:1]
        for delta in self.aggregator.deltas(data):
            if delta.reasoning_content:
                self._reasoned = True
            elif not (delta.content or delta.tool_calls or delta.refusal):
                if delta.finish_reason == "stop":
                    self._silent_stop = now
                continue
            self._arrivals.append(now)

    def finish(self, prompt_tokens: int, max_tokens: int, epoch: int) -> Success | Failure:
        """`epoch` is the wall-clock time of this clock's zero. Raises if the stream failed."""
        usage = self.aggregator.finish().usage or CompletionUsage()
        if not (arrivals := self._arrivals):
            return Failure("no tokens", "the answer was empty")
        if self._first_byte == b"{" and len(arrivals) == 1:
            # Its whole duration would pass for the first token's, and every gap would be 0.
            return Failure("not streamed", "the server sent a whole response, not a stream")
        reported = _plausible(usage.completion_tokens)
        tokens = streamed = reported or len(arrivals)
        if reported and usage.completion_tokens_details and not self._reasoned:
            # Reasoning that the server keeps to itself is part of the wait for the first token.
            streamed -= _plausible(usage.completion_tokens_details.reasoning_tokens)
        # A wild count must not size a list: no token takes less than a byte.
        streamed = max(1, min(streamed, self._bytes))
        if streamed > len(arrivals) and self._silent_stop is not None:
            # The end-of-sequence token has no text, but took its step.
            arrivals = [*arrivals, max(self._silent_stop, arrivals[-1])]
        times = [(arrival - self._start) // 1000 for arrival in arrivals]
        trace = Trace(
            time_to_first_token=times[0],
            token_to_token=_gaps(times, streamed),
            start=SystemTime.from_ns(epoch + self._start),
            complete=SystemTime.from_ns(epoch + self._end),
            initial_tokens=_plausible(usage.prompt_tokens) or prompt_tokens,
            max_tokens=max_tokens,
            t2ft_iteration_count=0,
            t2t_iteration_count=[],
        )
        return Success(trace, tokens, len(self._arrivals), bool(reported))


def _plausible(tokens: object) -> int:
    return tokens if isinstance(tokens, int) and 0 < tokens < 1 << 32 else 0


def _gaps(times: list[int], tokens: int) -> list[int]:
    """A gap for each token after the first. Tokens that share a chunk share the wait for it."""
    waits, wanted = len(times) - 1, tokens - 1
    if not waits or not wanted:
        return [0] * wanted
    if wanted < waits:
        times, waits = [times[token * waits // wanted] for token in range(tokens)], wanted
    if wanted == waits:
        return [later - earlier for earlier, later in pairwise(times)]
    gaps = []
    for position, (earlier, later) in enumerate(pairwise(times)):
        shares = (position + 1) * wanted // waits - position * wanted // waits
        each, left = divmod(later - earlier, shares)
        gaps += [each + 1] * left + [each] * (shares - left)
    return gaps
