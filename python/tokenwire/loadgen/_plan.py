"""What a run is to send, and what came of it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tokenwire.loadgen._endpoint import Endpoint, EndpointError
from tokenwire.loadgen._prompts import Bodies
from tokenwire.loadgen._stopwatch import Failure, Success
from tokenwire.protocol import Stats, Trace

log = logging.getLogger("tokenwire.loadgen")


@dataclass(slots=True, kw_only=True)
class Plan:
    endpoint: Endpoint
    bodies: Bodies
    model: str | None
    timeout: float
    requests: int
    # Requests take these in rounds, so that a server's drift does not pass for a slope.
    prompt_lengths: Sequence[int]
    concurrency: int = 1
    # Requests a second, which replaces `concurrency`.
    rate: float | None = None
    # A sweep begins with a warm-up, and its lengths are fitted to the model's context.
    is_sweep: bool = False
    poll_stats: bool = False


@dataclass(slots=True)
class Tally:
    model: str = ""
    successes: list[Success] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)
    first_errors: dict[str, str] = field(default_factory=dict)
    stats: dict[int, Stats] = field(default_factory=dict)
    # From the start of the first request to the end of the last that ended.
    seconds: float = 0.0
    client_shortage: str | None = None
    resent: int = 0
    # Why the run ended early.
    stopped_by: EndpointError | KeyboardInterrupt | None = None

    def add(self, outcome: Success | Failure) -> None:
        if isinstance(outcome, Success):
            self.successes.append(outcome)
        else:
            self.first_errors.setdefault(outcome.kind, outcome.message)
            self.failures[outcome.kind] += 1

    def traces(self) -> list[Trace]:
        return sorted((each.trace for each in self.successes), key=lambda trace: trace.start)

    def describe_failures(self) -> list[str]:
        return [
            f"{count} x {kind}: {self.first_errors[kind]}"
            for kind, count in self.failures.most_common()
        ]

    def warn(self) -> None:
        """Logs whatever makes the figures less than they seem."""
        if self.client_shortage:
            chunks = sum(each.chunks for each in self.successes)
            log.warning(
                "the client, not the server, was the limit: %s, at %s chunks a second",
                self.client_shortage,
                f"{chunks / self.seconds if self.seconds else 0:,.0f}",
            )
        if self.resent:
            log.warning(
                "%d requests were sent again, since the server closed a kept-alive connection",
                self.resent,
            )
        if uncounted := sum(not each.has_usage for each in self.successes):
            log.warning("%d answers had no usage, so their chunks count as tokens", uncounted)


@contextmanager
def carrying(measured: object) -> Iterator[None]:
    """An error from the block takes what was measured along, for the commands to print."""
    try:
        yield
    except BaseException as error:
        vars(error)["_measured"] = measured
        raise


def measured_before(error: BaseException) -> Any:
    return vars(error).get("_measured")
