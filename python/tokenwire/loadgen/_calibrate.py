"""A sweep over prompt lengths, and the lines through it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tokenwire._calls.extras import require_extra
from tokenwire.loadgen._checks import MOST_TOKENS, count, positive
from tokenwire.loadgen._endpoint import Api, Endpoint, EndpointError
from tokenwire.loadgen._outputs import FilePath, Outputs
from tokenwire.loadgen._plan import Plan, carrying, log
from tokenwire.loadgen._prompts import Bodies
from tokenwire.protocol import CalibrationResults, PerformanceModel, ScatterData, Trace

# A multiplication and an addition, for each parameter and each token of the prompt.
_FLOPS_A_PARAMETER = 2
# Below this R² the slope is mostly noise, and dividing by it gives any figure at all.
_TRUSTED_R2 = 0.5
# The line between tokens is often flat, so R² says nothing of its intercept. These judge it, as
# shares of the intercept: its standard error, and how far the line falls over the sweep.
_TRUSTED_ERROR = 0.05
_TRUSTED_FALL = 0.01


def calibrate(
    url: str,
    *,
    model: str | None = None,
    api: Api = "chat",
    prompt_tokens: Iterable[int] = (128, 512, 1024, 1536, 2048, 3072),
    repeats: int = 4,
    max_tokens: int = 32,
    parameters: float | None = None,
    bytes_per_parameter: float = 2.0,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    timeout: float = 600.0,
    output: FilePath | None = None,
    plot: FilePath | None = None,
    progress: bool = False,
) -> CalibrationResults:
    """Fits the timing of an OpenAI-compatible server to the length of the prompt.

    The call sends one request at a time, and blocks until the last has ended. On a
    `KeyboardInterrupt`, the files are written from the requests so far before it goes on. See
    docs/load.md.

    Args:
        url: The server's URL, with or without `/v1`.
        model: The model to ask for. The default is the first that the server lists.
        api: The API to call, `"chat"` or `"completions"`.
        prompt_tokens: The prompt lengths to measure. At least two must differ.
        repeats: How many requests to send for each length.
        max_tokens: The most tokens to ask for in each answer. It must be at least 2.
        parameters: The model's number of active parameters. It is needed to estimate the server's
            compute and memory bandwidth.
        bytes_per_parameter: The size of one parameter, for the estimate of the bandwidth.
        api_key: The key to send. By default, `https://api.openai.com` gets `$OPENAI_API_KEY`, and
            any other server gets none. `""` sends none.
        headers: Headers to add to each request.
        extra_body: Fields to add to each request. A value of `None` removes that field.
        timeout: The most seconds to wait for each request.
        output: A file to write the results to, as JSON.
        plot: A `.png`, `.svg` or `.pdf` file to draw the results in.
        progress: Whether to show a progress bar.

    Returns:
        The fitted lines and their points, which a `MockEngine` can replay.

    Raises:
        EndpointError: The server cannot be measured, or fewer than two lengths were measured.
        ValueError: An argument has a wrong value.
        OSError: A file cannot be written.
        ImportError: The `loadgen` extra is not installed.
    """
    require_extra("loadgen", "aiohttp", "tqdm")
    from tokenwire.loadgen._run import run

    if not isinstance(prompt_tokens, Iterable):
        raise TypeError(f"prompt_tokens must be a list, not {type(prompt_tokens).__name__}")
    lengths = [count("prompt_tokens", each, most=MOST_TOKENS) for each in prompt_tokens]
    if len(set(lengths)) < 2:
        raise ValueError(f"a line needs two different prompt lengths or more, not {lengths}")
    repeats = count("repeats", repeats)
    parameters = 0.0 if parameters is None else positive("parameters", parameters)
    model_bytes = parameters * positive("bytes_per_parameter", bytes_per_parameter)
    plan = Plan(
        endpoint=Endpoint(url, api, api_key, headers),
        bodies=Bodies(api, count("max_tokens", max_tokens, least=2, most=MOST_TOKENS), extra_body),
        model=model,
        timeout=positive("timeout", timeout),
        requests=len(lengths) * repeats,
        prompt_lengths=lengths,
        is_sweep=True,
    )
    outputs = Outputs(output, plot)
    tally = run(plan, progress=progress)
    traces, failures = tally.traces(), "; ".join(tally.describe_failures())
    problem = _shortfall(traces)
    if problem and not tally.stopped_by:
        raise EndpointError(f"cannot fit a line: {problem}{f' ({failures})' if failures else ''}")
    if tally.stopped_by and not any(trace.token_to_token for trace in traces):
        raise tally.stopped_by
    if problem:
        log.warning("a slope is unknown and written as 0: %s", problem)
    if failures:
        log.warning("failed requests are left out of the fit: %s", failures)
    results = _fit(traces, parameters, model_bytes)
    with carrying(results):
        outputs.write(results, tally.model)
        if tally.stopped_by:
            raise tally.stopped_by
    return results


def _shortfall(traces: list[Trace]) -> str | None:
    if not traces:
        return "no request succeeded"
    if len({trace.initial_tokens for trace in traces}) < 2:
        return "only one prompt length was measured"
    if len({trace.initial_tokens for trace in traces if trace.token_to_token}) < 2:
        return "too few answers had a second token"
    return None


def _fit(traces: list[Trace], parameters: float, model_bytes: float) -> CalibrationResults:
    first = ScatterData(
        [float(trace.initial_tokens) for trace in traces],
        [float(trace.time_to_first_token) for trace in traces],
    )
    longer = [trace for trace in traces if trace.token_to_token]
    between = ScatterData(
        [float(trace.initial_tokens) for trace in longer],
        [sum(trace.token_to_token) / len(trace.token_to_token) for trace in longer],
    )
    fit = PerformanceModel.fit(first, between)
    prefill = fit.t2ft_slope if fit.t2ft_fit_r2 >= _TRUSTED_R2 else 0.0
    doubt = _doubt_about_intercept(between, fit.t2tl_intercept, fit.t2tl_slope)
    if doubt and model_bytes:
        log.warning("the memory bandwidth is unknown: %s", doubt)
    return CalibrationResults(
        effective_flops=_per_second(_FLOPS_A_PARAMETER * parameters, prefill),
        effective_memory_bandwidth=0.0 if doubt else _per_second(model_bytes, fit.t2tl_intercept),
        max_q=1,
        performance_model=fit,
        traces=traces,
        t2ft_scatter_data=first,
        t2tl_scatter_data=between,
    )


def _doubt_about_intercept(
    points: ScatterData[float], intercept: float, slope: float
) -> str | None:
    """Why the intercept is not the time that one pass over the weights takes, if it is not."""
    if intercept <= 0:
        return "the line of the time between tokens does not start above 0"
    if -slope * max(points.x) > _TRUSTED_FALL * intercept:
        return "longer prompts gave faster tokens, so something else set the pace"
    if _intercept_error(points, intercept, slope) > _TRUSTED_ERROR * intercept:
        return "the time between tokens varies too much; try more repeats on an idle server"
    return None


def _intercept_error(points: ScatterData[float], intercept: float, slope: float) -> float:
    """The standard error of a least-squares intercept. Two points show no error."""
    size = len(points.x)
    residuals = (y - intercept - slope * x for x, y in zip(points.x, points.y, strict=True))
    variance = sum(each**2 for each in residuals) / max(size - 2, 1)
    mean = sum(points.x) / size
    spread = sum((x - mean) ** 2 for x in points.x)
    return math.sqrt(variance * (1 / size + (mean**2 / spread if spread else 0)))


def _per_second(amount: float, microseconds: float) -> float:
    return amount / microseconds * 1e6 if microseconds > 0 else 0.0
