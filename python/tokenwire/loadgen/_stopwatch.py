"""From the reads of one stream to its trace. Times are nanoseconds of one monotonic clock."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

from tokenwire._native import DeltaAggregator, SSEDecoder, loads
from tokenwire._types.errors import LimitExceededError
from tokenwire._types.responses import CompletionUsage
from tokenwire.protocol import SystemTime, Trace

# vLLM sends this for a special token, a part of a character, or text held back for a stop string.
_EMPTY_TEXT = re.compile(r'(?:content|reasoning|text)"\s*:\s*""')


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
        # When the chunks came that may each hold a token without text.
        self._silent: list[int] = []
        self._decoder: SSEDecoder | None = None
        self._silent_finish: int | None = None
        self._finish_is_a_token = False
        self._reasoned = False
        self._bytes = 0
        self._first_byte = b""

    def leave_out(self, duration: int) -> None:
        """Starts that much later, for a wait that was not the server's."""
        self._start = self._end = self._start + duration

    def feed(self, data: bytes, now: int) -> None:
        self._end = now
        self._bytes += len(data)
        self._first_byte = self._first_byte or data.lstrip()[:1]
        before = len(self._arrivals)
        for delta in self.aggregator.deltas(data):
            if delta.reasoning_content:
                self._reasoned = True
            elif not (delta.content or delta.tool_calls or delta.refusal):
                if delta.finish_reason:
                    self._silent_finish = now
                    # The end-of-sequence token has no text, but took its step.
                    self._finish_is_a_token = delta.finish_reason == "stop"
                continue
            self._arrivals.append(now)
        if len(self._arrivals) > before:
            # Tokens without text that came in the same read share its wait, by usage's count.
            self._decoder = None
            return
        # The aggregator reports nothing of a chunk without text, so such reads are decoded again.
        self._decoder = self._decoder or SSEDecoder()
        for event in self._decoder.feed(data):
            if _EMPTY_TEXT.search(event.data):
                self._note_silent_token(event.data, now)

    def _note_silent_token(self, chunk: str, now: int) -> None:
        try:
            [choice] = loads(chunk.encode())["choices"]
            delta = choice.get("delta") or {}
            # The chunk that opens a chat has an empty text too, but no token.
            opens = delta.get("role") and not (choice.get("token_ids") or choice.get("logprobs"))
            speaks = choice.get("text") or any(delta[name] for name in delta if name != "role")
        except (ValueError, LookupError, TypeError, AttributeError, LimitExceededError):
            return
        if opens or speaks:
            return
        if choice.get("finish_reason"):
            self._finish_is_a_token = True
        else:
            self._silent.append(now)

    def _token_arrivals(self, tokens: int | None) -> list[int]:
        """Chunks without text count as far as usage has more `tokens` than chunks with text."""
        if tokens is None:
            return self._arrivals or self._silent
        silent = self._silent
        is_only_chunk = not (self._arrivals or silent)
        if self._silent_finish is not None and (self._finish_is_a_token or is_only_chunk):
            silent = [*silent, self._silent_finish]
        # The latest are taken, because an early one may only have kept the connection alive.
        missing = tokens - len(self._arrivals)
        return sorted(self._arrivals + silent[-missing:]) if missing > 0 else self._arrivals

    def finish(self, prompt_tokens: int, max_tokens: int, epoch: int) -> Success | Failure:
        """`epoch` is the wall-clock time of this clock's zero. Raises if the stream failed."""
        usage = self.aggregator.finish().usage or CompletionUsage()
        reported = streamed = _plausible(usage.completion_tokens)
        if reported and usage.completion_tokens_details and not self._reasoned:
            # Reasoning that the server keeps to itself is part of the wait for the first token.
            streamed -= _plausible(usage.completion_tokens_details.reasoning_tokens)
        arrivals = self._token_arrivals(None if usage.completion_tokens is None else streamed)
        if not arrivals:
            return Failure("no tokens", "the answer was empty")
        if self._first_byte == b"{" and len(arrivals) == 1:
            # Its whole duration would pass for the first token's, and every gap would be 0.
            return Failure("not streamed", "the server sent a whole response, not a stream")
        tokens = reported or len(arrivals)
        # A wild count must not size a list: no token takes less than a byte.
        streamed = max(1, min(streamed if reported else tokens, self._bytes))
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
        return Success(trace, tokens, len(arrivals), bool(reported))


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
