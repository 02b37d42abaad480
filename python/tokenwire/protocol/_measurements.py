"""Records of load runs and calibrations. Durations are in microseconds."""

import json
import math
import os
import typing
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from tokenwire._types.codec import U32, U64, Wire
from tokenwire._types.pickling import stored

T = TypeVar("T", bound=float)

_Nanoseconds = typing.Annotated[int, 10**9]


class _Stored(Wire):
    __slots__ = ()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the results from a JSON file.

        Args:
            path: The file, which may be in UTF-8, UTF-16 or UTF-32.

        Raises:
            OSError: The file cannot be read.
            ValueError: It does not hold such results. The message names the line or the field.
        """
        with open(os.fspath(path), "rb") as file:
            data = file.read()
        if not (text := data.decode(json.detect_encoding(data), "replace")).strip():
            raise ValueError("the file is empty")
        try:
            wire = json.loads(text)
        except json.JSONDecodeError as error:
            found = repr(text[error.pos]) if error.pos < len(text) else "the end"
            place = f"found {found} at line {error.lineno}, column {error.colno}"
            raise ValueError(f"the file is not JSON: {error.msg} ({place})") from None
        except RecursionError:
            raise ValueError("the file's JSON is nested too deeply") from None
        return cls.from_dict(wire)


@stored
@dataclass(slots=True, order=True)
class SystemTime(Wire):
    """A wall-clock time, not before 1970.

    Attributes:
        secs_since_epoch: The whole seconds since the start of 1970, in UTC.
        nanos_since_epoch: The nanoseconds beyond those seconds.
    """

    secs_since_epoch: U64
    nanos_since_epoch: _Nanoseconds

    @classmethod
    def from_ns(cls, nanoseconds: int) -> Self:
        """Makes a time from a reading of `time.time_ns()`.

        Args:
            nanoseconds: The nanoseconds since the start of 1970.

        Raises:
            ValueError: The number is negative.
        """
        if nanoseconds < 0:
            raise ValueError(f"a SystemTime cannot be before 1970: {nanoseconds} ns")
        return cls(*divmod(nanoseconds, 10**9))

    def to_ns(self) -> int:
        """Returns the nanoseconds since the start of 1970."""
        return self.secs_since_epoch * 10**9 + self.nanos_since_epoch


@stored
@dataclass(slots=True)
class Stats(Wire):
    """An engine's requests, cache and memory at one iteration.

    Attributes:
        time_since_last_forward_pass_us: The microseconds since the model last ran, if known.
        request_active_count: The requests in flight.
        request_context_count: Those that are still reading their prompt.
        request_generation_count: Those that are generating tokens.
        request_scheduled_count: Those that run in this iteration.
        request_max_count: The most requests that the engine runs at once.
        kv_free_cache_blocks: The blocks of the KV cache that are free.
        kv_max_cache_blocks: All the blocks of the KV cache.
        kv_used_cache_blocks: The blocks that are in use.
        kv_tokens_per_cache_block: The tokens that one block holds.
        runtime_cpu_memory_usage: The host memory in use, in bytes.
        runtime_gpu_memory_usage: The GPU memory in use, in bytes.
        runtime_pinned_memory_usage: The pinned host memory in use, in bytes.
        iteration_counter: The number of this iteration.
        microbatch_id: The number of its microbatch.
        total_context_tokens: The prompt tokens of the requests that are still reading their prompt.
        timestamp: When this was measured, as text.
    """

    time_since_last_forward_pass_us: U64 | None = field(default=None, kw_only=True)
    request_active_count: U32
    request_context_count: U32
    request_generation_count: U32
    request_scheduled_count: U32
    request_max_count: U32
    kv_free_cache_blocks: U64
    kv_max_cache_blocks: U64
    kv_used_cache_blocks: U64
    kv_tokens_per_cache_block: U64
    runtime_cpu_memory_usage: U64
    runtime_gpu_memory_usage: U64
    runtime_pinned_memory_usage: U64
    iteration_counter: U64
    microbatch_id: U64
    total_context_tokens: U32
    timestamp: str


@stored
@dataclass(slots=True)
class Trace(Wire):
    """The timing of one request that succeeded.

    Attributes:
        time_to_first_token: The wait for the first token, in microseconds.
        token_to_token: The wait for each later token, in microseconds.
        start: When the request began.
        complete: When its answer ended.
        initial_tokens: The length of its prompt.
        max_tokens: The most tokens that it asked for.
        t2ft_iteration_count: The engine's iterations up to the first token. A client cannot see
            them, so `load` and `calibrate` give 0.
        t2t_iteration_count: The same for each later token. They leave it empty.
    """

    time_to_first_token: U64
    token_to_token: list[U64]
    start: SystemTime
    complete: SystemTime
    initial_tokens: U32
    max_tokens: U32
    t2ft_iteration_count: U64
    t2t_iteration_count: list[U64]


@stored
@dataclass(slots=True)
class ScatterData(Wire, Generic[T]):
    """The points to which a line is fitted.

    Attributes:
        x: Each point's prompt length, in tokens.
        y: Each point's time, in microseconds.
    """

    x: list[T]
    y: list[T]


@stored
@dataclass(slots=True)
class PerformanceModel(Wire):
    """The time to the first token and between tokens, each as a line over the prompt's length.

    Attributes:
        t2ft_intercept: The time to the first token for an empty prompt, in microseconds.
        t2ft_slope: The microseconds that each token of the prompt adds to it.
        t2tl_intercept: The time between tokens for an empty prompt, in microseconds.
        t2tl_slope: The microseconds that each token of the prompt adds to it.
        t2ft_fit_r2: How well the first line fits, as R² from 0 to 1.
        t2tl_fit_r2: How well the second line fits.
    """

    t2ft_intercept: float
    t2ft_slope: float
    t2tl_intercept: float
    t2tl_slope: float
    t2ft_fit_r2: float
    t2tl_fit_r2: float

    @classmethod
    def fit(cls, t2ft: ScatterData[float], t2tl: ScatterData[float]) -> Self:
        """Fits each line by least squares.

        Constant `y` gives a flat line with an R² of 1. Otherwise constant `x` gives a flat line
        through the mean with an R² of 0.

        Args:
            t2ft: The measured times to the first token.
            t2tl: The measured times between tokens.

        Raises:
            ValueError: A set has no points, unequal numbers of `x` and `y`, or a number that is not
                finite.
        """
        first, between = _fit_line(t2ft, "t2ft"), _fit_line(t2tl, "t2tl")
        return cls(*first[:2], *between[:2], first[2], between[2])


def _fit_line(points: ScatterData[float], name: str) -> tuple[float, float, float]:
    """The intercept, the slope and R²."""
    xs, ys = list(map(float, points.x)), list(map(float, points.y))
    if not xs or len(xs) != len(ys):
        raise ValueError(f"{name} needs as many x as y, at least one, not {len(xs)} and {len(ys)}")
    if not all(map(math.isfinite, xs + ys)):
        raise ValueError(f"{name} must hold only finite numbers")
    # Rounding in the mean would hide that data is constant, so this comes first.
    if min(ys) == max(ys):
        return ys[0], 0.0, 1.0
    mean_x, mean_y = math.fsum(xs) / len(xs), math.fsum(ys) / len(ys)
    if min(xs) == max(xs):
        return mean_y, 0.0, 0.0
    dxs, dys = [x - mean_x for x in xs], [y - mean_y for y in ys]
    spread_x, spread_y = math.hypot(*dxs), math.hypot(*dys)
    r = math.fsum(dx / spread_x * dy / spread_y for dx, dy in zip(dxs, dys, strict=True))
    slope = r * spread_y / spread_x
    return mean_y - slope * mean_x, slope, min(r * r, 1.0)


@stored
@dataclass(slots=True)
class CalibrationResults(_Stored):
    """What `calibrate` measured over a sweep of prompt lengths.

    Attributes:
        effective_flops: The server's operations a second on a prompt, or 0 if that is unknown.
        effective_memory_bandwidth: The bytes of weights that it reads a second, or 0 if that is
            unknown.
        max_q: How many requests the sweep had open at once, which is 1.
        performance_model: The two fitted lines.
        traces: The timing of each request that succeeded.
        t2ft_scatter_data: The points of the line for the time to the first token.
        t2tl_scatter_data: The points of the line for the time between tokens.
    """

    effective_flops: float
    effective_memory_bandwidth: float
    max_q: U32
    performance_model: PerformanceModel
    traces: list[Trace]
    t2ft_scatter_data: ScatterData[float]
    t2tl_scatter_data: ScatterData[float]


@stored
@dataclass(slots=True)
class LoadgenResults(_Stored):
    """The raw measurements of a `load` run.

    Attributes:
        stats_by_iteration: The engine's state by the number of its iteration. It is empty unless
            the server has `GET /stats`.
        traces: The timing of each request that succeeded.
    """

    stats_by_iteration: dict[U64, Stats]
    traces: list[Trace]
