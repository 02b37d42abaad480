"""An engine that needs no model."""

from __future__ import annotations

import asyncio
import math
import time
import zlib
from collections.abc import AsyncIterator
from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._mock_logprobs import alternatives, logprob
from tokenwire._native import Vocabulary, dumps
from tokenwire._request import Request
from tokenwire.protocol import BackendOutput, FinishReason, Prologue, TopTokenLogprob
from tokenwire.sglang import LogprobOptions, ResponseMetadata
from tokenwire.testing._words import PASSAGE, GreedyTokenizer, built_in_vocabulary

_UNBOUNDED_ANSWER_TOKENS = 16
_CONTEXT_TOKENS = 1 << 20


class MockEngine:
    """Recites a passage, from a place that the prompt, the seed and the choice decide.

    An answer has exactly `max_tokens` tokens; without that, 16 or `min_tokens`, ending in `stop`.
    Token `i` is due `ttft_ms + i * itl_ms` after the request, so delays do not add up.
    """

    def __init__(
        self, vocabulary: Vocabulary | None = None, *, ttft_ms: float = 0.0, itl_ms: float = 0.0
    ) -> None:
        for name, value in (("ttft_ms", ttft_ms), ("itl_ms", itl_ms)):
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {value}")
        self.vocabulary = built_in_vocabulary() if vocabulary is None else vocabulary
        self._ttft_ms = ttft_ms
        self._itl_ms = itl_ms
        self._tokenizer = GreedyTokenizer(self.vocabulary)
        self._passage = self._tokenizer.encode(PASSAGE)
        if not self._passage:
            raise ValueError("the vocabulary has no tokens for English text")

    async def generate(self, request: Request) -> AsyncIterator[Prologue | BackendOutput]:
        """Yields a `Prologue` for each prompt, then a token for each choice in turn."""
        arrival = time.monotonic()
        prologues = [self._prologue(each) for each in request.prompts or [_transcript(request)]]
        prompts = [prologue.input_token_ids or [] for prologue in prologues]
        longest = max(map(len, prompts))
        length, ending = _length(request, longest)
        for prologue in prologues:
            yield prologue

        output = request.output_options()
        top, passage = output.logprobs, self._passage
        starts = [
            zlib.crc32(dumps([prompt, request.body.get("seed")])) + choice
            for prompt in prompts
            for choice in range(request.n)
        ]
        first, gap = self._delays(longest)
        # Even an empty answer takes a step, to finish.
        for position in range(length or 1):
            if (wait := arrival + first + position * gap - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            for index, start in enumerate(starts):
                ids = [passage[(start + position) % len(passage)]] if length else []
                step = BackendOutput(ids, index=index)
                if top is not None:
                    _add_logprobs(step, top)
                if position == 0 and output.prompt_logprobs is not None:
                    prompt = prompts[index // request.n]
                    step.engine_data = _prompt_logprobs(prompt, output.prompt_logprobs)
                if position + 1 >= length:
                    step.finish_reason = ending
                yield step

    def _delays(self, prompt_tokens: int) -> tuple[float, float]:
        """Seconds to the first token, and between tokens, for a prompt of this length."""
        return self._ttft_ms / 1000, self._itl_ms / 1000

    def _prologue(self, prompt: str | list[int]) -> Prologue:
        if not isinstance(prompt, str):
            return Prologue(None, prompt)
        # Tokenizing holds up every other stream, so a hopeless prompt is refused before it.
        if len(prompt) > 8 * _CONTEXT_TOKENS:
            raise _too_long("prompt")
        return Prologue(prompt, self._tokenizer.encode(prompt))


def _transcript(request: Request) -> str:
    lines = []
    for message in request.messages or ():
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        lines.append(f"{message['role']}: {content}\n")
    return "".join(lines) + "assistant:"


def _length(request: Request, prompt_tokens: int) -> tuple[int, FinishReason]:
    stop = request.stop_conditions()
    length, ending = stop.max_tokens, FinishReason.LENGTH
    if length is None:
        length, ending = max(_UNBOUNDED_ANSWER_TOKENS, stop.min_tokens or 0), FinishReason.STOP
    if prompt_tokens + length > _CONTEXT_TOKENS:
        raise _too_long("max_tokens" if prompt_tokens < _CONTEXT_TOKENS else "prompt")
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


def _prompt_logprobs(prompt: list[int], count: int) -> dict[str, Any]:
    return ResponseMetadata("", prompt, LogprobOptions(True, count, 0))._input_logprobs()
