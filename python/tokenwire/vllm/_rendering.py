"""Runs the first half of vLLM's own handler, up to where it would submit the request.

So the checks, the template, the sampling parameters and their errors are all vLLM's own.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from typing import Any

from tokenwire.vllm._answer import Submission


class _Recorder:
    """Stands in for the engine, and notes the calls of `generate` instead of making them."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.submissions: list[Submission] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(
        self, prompt: Any, sampling_params: Any, request_id: str, **options: Any
    ) -> AsyncIterator[Any]:
        self.submissions.append(Submission(prompt, sampling_params, request_id, options))
        return _no_outputs()


async def _no_outputs() -> AsyncIterator[Any]:
    outputs: tuple[Any, ...] = ()
    for output in outputs:
        yield output


async def render(
    serving: Any, method: str, request: Any, raw_request: Any
) -> tuple[Any, list[Submission]]:
    """Returns what `method` did, which is an error or a stream never to start, and its prompts."""
    recording = copy.copy(serving)
    recorder = recording.engine_client = _Recorder(serving.engine_client)
    # Only for a stream does the handler return before it reads the engine's output.
    streamed = request.model_copy(update={"stream": True})
    return await getattr(recording, method)(streamed, raw_request), recorder.submissions
