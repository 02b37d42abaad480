"""Prometheus metrics, made from the bills."""

from __future__ import annotations

import os
from collections.abc import Container
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)
from starlette.responses import Response

from tokenwire.asgi._bill import Bill

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self, models: Container[str]) -> None:
        self._models = models
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "tokenwire", registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(
                name, meaning, ["model"], "tokenwire", registry=registry, buckets=_SECONDS
            )

        # Finding a series by its labels costs more than adding to it.
        labels = "model", "api", "status", "error"
        self._requests = cache(counter("requests", "Requests that have ended", *labels).labels)
        self._tokens = cache(counter("tokens", "Tokens billed", "model", "kind").labels)
        self._failovers = counter("failovers", "Moves to another server", "model").labels
        self._seconds = cache(histogram("request_seconds", "Time to an answer's end").labels)
        self._first = cache(histogram("first_event_seconds", "Time to a first event").labels)
        self.open = Gauge(
            "tokenwire_open_requests",
            "Requests that are being answered",
            registry=registry,
            multiprocess_mode="livesum",
        )

    def count(self, bill: Bill, first_event_seconds: float | None) -> None:
        # A name that a client made up would be a new series each time.
        model = bill.model if bill.model in self._models else ""
        self._requests(model, bill.api, bill.status, bill.error or "").inc()
        if bill.error == "refused":
            # It would make the answers look faster than they are.
            return
        self._tokens(model, "prompt").inc(bill.usage.prompt_tokens or 0)
        self._tokens(model, "completion").inc(bill.usage.completion_tokens or 0)
        self._seconds(model).observe(bill.seconds)
        if first_event_seconds is not None:
            self._first(model).observe(first_event_seconds)
        if bill.failovers:
            self._failovers(model).inc(bill.failovers)

    def response(self) -> Response:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
