"""One request's way from the engine to its generator.

Each prompt is submitted with vLLM's public `generate`, in a task of its own. That call reports
errors, outside aborts and a dead engine, and cancelling it aborts the prompt. The tokens come from
the same call, or sooner from an output hook. However an answer ends, its outbox is closed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

from tokenwire._native import DeltaGenerator, dumps
from tokenwire.vllm._outbox import Outbox

_TRANSFERS = ("kv_transfer_params", "ec_transfer_params")


class _Hook(Protocol):
    """What an answer needs of `OutputHook`, which imports this module."""

    def claiming(self, answer: Answer, first_index: int) -> AbstractContextManager[None]: ...


@dataclass(slots=True)
class Submission:
    """The arguments with which vLLM's own handler would have called `generate`."""

    prompt: Any
    params: Any
    request_id: str
    options: dict[str, Any]


class ChoiceFailedError(Exception):
    """The engine has ended a choice with the finish reason `error`."""


class Answer:
    """Feeds a generator with the output for some prompts, and an outbox with its frames."""

    def __init__(
        self,
        generator: DeltaGenerator,
        submissions: Sequence[Submission],
        outbox: Outbox,
        *,
        stream: bool,
        has_stop_strings: bool,
        streams_transfers: bool,
    ) -> None:
        self.generator = generator
        self.submissions = submissions
        self.outbox = outbox
        self.stream = stream
        self.has_stop_strings = has_stop_strings
        self.error: BaseException | None = None
        # How many of the prompt's tokens were read from the prefix cache, and written to it.
        self.cache_counts: tuple[int | None, int | None] | None = None
        # Is called once those counts are known, which in a stream is before the first step.
        self.on_cache: Callable[[], object] | None = None
        # What the engine's connectors tell the next stage of a disaggregated deployment.
        self.transfers: dict[str, Any] = dict.fromkeys(_TRANSFERS)
        self._streams_transfers = streams_transfers and stream
        self._unsent_transfer: Any = None
        self._tasks: list[asyncio.Task[None]] = []
        self._unfinished = len(submissions)

    def start(self, engine: Any, hook: _Hook | None) -> None:
        """Submits the prompts."""
        positions = range(len(self.submissions))
        self._tasks = [asyncio.create_task(self._follow(engine, hook, at)) for at in positions]

    def fail(self, error: BaseException) -> None:
        """Ends an answer that has not ended, and aborts whatever the engine still has of it."""
        if not self.outbox.is_closed:
            self.error = error
            self.outbox.close()
            for task in self._tasks:
                task.cancel()

    def abandon(self) -> None:
        """Like `fail`, when nobody is left to tell."""
        if not self.outbox.is_closed:
            self.fail(ConnectionAbortedError("the client has disconnected"))

    def send(self, frames: bytes) -> None:
        """Queues frames for the client, and fails if the client has stopped reading."""
        if frames and not self.outbox.put(frames):
            limit = self.outbox.limit
            self.fail(BufferError(f"the client is more than {limit} bytes behind its stream"))

    def step(
        self, index: int, ids: Sequence[int], rows: Any, finish: str | None, stop_reason: Any
    ) -> None:
        """Takes a choice's output. `rows` starts with the ids and the values of its logprobs."""
        if finish == "error":
            self.fail(ChoiceFailedError())
        elif not self.outbox.is_closed:
            has_rows = rows is not None and len(ids) > 0
            frames = self.generator.step(
                ids,
                index=index,
                top_ids=rows[0] if has_rows else None,
                top_logprobs=rows[1] if has_rows else None,
                _sampled_first=has_rows,
                finish_reason=finish,
                stop_reason=stop_reason,
            )
            if self._unsent_transfer is not None and frames and finish:
                # `update` would leave out their nulls and empty lists, which the next stage reads.
                member = dumps({"kv_transfer_params": self._unsent_transfer})[1:]
                frames = b"%b,%b\n\n" % (frames.removesuffix(b"}\n\n"), member)
            self.send(frames)

    def note_cache(self, source: Any, remote: int | None = None) -> None:
        """Keeps the cache's counts from a row's `prefill_stats` or from a `RequestOutput`.

        After a remote prefill, vLLM reports that server's count.
        """
        created = getattr(source, "num_cache_creation_tokens", None)
        self.cache_counts = (source.num_cached_tokens if remote is None else remote, created)
        # Letting go of it frees the answer without the garbage collector.
        on_cache, self.on_cache = self.on_cache, None
        if on_cache:
            on_cache()

    def note_transfers(self, source: Any, index: int) -> None:
        """Takes the connectors' parameters from a row or a `RequestOutput`, before its step."""
        is_first_prompt = index < self.submissions[0].params.n
        for name in _TRANSFERS:
            value = getattr(source, name, None)
            # Of several prompts, a whole response has the first one's.
            if value is not None and (self.stream or is_first_prompt):
                self.transfers[name] = value
        if self._streams_transfers:
            self._unsent_transfer = source.kv_transfer_params

    async def _follow(self, engine: Any, hook: _Hook | None, position: int) -> None:
        given = self.submissions[position]
        first_index = position * given.params.n
        try:
            outputs = engine.generate(given.prompt, given.params, given.request_id, **given.options)
            with hook.claiming(self, first_index) if hook else nullcontext():
                async with aclosing(outputs):
                    async for output in outputs:
                        self._read(output, position, first_index, has_tokens=hook is None)
        except Exception as error:
            self.fail(error)
        except asyncio.CancelledError:
            self.fail(RuntimeError("the server has cancelled the request"))
            raise
        self._unfinished -= 1
        if not self._unfinished:
            self.outbox.close()

    def _read(self, output: Any, position: int, first_index: int, has_tokens: bool) -> None:
        # vLLM reports the counts of a stream's first output, and of a whole response's last prompt.
        if self.cache_counts is None if self.stream else position == len(self.submissions) - 1:
            self.note_cache(output)
        if has_tokens:
            self.note_transfers(output, first_index)
        for choice in output.outputs:
            # After the hook, all that can be new is the finish of a choice aborted from outside.
            ids, rows = (choice.token_ids, _rows(choice.logprobs)) if has_tokens else ((), None)
            index = first_index + choice.index
            try:
                self.step(index, ids, rows, choice.finish_reason, choice.stop_reason)
            except Exception as error:
                raise unwritable(error) from error


def unwritable(error: Exception) -> Exception:
    """vLLM takes a `ValueError` for the client's fault, which a refused step is not."""
    return RuntimeError(f"tokenwire could not write the engine's output: {error}")


def _rows(flat: Any) -> tuple[list[list[int]], list[list[float]]] | None:
    """Cuts vLLM's `FlatLogprobs` into rows. Those that it has merged differ in length."""
    if not flat:
        return None
    rows = list(map(slice, flat.start_indices, flat.end_indices))
    return [flat.token_ids[row] for row in rows], [flat.logprobs[row] for row in rows]
