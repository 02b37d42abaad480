"""Pictures of results. Nothing here touches pyplot's global state or needs a display."""

from __future__ import annotations

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tokenwire.loadgen._report import PERCENTILES
from tokenwire.protocol import CalibrationResults, LoadgenResults, ScatterData

_POINTS, _LINES = "#1f6fb2", "#c8501e"
_BINS = 50


def draw(results: LoadgenResults | CalibrationResults, model: str, file_format: str) -> bytes:
    figure = Figure(figsize=(10, 4), dpi=110, layout="constrained")
    first, between = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    if isinstance(results, CalibrationResults):
        _draw_calibration(first, between, results)
    else:
        _draw_load(first, between, results)
    figure.suptitle(f"{model}: {len(results.traces):,} requests", parse_math=False)
    for axes, title in ((first, "Time to first token"), (between, "Time between tokens")):
        axes.set_title(title)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format=file_format)
    return file.getvalue()


def _draw_calibration(first: Axes, between: Axes, results: CalibrationResults) -> None:
    fit = results.performance_model
    _draw_fit(first, results.t2ft_scatter_data, fit.t2ft_intercept, fit.t2ft_slope, fit.t2ft_fit_r2)
    _draw_fit(
        between, results.t2tl_scatter_data, fit.t2tl_intercept, fit.t2tl_slope, fit.t2tl_fit_r2
    )


def _draw_fit(
    axes: Axes, points: ScatterData[float], intercept: float, slope: float, r2: float
) -> None:
    milliseconds, ends = np.array(points.y) / 1000, np.array([0, max(points.x)])
    label = f"{intercept / 1000:,.2f} ms {slope:+,.2f} µs a prompt token, R² {r2:.3f}"
    axes.scatter(points.x, milliseconds, s=22, alpha=0.6, color=_POINTS, label="a request")
    axes.plot(ends, (intercept + slope * ends) / 1000, color=_LINES, label=label)
    # From zero, so that noise about a flat line looks as small as it is.
    axes.set(xlabel="Prompt tokens", ylabel="Milliseconds", ylim=(0, milliseconds.max() * 1.3 or 1))
    axes.legend(loc="upper left")


def _draw_load(first: Axes, between: Axes, results: LoadgenResults) -> None:
    origin = min(trace.start for trace in results.traces).to_ns()
    starts = [(trace.start.to_ns() - origin) / 1e9 for trace in results.traces]
    delays = np.array([trace.time_to_first_token for trace in results.traces]) / 1000
    gaps = np.array([gap for trace in results.traces for gap in trace.token_to_token]) / 1000
    first.scatter(starts, delays, s=14, alpha=0.6, color=_POINTS)
    first.set(xlabel="Request's start, seconds", ylabel="Milliseconds")
    first.set_ylim(0, delays.max() * 1.4 or 1)
    between.set(xlabel="Milliseconds", ylabel="Tokens")
    if gaps.size:
        between.hist(gaps, _BINS, range=(0, gaps.max() * 1.4 or 1), log=True, color=_POINTS)
    for axes, values, mark in ((first, delays, first.axhline), (between, gaps, between.axvline)):
        if values.size:
            for percentile, style in zip(PERCENTILES, ("-", "--", ":"), strict=True):
                value = float(np.percentile(values, percentile))
                mark(value, color=_LINES, linestyle=style, label=f"p{percentile} {value:,.1f} ms")
            axes.legend(loc="upper right")
