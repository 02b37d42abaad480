"""An engine that needs no model."""

from __future__ import annotations

import asyncio
import math
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._calls.request_options import guided_decoding
from tokenwire._native import Vocabulary, dumps, loads
from tokenwire._types.errors import InvalidRequestError
from tokenwire.protocol import (
    BackendOutput,
    CalibrationResults,
    FinishReason,
    PerformanceModel,
    Prologue,
    Stats,
    TopTokenLogprob,
)
from tokenwire.sglang._mock_logprobs import alternatives, logprob
from tokenwire.testing._example import example_value
from tokenwire.testing._forced_call import ForcedCall
from tokenwire.testing._words import PASSAGE, GreedyTokenizer, built_in_vocabulary

_UNBOUNDED_ANSWER_TOKENS = 16
_CONTEXT_TOKENS = 1 << 20
# Roughly what one logprob takes on its way into a response.
_LOGPROB_BYTES = 256


class MockEngine:
    """An engine that needs no model. It answers every request by reciting a passage.

    The prompt, the seed and the choice decide where in the passage it starts. An answer has exactly
    `max_tokens` tokens; without that, it has 16 or `min_tokens`, and ends in `stop`. If
    `tool_choice` forces a call, the answer is that call, with arguments that fit its schema. If the
    request asks for JSON, the answer is a value that fits, which `max_tokens` can only cut short.

    Args:
        vocabulary: The tokens to answer in. The default is a small one that is built in.
        ttft_ms: The time to the first token, in milliseconds.
        itl_ms: The time between tokens. Token `i` is due `ttft_ms + i * itl_ms` after the request,
            so late wake-ups do not add up.
        calibration: In place of those two, a fit that gives both delays for the prompt's length.

    Raises:
        ValueError: A delay is negative or is given beside `calibration`, or the vocabulary cannot
            spell English text.
    """

    def __init__(
        self,
        vocabulary: Vocabulary | None = None,
        *,
        ttft_ms: float = 0.0,
        itl_ms: float = 0.0,
        calibration: CalibrationResults | PerformanceModel | None = None,
    ) -> None:
        self._fit = _timing(ttft_ms, itl_ms, calibration)
        self._activity = _Activity()
        self.vocabulary = built_in_vocabulary() if vocabulary is None else vocabulary
        self._tokenizer = GreedyTokenizer(self.vocabulary)
        self._passage = self._tokenizer.encode(PASSAGE)
        if not self._passage:
            raise ValueError("the vocabulary has no tokens for English text")

    async def generate(
        self, request: Request
    ) -> AsyncIterator[Prologue | BackendOutput | dict[str, Any]]:
        """Answers one request, at the engine's pace.

        Args:
            request: The client's request.

        Yields:
            A `Prologue` for each prompt, and then a token for each choice in turn. A forced call
            comes as chat chunks, so that it needs no parser.

        Raises:
            InvalidRequestError: The prompt and the answer are too long, or the prompt's logprobs
                would take too much memory.
        """
        arrival = time.monotonic()
        # An episode takes only what was sampled from its own prompt.
        given = [it.tolist() for it in request.all_prompt_token_ids if request._is_recorded]
        prologues = [
            self._prologue(it) for it in given or request.prompts or [_transcript(request)]
        ]
        prompts = [prologue.input_token_ids or [] for prologue in prologues]
        longest = max(map(len, prompts))
        length, ending = _length(request, longest)
        call, guided = ForcedCall.of(request), None
        if call is None and (text := _guided_text(request)) is not None:
            guided = self._tokenizer.encode(text)
            if ending is FinishReason.STOP or len(guided) <= length:
                length, ending = len(guided), FinishReason.STOP
        output, scores = request.output_options(), []
        if (count := output.prompt_logprobs) is not None:
            param = "logprobs" if request.body.get("prompt_logprobs") is None else "prompt_logprobs"
            check_prompt_logprobs(sum(map(len, prompts)) * request.n * (count + 1), request, param)
            scores = [_prompt_logprobs(prompt, count) for prompt in prompts]
        for prologue in prologues:
            yield prologue

        top, passage = output.logprobs, guided or self._passage
        starts = [
            zlib.crc32(dumps([prompt, request.body.get("seed")])) + choice
            for prompt in prompts
            for choice in range(request.n)
        ]
        if guided is not None:
            starts = [0] * len(starts)
        first, gap = self._delays(longest)
        with (
            self._activity.track(sum(map(len, prompts))) as first_token,
            self._stoppable(request) as stopped,
        ):
            if call is not None:
                for position, chunks in enumerate(call.steps(request, longest, starts[0])):
                    await asyncio.sleep(arrival + first + position * gap - time.monotonic())
                    first_token()
                    self._activity.steps += 1
                    for chunk in chunks:
                        yield chunk
                return
            # Even an empty answer takes a step, to finish.
            for position in range(length or 1):
                if (wait := arrival + first + position * gap - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                if position == 0:
                    first_token()
                self._activity.steps += 1
                for index, start in enumerate(starts):
                    if index in stopped:
                        continue
                    ids = [passage[(start + position) % len(passage)]] if length else []
                    step = BackendOutput(ids, index=index)
                    if top is not None:
                        _add_logprobs(step, top)
                    if position == 0 and scores:
                        step.engine_data = scores[index // request.n]
                    if position + 1 >= length:
                        step.finish_reason = ending
                    yield step

    def stop_choice(self, request: Request, index: int) -> None:
        """Makes no more tokens for one choice. The app calls this when it has ended that choice.

        Args:
            request: The request, which is ignored unless it is still running.
            index: The number of the choice.
        """
        self._stopped.get(id(request), set()).add(index)

    @cached_property
    def _stopped(self) -> dict[int, set[int]]:
        """Each running request's stopped choices. It is lazy, since stored engines lack it."""
        return {}

    @contextmanager
    def _stoppable(self, request: Request) -> Iterator[set[int]]:
        try:
            yield self._stopped.setdefault(id(request), set())
        finally:
            self._stopped.pop(id(request), None)

    def stats(self) -> Stats:
        """Returns the requests in flight and the steps so far. Cache and memory figures are 0."""
        return self._activity.stats()

    def _delays(self, prompt_tokens: int) -> tuple[float, float]:
        """Seconds to the first token, and between tokens, for a prompt of this length."""
        fit = self._fit
        first = fit.t2ft_intercept + fit.t2ft_slope * prompt_tokens
        gap = fit.t2tl_intercept + fit.t2tl_slope * prompt_tokens
        # A fitted line can fall below zero outside the lengths that were measured.
        return max(first, 0) / 1e6, max(gap, 0) / 1e6

    def _prologue(self, prompt: str | list[int]) -> Prologue:
        if not isinstance(prompt, str):
            return Prologue(None, prompt)
        # Tokenizing holds up every other stream, so a hopeless prompt is refused before it.
        if len(prompt) > 8 * _CONTEXT_TOKENS:
            raise _too_long("prompt")
        return Prologue(prompt, self._tokenizer.encode(prompt))


class _Activity:
    """What the engine is doing. Any thread may read it."""

    def __init__(self) -> None:
        self.steps = 0
        # Each request's prompt tokens, or None once it has its first token.
        self._requests: dict[object, int | None] = {}

    @contextmanager
    def track(self, prompt_tokens: int) -> Iterator[Callable[[], None]]:
        key = object()
        self._requests[key] = prompt_tokens
        try:
            yield lambda: self._requests.update({key: None})
        finally:
            del self._requests[key]

    def stats(self) -> Stats:
        requests = self._requests.copy()
        prefilling = [tokens for tokens in requests.values() if tokens is not None]
        return Stats(
            request_active_count=len(requests),
            request_context_count=len(prefilling),
            request_generation_count=len(requests) - len(prefilling),
            request_scheduled_count=len(requests),
            request_max_count=0,
            kv_free_cache_blocks=0,
            kv_max_cache_blocks=0,
            kv_used_cache_blocks=0,
            kv_tokens_per_cache_block=0,
            runtime_cpu_memory_usage=0,
            runtime_gpu_memory_usage=0,
            runtime_pinned_memory_usage=0,
            iteration_counter=self.steps,
            microbatch_id=0,
            total_context_tokens=sum(prefilling),
            timestamp=datetime.now(UTC).isoformat(),
        )


def _timing(ttft_ms: float, itl_ms: float, calibration: object) -> PerformanceModel:
    for name, value in (("ttft_ms", ttft_ms), ("itl_ms", itl_ms)):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, not {value}")
    if calibration is None:
        return PerformanceModel(ttft_ms * 1000, 0.0, itl_ms * 1000, 0.0, 1.0, 1.0)
    if ttft_ms or itl_ms:
        raise ValueError("give calibration, or ttft_ms and itl_ms, but not both")
    return checked_fit(calibration)


def checked_fit(calibration: object) -> PerformanceModel:
    """A copy of the lines, if they can be replayed."""
    fit = calibration
    if isinstance(fit, CalibrationResults):
        fit = fit.performance_model
    if not isinstance(fit, PerformanceModel):
        raise TypeError(
            "calibration must be a CalibrationResults or a PerformanceModel, not "
            f"{type(fit).__name__}; for a file, pass CalibrationResults.from_file(path)"
        )
    for name in ("t2ft_intercept", "t2ft_slope", "t2tl_intercept", "t2tl_slope"):
        if not math.isfinite(value := getattr(fit, name)):
            raise ValueError(f"performance_model.{name} must be a finite number, not {value}")
    return replace(fit)


def _transcript(request: Request) -> str:
    lines = []
    for message in request.messages or ():
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        lines.append(f"{message['role']}: {content}\n")
    return "".join(lines) + "assistant:"


def _guided_text(request: Request) -> str | None:
    """The answer to a request that allows only JSON, or only one of a list of texts."""
    constraint = guided_decoding(request._settings(), None) or {}
    if choices := constraint.get("choice"):
        return str(choices[0])
    if (schema := constraint.get("json")) is None:
        return None
    try:
        schema = loads(schema.encode()) if isinstance(schema, str) else schema
        return dumps(example_value(schema)).decode()
    except ValueError as error:
        message = f"the mock cannot make an answer for the schema: {error}"
        raise InvalidRequestError(message, "response_format") from None


def _length(request: Request, prompt_tokens: int) -> tuple[int, FinishReason]:
    stop = request.stop_conditions()
    length, ending = stop.max_tokens, FinishReason.LENGTH
    if length is None:
        length, ending = max(_UNBOUNDED_ANSWER_TOKENS, stop.min_tokens or 0), FinishReason.STOP
    if prompt_tokens + length > _CONTEXT_TOKENS:
        fields = ("max_completion_tokens", "max_tokens", "min_tokens")
        given = (name for name in fields if request.body.get(name) == length)
        param = "max_output_tokens" if request.client_api == "responses" else next(given, "prompt")
        raise _too_long(param if prompt_tokens < _CONTEXT_TOKENS else "prompt")
    return length, ending


def _too_long(param: str) -> InvalidRequestError:
    message = f"the prompt and its answer must fit in {_CONTEXT_TOKENS} tokens"
    return InvalidRequestError(message, param, code="context_length_exceeded")


def _add_logprobs(step: BackendOutput, count: int) -> None:
    step.log_probs = [logprob(token) for token in step.token_ids]
    step.top_logprobs = [
        [
            TopTokenLogprob(rank, each, None, value)
            for rank, (each, value) in enumerate(alternatives(token, count), 1)
        ]
        for token in step.token_ids
    ]


def check_prompt_logprobs(count: int, request: Request, param: str) -> None:
    """Refuses a request for `count` logprobs of prompts if they would pass `response_bytes`."""
    if count > (most := request.limits.response_bytes // _LOGPROB_BYTES):
        message = (
            f"{param} asks for {count} logprobs of prompt tokens; "
            f"at most {most} are allowed (response_bytes)"
        )
        raise InvalidRequestError(message, param)


def _prompt_logprobs(prompt: list[int], count: int) -> dict[str, Any]:
    """SGLang's lists. A token's entries depend on its id alone, so its positions share them."""
    if not prompt:
        return {}
    first, *rest = prompt
    own = {token: [logprob(token), token, None] for token in set(rest)}
    lists: dict[str, Any] = {"input_token_logprobs": [[None, first, None], *map(own.get, rest)]}
    # The formula puts each token first among its alternatives.
    lists["input_token_ranks"] = [1] * len(prompt)
    if count:
        rows = {
            token: [[value, each, None] for each, value in alternatives(token, count)]
            for token in own
        }
        lists["input_top_logprobs"] = [None, *map(rows.get, rest)]
    return lists
