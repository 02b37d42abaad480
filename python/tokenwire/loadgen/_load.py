"""A load run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenwire._extras import require_extra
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
    """Streams `requests` answers, `concurrency` at a time or `rate` a second. See docs/load.md.

    Failed requests are counted. An endpoint that cannot be measured raises `EndpointError`.
    The files are written if any request succeeded, also before a `KeyboardInterrupt` goes on.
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
