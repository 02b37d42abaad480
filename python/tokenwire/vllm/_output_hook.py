"""Takes the rows of our requests out of vLLM's output loop, before it makes objects of them.

This module and `_tuning` use vLLM's internals, so they run only on `CHECKED_VERSIONS`. A
choice's first and last rows still go on to vLLM, which keeps its own metrics and cleans up. An
exception here would end the loop for the whole server, so each row's is given to its request.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tokenwire.vllm._answer import Answer, unwritable

CHECKED_VERSIONS = ("0.32.0", "0.35.0", "0.36.0")


def is_checked(version: str) -> bool:
    """A build's suffix, such as `+cpu`, does not change the Python source."""
    return version.partition("+")[0] in CHECKED_VERSIONS


@dataclass(slots=True)
class _Claim:
    """Where the rows of one of the engine's requests go."""

    answer: Answer
    index: int
    # vLLM's `RequestState`.
    state: Any


class _PackedLogprobs:
    """The logprobs of a whole step, in which vLLM finds a row's by the row's position.

    Taking rows out moves the others, so vLLM must get a batch with only theirs.
    """

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self._starts = [*batch.cu_num_generated_tokens, len(batch.logprobs)]
        self._kept: list[tuple[int, int, int]] = []

    def of(self, position: int) -> tuple[Any, Any] | None:
        """The ids and the values of a row's logprobs, if it has any."""
        start, end = self._starts[position], self._starts[position + 1]
        if start == end:
            return None
        return self._batch.logprob_token_ids[start:end], self._batch.logprobs[start:end]

    def keep(self, position: int, new_position: int) -> None:
        """Notes where vLLM will look for a row's logprobs."""
        if count := self._starts[position + 1] - self._starts[position]:
            self._kept.append((new_position, position, count))

    def kept(self, rows: int) -> Any:
        """The batch for the rows that go on to vLLM."""
        return self._batch.gather_requests(self._kept, rows) if self._kept else None


class OutputHook:
    """Wraps two methods of vLLM's `OutputProcessor`. `stop` is its `FinishReason.STOP`."""

    def __init__(self, processor: Any, stop: Any) -> None:
        self._processor = processor
        self._stop = stop
        self._claims: dict[str, _Claim] = {}
        self._submitting: dict[object, tuple[Answer, int, dict[str, _Claim]]] = {}
        self._vllm_add_request = processor.add_request
        self._vllm_process_outputs = processor.process_outputs
        processor.add_request = self._add_request
        processor.process_outputs = self._process_outputs

    @contextmanager
    def claiming(self, answer: Answer, first_index: int) -> Iterator[None]:
        """Gives `answer` the rows of whatever the current task submits meanwhile.

        The task tells whose a request is, since clients choose ids and may repeat them.
        """
        task = asyncio.current_task()
        claims: dict[str, _Claim] = {}
        self._submitting[task] = (answer, first_index, claims)
        try:
            yield
        finally:
            del self._submitting[task]
            for request_id, claim in claims.items():
                if self._claims.get(request_id) is claim:
                    del self._claims[request_id]

    def _add_request(self, request: Any, *args: Any, **kwargs: Any) -> None:
        # vLLM calls this before the engine hears of the request, so no row can come first.
        self._vllm_add_request(request, *args, **kwargs)
        if submitting := self._submitting.get(asyncio.current_task()):
            answer, first_index, claims = submitting
            state = self._processor.request_states[request.request_id]
            claim = _Claim(answer, first_index + state.request_index, state)
            claims[request.request_id] = self._claims[request.request_id] = claim

    def _process_outputs(
        self, rows: list[Any], timestamp: float | None = None, stats: Any = None, **kwargs: Any
    ) -> Any:
        claims, states = self._claims, self._processor.request_states
        lora_states = self._processor.lora_states
        # Before vLLM 0.36, each row holds its own logprobs.
        are_in_rows, packed = "packed_logprobs" not in kwargs, None
        if kwargs.get("packed_logprobs") is not None:
            packed = _PackedLogprobs(kwargs["packed_logprobs"])
        for_vllm: list[Any] = []
        to_abort: list[str] = []
        for position, row in enumerate(rows, kwargs.get("first_output_idx", 0)):
            claim = claims.get(row.request_id)
            # An abort takes the state away at once, and the claim only when its task next runs.
            if claim is None or (state := claim.state) is not states.get(row.request_id):
                if packed:
                    packed.keep(position, len(for_vllm))
                for_vllm.append(row)
                continue
            try:
                if are_in_rows:
                    logprobs, row.new_logprobs = row.new_logprobs, None
                else:
                    logprobs = packed and packed.of(position)
                is_for_vllm = self._write(claim, row, logprobs, to_abort)
                if not is_for_vllm and stats is not None:
                    stats.update_from_output(
                        row, timestamp, False, state.stats, lora_states, state.lora_name
                    )
            except Exception as error:
                failure = unwritable(error)
                failure.__cause__ = error
                claim.answer.fail(failure)
                is_for_vllm = row.finish_reason is not None
            if is_for_vllm:
                for_vllm.append(row)
        if packed:
            kwargs.update(packed_logprobs=packed.kept(len(for_vllm)), first_output_idx=0)
        result = self._vllm_process_outputs(for_vllm, timestamp, stats, **kwargs)
        result.reqs_to_abort.extend(to_abort)
        return result

    def _write(self, claim: _Claim, row: Any, logprobs: Any, to_abort: list[str]) -> bool:
        """Gives a row to its answer, and returns whether vLLM must see it too."""
        answer, ids, finish = claim.answer, row.new_token_ids, row.finish_reason
        is_edge: bool = finish is not None or claim.state.is_prefilling or not ids
        if is_edge:
            # vLLM makes an exception of a row's error, and `generate` raises that.
            if getattr(row, "error", None) is not None:
                return True
            if answer.stream and answer.cache_counts is None and row.prefill_stats is not None:
                answer.note_cache(row.prefill_stats, claim.state.remote_prefill_cached_tokens)
            answer.note_transfers(row, claim.index)
        cause = None if finish is None else str(finish)
        answer.step(claim.index, ids, logprobs, cause, row.stop_reason)
        if answer.has_stop_strings and answer.generator.status(claim.index).finish_reason == "stop":
            if finish is None:
                to_abort.append(row.request_id)
            row.finish_reason = self._stop
            return True
        return is_edge
