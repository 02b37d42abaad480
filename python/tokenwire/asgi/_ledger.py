"""Follows an app's open requests, and bills each of them once."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import monotonic, time
from typing import TYPE_CHECKING

from tokenwire._calls.request import Request
from tokenwire.asgi._bill import Bill, Tally
from tokenwire.asgi._failure import log

if TYPE_CHECKING:
    from tokenwire.asgi._metrics import Metrics

_LONGEST_NAME = 200
# How long the requests that a stopping server has cancelled get to end and to be billed.
_LAST_SECONDS = 5.0


class Ledger:
    def __init__(self, on_usage: Callable[[Bill], object] | None, metrics: Metrics | None) -> None:
        self.on_usage = on_usage
        self.metrics = metrics
        self.open = 0

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        """uvicorn cancels the requests that outlast its patience, and then waits only for this."""
        yield
        deadline = monotonic() + _LAST_SECONDS
        while self.open and monotonic() < deadline:
            await asyncio.sleep(0.01)


class Entry:
    """One request in the ledger. It must be closed."""

    def __init__(self, ledger: Ledger, api: str) -> None:
        self.api = api
        # A request that is refused may have neither.
        self.request: Request | None = None
        self.tally: Callable[[], Tally] = Tally
        self.first_event: float | None = None
        self._ledger = ledger
        self._began = monotonic()
        self._is_due = bool(ledger.on_usage or ledger.metrics)
        self._hook: Awaitable[object] | None = None
        ledger.open += 1
        if ledger.metrics:
            ledger.metrics.open.inc()

    def bill(self, status: int, error: str | None) -> None:
        """Only the first call counts. A failure to bill does not cost the client its answer."""
        if not self._is_due:
            return
        self._is_due = False
        ledger, request, seconds = self._ledger, self.request, monotonic() - self._began
        try:
            tally = self.tally()
            bill = Bill(
                round(time() - seconds, 3),
                request.model[:_LONGEST_NAME] if request else "",
                request.client_api if request else self.api,
                status,
                tally.usage,
                tally.estimated,
                error or tally.error,
                round(seconds, 4),
                tally.failovers,
            )
            try:
                result = ledger.on_usage(bill) if ledger.on_usage else None
                if result is not None and inspect.isawaitable(result):
                    self._hook = result
            finally:
                if ledger.metrics:
                    ledger.metrics.count(bill, self.first_event and self.first_event - self._began)
        except Exception:
            log.exception("A request could not be billed")

    async def close(self) -> None:
        try:
            if self._hook is not None:
                await asyncio.shield(self._hook)
        except Exception:
            log.exception("A request could not be billed")
        finally:
            self._ledger.open -= 1
            if self._ledger.metrics:
                self._ledger.metrics.open.dec()
