"""A load run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire._calls.extras import require_extra
from tokenwire.loadgen._checks import MOST_TOKENS, count, positive
from tokenwire.loadgen._endpoint import Api, Endpoint
from tokenwire.loadgen._outputs import FilePath, Outputs
from tokenwire.loadgen._plan import Plan, carrying
from tokenwire.loadgen._prompts import Bodies
from tokenwire.loadgen._report import LoadReport
from tokenwire.protocol import LoadgenResults

DEFAULT_CONCURRENCY = 8
DEFAULT_REQUESTS = 100


def load(
    url: str,
    *,
    model: str | None = None,
    api: Api = "chat",
    concurrency: int | None = None,
    rate: float | None = None,
    requests: int | None = None,
    prompt_tokens: int = 128,
    max_tokens: int = 64,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    timeout: float = 600.0,
    output: FilePath | None = None,
    plot: FilePath | None = None,
    progress: bool = False,
) -> LoadReport:
    """Measures the throughput and latency of an OpenAI-compatible server under load.

    The call blocks until all requests have ended. The files are written if any request succeeded,
    also before a `KeyboardInterrupt` goes on. See docs/load.md.

    Args:
        url: The server's URL, with or without `/v1`.
        model: The model to ask for. The default is the first that the server lists.
        api: The API to call, `"chat"` or `"completions"`.
        concurrency: How many requests are open at once. The default is 8.
        rate: In place of `concurrency`, how many requests start each second, however slow the
            answers are.
        requests: How many requests to send. The default is 100, or the concurrency if that is more.
        prompt_tokens: About how many tokens each prompt has.
        max_tokens: The most tokens to ask for in each answer.
        api_key: The key to send. By default, `https://api.openai.com` gets `$OPENAI_API_KEY`, and
            any other server gets none. `""` sends none.
        headers: Headers to add to each request.
        extra_body: Fields to add to each request. A value of `None` removes that field.
        timeout: The most seconds to wait for each request.
        output: A file to write the `LoadgenResults` to, as JSON.
        plot: A `.png`, `.svg` or `.pdf` file to draw the results in.
        progress: Whether to show a progress bar.

    Returns:
        The figures of the run. Requests that failed are counted in it, even if all did.

    Raises:
        EndpointError: The server cannot be measured, as when it is unreachable or refuses the key.
        ValueError: An argument has a wrong value, or both `concurrency` and `rate` are given.
        OSError: A file cannot be written.
        ImportError: The `loadgen` extra is not installed.
    """
    require_extra("loadgen", "aiohttp", "tqdm")
    from tokenwire.loadgen._run import run

    if concurrency is not None and rate is not None:
        raise ValueError("give concurrency or rate, but not both")
    concurrency = count("concurrency", DEFAULT_CONCURRENCY if concurrency is None else concurrency)
    if requests is None:
        requests = max(DEFAULT_REQUESTS, concurrency)
    requests = count("requests", requests)
    plan = Plan(
        endpoint=Endpoint(url, api, api_key, headers),
        bodies=Bodies(api, count("max_tokens", max_tokens, most=MOST_TOKENS), extra_body),
        model=model,
        timeout=positive("timeout", timeout),
        requests=requests,
        prompt_lengths=[count("prompt_tokens", prompt_tokens, most=MOST_TOKENS)],
        concurrency=min(concurrency, requests),
        rate=None if rate is None else positive("rate", rate),
        poll_stats=True,
    )
    outputs = Outputs(output, plot)
    tally = run(plan, progress=progress)
    report = LoadReport(
        model=tally.model,
        results=LoadgenResults(tally.stats, tally.traces()),
        seconds=tally.seconds,
        completion_tokens=sum(each.completion_tokens for each in tally.successes),
        failures=dict(tally.failures.most_common()),
        first_errors=tally.first_errors,
        client_limited=tally.client_shortage is not None,
    )
    with carrying(report if tally.successes or tally.failures else None):
        if tally.successes:
            outputs.write(report.results, tally.model)
        if tally.stopped_by:
            raise tally.stopped_by
    return report
