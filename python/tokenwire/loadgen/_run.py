"""Sending a plan's requests on schedule."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import aclosing, nullcontext
from itertools import cycle, islice

from tqdm import tqdm

from tokenwire._types.errors import StreamError
from tokenwire.loadgen._client import OUT_OF_FILES, Client
from tokenwire.loadgen._endpoint import EndpointError
from tokenwire.loadgen._headroom import TICK_SECONDS, Headroom
from tokenwire.loadgen._open_files import allow_open_files
from tokenwire.loadgen._plan import Plan, Tally, log
from tokenwire.loadgen._stopwatch import Failure, Stopwatch, Success
from tokenwire.loadgen._sweep import prepare_sweep

_STATS_SECONDS = 0.25
_REDRAW_SECONDS = 0.1
_CLEANUP_SECONDS = 2
_SPARE_FILES = 32
# uvloop rounds a shorter sleep to none, and spinning would pass for a busy client.
_TIMER_SECONDS = 0.001


def run(plan: Plan, *, progress: bool) -> Tally:
    """Ctrl-C and a hopeless endpoint end the run early, and are left in `stopped_by`.

    The event loop has a thread of its own. So Ctrl-C never lands inside it, on any system, and
    the caller may be in a loop already, as a notebook is.
    """
    if plan.concurrency + _SPARE_FILES > (limit := allow_open_files()):
        raise ValueError(
            f"a concurrency of {plan.concurrency} needs more than the {limit} open files that "
            "this process may have; see ulimit -n"
        )
    tally, stop = Tally(), threading.Event()
    ended: futures.Future[None] = futures.Future()
    thread = threading.Thread(
        target=_work, args=(plan, tally, stop, ended), name="tokenwire-loadgen", daemon=True
    )
    try:
        thread.start()
        _wait(ended, tally, plan.requests, progress)
        ended.result()
    except (EndpointError, KeyboardInterrupt) as error:
        tally.stopped_by = error
    finally:
        stop.set()
        thread.join(_CLEANUP_SECONDS)
    if OUT_OF_FILES in tally.failures:
        tally.client_shortage = "it ran out of open files"
    tally.warn()
    return tally


def _wait(ended: futures.Future[None], tally: Tally, requests: int, progress: bool) -> None:
    # Even a disabled bar would leave a thread of tqdm's behind.
    with tqdm(total=requests, unit="request", leave=False) if progress else nullcontext() as bar:
        while not futures.wait([ended], _REDRAW_SECONDS).done:
            if bar is None:
                continue
            if failed := tally.failures.copy().total():
                bar.set_postfix(failed=failed, refresh=False)
            bar.update(len(tally.successes) + failed - bar.n)


def _work(plan: Plan, tally: Tally, stop: threading.Event, ended: futures.Future[None]) -> None:
    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            runner.run(_measure(plan, tally, stop))
    except BaseException as error:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        ended.set_exception(error)
    else:
        ended.set_result(None)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


async def _measure(plan: Plan, tally: Tally, stop: threading.Event) -> None:
    client = Client(plan.endpoint, plan.timeout)
    async with aclosing(client):
        headroom, sender = Headroom(), _Sender(plan, client, tally)
        sending = asyncio.create_task(sender.send_all())
        while not (sending.done() or stop.is_set()):
            await asyncio.wait([sending], timeout=TICK_SECONDS)
            headroom.tick()
        # Only successes are timed, so a client that is busy with quick refusals spoils no figure.
        headroom.keep_only(sender.success_spans())
        tally.client_shortage, tally.resent = headroom.shortage(), client.resent
        if sending.cancel():
            await asyncio.wait([sending])
        else:
            sending.result()


class _Sender:
    def __init__(self, plan: Plan, client: Client, tally: Tally) -> None:
        self._plan = plan
        self._client = client
        self._tally = tally
        self._model = plan.model or ""
        self._may_have_stats = plan.poll_stats
        self._start = time.perf_counter_ns()
        self._epoch = time.time_ns() - self._start

    async def send_all(self) -> None:
        plan = self._plan
        lengths = islice(cycle(await self._prepare()), plan.requests)
        polling = asyncio.create_task(self._poll_stats())
        self._start = time.perf_counter_ns()
        try:
            async with asyncio.TaskGroup() as group:
                if plan.rate:
                    await self._send_at_rate(group, lengths, plan.rate)
                else:
                    for _ in range(plan.concurrency):
                        group.create_task(self._send_in_turn(lengths))
        finally:
            polling.cancel()
            await asyncio.wait([polling])
        if self._may_have_stats:
            await self._sample_stats()

    def success_spans(self) -> Iterator[tuple[float, float]]:
        """When each successful request began and ended, by `perf_counter`."""
        for success in self._tally.successes:
            start, end = success.trace.start.to_ns(), success.trace.complete.to_ns()
            yield (start - self._epoch) / 1e9, (end - self._epoch) / 1e9

    async def _prepare(self) -> Sequence[int]:
        """Settles the model, and returns one round of prompt lengths."""
        plan, max_model_len = self._plan, None
        if not self._model:
            self._model, max_model_len = await self._find_model()
        elif plan.is_sweep:
            max_model_len = await self._client.max_model_len(self._model)
        self._tally.model = plan.endpoint.quote(self._model)
        if not plan.is_sweep:
            return plan.prompt_lengths
        max_tokens = plan.bodies.max_tokens
        return await prepare_sweep(plan.prompt_lengths, max_tokens, max_model_len, self._probe)

    async def _probe(self, length: int) -> int | None:
        outcome = await self._attempt(length, self._plan.bodies.make(self._model, length), None)
        if isinstance(outcome, Success) and outcome.has_usage:
            return outcome.trace.initial_tokens
        return None

    async def _find_model(self) -> tuple[str, int | None]:
        models = await self._client.models()
        first, *others = models
        if others:
            name = self._plan.endpoint.quote(first)
            log.warning(
                "the endpoint has %d models; measuring the first, %s", len(others) + 1, name
            )
        return first, models[first]

    async def _send_in_turn(self, lengths: Iterator[int]) -> None:
        for length in lengths:
            await self._record(length, self._plan.bodies.make(self._model, length), None)

    async def _send_at_rate(
        self, group: asyncio.TaskGroup, lengths: Iterator[int], rate: float
    ) -> None:
        for number, length in enumerate(lengths):
            body = self._plan.bodies.make(self._model, length)
            due = self._start + round(number / rate * 1e9)
            # Even when behind, let the open streams be read.
            await asyncio.sleep(0)
            while (wait := due - time.perf_counter_ns()) > 0:
                await asyncio.sleep(max(wait / 1e9, _TIMER_SECONDS))
            group.create_task(self._record(length, body, due))

    async def _record(self, length: int, body: bytes, due: int | None) -> None:
        self._tally.add(await self._attempt(length, body, due))
        self._tally.seconds = (time.perf_counter_ns() - self._start) / 1e9

    async def _attempt(self, length: int, body: bytes, due: int | None) -> Success | Failure:
        stopwatch = Stopwatch(time.perf_counter_ns() if due is None else due)
        try:
            failure = await self._client.stream(body, stopwatch)
            return failure or stopwatch.finish(length, self._plan.bodies.max_tokens, self._epoch)
        except StreamError as error:
            return self._client.stream_failure(error)

    async def _poll_stats(self) -> None:
        while self._may_have_stats:
            await self._sample_stats()
            await asyncio.sleep(_STATS_SECONDS)

    async def _sample_stats(self) -> None:
        if stats := await self._client.stats():
            self._tally.stats[stats.iteration_counter] = stats
        # An endpoint without them is asked only once.
        self._may_have_stats = bool(self._tally.stats)
