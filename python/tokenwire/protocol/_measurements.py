"""Records of load runs and calibrations. Durations are in microseconds."""

from __future__ import annotations

import json
import math
import os
import typing
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from tokenwire._stored import stored
from tokenwire.protocol._codec import U32, U64, Wire

T = TypeVar("T", bound=float)

_Nanoseconds = typing.Annotated[int, 10**9]


class _Stored(Wire):
    __slots__ = ()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Reads JSON in UTF-8, UTF-16 or UTF-32. A `ValueError` names the line or the field."""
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
    """A wall-clock time, not before 1970."""

    secs_since_epoch: U64
    nanos_since_epoch: _Nanoseconds

    @classmethod
    def from_ns(cls, nanoseconds: int) -> Self:
        """From a reading of `time.time_ns()`."""
        if nanoseconds < 0:
            raise ValueError(f"a SystemTime cannot be before 1970: {nanoseconds} ns")
        return cls(*divmod(nanoseconds, 10**9))

    def to_ns(self) -> int:
        return self.secs_since_epoch * 10**9 + self.nanos_since_epoch


@stored
@dataclass(slots=True)
class Stats(Wire):
    """An engine's state at one iteration. Memory is in bytes."""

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
    """One request's timing. `initial_tokens` is the length of its prompt."""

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
    x: list[T]
    y: list[T]


@stored
@dataclass(slots=True)
class PerformanceModel(Wire):
    """Time to first token (t2ft) and between tokens (t2tl), as lines over the prompt's length."""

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
    """A sweep over prompt lengths: the fits, their points and the rates derived from them."""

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
    """A load run: the engine's state by iteration, and a trace for each request."""

    stats_by_iteration: dict[U64, Stats]
    traces: list[Trace]
