"""The figures of a load run."""

import math
from dataclasses import dataclass, field

from tokenwire._types.pickling import stored
from tokenwire.protocol import LoadgenResults

PERCENTILES = (50, 90, 99)


@stored
@dataclass(slots=True, kw_only=True)
class LoadReport:
    """What `load` measured. `str()` gives the table that `tokenwire load` prints.

    Attributes:
        model: The name of the model that was asked for.
        results: The timing of each request that succeeded, and the server's own statistics.
        seconds: How long the run took.
        completion_tokens: The tokens in the answers of the requests that succeeded.
        failures: How many requests failed, for each kind of failure.
        first_errors: The first message of each kind of failure.
        client_limited: Whether the client, and not the server, was the limit. The latencies are
            then too high.
    """

    model: str
    results: LoadgenResults = field(repr=False)
    seconds: float
    completion_tokens: int
    failures: dict[str, int]
    first_errors: dict[str, str]
    client_limited: bool

    @property
    def requests_per_second(self) -> float:
        """How many requests succeeded each second, over the whole run."""
        return len(self.results.traces) / self.seconds if self.seconds else 0.0

    @property
    def tokens_per_second(self) -> float:
        """How many tokens the successful requests got each second, over the whole run."""
        return self.completion_tokens / self.seconds if self.seconds else 0.0

    def ttft_ms(self, percentile: float, /) -> float:
        """Returns a percentile of the time to the first token in milliseconds, or NaN if none.

        Args:
            percentile: A number from 0 to 100.

        Raises:
            ValueError: The percentile is outside that range.
        """
        return _in_ms([trace.time_to_first_token for trace in self.results.traces], percentile)

    def itl_ms(self, percentile: float, /) -> float:
        """Returns a percentile of all gaps between tokens in milliseconds, or NaN if none.

        Args:
            percentile: A number from 0 to 100.

        Raises:
            ValueError: The percentile is outside that range.
        """
        gaps = [gap for trace in self.results.traces for gap in trace.token_to_token]
        return _in_ms(gaps, percentile)

    def __str__(self) -> str:
        succeeded, failed = len(self.results.traces), sum(self.failures.values())
        rows = [
            ("Model", self.model),
            ("Requests", f"{succeeded:,} succeeded, {failed:,} failed, in {self.seconds:.2f} s"),
            ("Requests a second", f"{self.requests_per_second:,.2f}"),
            ("Tokens a second", f"{self.tokens_per_second:,.1f}"),
            ("", ""),
            ("Milliseconds", "".join(f"{f'p{each}':>10}" for each in PERCENTILES)),
            ("To first token", "".join(_cell(self.ttft_ms(each)) for each in PERCENTILES)),
            ("Between tokens", "".join(_cell(self.itl_ms(each)) for each in PERCENTILES)),
        ]
        if failed:
            rows += [("", ""), ("Failures", f"{'count':>10}  first message")]
        for kind, count in self.failures.items():
            rows.append((kind, f"{count:>10,}  {self.first_errors.get(kind, '')}"))
        return "\n".join(f"{label:<19}{value}".rstrip() for label, value in rows)


def _in_ms(microseconds: list[int], percentile: float) -> float:
    import numpy as np

    if not 0 <= percentile <= 100:
        raise ValueError(f"percentile must be from 0 to 100, not {percentile}")
    return float(np.percentile(microseconds, percentile)) / 1000 if microseconds else math.nan


def _cell(milliseconds: float) -> str:
    return f"{'-':>10}" if math.isnan(milliseconds) else f"{milliseconds:>10,.2f}"
