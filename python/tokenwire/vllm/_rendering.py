"""Runs the first half of vLLM's own handler, up to where it would submit the request.

So the checks, the template, the sampling parameters and their errors are all vLLM's own.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from tokenwire.vllm._answer import Submission


class Rendered(NamedTuple):
    """What vLLM's handler has made of a request."""

    # An error, or a stream that is never started.
    result: Any
    # The request as the handler has left it.
    request: Any
    submissions: list[Submission]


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


def _recording(serving: Any, request: Any) -> tuple[Any, _Recorder, Any]:
    """Copies of the handler and of the request, since the handler changes it."""
    recording = copy.copy(serving)
    recorder = recording.engine_client = _Recorder(serving.engine_client)
    # Only for a stream does the handler return before it reads the engine's output.
    changes = {"stream": True, "kv_transfer_params": copy.copy(request.kv_transfer_params)}
    return recording, recorder, request.model_copy(update=changes)


async def render(serving: Any, method: str, request: Any, raw_request: Any) -> Rendered:
    """Renders a chat or completions request."""
    recording, recorder, request = _recording(serving, request)
    result = await getattr(recording, method)(request, raw_request)
    return Rendered(result, request, recorder.submissions)


async def render_responses(serving: Any, request: Any, raw_request: Any) -> Rendered:
    """Renders a Responses request, which vLLM submits only once its outputs are read."""
    recording, recorder, request = _recording(serving, request)
    recording.responses_stream_generator = lambda _request, _params, outputs, *_: outputs
    result = await recording.create_responses(request, raw_request)
    if isinstance(result, AsyncIterator):
        async for _ in result:
            pass
    return Rendered(result, request, recorder.submissions)


class _ConvertedError(Exception):
    """Leaves vLLM's handler of Messages with the chat request that it has made."""


class MessagesConverter:
    """Runs that handler only so far. It keeps one copy, since the handler remembers its probes."""

    def __init__(self, serving: Any) -> None:
        self._serving = copy.copy(serving)
        self._serving.create_chat_completion = self._leave

    async def convert(self, request: Any) -> Any:
        """The chat request that stands for a Messages request."""
        try:
            await self._serving.create_messages(request)
        except _ConvertedError as converted:
            return converted.args[0]
        raise RuntimeError("vLLM no longer answers Messages through chat")

    @staticmethod
    def _leave(request: Any, _raw_request: Any) -> None:
        raise _ConvertedError(request)
